"""Hands what is missing to git and to Strata's own setup, and only with the user's consent."""

import os
import shutil
import time
from pathlib import Path

from pinwright import files, home, versions
from pinwright.engines import installs
from pinwright.engines.base import Plan
from pinwright.engines.strata.catalogue import CATALOGUE, Entry
from pinwright.engines.strata.locate import configs_in, server_of
from pinwright.errors import Unmet
from pinwright.machine.paths import beside
from pinwright.progress import Progress
from pinwright.units import GB

WARNING = (
    "Upstream's setup can compile the engine, call sudo, move model files out of neighbouring Strata installs and "
    "rewrite Strata's own configs."
)
MODEL_FLAGS = ("--pack", "--native", "--ple-gguf", "--mtp")


def absent_model_files(plan: Plan) -> list[str]:
    paths = [
        beside(plan.config, plan.flags.get(flag)) for flag in MODEL_FLAGS if not plan.flags.get(flag, "0").isdecimal()
    ]
    return [path for path in paths if not os.path.exists(path)]


def missing(plan: Plan) -> list[str]:
    install, found = plan.install, []
    if not all(map(os.path.exists, server_of(install.root))):
        found.append(f"the Strata checkout and its Python environment in {install.root}")
    if older := install.details.get("older"):
        found.append(f"engine {install.version} (the one installed is {older})")
    elif not install.details["present"]:
        found.append("the engine")
    return found + [f"the prepared model {plan.model.id}"] * bool(absent_model_files(plan))


def disk_needed(plan: Plan) -> int:
    entry: Entry | None = plan.model.shape
    if not entry or not absent_model_files(plan):
        return 0
    flags = plan.flags
    gigabytes = 2 if os.path.exists(beside(plan.config, flags.get("--mtp", "mtp/rt"))) else 8
    gigabytes += 40 * (entry.id == "qwen:Q2_0" and "avx512" in (plan.machine.cpu.features or ())) + (
        "--vision" in flags
    )
    low_ram = "--mmap-experts" in flags or "--resident-experts" in flags
    return plan.model.download_bytes + int((gigabytes + (entry.size.arena + 1) * low_ram) * GB)


def commands(plan: Plan) -> list[list[str]]:
    root, windows = plan.install.root, plan.machine.os == "windows"
    setup, steps = str(root / ("START-HERE.bat" if windows else "setup.sh")), []
    if not os.path.exists(setup) and not os.path.exists(server_of(root)[1]):
        exact = versions.exact(plan.settings["engine.version"])
        tagged = ["--branch", f"v{exact}"] if exact in plan.engine.template.releases else []
        steps.append(["git", "clone", *tagged, CATALOGUE.repository, str(root)])
    if plan.install.details.get("older"):
        steps.append([str(root / ("UPDATE.bat" if windows else "update.sh"))])
    entry: Entry | None = plan.model.shape
    if entry and len(missing(plan)) > bool(plan.install.details.get("older")):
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
    root = Path(plan.install.root)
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
        installs.run_shown(step, progress, root if root.is_dir() else None)
