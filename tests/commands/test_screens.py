"""What holds for every screen. The `screen` fixture checks the width of each transcript."""

import subprocess
import sys
from pathlib import Path

import pytest

from pinwright.cli import NAMES
from support import command, posix, run_process
from widths import overflowing_lines

LONG_NAME = "a-profile-for-reviewing-pull-requests-on-the-laptop-when-it-is-offline"


def test_only_commands_and_single_words_may_overflow():
    sentence = "word " * 16 + "x"
    allowed = [sentence[:80], f"  pinwright setup {sentence}", "  /" + "p" * 90]
    assert overflowing_lines("\n".join([*allowed, sentence])) == [sentence]


@pytest.mark.parametrize("name", NAMES)
def test_the_help_fits(cli, name):
    assert not [line for line in cli(name, "--help", text=True).out.splitlines() if len(line) > 80]


def test_screens_fit_with_a_long_name(screen, installed):
    installed(LONG_NAME)
    for words in ("setup --yes --name", "validate --name", "stop", "logs"):
        assert LONG_NAME in screen(*words.split(), LONG_NAME)
    assert LONG_NAME in screen("doctor")


@posix
def test_the_command_for_the_other_machine_holds_nothing_of_this_one(installed):
    installed()
    shown = subprocess.run(command("export", "default", "out"), capture_output=True, text=True, check=True).stdout
    assert shown.endswith("On the other machine:\n  pinwright setup --from out/pinwright.toml\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the locale decide on file names")
@pytest.mark.parametrize("words", [["--name", "café"], ["--from", "name.toml"], ["--from", "model.toml"]])
def test_a_name_that_the_locale_cannot_spell_is_refused_with_the_remedy(words):
    Path("name.toml").write_text('name = "café"', encoding="utf-8")
    Path("model.toml").write_text('model.chat_template = "café.jinja"\nmodel.id = "./café.gguf"', encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "LC_ALL=C.UTF-8" in run_process("setup", "--yes", *words, code=2, env=ascii_only).err
