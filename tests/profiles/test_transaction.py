"""The real process, killed or out of disk at each of its writes."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pinwright.errors import Failed
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.system.progress import Progress
from pinwright_bridge import processes
from support import command, faked, linux, posix, profile_bytes, run, wait_until

CREATE = ["setup", "--yes", "--machine", "m.json", "--set", "engine.version=7880"]
UPDATE = ["setup", "--update", "--machine", "m.json", "--set", "engine.version=9222", "--set", "server.port=9001"]


def settled(home):
    """The profile, less the times in it."""
    files = {name: data for name, data in profile_bytes(home).items() if not name.startswith("kept-")}
    record = json.loads(files.pop("record.json", "{}"))
    return files, record.get("state"), len(record.get("history", ()))


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize(
    "steps", [[CREATE], [CREATE, UPDATE], [CREATE, UPDATE, ["rollback"]]], ids=["setup", "update", "rollback"]
)
@pytest.mark.slow
def test_wholly_old_or_wholly_new_at_every_write(cli, home, steps, fault):
    Path("m.json").write_text(json.dumps(linux()))
    home.mkdir()
    for step in steps[:-1]:
        cli(*step)
    shutil.copytree(home, "start")
    old = settled(home)
    cli(*steps[-1])
    new, seen = settled(home), []
    for number in itertools.count(1):
        shutil.rmtree(home)
        shutil.copytree("start", home)
        result = run(*steps[-1], env=faked(FAULT=f"{fault} {number}"), code=None)
        cli("status")
        seen.append(settled(home))
        assert seen[-1] in (old, new) and not (home / ".pinwright-journal").exists(), number
        if result.code == 0:
            break
        assert fault == "kill" or result.causes[0] == "disk_full"
    assert len(seen) > 8 and (seen[0], seen[-1]) == (old, new)


def test_a_file_edited_after_planning_is_not_overwritten(cli, home):
    cli("setup", "--yes", machine=linux())
    profile = Profile("default")
    profile.config_path.write_text("mine")
    with pytest.raises(Failed, match="was edited"):
        profile.commit({"engine.json": "theirs", "pinwright.toml": "# new"}, profile.record)
    assert profile_bytes(home) | profile.raw == profile_bytes(home) | {
        "engine.json": profile.raw["engine.json"],
        "from.toml": None,
    }
    assert profile.config_path.read_text() == "mine"


def test_a_second_run_says_who_holds_the_lock_and_waits(home):
    Path("m.json").write_text(json.dumps(linux()))
    with transaction.exclusive("probe", Progress()):
        child = subprocess.Popen(command(*CREATE), stderr=subprocess.PIPE, text=True)
        assert f"pinwright probe (process {os.getpid()})" in child.stderr.readline() and not profile_bytes(home)
    assert child.wait() == 0 and profile_bytes(home)


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_a_file_that_is_held_open_undoes_the_rest(cli, home):
    Path("m.json").write_text(json.dumps(linux()))
    cli(*CREATE)
    before = profile_bytes(home)
    with (home / "profiles/default/engine.json").open():
        assert "engine.json" in cli(*UPDATE, code=1).said
    assert profile_bytes(home) == before and cli(*UPDATE)["changed"]


@posix
def test_a_home_that_cannot_be_written(cli, home):
    Path("m.json").write_text(json.dumps(linux()))
    home.mkdir(mode=0o500)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = subprocess.run([*unprivileged, *command(*CREATE)], capture_output=True, text=True)
    assert done.returncode == 1 and "read-only" in done.stderr and "Traceback" not in done.stderr
    home.chmod(0o700)
    assert cli(*CREATE)["changed"]


TREE = (
    "from pinwright_bridge import processes; processes.own_descendants(); "
    "import os, subprocess, sys, time; c = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)']); "
    "open('pids', 'w').write(f'{os.getpid()} {c.pid}'); time.sleep(99)"
)


@pytest.mark.parametrize("by", ["the bridge's time-out", "stop_tree"])
def test_a_whole_process_tree_is_stopped(by):
    from pinwright.checks import bridge

    argv = [sys.executable, "-c", TREE]
    if by == "stop_tree":
        child = subprocess.Popen(argv)
        wait_until(lambda: Path("pids").exists() and Path("pids").read_text())
        processes.stop_tree(child.pid, grace=2)
        child.wait()
    else:
        job = {
            "kind": "serve",
            "argv": argv,
            "env": dict(os.environ),
            "log": "log",
            "port": 9,
            "health": {"path": "/"},
            "timeout_seconds": 5,
        }
        assert [event["event"] for event in bridge.run(job, 60)] == ["started", "timeout", "stopped", "done"]
    pids = {int(pid) for pid in Path("pids").read_text().split()}
    wait_until(
        lambda: not [p for p in psutil.process_iter(["status"]) if p.pid in pids and p.info["status"] != "zombie"], 10
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_answer_from_a_stranger_is_not_ours(hub):
    from pinwright.checks import bridge

    hub.repos["a/b"] = {"health": b"{}"}
    asking = {"health": {"path": "/a/b/resolve/main/health", "ready": {}}, "questions": [[{"path": "/", "body": None}]]}
    job = {
        "kind": "serve",
        "argv": ["sleep", "60"],
        "env": dict(os.environ),
        "log": "log",
        "port": hub.server_port,
        "timeout_seconds": 9,
    }
    assert "stranger" in [event["event"] for event in bridge.run(job | asking, 60)]


LATE = """import os, time
from pinwright_bridge import processes
tie, parent = processes.dying_with_us(), os.getpid()
if not os.fork():
    while os.getppid() == parent:
        time.sleep(0.01)
    print("orphaned", flush=True)
    tie()
    print("still running")"""


@pytest.mark.skipif(sys.platform != "linux", reason="the parent-death signal")
def test_a_child_whose_parent_ended_during_the_fork_does_not_run():
    assert subprocess.run([sys.executable, "-c", LATE], capture_output=True, text=True).stdout == "orphaned\n"
