"""What one run was asked for, laid over the files that hold earlier requests."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pinwright import home
from pinwright.engines import registry
from pinwright.engines.base import Engine
from pinwright.errors import BadInput, Finding
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import REQUEST, SNAPSHOT, Profile
from pinwright.request import reading, saving
from pinwright.request.keys import ENGINES
from pinwright.request.settings import Layer, Settings, Values

COMMON_DEFAULTS = {"engine.name": ENGINES[0], "validation.check_answer": True}
ENGINE_SECTIONS = ("engine.", "model.", "memory.", "extra.")


@dataclass(frozen=True)
class Order:
    machine: Machine
    flags: Values = field(default_factory=dict)
    from_files: list[Layer] = field(default_factory=list)
    environment: Values = field(default_factory=dict)
    update: bool = False

    @classmethod
    def read(
        cls, machine: Machine, words: dict[str, str], from_files: Sequence[Path] = (), update: bool = False
    ) -> "Order":
        """Reports the mistakes of every source at once."""
        mistakes: list[Finding] = []
        read: list[Values] = []
        for source in (*from_files, words, None):
            try:
                if isinstance(source, Path):
                    read.append(reading.from_file(source))
                else:
                    read.append(
                        reading.from_environment(os.environ)
                        if source is None
                        else reading.from_words(source, "the command line")
                    )
            except BadInput as error:
                mistakes += error.findings
        if mistakes:
            raise BadInput.of(mistakes)
        given = [Layer("from", str(path), values) for path, values in zip(from_files, read, strict=False)]
        return cls(machine, read[-2], given, read[-1], update)

    @property
    def given(self) -> Values:
        return (
            {key: value for layer in self.from_files for key, value in layer.values.items()}
            | self.environment
            | self.flags
        )

    @property
    def name(self) -> str | None:
        name: str | None = self.given.get("name")
        return name


@dataclass(frozen=True)
class Request:
    """Every layer above the recommendation, lowest first, and what of it is to be saved."""

    layers: list[Layer]
    saved: Values
    snapshot: Values

    @property
    def values(self) -> Values:
        return {key: value for layer in self.layers for key, value in layer.values.items()}

    def engine(self, profile: Profile) -> Engine:
        return registry.get(
            self.values.get("engine.name") or (profile.record.state.engine if profile.record else ENGINES[0])
        )

    def under(self, engine: Engine, *above: Layer) -> Settings:
        defaults = Layer("default", "nothing else sets it", COMMON_DEFAULTS | engine.template.defaults)
        return Settings.of([defaults, *self.layers, *above])

    def differs_from(self, profile: Profile) -> bool:
        return profile.raw[REQUEST] is None or (self.saved, self.snapshot) != (
            _unnamed(profile.values(REQUEST)),
            profile.values(SNAPSHOT),
        )

    def texts(self, profile: Profile) -> dict[str, str | None]:
        before, text, snapshot = (
            _unnamed(profile.values(REQUEST)),
            profile.text(REQUEST) or saving.NEW_FILE,
            profile.text(SNAPSHOT),
        )
        if before != self.saved:
            changes = {key: value for key, value in self.saved.items() if key not in before or before[key] != value}
            text = saving.edited(text, changes, set(before) - set(self.saved))
        if profile.values(SNAPSHOT) != self.snapshot:
            snapshot = (
                saving.dumps(self.snapshot, "The --from files as last applied. The next --from replaces this whole.")
                if self.snapshot
                else None
            )
        return {REQUEST: text, SNAPSHOT: snapshot}


def _unnamed(values: Values) -> Values:
    return {key: value for key, value in values.items() if key != "name"}


def gather(order: Order, profile: Profile) -> Request:
    shared = [
        Layer(name, str(path), _unnamed(reading.from_file(path)))
        for name, path in (("system", home.system_file()), ("user", home.user_file()))
        if path.exists()
    ]
    saved, snapshot, flags = _unnamed(profile.values(REQUEST)), profile.values(SNAPSHOT), _unnamed(order.flags)
    was = (saved | snapshot).get("engine.name") or (profile.record and profile.record.state.engine)
    if (
        was and order.given.get("engine.name", was) != was
    ):  # what was saved for another engine means nothing to this one
        saved, snapshot = (
            {k: v for k, v in values.items() if not k.startswith(ENGINE_SECTIONS)} for values in (saved, snapshot)
        )
    from_files = [layer._replace(values=_unnamed(layer.values)) for layer in order.from_files] or [
        Layer("from", str(profile.folder / SNAPSHOT), snapshot)
    ]
    stack = [
        *shared,
        Layer("profile", str(profile.folder / REQUEST), saved),
        *from_files,
        Layer("env", "a PINWRIGHT_ variable", _unnamed(order.environment)),
        Layer("flag", "given for this run", flags),
    ]
    kept = {key: value for layer in from_files for key, value in layer.values.items() if key not in flags}
    return Request(stack, saved | flags, kept)
