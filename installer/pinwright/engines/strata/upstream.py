"""Has git and Strata's own setup supply what an install lacks, with the user's consent."""

import os
import shutil
import tempfile
import time
from functools import partial
from os.path import exists
from pathlib import Path

from pinwright.engines.datatypes import Needs
from pinwright.engines.interface import Plan
from pinwright.engines.strata import feed
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE, Entry
from pinwright.engines.strata.layouts import Install
from pinwright.engines.strata.models import images_of
from pinwright.errors import Unmet
from pinwright.machine.paths import beside, spelled
from pinwright.store import gguf
from pinwright.system import disk, home, programs, versions
from pinwright.system.progress import Progress
from pinwright.system.units import GB

OTHER_PYTHONS = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")  # these would mislead a bundled Python
WARNING = (
    "Upstream's setup can compile the engine, call sudo, move model files out of neighbouring Strata installs and "
    "rewrite Strata's own configs."
)
Commands = list[list[str]]


def needs(plan: Plan) -> Needs:
    """What a plan lacks, and the steps that would supply it."""
    setup = Setup(plan)
    if not setup.missing:
        return Needs([], 0)
    build = setup.build
    download_build = None
    if setup.updating:
        download_build = partial(setup.run, setup.updating)
    elif build.package and not build.ready:
        download_build = partial(feed.install, build, build.package)
    download_model = partial(setup.run, setup.preparing) if setup.preparing or setup.absent else None
    consent = ("engine.run_upstream_setup", setup.describe()) if setup.updating or setup.preparing else None
    return Needs(setup.missing, setup.disk_bytes() + build.disk_bytes, download_build, download_model, consent)


class Setup:
    """What is missing for a plan, and upstream's commands that update the install and prepare the model."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.build = build = strata_build(plan.build)
        self.install = install = build.install
        self.entry: Entry | None = plan.model.shape
        self.is_windows = plan.machine.os == "windows"
        self.is_low_ram = "--mmap-experts" in plan.flags or "--resident-experts" in plan.flags
        self.script = [str(install.root / ("START-HERE.bat" if self.is_windows else "setup.sh"))]
        if install.packaged:
            self.script = [str(install.python), str(install.base / "setup.py")]
        self.absent = [path for path in self._model_files() if not exists(path)]
        if build.package and not build.ready:  # the image encoder comes with that engine
            self.absent = [path for path in self.absent if not path.is_relative_to(build.root)]
        self.missing = self._missing()
        self.updating = self._updating()
        self.preparing = self._preparing()

    def _model_files(self) -> list[Path]:
        """The files that the config needs."""
        config = self.plan.config
        flags = self.plan.flags
        named = [flags.get(flag) for flag in TEMPLATE.file_flags]
        # Newer servers choose a drafter at each start, and run with none.
        if self.install.is_old_layout and not flags.get("--mtp").isdecimal():
            named.append(flags.get("--mtp"))
        if isinstance(vision := config.get("vision"), dict):
            named += [vision.get("mmproj", ""), vision.get("exe", "")]
        pack = flags.get("--pack")
        if self.entry and pack:
            named.append(f"{config.get('tokenizer') or pack + '/tokenizer'}/vocab.json")
            is_rebuilt = all(exists(beside(config, f"{pack}/{name}")) for name in ("index.txt", "experts.bin"))
            if not is_rebuilt:  # as Q2_0 is for AVX-512
                named.append(f"{pack}/native_experts.txt")
            if self.is_low_ram:
                named.append(f"{pack}/experts.bin")
        paths = [Path(beside(config, str(name))) for name in named if name]
        if self.entry and pack and flags.get("--native"):
            paths += self._shards(self.entry, Path(beside(config, flags.get("--native"))))
        return paths

    def _shards(self, entry: Entry, first: Path) -> list[Path]:
        """A model's shards, and the marks that show that their download was finished."""
        shards = [first.with_name(name) for name in gguf.shard_names(first.name)]
        previous = self.plan.intent.previous
        was_downloaded = first.parts[-3:-1] == ("models", entry.tag)  # else it came from --gguf-dir, and has no marks
        if not was_downloaded or (previous.validation and previous.model_id == entry.id):
            return shards
        return shards + [Path(f"{path}.done") for path in shards]

    def _missing(self) -> list[str]:
        build = self.build
        found = []
        if not self.install.has_server:
            found.append(f"the Strata checkout and its Python environment in {self.install.root}")
        if build.older_version:
            found.append(f"engine {build.version} (the one installed is {build.older_version})")
        elif build.is_behind:
            found.append("upstream's update of its checkout")
        elif not build.is_present:
            found.append(f"engine {build.version}" if build.managed else "the engine")
        if self.absent:
            found.append(f"the prepared model {self.plan.model.id} ({self.absent[0]})")
        return found

    def disk_bytes(self) -> int:
        """The space that preparing the model takes, by upstream's figures."""
        plan = self.plan
        if not self.entry or not self.absent:
            return 0
        gigabytes = 2.0 if exists(beside(plan.config, plan.flags.get("--mtp", "mtp/rt"))) else 8
        if self.entry.id == "qwen:Q2_0" and "avx512" in (plan.machine.cpu.features or ()) and not plan.model.ready:
            gigabytes += 40
        if "--vision" in plan.flags:
            gigabytes += 1
        if self.is_low_ram:
            gigabytes += self.entry.arena + 1
        return plan.model.download_bytes + int(gigabytes * GB)

    def _updating(self) -> Commands:
        install = self.install
        is_outdated = self.build.older_version and not self.build.managed and not install.packaged
        if not is_outdated and not self.build.is_behind:
            return []
        # With no model config in its folder, upstream's update exits 0 and leaves the engine alone.
        steps = [] if install.configs else self._model_setup()
        if _git(install, "rev-parse --abbrev-ref HEAD") == "HEAD":  # detached, so upstream's update cannot pull
            branch = (_git(install, "rev-parse --abbrev-ref origin/HEAD") or "origin/main").partition("/")[2]
            steps += [_git_command(install, f"checkout {branch}"), _git_command(install, "pull --ff-only")]
        elif exists(old_script := install.root / ("UPDATE.bat" if self.is_windows else "update.sh")):
            return [*steps, [str(old_script)]]
        return [*steps, [*self.script, "--update"]]

    def _preparing(self) -> Commands:
        install = self.install
        steps = []
        if not exists(self.script[-1]) and not exists(install.server):
            steps.append(["git", "clone", CATALOGUE.repository, str(install.root)])
            exact = versions.exact(self.plan.settings["engine.version"])
            if exact in TEMPLATE.releases:
                # The tag is reached on the branch, since upstream's update cannot pull a detached checkout.
                tag = next((product for product, engine in CATALOGUE.products.items() if engine == exact), exact)
                steps.append(_git_command(install, f"reset --hard v{tag}"))
        has_engine = self.build.is_present or self.build.package
        if self.absent or not has_engine or not install.has_server:
            steps += self._model_setup()
        return steps

    def _model_setup(self) -> Commands:
        """The command that prepares the model. There is none for a model outside the catalogue."""
        plan = self.plan
        if not self.entry:
            return []
        context = max((n for n in (32768, 65536, 131072) if n <= plan.footprint.context), default=8192)
        words = ["--family", self.entry.family, "--model", self.entry.size, "--context", str(context)]
        words += ["--vision", images_of(plan.config) or "no"]
        words += ["--data-dir", str(spelled(plan.machine, plan.settings["engine.data_dir"]))]
        if gpus := [str(use.gpu.index) for use in plan.footprint.gpus]:
            words += ["--gpus" if len(gpus) > 1 else "--gpu", ",".join(gpus)]
        if plan.config.get("cuda") == 12:
            words += ["--cuda", "12"]
        if self.is_low_ram:
            words += ["--low-ram", "on"]
        return [[*self.script, "--yes", "--no-start", "--no-browser", *words]]

    def describe(self) -> str:
        """Says what is missing, and lists the commands as the user would type them."""
        prefix = ""
        for name, value in self.install.variables.items():
            prefix += f'set "{name}={value}" && ' if self.is_windows else f"{name}={home.quote(value)} "
        listed = "\n".join(f"  {prefix}{home.quote(*step)}" for step in self.updating + self.preparing)
        return f"Still needed: {', and '.join(self.missing)}. {WARNING} The commands:\n{listed}"

    def run(self, steps: Commands, progress: Progress) -> None:
        """Runs upstream's commands, if the user has allowed that."""
        install = self.install
        model = self.plan.model
        if not steps:
            needed = ", and ".join(self.missing)
            message = f"Still needed: {needed}. Pinwright cannot download a model outside its catalogue."
            raise Unmet("upstream_setup_needed", message)
        if not self.plan.settings["engine.run_upstream_setup"]:
            remedy = (
                "Run them yourself and then Pinwright again, or allow it with --set engine.run_upstream_setup=true."
            )
            raise Unmet("upstream_setup_needed", self.describe(), remedy)
        needs_git = any(step[0] == "git" for step in steps) or (self.updating and exists(install.root / ".git"))
        if needs_git and not shutil.which("git"):
            remedy = "Install it, as in: sudo apt install git, or winget install Git.Git"
            raise Unmet("toolchain_missing", "Getting or updating Strata needs git, and there is none on PATH.", remedy)
        disk.require_space(Path(model.path), 0 if self.updating else self.disk_bytes(), model.id)
        progress.say(WARNING)
        if install.configs:
            progress.say(f"Strata's own configs were copied to {_back_up_configs(install)}.")
        env = {name: value for name, value in os.environ.items() if not (install.packaged and name in OTHER_PYTHONS)}
        for step in steps:
            progress.say(f"Running {home.quote(*step)}")
            folder = str(install.root) if exists(install.root) else None
            programs.run_installer(step, progress, folder, env | install.variables)
        programs.forget_answers()


def _back_up_configs(install: Install) -> str:
    """Copies Strata's own configs into a new folder, and returns it."""
    backups = home.root() / "backups"
    backups.mkdir(parents=True, exist_ok=True, mode=0o700)
    folder = tempfile.mkdtemp(prefix=time.strftime("strata-%Y%m%d-%H%M%S-"), dir=backups)
    for config in install.configs:
        name = config.name if config.parent == install.config_folder else f"root-{config.name}"
        shutil.copy2(config, Path(folder, name))
    return folder


def _git_command(install: Install, arguments: str) -> list[str]:
    return ["git", "-C", str(install.root), *arguments.split()]


def _git(install: Install, arguments: str) -> str | None:
    """Asks git about a checkout. Returns None if that fails, or if the install is no checkout."""
    if not exists(install.root / ".git"):
        return None
    code, said = programs.ask(_git_command(install, arguments), os.environ | {"GIT_TERMINAL_PROMPT": "0"})
    return said.strip() if code == 0 else None


def is_behind(install: Install) -> bool:
    """Whether upstream has newer commits. If that cannot be told we assume so, and upstream's update finds out."""
    newest = _git(install, "ls-remote origin HEAD")
    return not newest or _git(install, f"merge-base --is-ancestor {newest.split()[0]} HEAD") is None
