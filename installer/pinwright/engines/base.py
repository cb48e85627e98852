"""What every engine provides, and what the template lets them all share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pinwright import versions
from pinwright.config.flags import Config, Flag, Flags, flags_of
from pinwright.config.merge import Change, items_of
from pinwright.config.migrate import obstacle
from pinwright.engines.facts import (
    Answer,
    Command,
    Draft,
    Footprint,
    Gate,
    Install,
    Model,
    Offer,
    Review,
    Situation,
    Smoke,
)
from pinwright.errors import BadInput, Finding, Unmet
from pinwright.machine.facts import Machine
from pinwright.progress import Progress
from pinwright.request.settings import Settings, Values
from pinwright.templates import Template
from pinwright.texts import suggestion

UNPACKED = 5  # bytes of disk, with the package cache, for each byte of an engine's download
COUNTING = "1, 2, 3, 4, 5, 6, 7,"
COUNTED = re.compile(r"\b8\D{1,4}9\D{1,4}10\b")
# Short common words, which are one token each in every vocabulary that we know of.
FILLER = "The sun was up and the sea was calm so we went out in the boat to look for fish."


def counting_prompts(chunk: int, context: int, lead: str = "") -> list[str]:
    """One prompt longer than a prefill chunk, where the context allows, and a short one in reserve."""
    sentences = min(chunk + 32, context - 160) // 20
    short = f"{lead}{COUNTING}"
    return [" ".join([FILLER] * sentences) + f"\n\n{short}", short] if sentences > 0 else [short]


@dataclass(frozen=True)
class Plan:
    engine: "Engine"
    machine: Machine
    settings: Settings
    install: Install
    model: Model
    config: Config
    footprint: Footprint
    gates: list[Gate]
    findings: list[Finding]
    changes: list[Change] = field(default_factory=list)

    @property
    def flags(self) -> Flags:
        return flags_of(self.config, self.engine.template)


class Engine(ABC):
    template: Template
    contexts: tuple[int, ...] = (4096, 8192, 16384, 32768, 65536, 131072, 262144)

    @property
    def name(self) -> str:
        return self.template.name

    # Finding out. These read files and may ask the network, but change nothing.

    @abstractmethod
    def locate(self, situation: Situation) -> Install: ...

    @abstractmethod
    def describe(self, situation: Situation, install: Install, model_id: str) -> Model: ...

    def preflight(self, plan: Plan) -> None:
        """Raises Unmet where this machine lacks a tool that the engine would miss only after a long load."""
        return

    def refusal(self, config: Config) -> tuple[str, str] | None:
        """The flag that the binary itself refuses, and its words, where it can be asked."""
        return None

    def adoptable(self) -> list[Path]:
        """Configs on this machine that the engine's own installer wrote."""
        return []

    def recognises(self, config: Config) -> bool:
        program = re.split(r"[\\/]", config["exe"])[-1].lower().removesuffix(".exe")
        return program == (self.template.program or self.name).split()[0]

    # Planning. These are pure.

    @abstractmethod
    def offers(self) -> list[Offer]:
        """The catalogue, from least to most capable."""

    @abstractmethod
    def recommend(self, machine: Machine, settings: Settings) -> tuple[str, str]:
        """The best catalogue model for a machine, and why."""

    def default_model(self, machine: Machine, settings: Settings) -> tuple[str, str]:
        """What a request that names no model gets."""
        return self.recommend(machine, settings)

    def upgrade(self, machine: Machine, settings: Settings) -> tuple[str, str] | None:
        """A model to mention after setting up the default one, and why."""
        return None

    def pinnable(self, machine: Machine) -> list[str]:
        """The catalogue models that can be pinned whole, for an engine that must pin them."""
        return []

    @abstractmethod
    def generate(self, draft: Draft) -> Config: ...

    @abstractmethod
    def size(self, draft: Draft, config: Config) -> Footprint:
        """Sizes the config as it will run, so that hand edits count."""

    def conditions(self, machine: Machine, config: Config) -> set[str]:
        """Which `when` clauses of the template's features hold."""
        return set()

    def settings_in(self, config: Config) -> Values:
        items = items_of(config, self.template)
        flags = flags_of(config, self.template)
        found = {
            key: flags.get(item) if item.startswith("-") else items.get(item)
            for item, key in self.template.reads.items()
        }
        return {key: value for key, value in found.items() if value not in (None, "")}

    def has(self, feature: str, install: Install) -> bool:
        """Evidence in the binary outranks the version. With neither, nothing gated is turned on."""
        reached = install.version is not None and self.template.reaches(
            install.version, self.template.features[feature].min_engine
        )
        return install.evidence.get(feature, reached)

    def gate(self, name: str, install: Install, conditions: set[str]) -> Gate:
        feature = self.template.features[name]
        needs = f"{feature.text} needs {self.name} {feature.min_engine}"
        if feature.when and feature.when not in conditions:
            return Gate(name, False, feature.min_engine, f"applies only with {feature.when}")
        if name in install.evidence:
            why = f"the binary has {feature.text}" if install.evidence[name] else f"{needs}, and the binary lacks it"
        else:
            why = f"{needs}, and this is {install.version or 'of unknown version'}"
        return Gate(name, self.has(name, install), feature.min_engine, why)

    def require(self, feature: str, install: Install) -> None:
        if not self.has(feature, install):
            gate = self.gate(feature, install, {self.template.features[feature].when or ""})
            raise Unmet(
                "engine_too_old", f"{gate.why[0].upper()}{gate.why[1:]}.", self.how_to_reach(gate.min_engine, install)
            )

    def how_to_reach(self, version: str, install: Install) -> str:
        return f"Ask for a newer engine: pinwright setup --update --set 'engine.version=>={version}'"

    def gates_on(self, flag: Flag, conditions: set[str]) -> list[str]:
        return [
            name
            for name, feature in self.template.features.items()
            if feature.flag == flag.name
            and feature.when in (None, *conditions)
            and re.fullmatch(feature.value, "".join(flag.values[:1]))
        ]

    def obstacle(self, flag: Flag, install: Install, conditions: set[str]) -> str | None:
        """Why the engine cannot run a flag. An unknown version is no reason."""
        for name in self.gates_on(flag, conditions):
            if not self.has(name, install) and (install.version or name in install.evidence):
                return self.gate(name, install, conditions).why
        if (
            install.version
            and not install.evidence.get(flag.name)
            and (why := obstacle(flag, self.template, install.version))
        ):
            return f"it {why}, and this is {install.version}"
        return None

    def kv_type(self, settings: Settings, recommended: str, why: str) -> str:
        wanted = settings.choose("memory.kv_type", recommended, why)
        if wanted not in self.template.kv_types and settings.asked("memory.kv_type"):
            known = sorted(set(self.template.kv_types.values()))
            raise BadInput(
                "bad_value",
                f"memory.kv_type: {self.name} takes {', '.join(known)}, not {wanted}.",
                suggestion(wanted, known),
            )
        return self.template.kv_types.get(wanted, wanted)

    def pick_version(self, situation: Situation, available: Callable[[], Iterable[str]]) -> tuple[str, str]:
        wanted, chosen, template = situation.settings["engine.version"], situation.chosen, self.template
        if exact := versions.exact(wanted):
            return exact, "the version asked for"
        current = [chosen.version] if chosen.version and template.satisfies(chosen.version, wanted) else []
        if current and not situation.update:
            return current[0], "this profile's version; only --update moves it"
        known = [v for v in available() if template.satisfies(v, wanted) and template.reaches(v, template.min_engine)]
        if not (candidates := [v for v in known if v not in chosen.skipped] + current):
            raise Unmet(
                "no_such_version", f"No {self.name} version for this machine matches {wanted or 'the request'}."
            )
        asked = situation.ask_channel
        return max(
            candidates, key=template.order
        ), "the newest available" if asked else "the newest that Pinwright knows of"

    # Doing.

    def missing(self, plan: Plan) -> list[str]:
        return [f"{self.name} {plan.install.version}"] * (not plan.install.ready) + [plan.model.id] * (
            not plan.model.ready
        )

    def disk_needed(self, plan: Plan) -> int:
        return plan.model.download_bytes + UNPACKED * plan.install.download_bytes

    def consent(self, plan: Plan) -> tuple[str, str] | None:
        """The setting by which the user must allow the fetch, and what it allows, if there is one."""
        return None

    def fetchers(self, plan: Plan, progress: Progress) -> list[Callable[[], None]]:
        """The steps that get what is missing. They may run side by side."""
        steps = ((self.fetch_model, plan.model.ready), (self.fetch_engine, plan.install.ready))
        return [partial(step, plan, progress) for step, ready in steps if not ready]

    @abstractmethod
    def fetch_engine(self, plan: Plan, progress: Progress) -> None: ...

    def fetch_model(self, plan: Plan, progress: Progress) -> None:
        from pinwright.models import hub

        if plan.model.download:
            hub.fetch(plan.model.download, progress)

    def environment(self, config: Config) -> dict[str, str]:
        """Inherited variables that stand for flags are left out, so that what starts is what was validated."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(self.template.scrub_env)}
        return {**inherited, **config.get("env", {})}

    def command(self, config: Config, config_path: Path) -> Command:
        subcommand = (self.template.program or "").split()[1:]
        words = [os.path.expanduser(word) for word in (config["exe"], *subcommand, *config["args"])]
        return Command(words, self.environment(config), config.get("cwd"))

    def address(self, config: Config) -> tuple[str, int]:
        given, defaults = self.settings_in(config), self.template.defaults
        port = str(given.get("server.port"))
        return given.get("server.host", defaults["server.host"]), int(port) if port.isdecimal() else defaults[
            "server.port"
        ]

    def api_key(self, config: Config, install: Install) -> str | None:
        """The key that the engine will demand."""
        flag = flags_of(config, self.template).get("--api-key")
        return flag.split(",")[0] or config.get("env", {}).get(self.template.key_variable) or None

    def on_loopback(self, config: Config, port: int, *extra: str, without: Iterable[str] = ()) -> Config:
        trial = Flags.parse(["--host", "127.0.0.1", "--port", str(port), *extra], self.template)
        return config | {"args": Flags.parse(config["args"], self.template).without(set(without)).overlaid(trial).words}

    @abstractmethod
    def smoke(self, plan: Plan, port: int, log: Path) -> Smoke: ...

    def answer(self, reply: Any) -> Answer:
        """Reads an OpenAI-style reply."""
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message = choice.get("message") or {}
        text = choice.get("text") or message.get("content") or message.get("reasoning_content") or ""
        speed = (reply.get("timings") or {}).get("predicted_per_second")
        return Answer(text, usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0), speed)

    @abstractmethod
    def review(self, plan: Plan, log: str, reports: dict[str, Any]) -> Review: ...
