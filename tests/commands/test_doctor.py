"""`doctor`, as a user sees it."""

import getpass
import json
from pathlib import Path

from inline_snapshot import snapshot

from support import WSL, editing, faked, linux, posix


def test_the_screen_for_a_report(screen, cli, installed):
    installed()
    cli("setup", "--update", env=faked(linux(64)))
    _, machine, profile = screen("doctor", env=faked(linux(64))).split("\n\n")
    assert json.loads(machine.removeprefix("Machine"))["ram_gib"] == 64
    assert profile == snapshot("""\
Profile default: stopped
  Engine      llama.cpp 11669, from local, on cpu
  Model       m.gguf
  Flags       --model m.gguf --host 127.0.0.1 --port PORT --ctx-size 8192
              --parallel 1 --device none --fit off --cache-ram 8192
  Checks      config passed: the flags suit llama.cpp 11669; 23.01 MiB of RAM
              engine-decode passed: loaded in 0.0 s; prefilled 0 tokens, then
              decoded 80.0 tokens/s; it counted correctly
              exposure passed: foreign web pages are refused: it needs the API
              key
""")


@posix
def test_the_report_holds_nothing_private_and_its_machine_plans(cli, installed, home):
    private = ["sk-1234567890", "Our merger plans", "/home/ada/logs", "GPU-0a1b2c3d-0000"]
    installed("default", f"server.api_key={private[0]}", f"extra.env.NOTE={private[1]}")
    with editing(home) as config:
        config["args"] += ["--reasoning-budget-message", private[1], "--log-file", private[2]]
        config["env"]["FAKE_BEHAVIOUR"] = "full"
    cli("start", "--detach", code=1)
    machine = WSL | {"gpus": [WSL["gpus"][0] | {"uuid": private[3]}], "unknown": {"disk": f"{private[2]} is gone"}}
    report = cli("doctor", env=faked(machine))
    shown = report.out + cli("doctor", env=faked(machine), text=True).out
    assert not [text for text in (*private, str(home), f"/{getpass.getuser()}/") if text in shown]
    assert report["profiles"][0]["last_crash"]["cause"] == "vram_exhausted"
    Path("reported.json").write_text(json.dumps(report["machine"]))
    request = ["plan", "--name", "new", "--engine", "strata", "--context", "1M"]
    assert cli(*request, "--machine", "reported.json")["args"] == cli(*request, machine=WSL)["args"]


def test_a_damaged_profile_does_not_stop_the_report(cli, home):
    cli("setup", "--yes", machine=linux(64))
    (home / "profiles/default/record.json").write_text("{")
    assert cli("doctor")["profiles"] == [{"name": "default", "state": "unreadable: broken_file"}]


@posix
def test_it_works_for_a_user_with_no_home_or_with_the_engines_name(cli, installed):
    installed()
    (profile,) = cli("doctor", env={"HOME": "/", "USER": "llama"})["profiles"]
    assert profile["engine"]["name"] == "llama.cpp" and "tokens/s" in str(profile["checks"])
