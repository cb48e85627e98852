"""The facts about a machine, as detected or as a file states them."""

import re
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pinwright.system.schemas import SCHEMA, Strict
from pinwright.system.units import GIB

Gib = Annotated[float, Field(ge=0, le=1e6)]
Dotted = Annotated[str, Field(pattern=r"^\d{1,9}(\.\d{1,9})*$")]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Method = Annotated[Literal["alloc", "register"], Lower]
Vendor = Literal["nvidia", "amd", "intel", "apple"]
VENDOR_WORDS: dict[str, Vendor] = {"radeon": "amd", "amd": "amd", "intel": "intel", "arc": "intel", "apple": "apple"}


ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
DISCRETE = re.compile(
    r"\bRX ?(?!Vega \d\d?\b(?<!56|64))|Radeon\S* (AI )?Pro|Instinct|Navi"
    r"|\b[AB]\d{3}M?\b|Arc\S* Pro|DG[12]|Battlemage|BMG",
    re.I,
)
INTEGRATED = re.compile(
    r"\b\d{3}[MVT]\b|\b80\d0S|(Radeon|Arc|Intel|Xe|HD)\S* Graphics|Vega \d\d?\b|UHD|Iris|Lake|Phoenix"
    r"|Rembrandt|Raphael|Strix|Cezanne|Renoir|Picasso|Raven|Lucienne|Barcelo|Mendocino|VanGogh|Granite Ridge"
    r"|Hawk ?Point|Krackan",
    re.IGNORECASE,
)


def _wsl_version(value: object) -> object:
    if value is True:
        raise ValueError("say which WSL it is: 1 or 2")
    if value in ("1", "2"):
        return int(str(value))
    return value or None


class Cpu(Strict):
    name: str | None = None
    cores: int | None = Field(None, ge=1)
    threads: int | None = Field(None, ge=1)
    performance_cores: int | None = None
    efficiency_cores: int | None = None
    features: list[Annotated[str, Lower]] | None = None

    @property
    def fast_cores(self) -> int | None:
        """The number of performance cores that may be used, or of all cores if they are of one kind."""
        return min(filter(None, (self.performance_cores, self.cores)), default=None)


class Gpu(Strict):
    name: str = "GPU"
    vendor: Annotated[Vendor | None, Lower] = None
    index: int | None = None
    uuid: str | None = None
    vram_gib: Gib | None = None
    vram_free_gib: Gib | None = None
    compute_capability: Dotted | None = None
    driver_model: str | None = None
    visible: bool = True
    integrated: bool | None = None
    bandwidth_gbps: float | None = Field(None, gt=0)
    bus_gbps: float | None = Field(None, gt=0)  # its PCIe link, as rated

    @model_validator(mode="after")
    def _vendor_from_name(self) -> Self:
        words = self.name.lower().replace("(", " ").split()
        self.vendor = self.vendor or next((VENDOR_WORDS[word] for word in words if word in VENDOR_WORDS), "nvidia")
        return self

    @property
    def shares_ram(self) -> bool:
        """Whether the GPU uses the system's RAM, and has no VRAM of its own.

        It goes by kind. Size tells little: a laptop may give its integrated GPU more than the GPU beside it has.
        """
        if self.integrated is not None:
            return self.integrated
        if self.vendor == "nvidia":
            return self.vram_gib is None
        if self.vendor != "apple" and DISCRETE.search(self.name):
            return False
        return bool(self.vendor == "apple" or INTEGRATED.search(self.name) or (self.vram_gib or 0) <= 2)


class Disk(Strict):
    free_gib: Gib | None = None
    spinning: bool | None = None


class WslConfig(Strict):
    path: str | None = None
    memory_gib: Gib | None = None
    problems: list[str] = []


class Machine(Strict):
    schema_: int = Field(SCHEMA, alias="schema")
    os: Annotated[Literal["linux", "windows", "macos"], Lower]
    arch: Annotated[str, Lower] = "x86_64"
    wsl: Annotated[Literal[1, 2] | None, BeforeValidator(_wsl_version)] = None
    dxg: bool | None = None
    container: bool | None = False
    kernel: str | None = None
    distribution: Annotated[str | None, Lower] = None
    glibc: Dotted | None = None
    ram_gib: float = Field(gt=0, le=1e6)
    ram_available_gib: Gib | None = None
    ram_gbps: float | None = Field(None, gt=0, le=1e4)  # what all cores together read, measured once
    host_ram_gib: Gib | None = None
    host_ram_available_gib: Gib | None = None
    wslconfig: WslConfig | None = None
    cgroup_limit_gib: Gib | None = None
    cgroup_headroom_gib: Gib | None = None
    memlock_gib: Gib | None = None
    commit_headroom_gib: Gib | None = None
    page_file_gib: Gib | None = None
    page_file_growth_gib: Gib | None = None  # by which Windows may enlarge it
    cpu: Cpu = Field(default_factory=Cpu)
    disk: Disk = Field(default_factory=Disk)
    driver: Dotted | None = None
    cuda: Dotted | None = None  # the newest that the driver supports
    gpus: list[Gpu] = []
    cuda_visible_devices: str | None = None
    pin_ceiling_gib: dict[Method, Gib | None] = {}
    pin_at_least_gib: dict[Method, Gib | None] = {}
    speeds: dict[str, Annotated[float, Field(gt=0)]] = {}  # what engines last reached here
    unknown: dict[str, str] = {}
    # The --machine file that stands in for detection. Nothing is installed or run for such a machine.
    file: str | None = Field(None, exclude=True)

    @model_validator(mode="after")
    def _fill_in_implied_facts(self) -> Self:
        if self.dxg is None:
            self.dxg = self.wsl == 2
        for position, gpu in enumerate(self.nvidia):
            if gpu.index is None:
                gpu.index = position
        return self

    @property
    def usable_ram_gib(self) -> float:
        return min(self.ram_gib, self.cgroup_limit_gib or self.ram_gib)

    @property
    def usable_ram(self) -> int:
        return int(self.usable_ram_gib * GIB)

    @property
    def platform(self) -> str:
        return f"{self.os}-{ARCHITECTURES.get(self.arch, self.arch)}"

    @property
    def under_wsl(self) -> bool:
        """Whether this is WSL 2. A container or a custom kernel may show only one of the two signs."""
        return bool(self.wsl == 2 or self.dxg)

    @property
    def wddm(self) -> bool:
        """Whether pins draw on Windows' lockable pool."""
        all_tcc = bool(self.nvidia) and all(gpu.driver_model == "TCC" for gpu in self.nvidia)
        return self.under_wsl or (self.os == "windows" and not all_tcc)

    @property
    def nvidia(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.vendor == "nvidia"]

    @property
    def has_gpu_choice(self) -> bool:
        """Whether there are several NVIDIA GPUs, or a MIG slice, to choose from."""
        return len(self.nvidia) > 1 or any((gpu.uuid or "").startswith("MIG-") for gpu in self.nvidia)

    @property
    def small_page_file(self) -> bool:
        """Whether Windows' page file is known to stay under 4 GiB."""
        return self.page_file_gib is not None and self.page_file_gib + (self.page_file_growth_gib or 0) < 4

    @property
    def driver_major(self) -> int | None:
        return int(self.driver.split(".")[0]) if self.driver else None

    def path(self, *parts: object) -> PurePath:
        """Joins parts into a path in the style of this machine's OS."""
        path_type = PureWindowsPath if self.os == "windows" else PurePosixPath
        return path_type(*map(str, parts))

    def program(self, name: str) -> str:
        """Returns a program's file name on this machine's OS."""
        return f"{name}.exe" if self.os == "windows" else name

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)
