"""Running other programs: quick questions, and installers whose output is shown."""

import os
import re
import subprocess
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePath

from pinwright import home, secrets
from pinwright.errors import Failed
from pinwright.files import stamp
from pinwright.machine.facts import Machine
from pinwright.machine.paths import spelled
from pinwright.progress import Progress
from pinwright.units import MIB
from pinwright_bridge.processes import dying_with_us, stop_tree

PATIENCE = 60  # a first start may wait for a virus scanner, or compile its shaders
LONGEST_ANSWER = MIB
HUB_TOKENS = ("HF_TOKEN", "HF_API_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_TOKEN", "HUGGINGFACE_TOKEN",
              "MODELSCOPE_API_TOKEN")  # fmt: skip
GITHUB_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITHUB_PAT")


def ask(argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None) -> tuple[int | None, str]:
    """Runs a quick query. Returns its exit code, or None if it hung or could not start, and its output."""
    return _ask(
        tuple(argv), tuple((environment((), {}) if env is None else env).items()), cwd, str(stamp(Path(argv[0])))
    )


@cache  # a run plans several times, and a GPU build takes a while to say anything
def _ask(
    argv: tuple[str, ...], env: tuple[tuple[str, str], ...], cwd: str | None, program_stamp: str
) -> tuple[int | None, str]:
    return run(argv, dict(env), cwd)


def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str | None = None,
    patience: float = PATIENCE,
    until: re.Pattern[bytes] | None = None,
) -> tuple[int | None, str]:
    """A program that prints a line matching `until`, or too much, is stopped there and has no exit code."""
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
    assert child.stdout
    started = time.monotonic()
    late = threading.Timer(patience, stop_tree, (child.pid, 0))
    with child:
        try:
            late.start()
            output = bytearray()
            while line := child.stdout.readline(LONGEST_ANSWER - len(output)):
                output += line
                if until and until.search(line):
                    break
            code = None if line or len(output) == LONGEST_ANSWER else child.wait()
        finally:
            hung = time.monotonic() - started >= patience
            late.cancel()
            stop_tree(child.pid, grace=0)
    return (None, "it did not answer") if hung else (code, output.decode(errors="replace"))


def forget_answers() -> None:
    """After an install, which may have mended a program without changing it."""
    _ask.cache_clear()


def run_shown(
    argv: Sequence[str], progress: Progress, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> None:
    """Runs another installer, passing its output on."""
    last: deque[str] = deque(maxlen=12)
    with subprocess.Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        preexec_fn=dying_with_us(),
    ) as child:
        try:
            for line in child.stdout or ():
                last.append(secrets.excerpt(line.rstrip(), 1000))
                progress.say(last[-1])
            child.wait()
        finally:
            stop_tree(child.pid, grace=2)
    if child.returncode:
        raise Failed("install_failed", "\n".join([f"{home.quote(*argv)} exited with {child.returncode}:", *last]))


def environment(scrub: Sequence[str], env: Mapping[str, str], downloads: bool = False) -> dict[str, str]:
    """What an engine inherits. Variables that stand for flags are left out, so that what starts is what was validated.

    So are the user's tokens: an engine that a web page can make download something would send them along.
    """
    left_out = (*scrub, *GITHUB_TOKENS, *(() if downloads else HUB_TOKENS))
    return {name: value for name, value in os.environ.items() if not name.startswith(left_out)} | dict(env)


def find_program(machine: Machine, given: str, names: Sequence[str], folders: Sequence[str]) -> tuple[PurePath, bool]:
    """The program that `engine.path` names or holds, and whether it is there."""
    path = spelled(machine, given)
    inside = [path / folder / machine.program(name) for name in names for folder in folders]
    for candidate in (path, *inside):
        if os.path.isfile(candidate):
            return candidate, True
    return path if path.stem.lower() == names[0] else inside[0], False
