"""A profile as it is stored: the user's two files, and our record of what was last generated."""

from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pinwright import config, files, home, secrets
from pinwright.config import Config
from pinwright.errors import BadInput
from pinwright.models.store import Download
from pinwright.profiles import transaction
from pinwright.request import check_name, layers
from pinwright.units import MIB

REQUEST, SNAPSHOT, CONFIG, RECORD = "pinwright.toml", "from.toml", "engine.json", "record.json"
LONGEST_HISTORY = 5


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Parked(Stored):
    words: list[str]
    why: str
    key: str = "args"  # the list that it was in
    after: str | None = None  # the flag that it followed
    refused_by: str | None = None  # the version whose binary refused it, where no table says so


class Validation(Stored):
    when: str
    verdict: str
    checks: list[dict[str, Any]]
    tokens_per_second: float | None = None
    facts: dict[str, Any]  # of the driver, RAM, engine, model and config


class State(Stored):
    """What one commit settled."""

    engine: str
    version: str | None = None
    backend: str | None = None
    install: str | None = None  # the folder, where Pinwright fetched the engine
    model_id: str | None = None
    model_path: str | None = None
    download: Download | None = None
    generated: Config = {}
    requested: dict[str, str] = {}  # a digest of each value, to tell when the request changes
    adopted: bool = False
    managed: list[str] = []  # of an adopted config, the items that a request has since called for
    parked: list[Parked] = []
    pin_limit_gib: float | None = None  # found by repair, where the engine refused what the rehearsal held
    texts: dict[str, str | None] = {}  # the request's files as they were applied
    validation: Validation | None = None


class Past(Stored):
    when: str
    replaced_by: str
    state: State
    config_text: str


class Record(Stored):
    schema_: int = Field(files.SCHEMA, alias="schema")
    state: State
    history: list[Past] = []
    skipped: list[str] = []


def folder_of_all() -> Path:
    return home.root() / "profiles"


def names() -> list[str]:
    transaction.recover()
    found = [path.parent.name for name in (RECORD, CONFIG) for path in folder_of_all().glob(f"*/{name}")]
    return sorted(set(found))


class Profile:
    """The files are read once, so that a commit can tell whether anyone edited them meanwhile."""

    def __init__(self, name: str, blank: bool = False) -> None:
        try:
            self.name = check_name(name)
        except ValueError as error:
            raise BadInput("bad_name", f"{error}.") from None
        self.folder = folder_of_all() / name
        self.raw: dict[str, bytes | None] = dict.fromkeys((REQUEST, SNAPSHOT, CONFIG, RECORD))
        if not blank:
            transaction.recover()
            limits = dict.fromkeys(self.raw, files.LARGEST_FILE) | {RECORD: 32 * MIB}
            self.raw |= {
                n: files.read_bytes(self.folder / n, limit) for n, limit in limits.items() if (self.folder / n).exists()
            }

    @classmethod
    def existing(cls, name: str) -> "Profile":
        profile = cls(name)
        if not (profile.raw[RECORD] or profile.raw[CONFIG]):
            known = names()
            remedy = f"There are: {', '.join(known)}." if known else "Make one with: pinwright setup"
            raise BadInput(
                "no_such_profile", f"There is no profile named {name}.", files.suggestion(name, known) or remedy
            )
        return profile

    def text(self, name: str) -> str | None:
        data = self.raw[name]
        return None if data is None else files.decode(data, self.folder / name)

    def values(self, name: str) -> layers.Values:
        text = self.text(name)
        return layers.from_text(text, self.folder / name) if text else {}

    @property
    def config_path(self) -> Path:
        return self.folder / CONFIG

    @property
    def setup_command(self) -> str:
        return f"pinwright setup --yes --name {home.quote(self.name)}"

    def contents(self) -> tuple[Record, Config]:
        if not self.record or not self.config:
            raise BadInput("broken_file", f"{self.config_path} is missing.", f"Generate it anew: {self.setup_command}")
        return self.record, self.config

    def refuse_newer(self) -> None:
        """For the commands that get past a damaged file. One from a later release they must still leave alone."""
        for part in ("record", "config"):
            try:
                getattr(self, part)
            except BadInput as error:
                if error.cause == "newer_schema":
                    raise

    @cached_property
    def record(self) -> Record | None:
        path, text = self.folder / RECORD, self.text(RECORD)
        remedy = (
            "Nothing was changed. Restore it, or keep the config under a new name: pinwright adopt "
            f"{home.quote(str(self.config_path))} --name NEW"
        )
        if text is None:
            if self.raw[CONFIG] is not None:
                raise BadInput("broken_file", f"{path} is missing.", remedy)
            return None
        try:
            data = files.parse_json(text, path)
            files.check_schema(data, path)
            record = files.validate(Record, data, path)
        except BadInput as error:
            raise error if error.cause == "newer_schema" else BadInput("broken_file", str(error), remedy) from None
        secrets.remember_named(record.state.generated)
        return record

    @cached_property
    def config(self) -> Config | None:
        text = self.text(CONFIG)
        return None if text is None else config.parse(text, self.config_path)

    def commit(self, texts: dict[str, str | None], record: Record | None) -> None:
        """None deletes a file. One whose text has not changed is left alone, byte order mark and all."""
        writes = {name: text if text is None else text.encode() for name, text in texts.items()}
        writes[RECORD] = files.dump_json(record.model_dump(by_alias=True)).encode() if record else None
        same = {
            n
            for n, data in writes.items()
            if data is not None and (self.raw.get(n) or b"").removeprefix(b"\xef\xbb\xbf") == data
        }
        transaction.commit(self.folder, {name: data for name, data in writes.items() if name not in same}, self.raw)
