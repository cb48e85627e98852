"""The questions that an engine answers, and the three values that they take, in the order in which a run has them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pinwright.builds.build import Build
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import Change
from pinwright.engines.gates import Gates
from pinwright.engines.values import Footprint, Launch, Measured, Model, Needs, Offer, Review, Trial
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.models.download import Download
from pinwright.profiles.record import Sizing, State
from pinwright.request.request import Request
from pinwright.request.settings import Choices, Settings, Values
from pinwright.templates import Template

Mode = Literal["change", "adopt", "judge"]


@dataclass(frozen=True, kw_only=True)
class Intent:
    """A request, set against the profile that it is for."""

    engine: "Engine"
    machine: Machine
    request: Request
    mode: Mode  # with any but "change", what is absent is described and not refused
    settings: Settings  # with the hand edits as their top layer
    changed: frozenset[str]  # the settings that this request changes
    previous: State  # blank for a new profile, or for one that changes its engine
    on_disk: Config
    config: Config  # the same, with what was parked or lent put back
    fixed: Flags  # the user's own: extra.args and hand edits
    skipped: Sequence[str]  # versions that were rolled back
    measured: Measured
    name: str = "default"
    members: Mapping[str, "Plan"] = field(default_factory=dict)  # the profiles that a router serves, as they stand
    online: bool = False
    may_run: bool = True  # whether the engine's binary may be asked about itself

    @property
    def may_look_up(self) -> bool:
        """Whether the newest version may be asked for."""
        return not self.machine.file and (self.online or self.request.update)

    @property
    def tolerates_absence(self) -> bool:
        return bool(self.machine.file) or self.mode != "change"

    @property
    def sizing(self) -> Sizing | None:
        """The engine's last answer. What it corrected holds while the profile keeps its model."""
        return self.measured.sizing or (None if "model.id" in self.changed else self.previous.sizing)

    def download_of(self, model_id: str) -> Download | None:
        """The files that the profile has of a model. They change only on request."""
        same = model_id == self.previous.model_id and "model.revision" not in self.changed
        return self.previous.download if same else None


@dataclass(frozen=True)
class Facts:
    """All that planning needs to know."""

    intent: Intent
    settings: Settings
    build: Build
    model: Model
    environ: dict[str, str]

    @property
    def machine(self) -> Machine:
        return self.intent.machine

    def gates(self, config: Config | None = None) -> Gates:
        engine = self.intent.engine
        return Gates(engine.template, self.build, engine.conditions(self.machine, config or {}))


@dataclass(frozen=True)
class Plan(Facts):
    """The facts, with every setting settled, and what follows from them."""

    config: Config
    footprint: Footprint
    findings: list[Finding]
    changes: list[Change]
    state: State  # what a commit would record

    @property
    def engine(self) -> "Engine":
        return self.intent.engine

    @property
    def flags(self) -> Flags:
        return flags_of(self.config, self.engine.template)


@dataclass(frozen=True, kw_only=True)
class Engine:
    template: Template

    # Reading. These may ask the disk, the binary and the network, and change nothing.
    find_build: Callable[[Intent], Build]
    read_model: Callable[[Intent, Build, str], Model]
    read_config: Callable[[Config], Values] = lambda config: {}  # settings beyond the template's `reads`
    find_configs: Callable[[], list[Path]] = list  # those that the engine's own installer wrote
    ambient_files: Callable[[str | None], list[Path]] = lambda version: []  # settings that it reads by itself
    found_models: Callable[[], list[tuple[str, Path]]] = list  # ids and files of those that other programs fetched
    needs: Callable[[Plan], Needs]

    # Planning. These are pure.
    offers: Callable[[], list[Offer]]  # from least to most capable
    recommend: Callable[[Machine, Settings], tuple[str, str]]  # a model, and why
    conditions: Callable[[Machine, Config], set[str]] = lambda machine, config: set()  # for its gates
    propose: Callable[[Facts], tuple[Config, Choices]]
    estimate: Callable[[Facts, Config], Footprint]

    candidates: Callable[[Plan], list[list[str]]] = lambda plan: []  # flags that may be faster, likeliest first

    # Running.
    size: Callable[[Plan], Sizing | None] = lambda plan: None  # by the engine itself, which needs no weights for it
    launch: Callable[[Template, Config, Path], Launch]  # given the config and the path of its file
    preflight: Callable[[Plan, Launch], None] = lambda plan, launch: None  # raises Unmet for a tool that is missing
    refusal: Callable[[Launch], tuple[str, str] | None] = lambda launch: None  # a flag that the binary refuses
    trial: Callable[[Plan, int, Path], Trial]
    read_run: Callable[[Plan, str, dict[str, Any]], Review]
    mend_template: Callable[[str], str] | None = None  # so that a chat template takes a late system message
    speeds: Callable[[Plan, float], dict[str, float]] = lambda plan, rate: {}  # what a decode rate says of the machine

    def for_version(self, version: str | None) -> "Engine":
        return replace(self, template=self.template.for_build(version))

    def for_build(self, build: Build) -> "Engine":
        return replace(self, template=self.template.for_build(build.version, build.listed, build.implied))
