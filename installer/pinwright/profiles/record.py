"""What a profile's record.json holds."""

from typing import Any

from pydantic import Field

from pinwright.config.flags import Config
from pinwright.store.hub_files import Download
from pinwright.system.schemas import Strict
from pinwright.system.text_tools import digest

RECORD_SCHEMA = 4
MIGRATED_PRESET = ".pinwright-preset.ini"  # in the profile's folder: a user's preset file as the build takes it
NEVER_PLANNED = "never"  # the `planned_for` of a config that has only been adopted


class Parked(Strict):
    """A flag that the build cannot run. It is kept here until a build can."""

    words: list[str]
    why: str
    key: str = "args"  # the list that it was in
    after: str | None = None  # the flag that it followed
    refused_by: str | None = None  # the version whose binary refused it, where no table says so


class Validation(Strict):
    when: str
    verdict: str
    checks: list[dict[str, Any]]
    tokens_per_second: float | None = None
    facts: dict[str, Any]  # of the driver, RAM, engine, model and config


class Override(Strict):
    """The values that a PINWRIGHT_ variable replaced. They are put back when the variable is gone."""

    items: list[str]
    config: Config
    generated: Config
    requested: str | None
    managed: list[str]


class Sizing(Strict):
    """How much memory a config takes, as the engine itself measured it."""

    of: str  # a digest of the build, the model and the flags
    buffers: list[list[int]]  # bytes of weights, KV, compute and the rest: the host's, then each GPU's
    excess: list[int] = []  # by how much it has outgrown the formula, in the same order, where a plan did not fit


class Tuning(Strict):
    """What `tune` found, and what that rests on."""

    when: str
    args: list[str]
    basis: dict[str, str]


class State(Strict):
    """Everything that one commit decided."""

    engine: str
    version: str | None = None
    backend: str | None = None
    source: str | None = None
    install: str | None = None  # the folder, where Pinwright downloaded the engine
    model_id: str | None = None
    model_path: str | None = None
    download: Download | None = None
    generated: Config = {}
    requested: dict[str, str] = {}  # a digest of each value, to tell when the request changes
    adopted: bool = False
    managed: list[str] = []  # of an adopted config, the items that a request has since called for
    parked: list[Parked] = []
    pin_limit_gib: float | None = None  # found by repair, where the engine refused what the rehearsal pinned
    needs_full_kv: bool = False  # found by repair, where the model lost facts with a quantised KV cache
    texts: dict[str, str | None] = {}  # the request's files as they were applied
    validation: Validation | None = None
    overrides: dict[str, Override] = {}
    keyless: bool = False  # the request says that the server may answer without an API key
    sizing: Sizing | None = None
    tuning: Tuning | None = None
    members: dict[str, str] = {}  # of a router: a digest of each profile's config
    member_keys: list[str] = []  # the keys and key files of its members that it has yet to give up
    clients: dict[str, list[str]] = {}  # for each client that was connected, the checks that it passed
    planned_for: str | None = None  # a digest of the hardware and the hand edits that `generated` was made for

    @property
    def has_chat_page(self) -> bool:
        checks = self.validation.checks if self.validation else []
        return any(check.get("measured", {}).get("chat_page") for check in checks)

    def fingerprint(self, config: Config) -> str:
        """Returns a digest that lets a router tell when one of its members has changed."""
        return digest([config, self.version])


class Past(Strict):
    """An earlier state of the profile, which a rollback can restore."""

    when: str
    replaced_by: str
    state: State
    config_text: str


class Record(Strict):
    schema_: int = Field(RECORD_SCHEMA, alias="schema")
    state: State
    history: list[Past] = []
    skipped: list[str] = []
    api_key: str | None = None  # generated once, and used whenever the server has no other guard
    kept: list[str] = []  # the copies of edited files that were made in the profile's folder
