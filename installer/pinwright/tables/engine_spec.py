"""The schema of an engine's template: its flags, gates, migrations, log patterns and catalogue."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePath, PureWindowsPath
from typing import Any, Literal, Self

from pydantic import model_validator

from pinwright.system import versions
from pinwright.system.schemas import Data


class FlagSpec(Data):
    """One form of a flag. A flag whose form changed has several."""

    names: str  # its spellings; the first names the flag everywhere else
    values: int = 1  # -1 for one or more
    since: str | None = None
    until: str | None = None
    later: dict[str, str] = {}  # spellings that came after the flag itself
    value_since: dict[str, str] = {}  # by a pattern of the value
    names_until: dict[str, str] = {}  # names in its comma-separated value, and the version that refuses each
    pattern: str | None = None
    means: str | None = None  # the pattern in words, where it is more than a list of choices
    bounds: tuple[float, float] | None = None
    repeatable: bool = False

    @cached_property
    def spellings(self) -> list[str]:
        return [*self.names.split(), *self.later]


class Migration(Data):
    """From version `at` the flags `old` are written `new`. {0} and {1} stand for values."""

    at: str
    old: str
    new: str
    only: Literal["up", "down"] | None = None


class Combination(Data):
    """Flags that fail together: all of `having`, each by a pattern of its value, and none of `lacking`."""

    having: dict[str, str] = {}
    lacking: list[str] = []
    until: str | None = None
    text: str


class Feature(Data):
    """Something that an engine can do from version `min_engine` on."""

    min_engine: str
    text: str
    flag: str | None = None  # a closed gate parks this flag
    value: str = ".*"  # where its value matches this
    when: str | None = None  # a condition, named by the engine, without which the gate does not apply
    present: str | None = None  # text in the binary that proves the feature, whatever the version says
    absent: str | None = None


class Owner(Data):
    """Which settings decide a flag or key: its value, or only whether it is there at all."""

    value: list[str] = []
    presence: list[str] = []
    need: list[str] = []  # these may call for it in an adopted config, and never override an edit


class Passed(Data):
    """A setting that goes to the engine as it is: as a flag, or as a dotted key of the config."""

    item: str
    times: int = 1  # for a unit that differs
    words: dict[str, str] | None = None  # the engine's word for each value. Any other value is its default
    feature: str | None = None


class KeptCache(Data):
    """How an engine keeps its prompt cache on disk. The feature `kept-cache` gates it."""

    flags: list[str]  # {folder} stands for the profile's own
    saves_slots: bool = False  # the engine saves and restores only when it is asked to
    unless: list[str] = []  # flags that rule it out
    ignores: list[str] = []  # flags that may change while a saved cache stays valid

    @staticmethod
    def folder_in(home: PurePath, name: str) -> PurePath:
        """Returns the folder in which the named profile keeps its prompt cache."""
        return home / "prompt-cache" / name

    def flags_for(self, folder: PurePath) -> list[str]:
        """Returns the flags that make the engine keep its cache in this folder."""
        return [word.format(folder=folder) for word in self.flags]


class Template(Data):
    """Everything that an engine.toml says about one engine."""

    name: str
    summary: str
    min_engine: str
    releases: list[str]  # oldest first; the last is assumed until the real newest can be asked for
    tags: dict[str, str] = {}  # release tags, and the builds that they are
    programs: list[str] = []  # how a command line for this engine starts
    joined_since: str | None = None  # --flag=value
    underscores: bool = False  # --ctx_size
    overlay_key: str | None = None  # a second list of flags, which the engine applies on top of `args`
    written_key: str | None = None  # a third, in which the engine's own setup notes the `args` that it wrote
    scrub_env: tuple[str, ...] = ()
    flag_variables: str | None = None  # how the variables that stand for flags start
    variables: dict[str, str] = {}  # those that are not named after their flag
    key_variable: str
    several_keys: bool = True  # commas separate keys
    several_keys_since: str | None = None  # before it, each flag or variable holds one key
    secret_variables: dict[str, str] = {}  # other flags that hold a secret, and the variable that can take it
    no_key: str | None = None  # the word that, given as the key, means that there is none
    origins_flag: str | None = None  # names the web origins that may call the server
    key_file_flag: str | None = None
    alias_flag: str | None = None  # gives the model another name
    prefix_flag: str | None = None
    settings_file: str | None = None  # one that the engine reads by itself, in the system's and user's config folder
    settings_file_since: str | None = None
    tls_flag: str | None = None
    health: dict[str, Any] = {"path": "/health", "ready": {"status": "ok"}}
    marks: list[str] = []  # an `exe` or a flag by which a JSON config shows that it is this engine's
    file_flags: list[str] = []  # their values are files that must be there
    path_flags: list[str] = []  # any others whose values are paths
    memory_flags: list[str] = []  # these decide what goes where
    implied_flags: list[str] = []  # to state one of these changes nothing
    starter: str | None = None  # what a request that names no model gets; else the recommended one
    contexts: list[int] = [4096, 8192, 16384, 32768, 65536, 131072, 262144]
    how_to_update: tuple[str, str] = ("Ask for a newer engine", "setup --update --set engine.version=>={version}")
    ports: int = 1  # it listens on this many, counting up from its own
    stripped_under_wsl: list[str] = []
    added_on_update: list[str] = []  # an update adds these to an adopted config too, where it has none
    settings: list[str]  # those that it takes beyond the common ones
    defaults: dict[str, Any]
    implied_ports: dict[str, int] = {}  # from each version, the port of a config that states none
    implied: dict[str, Any] = {}  # such values, for one build
    version: str | None = None  # of that build
    kv_types: dict[str, str] = {}
    reads: dict[str, str]  # flags and keys whose value is a setting's value
    owners: dict[str, Owner]
    passes: dict[str, Passed] = {}  # by setting
    exclusive: list[list[str]] = []
    alternatives: list[list[str]] = []
    combinations: list[Combination] = []
    cache_spoilers: list[Combination] = []  # the same, for flags with which the prompt cache misses
    kept_cache: KeptCache | None = None
    flags: list[FlagSpec]
    plain_flags: str = ""  # one value each, in every version; spellings joined by commas
    plain_switches: str = ""
    migrations: list[Migration] = []
    features: dict[str, Feature] = {}
    conditions: dict[str, dict[str, str]] = {}  # for each `when`: patterns for os, wsl, or items of the config

    @model_validator(mode="after")
    def _passed_settings_own_their_items(self) -> Self:
        self.settings.extend(self.passes)
        self.owners.update({passed.item: Owner(value=[key]) for key, passed in self.passes.items()})
        return self

    def subcommand(self, exe: str) -> list[str]:
        """Returns the words that must follow this program's name to start its server."""
        name = PureWindowsPath(exe).name.lower().removesuffix(".exe")
        starts = [start.split() for start in self.programs]
        for program, *words in starts:
            if program == name:
                return words
        return starts[0][1:] if starts else []

    def for_build(
        self,
        version: str | None,
        listed: Sequence[tuple[Sequence[str], int]] = (),
        implied: Mapping[str, Any] | None = None,
    ) -> "Template":
        """Returns the template as it applies to one build.

        `listed` has the spellings and the number of values of each flag in the build's --help, which outranks the
        table. `implied` has the settings that the build assumes where a config states none.
        """
        assumed = {}
        for since, port in self.implied_ports.items():
            if self.reaches(version or self.releases[-1], since):
                assumed["server.port"] = port
        assumed.update(implied or {})
        fields = {name: getattr(self, name) for name in Template.model_fields}
        fields.update(flags=self._flags_with(listed, version), implied=assumed, version=version)
        return Template.model_construct(**fields)

    def _flags_with(self, listed: Sequence[tuple[Sequence[str], int]], version: str | None) -> list[FlagSpec]:
        """Returns the table's flags, corrected and completed by those that a build's --help lists."""
        flags = list(self.flags)
        for spellings, values in listed:
            known = next((self.forms[spelling] for spelling in spellings if spelling in self.forms), None)
            if not known:
                flags.append(FlagSpec(names=" ".join(spellings), values=values, repeatable=True))
                continue
            name = known[0].spellings[0]
            form = self.form(name, version) if version else known[-1]
            unknown = [spelling for spelling in spellings if spelling not in self.forms]
            if not form or form.values != values:
                flags = [spec for spec in flags if spec not in known]
                names = " ".join(dict.fromkeys([*known[0].spellings, *unknown]))
                flags.append(FlagSpec(names=names, values=values, repeatable=known[-1].repeatable))
            elif unknown:
                flags = [spec for spec in flags if spec != form]
                flags.append(FlagSpec(**form.model_dump() | {"names": " ".join([form.names, *unknown])}))
        return flags

    def order(self, version: str) -> tuple[int, ...]:
        """Returns a sort key for a version that works across build numbers and release tags."""
        key = versions.parts(version)
        if self.tags and "." in version:
            builds = [build for tag, build in self.tags.items() if versions.parts(tag) <= key]
            return versions.parts(builds[-1] if builds else next(iter(self.tags.values())))
        return key

    def reaches(self, version: str, needed: str | None) -> bool:
        """Whether `version` is at least `needed`."""
        return needed is None or self.order(version) >= self.order(needed)

    def satisfies(self, version: str, wanted: str | None) -> bool:
        """Whether a version is the wanted one, or in the wanted range. None accepts any."""
        if wanted is None:
            return True
        if exact := versions.exact(wanted):
            return self.order(version) == self.order(exact)

        def plain(text: str) -> str:
            return str(self.order(text)[0]) if self.tags else text

        return versions.in_range(plain(version), versions.NUMBER.sub(lambda match: plain(match[1]), wanted))

    @cached_property
    def forms(self) -> dict[str, list[FlagSpec]]:
        """Every form of a flag, under each of its spellings."""
        by_name: dict[str, list[FlagSpec]] = {}
        for spec in self.flags:
            by_name.setdefault(spec.spellings[0], []).append(spec)
        for listed, count in ((self.plain_flags, 1), (self.plain_switches, 0)):
            for names in listed.split():
                by_name.setdefault(names.partition(",")[0], [FlagSpec(names=names.replace(",", " "), values=count)])
        return {spelling: specs for specs in by_name.values() for spec in specs for spelling in spec.spellings}

    def form(self, name: str, version: str) -> FlagSpec | None:
        """Returns the form of a flag that this version takes, or None if it takes none."""
        for spec in self.forms.get(name, []):
            is_removed = spec.until and self.reaches(version, spec.until)
            if self.reaches(version, spec.since) and not is_removed:
                return spec
        return None
