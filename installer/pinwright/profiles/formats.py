"""Upgrades what earlier releases stored. The rest of the code knows only the newest format."""

import contextlib
from itertools import pairwise
from pathlib import Path
from typing import Any

from pinwright.errors import BadInput, Failed
from pinwright.profiles import request_files
from pinwright.profiles.record import RECORD_SCHEMA
from pinwright.system import files, schemas
from pinwright.system.text_tools import digest


def upgraded_record(data: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored record in the newest format.

    Keys that an older record lacks have defaults, so only those that have gone or changed need work.
    """
    schema = str(data.get("schema", 1))
    history = data.get("history")
    for entry in (data, *(history if isinstance(history, list) else ())):
        with contextlib.suppress(AttributeError, LookupError, TypeError):  # a damaged one is reported when validated
            if schema in ("1", "2"):
                _to_format_3(entry["state"])
            if schema in ("1", "2", "3"):
                _to_format_4(entry["state"])
    return data | {"schema": RECORD_SCHEMA}


def _to_format_3(state: dict[str, Any]) -> None:
    state.pop("rules", None)  # the edition of the recommendations
    state.pop("launch", None)  # a cache of the command
    # Format 2 stored the values that PINWRIGHT_ environment variables had replaced under another key.
    state["overrides"] = state.pop("loans", {})
    requested = state["requested"]
    state["keyless"] = requested.get("server.allow_unauthenticated") == digest(True)
    if requested.pop("server.systemd", None) == digest(True):
        requested["server.autostart"] = digest(True)


def _to_format_4(state: dict[str, Any]) -> None:
    """Notes the keys that a router took from its members: those generated though no setting asked for them."""
    if not state["members"]:
        return
    generated = state["generated"]
    taken: list[str] = []
    if not {"server.api_key", "extra.env.LLAMA_API_KEY"} & state["requested"].keys():
        taken += filter(None, generated.get("env", {}).get("LLAMA_API_KEY", "").split(","))
    if "api-key-file" not in str(state["texts"]).replace("_", "-"):
        taken += [path for flag, path in pairwise(generated["args"]) if flag == "--api-key-file"]
    state["member_keys"] = taken


def move_earlier_journal(journal: Path) -> None:
    """Renames the journal of formats 1 and 2. Its name, journal/, may also be that of a folder of the user's."""
    earlier = journal.with_name("journal")
    with contextlib.suppress(Failed):
        if {"profile", "entries"} <= set(files.read_rebuildable(earlier / "index.json")) and not journal.exists():
            earlier.rename(journal)


def upgraded_request(text: str) -> str:
    """Rewrites `server.systemd = true` as `server.autostart = true`, keeping comments and layout."""
    if "systemd" not in text.lower():
        return text
    with contextlib.suppress(BadInput, LookupError, TypeError):  # a damaged file is reported when it is read
        was_on = schemas.tidy(files.parse_toml(text, ""), "")["server"]["systemd"]
        return request_files.edited(text, {"server.autostart": True} if was_on else {}, ["server.systemd"])
    return text
