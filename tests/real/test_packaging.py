"""Pinwright as others install it, away from the checkout."""

import json
import subprocess
import sys

import pytest

from support import TESTS

pytestmark = pytest.mark.tools


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_reaches_a_verified_decode(build, tmp_path, kind):
    build("9222")
    source = f"git+{TESTS.parent.as_uri()}"
    if kind == "wheel":
        subprocess.run(["uv", "build", "-q", "--wheel", "-o", tmp_path, TESTS.parent], check=True)
        source = next(tmp_path.glob("*.whl"))
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", "env", source], check=True)
    request = ["--context", "256", "--set", "engine.version=9222", "--set", "engine.backend=cpu"]
    said = subprocess.run(
        ["env/bin/pinwright", "setup", "--yes", "--json", *request], stdout=subprocess.PIPE, check=True
    )
    assert json.loads(said.stdout)["verdict"] == "passed"
