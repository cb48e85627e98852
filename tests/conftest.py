import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

from fakes.hub import Hub
from pinwright import secrets
from support import run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=20_000)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets a home, a working folder and an environment of its own."""
    for name in list(os.environ):
        if name.startswith(("PINWRIGHT_", "LLAMA_", "STRATA_", "FREETOKEN_")):
            monkeypatch.delenv(name)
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
    monkeypatch.setattr(secrets, "_known", set())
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
