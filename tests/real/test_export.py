"""An export of a real build and the starter, installed by another user who has no network."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import generated
from support import command, editing, free_port, run

pytestmark = [
    pytest.mark.real,
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("setpriv") or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode,
        reason="needs root, to become another user in a network namespace",
    ),
]
QUESTION = "Name three rivers of Europe."
# The checkout and its Python may lie in root's home, which the other user must be able to read.
OTHER_USER = "--reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"


def as_another_user(folder, *words):
    script = f'ip link set lo up && exec setpriv {OTHER_USER} "$@"'
    env = os.environ | {"PINWRIGHT_HOME": str(folder / "pinwright"), "HOME": str(folder), "TMPDIR": str(folder)}
    argv = ["unshare", "-n", "sh", "-c", script, "sh", *command(*words, "--json")]
    done = subprocess.run(argv, env=env, input=b"", capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("source", ["debian", "conda-forge"])
def test_the_greedy_answer_is_the_same(build, current, home, tmp_path, source, request):
    build("9222")
    given = [f"engine.source={source}", "engine.backend=cpu", f"server.port={free_port()}", "sampling.temperature=0"]
    given += [f"model.lora={generated.write_lora('style.gguf')}", *(["engine.version=9222"] * (source != "debian"))]
    run("setup", "--yes", "--context", 512, *(f"--set={each}" for each in given))
    run("tune", "--budget", 10)
    with editing(home) as config:
        config["args"] += ["--repeat-penalty", "1.3", "--n-predict", "24"]
    answer = run("chat", QUESTION)["reply"]
    written = run("export", "default", "out", "--with-files")["files"]
    assert all(Path(name).stat().st_mode & 0o004 for name in written)
    for folder in (tmp_path, (home / "engines").resolve()):
        assert not any(bytes(folder) in Path(name).read_bytes() for name in written)
    shutil.rmtree(home)
    Path("style.gguf").unlink()

    theirs = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    request.addfinalizer(lambda: shutil.rmtree(theirs))
    os.chown(theirs, 65534, 65534)
    shutil.move("out", theirs)
    made = as_another_user(theirs, "setup", "--from", theirs / "out/pinwright.toml")
    assert made["verdict"] == "passed" and made["config"]["exe"].startswith(str(theirs))
    if source == "debian":  # the tests' shared copy of the build is still there, and must not be what runs
        loader = subprocess.check_output(["readelf", "-l", made["config"]["exe"]], text=True)
        assert f"interpreter: {theirs}" in loader
    assert as_another_user(theirs, "chat", QUESTION)["reply"] == answer
