"""What engines share in finding, asking and marking an install."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePath

from pinwright import files, home, secrets
from pinwright.engines.facts import Situation
from pinwright.errors import BadInput, Failed, Unmet
from pinwright.files import stamp
from pinwright.machine.facts import Gpu, Machine
from pinwright.machine.paths import home_on, spelled
from pinwright.progress import Progress
from pinwright.request.settings import Settings
from pinwright_bridge.processes import dying_with_us, stop_tree

OURS, COMPLETE = ".pinwright-owned", "pinwright-install.json"


def managed_root(machine: Machine, engine: str, label: str) -> PurePath:
    return home_on(machine) / "engines" / engine / label


def is_complete(root: PurePath, exe: PurePath) -> bool:
    return os.path.exists(root / COMPLETE) and os.path.exists(exe)


def installed(engine: str, suffix: str = "") -> list[str]:
    found = (home.root() / "engines" / engine).glob(f"*{suffix}/{COMPLETE}")
    return [path.parent.name.removesuffix(suffix) for path in found]


@contextlib.contextmanager
def installing(root: Path, version: str | None) -> Iterator[None]:
    """Environments hold their own path and cannot be moved into place, so a mark written last says "complete"."""
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    (root / OURS).touch()
    yield
    if sys.platform != "win32":
        os.sync()
    files.write_json(root / COMPLETE, {"version": version})


def find_program(situation: Situation, name: str, folders: Sequence[str]) -> tuple[PurePath, bool]:
    """The program that `engine.path` names or holds, and whether it is there."""
    machine, given = situation.machine, spelled(situation.machine, situation.settings["engine.path"])
    program = machine.program(name)
    for candidate in (given, *(given / folder / program for folder in folders)):
        if os.path.isfile(candidate):
            return candidate, True
    if not (machine.file or situation.as_found):
        raise BadInput(
            "engine_missing", f"engine.path: there is no {program} at {given}.", "Name the program or its folder."
        )
    return given if given.stem.lower() == name else given / folders[0] / program, False


def ask(argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None) -> tuple[int | None, str]:
    """Runs a quick query. Returns its exit code, or None if it hung or could not start, and its output."""
    return _ask(tuple(argv), tuple((os.environ if env is None else env).items()), cwd, str(stamp(Path(argv[0]))))


@cache  # a run plans several times, and a GPU build takes a while to say anything
def _ask(
    argv: tuple[str, ...], env: tuple[tuple[str, str], ...], cwd: str | None, program_stamp: str
) -> tuple[int | None, str]:
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=dict(env),
            cwd=cwd,
            start_new_session=True,
            preexec_fn=dying_with_us(),
        )
    except (OSError, ValueError) as error:
        return None, str(error)
    with child:
        try:
            output = child.communicate(timeout=10)[0]
        except subprocess.TimeoutExpired:
            return None, "it did not answer"
        finally:
            stop_tree(child.pid, grace=0)
    return child.returncode, output.decode(errors="replace")


def run_shown(argv: Sequence[str], progress: Progress, cwd: Path | None = None) -> None:
    """Runs another installer, passing its output on."""
    last: list[str] = []
    with subprocess.Popen(
        argv,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as child:
        for line in child.stdout or ():
            last = [*last[-4:], secrets.excerpt(line.rstrip(), 1000)]
            progress.say(last[-1])
    if child.returncode:
        raise Failed("install_failed", "\n".join([f"{home.quote(*argv)} exited with {child.returncode}:", *last]))


def asked_gpus(settings: Settings, cards: list[Gpu]) -> list[Gpu]:
    """The cards that `engine.gpus` names, in its order; none if it names none."""
    by_index = {card.index: card for card in cards}
    wanted = settings["engine.gpus"] or []
    if settings.asked("engine.gpus") and (absent := [index for index in wanted if index not in by_index]):
        raise Unmet(
            "no_usable_gpu", f"engine.gpus: this machine has no usable GPU {absent[0]}.", "pinwright detect lists them."
        )
    return [by_index[index] for index in dict.fromkeys(wanted) if index in by_index]


def no_gpu(machine: Machine, engine: str, wanted: str) -> Failed:
    if unknown := machine.unknown.get("gpus"):
        return Failed(
            "gpu_unreadable",
            f"{engine} needs {wanted}, and the GPUs are {unknown}.",
            "Reboot, or reinstall the NVIDIA driver.",
        )
    found = (
        ", ".join(gpu.name + ("" if gpu.visible else " (hidden by CUDA_VISIBLE_DEVICES)") for gpu in machine.gpus)
        or "none"
    )
    return Unmet(
        "no_usable_gpu",
        f"{engine} needs {wanted}; this machine has {'WSL 1, which has no CUDA' if machine.wsl == 1 else found}.",
    )


def capability(gpu: Gpu) -> float:
    """A machine file may leave it out, which is no reason to refuse."""
    return float(".".join(gpu.compute_capability.split(".")[:2])) if gpu.compute_capability else 8.6


def select_cards(cards: list[Gpu]) -> dict[str, str]:
    """CUDA numbers cards fastest first unless told otherwise; NVML, and so our plan, goes by the PCI bus."""
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(str(card.index) for card in cards)}
