"""The profiles that a router serves, and whether they are still as they were when it was set up."""

import contextlib

from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import State
from pinwright.system.text_tools import digest

ALL = ["*"]  # as server.profiles


def serves_all(state: State) -> bool:
    """Tells whether a router is meant to serve every profile, including later ones."""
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
    for member, fingerprint in state.members.items():
        if member not in present:
            remedy = update if serves_all(state) else hint("", "serve", *present, "--name", name)
            message = f"The router {name} lists the profile {member}, which no longer exists."
            found.append(Finding("member_gone", "warning", message, remedy if present else Hint()))
        elif present[member] != fingerprint:
            message = f"The profile {member} has changed, and {name} still serves it as it was."
            found.append(Finding("member_changed", "warning", message, update))
    waiting = [member for member in present if member not in state.members]
    if waiting:
        remedy = update._replace(words="To have it join, or to see why it cannot")
        found.append(Finding("not_joined", "info", f"{name} does not serve {', '.join(waiting)}.", remedy))
    return found


def routers() -> dict[str, list[str]]:
    """Returns the members of each router, by its name. Profiles that cannot be read are skipped."""
    found = {}
    for name in profile_names():
        with contextlib.suppress(BadInput):
            record = Profile(name).record
            if record and record.state.members:
                found[name] = list(record.state.members)
    return found
