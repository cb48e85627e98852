"""`status`, as a user sees it."""

import json
import socket
import subprocess

import psutil
import pytest
from inline_snapshot import snapshot

import generated
from pinwright.serving import inspection
from support import command, editing, free_port, linux, posix, wait_until


def test_the_screen_for_one_profile(screen, cli):
    cli("setup", "--yes", machine=linux())
    assert screen("status", machine=linux()) == snapshot("""\
  Profile  Model         State    Port  Memory  Disk
  default  smollm2-135m  stopped  8080          0 bytes

default
  home/profiles/default/engine.json
  Engine       llama.cpp 12774
  Model        smollm2-135m
  State        stopped; 127.0.0.1, port 8080
  Validated    never
""")


def test_the_screen_for_no_profile(screen):
    assert screen("status") + screen("status", "other", code=2) == snapshot("""\
There are no profiles yet. Make one with:
  pinwright setup
error: There is no profile named other.
  Make it with:
    pinwright setup --name other
""")


@posix
@pytest.mark.parametrize(
    ("edit", "said"),
    [("[sampling]\ntop_k = 7", "sampling.top_k"), ("[sampling", "cannot be read"), ("# only a note", None)],
)
def test_start_and_status_say_that_an_edit_is_not_applied(installed, cli, home, edit, said):
    installed()
    path = home / "profiles/default/pinwright.toml"
    path.write_text(f"{path.read_text()}\n{edit}\n")
    for result in (cli("status", "default"), cli("start", "--detach")):
        assert result.causes == (["request_not_applied"] if said else []) and (said or "") in result.said
    if said == "sampling.top_k":
        cli("setup", "--yes", "--restart")
        assert cli("status", "default").causes == []


@posix
def test_a_frozen_server_is_not_running(installed, cli):
    installed()
    engine = psutil.Process(cli("start", "--detach")["pid"])
    assert cli("status", "default")["state"] == "running"
    engine.suspend()
    result = cli("status", "default")
    assert (result["running"], result["state"], result["pid"], result.causes) == (False, "hung", engine.pid, ["hung"])
    assert "running" not in cli("status", text=True).out


@posix
def test_a_server_that_loads_is_not_hung_and_one_that_listens_in_silence_is(installed, cli, home, monkeypatch):
    monkeypatch.setattr(inspection, "PATIENCE", 0.2)
    port = free_port()
    installed("default", f"server.port={port}")
    with editing(home) as config:
        config["env"]["FAKE_BEHAVIOUR"] = "hang"  # it does not get as far as listening
    with subprocess.Popen(command("start"), stderr=subprocess.DEVNULL) as start:
        try:
            wait_until(lambda: cli("status", "default")["pid"] not in (None, start.pid))
            result = cli("status", "default")
            assert (result["running"], result["state"], result.causes[1:]) == (True, "loading", [])
            with socket.create_server(("127.0.0.1", port)):
                assert cli("status", "default")["state"] == "hung"
        finally:
            start.terminate()


def test_long_names_fit_80_columns(screen, cli):
    for name, settings in {"a-profile-with-a-very-long-name": ["--set=server.host=localhost"], "b": []}.items():
        model = generated.write_gguf("Qwen3.6-35B-A3B-Instruct-abliterated-UD-Q4_K_XL.gguf")
        cli("setup", "--yes", "--name", name, "--model", model, *settings, machine=linux())
    shown = screen("status", machine=linux())
    assert max(map(len, shown.splitlines())) < 80
    assert shown == snapshot("""\
  Profile           Model             State    Port            Memory  Disk
  a-profile-with-a-very-long-name
                    Qwen3.6-35B-A3B-  stopped  localhost:8080          2.53 MiB
                    Instruct-
                    abliterated-
                    UD-Q4_K_XL.gguf
  b                 Qwen3.6-35B-A3B-  stopped  8080                    2.53 MiB
                    Instruct-
                    abliterated-
                    UD-Q4_K_XL.gguf
""")


def test_a_profile_on_the_network_has_its_address_for_other_devices(cli):
    cli("setup", "--yes", "--set=server.host=192.0.2.7", machine=linux())
    result = cli("status", machine=linux())
    assert (result["network_url"], result.causes) == ("http://192.0.2.7:8080", ["on_network"])


def log_a_request(home, tps, context):
    lines = [
        "processing task",
        f"eval time = 1000.00 ms / 50 tokens (20.00 ms per token, {tps} tokens per second)",
        f"stop processing: n_tokens = {context}, truncated = 0",
    ]
    with (home / "logs/default.log").open("a") as log:
        log.writelines(f"slot      release: id  0 | task 1 | {line}\n" for line in lines)


@posix
def test_a_server_far_slower_than_when_validated_is_named_unless_its_context_explains_it(installed, cli, home):
    validated = installed().check("engine-decode")["measured"]["tokens_per_second"]
    cli("start", "--detach")
    for share, context, causes in [(0.6, 100, []), (0.2, 100, ["slow_server"]), (0.2, 32000, [])]:
        log_a_request(home, round(share * validated, 2), context)
        result = cli("status", "default")
        assert (result["activity"]["context_used"], result.causes) == (context, causes)


@posix
def test_watch_redraws_a_terminal_until_ctrl_c(installed, cli, home):
    from terminal import Session

    installed()
    session = Session(command("status", "--watch"))
    session.wait_for("stopped", until_quiet=False)
    cli("start", "--detach")
    log_a_request(home, 75.0, 1234)
    session.wait_for("default: idle; last request: decode 75.0 tokens/s, context 1,234", until_quiet=False)
    assert session.text.count("Profile") == 1 and "stopped" not in session.text
    session.child.sendintr()
    assert session.end() == 0 and "Interrupted" not in session.text


@posix
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_watch_writes_to_a_pipe_until_its_reader_leaves(cli, form):
    cli("setup", "--yes", machine=linux())
    with subprocess.Popen(command("status", "--watch", *form), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        lines = [watch.stdout.readline() for _ in range(2 if form else 3)]
        watch.stdout.close()
        assert (watch.stderr.read(), watch.wait()) == (b"", 0)
    if form:
        assert [json.loads(line)["activity"] for line in lines] == [None, None]
    else:
        assert b"stopped" in lines[2] and b"\x1b" not in b"".join(lines)


@posix
def test_a_reader_that_leaves_early_is_no_error(installed):
    installed()
    child = subprocess.Popen(command("status"), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    child.stdout.close()
    assert (child.stderr.read(), child.wait()) == (b"", 0)
