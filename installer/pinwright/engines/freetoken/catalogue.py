"""The FreeToken template and catalogue, as validated data."""

from typing import Any

from pinwright import shipped
from pinwright.schemas import Data


class Entry(Data):
    id: str
    config: dict[str, Any]


TEMPLATE = shipped.load("freetoken")

ENTRIES = [Entry.model_validate(entry) for entry in shipped.data("freetoken", "catalogue.toml")["models"]]
