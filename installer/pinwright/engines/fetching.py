"""What the engines share in finding and fetching a build and a model."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath

from pinwright.builds import programs
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.values import Needs
from pinwright.errors import BadInput
from pinwright.machine.paths import spelled
from pinwright.models.download import Download
from pinwright.progress import Progress


def program_at_path(intent: Intent, name: str, folders: Sequence[str]) -> tuple[PurePath, bool]:
    given = intent.settings["engine.path"]
    exe, present = programs.find_program(intent.machine, given, name, folders)
    if not present and not intent.tolerates_absence:
        message = f"engine.path: there is no {intent.machine.program(name)} at {spelled(intent.machine, given)}."
        raise BadInput("engine_missing", message, "Name the program or its folder.")
    return exe, present


def needs_of(
    plan: Plan, fetch_build: Callable[[Progress], None], fetch_model: Callable[[Download, Progress], None]
) -> Needs:
    missing, steps = [], list[Callable[[Progress], None]]()
    if not plan.build.ready:
        missing.append(str(plan.build))
        steps.append(fetch_build)
    if not plan.model.ready:
        missing.append(plan.model.id)
        if plan.model.download:
            steps.append(partial(fetch_model, plan.model.download))
    return Needs(missing, plan.model.download_bytes + plan.build.disk_bytes, steps)
