"""The values that pass between an engine and the steps around it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pinwright.config.address import url_of
from pinwright.config.flags import Config
from pinwright.engines.build import Build
from pinwright.errors import Finding
from pinwright.machine.facts import Gpu, Method
from pinwright.profiles.record import Sizing
from pinwright.request.settings import Reasons
from pinwright.store.hub_files import Download
from pinwright.system.progress import Progress


@dataclass(frozen=True)
class Model:
    """A model's files and shape, whether or not it is downloaded yet."""

    id: str
    path: PurePath
    shape: Any  # the engine's own; None where the model's header cannot be read
    download: Download | None = None
    download_bytes: int = 0  # still to download
    ready: bool = True
    sidecars: Mapping[str, "Sidecar"] = field(default_factory=dict)  # by role: projector, draft
    findings: Sequence[Finding] = ()
    embeds: bool = False
    flags: Sequence[str] = ()  # the defaults that it was stored with, such as its sampling
    quant: str | None = None
    quants: Mapping[str, int] = field(default_factory=dict)  # the available ones, with their sizes
    quant_is_open: bool = False  # any of them may be chosen
    listing: Download | None = None  # every file of its repository, where that was read
    choice: Any = None  # the engine's own: what its search found for this quant
    alternatives: Sequence["Alternative"] = ()
    reasons: Reasons = field(default_factory=dict)  # the settings that finding it settled


class Alternative(NamedTuple):
    """Another quant that the user may prefer."""

    kind: str  # better or faster
    quant: str
    bytes: int
    context: int
    decode_tps: float
    is_split: bool  # between the GPU and RAM


class Recommendation(NamedTuple):
    """The model that an engine recommends for a machine."""

    id: str
    why: str
    larger: str | None = None  # a more capable model that also runs here, but is a very large download
    backend: str | None = None  # that it was rated on
    decode_tps: float | None = None  # an estimate, for where no plan of the model is shown


class Sidecar(NamedTuple):
    """A file that is loaded beside the model: a vision projector or a draft model."""

    path: PurePath
    bytes: int
    shape: Any = None


class Gate(NamedTuple):
    """Whether a build has a feature that depends on its version."""

    feature: str
    open: bool
    min_engine: str
    why: str


class Pin(NamedTuple):
    """A kind of page-locked RAM that an engine asks for: `count` blocks of `bytes` each."""

    name: str
    count: int  # type: ignore[assignment]  # the public JSON's name, over tuple.count
    bytes: int
    methods: list[Method]
    required: bool


class GpuUse(NamedTuple):
    """The VRAM that a config takes on one GPU."""

    gpu: Gpu
    planned: int
    needed: int  # less than planned where the engine fills whatever is free
    capacity: int = 0  # where that is not the GPU's own VRAM


@dataclass(frozen=True)
class Footprint:
    """The memory that a config will take, and its estimated speed.

    `ram` is at start-up, and includes the pins and the mapped files.
    """

    context: int  # of one request
    kv: int = 0
    ram: int = 0
    mapped: int = 0  # the part of `ram` that the OS may drop and read again
    growth: int = 0  # the RAM that it may take on top while it runs
    gpus: list[GpuUse] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    cell_bytes: int = 0  # of the streamed KV cache, in one layer
    resident: int = 0
    expected: dict[str, int] = field(default_factory=dict)  # what the running engine should report
    findings: list[Finding] = field(default_factory=list)
    from_disk: int = 0  # bytes of weights that fit nowhere, and are read from disk as they are needed
    prompt_tps: float | None = None  # estimates
    decode_tps: float | None = None
    decode_range: tuple[float, float] | None = None  # where we know little of the hardware
    sized_by: str = "formula"
    unsized: str | None = None  # why the figures are missing or incomplete

    @property
    def vram(self) -> int:
        return sum(use.planned for use in self.gpus)

    @property
    def pinned(self) -> int:
        return sum(pin.count * pin.bytes for pin in self.pins)


class Answer(NamedTuple):
    """The text of an engine's reply, with its token counts and speeds."""

    text: str
    prompt_tokens: int
    tokens: int
    tokens_per_second: float | None
    prompt_per_second: float | None = None


class Observed(NamedTuple):
    """What a trial run of the engine showed."""

    log: str
    reports: dict[str, Any]  # the answer to each path in `Trial.reports`
    decode_tps: float | None


class Review(NamedTuple):
    """How a trial run compares with its plan."""

    symptoms: list[tuple[str, str]]  # causes from the table of rules, each with its evidence
    notes: list[Finding]
    measured: dict[str, int]
    speeds: Mapping[str, float] = {}  # what the run says about the machine, for later estimates


class Refusal(NamedTuple):
    """A flag that the engine's binary does not accept."""

    flag: str
    reason: str


class Discovered(NamedTuple):
    """What other programs have left on this machine that an engine could use."""

    configs: Sequence[Path] = ()
    models: Sequence[tuple[str, Path, bool]] = ()  # each one's id for `--model`, its file, and if it has a projector


class Member(NamedTuple):
    """A profile that a router serves, as it stands."""

    config: Config
    build: Build
    footprint: Footprint
    checks_answer: bool
    fingerprint: str


class Offer(NamedTuple):
    """A catalogue model."""

    id: str
    download_bytes: int
    pinned_bytes: int = 0  # what the engine must pin of it
    uses: Sequence[str] = ("chat", "coding")
    superseded: bool = False
    about: str = ""
    score: float = 0  # its capability, where that is known


@dataclass(frozen=True)
class Measured:
    """What this run has found out by trying. The next plan allows for it."""

    pin_limit_gib: float | None = None
    refused_flags: Mapping[str, str] = field(default_factory=dict)  # each with the binary's error message
    sizing: Sizing | None = None
    build_has_no_kernels: bool = False  # for this GPU and driver, so another of its archives is wanted
    tensor_split_failed: bool = False  # so the GPUs take whole layers
    downloaded_quant: str | None = None  # so that a repair does not choose another
    cache_missed: bool = False  # the prompt cache, as first planned
    needs_full_kv: bool | None = None  # False: full precision was tried, and lost the same facts
    installed_from: frozenset[str] = frozenset()  # the sources that were already tried
    skipped_sources: Mapping[str, str] = field(default_factory=dict)  # sources whose build could not be used, and why


class Needs(NamedTuple):
    """What a plan still lacks on this machine, and how to get it."""

    missing: list[str]
    disk_bytes: int
    download_build: Callable[[Progress], None] | None = None  # first, so that it can be asked about the model
    download_model: Callable[[Progress], None] | None = None
    consent: tuple[str, str] | None = None  # the setting by which the user must allow them, and what it allows


class Portable(NamedTuple):
    """What an export can take of a build that Pinwright downloaded."""

    settings: Mapping[str, Any] = {}  # that ask for the same build, beside its version
    files: Sequence[Path] = ()  # its own programs and libraries
    label: str | None = None  # the name of its folder, if a copy of that works on another machine
    limit: str = ""  # what the user should know
    is_repeatable: bool = True  # installing it again gives the same bytes


class Question(NamedTuple):
    """Something to ask the engine in a trial, and how to judge the answer."""

    requests: list[dict[str, Any]]  # sent in turn until one is not refused as too long
    fault: Callable[[Any], str | None]  # what is wrong with a reply
    right: str  # what a correct reply proves, for the report
    subject: str = ""  # of the questions on one subject, one right answer is enough


class Trial(NamedTuple):
    """How to try a config: the config as changed for the trial, and the bridge's health test and requests."""

    config: Config
    health: dict[str, Any]
    questions: list[Question]
    reports: tuple[str, ...] = ()
    files: Mapping[str, str] = {}  # texts to write first, by their paths beside the log
    # The requests that speed is measured by, if not the first question. They should take about this many seconds.
    workload: Callable[[float], "Workload"] | None = None


class Workload(NamedTuple):
    """The requests by which an engine's speed is measured."""

    requests: list[list[dict[str, Any]]]  # each with its fallbacks. The first only warms the engine up
    is_conversation: bool = False  # it is then scored by its whole time


class Levers(NamedTuple):
    """What may make a config faster."""

    flags: list[list[str]] = []  # for `tune` to benchmark, the likeliest first
    advice: list[Finding] = []  # what only the user can try


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Everything needed to start an engine's server and to reach it."""

    argv: list[str]
    cwd: str | None
    env: dict[str, str]  # laid over what is inherited
    scrub: tuple[str, ...]  # inherited variables that start like this stand for flags, and are left out
    downloads: bool  # whether the engine downloads a model itself, and so may see the user's hub token
    needs: list[str]  # files that must exist
    files: dict[str, str] = field(default_factory=dict)  # texts to write first, by their paths
    host: str
    port: int
    ports: int  # how many it listens on, counting up from `port`
    prefix: str  # of every route
    tls: bool

    @property
    def url(self) -> str:
        url = url_of(self.host, self.port) + self.prefix
        return url.replace("http", "https", 1) if self.tls else url
