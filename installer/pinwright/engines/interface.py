"""What the core asks of an engine, and the three values that a run builds in turn: Intent, Facts and Plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import Change
from pinwright.engines.activity import Activity, Watched
from pinwright.engines.build import Build
from pinwright.engines.datatypes import (
    Discovered,
    Footprint,
    Launch,
    Levers,
    Measured,
    Member,
    Model,
    Needs,
    Observed,
    Offer,
    Portable,
    Recommendation,
    Refusal,
    Review,
    Trial,
)
from pinwright.engines.gates import Gates
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.profiles.record import Sizing, State
from pinwright.request.mode import Mode
from pinwright.request.request import Request
from pinwright.request.settings import Choices, Settings, Values
from pinwright.store.hub_files import Download
from pinwright.tables.engine_spec import Template


@dataclass(frozen=True, kw_only=True)
class Intent:
    """A request, compared with the profile that it is for."""

    template: Template
    machine: Machine
    mode: Mode
    request: Request
    settings: Settings  # with the hand edits as their top layer
    changed: frozenset[str]  # the settings that this request changes
    previous: State  # blank for a new profile, or for one that changes its engine
    on_disk: Config
    config: Config  # the same, with parked flags and overridden values put back
    fixed: Flags  # the user's own flags: extra.args and hand edits
    skipped: Sequence[str]  # versions that were rolled back
    measured: Measured
    name: str = "default"
    members: Mapping[str, Member] = field(default_factory=dict)  # the profiles that a router serves
    listed_model: Download | None = None  # from model.files

    @property
    def sizing(self) -> Sizing | None:
        """The engine's last measurement of its memory. It applies for as long as the profile keeps its model."""
        if self.measured.sizing or self.changed & {"model.id", "model.quant"}:
            return self.measured.sizing
        return self.previous.sizing

    def download_of(self, model_id: str) -> Download | None:
        """Returns the model's files as the request lists them, or as the profile already has them.

        A profile's files change only on request. None means that they must be looked up.
        """
        if self.listed_model and self.settings.asked("model.id"):
            return self.listed_model
        return self.previous.download if self.keeps(model_id) and "model.revision" not in self.changed else None

    def keeps(self, model_id: str) -> bool:
        """Whether the profile already has this model, and the request asks for no other quant of it."""
        return model_id == self.previous.model_id and "model.quant" not in self.changed


@dataclass(frozen=True)
class Facts:
    """Everything that was read before planning."""

    intent: Intent
    settings: Settings
    build: Build
    model: Model
    environ: dict[str, str]
    recommended: Recommendation | None = None  # where this run chose the model

    @property
    def machine(self) -> Machine:
        return self.intent.machine

    def gates(self, config: Config | None = None) -> Gates:
        return Gates.of(self.intent.template, self.build, self.machine, config or {})


@dataclass(frozen=True)
class Plan:
    """A config, the memory that it will take, and the facts that it was planned from."""

    engine: "Engine"
    facts: Facts
    config: Config
    footprint: Footprint
    findings: list[Finding]
    changes: list[Change]
    state: State  # what a commit would record

    @property
    def template(self) -> Template:
        return self.engine.template

    @property
    def intent(self) -> Intent:
        return self.facts.intent

    def with_intent(self, **changes: Any) -> "Plan":
        """Returns the same plan with these fields of its intent replaced."""
        return replace(self, facts=replace(self.facts, intent=replace(self.intent, **changes)))

    @property
    def machine(self) -> Machine:
        return self.facts.machine

    @property
    def mode(self) -> Mode:
        return self.facts.intent.mode

    @property
    def settings(self) -> Settings:
        return self.facts.settings

    @property
    def build(self) -> Build:
        return self.facts.build

    @property
    def model(self) -> Model:
        return self.facts.model

    @property
    def flags(self) -> Flags:
        return flags_of(self.config, self.template)

    @property
    def gates(self) -> Gates:
        return self.facts.gates(self.config)

    @property
    def needs(self) -> Needs:
        return self.engine.needs(self)


@dataclass(frozen=True, kw_only=True)
class Engine:
    """The functions that an engine supplies. Those with a default are optional."""

    template: Template

    # Reading. These may ask the disk, the binary and the network, and change nothing.
    find_build: Callable[[Intent], Build]
    read_model: Callable[[Intent, Build, str], Model]
    read_chosen: Callable[[Facts], Model] = lambda facts: facts.model  # the files of the quant that was chosen
    read_config: Callable[[Config], Values]  # the settings that a config states, beyond the template's `reads`
    discover: Callable[[], Discovered] = Discovered
    needs: Callable[[Plan], Needs]

    # Planning. These are pure.
    offers: Callable[[], list[Offer]]  # the catalogue, from least to most capable
    recommend: Callable[[Machine, Settings], Recommendation]
    choose_quant: Callable[[Facts], Model] = lambda facts: facts.model
    propose: Callable[[Facts], tuple[Config, Choices]]
    estimate: Callable[[Facts, Config], Footprint]
    levers: Callable[[Plan], Levers] = lambda plan: Levers()

    # Running.
    launch: Callable[[Template, Config, Path], Launch]  # given the config and the path of its file
    preflight: Callable[[Build, Launch], Refusal | None] = lambda build, launch: None  # raises Unmet for a missing tool
    measure_memory: Callable[[Facts, Config], Sizing | None] = lambda facts, config: None  # without the weights
    trial: Callable[[Plan, int, Path], Trial]  # given a free port and a path for the log
    read_run: Callable[[Plan, Observed], Review]
    read_activity: Callable[[Watched], list[Activity]] = lambda server: [Activity("awake")]  # never wakes a model

    # Exporting.
    portable: Callable[[Build], Portable] = lambda build: Portable()
    # Makes a copied build work in its new folder, and returns the files that it finds by their absolute path.
    relocate: Callable[[Path], list[Path]] = lambda root: []

    def for_version(self, version: str | None) -> "Engine":
        """Returns this engine with the template that applies to a version."""
        return replace(self, template=self.template.for_build(version))

    def for_build(self, build: Build) -> "Engine":
        """Returns this engine with the template that applies to a build, given what its binary reports."""
        return replace(self, template=self.template.for_build(build.version, build.listed, build.implied))
