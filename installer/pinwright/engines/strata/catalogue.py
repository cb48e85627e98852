"""The Strata template and catalogue, as validated data."""

from typing import Any

from pinwright.system.schemas import Data
from pinwright.system.units import GB, GIB
from pinwright.tables import shipped


class Entry(Data):
    """A model, which is one size of one family."""

    id: str
    family: str
    size: str
    tag: str  # the name of its folder of shards
    slug: str  # the same in lower case, for its pack and its config

    # From the table of families.
    prefix: str
    file: str
    model_name: str
    sizes: list[str]
    default: str | None = None
    ple_shard: int = 2
    profile: str = "expert-profile.bin"
    projector: str = "mmproj-Qwen3.8-Flash-Next-BF16.gguf"
    kept_experts: float = 1  # the share that pruning has left
    budgeted: bool = False
    ram_counts_vram: bool = False
    dflash2: bool = False  # else it drafts with its MTP layer

    # From the table of sizes.
    shards: int
    download: float
    arena: float
    ram: float
    logged_gib: float | None = None  # the arena as engines log it, where a log is known
    feature: str | None = None
    in_files: str | None = None  # how its files spell the size, if differently

    def ram_beside(self, vram_gib: float) -> float:
        """The GiB of RAM that upstream asks for beside a GPU of this size."""
        return max(0, self.ram - vram_gib) if self.ram_counts_vram else self.ram

    @property
    def arena_gib(self) -> float:
        return self.arena * GB / GIB

    @property
    def arena_bytes(self) -> int:
        return int(self.logged_gib * GIB if self.logged_gib else self.arena * GB)

    def shard(self, number: int) -> str:
        name = self.file.format(size=self.in_files or self.size)
        return f"{name}-{number:05}-of-{self.shards:05}.gguf" if self.shards > 1 else f"{name}.gguf"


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
    score: float
    repository: str
    products: dict[str, str]
    feeds: str
    keys: list[str]
    amd_targets: dict[str, str]
    cell_bytes: dict[str, int]
    families: dict[str, dict[str, Any]]  # these two are validated as entries
    sizes: dict[str, dict[str, Any]]

    def entry(self, family: str, size: str) -> Entry:
        fields = self.families[family] | self.sizes[size]
        tag = fields["prefix"] + size
        return Entry(id=f"{family}:{size}", family=family, size=size, tag=tag, slug=tag.lower(), **fields)


TEMPLATE = shipped.load("strata")
CATALOGUE = Catalogue.model_validate(shipped.data("strata", "catalogue.toml"))
LIMITS = CATALOGUE.limits
ENTRIES = [CATALOGUE.entry(name, size) for name, family in CATALOGUE.families.items() for size in family["sizes"]]
