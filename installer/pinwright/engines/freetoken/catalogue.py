"""The FreeToken template and catalogue, as validated data."""

from pinwright import shipped
from pinwright.engines.freetoken.shape import Checkpoint

TEMPLATE = shipped.load("freetoken")
ENTRIES = [Checkpoint(**entry) for entry in shipped.data("freetoken", "catalogue.toml")["models"]]
