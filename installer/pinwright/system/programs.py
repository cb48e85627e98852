"""The one way to run another program."""

import os
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from pinwright.errors import Failed
from pinwright.system import home, redact
from pinwright.system.disk import stamp
from pinwright.system.progress import Progress
from pinwright.system.units import MIB
from pinwright_bridge.processes import dying_with_us, stop_tree

TIMEOUT = 60  # a first start may wait for a virus scanner, or compile its shaders
INSTALL_TIMEOUT = 24 * 3600
LONGEST_OUTPUT = MIB
HUB_TOKENS = ("HF_TOKEN", "HF_API_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_TOKEN", "HUGGINGFACE_TOKEN",
              "MODELSCOPE_API_TOKEN")  # fmt: skip
GITHUB_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITHUB_PAT")
WINDOWS_CODES = {
    0xC0000135: "because a DLL is missing, most often the Visual C++ runtime's",
    0xC0000005: "an access violation, which an old Visual C++ runtime can cause",
    0xC0E90002: "because Smart App Control blocked one of its files",
}


def ask(argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None) -> tuple[int | None, str]:
    """Runs a quick query, and returns what `run` returns. The answer is cached until the program's file changes."""
    if env is None:
        env = environment((), {})
    program_stamp = str(stamp(Path(argv[0])))
    return _ask(tuple(argv), tuple(env.items()), cwd, program_stamp)


@cache  # a run plans several times, and a GPU build takes a while to say anything
def _ask(
    argv: tuple[str, ...], env: tuple[tuple[str, str], ...], cwd: str | None, program_stamp: str
) -> tuple[int | None, str]:
    return run(argv, dict(env), cwd)


def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str | None = None,
    timeout: float = TIMEOUT,
    until: re.Pattern[bytes] | None = None,
    on_line: Callable[[str], None] | None = None,
) -> tuple[int | None, str]:
    """Runs a program, and returns its exit code and output. The code is None if it could not start, or was stopped.

    It is stopped at the timeout, when it has printed too much, or at a line that matches `until`. With `on_line` the
    output is passed on and not kept, and the program keeps our terminal, since an installer may ask for a password.
    """
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=dict(env),
            cwd=cwd,
            start_new_session=on_line is None,
            preexec_fn=dying_with_us(),
        )
    except (OSError, ValueError) as error:
        return None, str(error)
    assert child.stdout
    started = time.monotonic()
    output = bytearray()
    timer = threading.Timer(timeout, stop_tree, (child.pid, 0))
    with child:
        try:
            timer.start()
            while line := child.stdout.readline(LONGEST_OUTPUT - len(output)):
                if on_line:
                    on_line(line.decode(errors="replace").rstrip())
                else:
                    output += line
                if until and until.search(line):
                    break
            stopped_early = line or len(output) == LONGEST_OUTPUT
            code = None if stopped_early else child.wait()
        finally:
            timed_out = time.monotonic() - started >= timeout
            timer.cancel()
            stop_tree(child.pid, grace=2 if on_line else 0)
    if timed_out:
        return None, "it did not answer"
    return code, output.decode(errors="replace")


def forget_answers() -> None:
    """Clears the cache of `ask`, since an install may have repaired a program without changing its file."""
    _ask.cache_clear()


def run_installer(
    argv: Sequence[str], progress: Progress, cwd: str | None = None, env: Mapping[str, str] = os.environ
) -> None:
    """Runs a long install step, shows its output as it comes, and raises if it fails."""
    last: deque[str] = deque(maxlen=12)

    def show(line: str) -> None:
        last.append(redact.excerpt(line, 1000))
        progress.say(last[-1])

    code, error = run(argv, env, cwd, INSTALL_TIMEOUT, on_line=show)
    if code != 0:
        ending = f"failed: {error}" if code is None else f"exited with {code}:"
        raise Failed("install_failed", "\n".join([f"{home.quote(*argv)} {ending}", *last]))


def environment(scrub: Sequence[str], env: Mapping[str, str], downloads: bool = False) -> dict[str, str]:
    """Returns an engine's environment: ours with `env` added, less the variables that start with one of `scrub`.

    Those stand for flags, and what starts must be what was validated. The user's tokens are left out too: an engine
    that a web page can make download something would send them along. With `downloads`, it keeps the hub's token.
    """
    left_out = (*scrub, *GITHUB_TOKENS)
    if not downloads:
        left_out += HUB_TOKENS
    return {name: value for name, value in os.environ.items() if not name.startswith(left_out)} | dict(env)


def exit_words(code: int) -> str:
    """Describes an exit code in words that follow a program's name, such as "exited with code 1"."""
    if code < 0 and -code in signal.valid_signals():
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    meaning = WINDOWS_CODES.get(code & 0xFFFFFFFF)
    return f"exited with code 0x{code & 0xFFFFFFFF:X}, {meaning}" if meaning else f"exited with code {code}"
