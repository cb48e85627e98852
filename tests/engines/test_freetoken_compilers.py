"""FreeToken gets nvcc and a C++ compiler from conda-forge, but only where the machine's own will not do."""

import json
import shutil
from pathlib import Path

import pytest

import generated
from fakes import installs
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.store import conda
from support import faked, free_port, kill_processes_of, linux, posix, run

pytestmark = posix


@pytest.fixture
def setup(home, monkeypatch):
    """Runs setup on a machine whose nvcc is 12.8. `setup.installs` lists what conda-forge was asked for."""

    def install(specs, platform, root, label, progress):
        made.installs.append(specs)
        for name in ("nvcc", "cc", "c++"):
            installs.script(root / "bin" / name, "#!/bin/sh\necho release 13.0\n")

    def made(*options, command="setup", **expected):
        given = [f"--set=engine.path={exe}", f"--set=server.port={port}", "--engine", "freetoken", "--model", "m"]
        return run(command, *(["--yes"] if command == "setup" else []), *given, *options, **expected)

    Path("m").mkdir()
    Path("m/config.json").write_text(json.dumps(generated.TINY_MOE))
    exe = installs.freetoken("env")
    port = free_port()
    Path("env/bin/nvcc").write_text("#!/bin/sh\necho release 12.8\n")
    for name in ("CUDA_HOME", "CUDA_PATH", "CXX"):
        monkeypatch.delenv(name, raising=False)
    for name, value in faked(linux(64, 24), {}).items():  # for the bridge
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(detect, "detect", lambda: Machine.model_validate(linux(64, 24)))
    monkeypatch.setattr(conda, "install", install)
    made.installs = []
    yield made
    kill_processes_of(home)


def test_lacking_tools_are_offered_installed_once_repaired_and_pruned(setup, home):
    root = home / "engines/freetoken/compilers-cuda13"
    assert "about 670.00 MiB" in setup(command="plan").said and not setup.installs
    env = setup()["config"]["env"]
    assert (env["CUDA_HOME"], env["CXX"]) == (str(root), str(root / "bin/c++"))
    assert not setup("--update", "--name", "default")["changed"] and len(setup.installs) == 1
    run("prune", "--yes")
    assert (root / "bin/nvcc").exists()

    shutil.rmtree(root)
    assert run("start", "--detach", code=1).causes[0] == "not_installed"
    setup()
    assert len(setup.installs) == 2
    run("remove", "default", "--yes")
    run("prune", "--yes")
    assert not root.exists()


def test_a_profile_with_working_tools_gets_ours_only_by_an_update_after_they_are_gone(setup):
    Path("env/bin/nvcc").write_text("#!/bin/sh\necho release 13.1\n")
    assert "CUDA_HOME" not in setup()["config"]["env"] and not setup.installs
    Path("env/bin/nvcc").write_text("#!/bin/sh\necho release 12.8\n")
    assert "setup --update" in run("validate", code=3).said
    assert "CUDA_HOME" in setup("--update", "--name", "default")["config"]["env"]


def test_the_users_own_cuda_home_is_not_replaced(setup):
    result = setup(f"--set=extra.env.CUDA_HOME={Path('env').resolve()}", code=3)
    assert "nvcc is 12" in result.said and not setup.installs
