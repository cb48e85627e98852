"""The llama.cpp template and catalogue, as validated data."""

from pinwright import shipped
from pinwright.templates import Data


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

    @property
    def bytes(self) -> int:
        return int(self.parameters * self.bits / 8)


class Catalogue(Data):
    window_periods: dict[str, int]
    models: list[Entry]


TEMPLATE = shipped.load("llamacpp")
CATALOGUE = Catalogue.model_validate(shipped.data("llamacpp", "catalogue.toml"))
