"""Restarts a running profile, on request or because a command changes it."""

from collections.abc import Callable

from pinwright.engines import registry, stored_config
from pinwright.errors import Failed, Finding, hint
from pinwright.machine import detect
from pinwright.profiles.profile import Profile
from pinwright.request.request import Request
from pinwright.serving import lifecycle, liveness, preflight, services
from pinwright.system.progress import Progress

Consent = Callable[[str], bool]  # whether the running profile of this name may be restarted


class Running(Failed):
    """The profile runs, and may not be restarted."""


def restart(name: str, progress: Progress) -> list[Finding]:
    """Stops a profile and starts it in the same way, unless it would not start. One that is stopped is started."""
    profile = Profile.existing(name)
    if not liveness.process(name):
        if services.of(name).enabled:
            return lifecycle.as_service(name, progress)
        return lifecycle.detach(name, progress)
    with liveness.reserved(name):
        try:
            _require_accepted(profile)
        except Failed as error:
            error.findings.append(Finding("still_running", "info", f"{name} was not stopped, and runs as before."))
            raise
        start = lifecycle.pause(name)
    return [*start(name, progress), restarted(name)]


def _require_accepted(profile: Profile) -> None:
    """Makes the checks of a start, and lets the engine itself read the flags."""
    prepared = preflight.prepare(profile)
    preflight.require_startable(profile, prepared)
    record, config = profile.contents()
    engine = registry.get(record.state.engine)
    build = engine.find_build(stored_config.intent_of(detect.detect(), Request(), record.state, config))
    if refusal := engine.for_build(build).preflight(build, prepared.launch):
        message = f"The engine refuses {refusal.flag}: {refusal.reason}"
        raise Failed("bad_flag", message, f"Correct it in {profile.config_path}")


def restarted(name: str) -> Finding:
    """Returns the note that a profile was restarted."""
    return Finding("restarted", "info", f"The profile {name} is running again.")


def pause_for_checks(name: str, may_restart: Consent) -> lifecycle.Start:
    """Stops a running profile before a change is tried, if the user allows it. Returns the way to start it again."""
    if not may_restart(name):
        message = f"Nothing was changed, because {name} is running and must stop for the checks."
        raise Running("busy", message, "Run the same command with --restart.")
    return lifecycle.pause(name)


def offer(name: str, may_restart: Consent, progress: Progress) -> list[Finding]:
    """Restarts a running profile after a change, if the user allows it."""
    if not liveness.process(name):
        return []
    if may_restart(name):
        return restart(name, progress)
    message = f"{name} still runs as it was before this change."
    return [Finding("still_running", "warning", message, hint("", "restart", name))]
