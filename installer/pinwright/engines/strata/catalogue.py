"""The Strata template and catalogue, as validated data."""

from typing import NamedTuple

from pinwright import shipped
from pinwright.schemas import Data
from pinwright.units import GB, GIB


class Family(Data):
    prefix: str
    file: str
    model_name: str
    sizes: list[str]
    default: str | None = None
    ple_shard: int = 2
    profile: str = "expert-profile.bin"
    budgeted: bool = False
    ram_counts_vram: bool = False  # in its sizes' `ram`
    dflash2: bool = False  # else it drafts with its MTP layer


class Size(Data):
    shards: int
    download: float
    arena: float
    ram: float
    logged_gib: float | None = None  # the arena as engines log it, where a log is known
    feature: str | None = None
    in_files: str | None = None  # how its files spell it, if differently


class Limits(Data):
    """The thresholds of upstream's setup. catalogue.toml says what each is."""

    contexts: list[tuple[float, int]]
    budget_mode_contexts: list[tuple[float, int]]
    longest_fp16_context: int
    shortest_streamed_context: int
    system_ram: int
    newer_system_ram: int
    least_system_ram: int
    low_ram_below_spare_ram: int
    budget_mode_below_spare_ram: int
    smallest_ram_budget: int
    ple_table_gb: float
    ple_spare_ram: int
    ple_headroom: int
    dense_vram: int
    vram_reserve_mib: int
    second_gpu_vram: float
    images_vram: float
    images_on_gpu_vram: float
    no_dflash2_vram: tuple[float, float]


class Speed(Data):
    decode: float
    prefill: float
    fastest_decode: float
    amd_decode_share: float
    amd_prefill_share: float
    disk_slowdown: float


class Catalogue(Data):
    limits: Limits
    speed: Speed
    repository: str
    products: dict[str, str]
    feeds: str
    keys: list[str]
    amd_targets: dict[str, str]
    families: dict[str, Family]
    sizes: dict[str, Size]


class Entry(NamedTuple):
    family_name: str
    size_name: str
    family: Family
    size: Size

    @property
    def id(self) -> str:
        return f"{self.family_name}:{self.size_name}"

    @property
    def tag(self) -> str:
        return self.family.prefix + self.size_name

    def ram_beside(self, vram_gib: float) -> float:
        return max(0, self.size.ram - vram_gib) if self.family.ram_counts_vram else self.size.ram

    @property
    def arena_bytes(self) -> int:
        return int(self.size.logged_gib * GIB if self.size.logged_gib else self.size.arena * GB)

    def shard(self, number: int) -> str:
        name = self.family.file.format(size=self.size.in_files or self.size_name)
        return f"{name}-{number:05}-of-{self.size.shards:05}.gguf" if self.size.shards > 1 else f"{name}.gguf"


TEMPLATE = shipped.load("strata")
CATALOGUE = Catalogue.model_validate(shipped.data("strata", "catalogue.toml"))
LIMITS = CATALOGUE.limits
ENTRIES = [
    Entry(name, size, family, CATALOGUE.sizes[size])
    for name, family in CATALOGUE.families.items()
    for size in family.sizes
]
