"""Pinwright as others install it, away from the checkout."""

import os
import subprocess
import sys

import pytest

from support import TESTS, free_port, processes_of, wait_until

pytestmark = pytest.mark.tools
CLIENT = """import os, openai
question = [{"role": "user", "content": "What is the capital of France?"}]
reply = openai.chat.completions.create(model=os.environ["OPENAI_MODEL"], messages=question, max_tokens=9, temperature=0)
print(reply.choices[0].message.content)"""


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_reaches_a_clients_answer(current, home, tmp_path, kind):
    source = f"git+{TESTS.parent.as_uri()}"
    if kind == "wheel":
        subprocess.run(["uv", "build", "-q", "--wheel", "-o", tmp_path, TESTS.parent], check=True)
        source = next(tmp_path.glob("*.whl"))
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", "env", source, "openai"], check=True)
    python, pinwright = os.path.abspath("env/bin/python"), os.path.abspath("env/bin/pinwright")

    def said(*words):
        return subprocess.run([pinwright, *words], stdout=subprocess.PIPE, check=True, text=True).stdout

    assert "Verdict: passed" in said("setup", "--yes", f"--set=server.port={free_port()}")
    said("start", "--detach")
    try:
        assert "Paris" in said("connect", "openai", "--run", "--", python, "-c", CLIENT).splitlines()[-1]
    finally:
        said("stop")
    wait_until(lambda: not processes_of(home), 10)


@pytest.mark.parametrize("python", ["3.12", "3.14"])
@pytest.mark.parametrize("system", ["apple-darwin", "pc-windows-msvc", "manylinux_2_28"])
@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_the_dependencies_have_wheels_wherever_upstream_has_a_build(processor, system, python):
    target = ["--python-platform", f"{processor}-{system}", "--python-version", python]
    argv = ["uv", "pip", "compile", "-q", "--only-binary", ":all:", *target, TESTS.parent / "pyproject.toml"]
    done = subprocess.run(argv, env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.3"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
