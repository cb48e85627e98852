"""Models that other programs have downloaded."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

import generated
from pinwright.engines.llamacpp.models import other_programs
from pinwright.machine import stored
from pinwright.pipeline.plan import standing_plan
from pinwright.profiles.profile import Profile
from support import linux


def test_a_folder_that_was_moved_in_ollamas_app_is_found(monkeypatch, tmp_path):
    monkeypatch.delenv("OLLAMA_MODELS")
    for folder in ("moved/blobs", "moved/manifests/host/library/tiny", "localappdata/Ollama"):
        Path(folder).mkdir(parents=True)
    shutil.move(generated.write_gguf("m.gguf"), "moved/blobs/sha256-0")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:0"}
    Path("moved/manifests/host/library/tiny/latest").write_text(json.dumps({"layers": [layer]}))
    with contextlib.closing(sqlite3.connect("localappdata/Ollama/db.sqlite")) as settings, settings:
        settings.execute("CREATE TABLE settings (models TEXT)")
        settings.execute("INSERT INTO settings VALUES (?)", [str(tmp_path / "moved")])
    assert "ollama:tiny:latest" in other_programs.ollama_models()


def stored_in_ollama(**layers):
    store = Path(os.environ["OLLAMA_MODELS"])
    (store / "blobs").mkdir(parents=True)
    (store / "manifests/host/library/tiny").mkdir(parents=True)
    shutil.move(generated.write_gguf("m.gguf"), store / "blobs/sha256-model")
    for kind, text in layers.items():
        (store / f"blobs/sha256-{kind}").write_text(text)
    listed = [{"mediaType": f"application/vnd.ollama.image.{k}", "digest": f"sha256:{k}"} for k in ("model", *layers)]
    (store / "manifests/host/library/tiny/latest").write_text(json.dumps({"layers": listed}))


def test_an_ollama_models_parameters_are_taken_or_named(cli):
    parameters = {"temperature": 0.3, "top_k": 7, "repeat_penalty": 1.2, "num_ctx": 1024, "stop": ["x"], "num_gpu": 3}
    stored_in_ollama(params=json.dumps(parameters), system="You are a pirate.", license="MIT")
    result = cli("plan", "--model", "ollama:tiny", "--set=sampling.top_k=9", machine=linux())
    for flag in ("--temp 0.3", "--top-k 9", "--repeat-penalty 1.2", "--ctx-size 1024"):
        assert flag in result.flags
    assert "--top-k 7" not in result.flags
    assert "not taken over: the parameter stop, the parameter num_gpu." in result.said
    assert "--ctx-size 512" in cli("plan", "--model", "ollama:tiny", "--context", "512", machine=linux()).flags


def test_damaged_ollama_parameters_are_named(cli):
    stored_in_ollama(params="[")
    assert "the parameters, which cannot be read" in cli("plan", "--model", "ollama:tiny", machine=linux()).said


def test_an_ollama_models_system_prompt_is_the_default_of_chat(cli):
    stored_in_ollama(system="You are a pirate.")
    cli("setup", "--yes", "--model", "ollama:tiny", machine=linux())
    plan = standing_plan(stored.load(Path("machine.json")), Profile("default"))
    assert plan.settings["chat.system"] == "You are a pirate."


@pytest.mark.parametrize("written", ['"""Say "arr"\r\nFROM here"""', '"""\nSay "arr"\nFROM here\n"""'])
def test_a_modelfiles_system_prompt_is_saved_with_the_profile(cli, written):
    Path("Modelfile").write_text(f"FROM {generated.write_gguf('m.gguf')}\nSYSTEM {written}\n", newline="")
    assert "not_taken_over" not in cli("adopt", "Modelfile", machine=linux()).causes
    assert Profile("default").values("pinwright.toml")["chat.system"] == 'Say "arr"\nFROM here'
