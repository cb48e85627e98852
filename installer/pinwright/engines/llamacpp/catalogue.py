"""The llama.cpp template and catalogue, as validated data."""

from functools import cached_property

from pinwright import shipped
from pinwright.schemas import Data


class Entry(Data):
    id: str
    repo: str
    quant: str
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
    draft_gb: float = 0  # a draft head in a file of its own

    @property
    def bytes(self) -> int:
        return int(self.parameters * self.bits / 8)


class Catalogue(Data):
    window_periods: dict[str, int]
    doubled_embeddings: list[str]
    pinned_assets: dict[str, tuple[int, str]]
    architectures: dict[str, str]
    sampling: dict[str, str]
    bandwidths: dict[str, float]
    vram_sizes: dict[str, float]
    models: list[Entry]

    @cached_property
    def first_builds(self) -> dict[str, str]:
        return {name: build for build, names in self.architectures.items() for name in names.split()}

    def entry(self, model_id: str) -> Entry | None:
        wanted = model_id.lower()
        return next((e for e in self.models if wanted in (e.id, e.repo.lower(), f"{e.repo}:{e.quant}".lower())), None)


TEMPLATE = shipped.load("llamacpp")
CATALOGUE = Catalogue.model_validate(shipped.data("llamacpp", "catalogue.toml"))
