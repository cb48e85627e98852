"""The llama.cpp template, catalogue and tables of constants, as validated data."""

import re
from difflib import SequenceMatcher
from functools import cached_property

from pinwright.system.schemas import Data
from pinwright.system.units import GB
from pinwright.tables import shipped

# What publishers add to a model's name when they name a repository of its quants.
REPO_SUFFIXES = re.compile(r"[-_.](gguf|mtp|it|instruct|qat|i1|imatrix|i?q\d\w*|mxfp4\w*)(?=-|$)")


class Entry(Data):
    id: str
    about: str = ""
    repo: str
    quant: str  # the usual one
    single_quant: bool = False  # it was trained for that quant, so another is taken only by name
    superseded: bool = False
    uses: list[str]
    score: float = 0  # capability, on the scale of `Catalogue.score_source`; an embedding model has none
    score_inferred: str = ""  # how we arrived at the score, where that source does not list the model
    reasons: bool = False  # it thinks before it answers, unless told not to
    sampling: str = ""
    kv_loss: dict[str, float] = {}  # the KL divergence of a quantised KV cache, where it was measured as unusual
    mtp_pays: bool = True  # false where too few of its MTP head's drafts are accepted
    architecture: str
    parameters: int  # in the GGUF file, which leaves the projector out
    vocabulary: int
    tied: bool = False
    expert_bits: float | None = None  # in the usual quant, if the other weights have more
    lookup_gb: float = 0  # per_layer_token_embd
    projector_gb: float = 0
    draft_gb: float = 0  # an MTP head in a file of its own
    header: dict[str, int | list[int]]  # a list repeats over the layers
    sizes_gb: dict[str, float] = {}
    computed_gb: dict[str, float] = {}

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of each quant that the repository has."""
        return {tag: int(size * GB) for tag, size in (self.sizes_gb | self.computed_gb).items()}

    @property
    def bytes(self) -> int:
        return int((self.sizes_gb.get(self.quant) or self.computed_gb[self.quant]) * GB)

    @property
    def bits(self) -> float:
        return 8 * self.bytes / self.parameters

    @property
    def model_name(self) -> str:
        """The same for all editions of one model."""
        return _model_name(self.repo)

    def tag_named(self, quant: str) -> str | None:
        """Returns the repository's own spelling of a quant. As in llama.cpp, Q4_K_M also finds UD-Q4_K_M."""
        sizes = self.sizes
        return next((tag for tag in (quant.upper(), f"UD-{quant.upper()}") if tag in sizes), None)

    def quants_near(self, quant: str, count: int = 3) -> list[str]:
        """Returns the quants that are nearest to `quant` in bit width, and then in name."""

        def distance(tag: str) -> tuple[int, float]:
            return abs(_bit_width(tag) - _bit_width(quant)), -SequenceMatcher(None, tag, quant.upper()).ratio()

        return sorted(self.sizes, key=distance)[:count]


def _bit_width(tag: str) -> int:
    digits = re.search(r"\d{1,2}", tag)
    return int(digits[0]) if digits else 4


def _model_name(repo: str) -> str:
    return REPO_SUFFIXES.sub("", repo.lower().rpartition("/")[2])


class Catalogue(Data):
    score_source: str
    window_periods: dict[str, int]
    doubled_embeddings: list[str]
    known_digests: dict[str, str]
    architectures: dict[str, str]
    sampling: dict[str, str]
    vram_sizes: dict[str, float]
    models: list[Entry]

    @cached_property
    def first_builds(self) -> dict[str, str]:
        return {name: build for build, names in self.architectures.items() for name in names.split()}

    def entry(self, model_id: str) -> Entry | None:
        """Finds a model by its id or its repository, with or without a quant. A file's name may be another model's."""
        wanted, _, quant = (part.strip() for part in model_id.lower().partition(":"))
        found = (entry for entry in self.models if wanted in (entry.id, entry.repo.lower()))
        return None if quant.endswith(".gguf") else next(found, None)

    def original(self, model_id: str) -> Entry | None:
        """Finds the entry for this model, or for the one of which this repository is another publisher's copy."""
        repo = model_id.partition(":")[0].strip()
        entry = self.entry(repo)
        if entry or repo.count("/") != 1 or repo.lower().endswith(".gguf"):
            return entry
        name = _model_name(repo)
        # Some publishers put the maker first, as in Qwen_Qwen3.5-9B and Qwen.Qwen3.5-9B.
        names = (name, re.sub(r"^[a-z-]+[_.]", "", name))
        return next((each for each in self.models if each.model_name in names), None)

    def sampling_flags(self, model_id: str, use: str | None) -> list[str]:
        """Returns the sampling values that the model's makers advise."""
        entry = self.original(model_id)
        name = entry.sampling if entry else ""
        return (self.sampling.get(f"{name}:{use}") or self.sampling.get(name, "")).split()

    def bytes_at(self, entry: Entry, quant: str) -> int | None:
        """Returns a quant's size, or None if the repository does not have it."""
        return entry.sizes.get(entry.tag_named(quant) or "")


class CpuRates(Data):
    core_gbps: float
    usual_ram_gbps: float
    core_gflops: float
    block_ms: float
    handover_ms: float


class VendorRates(Data):
    weights_share: float
    kv_share: float
    block_ms: float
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
    ram_gbps_by_core: float
    exchange_ms: float
    doubt: float
    doubt_with_ram_gbps: float
    least_range: float
    mtp_gain: list[float]
    moe_mtp_share: float
    cpu: CpuRates
    vendors: dict[str, VendorRates]
    gpus: dict[str, tuple[float, float]]


class Use(Data):
    contexts: dict[int, float]
    longest_on_cpu: int
    least: int
    kv_types: list[str]
    slots: dict[int, float]
    prompt_tokens: int
    answer_tokens: int
    reasoning_tokens: int
    patience_seconds: float


class Search(Data):
    """search.toml says what each of these is."""

    least_bits: float
    low_bits: float
    most_bits: float
    loss_by_bits: list[tuple[float, float]]
    kv_loss: dict[str, float]
    loss_weight: float
    kv_loss_weight: float
    spare_ram_gib: float
    spare_ram_share: float
    inferred_score: float
    cpu_alone: float
    each_further_gpu: float
    split_shared_ram: float
    mtp_depth: int
    blackwell_mtp_depth: int
    fast_mtp_depth: int
    fast_gbps: float
    very_large_gib: float
    tensor_split_architectures: list[str]
    uses: dict[str, Use]


class Attention(Data):
    """attention.toml says what each of these is."""

    uses: list[str]
    cpus: list[str]
    most_heads_per_kv_head: int
    least_kv_width: int


TEMPLATE = shipped.load("llamacpp")
CATALOGUE = Catalogue.model_validate(shipped.data("llamacpp", "catalogue.toml"))
SEARCH = Search.model_validate(shipped.data("llamacpp", "search.toml"))
ATTENTION = Attention.model_validate(shipped.data("llamacpp", "attention.toml"))
RATES = Rates.model_validate(shipped.data("llamacpp", "speeds.toml"))
