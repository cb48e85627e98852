"""Compose files, Kubernetes manifests, Helm values and llama-swap's config."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pinwright.adopt.command import Command, bounded, split, unknown, unset, variables_in
from pinwright.adopt.containers import Container
from pinwright.errors import BadInput

MOST_KEYS = 2000
DEEPEST_MACRO = 8
NULLS = ("", "~", "null")
# The keys of a compose service that we read, and those that only concern the container itself.
SERVICE_KEYS = re.compile(
    r"image|entrypoint|command|env_file|environment|volumes|ports|deploy|working_dir|x-.*|build|cap_(add|drop)"
    r"|container_name|cpu.*|depends_on|devices|dns.*|expose|extra_hosts|gpus|group_add|healthcheck|hostname|init|ipc"
    r"|labels|links|logging|mem.*|network.*|oom.*|pid.*|platform|privileged|profiles|pull_policy|read_only|restart"
    r"|runtime|security_opt|shm_size|stdin_open|stop_.*|sysctls|tmpfs|tty|ulimits|user.*"
)


class TextLoader(yaml.SafeLoader):
    """Every scalar stays text, or `-fa on` would become True."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MOST_KEYS:
            raise yaml.YAMLError(f"one mapping holds more than the limit of {MOST_KEYS} keys")


def read(text: str, source: Path) -> Iterator[Command | Container]:
    try:
        documents = list(yaml.load_all(text, TextLoader))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if re.search(r"\{\{-? *(\.Values|include|if|range)", text):
            raise BadInput("needs_shell", f"{source} is a Helm template.", "Adopt what helm template prints.") from None
        raise BadInput("broken_file", f"{source} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    try:
        for data in documents:
            if isinstance(data, dict) and data.get("services"):
                yield from _compose(data["services"], source)
            elif isinstance(data, dict) and data.get("models") and "image" not in data:
                yield from _swap(data, source)
            else:
                yield from _in_cluster(data, set())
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
            return "$" if match[0] == "$$" else unset(match[0]) if value is None else value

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
            found.env |= variables_in(path, values) if isinstance(entry, str) or path.exists() else {}
        env = service.get("environment") or {}
        pairs = env.items() if isinstance(env, dict) else (entry.partition("=")[::2] for entry in env)
        for variable, value in pairs:
            # With no value, compose passes on its own. We cannot tell `NAME:` from `NAME: ""`, so both count as that.
            is_passed_on = value in NULLS and f"{variable}=" not in env
            found.env[variable] = values.get(variable, unset(variable)) if is_passed_on else fill(value)
        found.env |= {key: unknown(f"the key {key}") for key in service if not SERVICE_KEYS.fullmatch(key)}
        found.cwd = fill(service.get("working_dir", "")) or None
        found.volumes = [
            fill(v if isinstance(v, str) else f"{v.get('source')}:{v['target']}") for v in service.get("volumes") or ()
        ]
        found.ports = [
            fill(p if isinstance(p, str) else f"{p.get('host_ip', '')}:{p.get('published', '')}:{p['target']}")
            for p in service.get("ports") or ()
        ]
        devices = service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", ())
        found.gpus = ",".join(fill(gpu) for device in devices for gpu in device.get("device_ids", ())) or None
        yield found


def _in_cluster(data: Any, seen: set[int]) -> Iterator[Container]:
    """Each chart nests its containers differently, so any table with an image counts as one."""
    if not isinstance(data, dict | list) or id(data) in seen:
        return
    seen.add(id(data))
    if isinstance(data, dict) and "image" in data and {"args", "command", "env"} & set(data):
        yield _pod_container(data)
    else:
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _in_cluster(inner, seen)


def _pod_container(spec: dict[str, Any]) -> Container:
    image, listed = spec["image"], spec.get("env") or []
    found = Container(label=spec.get("name"), cwd=spec.get("workingDir"), is_reachable=False)
    found.image = f"{image.get('repository')}:{image.get('tag')}" if isinstance(image, dict) else image

    def fill(text: str) -> str:
        return bounded(re.sub(r"\$\$|\$\((\w+)\)", lambda m: found.env.get(m[1], unset(m[0])) if m[1] else "$", text))

    pairs = listed.items() if isinstance(listed, dict) else ((each["name"], each.get("value", each)) for each in listed)
    for name, value in pairs:
        if isinstance(value, str):
            found.env[name] = fill(value)
        elif name.startswith("LLAMA_ARG_"):
            found.env[name] = unset(name)
        else:
            found.notes.append(f"{name} comes from the cluster, and was not taken over.")
    if spec.get("envFrom"):
        found.notes.append("The variables in envFrom come from the cluster, and were not taken over.")
    found.entrypoint, found.command = (
        [fill(word) for word in ([given] if isinstance(given, str) else given)]
        for given in (spec.get("command") or [], spec.get("args") or [])
    )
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
