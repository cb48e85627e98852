"""The profiles that a router serves, and whether they are still as it took them."""

import contextlib

from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import State
from pinwright.system.text_tools import digest

ALL = ["*"]  # as server.profiles


def serves_all(state: State) -> bool:
    return state.requested.get("server.profiles") == digest(ALL)


def drift(name: str, state: State) -> list[Finding]:
    """Names the members that have changed or are gone, and the profiles that have yet to join."""
    present = {}
    for member in profile_names() if serves_all(state) else state.members:
        with contextlib.suppress(BadInput):
            record, config = Profile(member).contents()
            if member in state.members or (record.state.engine == state.engine and not record.state.members):
                present[member] = record.state.fingerprint(config)
    found = []
    update = hint("", "setup", "--yes", "--name", name)
    for member, then in state.members.items():
        if member not in present:
            remedy = update if serves_all(state) else hint("", "serve", *present, "--name", name)
            message = f"The profile {member}, which {name} serves, is gone."
            found.append(Finding("member_gone", "warning", message, remedy if present else Hint()))
        elif present[member] != then:
            message = f"The profile {member} has changed, and {name} still serves it as it was."
            found.append(Finding("member_changed", "warning", message, update))
    if waiting := [member for member in present if member not in state.members]:
        remedy = update._replace(words="To have it join, or to see why it cannot")
        found.append(Finding("not_joined", "info", f"{name} does not serve {', '.join(waiting)}.", remedy))
    return found


def routers() -> dict[str, list[str]]:
    found = {}
    for name in profile_names():
        with contextlib.suppress(BadInput):
            if (record := Profile(name).record) and record.state.members:
                found[name] = list(record.state.members)
    return found
