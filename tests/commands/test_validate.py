"""CI validation, launchers, units and Ansible, with names that must stay text."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from inline_snapshot import snapshot

import generated
from fakes import installs
from pinwright.serving import scripts, services
from support import TESTS, WINDOWS, WSL, free_port, http, linux, posix, profile_bytes, run, run_process, started

ODD = "a b's %PATH% $HOME & (x) [bold]模型!"
DOCS = TESTS.parent / "docs"


def test_one_request_against_a_fleet(cli, home):
    Path("r.toml").write_text('engine = { name = "strata", version = "0.1.45" }\nmodel.context = "256K"')
    fleet = {"wsl.json": WSL, "windows.json": WINDOWS, f"{ODD}.json": linux(8)}
    for name, machine in fleet.items():
        Path(name).write_text(json.dumps(machine))
    request, machines = (
        ["validate", "--ci", "--from", "r.toml", "--junit", "out/r.xml"],
        [f"--machine={name}" for name in fleet],
    )
    assert cli(*request, *machines[:2])["verdict"] == "predicted"
    cli(*request, *machines[:2], "--require", "pins", code=77)
    assert [result["verdict"] for result in cli(*request, *machines, code=3)["results"]] == [
        "predicted",
        "predicted",
        "failed",
    ]
    report = ElementTree.parse("out/r.xml").getroot()
    assert (report.get("tests"), report.get("failures"), report[2].get("name")) == ("21", "1", f"r.toml on {ODD}.json")
    assert "\x1b" not in cli(*request, *machines[:1], text=True).out and not home.exists()


@pytest.mark.parametrize(
    ("line", "version", "cause"),
    [
        ("llama-server -c 1 --ctx-size 2", "9222", "doubled_flag"),
        ("llama-server -c many", "9222", "malformed_flag"),
        ("llama-server -c", "9222", "malformed_flag"),
        ("llama-server --ctx-size=2", "9222", "malformed_flag"),
        ("llama-server --cpu-moe -ncmoe 2", "9222", "conflicting_flags"),
        ("llama-server --cache-ram 1", "6191", "unsupported_flag"),
        ("llama-server -fa", "9222", "unsupported_flag"),
        ("llama-server -fa off -ctv q8_0", "9222", "conflicting_flags"),
        ("llama-server -ctv q8_0", "5649", "conflicting_flags"),
        ("ft serve --model x --moe-strategy fused --moe-cpu-layers 4", "0.2.1", "conflicting_flags"),
        ("ft serve --port 99999", "0.2.1", "malformed_flag"),
        ("ft serve --moe-strategy cpu", "0.1.2", "unsupported_flag"),
        ('{"exe": "strata", "args": ["--prefill-pipe", "1"]}', "0.1.44", "unsupported_flag"),
        ('{"exe": "strata", "args": ["--mmap-experts", "--shared-expert-arena", "x"]}', "0.1.45", "conflicting_flags"),
    ],
)
def test_config_files_in_git(cli, home, line, version, cause):
    Path("config").write_text(line)
    assert (
        cli("validate", "config", "--set", f"engine.version={version}", code=1).causes[0] == cause and not home.exists()
    )


def test_sizing_is_skipped_where_the_model_is_not_at_hand(cli):
    Path("run.sh").write_text("llama-server -m /models/absent.gguf -c 4096 --api-key hunter2222")
    result = cli("validate", "run.sh", "--junit", "r.xml")
    assert result["verdict"] == "skipped" and "sizing skipped: the model" in result.check("config")["detail"]
    assert "hunter" not in result.out + Path("r.xml").read_text()


def test_a_name_stays_text_in_the_terminal(cli):
    assert ODD in cli("setup", "--yes", "--name", ODD, machine=linux(), text=True).out
    assert (
        "\x1b"
        not in cli("explain", "--text", "CUDA error: out of memory \x1b]0;title\x07", machine=linux(), text=True).out
    )
    assert run_process("status", env={"PYTHONIOENCODING": "ascii"}, text=True).out.isascii()


def test_the_launcher_passes_an_odd_name_and_home_whole(tmp_path):
    show = "import json, os, sys; print(json.dumps([os.environ['PINWRIGHT_HOME'], sys.argv[1]])); sys.exit(7)"
    Path("show.py").write_text(show)
    # Wine 8's cmd reads batch files in the OEM code page whatever chcp says, so there the text is ASCII.
    odd = ODD.replace("模型", "") if os.name == "nt" else ODD + '"`\\'
    write = scripts.batch_file if os.name == "nt" else scripts.shell_script
    path = installs.script(tmp_path / scripts.LAUNCHER, "")
    path.write_bytes(write([sys.executable, "show.py", odd], odd).encode())
    done = subprocess.run(["cmd", "/c", path] if os.name == "nt" else [path], capture_output=True)
    assert (json.loads(done.stdout.splitlines()[-1]), done.returncode) == ([odd, odd], 7)


@posix
def test_the_launcher_starts_the_profile(tmp_path, monkeypatch):
    home, port = tmp_path / ODD, free_port()
    monkeypatch.setenv("PINWRIGHT_HOME", str(home))
    run(
        "setup",
        "--yes",
        "--name",
        ODD,
        "--model",
        generated.write_gguf(f"{ODD}.gguf"),
        "--set",
        f"engine.path={installs.llama(ODD + 'x')}",
        "--set",
        f"server.port={port}",
    )
    with started(home, port, [home / "profiles" / ODD / "start.sh"], {"PINWRIGHT_HOME": "/elsewhere"}):
        assert run("status", ODD)["running"]


@pytest.mark.tools
@pytest.mark.parametrize("name", ["default", ODD + '"'])
def test_systemd_accepts_the_unit(tmp_path, monkeypatch, name):
    monkeypatch.setenv("PINWRIGHT_HOME", str(tmp_path / name))
    service = services.of(name)
    (unit := tmp_path / service.path.name).write_bytes(service.definition)
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run(["systemd-analyze", "--user", "verify", unit], capture_output=True, text=True, env=env)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "pinwright" in line]) == (0, [])


@pytest.mark.tools
def test_actionlint_accepts_the_workflows():
    subprocess.run(["actionlint", DOCS / "github-actions.yml", *DOCS.parent.glob(".github/workflows/*")], check=True)


@pytest.mark.tools
def test_ansible_reports_changed_then_unchanged_and_check_mode_changes_nothing(tmp_path, home):
    request = f'engine.path = "{installs.llama("bin")}"\nmodel.id = "{generated.write_gguf("m.gguf")}"\n'
    variables = {
        "pinwright_source": str(TESTS.parent),
        "pinwright_request": str(tmp_path / "r.toml"),
        "pinwright_folder": str(tmp_path / "role"),
        "pinwright_python": sys.executable,
        "ansible_python_interpreter": sys.executable,
    }

    keep_key = {"copy": {"content": "{{ pinwright_key | default('') }}", "dest": str(tmp_path / "key")}}
    role, tasks = str(DOCS / "ansible/roles/pinwright"), [keep_key | {"changed_when": False, "diff": False}]
    Path("site.yml").write_text(json.dumps([{"hosts": "all", "roles": [role], "tasks": tasks}]))
    subprocess.run(
        ["ansible-playbook", "--syntax-check", DOCS / "ansible/site.yml"], input=b"", capture_output=True, check=True
    )

    def play(text, *options):
        Path("r.toml").write_text(text)
        words = [
            "ansible-playbook",
            "-i",
            "localhost,",
            "-c",
            "local",
            "-e",
            json.dumps(variables),
            *options,
            "site.yml",
        ]
        out = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C.UTF-8"}
        ).stdout
        recap = dict(pair.split("=") for pair in out.rpartition("localhost")[2].split()[1:])
        return int(recap["changed"]) > 0, int(recap["failed"]) > 0

    assert play(request, "--check") == (True, False) and not home.exists() and not Path("role").exists()
    assert play(request) == (True, False)
    assert Path("key").read_text() == run("status", "--key")["key"]
    before = profile_bytes(home)
    assert before and play(request) == (False, False) and play(request, "--check") == (False, False)
    assert play(request + "server.port = 9000", "--check") == (True, False)
    assert play(request + "server.prot = 9000")[1] and profile_bytes(home) == before

    request += f"server.port = {(port := free_port())}"
    for state, runs in (("started", True), ("stopped", False), ("absent", False)):
        variables["pinwright_state"] = state
        assert play(request, "--check") == (True, False) and bool(http(port, "/health")) == (state == "stopped")
        assert play(request) == (True, False) and bool(http(port, "/health")) == runs
        assert play(request) == (False, False)
    assert not profile_bytes(home)


def test_the_screen_for_a_prediction(screen):
    assert screen("validate", "--model", "qwen3.5-9b", machine=linux(64, 12)) == snapshot("""\
default on machine.json: llama.cpp 12774, model qwen3.5-9b
  predicted config: the flags suit llama.cpp 12774; 904.88 MiB of RAM and 8.02
            GiB of VRAM
  predicted pins: 96.95 MiB to pin, by arithmetic alone
  predicted memory-decode: nothing is run for a --machine file
  predicted engine-decode: nothing is run for a --machine file
  predicted exposure: nothing is run for a --machine file
  predicted prompt-cache: nothing is run for a --machine file
  predicted long-context: nothing is run for a --machine file

Verdict: predicted
""")


def test_the_screen_for_a_misspelt_key(screen):
    assert screen("validate", "--set", "server.prot=1", code=2) == snapshot("""\
request
  failed    config: the command line: unknown key server.prot.
  skipped   pins: bad input
  skipped   memory-decode: bad input
  skipped   engine-decode: bad input
  skipped   exposure: bad input
  skipped   prompt-cache: bad input
  skipped   long-context: bad input

error: the command line: unknown key server.prot.
  Did you mean server.port?

Verdict: failed
""")
