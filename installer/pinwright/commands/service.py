"""`service enable` and `service disable`."""

from pinwright.commands import background, start
from pinwright.commands.outcome import Outcome
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.serving import running, services


def enable(machine: Machine, name: str, progress: Progress) -> Outcome:
    findings = start.prepare(Profile.existing(name)).findings
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise Unmet.of(errors)
    service = services.of(name)
    outcome = Outcome(name, name, changed=service.enable(), extra={"enabled": True, "definition": str(service.path)})
    outcome.notes = findings + service.advice(machine)
    if not running.process(name):
        try:
            background.as_service(name, progress)
        except Failed:
            if outcome.changed:
                service.disable()
            raise
        outcome.changed = True
    elif outcome.changed:
        outcome.notes.append(
            Finding("still_running", "info", "It is running already, and the service takes over at the next login.")
        )
    return outcome


def disable(name: str) -> Outcome:
    Profile.existing(name)
    return Outcome(name, name, changed=services.of(name).disable(), extra={"enabled": False})
