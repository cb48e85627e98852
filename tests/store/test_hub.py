"""GGUF headers, and downloads from a local server that speaks the hub's protocol."""

import json
import shutil
import struct
from pathlib import Path

import gguf
import pytest

import generated
from fakes import installs
from pinwright.errors import Failed
from pinwright.store import gguf as ours
from pinwright.system import disk
from support import linux, posix, run


def test_our_reader_agrees_with_the_gguf_package():
    path = generated.write_gguf("m.gguf", "qwen3moe", vocabulary=3000)
    header = ours.read_local(path)
    assert header.tensors == {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors}
    assert (header.metadata["tokenizer.ggml.tokens"], header.metadata["qwen3moe.expert_count"]) == (3000, 8)
    assert {int(kind): sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}.items() >= ours.BLOCKS.items()


def test_split_files_are_one_model(cli):
    whole = cli("plan", "--model", generated.write_gguf("whole.gguf"))["memory"]
    Path("parts").mkdir()
    generated.write_gguf("parts/m.gguf", split_tensors=10)
    for given in ("parts", "parts/m-00002-of-00003.gguf"):
        result = cli("plan", "--model", given)
        assert result["memory"] == whole and result["args"][1].endswith("m-00001-of-00003.gguf")
    Path("parts/m-00003-of-00003.gguf").unlink()
    assert "00003-of" in cli("plan", "--model", "parts", code=2).said


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:5000], "truncated"),
        (lambda data: data[:-100], "truncated"),
        (lambda _: b"\n<!DOCTYPE html>", "HTML"),
        (lambda _: b"", "empty"),
        (lambda _: b"version https://git-lfs", "LFS"),
        (lambda data: data[:8] + struct.pack("<Q", 2**60) + data[16:], "limit"),
    ],
)
def test_bad_models_are_named(cli, damage, words):
    path = generated.write_gguf("m.gguf")
    path.write_bytes(damage(path.read_bytes()))
    said = cli("plan", "--model", path, "--set", "engine.version=9222", code=2).said
    assert words in said and "m.gguf" in said


@pytest.fixture
def request_(hub):
    hub.repos["acme/m"] = {
        "m-Q8_0.gguf": generated.write_gguf("m.gguf", layers=12).read_bytes(),
        "mmproj-Q8_0.gguf": b"",
    }
    return ["setup", "--yes", "--model", "acme/m:Q8_0", "--set", f"engine.path={installs.llama('bin')}"]


@posix
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cut", "no_network"),
        pytest.param("stall", "no_network", marks=pytest.mark.slow),
        (429, "hub_busy"),
        (403, "hub_refused"),
        ("corrupt", "damaged_download"),
    ],
)
def test_a_failed_download_says_why_and_running_again_finishes_it(hub, request_, home, fault, cause):
    hub.fault = fault
    assert run(*request_, code=1).causes[0] == cause and not (home / "profiles").exists()
    hub.fault, hub.sent = None, 0
    installed_from, whole = Path(run(*request_)["args"][1]).read_bytes(), hub.repos["acme/m"]["m-Q8_0.gguf"]
    assert installed_from == whole
    assert cause != "no_network" or hub.sent <= len(whole) / 2 + 2 * ours.CHUNK + 1000  # it resumed


@posix
def test_with_the_files_in_place_no_network_is_needed_and_only_ours_are_removed(hub, request_, home):
    model = Path(run(*request_)["args"][1])
    assert run(*request_, "--name", "second", env={"HF_ENDPOINT": "http://127.0.0.1:9"})["verdict"] == "passed"
    model.write_bytes(model.read_bytes()[:-9])
    assert run("start", code=1).causes == ["not_installed"]
    assert run(*request_)["changed"] and model.read_bytes() == hub.repos["acme/m"]["m-Q8_0.gguf"]
    (mine := model.with_name("mine.gguf")).touch()
    assert run("remove", "default", "--yes")["freed"] == [] and model.exists()
    assert (
        run("remove", "second", "--yes")["freed"] == [str(model)]
        and mine.exists()
        and Path("bin/llama-server").exists()
    )


def test_too_large_a_model_is_refused_from_its_header(hub):
    hub.repos["acme/m"] = {"m-Q8_0.gguf": generated.write_gguf("m.gguf", layers=12).read_bytes()}
    Path("tiny.json").write_text(json.dumps(linux(0.005)))
    assert (
        run("setup", "--yes", "--model", "acme/m", "--machine", "tiny.json", code=3).causes[0] == "host_ram_exhausted"
    )
    assert hub.sent < 1.1 * ours.CHUNK
    assert "m-Q8_0.gguf" in run("plan", "--model", "acme/m:Q2_K", code=2).said
    assert run("plan", "--model", "acme/absent", code=2).causes == ["unknown_model"]
    assert run("plan", "--model", "acme/m", env={"HF_ENDPOINT": "http://127.0.0.1:9"}, code=1).causes == ["no_network"]


def test_the_disk_is_checked_first(tmp_path):
    with pytest.raises(Failed, match="Not enough disk space"):
        disk.require_space(tmp_path / "not/yet", shutil.disk_usage(tmp_path).total + 1, "a model")
