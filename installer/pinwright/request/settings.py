"""The layers of a request, merged into one value for each setting."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, overload

from pinwright.errors import Finding, Remedy
from pinwright.request.key_types import BoolKey, FloatKey, IntKey, Key, ListKey, TextKey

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
    """A value, the name of the layer that set it, and the reason to show for it."""

    value: Any
    layer: str
    why: str

    @property
    def is_asked(self) -> bool:
        return self.layer not in NOT_ASKED


class Layer(NamedTuple):
    """The settings from one source, such as a file or the command line."""

    name: str
    source: str
    values: Values


@dataclass(frozen=True)
class Settings:
    table: Mapping[str, Setting] = field(default_factory=dict)

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Settings":
        """Merges layers, lowest first. The first has the defaults, and "auto" resets a key to its default."""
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

    # A setting that nothing sets is None. "| Any" allows for that, and still has every use of a value checked.
    @overload
    def __getitem__(self, key: TextKey) -> str | Any: ...
    @overload
    def __getitem__(self, key: IntKey) -> int | Any: ...
    @overload
    def __getitem__(self, key: FloatKey) -> float | Any: ...
    @overload
    def __getitem__(self, key: BoolKey) -> bool | Any: ...
    @overload
    def __getitem__(self, key: ListKey) -> list[Any] | Any: ...
    def __getitem__(self, key: Key) -> Any:
        return self.value_of(key)

    def value_of(self, key: str) -> Any:
        """Looks up a key that comes from a table, and so cannot be checked here."""
        return self.table[key].value if key in self.table else None

    def asked(self, key: Key) -> bool:
        """Whether the request states this setting. Only such values can be refused; a hand edit is parked instead."""
        return key in self.table and self.table[key].is_asked

    def asked_any(self, keys: Iterable[str]) -> bool:
        """Whether the request states any of these keys, which come from a table."""
        return any(self.table[key].is_asked for key in keys if key in self.table)

    def env(self) -> dict[str, str]:
        """Returns the variables that extra.env sets for the engine."""
        return {key.removeprefix(ENV_KEY): self.value_of(key) for key in self.table if key.startswith(ENV_KEY)}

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

    def choose(self, key: Key, value: T, why: str) -> T:
        """Returns the value that was asked for, or else records and returns this recommendation."""
        return self.choose_flag(key, value, why)

    def choose_flag(self, key: str, value: T, why: str) -> T:
        """Does what `choose` does for a flag that no setting stands for, so that the plan can give its reason."""
        self.settings = self.settings.recommending({key: (value, why)})
        chosen: T = self.settings.value_of(key)
        return chosen

    def warn(self, cause: str, message: str, remedy: Remedy = "") -> None:
        self.findings.append(Finding(cause, "warning", message, remedy))
