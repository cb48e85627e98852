"""An adopted router whose preset file or tools a newer build refuses."""

from pathlib import Path

import psutil
import pytest

import generated
from fakes import installs
from pinwright.config import presets
from pinwright.engines import registry
from support import free_port, kill_processes_of, linux, posix


def migrated(text, version="11669"):
    copy = presets.migrated(text, "mine.ini", registry.get("llama.cpp").for_version(version).template)
    return copy and [line for line in copy.text.splitlines()[1:] if line]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("version = 1\n[*]\nmmap = false\nc = 512", ["[*]", "c = 512", "load-mode = none"]),
        ("[a]\nno-mmap = 1\nload-on-startup = on", ["[*]", "[a]", "load-on-startup = on", "load-mode = none"]),
        ("[*]\nmmap = off\n[a]\nmlock = on", ["[*]", "load-mode = none", "[a]", "load-mode = mlock"]),
        ("[*]\nno-mmap = on\n[a]\nmmap = on", ["[*]", "load-mode = none", "[a]", "load-mode = mmap"]),
        ("[a]\nmlock = false", ["[*]", "[a]"]),
        ("[a]\ntools = read_file, get_datetime", ["[*]", "[a]", "tools = read_file"]),
        ("[a]\nload-mode = none\nnot-in-our-table = 1", None),
    ],
)
def test_a_copy_has_each_key_as_the_build_takes_it(text, lines):
    assert migrated(text) == lines


def test_a_file_that_the_build_takes_is_used_as_it_is():
    assert migrated("[a]\nmmap = false\ntools = get_datetime", "9222") is None


@posix
def test_an_update_keeps_the_router_working_and_the_users_file_unchanged(cli, home):
    text = f"; mine\n[one]\nmodel = {generated.write_gguf('m.gguf')}\nmmap = false\n"
    Path("mine.ini").write_text(text)
    Path("run.sh").write_text(f"{installs.llama('bin', '9222')} --models-preset mine.ini --port {free_port()}")
    assert "preset_migrated" not in cli("adopt", "run.sh").causes
    installs.llama("bin", "11669")
    try:
        for result in (cli("setup", "--update", "--name", "default"), started := cli("start", "--detach")):
            assert "in [one], mmap = false becomes load-mode = none" in result.said
        words = psutil.Process(started["pid"]).cmdline()
        given = Path(words[words.index("--models-preset") + 1]).read_text()
        assert "load-mode = none" in given and "mmap" not in given.split("[one]")[1]
        cli("stop")
    finally:
        kill_processes_of(home)
    cli("remove", "default", "--yes")
    assert Path("mine.ini").read_text() == text and not (home / "profiles/default").exists()


@pytest.mark.parametrize(("tools", "after"), [("read_file,get_datetime", "--tools read_file"), ("apply_diff", None)])
def test_an_update_takes_out_a_tool_that_is_gone_and_says_so(cli, tools, after):
    cli("setup", "--yes", "--set=engine.version=9222", f"--set=extra.args=--tools {tools}", machine=linux())
    result = cli("setup", "--update", "--name", "default", "--set=engine.version=11669", machine=linux())
    assert [each["after"] for each in result["changes"] if each["before"] == f"--tools {tools}"] == [after]
    assert tools not in result.flags
