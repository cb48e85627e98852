"""Upgrades what earlier releases stored. The rest of the code knows only the newest format."""

import contextlib
from typing import Any

from pinwright import files, schemas
from pinwright.errors import BadInput
from pinwright.profiles import request_files
from pinwright.profiles.record import RECORD_SCHEMA
from pinwright.texts import digest


def upgraded_record(data: dict[str, Any]) -> dict[str, Any]:
    """Keys that an older record lacks have defaults, so only those that have gone or changed need work."""
    if str(data.get("schema", 1)) in ("1", "2"):
        history = data.get("history")
        earlier = [past.get("state") for past in history if isinstance(past, dict)] if isinstance(history, list) else []
        for state in (data.get("state"), *earlier):
            if isinstance(state, dict):  # a damaged one is reported when it is validated
                _upgrade_state(state)
    return data | {"schema": RECORD_SCHEMA}


def _upgrade_state(state: dict[str, Any]) -> None:
    state.pop("rules", None)  # the edition of the recommendations
    state.pop("launch", None)  # a cache of the command
    # Format 2 stored the values that PINWRIGHT_ environment variables had replaced under another key.
    state["overrides"] = state.pop("loans", {})
    if isinstance(requested := state.get("requested"), dict):
        state["keyless"] = requested.get("server.allow_unauthenticated") == digest(True)
        if requested.pop("server.systemd", None) == digest(True):
            requested["server.autostart"] = digest(True)


def upgraded_request(text: str) -> str:
    """`server.systemd = true` became `server.autostart = true`. The file keeps its comments and layout."""
    if "systemd" not in text.lower():
        return text
    with contextlib.suppress(BadInput, LookupError, TypeError):  # a damaged file is reported when it is read
        was_on = schemas.tidy(files.parse_toml(text, ""), "")["server"]["systemd"]
        return request_files.edited(text, {"server.autostart": True} if was_on else {}, ["server.systemd"])
    return text
