"""Rows of a listing that are slow to work out, kept on disk between runs."""

import contextlib
from collections.abc import Callable
from typing import Any

from pinwright.errors import Failed
from pinwright.store import owned
from pinwright.system import disk, files, home
from pinwright.system.schemas import SCHEMA
from pinwright.system.text_tools import digest

Row = dict[str, Any]


class RememberedRows:
    """A cache, so `prune` frees it. One that is damaged, or that cannot be written, costs only time."""

    def __init__(self, name: str, worked_out_for: object) -> None:
        self._path = home.root() / "cache" / "listings" / f"{name}.json"
        self._context = digest(worked_out_for)
        self._stored = self._read()
        self._used: dict[str, Row] = {}

    def _read(self) -> dict[str, Row]:
        with contextlib.suppress(Failed):
            stored = files.read_rebuildable(self._path)
            if stored.get("digest") == digest([self._context, stored.get("rows")]):
                return dict(stored["rows"])
        return {}

    def get(self, inputs: object, work_out: Callable[[], Row]) -> Row:
        """Returns the row that is stored for these inputs, or else works it out."""
        key = digest(inputs)
        self._used[key] = self._stored.get(key) or work_out()
        return self._used[key]

    def save(self) -> None:
        """Stores the rows that this run used, and forgets the others."""
        if self._used != self._stored:
            stored = {"schema": SCHEMA, "digest": digest([self._context, self._used]), "rows": self._used}
            with contextlib.suppress(OSError):
                owned.write(self._path, disk.dump_json(stored))
