"""The layers of a request, laid over one another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

Values = dict[str, Any]

T = TypeVar("T")

ENV_KEY = "extra.env."

HAND_EDIT = "hand edit"

NOT_ASKED = ("default", "recommendation", HAND_EDIT)


class Setting(NamedTuple):
    value: Any
    layer: str
    why: str


class Layer(NamedTuple):
    name: str
    source: str
    values: Values


@dataclass
class Settings:
    """The layers laid over one another. Planning adds its recommendations for what they leave open."""

    table: dict[str, Setting] = field(default_factory=dict)

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Settings":
        """The first layer holds the defaults. "auto" undoes every layer above it so far."""
        table: dict[str, Setting] = {}
        for name, source, values in layers:
            for key, value in values.items():
                if value not in (None, "auto") or key.startswith(ENV_KEY):
                    table[key] = Setting(value, name, source)
                elif key in layers[0].values:
                    table[key] = Setting(layers[0].values[key], layers[0].name, layers[0].source)
                else:
                    table.pop(key, None)
        return cls(table)

    def __getitem__(self, key: str) -> Any:
        return self.table[key].value if key in self.table else None

    def asked(self, key: str) -> bool:
        """Whether the request states this. Only such values are refused; hand edits are parked instead."""
        return key in self.table and self.table[key].layer not in NOT_ASKED

    def choose(self, key: str, value: T, why: str) -> T:
        """The given value if there is one, else this recommendation."""
        if key not in self.table or self.table[key].layer == "recommendation":
            self.table[key] = Setting(value, "recommendation", why)
        chosen: T = self.table[key].value
        return chosen

    def env(self) -> dict[str, str]:
        return {key.removeprefix(ENV_KEY): self[key] for key in self.table if key.startswith(ENV_KEY)}

    def copy(self) -> "Settings":
        return Settings(dict(self.table))
