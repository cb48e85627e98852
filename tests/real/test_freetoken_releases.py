"""Our FreeToken flags against each real release's argument definitions."""

import argparse
import ast
import itertools
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from generated import TINY_MOE
from pinwright.engines.freetoken.catalogue import TEMPLATE
from support import WSL, linux

pytestmark = [pytest.mark.real, pytest.mark.slow]


def real_parser(release, folder):
    """Rebuilt from the wheel's own add_argument calls, since importing them needs torch."""
    platform = ["--python-version", "3.11", "--platform", "manylinux_2_27_x86_64", "--only-binary", ":all:"]
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", *platform, "-d", folder, f"freetoken=={release}"]
    subprocess.run(pip, check=True)
    source = zipfile.ZipFile(next(folder.glob("*.whl"))).read("freetoken/server/args.py")
    parser, takes = argparse.ArgumentParser(allow_abbrev=False, add_help=False), {}
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument":
            names, given = [name.value for name in call.args], {keyword.arg: keyword.value for keyword in call.keywords}
            switch = str(getattr(given.get("action"), "value", "")).startswith("store_")
            options = (
                {"action": "store_true"}
                if switch
                else {"type": {"int": int, "float": float}.get(getattr(given.get("type"), "id", ""), str)}
            )
            if isinstance(given.get("choices"), ast.List | ast.Tuple) and all(
                isinstance(item, ast.Constant) for item in given["choices"].elts
            ):
                options["choices"] = ast.literal_eval(given["choices"])
            parser.add_argument(*names, **options)
            takes |= dict.fromkeys(names, not switch)
    return parser, takes


@pytest.mark.parametrize("release", TEMPLATE.releases)
def test_every_flag_against_the_release(cli, release, tmp_path):
    parser, takes = real_parser(release, tmp_path / "wheel")
    assert {name: bool(form.values) for name in TEMPLATE.forms if (form := TEMPLATE.form(name, release))} == takes
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text(json.dumps(TINY_MOE))
    extras = ["server.port=2000", "memory.vram_limit_gib=20", "extra.args=--nvfp4-backend flashinfer"]
    extras += ["memory.pin_limit_gib=0.004", "memory.cpu_layers=2", "extra.args=--moe-backend cpu"] * (
        release != "0.1.2"
    )
    for machine, model, extra in itertools.product((linux(128, 24, 24), WSL), ("tiny", "openai/gpt-oss-20b"), extras):
        options = ["--engine", "freetoken", "--model", model, "--set", f"engine.version={release}", "--set", extra]
        args = cli("plan", *options, machine=machine)["args"]
        assert parser.parse_known_args(args)[1] == []
        assert release == "0.1.2" or not {"--moe-backend", "--nvfp4-backend"} & set(args)
