"""Compose files and llama-swap's config."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pinwright.adopting.command import Command, bounded, split, unknown, variables_in
from pinwright.adopting.containers import Container
from pinwright.errors import BadInput

MOST_KEYS = 2000
DEEPEST_MACRO = 8


class TextLoader(yaml.SafeLoader):
    """Every scalar stays text, or `-fa on` would become True."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MOST_KEYS:
            raise yaml.YAMLError(f"one mapping holds more than the limit of {MOST_KEYS} keys")


def read(text: str, source: Path) -> Iterator[Command | Container]:
    try:
        data = yaml.load(text, TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadInput("broken_file", f"{source} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    try:
        if isinstance(data, dict) and data.get("services"):
            yield from _compose(data["services"], source)
        elif isinstance(data, dict) and data.get("models"):
            yield from _swap(data, source)
        else:
            raise BadInput(
                "no_command", f"{source} is neither a compose file, with services, nor llama-swap's, with models."
            )
    except (AttributeError, TypeError, KeyError) as error:
        raise BadInput(
            "broken_file", f"{source} has a list, a table or a text where another is due ({error})."
        ) from None


def _compose(services: dict[str, Any], source: Path) -> Iterator[Container]:
    dotenv = source.with_name(".env")
    values = {"HOME": str(Path.home()), "PWD": os.path.abspath(source.parent)} | (
        variables_in(dotenv) if dotenv.is_file() else {}
    )

    def fill(text: str) -> str:
        def expand(match: re.Match[str]) -> str:
            value, operator = values.get(match[1] or match[4]), match[2] or ""
            if operator.endswith("-") and (value is None or (operator == ":-" and not value)):
                return fill(match[3])
            return "$" if match[0] == "$$" else unknown(match[0]) if value is None else value

        return bounded(re.sub(r"\$\$|\$\{(\w+)(?:(:?[-?])((?:[^{}]|\{[^{}]*\})*+))?\}|\$(\w+)", expand, text))

    def words(given: Any) -> list[str]:
        return split(fill(given), source) if isinstance(given, str) else [fill(word) for word in given]

    for name, service in services.items():
        found = Container(
            fill(service.get("image", "")),
            words(service.get("entrypoint", "")),
            words(service.get("command", "")),
            label=name,
        )
        if "extends" in service:
            raise BadInput(
                "needs_shell",
                f"{source}: the service {name} extends another.",
                "Adopt what docker compose config prints.",
            )
        listed = service.get("env_file") or []
        for entry in [listed] if isinstance(listed, str) else listed:
            path = source.parent / fill(entry if isinstance(entry, str) else entry["path"])
            found.env |= variables_in(path) if isinstance(entry, str) or path.exists() else {}
        env = service.get("environment") or {}
        pairs = env.items() if isinstance(env, dict) else (entry.partition("=")[::2] for entry in env)
        found.env |= {variable: fill(value) for variable, value in pairs if value}
        found.volumes = [
            fill(v if isinstance(v, str) else f"{v.get('source')}:{v['target']}") for v in service.get("volumes") or ()
        ]
        found.ports = [
            fill(p if isinstance(p, str) else f"{p.get('host_ip', '')}:{p.get('published', '')}:{p['target']}")
            for p in service.get("ports") or ()
        ]
        devices = service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", ())
        found.cards = ",".join(fill(card) for device in devices for card in device.get("device_ids", ())) or None
        yield found


def _swap(data: dict[str, Any], source: Path) -> Iterator[Command]:
    for name, model in data["models"].items():
        macros = {"MODEL_ID": name, "PORT": "8080", **(data.get("macros") or {}), **(model.get("macros") or {})}
        words = split(_with_macros(model["cmd"], macros), source)
        if aliases := model.get("aliases"):
            words += ["--alias", ",".join(aliases)] if "--alias" not in words and "-a" not in words else []
        env = dict(_with_macros(entry, macros).partition("=")[::2] for entry in model.get("env") or ())
        notes = [f"llama-swap's {key} for {name} was not taken over." for key in ("ttl", "filters") if key in model]
        yield Command(words, env, label=name, notes=(*notes, "pinwright serve puts several profiles at one address."))


def _with_macros(text: str, macros: dict[str, str]) -> str:
    for _ in range(DEEPEST_MACRO):
        text = re.sub(r"(?m)^\s*#.*", "", text)
        text = bounded(re.sub(r"\$\{([\w.-]+)\}", lambda match: bounded(macros.get(match[1], match[0])), text))
    return re.sub(r"\$\{[\w.-]+\}", lambda match: unknown(match[0]), text)
