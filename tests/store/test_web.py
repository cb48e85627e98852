"""What stops a first run on somebody else's machine: proxies, tokens, certificates, Pythons and slow starts."""

import os
import shlex
import sys
from pathlib import Path

import platformdirs
import pytest

import generated
from fakes import installs, socks
from fakes.hub import COMMIT
from fakes.web import serving
from pinwright.engines import registry
from pinwright.errors import Failed
from pinwright.store import web
from pinwright.system import home as homes
from pinwright.system.progress import Progress
from support import command, free_port, posix, run

PLAN = ("plan", "--model", "acme/m:Q8_0", "--set=engine.version=9222")


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "HF_TOKEN":
            monkeypatch.delenv(name)
    web._client.cache_clear()
    yield
    web._client.cache_clear()


@pytest.fixture
def model(hub):
    data = generated.write_gguf("m.gguf").read_bytes()
    hub.repos["acme/m"] = {"m-Q8_0.gguf": data}
    return web.Source(f"{hub.url}/acme/m/resolve/{COMMIT}/m-Q8_0.gguf", "m-Q8_0.gguf", len(data))


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_the_hub_and_the_downloader_work_with_a_socks_proxy(hub, model, monkeypatch, scheme, no_proxy):
    with socks.proxy(hub.server_port) as (address, connections):
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{address}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        assert run(*PLAN)["args"][1].endswith("m-Q8_0.gguf") and bool(connections) != bool(no_proxy)
        connections.clear()
        web.download(model, Path("got"), Progress())
        assert Path("got").read_bytes() == Path("m.gguf").read_bytes() and bool(connections) != bool(no_proxy)


@pytest.mark.parametrize(
    ("name", "value"), [("ALL_PROXY", "socks4://me:hunter2@127.0.0.1:9"), ("SSL_CERT_FILE", "absent.pem")]
)
def test_a_variable_that_cannot_be_used_is_named(model, name, value):
    result = run(*PLAN, env={name: value}, code=2)
    assert name in result.said and "hunter2" not in result.out + result.err


@posix
def test_an_expired_token_does_not_stop_a_public_download(model):
    request = ["--model", "acme/m:Q8_0", f"--set=engine.path={installs.llama('bin')}"]
    path = run("setup", "--yes", *request, env={"HF_TOKEN": "hf_expired"})["args"][1]
    assert Path(path).read_bytes() == Path("m.gguf").read_bytes()


def test_a_private_model_needs_a_valid_token_and_an_expired_one_is_blamed(hub, model):
    hub.private.add("acme/m")
    run(*PLAN, env={"HF_TOKEN": hub.token})
    assert "expired" in run(*PLAN, env={"HF_TOKEN": "hf_old"}, code=1).said


def test_a_404_is_not_retried_or_blamed_on_the_network(tmp_path, monkeypatch):
    monkeypatch.setattr(web.time, "sleep", lambda _: pytest.fail("it waited to try again"))
    with serving(tmp_path) as url, pytest.raises(Failed, match=r"does not have a\.zip \(HTTP 404\)") as raised:
        web.download(web.Source(f"{url}/a.zip", "a.zip"), Path("got"), Progress())
    assert "network" not in raised.value.findings[0].remedy


def test_a_download_starts_afresh_where_the_server_ignores_the_range(hub, model):
    hub.ranges = False
    whole = Path("m.gguf").read_bytes()
    Path("got").write_bytes(whole[:1000])
    web.download(model, Path("got"), Progress())
    assert Path("got").read_bytes() == whole
    assert web.read_range(model, 10, 20) == whole[10:30]


@pytest.mark.parametrize("piece", [1, 2])
def test_a_piece_of_a_gguf_is_said_to_need_joining(cli, piece):
    whole = generated.write_gguf("whole.gguf").read_bytes()
    Path("m.gguf.part1of2").write_bytes(whole[:100_000])
    Path("m.gguf.part2of2").write_bytes(whole[100_000:])
    said = cli("plan", "--model", f"./m.gguf.part{piece}of2", "--set=engine.version=9222", code=2).said
    assert "must be joined" in said and "m.gguf.part1of2" in said and "m.gguf.part2of2" in said


PRIVATE = "Local/Packages/PythonSoftwareFoundation.Python.3.12_qbz5n2kfra8p0/LocalCache/Local/pinwright"
STORE = r"C:\Program Files\WindowsApps\PythonSoftwareFoundation.Python.3.12_3.12.2800.0_x64__qbz5n2kfra8p0"


@pytest.mark.parametrize(
    ("python", "existing", "expected"),
    [
        (STORE, [], ".pinwright"),
        (STORE, ["Local/pinwright"], "Local/pinwright"),
        (STORE, ["Local/pinwright", PRIVATE], PRIVATE),  # it sees its private folder at the usual place too
        (r"C:\Python312", [], "Local/pinwright"),
        (r"C:\Python312", [".pinwright"], ".pinwright"),
        (r"C:\Python312", [PRIVATE], PRIVATE),
    ],
)
def test_the_home_on_windows_is_a_folder_that_other_programs_see(tmp_path, monkeypatch, python, existing, expected):
    (tmp_path / PRIVATE / "Cache").mkdir(parents=True)  # detection may have written there
    for folder in existing:
        (tmp_path / folder / "profiles").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.delenv("PINWRIGHT_HOME")
        patch.setattr(Path, "home", lambda: tmp_path)
        patch.setattr(platformdirs, "user_data_path", lambda *_, **__: tmp_path / "Local/pinwright")
        patch.setattr(sys, "base_prefix", python)
        patch.setattr(sys, "platform", "win32")
        found = homes.root(), homes.user_file()
    assert found == (tmp_path / expected, tmp_path / expected / "config.toml")


@pytest.fixture
def stalling():
    """The options for an engine that prints llama.cpp's sampler settings, and stalls while the file `busy` exists."""
    program = installs.llama("bin", "11669")
    noise = "slot launch: sampler params:\n" + "\trepeat_last_n = 64, repeat_penalty = 1.000\n" * 15
    stall = f"""import os, time
if not {{"--version", "--help", "--list-devices"}} & set(sys.argv) and os.path.exists({os.path.abspath("busy")!r}):
    print("warming up the model", {noise!r}, sep="\\n", flush=True)
    time.sleep(60)
from fakes"""
    program.write_text(program.read_text().replace("from fakes", stall))
    Path("busy").touch()
    settings = [f"engine.path={program}", "engine.backend=cpu", f"server.port={free_port()}"]
    options = ["--engine", "llama.cpp", "--model", str(generated.write_gguf("m.gguf"))]
    return [*options, *(f"--set={each}" for each in settings), "--set=validation.timeout_seconds=2"]


@posix
def test_a_timeout_is_not_buried_under_sampler_settings(stalling):
    said = run("setup", "--yes", *stalling, code=1).said
    assert "timed out" in said and "warming up" in said and "busy CPU" in said and "repeat_last_n" not in said


@posix
@pytest.mark.parametrize("retries", [True, False])
def test_the_wizards_answers_outlive_a_timeout(stalling, home, retries):
    from terminal import Session

    session = Session(command("setup", *stalling))
    session.answer("How much context", "\x1b[A\r")
    session.answer("Go ahead")
    session.wait_for("Try again with the same answers")
    assert not (home / "profiles").exists()
    Path("busy").unlink()
    if retries:
        session.child.send("y\r")
        session.child.expect("Go ahead")
        session.child.send("\r")
        session.child.expect("at each login|Benchmark a few")
        session.child.close(force=True)
    else:
        session.child.send("n\r")
        assert session.end() == 1
        printed = session.received.decode().rpartition("To repeat them")[2].splitlines()[1]
        words = shlex.split(printed)
        run(*words[words.index("setup") :])
    assert "context = " in (home / "profiles/default/pinwright.toml").read_text()


def test_the_default_timeout_outlasts_a_driver_that_compiles_its_kernels():
    compiling = 60  # seconds, as reported for ggml's kernels on Turing
    assert all(each.template.defaults["validation.timeout_seconds"] >= 4 * compiling for each in registry.every())
