from pathlib import Path

import pytest

from pinwright.adopt import launch_files
from pinwright.errors import BadInput


def read(text, name="run"):
    (found,) = launch_files.read(text, Path(name))
    return found.config


@pytest.mark.parametrize(
    "text",
    [
        "llama-server -m 'a b.gguf' -c 8",
        '#!/bin/sh\r\n# old\r\nexec ./llama-server \\\r\n -m "a b.gguf" \\ \r\n -c 8 "$@" # note\r\n',
        "$ nohup llama-server -m a\\ b.gguf -c 8 > log 2>&1 &",
        "screen -dmS llama-server sudo -n llama-server -m 'a b.gguf' -c 8",
        "echo $HOME; llama-server -m 'a b.gguf' -c 8 | tee log",
        '@echo off\r\nrem x\r\n"C:\\Program Files\\llama-server.exe" -m "a b.gguf" ^\r\n -c 8 %*\r\npause',
        '.\\llama-server.exe `\n -m "a b.gguf" `\n -c 8',
    ],
)
def test_scripts_as_people_write_them(text):
    assert read(text)["args"] == ["-m", "a b.gguf", "-c", "8"]


def test_variables_and_folder_are_kept():
    config = read("cd /srv && export A=1\nB='x y' env C= llama-server -ot 'exps|$=CPU' --alias a#b")
    assert config == {
        "exe": "llama-server",
        "args": ["-ot", "exps|$=CPU", "--alias", "a#b"],
        "env": {"A": "1", "B": "x y", "C": ""},
        "cwd": "/srv",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("llama-server -m $MODEL", "needs_shell"),
        ('llama-server -m "$(ls)"', "needs_shell"),
        ("llama-server -t `cores`", "needs_shell"),
        ("llama-server -m *.gguf", "needs_shell"),
        ('cd "$DIR"\nllama-server', "needs_shell"),
        ("llama-server.exe -m %MODEL%", "needs_shell"),
        ("if [ -f x ]; then\nllama-server\nfi", "needs_shell"),
        ("llama-server -m 'a", "broken_file"),
        ("llama-server –m a", "broken_file"),
        ("llama-server\nllama-server", "no_command"),
        ("ft shell", "no_command"),
    ],
)
def test_what_cannot_be_read_is_refused(text, cause):
    with pytest.raises(BadInput) as error:
        read(text)
    assert error.value.cause == cause
