"""The values that pass between an engine and the steps around it."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from pinwright.config.flags import Config
from pinwright.errors import Finding
from pinwright.machine.facts import Gpu, Machine, Method
from pinwright.models.download import Download
from pinwright.request.settings import Settings


class Chosen(NamedTuple):
    """What a profile settled on. Nothing of it moves without `--update` or a changed request."""

    version: str | None = None
    backend: str | None = None
    model_id: str | None = None
    download: Download | None = None
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Situation:
    machine: Machine
    settings: Settings
    chosen: Chosen = field(default_factory=Chosen)
    config: Config = field(default_factory=dict)  # as it is on disk
    changed: frozenset[str] = frozenset()  # the settings that this run's request changes
    update: bool = False
    ask_channel: bool = False  # whether the newest version may be looked up
    ask_hub: bool = False  # whether a catalogue model's files may be
    as_found: bool = False  # a config is being read, not made: what is absent is described, not refused
    may_run: bool = True  # whether the engine's binary may be asked about itself


@dataclass(frozen=True)
class Install:
    version: str | None
    why: str
    root: PurePath
    exe: str
    backend: str
    ready: bool
    managed: bool = False  # Pinwright fetches it, and may remove it
    evidence: dict[str, bool] = field(default_factory=dict)  # features and flags that the binary itself shows
    details: dict[str, Any] = field(default_factory=dict)
    download_bytes: int = 0


@dataclass(frozen=True)
class Model:
    id: str
    path: PurePath
    shape: Any  # the engine's own; None where the model is not at hand
    download: Download | None = None
    download_bytes: int = 0  # still to fetch
    ready: bool = True


class Offer(NamedTuple):
    """A catalogue model."""

    id: str
    download_bytes: int


class Gate(NamedTuple):
    feature: str
    open: bool
    min_engine: str
    why: str


class Pin(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]  # the public JSON's name, over tuple.count
    bytes: int
    methods: list[Method]
    required: bool


class Card(NamedTuple):
    gpu: Gpu
    planned: int
    needed: int  # less than planned where the engine fills whatever is free


@dataclass(frozen=True)
class Footprint:
    """What a config will take. `ram` is at start-up and includes the pins and the mapped files."""

    context: int
    kv: int = 0
    ram: int = 0
    mapped: int = 0  # the part of `ram` that the OS may drop and read again
    growth: int = 0
    cards: list[Card] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    cell_bytes: int = 0  # of the streamed KV cache, in one layer
    resident: int = 0
    expected: dict[str, int] = field(default_factory=dict)  # what the running engine should report
    findings: list[Finding] = field(default_factory=list)
    unsized: str | None = None  # why the figures are missing or incomplete

    @property
    def vram(self) -> int:
        return sum(card.planned for card in self.cards)

    @property
    def pinned(self) -> int:
        return sum(pin.count * pin.bytes for pin in self.pins)


@dataclass(frozen=True)
class Draft:
    """What an engine plans from. It adds its recommendations to `settings` and its remarks to `findings`."""

    machine: Machine
    settings: Settings
    install: Install
    model: Model
    environ: dict[str, str]
    findings: list[Finding] = field(default_factory=list)


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str | None


class Smoke(NamedTuple):
    """How to try a config: the config as changed for the trial, and the bridge's health test and requests."""

    config: Config
    health: dict[str, Any]
    requests: list[dict[str, Any]]
    reports: tuple[str, ...] = ()


class Answer(NamedTuple):
    text: str
    prompt_tokens: int
    tokens: int
    tokens_per_second: float | None


class Review(NamedTuple):
    """A run set against its plan. A symptom is a cause from the table of rules, with its evidence."""

    symptoms: list[tuple[str, str]]
    notes: list[Finding]
    measured: dict[str, int]
