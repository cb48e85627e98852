import json

import pytest

from pinwright.errors import BadInput
from pinwright.machine import metal, ram_speed
from pinwright.machine.facts import Machine

MACHINE = Machine.model_validate({"os": "linux", "ram_gib": 32, "ram_available_gib": 20, "cpu": {"cores": 2}})


@pytest.fixture
def stored(tmp_path, monkeypatch):
    path = tmp_path / "cache" / "ram-speed.json"
    monkeypatch.delenv(ram_speed.VARIABLE, raising=False)
    monkeypatch.setattr(ram_speed, "stored_at", lambda: path)
    figures = iter([41.5, 60.0])
    monkeypatch.setattr(ram_speed, "measure", lambda cores: next(figures))
    return path


def test_a_measurement_is_plausible(monkeypatch):
    monkeypatch.setattr(ram_speed, "BUFFER_BYTES", 32 << 20)
    assert 0.2 < ram_speed.measure(2) < 2000


def test_it_is_measured_once_and_again_for_other_hardware(stored):
    assert [ram_speed.gbps_of(MACHINE), ram_speed.gbps_of(MACHINE)] == [41.5, 41.5]
    assert json.loads(stored.read_text())["schema"] >= 1
    assert ram_speed.gbps_of(MACHINE.model_copy(update={"ram_gib": 64})) == 60


def test_a_damaged_file_is_replaced(stored):
    ram_speed.gbps_of(MACHINE)
    stored.write_text(stored.read_text().replace("41.5", '"fast"'))
    assert ram_speed.gbps_of(MACHINE) == 60


def test_nothing_is_measured_that_cannot_be_stored(stored):
    stored.parent.write_text("a file is in the way")
    assert ram_speed.gbps_of(MACHINE) is None


@pytest.mark.parametrize("short", [{"ram_available_gib": 0.6}, {"cgroup_headroom_gib": 0}])
def test_nothing_is_measured_while_ram_is_short(stored, short):
    assert ram_speed.gbps_of(MACHINE.model_copy(update=short)) is None
    assert not stored.exists()


def test_a_variable_takes_the_place_of_the_measurement(stored, monkeypatch):
    for text, gbps in {" 80 ": 80, "OFF": None}.items():
        monkeypatch.setenv(ram_speed.VARIABLE, text)
        assert ram_speed.gbps_of(MACHINE) == gbps
    for text in ("fast", "0", "nan"):
        monkeypatch.setenv(ram_speed.VARIABLE, text)
        with pytest.raises(BadInput):
            ram_speed.gbps_of(MACHINE)
    assert not stored.exists()


def test_a_machine_file_is_not_measured_and_may_state_the_bandwidth(stored, cli):
    described = {"os": "linux", "ram_gib": 32, "ram_available_gib": 20, "cpu": {"cores": 8}}
    slow, guessed, fast = (
        cli("plan", "--model", "qwen3.5-9b:Q4_K_M", machine=described | {"ram_gbps": gbps})["model"]["decode_tps"]
        for gbps in (25, None, 90)
    )
    assert slow < guessed < fast
    assert not stored.exists()


@pytest.mark.parametrize(
    ("ram_gib", "kernel", "logged_mb"),
    [(24, "25.1.0", 19069.67), (32, None, 26800.60), (48, "25.0.0", 40200.90), (64, "26.0.0", 55662.79),
     (16, "24.6.0", 11453.25)],
)  # fmt: skip
def test_metals_limit_is_what_llama_cpp_logs(ram_gib, kernel, logged_mb):
    assert metal.metal_limit_gib(ram_gib, kernel) == pytest.approx(logged_mb * 1e6 / 2**30, abs=0.01)


def test_neither_metals_real_limit_nor_the_rams_bandwidth_moves_a_profiles_flags(cli):
    def mac(vram_gib, **more):
        return {
            "os": "macos",
            "arch": "arm64",
            "ram_gib": 32,
            "gpus": [{"name": "Apple M4", "vram_gib": vram_gib}],
            **more,
        }

    request = ["--model", "qwen3.8-27b:UD-Q5_K_M", "--set=model.use=coding"]
    cli("setup", "--yes", *request, machine=mac(0.65 * 32))
    before = cli("plan", machine=mac(0.65 * 32))["args"]
    assert cli("plan", machine=mac(24.96, ram_gbps=90))["args"] == before
    assert cli("plan", machine=mac(28))["args"] != before  # the user has raised the limit
