"""Real llama.cpp builds and the real starter model, downloaded once by Pinwright itself and shared between tests."""

import os
import platform
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from support import TESTS, run

CACHE = Path(os.environ.get("TEST_CACHE") or TESTS.parent / ".ci/cache") / "home"


@pytest.fixture
def build(home, monkeypatch):
    """Makes a build and the starter present in this test's home. Returns the build's llama-server."""
    if sys.platform != "linux":
        pytest.skip("these builds are linux-64")
    # Threads that spin for each other crawl when another test has one of the cores.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    home.mkdir()
    for folder in ("engines", "models", "cache"):
        (CACHE / folder).mkdir(parents=True, exist_ok=True)
        (home / folder).symlink_to(CACHE / folder)

    def provide(*versions):
        with FileLock(CACHE / "tests.lock"):
            for version in versions:
                root = CACHE / f"engines/llama.cpp/{version}-cpu"
                if not (root / "pinwright-install.json").exists():
                    options = ["--set", f"engine.version={version}", "--set", "engine.backend=cpu", "--context", 256]
                    run("setup", "--yes", "--name", version, *options, env={"PINWRIGHT_HOME": str(CACHE)})
        return root / "bin/llama-server"

    return provide


@pytest.fixture
def current(build):
    """Debian's current build: its llama-server."""
    if platform.freedesktop_os_release().get("ID") != "debian":
        pytest.skip("the current build comes from Debian's mirror")
    options = ["--set=engine.source=debian", "--set=engine.backend=cpu"]
    with FileLock(CACHE / "tests.lock"):
        made = run(
            "setup", "--yes", "--name", "current", *options, "--context", 256, env={"PINWRIGHT_HOME": str(CACHE)}
        )
    return Path(made["config"]["exe"])


@pytest.fixture
def starter(build):
    build("9222")
    return next(CACHE.glob("models/*/*/*.gguf"))
