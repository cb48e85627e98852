import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

import generated
import printed_commands
from fakes import installs
from fakes.hub import Hub
from pinwright.system import redact
from pinwright.ui.terminal import Terminal
from support import free_port, kill_processes_of, run
from widths import overflowing_lines

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=20_000)
settings.load_profile("seeded")
VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:]+Z": "TIME",
    r"kept-\d+-\d+": "kept-TIME",
    r"process \d+": "process PID",
    r"(127\.0\.0\.1:|port )\d{5}": r"\1PORT",
    r"in [\d.]+ s": "in 0.0 s",
    r"pinwright-default-\w{8}": "pinwright-default-DIGEST",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets a home, a working folder and an environment of its own."""
    for name in list(os.environ):
        if name.startswith(("PINWRIGHT_", "LLAMA_", "STRATA_", "FREETOKEN_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PINWRIGHT_RAM_GBPS", "off")  # a measured bandwidth would make the estimates vary
    monkeypatch.setenv("PINWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PINWRIGHT_SYSTEM_FILE", str(tmp_path / "system.toml"))
    monkeypatch.setenv("STRATA_COMPONENTS_DIR", str(tmp_path / "components"))
    # No test may reach a real release host. Nothing listens on this port.
    (tmp_path / "system.toml").write_text('engine.releases_url = "http://127.0.0.1:9/releases"')
    monkeypatch.setenv("STRATA_UPDATE_FEED", "http://127.0.0.1:9/feed")
    for variable in ("HF_HOME", "OLLAMA_MODELS", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / variable.lower()))
    for variable in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
    for name in ("fsync", "sync"):  # no test cuts the power, and waiting for the disk took a tenth of their time
        monkeypatch.setattr(os, name, lambda *_: None, raising=False)
    monkeypatch.setattr(redact, "_known", set())
    return tmp_path / "home"


@pytest.fixture
def cli(tmp_path):
    """Like `run`. `machine` is written to a file, which takes the place of detection."""

    def run_on(*args, machine=None, **options):
        if machine:
            (tmp_path / "machine.json").write_text(json.dumps(machine))
        return run(*args, *(["--machine", "machine.json"] if machine else []), **options)

    return run_on


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
        yield server


@pytest.fixture
def corpus():
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the outside corpus is not beside this checkout")
    return folder


@pytest.fixture
def screen(cli, home, tmp_path, monkeypatch):
    """What a command shows on an 80-column terminal, with what differs between runs replaced by names.

    When the test has ended, each command that its screens printed is run.
    """
    if os.name == "nt":
        pytest.skip("the transcripts have POSIX paths")
    original = Terminal.__init__
    printed = []

    def narrow(terminal, *args, **options):
        original(terminal, *args, **options)
        terminal.width, terminal.invocation = 79, "pinwright"

    def shown(*args, **options):
        with monkeypatch.context() as patch:
            patch.setattr(Terminal, "__init__", narrow)
            patch.setattr(redact, "mask", lambda text, mask=redact.mask: steady(mask(text)))
            text = steady(cli(*args, text=True, **options).screen).strip("\n") + "\n"
        assert args[0] == "schema" or not overflowing_lines(text), text
        meant = printed_commands.profile_meant_by(args, home)
        printed.extend((words, meant) for words in printed_commands.in_screen(text) if (words, meant) not in printed)
        return text

    def steady(text):
        for pattern, name in VARYING.items():
            text = re.sub(pattern, name, text.replace(f"{tmp_path}/", ""))
        return text

    yield shown
    try:
        for words, meant in printed:
            printed_commands.follow(words, meant, home)
    finally:
        kill_processes_of(home)


@pytest.fixture
def installed(cli, home):
    """Gives a function that sets up a profile on a fake llama-server."""
    if os.name == "nt":
        pytest.skip("the fake server is a POSIX script")

    def install(name="default", *settings, behaviour=""):
        given = [f"engine.path={installs.llama('bin', '11669', behaviour)}", "engine.backend=cpu", *settings]
        options = [f"--set={each}" for each in (f"server.port={free_port()}", *given)]
        return cli("setup", "--yes", "--name", name, "--model", generated.write_gguf("m.gguf"), *options)

    yield install
    kill_processes_of(home)
