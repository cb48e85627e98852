"""The FreeToken template and catalogue, as validated data."""

from pinwright.engines.freetoken.shape import Checkpoint
from pinwright.tables import shipped

TEMPLATE = shipped.load("freetoken")
ENTRIES = [Checkpoint(**entry) for entry in shipped.data("freetoken", "catalogue.toml")["models"]]
