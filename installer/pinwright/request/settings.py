"""The layers of a request, laid over one another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from pinwright.errors import Finding, Remedy

Values = dict[str, Any]

T = TypeVar("T")

ENV_KEY = "extra.env."
BEST = "best"  # as a model's id, the one that is recommended
DRAFTERS = ("mtp", "dflash2", "ngram")  # the values of model.draft that are not a file

HAND_EDIT = "hand edit"

RECOMMENDED = "recommendation"
MEASURED = "measured"
NOT_ASKED = ("default", RECOMMENDED, MEASURED, HAND_EDIT)
Reasons = Mapping[str, tuple[Any, str]]  # by key, a value and why


class Setting(NamedTuple):
    value: Any
    layer: str
    why: str


class Layer(NamedTuple):
    name: str
    source: str
    values: Values


@dataclass(frozen=True)
class Settings:
    table: Mapping[str, Setting] = field(default_factory=dict)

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
        """Whether the request states this setting. Only such values can be refused; a hand edit is parked instead."""
        return key in self.table and self.table[key].layer not in NOT_ASKED

    def env(self) -> dict[str, str]:
        return {key.removeprefix(ENV_KEY): self[key] for key in self.table if key.startswith(ENV_KEY)}

    def recommending(self, reasons: Reasons) -> "Settings":
        """Adds these values for the settings that no layer sets."""
        fresh = {
            key: Setting(value, RECOMMENDED, why)
            for key, (value, why) in reasons.items()
            if key not in self.table or self.table[key].layer == RECOMMENDED
        }
        return Settings({**self.table, **fresh})


class Choices:
    """Collects the recommendations and warnings that an engine makes while it proposes a config."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.findings: list[Finding] = []

    def choose(self, key: str, value: T, why: str) -> T:
        """Returns the value that was asked for, or else records and returns this recommendation."""
        self.settings = self.settings.recommending({key: (value, why)})
        chosen: T = self.settings[key]
        return chosen

    def warn(self, cause: str, message: str, remedy: Remedy = "") -> None:
        self.findings.append(Finding(cause, "warning", message, remedy))
