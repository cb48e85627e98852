"""Machines that people have, as the raw answers that detection gets. Composed from vendors' documents and reports."""

import json
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import pytest

from fakes import installs
from pinwright.machine import detect, linux, macos, nvidia, windows
from pinwright_bridge import ram
from support import GIB, TESTS, WINDOWS, faked, posix, run
from support import linux as linux_machine


class Nvml:
    """A handle is a GPU's table of answers."""

    def __init__(self, driver, gpus, slices=None):
        self.nvmlInit = self.nvmlShutdown = lambda: None
        self.nvmlSystemGetDriverVersion, self.nvmlDeviceGetCount = lambda: driver, lambda: len(gpus)
        self.nvmlDeviceGetHandleByIndex, self.nvmlDeviceGetHandleByUUID = gpus.__getitem__, (slices or {}).__getitem__

    def __getattr__(self, name):
        def query(handle, *_):
            answer = handle.get(name.removeprefix("nvmlDeviceGet"), "NotSupported")
            if answer == "UnicodeDecodeError":
                b"\xf8".decode()
            if answer == "NotSupported":
                raise LookupError("Not Supported")
            return SimpleNamespace(total=answer[0] * GIB, free=answer[1] * GIB) if "MemoryInfo" in name else answer

        return query


def detected(sample, monkeypatch):
    found = {"os": sample.get("os", "linux"), "ram_gib": sample.get("ram_gib", 64), "cpu": {"cores": 18, "threads": 18}}
    probes = {}
    if "files" in sample:
        for name, text in sample["files"].items():
            installs.script(Path("root", name), text)
        probes = linux.probes(found, Path(), Path("root"))
    if "nvml" in sample:
        for name, value in faked(driver={"vram": sample.get("cuda_gib", 0) * GIB}).items():
            monkeypatch.setenv(name, value)
        probes["gpus"] = lambda: nvidia.read(Nvml(**sample["nvml"]), sample.get("environ", {}))
    if "sysctl" in sample:
        probes["cpu"] = lambda: macos.parse(sample["sysctl"])
    if "registry" in sample:
        entries = [{k: bytes.fromhex(v) if "Memory" in k else v for k, v in e.items()} for e in sample["registry"]]
        probes["gpus"] = lambda: windows.adapters(entries, sample["present"])
    assert not detect.gather(found, probes).pop("nvidia_expected", None)
    return detect.validated(found).as_json()


@pytest.mark.parametrize("path", sorted(TESTS.glob("machines/*.json")), ids=lambda path: path.stem)
def test_a_machine_is_read_and_planned_for(cli, path, monkeypatch):
    sample = json.loads(path.read_bytes())
    facts = detected(sample, monkeypatch)
    for key, wanted in sample["expect"].items():
        assert reduce(lambda at, step: at[int(step) if step.isdigit() else step], key.split("."), facts) == wanted, key
    plan = cli("setup", "--yes", "--model", sample.get("model", "qwen3-8b"), machine=facts)
    assert sample.get("flags", "") in plan.flags and plan["env"].get("CUDA_VISIBLE_DEVICES") == sample.get("cards")
    assert cli("validate", machine=facts)["memory"] == plan["memory"]


@pytest.mark.parametrize(
    ("settings", "growth"),
    [(["?:\\pagefile.sys"], 94), (["C:\\pagefile.sys 0 0"], 94), (["C:\\pagefile.sys 2048 8192"], 6), ([""], 0)],
)
def test_a_page_file_that_can_grow_is_no_limit(cli, settings, growth):
    assert ram.page_file_growth(settings, 2 * GIB, 32 * GIB, 500 * GIB, 1000 * GIB) == growth * GIB
    found = cli("detect", machine=WINDOWS | {"page_file_gib": 2, "page_file_growth_gib": growth})
    assert ("windows_commit_pressure" in found.causes) == (not growth)


@pytest.mark.parametrize(("fault", "stop"), [("NOT_SUPPORTED", "skipped"), ("ECC_UNCORRECTABLE", "failed")])
def test_only_a_refusal_is_a_ceiling(fault, stop):
    env = faked(linux_machine(128, 24), {"fault": f"CUDA_ERROR_{fault}"})
    result = run("probe", "--cap-gib", 0.1, env=env, code=None)
    assert result["methods"]["register"]["stop"] == stop and result["pin_ceiling_gib"] == {}
    run("setup", "--yes", "--engine", "strata", env=env, code=3)
    assert run("detect", env=env)["pin_ceiling_gib"] == {}


@posix
def test_metals_share_is_what_the_build_reports():
    listed = "Available devices:\n  MTL0: Apple M5 Max (110100 MiB, 110000 MiB free)"
    exe = installs.script(
        Path("bin/llama-server").resolve(), f"#!/bin/sh\necho 'version: 12774 (a)'\necho '{listed}'\n"
    )
    mac = {"os": "macos", "arch": "arm64", "ram_gib": 128, "gpus": [{"name": "Apple M5 Max", "vram_gib": 83.2}]}
    plan = run("plan", "--model", "qwen3-32b", "--set", f"engine.path={exe}", env=faked(mac))
    assert "what fits in 105." in plan["settings"]["memory.gpu_layers"]["why"]
