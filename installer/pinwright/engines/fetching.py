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
    given, others = intent.settings["engine.path"], [start.split()[0] for start in intent.engine.template.programs]
    exe, present = programs.find_program(intent.machine, given, [name, *others], folders)
    if not present and not intent.tolerates_absence:
        message = f"engine.path: there is no {intent.machine.program(name)} at {spelled(intent.machine, given)}."
        raise BadInput("engine_missing", message, "Name the program or its folder.")
    return exe, present


def needs_of(
    plan: Plan, fetch_build: Callable[[Progress], None], fetch_model: Callable[[Download, Progress], None]
) -> Needs:
    build, model = plan.build, plan.model
    return Needs(
        missing=[name for name, ready in ((str(build), build.ready), (model.id, model.ready)) if not ready],
        disk_bytes=model.download_bytes + build.disk_bytes,
        fetch_build=None if build.ready else fetch_build,
        fetch_model=partial(fetch_model, model.download) if model.download and not model.ready else None,
    )
