"""The table of clients, and their settings for one profile."""

import json
import os
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pinwright.errors import BadInput, Finding
from pinwright.store import owned
from pinwright.system import disk, files, home
from pinwright.system.schemas import Data
from pinwright.system.text_tools import digest, suggestion
from pinwright.tables import shipped

NO_KEY = "none"  # clients refuse an empty one


class Client(Data):
    title: str
    install: str = ""
    route: Literal["chat", "messages", "responses"]
    needs: list[Literal["tools", "late-system"]] = []
    may_use: list[Literal["tools"]] = []
    embeds: bool = False  # it can also ask for embeddings
    context: tuple[int, int] = (0, 0)
    command: list[str] = []
    env: dict[str, str]
    json_env: dict[str, dict[str, Any]] = {}
    files: dict[str, dict[str, Any]] = {}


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
    """From a server's answer to /v1/models."""
    return [each["id"] for each in listed.get("data", ())] if isinstance(listed, dict) else []


def settings_for(name: str, profile: str, url: str, model: str, key: str | None, context: int) -> ClientSettings:
    client, folder = get(name), folder_of(profile)
    values = {"url": url, "model": model, "model_quoted": json.dumps(model, ensure_ascii=False), "key": key or NO_KEY}
    numbers = {"context": context, "output": min(8192, context // 4)}
    values |= {"folder": str(folder), **{word: str(number) for word, number in numbers.items()}}

    def text(template: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: values[match[1]], template)

    env = {variable: text(value) for variable, value in client.env.items()} | _bypassing_proxies(url)
    whole_values = {"{env}": env, **{f"{{{word}}}": number for word, number in numbers.items()}}

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {text(inner): filled(item) for inner, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        return whole_values.get(value) or text(value)

    made = {str(folder / file): disk.dump_json(filled(data)) for file, data in client.files.items()}
    as_json = {variable: json.dumps(filled(data)) for variable, data in client.json_env.items()}
    return ClientSettings(name, env | as_json, made, [text(word) for word in client.command])


def write_files(settings: ClientSettings, essentials: list[str]) -> tuple[ClientSettings, list[Finding]]:
    """Writes a client's files. One that the user has edited stays as it is, and the client gets a merged copy of it.

    The copy has the user's values, but ours wherever they hold one of the `essentials`: the address, key or model.
    """
    notes = []
    for path, text in settings.files.items():
        if owned.write(Path(path), text):
            continue
        merged = _merged(json.loads(text), _users_settings(Path(path)), essentials)
        copy = Path(path).with_name(f"merged-{digest(merged)[:8]}-{Path(path).name}")
        merged_text = disk.dump_json(merged)
        owned.write(copy, merged_text)
        written = {name: content for name, content in settings.files.items() if name != path} | {str(copy): merged_text}
        command = [str(copy) if Path(word) == Path(path) else word for word in settings.command]
        settings = settings._replace(files=written, command=command)
        message = f"{path} may hold your edits, so it stays as it is. The client gets them in {copy.name}."
        notes.append(Finding("edits_kept", "info", message, "Delete the file to get Pinwright's settings alone."))
    return settings, notes


def _users_settings(path: Path) -> Any:
    import yaml  # slow to import, and most runs read none

    text = files.read_text(path)
    if path.suffix == ".json":
        return files.parse_json(text, path)
    try:
        return yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise BadInput("broken_file", f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _merged(ours: Any, theirs: Any, essentials: list[str]) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {name: _merged(ours.get(name), value, essentials) for name, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return [
            _merged(one, other, essentials) if other is not None else one for one, other in zip_longest(ours, theirs)
        ]
    is_essential = isinstance(ours, str) and any(text in ours for text in essentials)
    return ours if is_essential else theirs


def _bypassing_proxies(url: str) -> dict[str, str]:
    """A proxy that is set for the internet would otherwise get the prompts too."""
    listed = os.environ.get("NO_PROXY") or os.environ.get("no_proxy") or ""
    hosts = ",".join(dict.fromkeys(filter(None, [*listed.split(","), urlsplit(url).hostname])))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def folder_of(profile: str) -> Path:
    return home.root() / "clients" / profile


def forget(profile: str) -> None:
    if paths := owned.files_in(folder_of(profile)):
        owned.remove(folder_of(profile), paths)
