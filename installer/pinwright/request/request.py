"""What is asked for: by this run, and by the files that hold earlier requests."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwright.errors import BadInput
from pinwright.request.settings import Layer, Settings, Values
from pinwright.request.words import flag_of
from pinwright.tables.engine_spec import Template

DEFAULT_ENGINE = "llama.cpp"
EMPTY = "empty"  # the layer of a --from file with nothing in it, which replaces nothing
OF_THE_PROFILE = ("profile", "from")  # the layers that a profile stores
ENGINE_SECTIONS = ("engine.", "model.", "sampling.", "memory.", "extra.")
# Each key here describes one build or one model, so it expires when one of the listed keys asks for another.
OF_ONE_EXPORT = {
    "engine.files": [f"engine.{key}" for key in ("version", "source", "backend", "cuda", "platform", "path")],
    "engine.platform": ["engine.version", "engine.source", "engine.backend", "engine.path"],
    "model.files": ["model.id", "model.quant", "model.revision"],
    "model.repository": ["model.id", "model.quant", "model.revision"],
}
OF_ONE_MODEL = ("model.revision", "model.quant")


@dataclass(frozen=True)
class Request:
    """The settings that are asked for, kept apart by where each was given."""

    # What this run was given.
    flags: Values = field(default_factory=dict)
    from_files: list[Layer] = field(default_factory=list)
    environment: Values = field(default_factory=dict)
    update: bool = False
    deep: bool = False  # the checks fill the whole planned context
    added: Values = field(default_factory=dict)  # what KEY+=VALUE adds to a list
    added_flags: frozenset[str] = frozenset()  # the flags among that, in every spelling
    unset: tuple[str, ...] = ()  # keys or sections that leave the profile's files

    models_folder: Path | None = None  # holds models by their commit, to be read until the store has them
    # What `over` adds to it.
    filed: list[Layer] = field(default_factory=list)  # the system's and the user's files, and the profile's two
    before: Values = field(default_factory=dict)  # what the profile's two held before this run

    def with_flags(self, values: Values) -> "Request":
        """Returns the request as if these settings had been given on the command line too."""
        return replace(self, flags=self.flags | values)

    def over(self, filed: list[Layer], engine: str | None) -> "Request":
        """Adds the stored layers, less the keys that are unset and those that belong to another engine."""
        before = _flattened(layer for layer in filed if layer.name in OF_THE_PROFILE)
        gone = {key for key in before for name in self.unset if key == name or key.startswith(f"{name}.")}
        gone |= self._of_old_engine(before, before.get("engine.name") or engine)
        filed = [_dropping(layer, gone) if layer.name in OF_THE_PROFILE else layer for layer in filed]
        request = replace(self, filed=filed, before=before, added={})
        # The sum is saved, so it must not start from a variable, which lasts for one run.
        lasting = _flattened(layer for layer in request.layers if layer.name != "env")
        sums = {key: _extended(lasting.get(key), more, self.added_flags) for key, more in self.added.items()}
        return request.with_flags(sums)

    def _of_old_engine(self, before: Values, engine: str | None) -> set[str]:
        """Returns the saved keys that no longer apply because this run asks for another engine."""
        if not engine or self.given.get("engine.name", engine) == engine:
            return set()
        keys = {key for key in before if key.startswith(ENGINE_SECTIONS)}
        if keys and "engine.name" not in _flattened(self.from_files) | self.flags:
            message = f"PINWRIGHT_ENGINE__NAME would drop this profile's saved settings for {engine}."
            raise BadInput("bad_value", message, "Change the engine with --engine, or use another --name.")
        return keys

    @property
    def given(self) -> Values:
        """The settings that this run was given, by its files, variables and options."""
        return _flattened(self.from_files) | self.environment | self.flags

    @property
    def name(self) -> str | None:
        name: str | None = self.given.get("name")
        return name

    @property
    def layers(self) -> list[Layer]:
        """Every layer above the recommendation, lowest first."""
        stack = []
        replaces_snapshot = any(layer.name != EMPTY for layer in self.from_files)
        for layer in self.filed:
            if layer.name not in OF_THE_PROFILE:
                stack.append(layer)
            elif layer.name == "profile" or not replaces_snapshot:
                stack.append(_dropping(layer, self._expired(self.before, self.from_files)))
        for at, layer in enumerate(self.from_files):
            stack.append(_dropping(layer, self._expired(layer.values, self.from_files[at + 1 :])))
        stack += [
            Layer("env", "a PINWRIGHT_ variable", self.environment),
            Layer("flag", "given for this run", self.flags),
        ]
        return [_dropping(layer, {"name"}) for layer in stack]

    def _expired(self, earlier: Values, later_files: list[Layer]) -> set[str]:
        """Returns the keys of an earlier request that describe a build or model that this run does not ask for."""
        lasting = _flattened(later_files) | self.flags
        changed = {key for key, value in (self.environment | lasting).items() if value != earlier.get(key)}
        expired = {key for key, others in OF_ONE_EXPORT.items() if changed.intersection(others)}
        # A variable lasts for one run, so it takes no saved choice away.
        names_another_model = "model.id" in changed & lasting.keys() & earlier.keys()
        return expired.union(OF_ONE_MODEL) if names_another_model else expired

    @property
    def values(self) -> Values:
        """The settings that plans follow from. Only `chat` reads the chat section, so it is left out."""
        return {key: value for key, value in _flattened(self.layers).items() if not key.startswith("chat.")}

    @property
    def saved(self) -> Values:
        """What pinwright.toml is to hold."""
        return _flattened(layer for layer in self.layers if layer.name in ("profile", "flag"))

    @property
    def snapshot(self) -> Values:
        """What from.toml is to hold."""
        given = _flattened(layer for layer in self.layers if layer.name == "from")
        return {key: value for key, value in given.items() if key not in self.flags}

    def settings(self, template: Template, *above: Layer) -> Settings:
        """Merges the engine's defaults, the request's layers and any layers `above` them."""
        defaults = {"engine.name": DEFAULT_ENGINE, "validation.check_answer": True, "validation.max_slowdown": 0.2}
        defaults |= template.defaults
        return Settings.of([Layer("default", "nothing else sets it", defaults), *self.layers, *above])


def _flattened(layers: Iterable[Layer]) -> Values:
    """Merges the layers' values. A later layer wins."""
    return {key: value for layer in layers for key, value in layer.values.items()}


def _extended(present: object, more: list[Any], its_flags: frozenset[str]) -> list[Any]:
    """Returns the list `present` with `more` at its end.

    Adding what is already in effect changes nothing, so that a command can be run twice.
    """
    items = present if isinstance(present, list) else []
    if not more:
        return list(items)
    for at in range(len(items)):
        rest = items[at + len(more) :]
        if items[at : at + len(more)] == more:
            # As -b 512 is by a later --batch-size 1024.
            is_overridden = any(flag_of(str(word)) in its_flags for word in rest)
            return [*items[:at], *rest, *more] if is_overridden else items
    return [*items, *more]


def _dropping(layer: Layer, keys: set[str]) -> Layer:
    return layer._replace(values={key: value for key, value in layer.values.items() if key not in keys})
