"""A profile as it is stored: the user's two files, and our record of what was last generated."""

import codecs
import contextlib
import time
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from pinwright.config import document
from pinwright.config.flags import Config
from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.profiles import formats, request_files, transaction
from pinwright.profiles.record import MIGRATED_PRESET, RECORD_SCHEMA, Record, State
from pinwright.request import parser
from pinwright.request.keys import check_name
from pinwright.request.request import Request
from pinwright.request.settings import Layer, Values
from pinwright.store import owned
from pinwright.system import disk, files, home, redact, schemas
from pinwright.system.text_tools import suggestion
from pinwright.system.units import MIB

REQUEST = "pinwright.toml"
SNAPSHOT = "from.toml"
CONFIG = "engine.json"
RECORD = "record.json"
LAUNCHERS = ("start.sh", "start.bat")
ROUTER_PRESET = "models.ini"
REMOVED = ".pinwright-removed"  # the record of a profile whose removal has begun
LONGEST_HISTORY = 5
LARGEST_RECORD = 32 * MIB


def _profiles_folder() -> Path:
    return home.root() / "profiles"


def _recover() -> None:
    """Undoes a commit, and finishes any removal, that a killed run left half done."""
    transaction.recover()
    for mark in _profiles_folder().glob(f"*/{REMOVED}"):
        _finish_removal(mark)


def _finish_removal(mark: Path) -> None:
    """Deletes our files of the profile whose record was renamed to `mark`, and its folder if that is then empty."""
    folder = mark.parent
    names = [REQUEST, SNAPSHOT, CONFIG, *LAUNCHERS]
    with contextlib.suppress(BadInput):
        names += parse_record(files.read_text(mark, LARGEST_RECORD), mark).kept
    owned.delete([folder / ROUTER_PRESET, folder / MIGRATED_PRESET])
    names += [path.name for path in folder.glob("pinwright-*.service")]
    for name in names:
        (folder / Path(name).name).unlink(missing_ok=True)
    mark.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def parse_record(text: str, path: Path) -> Record:
    """Parses the text of a record.json, in any format that a release has written."""
    data = files.parse_json(text, path)
    schemas.check_schema(data, path, RECORD_SCHEMA)
    return schemas.validate(Record, formats.upgraded_record(data), path)


def profile_names() -> list[str]:
    _recover()
    return sorted({path.parent.name for name in (RECORD, CONFIG) for path in _profiles_folder().glob(f"*/{name}")})


def default_name() -> str:
    """Returns the profile that a command means if it names none: the only one, or else "default"."""
    names = profile_names()
    return names[0] if len(names) == 1 else "default"


class Profile:
    """The files of one profile. They are read once, so that a commit can tell whether anyone edited them meanwhile."""

    def __init__(self, name: str, blank: bool = False) -> None:
        try:
            self.name = check_name(name)
        except ValueError as error:
            raise BadInput("bad_name", f"{error}.") from None
        self.folder = _profiles_folder() / name
        self.raw: dict[str, bytes | None] = dict.fromkeys((REQUEST, SNAPSHOT, CONFIG, RECORD))
        if blank:
            return
        _recover()
        for file in self.raw:
            path = self.folder / file
            if path.exists():
                self.raw[file] = files.read_bytes(path, LARGEST_RECORD if file == RECORD else files.LARGEST_FILE)

    @classmethod
    def existing(cls, name: str) -> "Profile":
        """Opens a profile, or raises if there is none of this name."""
        profile = cls(name)
        if not (profile.raw[RECORD] or profile.raw[CONFIG]):
            known = profile_names()
            remedy = hint(f"There are: {', '.join(known)}.") if known else hint("Make it with", "setup", "--name", name)
            raise BadInput("no_such_profile", f"There is no profile named {name}.", suggestion(name, known) or remedy)
        return profile

    def text(self, name: str) -> str | None:
        """Returns the text of one of the profile's files in the newest format, or None if it is missing."""
        data = self.raw[name]
        if data is None:
            return None
        text = files.decode(data, self.folder / name)
        return formats.upgraded_request(text) if name in (REQUEST, SNAPSHOT) else text

    def values(self, name: str) -> Values:
        """Returns the settings in pinwright.toml or from.toml."""
        text = self.text(name)
        return parser.from_text(text, self.folder / name) if text else {}

    def filed(self, request: Request) -> Request:
        """Returns this run's request on top of the system's file, the user's file and this profile's own."""
        shared = (("system", home.system_file()), ("user", home.user_file()))
        layers = [Layer(layer, str(path), parser.from_file(path)) for layer, path in shared if path.exists()]
        layers += [
            Layer(layer, str(self.folder / name), self.values(name))
            for layer, name in (("profile", REQUEST), ("from", SNAPSHOT))
        ]
        return request.over(layers, self.record.state.engine if self.record else None)

    def request_texts(self, request: Request) -> dict[str, str | None]:
        """Returns what pinwright.toml and from.toml must contain to state this request."""
        before = self.values(REQUEST)
        before.pop("name", None)
        text = self.text(REQUEST) or request_files.NEW_FILE
        if before != request.saved:
            text = request_files.rewritten(text, before, request.saved)
        snapshot = self.text(SNAPSHOT)
        if self.values(SNAPSHOT) != request.snapshot:
            snapshot = request_files.snapshot(request.snapshot) if request.snapshot else None
        return {REQUEST: text, SNAPSHOT: snapshot}

    def unapplied_edits(self) -> list[Finding]:
        """Warns of settings that were edited in the request's files since the last setup. Only `setup` reads them."""
        applied_texts = self.record.state.texts if self.record else {}
        now: Values = {}
        applied: Values = {}
        edited = [name for name, text in applied_texts.items() if not self.holds(name, text)]
        if not edited:
            return []
        try:
            for name, text in applied_texts.items():
                now |= self.values(name)
                applied |= parser.from_text(formats.upgraded_request(text or ""), self.folder / name)
        except BadInput as error:
            what = f"It cannot be read: {error}"
        else:
            changed = [key for key in now | applied if key != "name" and now.get(key) != applied.get(key)]
            if not changed:
                return []
            what = f"Not in effect: {', '.join(changed)}."
        message = f"{' and '.join(edited)} has been edited and not yet applied. {what}"
        return [
            Finding("request_not_applied", "warning", message, hint("To apply it", *self.setup_command, "--restart"))
        ]

    @property
    def has_run(self) -> bool:
        return bool(self.record and self.record.state.validation)

    @property
    def config_path(self) -> Path:
        return self.folder / CONFIG

    @property
    def setup_command(self) -> tuple[str, ...]:
        return ("setup", "--yes", "--name", self.name)

    def contents(self) -> tuple[Record, Config]:
        """Returns the record and the config, or raises if either is missing."""
        if not self.record or not self.config:
            raise BadInput(
                "broken_file", f"{self.config_path} is missing.", Hint("Generate it anew", self.setup_command)
            )
        return self.record, self.config

    @property
    def state(self) -> State:
        """The present state in the record. Raises if the record or the config is missing."""
        return self.contents()[0].state

    def refuse_newer(self) -> None:
        """Raises if a later release wrote this profile.

        Commands that tolerate a damaged file must still leave such a profile alone.
        """
        for part in ("record", "config"):
            try:
                getattr(self, part)
            except BadInput as error:
                if error.cause == "newer_schema":
                    raise

    @cached_property
    def record(self) -> Record | None:
        """The parsed record.json, or None for a new profile. Its secrets are noted, to keep them out of logs."""
        path = self.folder / RECORD
        text = self.text(RECORD)
        words = "Nothing was changed. Restore it, or keep the config under a new name"
        remedy = hint(words, "adopt", str(self.config_path), "--name", "NEW")
        if text is None:
            if self.raw[CONFIG] is not None:
                raise BadInput("broken_file", f"{path} is missing.", remedy)
            return None
        try:
            record = parse_record(text, path)
        except BadInput as error:
            if error.cause == "newer_schema":
                raise
            raise BadInput("broken_file", str(error), remedy) from None
        redact.remember_named([record.state.generated, *(entry.words for entry in record.state.parked)])
        redact.remember(record.api_key)
        return record

    @cached_property
    def config(self) -> Config | None:
        text = self.text(CONFIG)
        return None if text is None else document.parse(text, self.config_path)

    def commit(
        self, texts: Mapping[str, str | None], record: Record, keep: Iterable[str] = (), unedited: Collection[str] = ()
    ) -> list[Finding]:
        """Writes the files and the record in one transaction. None deletes a file.

        Of each file in `keep` that this replaces, a copy is kept and named in a finding.
        """
        writes: dict[str, bytes | None] = {}
        for name, text in texts.items():
            if text is None:
                writes[name] = None
            elif not self.holds(name, text):  # an unchanged file is left alone, byte order mark and all
                writes[name] = text.encode()
        notes = []
        for name in (*keep, *LAUNCHERS):  # nothing records whether a launcher that differs was edited
            old = self._content(name) if name in writes else None
            if old is None:
                continue
            copy = self._unused_copy(name)
            writes[copy.name] = old
            record = record.model_copy(update={"kept": [*record.kept, copy.name]})
            if name in (*unedited, *LAUNCHERS):
                notes.append(Finding("copy_kept", "info", f"{name} as it was is kept as {copy}."))
            else:
                notes.append(Finding("edits_kept", "info", f"{name} as it was, with your edits, is kept as {copy}."))
        writes[RECORD] = disk.dump_json(record.model_dump(by_alias=True)).encode()
        transaction.commit(self.folder, writes, self.raw)
        return notes

    def remove(self) -> None:
        """Deletes the profile, which needs no free space.

        One rename commits the removal, and the next command finishes it after a crash.
        """
        mark = self.folder / REMOVED
        (self.folder / (RECORD if self.raw[RECORD] is not None else CONFIG)).replace(mark)
        _finish_removal(mark)

    def holds(self, name: str, text: str | None) -> bool:
        """Tells whether a file of the profile has this text, with or without a byte order mark. None means absent."""
        data = self._content(name)
        if data is None or text is None:
            return data is None and text is None
        return data.removeprefix(codecs.BOM_UTF8) == text.encode()

    def _content(self, name: str) -> bytes | None:
        return self.raw[name] if name in self.raw else transaction.content_of(self.folder / name)

    def _unused_copy(self, name: str) -> Path:
        """Returns a free path for a dated copy of one of the profile's files."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        copy = self.folder / f"kept-{stamp}.{name}"
        number = 1
        while copy.exists():
            number += 1
            copy = self.folder / f"kept-{stamp}-{number}.{name}"
        return copy
