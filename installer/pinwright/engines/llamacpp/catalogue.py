"""The llama.cpp template, catalogue and tables of constants, as validated data."""

from functools import cached_property

from pinwright import shipped
from pinwright.schemas import Data
from pinwright.units import GB


class Entry(Data):
    id: str
    about: str = ""
    score: float = 0  # capability, on the scale of `Catalogue.score_source`; an embedding model has none
    score_inferred: str = ""  # how we arrived at the score, where that source does not list the model
    reasons: bool = False  # it thinks before it answers, unless told not to
    kv_loss: dict[str, float] = {}  # the KL divergence of a quantised KV cache, where it was measured as unusual
    repo: str
    quant: str
    single_quant: bool = False
    sizes_gb: dict[str, float] = {}
    parameters: int
    bits: float
    vocabulary: int
    tied: bool = False
    architecture: str
    header: dict[str, int]
    uses: list[str]
    sampling: str = ""
    superseded: bool = False
    expert_bits: float | None = None
    lookup_gb: float = 0  # per_layer_token_embd
    projector_gb: float = 0
    draft_gb: float = 0  # an MTP head in a file of its own

    @property
    def bytes(self) -> int:
        return int(self.parameters * self.bits / 8)


class Catalogue(Data):
    score_source: str
    window_periods: dict[str, int]
    doubled_embeddings: list[str]
    known_digests: dict[str, str]
    architectures: dict[str, str]
    quant_bits: dict[str, float]
    ladders: dict[str, str]
    sampling: dict[str, str]
    vram_sizes: dict[str, float]
    models: list[Entry]

    @cached_property
    def first_builds(self) -> dict[str, str]:
        return {name: build for build, names in self.architectures.items() for name in names.split()}

    def entry(self, model_id: str) -> Entry | None:
        """By its id or its repository, with or without a quant. A file's name may be another model's."""
        wanted, _, quant = (part.strip() for part in model_id.lower().partition(":"))
        found = (entry for entry in self.models if wanted in (entry.id, entry.repo.lower()))
        return None if quant.endswith(".gguf") else next(found, None)

    def quants_of(self, entry: Entry) -> list[str]:
        usual = [] if entry.single_quant else self.ladders[entry.repo.partition("/")[0]].split()
        return list(entry.sizes_gb or dict.fromkeys([*usual, entry.quant]))

    def bytes_at(self, entry: Entry, quant: str) -> int | None:
        """An estimate of a quant's size. None for a tag that we do not know."""
        if quant == entry.quant:
            return entry.bytes
        if quant in entry.sizes_gb:
            return int(entry.sizes_gb[quant] * GB)
        bits, own = (self.quant_bits.get(tag.removeprefix("UD-")) for tag in (quant, entry.quant))
        return int(entry.bytes * bits / own) if bits and own else None


class CpuRates(Data):
    core_gbps: float
    most_gbps: float
    core_gflops: float
    layer_ms: float


class VendorRates(Data):
    weights_share: float
    kv_share: float
    layer_ms: float
    unpack_ops: float
    flops_share: float
    moe_flops_share: float
    attention_share: float


class Rates(Data):
    """speeds.toml says what each of these is."""

    unknown_gpu: tuple[float, float]
    unknown_integrated_gpu: tuple[float, float]
    bus_share: float
    unknown_bus_gbps: float
    mtp_gain: list[float]
    moe_mtp_share: float
    cpu: CpuRates
    vendors: dict[str, VendorRates]
    gpus: dict[str, tuple[float, float]]


class Use(Data):
    contexts: list[int]
    cpu_contexts: list[int]
    least: int
    needed: int
    kv_types: list[str]
    slots: list[int]
    usable_prefill_tps: float


class Search(Data):
    """search.toml says what each of these is."""

    enough_tps: float
    enough_share: float
    least_bits: float
    low_bits: float
    usual_bits: float
    most_bits: float
    loss_by_bits: list[tuple[float, float]]
    kv_loss: dict[str, float]
    good_loss: float
    kv_share_of_vram: float
    mtp_depth: int
    blackwell_mtp_depth: int
    fast_mtp_depth: int
    fast_gbps: float
    usable_tps: float
    giant_gib: float
    most_ram_share: float
    uses: dict[str, Use]


TEMPLATE = shipped.load("llamacpp")
CATALOGUE = Catalogue.model_validate(shipped.data("llamacpp", "catalogue.toml"))
SEARCH = Search.model_validate(shipped.data("llamacpp", "search.toml"))
RATES = Rates.model_validate(shipped.data("llamacpp", "speeds.toml"))
