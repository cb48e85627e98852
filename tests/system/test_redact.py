"""No key reaches the terminal, the JSON or a report, not even its first letters. No other text is starred out."""

from pathlib import Path

import pytest

import generated
from fakes import installs
from pinwright.system import programs, redact
from pinwright.tables import shipped
from support import editing, linux, posix, run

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
    result = run("validate", *request, "--junit", "r.xml", env={"HF_TOKEN": KEY, "STRATA_API_KEY": KEY[::-1]}, code=1)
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


def test_every_engines_key_and_every_token_is_a_secret_setting():
    keys = [shipped.load(folder).key_variable for folder in shipped.folders()]
    assert all(map(redact.is_secret, [*keys, *programs.HUB_TOKENS, *programs.GITHUB_TOKENS]))


def test_words_that_only_look_like_secrets_stay(cli):
    words = ["--alias", "my password manager", "--reasoning-budget-message", "the secret ingredient"]
    given = [f"--set=extra.args={words}", "--set=extra.env.MY_TOKEN=--ctx-size", "--set=server.api_key=auto"]
    planned = cli("plan", *given, machine=linux(), env={"SORT_KEY": "llama.cpp"})
    assert planned["args"][-4:] == words and "--ctx-size" in planned["args"]
    assert planned["engine"]["name"] == "llama.cpp"


def test_the_credentials_of_an_address_are_masked(cli):
    address = f"http://{KEY}@127.0.0.1:9/releases?private_token={KEY[::-1]}"
    planned = cli("plan", f"--set=engine.releases_url={address}", machine=linux())
    assert planned["settings"]["engine.releases_url"]["value"] == "http://********@127.0.0.1:9/releases?********"


def test_a_hand_edit_shows_only_a_harmless_variables_value(cli, home):
    cli("setup", "--yes", machine=linux())
    with editing(home) as config:
        config["env"] |= {"PGPASSWD": KEY, "OMP_NUM_THREADS": "4"}
    edits = {edit["item"]: edit["after"] for edit in cli("status", machine=linux())["hand_edits"]}
    assert edits == {"env.PGPASSWD": "********", "env.OMP_NUM_THREADS": "4"}


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (f"/t/{KEY}/releases", "********/releases"),
        (f"/{KEY}/repos/ggml-org/llama.cpp/releases/", "********/repos/ggml-org/llama.cpp/releases/"),
        (f"/releases/{KEY}", "********"),
        ("/api/v3/repos/ggml-org/llama.cpp/releases", "127.0.0.1:9/api/v3/repos/ggml-org/llama.cpp/releases"),
    ],
)
def test_a_mirror_is_shown_only_if_its_path_is_githubs_own(path, shown):
    address = f"http://127.0.0.1:9{path}"
    redact.remember_named({"engine": {"releases_url": address}})
    assert redact.mask(address) == f"http://{shown}"


@pytest.mark.parametrize("text", [False, True])
def test_no_report_shows_the_value_of_an_unknown_variable(cli, home, text):
    given = ["--engine", "strata", f"--set=extra.env.DB_PASS={KEY}", "--set=extra.env.OMP_PLACES=threads"]
    results = [cli("setup", "--yes", *given, machine=linux(128, 24), text=text)]
    with editing(home) as config:
        config["mcp_servers"] = {"notes": {"headers": {"X-Login": KEY}}}
    for words in (["plan", "--verbose"], ["setup", "--yes", f"--set=extra.env.DB_PASS={KEY}2"], ["status"]):
        results.append(cli(*words, machine=linux(128, 24), text=text))
    results += [cli("rollback", text=text), cli("doctor", text=text)]
    shown = "".join(result.out + result.err for result in results)
    assert KEY not in shown and "DB_PASS" in shown and "threads" in shown
