"""The table of clients, and their settings for one profile."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pinwright import disk, home, shipped
from pinwright.errors import BadInput
from pinwright.schemas import Data
from pinwright.store import created
from pinwright.texts import suggestion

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


def _bypassing_proxies(url: str) -> dict[str, str]:
    """A proxy that is set for the internet would otherwise get the prompts too."""
    listed = os.environ.get("NO_PROXY") or os.environ.get("no_proxy") or ""
    hosts = ",".join(dict.fromkeys(filter(None, [*listed.split(","), urlsplit(url).hostname])))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def folder_of(profile: str) -> Path:
    return home.root() / "clients" / profile


def forget(profile: str) -> None:
    if paths := created.files_in(folder_of(profile)):
        created.remove(folder_of(profile), paths)
