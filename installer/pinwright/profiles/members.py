"""The profiles that a router serves, and whether they are still as it took them."""

import contextlib

from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import State


def drift(name: str, state: State) -> list[Finding]:
    found, present = [], {}
    for member in state.members:
        with contextlib.suppress(BadInput):
            record, config = Profile(member).contents()
            present[member] = record.state.fingerprint(config)
    for member, then in state.members.items():
        if member not in present:
            remedy = hint("", "serve", *present, "--name", name) if present else Hint()
            found.append(
                Finding("member_gone", "warning", f"The profile {member}, which {name} serves, is gone.", remedy)
            )
        elif present[member] != then:
            message = f"The profile {member} has changed, and {name} still serves it as it was."
            found.append(Finding("member_changed", "warning", message, hint("", "setup", "--yes", "--name", name)))
    return found


def routers() -> dict[str, list[str]]:
    found = {}
    for name in profile_names():
        with contextlib.suppress(BadInput):
            if (record := Profile(name).record) and record.state.members:
                found[name] = list(record.state.members)
    return found
