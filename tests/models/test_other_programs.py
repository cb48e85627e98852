"""Models that other programs have downloaded."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import generated
from pinwright.engines.llamacpp.models import other_programs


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
