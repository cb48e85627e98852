"""Hands what is missing to git and to Strata's own setup, and only with the user's consent."""

import os
import shutil
import time
from functools import partial
from pathlib import Path

from pinwright import files, home, versions
from pinwright.builds import programs
from pinwright.engines.interface import Plan
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE, Entry
from pinwright.engines.strata.locate import configs_in, server_of
from pinwright.engines.values import Needs
from pinwright.errors import Unmet
from pinwright.machine.paths import beside
from pinwright.progress import Progress
from pinwright.units import GB

WARNING = (
    "Upstream's setup can compile the engine, call sudo, move model files out of neighbouring Strata installs and "
    "rewrite Strata's own configs."
)


def absent_model_files(plan: Plan) -> list[str]:
    paths = [
        beside(plan.config, plan.flags.get(flag))
        for flag in TEMPLATE.file_flags
        if not plan.flags.get(flag, "0").isdecimal()
    ]
    return [path for path in paths if not os.path.exists(path)]


def missing(plan: Plan) -> list[str]:
    build, found = plan.build, []
    if not all(map(os.path.exists, server_of(build.root))):
        found.append(f"the Strata checkout and its Python environment in {build.root}")
    if older := build.details.get("older"):
        found.append(f"engine {build.version} (the one installed is {older})")
    elif not build.details["present"]:
        found.append("the engine")
    if absent_model_files(plan):
        found.append(f"the prepared model {plan.model.id}")
    return found


def needs(plan: Plan) -> Needs:
    if not (lacking := missing(plan)):
        return Needs([], 0)
    return Needs(lacking, disk_needed(plan), None, partial(run, plan), ("engine.run_upstream_setup", describe(plan)))


def disk_needed(plan: Plan) -> int:
    entry: Entry | None = plan.model.shape
    if not entry or not absent_model_files(plan):
        return 0
    flags = plan.flags
    gigabytes = 2.0 if os.path.exists(beside(plan.config, flags.get("--mtp", "mtp/rt"))) else 8
    if entry.id == "qwen:Q2_0" and "avx512" in (plan.machine.cpu.features or ()):
        gigabytes += 40
    if "--vision" in flags:
        gigabytes += 1
    if "--mmap-experts" in flags or "--resident-experts" in flags:
        gigabytes += entry.size.arena + 1
    return plan.model.download_bytes + int(gigabytes * GB)


def commands(plan: Plan) -> list[list[str]]:
    root, windows = plan.build.root, plan.machine.os == "windows"
    setup, steps = str(root / ("START-HERE.bat" if windows else "setup.sh")), []
    if not os.path.exists(setup) and not os.path.exists(server_of(root)[1]):
        exact = versions.exact(plan.settings["engine.version"])
        tagged = ["--branch", f"v{exact}"] if exact in plan.engine.template.releases else []
        steps.append(["git", "clone", *tagged, CATALOGUE.repository, str(root)])
    if plan.build.details.get("older"):
        steps.append([str(root / ("UPDATE.bat" if windows else "update.sh"))])
    entry: Entry | None = plan.model.shape
    if entry and len(missing(plan)) > bool(plan.build.details.get("older")):
        flags, vision = plan.flags, plan.config.get("vision")
        steps.append([
            setup, "--yes", "--no-start", "--no-browser", "--family", entry.family_name, "--model", entry.size_name,
            "--context", str(max(n for n in (8192, 32768, 65536, 131072) if n <= max(8192, plan.footprint.context))),
            "--vision", "no" if not isinstance(vision, dict) else "gpu" if vision.get("gpu") else "cpu",
            "--data-dir", str(plan.model.path.parent.parent),
            *(["--cuda", "12"] if plan.config.get("cuda") == 12 else []),
            *(["--low-ram", "on"] if "--mmap-experts" in flags or "--resident-experts" in flags else []),
        ])  # fmt: skip
    return steps


def describe(plan: Plan) -> str:
    listed = "\n".join(f"  {home.quote(*command)}" for command in commands(plan))
    return f"Still needed: {', and '.join(missing(plan))}. {WARNING} The commands:\n{listed}"


def run(plan: Plan, progress: Progress) -> None:
    steps = commands(plan)
    if not steps:
        raise Unmet(
            "upstream_setup_needed",
            f"Still needed: {', and '.join(missing(plan))}. Pinwright cannot fetch a model outside its catalogue.",
        )
    if not plan.settings["engine.run_upstream_setup"]:
        remedy = "Run them yourself and then Pinwright again, or allow it with --set engine.run_upstream_setup=true."
        raise Unmet("upstream_setup_needed", describe(plan), remedy)
    root = Path(plan.build.root)
    files.require_disk(Path(plan.model.path), disk_needed(plan), plan.model.id)
    progress.say(WARNING)
    if configs := configs_in(root):
        copies = home.root() / "backups" / time.strftime("strata-%Y%m%d-%H%M%S")
        copies.mkdir(parents=True, exist_ok=True, mode=0o700)
        for config in configs:
            shutil.copy2(config, copies)
        progress.say(f"Strata's own configs were copied to {copies}.")
    for step in steps:
        progress.say(f"Running {home.quote(*step)}")
        programs.run_shown(step, progress, root if root.is_dir() else None)
