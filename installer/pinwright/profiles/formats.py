"""Upgrades what earlier releases stored. The rest of the code knows only the newest format."""

from typing import Any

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
    requested = state.get("requested")
    state["keyless"] = isinstance(requested, dict) and requested.get("server.allow_unauthenticated") == digest(True)
