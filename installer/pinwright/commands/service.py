"""`service enable` and `service disable`."""

from pinwright.commands import background, start
from pinwright.commands.outcome import Outcome
from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.serving import running, services


def enable(machine: Machine, name: str, progress: Progress) -> Outcome:
    start.launch_for(Profile.existing(name))
    service = services.of(name)
    outcome = Outcome(name, name, changed=service.enable(), extra={"enabled": True, "definition": str(service.path)})
    outcome.notes = service.advice(machine)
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
