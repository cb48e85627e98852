"""A real checkout of Strata, which TEST_STRATA names. It is only read, and nothing in it is run."""

import os
import re
from pathlib import Path

import pytest

from pinwright.engines.strata import layouts
from support import WSL, linux

CHECKOUT = Path(os.environ.get("TEST_STRATA", "")).resolve()
pytestmark = pytest.mark.skipif(not os.environ.get("TEST_STRATA"), reason="TEST_STRATA names no checkout of Strata")


def test_its_layout_and_version_are_recognised():
    install = layouts.install_at(CHECKOUT)
    assert install.root == CHECKOUT and install.server[1].is_file() and install.control_version


def test_its_setup_and_server_take_the_options_that_pinwright_gives_them():
    install = layouts.install_at(CHECKOUT)
    setup, server = (path.read_text(encoding="utf-8") for path in (install.base / "setup.py", install.server[1]))
    given = "yes no-start no-browser family model context vision data-dir gpu gpus cuda low-ram update"
    assert not [option for option in given.split() if f'"--{option}"' not in setup]
    assert not [option for option in ("engine", "config", "port") if f'"--{option}"' not in server]


@pytest.mark.parametrize("machine", [WSL, linux(128, 24), linux(32, 16)])
@pytest.mark.parametrize("model", ["qwen", "unsloth"])
def test_its_engine_parses_every_flag_that_a_plan_writes(cli, machine, model):
    parser = next(CHECKOUT.glob("**/src/program/generate.cpp")).read_text(encoding="utf-8")
    version = layouts.install_at(CHECKOUT).control_version
    planned = cli("plan", "--engine=strata", "--model", model, f"--set=engine.version={version}", machine=machine)
    assert set(re.findall(r"--[\w-]+", planned.flags)) <= set(re.findall(r'"(--[\w-]+)"', parser))
