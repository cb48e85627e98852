"""Several profiles behind llama-server's own router, which evicts models by count and knows nothing of memory."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pinwright.config import presets
from pinwright.config.address import REQUIRES_KEY, has_key
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.migrate import migrate
from pinwright.engines.datatypes import Footprint, GpuUse, Launch, Member, Question
from pinwright.engines.interface import Facts, Plan
from pinwright.engines.invocation import named_files, plain_launch
from pinwright.engines.llamacpp import checks, shape
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory.formula import DEVICE_OVERHEAD
from pinwright.engines.llamacpp.memory.gpus import budgets
from pinwright.engines.llamacpp.models import file_names
from pinwright.errors import BadInput, Failed, Finding, Unmet, hint
from pinwright.machine.ceilings import ceiling, ram_reserve
from pinwright.machine.paths import beside, home_on
from pinwright.profiles.record import MIGRATED_PRESET
from pinwright.request.settings import Choices
from pinwright.store import gguf
from pinwright.system import files
from pinwright.tables.engine_spec import Template

MODELS = "models"  # the config's key: each member's flags, by its name
IDLE_SECONDS = 600
ROUTERS_OWN = (
    "--host", "--port", "--api-key", "--api-key-file", "--alias", "--api-prefix", "--ssl-key-file", "--ssl-cert-file",
    "--log-file", "--cors-origins",
)  # fmt: skip
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


def propose(facts: Facts) -> tuple[Config, Choices]:
    """Returns a router's config, which holds each member's flags, and the reason for each value."""
    settings = facts.settings
    members = facts.intent.members
    choices = Choices(settings)
    facts.gates().require("router")
    most, why = _most_at_once(facts)
    args = ["--host", settings["server.host"], "--port", str(settings["server.port"])]
    args += ["--models-max", str(choices.choose_flag("--models-max", most, why))]
    idle_seconds = choices.choose_flag("--sleep-idle-seconds", IDLE_SECONDS, "an idle model gives its memory back")
    args += ["--sleep-idle-seconds", str(idle_seconds)]
    env = _environment(members)
    gpus = _visible_devices(members)
    if gpus:
        env[VISIBLE_DEVICES] = ",".join(gpus)
    if settings["server.api_key"]:
        env[TEMPLATE.key_variable] = settings["server.api_key"]
    if not any("--hf-repo" in flags_of(member.config, TEMPLATE) for member in members.values()):
        # The router would otherwise offer every model in the hub's cache.
        env["LLAMA_CACHE"] = str(home_on(facts.machine) / "run" / "no-models")
    models = {name: _member_flags(facts, name, member, gpus) for name, member in members.items()}
    preset(models)  # refuses now what could not be written at the start
    config: Config = {"exe": facts.build.exe, "args": args, "env": env, MODELS: models}
    # A model that was behind a key stays behind one. A member's key is not that one: it would open every model.
    if not settings["server.api_key"] and any(has_key(member.config, TEMPLATE) for member in members.values()):
        config[REQUIRES_KEY] = True
    return config, choices


def _environment(members: Mapping[str, Member]) -> dict[str, str]:
    """Merges the members' variables, because the router's children all inherit one environment."""
    env: dict[str, str] = {}
    for name, member in members.items():
        for variable, value in member.config.get("env", {}).items():
            if variable not in (VISIBLE_DEVICES, TEMPLATE.key_variable) and env.setdefault(variable, value) != value:
                message = (
                    f"The profile {name} sets {variable} differently from another, and a router has one environment."
                )
                raise Unmet("members_conflict", message, "Give them the same value, or serve them apart.")
    return env


def _visible_devices(members: Mapping[str, Member]) -> list[str]:
    listed = (member.config.get("env", {}).get(VISIBLE_DEVICES, "").split(",") for member in members.values())
    return list(dict.fromkeys(gpu.strip() for gpus in listed for gpu in gpus if gpu.strip()))


def _member_flags(facts: Facts, name: str, member: Member, gpus: list[str]) -> list[str]:
    """Returns a member's flags as the router's build takes them, with whole paths and the router's GPU numbers."""
    flags = migrate(flags_of(member.config, TEMPLATE).without(ROUTERS_OWN), facts.build.version)[0]
    own = _visible_devices({name: member})
    changed = []
    for file_flag in TEMPLATE.file_flags:
        if file_flag in flags:
            changed += [file_flag, beside(member.config, flags.get(file_flag))]
    if own and flags.get("--device") != "none":  # its GPUs have other numbers among the router's
        changed += ["--device", ",".join(f"CUDA{gpus.index(gpu)}" for gpu in own)]
    alias_flags = flags_of(member.config, TEMPLATE).named("--alias")
    aliases = [alias for flag in alias_flags for alias in flag.values if alias != name]
    if aliases:
        changed += ["--alias", ",".join(aliases)]
    flags = flags.overlaid(Flags.parse(changed, TEMPLATE))
    for flag in flags:
        if why := facts.gates().obstacle(flag):
            raise Unmet("unsupported_flag", f"The profile {name} has {flag}, and {why}.", hint("", "setup", "--update"))
    return flags.words


def preset(models: Mapping[str, list[str]]) -> str:
    """Returns the text of the INI file. It has no quoting, so a value that it would cut short is refused."""
    lines = ["; Written by Pinwright at each start. Change the member profiles, or engine.json."]
    for name, words in models.items():
        flags = Flags.parse([str(word) for word in words], TEMPLATE)
        entries = {
            flag.name: ",".join(v for each in flags.named(flag.name) for v in each.values) or "true" for flag in flags
        }
        unwritable = [name] if re.search(r"[\]*]", name) else []
        unwritable += [value for value in entries.values() if re.search(r"[;#\r\n]", value)]
        unwritable += [str(flag) for flag in flags if len(flag.values) > 1]
        if unwritable:
            message = f"The router's preset file cannot hold {unwritable[0]!r}, of the profile {name}."
            remedy = "It takes no ; or # in a value, no ] or * in a name, and one value a flag."
            raise Unmet("unsupported_setting", message, remedy)
        lines += ["", f"[{name}]", *(f"{flag.lstrip('-')} = {value}" for flag, value in entries.items())]
    return "\n".join([*lines, ""])


def _largest(sizes: Iterable[int], count: int) -> int:
    return sum(sorted(sizes, reverse=True)[:count])


def _load(facts: Facts, count: int) -> Footprint:
    """Returns the most memory that any `count` of the members can take together."""
    footprints = [member.footprint for member in facts.intent.members.values()]
    gpus = {use.gpu.index: use.gpu for each in footprints for use in each.gpus}
    vram = {
        index: _largest((c.planned for each in footprints for c in each.gpus if c.gpu.index == index), count)
        for index in gpus
    }
    pinned = sorted(footprints, key=lambda each: -each.pinned)[:count]
    ram = _largest((each.ram for each in footprints), count)
    return Footprint(
        context=min(each.context for each in footprints),
        kv=_largest((each.kv for each in footprints), count),
        ram=ram,
        mapped=ram - _largest((each.ram - each.mapped for each in footprints), count),
        gpus=[GpuUse(gpu, vram[index], vram[index]) for index, gpu in gpus.items()],
        pins=[pin for each in pinned for pin in each.pins],
    )


def _most_at_once(facts: Facts) -> tuple[int, str]:
    """Returns how many members may be loaded at once, and why."""
    machine = facts.machine
    members = facts.intent.members
    if any(member.footprint.unsized for member in members.values()):
        return 1, "not every model can be sized"
    for count in range(2, len(members) + 1):
        load = _load(facts, count)
        vram_limits = budgets(machine, facts.settings, [use.gpu for use in load.gpus])
        limits = {
            "RAM": load.ram <= machine.usable_ram - ram_reserve(machine),
            "VRAM": all(
                use.planned <= free + DEVICE_OVERHEAD for use, free in zip(load.gpus, vram_limits, strict=True)
            ),
            "pin ceiling": load.pinned <= ceiling(machine, "alloc", facts.settings["memory.pin_limit_gib"]).bytes,
        }
        for what, holds in limits.items():
            if not holds:
                return count - 1, f"the largest {count} together are more than the {what} allows"
    return len(members), "all fit in RAM and VRAM together, and under the pin ceiling"


def estimate(facts: Facts, config: Config) -> Footprint:
    return _load(facts, flags_of(config, TEMPLATE).count("--models-max", 4) or len(facts.intent.members))


DOWNLOAD_FLAGS = ("--hf-repo", "--hf-repo-draft", "--model-url", "--mmproj-url")


def is_router(config: Config) -> bool:
    flags = flags_of(config, TEMPLATE)
    return (MODELS in config or "--models-dir" in flags or "--models-preset" in flags) and "--model" not in flags


def _migrated_preset(template: Template, config: Config) -> presets.Migrated | None:
    """Returns the user's preset as this build takes it, if that differs. Their own file is never edited."""
    if named := flags_of(config, template).get("--models-preset"):
        path = Path(beside(config, named))
        with contextlib.suppress(BadInput):  # a missing or damaged file is reported when it is needed
            return presets.migrated(files.read_text(path), path, template)
    return None


def preset_findings(template: Template, config: Config) -> list[Finding]:
    """Warns if the build is given a migrated copy of the user's preset file."""
    copy = _migrated_preset(template, config)
    if not copy:
        return []
    path = flags_of(config, template).get("--models-preset")
    message = (
        f"{template.name} {template.version} refuses part of {path}, so it is given a copy in which this differs: "
        f"{'; '.join(copy.changes)}."
    )
    remedy = "Your file is unchanged. Make the same edits to use it as it is."
    return [Finding("preset_migrated", "warning", message, remedy)]


def launch(template: Template, config: Config, config_path: Path) -> Launch:
    """Returns the command line, the preset file to write, and the files that must exist.

    A router is healthy before it has looked for any model, so its members' files are among those.
    """
    members = []
    if copy := _migrated_preset(template, config):
        path = str(config_path.with_name(MIGRATED_PRESET) if config_path.name else MIGRATED_PRESET)
        flags = Flags.parse(config["args"], template).without(["--models-preset"])
        plain = plain_launch(template, config | {"args": flags.words})
        plain = replace(plain, argv=[*plain.argv, "--models-preset", path], files={path: copy.text})
    else:
        plain = plain_launch(template, config)
    with contextlib.suppress(BadInput):  # a preset that is missing is among the files that are needed
        members = list(models_of(config).values())
    needs = [*plain.needs, *(path for flags in members for path in named_files(config, flags))]
    downloads = any(flag.name in DOWNLOAD_FLAGS for flags in (flags_of(config, template), *members) for flag in flags)
    plain = replace(plain, needs=list(dict.fromkeys(needs)), downloads=downloads)
    if not isinstance(config.get(MODELS), dict):
        return plain
    path = str(config_path.with_name("models.ini") if config_path.name else "models.ini")
    argv = [*plain.argv, "--models-preset", path]
    return replace(plain, argv=argv, files={path: preset(config[MODELS])})


def models_of(config: Config) -> dict[str, Flags]:
    """Returns the flags of each model that a router serves: its members, its folder's and its preset's."""
    flags = flags_of(config, TEMPLATE)
    found = dict(config.get(MODELS) or {})
    if "--models-dir" in flags:
        for name, path in _models_in(Path(beside(config, flags.get("--models-dir")))):
            found[name] = ["--model", str(path)]
    if "--models-preset" in flags:
        path = Path(beside(config, flags.get("--models-preset")))
        sections = presets.read(files.read_text(path), path, TEMPLATE)
        shared = sections.pop(presets.SHARED)
        found = {name: [*shared, *found.get(name, ()), *sections.get(name, ())] for name in found | sections}
    return {name: Flags.parse(words, TEMPLATE).overlaid(flags) for name, words in found.items()}


def _models_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yields each model's name and file. A subfolder is one model, under the subfolder's name."""
    for path in sorted(folder.glob("*")):
        if path.is_file() and file_names.is_model(path.name):
            yield path.stem, path
        elif inside := [file for file in path.glob("*.gguf") if file_names.is_model(file.name)]:
            yield path.name, min(inside)


def unchanged(plan: Plan) -> set[str]:
    """Returns the members that need not be asked again, where a setup changes only other members."""
    intent = plan.intent
    last = intent.previous.validation
    before, after = (dict(config, models=None) for config in (intent.on_disk, plan.config))
    if not (plan.mode.replans and last and last.verdict == "passed" and before == after):
        return set()
    same = {
        name for name, words in plan.config.get(MODELS, {}).items() if intent.on_disk.get(MODELS, {}).get(name) == words
    }
    return same if len(same) < len(plan.config.get(MODELS, ())) else set()


def questions_for(
    config: Config, members: Mapping[str, Member], checks_answer: bool, skipped: set[str]
) -> list[Question]:
    """Returns a trial's questions for each of the router's models, except the `skipped` ones."""
    asked = []
    for name, flags in models_of(config).items():
        if name in skipped:
            continue
        found = None
        with contextlib.suppress(BadInput):
            found = shape.from_header(gguf.read_local(Path(beside(config, flags.get("--model")))), name)
        context = flags.count("--ctx-size", 0) or (found.trained_context if found else 4096)
        context //= max(1, flags.count("--parallel", 1))
        checked = checks_answer and (name not in members or members[name].checks_answer)
        for requests, fault, right, subject in checks.for_model(flags, found, context, checked):
            routed = [request | {"body": request["body"] | {"model": name}} for request in requests]
            said = f"{name}: {right if checked else 'it answered'}"
            asked.append(Question(routed, fault if checked else lambda reply: None, said, f"{name} {subject}".strip()))
    if not asked:
        raise Failed(
            "model_missing",
            "This router has no model to serve.",
            "Put a GGUF file in its folder, or a section in its preset.",
        )
    return asked
