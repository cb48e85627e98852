"""The table of clients, and their settings for one profile."""

import json
import os
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pinwright.engines.reasoning import Budget
from pinwright.errors import BadInput, Failed, Finding
from pinwright.store import owned
from pinwright.system import disk, files, home
from pinwright.system.schemas import Data
from pinwright.system.text_tools import digest, suggestion
from pinwright.tables import shipped

NO_KEY = "none"  # clients refuse an empty one
PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")


class Client(Data):
    title: str
    install: str = ""
    route: Literal["chat", "messages", "responses"]
    needs: list[Literal["tools", "late-system"]] = []
    may_use: list[Literal["tools", "late-system"]] = []
    embeds: bool = False  # it can also ask for embeddings
    context: tuple[int, int] = (0, 0)
    command: list[str] = []
    env: dict[str, str]
    json_env: dict[str, dict[str, Any]] = {}
    files: dict[str, dict[str, Any]] = {}
    effort_words: dict[str, str] = {}  # where its settings spell an effort otherwise than a request does
    sends: dict[str, Any] = {}

    def fields(self, budget: Budget) -> dict[str, Any]:
        """Returns what the client adds to each request, given our settings."""
        return dict(_filled(self.sends, {"effort": budget.effort}))


class ClientSettings(NamedTuple):
    name: str
    env: dict[str, str]
    files: dict[str, str]  # Pinwright's own, by their paths
    command: list[str]


def names() -> list[str]:
    return list(shipped.data("clients.toml"))


def get(name: str) -> Client:
    if name not in names():
        raise BadInput("unknown_client", f"{name} is not one of {', '.join(names())}.", suggestion(name, names()))
    return Client.model_validate(shipped.data("clients.toml")[name])


def model_ids(listed: Any) -> list[str]:
    """Returns the ids in a server's reply to /v1/models."""
    return [each["id"] for each in listed.get("data", ())] if isinstance(listed, dict) else []


def settings_for(
    name: str, profile: str | None, url: str, model: str, key: str | None, context: int, budget: Budget
) -> ClientSettings:
    """Returns the variables, files and command that point a client at a server.

    With no profile they are for another device, which keeps the files in its working folder.
    """
    client = get(name)
    folder = folder_of(profile) if profile else Path()
    values: dict[str, Any] = {
        "url": url,
        "model": model,
        "model_quoted": json.dumps(model, ensure_ascii=False),
        "key": key or NO_KEY,
        "folder": str(folder),
        "context": context,
        "output": budget.output,
        "effort": client.effort_words.get(budget.effort, budget.effort),
    }
    env = {variable: str(text) for variable, text in _filled(client.env, values).items()} | _bypassing_proxies(url)
    values["env"] = env
    made = {str(folder / file): _dumped(data, file) for file, data in _filled(client.files, values).items()}
    as_json = {variable: json.dumps(data) for variable, data in _filled(client.json_env, values).items()}
    return ClientSettings(name, env | as_json, made, _filled(client.command, values))


def _filled(data: Any, values: dict[str, Any]) -> Any:
    """Replaces each {name}. A text that is nothing else becomes the value itself, which may be a number or a table."""
    if isinstance(data, dict):
        return {_filled(key, values): _filled(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [_filled(item, values) for item in data]
    if not isinstance(data, str):
        return data
    if whole := PLACEHOLDER.fullmatch(data):
        return values[whole[1]]
    return PLACEHOLDER.sub(lambda match: str(values[match[1]]), data)


def write_files(settings: ClientSettings, essentials: list[str]) -> tuple[ClientSettings, list[Finding]]:
    """Writes a client's files. One that the user has edited stays as it is, and the client gets a merged copy of it.

    The copy has the user's values, but ours wherever they hold one of the `essentials`: the address, key or model.
    """
    notes = []
    for path, text in settings.files.items():
        if owned.write(Path(path), text):
            continue
        theirs = files.read_text(Path(path))
        is_found_by_name = Path(path) not in map(Path, settings.command)  # so the client cannot be given a copy
        if is_found_by_name and all(each in theirs for each in essentials if each in text):
            continue
        merged = _merged(_parsed(text, path), _parsed(theirs, path), essentials)
        copy = Path(path).with_name(f"merged-{digest(merged)[:8]}-{Path(path).name}")
        merged_text = _dumped(merged, path)
        owned.write(copy, merged_text)
        if is_found_by_name:
            message = f"{path} holds your edits, and an old address or model. {copy.name} has them with the new one."
            raise Failed("edits_outdated", message, "Put that copy in its place, or delete the file.")
        written = {name: content for name, content in settings.files.items() if name != path} | {str(copy): merged_text}
        command = [str(copy) if Path(word) == Path(path) else word for word in settings.command]
        settings = settings._replace(files=written, command=command)
        message = f"{path} may hold your edits, so it stays as it is. The client gets them in {copy.name}."
        notes.append(Finding("edits_kept", "info", message, "Delete the file to get Pinwright's settings alone."))
    return settings, notes


def _dumped(data: Any, path: str) -> str:
    import yaml  # slow to import, and most commands need none

    if path.endswith(".json"):
        return disk.dump_json(data)
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def _parsed(text: str, path: str) -> Any:
    import yaml

    if path.endswith(".json"):
        return files.parse_json(text, Path(path))
    try:
        return yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise BadInput("broken_file", f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _merged(ours: Any, theirs: Any, essentials: list[str]) -> Any:
    """Returns the user's settings laid over ours. Our value wins only where it contains one of the `essentials`."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {name: _merged(ours.get(name), value, essentials) for name, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return [
            _merged(one, other, essentials) if other is not None else one for one, other in zip_longest(ours, theirs)
        ]
    is_essential = isinstance(ours, str) and any(text in ours for text in essentials)
    return ours if is_essential else theirs


def _bypassing_proxies(url: str) -> dict[str, str]:
    """Returns NO_PROXY with the server's host added, or a proxy for the internet would get the prompts too."""
    listed = os.environ.get("NO_PROXY") or os.environ.get("no_proxy") or ""
    hosts = ",".join(dict.fromkeys(filter(None, [*listed.split(","), urlsplit(url).hostname])))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def folder_of(profile: str) -> Path:
    return home.root() / "clients" / profile


def forget(profile: str) -> None:
    """Deletes the files that Pinwright wrote for clients. What a client wrote beside them is the user's."""
    folder = folder_of(profile)
    paths = [path for listing in folder.rglob(owned.LIST) for path in owned.files_in(listing.parent)]
    if paths:
        owned.remove(folder, paths)
