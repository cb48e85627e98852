"""A new user's first steps, from a wheel, in a real terminal. TEST_PICTURE names a file for the README's picture."""

import html
import os
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

import generated
from support import TESTS, free_port, processes_of, wait_until
from terminal import COLUMNS, Session

pytestmark = pytest.mark.tools
COLOURS = {"green": "#7ec07e", "cyan": "#6cc5d8", "brown": "#e0b457", "red": "#e06c6c", "default": "#ddd"}


def test_from_setup_to_a_chat_a_change_and_a_report(current, home, tmp_path):
    subprocess.run(["uv", "build", "-q", "--wheel", "-o", tmp_path, TESTS.parent], check=True)
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", "env", next(tmp_path.glob("*.whl"))], check=True)
    (tmp_path / "pinwright").symlink_to(home)
    with (tmp_path / "system.toml").open("a") as system:
        system.write(f'\nengine.backend = "cpu"\nengine.source = "debian"\nserver.port = {free_port()}')
    path = f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
    env, shown = {"PATH": path, "PINWRIGHT_HOME": "", "XDG_DATA_HOME": str(tmp_path)}, []

    def typed(line):
        return Session(["sh", "-c", f"echo '$ {line}'; exec {line}"], env)

    def finished(session, *expected):
        assert session.end() == 0 and all(words in session.text for words in expected), session.text
        shown.append(session.screen)

    setup = typed("pinwright setup")
    setup.answer("Which engine")
    setup.answer("What is it for")
    setup.wait_for("Which model")
    while "> smollm2" not in setup.text:  # the recommendation depends on the machine
        setup.child.send("\x1b[A")
        setup.wait_for(">")
    setup.answer("> smollm2")
    for question in ("How much context", "Go ahead", "Benchmark a few", "at each login"):
        setup.answer(question)
    finished(setup, "passed    config", "Verdict: passed", "  pinwright chat")

    # Each further step fits on the screen, so its command is still there when it ends.
    finished(typed("pinwright setup --set sampling.temperature=0"), "$ pinwright", "+ --temp 0.0", "Verdict: passed")
    chat = typed("pinwright chat")
    chat.answer("Ctrl-D leaves", "What is the capital of France?\r")
    chat.answer("tokens/s", "And of Italy?\r")
    chat.wait_for("tokens/s", 2)
    chat.child.sendeof()
    finished(chat, "Paris", "Rome")
    generated.write_lora("style.gguf")
    finished(typed("pinwright setup --set model.lora+=style.gguf"), "$ pinwright", "+ --lora", "Verdict: passed")
    finished(typed("pinwright setup --set extra.args+=--metrics"), "$ pinwright", "+ --metrics", "Verdict: passed")
    finished(typed("pinwright doctor"), "$ pinwright", "--temp 0.0", "style.gguf", "--metrics")
    wait_until(lambda: not processes_of(""), 10)
    if picture := os.environ.get("TEST_PICTURE"):
        Path(picture).write_text(as_svg(shown[:3]), encoding="utf-8")


def as_svg(screens):
    lines = []
    for screen in screens:
        last = max(number for number, line in enumerate(screen.display) if line.strip())
        lines += [[screen.buffer[row][column] for column in range(COLUMNS)] for row in range(last + 1)] + [[]]
    texts = []
    for number, line in enumerate(lines):
        spans = ""
        for (colour, is_bold), cells in groupby(line, key=lambda cell: (cell.fg, cell.bold)):
            text, weight = html.escape("".join(cell.data for cell in cells)), ' font-weight="bold"' if is_bold else ""
            spans += f'<tspan fill="{COLOURS.get(colour, "#e0b457")}"{weight}>{text}</tspan>'
        texts.append(f'<text x="12" y="{24 + 17 * number}" xml:space="preserve">{spans}</text>')
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{17 * len(lines) + 8}" font-size="14" '
        'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace">',
        '<rect width="100%" height="100%" rx="6" fill="#1b1d21"/>', *texts, "</svg>\n",
    ])  # fmt: skip
