"""Finds what a Strata install lacks, and has git and Strata's own setup supply it, with the user's consent."""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from pinwright import disk, home, programs, versions
from pinwright.engines.interface import Plan
from pinwright.engines.strata import feed
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE, Entry
from pinwright.engines.strata.layouts import Install
from pinwright.engines.values import Needs
from pinwright.errors import Unmet
from pinwright.machine.paths import beside, spelled
from pinwright.models import gguf
from pinwright.progress import Progress
from pinwright.units import GB

OTHER_PYTHONS = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")  # these would mislead a bundled Python
WARNING = (
    "Upstream's setup can compile the engine, call sudo, move model files out of neighbouring Strata installs and "
    "rewrite Strata's own configs."
)


def missing(plan: Plan) -> list[str]:
    build, found = strata_build(plan.build), []
    install = build.install
    if not all(map(os.path.exists, install.server)):
        found.append(f"the Strata checkout and its Python environment in {install.root}")
    if older := build.older_version:
        found.append(f"engine {build.version} (the one installed is {older})")
    elif build.is_behind:
        found.append("upstream's update of its checkout")
    elif not build.is_present:
        found.append(f"engine {build.version}" if build.managed else "the engine")
    if absent := _absent(plan):
        found.append(f"the prepared model {plan.model.id} ({absent[0]})")
    return found


def _absent(plan: Plan) -> list[str]:
    """The model's files that are still missing. The image encoder is left out if it will come with an engine from
    the feed.
    """
    coming = str(plan.build.root) if strata_build(plan.build).package and not plan.build.ready else "\0"
    return [path for path in lacking(plan) if not path.startswith(coming)]


def needs(plan: Plan) -> Needs:
    if not (lacking := missing(plan)):
        return Needs([], 0)
    build, download_build = strata_build(plan.build), None
    updating, preparing = _updating(plan), _preparing(plan)
    if updating:
        download_build = partial(run, plan, updating)
    elif build.package and not build.ready:
        download_build = partial(feed.install, build, build.package)
    consent = ("engine.run_upstream_setup", describe(plan, updating + preparing)) if updating or preparing else None
    download_model = partial(run, plan, preparing) if preparing or _absent(plan) else None
    return Needs(lacking, disk_needed(plan) + build.disk_bytes, download_build, download_model, consent)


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
    if any(flag in flags for flag in LOW_RAM_FLAGS):
        gigabytes += entry.size.arena + 1
    return plan.model.download_bytes + int(gigabytes * GB)


def _updating(plan: Plan) -> list[list[str]]:
    build = strata_build(plan.build)
    due = build.is_behind or (build.older_version and not build.managed and not build.install.packaged)
    if not due:
        return []
    # With no model config in its folder, upstream's update exits 0 and leaves the engine alone.
    first = [_setup_command(plan, plan.model.shape)] if plan.model.shape and not build.install.configs else []
    return first + _update_commands(build.install, plan.machine.os == "windows")


def _preparing(plan: Plan) -> list[list[str]]:
    install, entry, steps = strata_build(plan.build).install, plan.model.shape, []
    setup = setup_script(install, plan.machine.os == "windows")
    if not os.path.exists(setup[-1]) and not os.path.exists(install.server[1]):
        exact = versions.exact(plan.settings["engine.version"])
        products = {engine: product for product, engine in CATALOGUE.products.items()}
        steps += cloning(install, f"v{products.get(exact, exact)}" if exact in TEMPLATE.releases else None)
    has_engine = strata_build(plan.build).is_present or strata_build(plan.build).package
    if not entry or (has_engine and not _absent(plan) and all(map(os.path.exists, install.server))):
        return steps
    return [*steps, _setup_command(plan, entry)]


def _setup_command(plan: Plan, entry: Entry) -> list[str]:
    setup = setup_script(strata_build(plan.build).install, plan.machine.os == "windows")
    vision, words = plan.config.get("vision"), ["--family", entry.family_name, "--model", entry.size_name]
    words += ["--context", str(max(n for n in (8192, 32768, 65536, 131072) if n <= max(8192, plan.footprint.context)))]
    words += ["--vision", ("gpu" if vision.get("gpu") else "cpu") if isinstance(vision, dict) else "no"]
    words += ["--data-dir", str(spelled(plan.machine, plan.settings["engine.data_dir"]))]
    if gpus := [str(use.gpu.index) for use in plan.footprint.gpus]:
        words += ["--gpus" if len(gpus) > 1 else "--gpu", ",".join(gpus)]
    if plan.config.get("cuda") == 12:
        words += ["--cuda", "12"]
    if any(flag in plan.flags for flag in LOW_RAM_FLAGS):
        words += ["--low-ram", "on"]
    return [*setup, "--yes", "--no-start", "--no-browser", *words]


def describe(plan: Plan, steps: list[list[str]]) -> str:
    variables = strata_build(plan.build).install.variables
    if plan.machine.os == "windows":
        prefix = "".join(f'set "{name}={value}" && ' for name, value in variables.items())
    else:
        prefix = "".join(f"{name}={home.quote(value)} " for name, value in variables.items())
    listed = "\n".join(f"  {prefix}{home.quote(*command)}" for command in steps)
    return f"Still needed: {', and '.join(missing(plan))}. {WARNING} The commands:\n{listed}"


def run(plan: Plan, steps: list[list[str]], progress: Progress) -> None:
    install = strata_build(plan.build).install
    if not steps:
        message = (
            f"Still needed: {', and '.join(missing(plan))}. Pinwright cannot download a model outside its catalogue."
        )
        raise Unmet("upstream_setup_needed", message)
    if not plan.settings["engine.run_upstream_setup"]:
        remedy = "Run them yourself and then Pinwright again, or allow it with --set engine.run_upstream_setup=true."
        raise Unmet("upstream_setup_needed", describe(plan, _updating(plan) + _preparing(plan)), remedy)
    require_git(install, steps, updates=bool(_updating(plan)))
    disk.require_space(Path(plan.model.path), 0 if _updating(plan) else disk_needed(plan), plan.model.id)
    progress.say(WARNING)
    if configs := install.configs:
        (backups := home.root() / "backups").mkdir(parents=True, exist_ok=True, mode=0o700)
        copies = Path(tempfile.mkdtemp(prefix=time.strftime("strata-%Y%m%d-%H%M%S-"), dir=backups))
        for config in configs:
            name = config.name if config.parent == install.config_folder else f"root-{config.name}"
            shutil.copy2(config, copies / name)
        progress.say(f"Strata's own configs were copied to {copies}.")
    env = {name: value for name, value in os.environ.items() if not (install.packaged and name in OTHER_PYTHONS)}
    env |= install.variables
    for step in steps:
        progress.say(f"Running {home.quote(*step)}")
        programs.run_installer(step, progress, str(install.root) if os.path.isdir(install.root) else None, env)
    programs.forget_answers()


def _git(install: Install, *words: str) -> str | None:
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    code, said = programs.ask(["git", "-C", str(install.root), *words], env)
    return said.strip() if code == 0 else None


def _is_git(install: Install) -> bool:
    return os.path.exists(install.root / ".git")


def is_behind(install: Install) -> bool:
    """Whether upstream has newer commits. If that cannot be told we assume so, and upstream's update finds out."""
    if not _is_git(install):
        return True
    there = (_git(install, "ls-remote", "origin", "HEAD") or "").split()[:1]
    return not there or _git(install, "merge-base", "--is-ancestor", there[0], "HEAD") is None


def setup_script(install: Install, windows: bool) -> list[str]:
    if install.packaged:
        return [str(install.server[0]), str(install.base / "setup.py")]
    return [str(install.root / ("START-HERE.bat" if windows else "setup.sh"))]


def cloning(install: Install, tag: str | None) -> list[list[str]]:
    """A tag is reached on the branch, since upstream's update cannot pull a detached checkout."""
    back = [["git", "-C", str(install.root), "reset", "--hard", tag]] if tag else []
    return [["git", "clone", CATALOGUE.repository, str(install.root)], *back]


def _update_commands(install: Install, windows: bool) -> list[list[str]]:
    git, new_way = ["git", "-C", str(install.root)], [*setup_script(install, windows), "--update"]
    if _is_git(install) and _git(install, "rev-parse", "--abbrev-ref", "HEAD") == "HEAD":
        branch = (_git(install, "rev-parse", "--abbrev-ref", "origin/HEAD") or "origin/main").partition("/")[2]
        return [[*git, "checkout", branch], [*git, "pull", "--ff-only"], new_way]
    script = install.root / ("UPDATE.bat" if windows else "update.sh")
    return [[str(script)] if os.path.exists(script) else new_way]


def require_git(install: Install, steps: list[list[str]], updates: bool) -> None:
    if (any(step[0] == "git" for step in steps) or (updates and _is_git(install))) and not shutil.which("git"):
        remedy = "Install it, as in: sudo apt install git, or winget install Git.Git"
        raise Unmet("toolchain_missing", "Getting or updating Strata needs git, and there is none on PATH.", remedy)


LOW_RAM_FLAGS = ("--mmap-experts", "--resident-experts")


def lacking(plan: Plan) -> list[str]:
    """The files that are still to be made or downloaded."""
    config, flags, entry = plan.config, plan.flags, plan.model.shape
    wanted = [Path(beside(config, flags.get(flag))) for flag in TEMPLATE.file_flags if flags.get(flag)]
    install = strata_build(plan.build).install
    # Newer servers choose a drafter at each start, and run with none.
    if install.base == install.root and not flags.get("--mtp", "0").isdecimal():
        wanted.append(Path(beside(config, flags.get("--mtp"))))
    if isinstance(vision := config.get("vision"), dict):
        wanted += [Path(beside(config, str(vision[key]))) for key in ("mmproj", "exe") if vision.get(key)]
    if entry and flags.get("--pack"):
        wanted += _pack_files(plan, Path(beside(config, flags.get("--pack")))) + _shard_files(plan, entry)
    return [str(path) for path in dict.fromkeys(wanted) if not os.path.exists(path)]


def _pack_files(plan: Plan, pack: Path) -> list[Path]:
    tokenizer = Path(beside(plan.config, str(plan.config.get("tokenizer") or pack / "tokenizer")))
    rebuilt = os.path.exists(pack / "index.txt") and os.path.exists(pack / "experts.bin")  # Q2_0 for AVX-512
    names = [] if rebuilt else ["native_experts.txt"]
    if any(flag in plan.flags for flag in LOW_RAM_FLAGS):
        names.append("experts.bin")
    return [tokenizer / "vocab.json", *(pack / name for name in names)]


def _shard_files(plan: Plan, entry: Entry) -> list[Path]:
    first, previous = Path(beside(plan.config, plan.flags.get("--native"))), plan.facts.intent.previous
    shards = [first.with_name(name) for name in gguf.shard_names(first.name)] if plan.flags.get("--native") else []
    downloaded = first.parts[-3:-1] == ("models", entry.tag)  # else it came from --gguf-dir, and has no marks
    has_run = previous.validation and previous.model_id == entry.id
    return shards + [path.with_name(f"{path.name}.done") for path in shards if downloaded and not has_run]
