"""What is asked for: by this run, and by the files that hold earlier requests."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from pinwright.request.settings import Layer, Settings, Values
from pinwright.templates import Template

DEFAULT_ENGINE = "llama.cpp"
EMPTY = "empty"  # the layer of a --from file with nothing in it, which replaces nothing
# These keys describe one build or one model, so they lapse where a later layer asks for another.
LAPSES_WITH = {
    "engine.files": [f"engine.{key}" for key in ("version", "source", "backend", "cuda", "platform", "path")],
    "engine.platform": ["engine.version", "engine.source", "engine.backend", "engine.path"],
    "model.files": ["model.id", "model.quant", "model.revision"],
    "model.repository": ["model.id", "model.quant", "model.revision"],
    "model.revision": ["model.id"],
    "model.quant": ["model.id"],
}
ENGINE_SECTIONS = ("engine.", "model.", "sampling.", "memory.", "extra.")


@dataclass(frozen=True)
class Request:
    flags: Values = field(default_factory=dict)
    from_files: list[Layer] = field(default_factory=list)
    environment: Values = field(default_factory=dict)
    update: bool = False
    filed: list[Layer] = field(default_factory=list)  # the system's and the user's files, and the profile's two
    added: Values = field(default_factory=dict)  # what KEY+=VALUE adds to a list
    unset: tuple[str, ...] = ()  # keys or sections that leave the profile's files
    before: Values = field(default_factory=dict)  # what the profile's files held before this run

    def with_flags(self, values: Values) -> "Request":
        return replace(self, flags=self.flags | values)

    def over(self, filed: list[Layer], engine: str | None) -> "Request":
        """Adds the stored layers. If the request changes the engine, the settings saved for the old engine are
        dropped.
        """
        saved = _flattened(layer for layer in filed if layer.name in ("profile", "from"))
        was = saved.get("engine.name") or engine
        if was and self.given.get("engine.name", was) != was:
            filed = [
                _without(layer, ENGINE_SECTIONS) if layer.name in ("profile", "from") else layer for layer in filed
            ]
        gone = {key for key in saved for name in self.unset if key == name or key.startswith(f"{name}.")}
        filed = [_dropping(layer, gone) if layer.name in ("profile", "from") else layer for layer in filed]
        request = replace(self, filed=filed, before=saved, added={})
        return request.with_flags({key: _extended(request.values.get(key), more) for key, more in self.added.items()})

    @property
    def given(self) -> Values:
        return _flattened(self.from_files) | self.environment | self.flags

    @property
    def name(self) -> str | None:
        name: str | None = self.given.get("name")
        return name

    @property
    def layers(self) -> list[Layer]:
        """Every layer above the recommendation, lowest first."""
        stack = [
            *(layer for layer in self.filed if layer.name != "from" or all(f.name == EMPTY for f in self.from_files)),
            *self.from_files,
            Layer("env", "a PINWRIGHT_ variable", self.environment),
            Layer("flag", "given for this run", self.flags),
        ]
        return [_without(self._standing(layer, stack[at + 1 :]), ("name",)) for at, layer in enumerate(stack)]

    def _standing(self, layer: Layer, later: list[Layer]) -> Layer:
        """Without the keys that have lapsed. A variable lasts for one run, so it takes no saved choice away."""
        lapsed, was = set(), layer.values if layer in self.from_files else self.before
        for key in LAPSES_WITH.keys() & layer.values.keys() if layer.name in ("profile", "from") else ():
            is_of_export = key.endswith((".files", ".platform", ".repository"))
            asked = _flattened(
                each for each in later if each not in self.filed and (each.name != "env" or is_of_export)
            )
            for owner in asked.keys() & set(LAPSES_WITH[key]):
                if (is_of_export or owner in was) and asked[owner] != was.get(owner):
                    lapsed.add(key)
        return _dropping(layer, lapsed)

    @property
    def values(self) -> Values:
        return _flattened(self.layers)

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
        defaults = {"engine.name": DEFAULT_ENGINE, "validation.check_answer": True, "validation.max_slowdown": 0.2}
        defaults |= template.defaults
        return Settings.of([Layer("default", "nothing else sets it", defaults), *self.layers, *above])


def _flattened(layers: Iterable[Layer]) -> Values:
    return {key: value for layer in layers for key, value in layer.values.items()}


def _extended(present: object, more: list[Any]) -> list[Any]:
    """Adding what is already there changes nothing, so that a command can be run twice."""
    items = present if isinstance(present, list) else []
    is_there = any(items[at : at + len(more)] == more for at in range(len(items)))
    return items if is_there else [*items, *more]


def _dropping(layer: Layer, keys: set[str]) -> Layer:
    return layer._replace(values={key: value for key, value in layer.values.items() if key not in keys})


def _without(layer: Layer, starts: tuple[str, ...]) -> Layer:
    return layer._replace(values={key: value for key, value in layer.values.items() if not key.startswith(starts)})
