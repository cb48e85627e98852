"""The one table of rules: the common rules and each engine's, as validated data."""

from functools import cache

from pinwright.errors import Severity
from pinwright.system.schemas import Data
from pinwright.tables import shipped

# The first remedy whose key holds is used. Each is its words alone, or its words and a Pinwright command.
Remedies = dict[str, str | tuple[str, str]]


class Sign(Data):
    signal: str
    text: list[str]
    pattern: str = ""
    unless: str | None = None
    clears: list[str] = []


class Cause(Data):
    on: dict[str, int]
    when: list[str] = []
    boost: dict[str, int] = {}
    severity: Severity = "error"
    while_serving: bool = False  # it fails one request, so it does not explain a crash
    message: str
    remedy: Remedies


class Rules(Data):
    signature: list[str] = []  # text by which a log shows that it is this engine's
    new_run: str | None = None  # text that starts a run in a log that is appended to; only the last run counts
    retries: list[str] = []  # texts just before it, by which that run is a second try at the same start
    desktop_app_on: str | None = None
    signs: list[Sign]
    causes: dict[str, Cause] = {}
    facts: dict[str, list[str]] = {}
    pieces: dict[str, Remedies] = {}
    remedies: dict[str, Remedies] = {}


@cache
def of(engine: str | None) -> Rules:
    """One engine's rules, or with None the common ones."""
    folder = [shipped.folder_of(engine)] if engine else []
    return Rules.model_validate(shipped.data(*folder, "rules.toml"))


def every() -> list[Rules]:
    return [of(engine) for engine in (None, *shipped.folders())]


def causes() -> dict[str, Cause]:
    return {name: cause for table in every() for name, cause in table.causes.items()}
