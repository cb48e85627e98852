"""The README's first commands, from an empty home."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import free_port, http, profile_bytes, run, started

pytestmark = pytest.mark.real


def test_from_nothing_to_a_chat_answer(home):
    port = free_port()
    said = run("setup", "--yes", "--set=engine.backend=cpu", "--set", f"server.port={port}", "-v", text=True).out
    start, curl = (next(line for line in said.splitlines() if word in line) for word in (" start default", "curl "))
    assert "Verdict: passed" in said and "To take it" in said
    with started(home, port, ["sh", "-c", start]):
        question = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
        reply = http(port, "/v1/chat/completions", question | {"max_tokens": 20}, run("status", "--key")["key"])
        assert "Paris" in reply["choices"][0]["message"]["content"]
        assert not shutil.which("curl") or json.loads(subprocess.check_output(curl, shell=True))["choices"]
        assert run("validate", code=1).causes[0] == "busy"
    before = profile_bytes(home)
    again = run("setup", "--yes", env={"HF_ENDPOINT": "http://127.0.0.1:9"})
    assert (again["changed"], again.err, profile_bytes(home)) == (False, "", before)

    model = Path(again["args"][1])
    stamp = model.stat()
    with model.open("r+b") as file:  # damage that loads and counts, and that no time stamp shows
        file.seek(60 << 20)
        file.write(bytes(4096))
    os.utime(model, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert run("validate", code=1).causes[0] == "damaged_model"
    assert run("setup", "--yes")["verdict"] == "passed"
    model.with_name(f"{model.name}.kept-1").unlink()  # the damaged file, which the repair set aside
    run("remove", "default", "--yes")
    assert not [
        path for folder in ("engines", "models", "profiles") for path in (home / folder).rglob("*") if path.is_file()
    ]
