"""A bare program is the one that the file's environment or PATH gives, and never one that Pinwright installs."""

import os
from pathlib import Path

import pytest

from pinwright.adopt import launch_files
from pinwright.errors import BadInput
from support import posix

pytestmark = posix


def read(name, text):
    (found,) = launch_files.read(text, Path(name).resolve())
    return found


@pytest.mark.parametrize(
    ("name", "text", "program"),
    [
        ("a.sh", "source .venv/bin/activate; ft serve", ".venv/bin/ft"),
        ("a.sh", "cd a\n. env/bin/activate\ncd /tmp\nnohup ft serve", "a/env/bin/ft"),
        ("a.sh", "bash -c 'source \"/my env/bin/activate\" && ft serve'", "/my env/bin/ft"),
        ("a.sh", "source /c/etc/profile.d/conda.sh\nconda activate mine\nft serve", "/c/envs/mine/bin/ft"),
        ("a.sh", 'eval "$(conda shell.bash hook)"\nconda activate mine\nft serve', "/c/envs/mine/bin/ft"),
        ("a.sh", "conda activate /opt/e\nft serve", "/opt/e/bin/ft"),
        ("a.sh", "source /c/bin/activate mine\nft serve", "/c/envs/mine/bin/ft"),
        ("a.sh", "conda run --no-capture-output -n mine ft serve", "/c/envs/mine/bin/ft"),
        ("a.sh", "cd /srv\nuv run ft serve", "/srv/.venv/bin/ft"),
        ("a.sh", "uv run --project /p --no-sync ft serve", "/p/.venv/bin/ft"),
        ("a.sh", "export PATH=/cuda/bin:$PWD/own:$PATH\nft serve", "own/ft"),
        ("a.sh", "PATH=own:$PATH\nllama-server", "own/llama-server"),
        ("a.sh", "source own/activate\nllama-server", "own/llama-server"),
        ("a.bat", "call .venv\\Scripts\\activate.bat\nft serve", ".venv/Scripts/ft.exe"),
        ("a.bat", "call D:\\e\\Scripts\\activate\nft serve", "D:\\e\\Scripts\\ft.exe"),
        ("a.ps1", "& .\\.venv\\Scripts\\Activate.ps1\nft serve", ".venv/Scripts/ft.exe"),
    ],
)
def test_the_program_is_the_files_own(name, text, program, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    for path in map(Path, ("own/ft", "own/llama-server", ".conda/environments.txt")):
        path.parent.mkdir(exist_ok=True)
        path.write_text("/c\n/c/envs/mine\n")
    assert read(name, text).config["exe"] == (program if ":" in program else os.path.abspath(program))


@pytest.mark.parametrize("text", ["conda activate gone\nft serve", "uv run --with freetoken ft serve"])
def test_an_environment_that_cannot_be_found_is_refused(text):
    with pytest.raises(BadInput) as error:
        read("a.sh", text)
    assert error.value.cause == "needs_shell"


def test_a_program_that_is_in_no_added_folder_stays_bare_and_that_is_said():
    found = read("a.sh", "source .venv/bin/activate\nexport PATH=/gone/bin:$PATH\nllama-server-mine")
    assert found.config["exe"] == "llama-server-mine"
    assert "none of the folders that the file puts on PATH" in found.notes[-1]
