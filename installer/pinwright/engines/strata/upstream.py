"""Hands what is missing to git and to Strata's own setup, and only with the user's consent."""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from pinwright import files, home, versions
from pinwright.builds import programs
from pinwright.engines.interface import Plan
from pinwright.engines.strata import checkout, feed, prepared
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE, Entry
from pinwright.engines.strata.layouts import Install
from pinwright.engines.values import Needs
from pinwright.errors import Unmet
from pinwright.machine.paths import beside
from pinwright.progress import Progress
from pinwright.units import GB

WARNING = (
    "Upstream's setup can compile the engine, call sudo, move model files out of neighbouring Strata installs and "
    "rewrite Strata's own configs."
)


def missing(plan: Plan) -> list[str]:
    build, found = plan.build, []
    install: Install = build.details["install"]
    if not all(map(os.path.exists, install.server)):
        found.append(f"the Strata checkout and its Python environment in {install.root}")
    if older := build.details.get("older"):
        found.append(f"engine {build.version} (the one installed is {older})")
    elif build.details.get("behind"):
        found.append("upstream's update of its checkout")
    elif not build.details["present"]:
        found.append(f"engine {build.version}" if build.managed else "the engine")
    if absent := _absent(plan):
        found.append(f"the prepared model {plan.model.id} ({absent[0]})")
    return found


def _absent(plan: Plan) -> list[str]:
    """The image encoder comes with an engine from the feed."""
    coming = str(plan.build.root) if "package" in plan.build.details and not plan.build.ready else "\0"
    return [path for path in prepared.lacking(plan) if not path.startswith(coming)]


def needs(plan: Plan) -> Needs:
    if not (lacking := missing(plan)):
        return Needs([], 0)
    build, fetch_build = plan.build, None
    updating, preparing = _updating(plan), _preparing(plan)
    if updating:
        fetch_build = partial(run, plan, updating)
    elif "package" in build.details and not build.ready:
        fetch_build = partial(feed.install, build)
    consent = ("engine.run_upstream_setup", describe(plan, updating + preparing)) if updating or preparing else None
    fetch_model = partial(run, plan, preparing) if preparing or _absent(plan) else None
    return Needs(lacking, disk_needed(plan) + build.disk_bytes, fetch_build, fetch_model, consent)


def disk_needed(plan: Plan) -> int:
    entry: Entry | None = plan.model.shape
    if not entry or not _absent(plan):
        return 0
    flags = plan.flags
    gigabytes = 2.0 if os.path.exists(beside(plan.config, flags.get("--mtp", "mtp/rt"))) else 8
    if entry.id == "qwen:Q2_0" and "avx512" in (plan.machine.cpu.features or ()) and not plan.model.ready:
        gigabytes += 40
    if "--vision" in flags:
        gigabytes += 1
    if any(flag in flags for flag in prepared.LOW_RAM_FLAGS):
        gigabytes += entry.size.arena + 1
    return plan.model.download_bytes + int(gigabytes * GB)


def _updating(plan: Plan) -> list[list[str]]:
    details, install = plan.build.details, plan.build.details["install"]
    due = details.get("behind") or (details.get("older") and not plan.build.managed and not install.packaged)
    return checkout.updating(install, plan.machine.os == "windows") if due else []


def _preparing(plan: Plan) -> list[list[str]]:
    install, entry, steps = plan.build.details["install"], plan.model.shape, []
    setup = checkout.setup_script(install, plan.machine.os == "windows")
    if not os.path.exists(setup[-1]) and not os.path.exists(install.server[1]):
        exact = versions.exact(plan.settings["engine.version"])
        products = {engine: product for product, engine in CATALOGUE.products.items()}
        steps += checkout.cloning(install, f"v{products.get(exact, exact)}" if exact in TEMPLATE.releases else None)
    has_engine = plan.build.details["present"] or "package" in plan.build.details
    if not entry or (has_engine and not _absent(plan) and all(map(os.path.exists, install.server))):
        return steps
    vision, words = plan.config.get("vision"), ["--family", entry.family_name, "--model", entry.size_name]
    words += ["--context", str(max(n for n in (8192, 32768, 65536, 131072) if n <= max(8192, plan.footprint.context)))]
    words += ["--vision", ("gpu" if vision.get("gpu") else "cpu") if isinstance(vision, dict) else "no"]
    words += ["--data-dir", str(plan.model.path.parent.parent)]
    if cards := [str(card.gpu.index) for card in plan.footprint.cards]:
        words += ["--gpus" if len(cards) > 1 else "--gpu", ",".join(cards)]
    if plan.config.get("cuda") == 12:
        words += ["--cuda", "12"]
    if any(flag in plan.flags for flag in prepared.LOW_RAM_FLAGS):
        words += ["--low-ram", "on"]
    return [*steps, [*setup, "--yes", "--no-start", "--no-browser", *words]]


def describe(plan: Plan, steps: list[list[str]]) -> str:
    listed = "\n".join(f"  {home.quote(*command)}" for command in steps)
    return f"Still needed: {', and '.join(missing(plan))}. {WARNING} The commands:\n{listed}"


def run(plan: Plan, steps: list[list[str]], progress: Progress) -> None:
    install: Install = plan.build.details["install"]
    if not steps:
        message = f"Still needed: {', and '.join(missing(plan))}. Pinwright cannot fetch a model outside its catalogue."
        raise Unmet("upstream_setup_needed", message)
    if not plan.settings["engine.run_upstream_setup"]:
        remedy = "Run them yourself and then Pinwright again, or allow it with --set engine.run_upstream_setup=true."
        raise Unmet("upstream_setup_needed", describe(plan, _updating(plan) + _preparing(plan)), remedy)
    checkout.require_git(install, steps, updates=bool(_updating(plan)))
    files.require_disk(Path(plan.model.path), 0 if _updating(plan) else disk_needed(plan), plan.model.id)
    progress.say(WARNING)
    if configs := install.configs:
        (backups := home.root() / "backups").mkdir(parents=True, exist_ok=True, mode=0o700)
        copies = Path(tempfile.mkdtemp(prefix=time.strftime("strata-%Y%m%d-%H%M%S-"), dir=backups))
        for config in configs:
            name = config.name if config.parent == install.config_folder else f"root-{config.name}"
            shutil.copy2(config, copies / name)
        progress.say(f"Strata's own configs were copied to {copies}.")
    for step in steps:
        progress.say(f"Running {home.quote(*step)}")
        programs.run_shown(step, progress, Path(install.root) if os.path.isdir(install.root) else None)
    programs.forget_answers()
