"""Asks a server that answers what it is doing, and compares its speed with the validated one."""

import contextlib
import time
from typing import Any, get_args

from pinwright.engines.activity import Activity, Doing, Watched
from pinwright.engines.interface import Engine
from pinwright.errors import Failed, Finding, hint
from pinwright.profiles.profile import Profile
from pinwright.serving import logs
from pinwright_bridge import Job

SLOW_SHARE = 1 / 3
HALVING_CONTEXT = 8192  # tokens. Validation is at a short context, and a healthy CPU may lose half its speed by here


def read(name: str, engine: Engine, argv: list[str], job: Job, patience: float) -> list[Activity]:
    """Returns one activity, or a router's for each of its models. The most notable comes first."""
    from pinwright_bridge import smoke

    def get(path: str) -> Any:
        status, reply = smoke.call(job, {"path": path}, patience)
        return reply if status == 200 else None

    # An engine's replies differ between versions, and it may end at any moment.
    with contextlib.suppress(*smoke.NO_REPLY, LookupError, TypeError, AttributeError, ValueError):
        log_age = time.time() - logs.path_of(name).stat().st_mtime
        found = engine.read_activity(Watched(get, argv, logs.text(name, {}), log_age))
        return sorted(found, key=lambda each: get_args(Doing).index(each.state)) or [Activity("idle")]
    return [Activity("awake")]


def slowness(name: str, activity: Activity) -> list[Finding]:
    """Warns if a server decodes far more slowly than when it was validated.

    Requests that run together share the speed, so only one that runs alone is judged.
    """
    if not activity.decode_tps or (activity.active or 0) > 1:
        return []
    with contextlib.suppress(Failed):  # an adopted router's models are not profiles
        validation = Profile(name).contents()[0].state.validation
        validated = validation.tokens_per_second if validation else None
        slowing_by_depth = 1 + (activity.context_used or 0) / HALVING_CONTEXT
        if validated and activity.decode_tps < SLOW_SHARE * validated / slowing_by_depth:
            message = (
                f"{name} decodes {activity.decode_tps:.1f} tokens/s, and did {validated:.1f} when it was validated. "
                "Another program may be using its GPU, cores or memory."
            )
            return [Finding("slow_server", "warning", message, hint("To see what is free", "detect"))]
    return []
