"""Makes routers follow a profile that has been made, changed or removed."""

from pinwright.config.address import REQUIRES_KEY
from pinwright.errors import Finding, hint
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.restart import Consent, restart, restarted
from pinwright.pipeline.run import Setup
from pinwright.planning import exposure
from pinwright.profiles import members
from pinwright.profiles.profile import Profile, profile_names
from pinwright.request.request import Request
from pinwright.system.progress import Progress


def update_and_restart(name: str, progress: Progress) -> Outcome:
    """Restarts a profile. A router first takes its members' changes, and is left running if they fail."""
    outcome = Outcome(name, name, changed=True)
    if members.drift(name, Profile.existing(name).state):
        followed = Setup(detect.detect(), Request(), name, progress, may_restart=lambda name: True).run()
        if followed.verdict == "failed":
            return followed
        outcome.notes = [each for each in followed.findings if each.cause in ("cannot_join", "restarted")]
    if restarted(name) not in outcome.notes:
        outcome.notes += restart(name, progress)
    return outcome


def follow(name: str, machine: Machine, may_restart: Consent, progress: Progress) -> list[Finding]:
    """Updates each router that serves this profile, or every profile. A router's failure is only a warning."""
    notes = []
    exists = name in profile_names()
    for router, served in members.routers().items():
        record, config = Profile(router).contents()
        serves_all = members.serves_all(record.state)
        may_join = serves_all and exists and name not in (router, *served) and not machine.file
        is_outdated = name in served and members.drift(router, record.state)
        if not (may_join or is_outdated):
            continue
        staying = [member for member in served if member in profile_names()]
        if not (staying or may_join):
            notes += members.drift(router, record.state)
            continue
        request = Request({} if serves_all or exists else {"server.profiles": staying})
        followed = Setup(machine, request, router, progress, may_restart=may_restart).run()
        refusal = [each for each in followed.findings if each.message.startswith(f"{name} cannot join")]
        notes += refusal + [each for each in followed.notes if each.cause in ("restarted", "still_running")]
        if followed.changed and not refusal:
            message = f"The router {router} {'now serves' if exists else 'no longer serves'} {name}."
            notes.append(Finding("router_updated", "info", message))
        elif followed.verdict == "failed":
            message = f"The router {router} has yet to take this change. {followed.findings[0].message}"
            remedy = hint("", "restart", router)
            if request.flags:
                remedy = hint("", "serve", *staying, "--name", router, "--detach")
            notes.append(Finding("member_changed" if exists else "member_gone", "warning", message, remedy))
        if Profile(router).contents()[1].get(REQUIRES_KEY) and not config.get(REQUIRES_KEY):
            notes.append(exposure.own_key_notice(router))
    return notes
