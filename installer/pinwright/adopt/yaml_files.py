"""Compose files, Kubernetes manifests, Helm values and llama-swap's config."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pinwright.adopt import compose
from pinwright.adopt.command import Command, bounded, split
from pinwright.adopt.containers import Container
from pinwright.adopt.unknowns import unknown, unset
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
    """Yields the containers and commands in each of the file's YAML documents."""
    try:
        documents = list(yaml.load_all(text, TextLoader))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if re.search(r"\{\{-? *(\.Values|include|if|range)", text):
            raise BadInput("needs_shell", f"{source} is a Helm template.", "Adopt what helm template prints.") from None
        raise BadInput("broken_file", f"{source} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    try:
        for data in documents:
            if isinstance(data, dict) and data.get("services"):
                yield from compose.containers_of(data["services"], source)
            elif isinstance(data, dict) and data.get("models") and "image" not in data:
                yield from _swap(data, source)
            else:
                yield from _in_cluster(data, set())
    except (AttributeError, TypeError, KeyError) as error:
        raise BadInput("broken_file", f"{source} has a list, a table or a text in the wrong place ({error}).") from None


def _in_cluster(data: Any, seen: set[int]) -> Iterator[Container]:
    """Finds containers. Each chart nests its containers differently, so any table with an image counts as one."""
    if not isinstance(data, dict | list) or id(data) in seen:
        return
    seen.add(id(data))
    if isinstance(data, dict) and "image" in data and {"args", "command", "env"} & set(data):
        yield _pod_container(data)
    else:
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _in_cluster(inner, seen)


def _pod_container(spec: dict[str, Any]) -> Container:
    image = spec["image"]
    listed = spec.get("env") or []
    found = Container(label=spec.get("name"), cwd=spec.get("workingDir", ""), is_reachable=False)
    found.image = f"{image.get('repository')}:{image.get('tag')}" if isinstance(image, dict) else image

    def fill(text: str) -> str:
        return bounded(re.sub(r"\$\$|\$\((\w+)\)", lambda m: found.env.get(m[1], unset(m[0])) if m[1] else "$", text))

    if isinstance(listed, list):
        listed = {each["name"]: each.get("value", each) for each in listed}
    for name, value in listed.items():
        if isinstance(value, str):
            found.env[name] = fill(value)
        elif name.startswith("LLAMA_ARG_"):
            found.env[name] = unset(name)
        else:
            found.notes.append(f"{name} comes from the cluster, and was not taken over.")
    if spec.get("envFrom"):
        found.notes.append("The variables in envFrom come from the cluster, and were not taken over.")
    found.entrypoint = [fill(word) for word in compose.as_list(spec.get("command"))]
    found.command = [fill(word) for word in compose.as_list(spec.get("args"))]
    return found


def _swap(data: dict[str, Any], source: Path) -> Iterator[Command]:
    unread = [key for key in data if key not in ("models", "macros")]
    notes = ["pinwright serve puts several profiles at one address."]
    if unread:
        notes.append(f"These settings of llama-swap were not taken over: {', '.join(unread)}.")
    for name, model in data["models"].items():
        macros = {"MODEL_ID": name, "PORT": "8080", **(data.get("macros") or {}), **(model.get("macros") or {})}
        words = split(_with_macros(model["cmd"], macros), source)
        taken = ["cmd", "env", "macros"]
        if model.get("aliases") and "--alias" not in words and "-a" not in words:
            words += ["--alias", ",".join(model["aliases"])]
            taken.append("aliases")
        env = dict(_with_macros(entry, macros).partition("=")[::2] for entry in model.get("env") or ())
        own_notes = [f"llama-swap's {key} for {name} was not taken over." for key in model if key not in taken]
        yield Command(words, env, label=name, notes=(*own_notes, *notes))


def _with_macros(text: str, macros: dict[str, str]) -> str:
    for _ in range(DEEPEST_MACRO):
        text = re.sub(r"(?m)^\s*#.*", "", text)
        text = bounded(re.sub(r"\$\{([\w.-]+)\}", lambda match: bounded(macros.get(match[1], match[0])), text))
    return re.sub(r"\$\{[\w.-]+\}", lambda match: unknown(match[0]), text)
