"""No key reaches the terminal, the JSON or a report, not even its first letters."""

from pathlib import Path

import pytest

import generated
from fakes import installs
from support import linux, posix, run

KEY = "Zq8v7Lm2Xp4Rt9Kw3Ny6"


@pytest.mark.parametrize(
    "words",
    [
        ["--set", f'extra.args=["--api-key {KEY}"]'],
        ["--set", f'extra.args=["--top-k", "1", "--hf-token {KEY}"]'],
        ["--set", f'extra.args=["--api-key={KEY}"]'],
        ["--set", f"extra.args=-hft {KEY}"],
        ["--set", f"server.api_key:{KEY}"],
        ["--set", f"server.api_key {KEY}"],
        ["--set", "server.api_key", KEY],
        ["--set", f"server.apikey={KEY}"],
        ["--set", f"extra.env.MY_TOKEN:{KEY}"],
        ["--set", f"extra.env.PROXY=http://me:{KEY}@proxy.invalid"],
        ["--from", "r.toml"],
    ],
)
@pytest.mark.parametrize("text", [False, True])
def test_a_key_is_masked_however_it_is_typed(cli, words, text):
    Path("r.toml").write_text(f'extra.args = ["--api-key {KEY}"]')
    results = [
        cli(*name, *words, machine=linux(), code=None, text=text)
        for name in (["plan"], ["validate", "--junit", "r.xml"])
    ]
    assert KEY[:4] not in "".join(result.out + result.err for result in results) + Path("r.xml").read_text()


@posix
def test_what_an_engine_prints_is_masked_before_it_is_cut():
    request = [
        "--model",
        generated.write_gguf("m.gguf"),
        "--set",
        f"engine.path={installs.llama('bin', behaviour='crash')}",
    ]
    result = run("validate", *request, "--junit", "r.xml", env={"HF_TOKEN": KEY, "OTHER_KEY": KEY[::-1]}, code=1)
    shown = result.out + result.err + Path("r.xml").read_text()
    assert "fell over" in shown and KEY[:4] not in shown and KEY[::-1][:4] not in shown


@pytest.mark.parametrize(
    "line",
    [
        f"HF_TOKEN={KEY} ft serve: CUDA error: out of memory",
        f'CUDA error: out of memory {{"api_key": "{KEY}"}}',
        f"CUDA error: out of memory, LLAMA_API_KEY: {KEY}",
        f"CUDA error: out of memory, fetching with hf_{KEY}",
        f"CUDA error: out of memory, x-api-key: {KEY}",
        *(f"--api-key {KEY} {'x' * gap} CUDA error: out of memory" for gap in (215, 225)),
        f"CUDA error: out of memory {'x' * 355} --api-key {KEY}",
    ],
)
def test_evidence_holds_no_key(cli, line):
    Path("log").write_text(line)
    said = cli("explain", "log", machine=linux(64, 24)).said
    assert "out of memory" in said and KEY[:3] not in said and KEY[-3:] not in said
