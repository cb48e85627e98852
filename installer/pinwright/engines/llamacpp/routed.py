"""The models behind a router's config, ours or an adopted one, and what each is asked."""

import contextlib
from dataclasses import replace
from pathlib import Path

from pinwright import files
from pinwright.builds.build import Build
from pinwright.config import presets
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.launch import named_files, plain_launch
from pinwright.engines.llamacpp import questions, routing, shape
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.values import Launch, Question
from pinwright.errors import BadInput, Failed
from pinwright.machine.paths import beside
from pinwright.models import gguf, picking
from pinwright.templates import Template

DOWNLOAD_FLAGS = ("--hf-repo", "--hf-repo-draft", "--model-url", "--mmproj-url")


def is_router(plan: Plan) -> bool:
    listed = routing.MODELS in plan.config or "--models-dir" in plan.flags or "--models-preset" in plan.flags
    return listed and "--model" not in plan.flags


def launch(template: Template, config: Config, config_path: Path) -> Launch:
    """A router is healthy before it has looked for any model, so its members' files are needed here."""
    plain, members = plain_launch(template, config), []
    with contextlib.suppress(BadInput):  # a preset that is missing is among the files that are needed
        members = list(models_of(config).values())
    needs = [*plain.needs, *(path for flags in members for path in named_files(config, flags))]
    downloads = any(flag.name in DOWNLOAD_FLAGS for flags in (flags_of(config, template), *members) for flag in flags)
    plain = replace(plain, needs=list(dict.fromkeys(needs)), downloads=downloads)
    if not isinstance(config.get(routing.MODELS), dict):
        return plain
    path = str(config_path.with_name("models.ini") if config_path.name else "models.ini")
    argv = [*plain.argv, "--models-preset", path]
    return replace(plain, argv=argv, files={path: routing.preset(config[routing.MODELS])})


def models_of(config: Config) -> dict[str, Flags]:
    flags, found = flags_of(config, TEMPLATE), dict(config.get(routing.MODELS) or {})
    for path in sorted(Path(beside(config, flags.get("--models-dir"))).glob("*")) if "--models-dir" in flags else ():
        inside = [file for file in path.glob("*.gguf") if picking.is_model(file.name)] if path.is_dir() else []
        if inside or (path.is_file() and picking.is_model(path.name)):
            found[path.name if inside else path.stem] = ["--model", str(min(inside, default=path))]
    if "--models-preset" in flags:
        path = Path(beside(config, flags.get("--models-preset")))
        sections = presets.read(files.read_text(path), path, TEMPLATE)
        shared = sections.pop(presets.SHARED)
        found = {name: [*shared, *found.get(name, ()), *sections.get(name, ())] for name in found | sections}
    return {name: Flags.parse(words, TEMPLATE).overlaid(flags) for name, words in found.items()}


def questions_for(plan: Plan) -> list[Question]:
    asked = []
    for name, flags in models_of(plan.config).items():
        found, member = None, plan.intent.members.get(name, plan)
        with contextlib.suppress(BadInput):
            found = shape.from_header(gguf.read_local(Path(beside(plan.config, flags.get("--model")))), name)
        context = flags.count("--ctx-size", 0) or (found.trained_context if found else 4096)
        checked = member.settings["validation.check_answer"] and plan.settings["validation.check_answer"]
        for requests, fault, right, subject in questions.for_model(flags, found, context, checked):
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


def build_of_members(intent: Intent) -> Build | None:
    """One binary serves them all: the newest of theirs, unless the router's own request names one."""
    if (
        not intent.members
        or intent.mode == "judge"
        or any(intent.settings.asked(f"engine.{key}") for key in ("path", "version", "source"))
    ):
        return None
    builds = [member.build for member in intent.members.values()]
    newest = max(builds, key=lambda build: (build.backend != "cpu", TEMPLATE.order(build.version or "0")))
    if not newest.ready and not intent.machine.file:
        raise Failed("not_installed", f"{newest}, the build of a member, is missing.", "pinwright setup --update")
    return replace(newest, why="the newest among its members", reasons={}, findings=())
