"""Stands in for launchctl and schtasks: each starts what its definition says, from an empty environment."""

import json
import os
import plistlib
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree


def begin(mark, argv, env):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    mark.write_text(str(subprocess.Popen(argv, env=env, cwd="/", start_new_session=True, **quiet).pid))


def end(mark):
    pid = int(mark.read_text())
    mark.unlink()
    os.kill(pid, signal.SIGTERM)


def launchctl(state, verb, target, file=None):
    domain = f"gui/{os.getuid()}"
    assert target == domain if verb == "bootstrap" else target.startswith(f"{domain}/")
    if verb == "bootstrap":
        job = plistlib.loads(Path(file).read_bytes())
        assert job["RunAtLoad"] and not (state / job["Label"]).exists()
        begin(state / job["Label"], job["ProgramArguments"], job["EnvironmentVariables"])
    elif verb == "bootout":
        end(state / target.split("/")[2])
    else:
        assert verb == "enable"


def schtasks(state, verb, _, name, *rest):
    task, mark = state / f"{name}.json", state / name
    if verb == "/Create":
        said = {node.tag.split("}")[1]: node.text for node in ElementTree.parse(rest[1]).iter()}
        assert ElementTree.parse(rest[1]).findtext(".//{*}LogonTrigger/{*}UserId"), "Access is denied."
        assert (said["RunLevel"], said["ExecutionTimeLimit"]) == ("LeastPrivilege", "PT0S")
        assert said["Command"].endswith("pythonw.exe") and "%" not in said["Arguments"]
        task.write_text(json.dumps([said["Command"].removesuffix("w.exe"), *said["Arguments"].split()]))
    elif verb == "/Query":
        print(task.read_text())
    elif verb == "/Run":
        begin(mark, json.loads(task.read_text()), {})
    elif verb == "/End":
        end(mark)
    else:
        assert verb == "/Delete"
        task.unlink()


def play(program, state):
    globals()[program](Path(state), *sys.argv[1:])
