"""Strata's choices, gates and versions."""

import json
import re
from pathlib import Path

import pytest

from fakes import installs
from machines_table import plan_on
from support import GIB, WINDOWS, WSL, gpu, linux, posix

MILLION = ["--model", "qwen:IQ3_S", "--context", "1M"]


@pytest.fixture
def plan(cli):
    return lambda *args, version="0.1.45", **options: cli(
        "plan", "--engine", "strata", *(["--set", f"engine.version={version}"] if version else []), *args, **options
    )


def streaming_gate(result):
    return next(gate for gate in result["gates"] if gate["feature"] == "wsl-kv-streaming")


def test_a_million_tokens_under_wsl(plan):
    result = plan(*MILLION, machine=WSL)
    assert result.flags.endswith(
        "--max-context 1048576 --rope-scaling yarn --rope-scale 4 --kv int8 --kv-resident 32768"
    )
    kv = result.pin("kv")
    assert (kv["count"], round(kv["count"] * kv["bytes"] / GIB, 2), kv["methods"]) == (12, 12.38, ["register", "alloc"])
    assert [pin["name"] for pin in result["pins"]] == ["embedding", "kv", "kv-draft", "experts", "ple"]
    assert streaming_gate(result)["open"]


def test_a_container_that_shows_only_dev_dxg_is_gated_like_wsl(plan):
    container = linux(157, 32, dxg=True)
    assert "--kv-resident" not in plan(*MILLION, version="0.1.44.1", machine=container)["args"]
    assert "--kv-resident" in plan(*MILLION, version="0.1.44.1", machine=container | {"dxg": False})["args"]


def test_below_the_gate(plan):
    result = plan(*MILLION, version="0.1.44.1", machine=WSL)
    assert "--kv-resident" not in result["args"] and not streaming_gate(result)["open"]
    assert all(words in result.said for words in ("0.1.45", "12.99 GiB more VRAM", "update.sh"))
    refused = plan(*MILLION, "--set", "memory.kv_streaming=on", version="0.1.44.1", machine=WSL, code=3)
    assert "0.1.45" in refused["findings"][0]["message"]
    assert (
        "--kv-resident"
        not in plan(*MILLION, "--set", "memory.kv_resident=49152", version="0.1.44", machine=WSL)["args"]
    )


@pytest.mark.parametrize(
    ("machine", "version", "forced", "methods"),
    [
        (linux(128, 24), "0.1.45", "", ["alloc", "register"]),
        (linux(128, 24), "0.1.45", "1", ["register", "alloc"]),
        (WSL, "0.1.45", "0", ["alloc", "register"]),
        (linux(128, 24), "0.1.44", "1", ["alloc"]),
        (WINDOWS | {"ram_gib": 128}, "0.1.45", "1", ["alloc"]),
    ],
)
def test_kv_methods(plan, machine, version, forced, methods):
    result = plan("--set", f"extra.env.STRATA_KV_HOST_REGISTER={forced}", version=version, machine=machine)
    assert result.pin("kv")["methods"] == methods


def test_upstream_decisions(plan, corpus):
    for case in json.loads((corpus / "strata-decisions.json").read_text())["cases"]:
        hardware, answers, expected, later = (
            case["hardware"],
            case["answers"],
            case["expected"],
            " ".join(case["changed_since"]),
        )
        machine = {
            "os": "linux",
            "ram_gib": hardware["ram_gib"],
            "driver": hardware["driver"],
            "gpus": hardware["gpus"],
        }
        model = ":".join(filter(None, (answers["family"], answers["model"])))
        result = plan("--model", model, "--set", "engine.path=/s/Strata", machine=machine)
        wanted = " ".join(expected["args"]).replace("<MODELS>", "<DATA>/models").replace("<DATA>", "/s/Strata-data")
        wanted = wanted.replace("<ROOT>", "/s/Strata").removesuffix(" --remote-expert-opt")
        if "is IQ3_S, not" in later:
            wanted = wanted.replace("IQ3_XXS", "IQ3_S").replace("iq3_xxs", "iq3_s")
            wanted = wanted.removesuffix(" --kv-resident 32768") if hardware["ram_gib"] < 64.8 else wanted
        if "holds every expert" in later:
            context = 131072 if hardware["gpus"][0]["vram_gib"] >= 20 else 65536
            wanted = re.sub("--max-context.*", f"--max-context {context} --kv int8 --kv-resident 32768", wanted)
        assert result.flags == wanted + " --vision --vram-reserve-mib 700" * ("images" in later), case["id"]
        assert (result["config"]["gpu"], result["config"].get("layer_split")) == (
            expected["gpu"],
            expected.get("layer_split"),
        )


@pytest.mark.parametrize(
    ("machine", "request_", "words"),
    [
        (linux(256, 24, cgroup_limit_gib=40), [], "q2_0 .* --resident-experts"),
        (linux(128, 12), ["--context", "8K"], "--max-context 8192$"),
        (
            linux(128, 24, disk={"spinning": True}, cpu={"performance_cores": 8, "efficiency_cores": 16}),
            [],
            "--ple-io ram .* --pool-workers 15",
        ),
        (linux(32, 16), ["--model", "qwen:q2_0"], "--mmap-experts"),
        (WSL | {"pin_ceiling_gib": {"alloc": 1, "register": 8}}, MILLION, "--kv int8$"),
    ],
)
def test_choices(plan, machine, request_, words):
    assert re.search(words, plan(*request_, machine=machine).flags)


def test_windows_paths_pin_budget_and_cuda_12(plan):
    result = plan("--set", "engine.path=D:/AI/Strata", machine=WINDOWS | {"driver": "560.1"})
    assert result["config"]["exe"] == r"D:\AI\Strata\engine-cuda12\strata.exe" and result["config"]["cuda"] == 12
    assert result["args"][1] == r"D:\AI\Strata-data\packs\iq3_s" and result["env"] == {
        "STRATA_ARENA_PIN_GIB": "auto",
        "STRATA_ROUTE_TAIL_SKIP": "0",
    }
    assert result["memory"]["pinned_bytes"] < 32 * GIB and "windows_pin_budget" in result.causes


def test_wsl_advice(plan):
    machine = linux(31, 24, wsl=2, host_ram_gib=64, wslconfig={"problems": ["it has a byte order mark"]})
    assert {"slow_model_path", "wsl_guest_too_small", "wslconfig_ignored"} <= set(
        plan("--set", "engine.path=/mnt/c/Strata", machine=machine).causes
    )
    assert "kernel_2g_pin_bug" in plan(machine=linux(128, 24, kernel="6.11.0-9-generic")).causes


@pytest.mark.parametrize(
    ("machine", "request_", "cause"),
    [
        (linux(128), [], "no_usable_gpu"),
        (linux(128, 24, driver="470.1"), [], "driver_too_old"),
        (linux(16, 8), [], "host_ram_exhausted"),
        (linux(128, 24, cpu={"features": ["avx"]}), [], "cpu_too_old"),
        (linux(128, 24), ["--context", "2M"], "context_too_long"),
        (linux(128, 24, cgroup_limit_gib=2), [], "cgroup_limit"),
        (linux(128, gpus=[gpu(16, "12.0")], driver="570.1"), [], "driver_too_old"),
        (linux(128, 24), ["--set", "engine.version=0.1.23"], "engine_too_old"),
        (linux(128, 24), ["--set", "engine.version=0.1.24", "--set", "memory.kv_type=k8v4"], "engine_too_old"),
    ],
)
def test_refusals(plan, machine, request_, cause):
    assert plan(*request_, machine=machine, code=3).causes[0] == cause


def test_a_refusal_offers_flags_that_fit(plan):
    machine, request = linux(128, 12), [*MILLION, "--set", "memory.kv_streaming=off"]
    flags = plan(*request, machine=machine, code=3)["findings"][-1]["remedy"]
    assert flags == "--set memory.kv_streaming=auto" and plan(*request, *flags.split(), machine=machine).pin("kv")


def test_the_products_number_is_not_the_engines(plan):
    assert "0.1.52" in plan(version="0.2.7", machine=WSL, code=2).said


@posix
@pytest.mark.parametrize(
    ("stamp", "binary", "version", "streams"),
    [
        ("0.1.40.3", None, "0.1.40.3", False),
        ("0.1.45", "engine=0.1.41\n", "0.1.41", False),
        ("0.2.7", None, None, False),
        ("0.2.7", "engine=0.1.52\n", "0.1.52", True),
        ("0.1.41", "STRATA_KV_HOST_REGISTER", "0.1.41", True),
        ("0.1.45", "under WSL the driver pins only about 1 GiB in all", "0.1.45", False),
    ],
)
def test_version_and_evidence(cli, stamp, binary, version, streams):
    installs.strata_engine(Path("Strata"), stamp, binary)
    result = cli("plan", "--engine", "strata", "--set", "engine.path=Strata", machine=WSL)
    assert (result["engine"]["version"], "--kv-resident" in result["args"]) == (version, streams)


def test_component_manifest(cli):
    for version in ("0.1.46", "0.1.52"):
        folder = Path(f"components/engine/{version}-linux-x86_64-cuda")
        installs.script(folder / "strata", "\x7fELF")
        (folder / "engine-component.json").write_text(json.dumps({"version": version, "entrypoint": "strata"}))
    Path("strata-x.json").write_text(
        json.dumps({"exe": "component:strata-engine", "args": ["--pack", "/d/packs/iq3_s"]})
    )
    assert cli("adopt", "strata-x.json", machine=WSL)["engine"]["version"] == "0.1.52"


def test_batch_slots_pin_one_copy_more_and_new_engines_larger_buffers(plan):
    result = plan(*MILLION, "--set", "extra.args=--batch 2", machine=WSL)
    assert result.pin("kv")["count"] == 36 and result.pin("ple")["bytes"] == 80 * 2**20
    assert plan(version="0.1.69", machine=WSL).pin("ple")["bytes"] == 320 * 2**20
    assert plan("--set", "extra.env.STRATA_NV_CHUNK=0", version="0.1.69", machine=WSL).pin("ple")["bytes"] == 80 * 2**20


def test_todays_defaults_models_and_flags_have_their_gates(plan):
    small = linux(128, 12)
    assert "--max-context 32768" in plan(machine=small).flags
    today = plan("--model", "gyro", "--set", "model.draft=dflash2", version="0.1.69", machine=small)
    assert "--max-context 131072" in today.flags and "Gyro-M-TQ2_0.gguf" in today.flags and today["env"] == {}
    assert today["config"]["drafting"] == "dflash2" and Path(today["config"]["cwd"]).name == "terminal"
    for request in (
        ["--model", "unsloth:UD-Q3_K_XL"],
        ["--set", "model.draft=dflash2"],
        ["--set", "extra.args=--draft-conf 0.4"],
    ):
        assert "0.1." in plan(*request, machine=small, code=3).said
    assert plan("--set", "extra.env.STRATA_ROUTE_TAIL_SKIP=3", machine=small)["env"] == {"STRATA_ROUTE_TAIL_SKIP": "3"}


def test_cuda_12_on_blackwell_is_adopted_and_updated(cli):
    config = {
        "exe": "/s/Strata/engine-cuda12/strata",
        "args": ["--pack", "/d/packs/iq3_s"],
        "cwd": "/s/Strata",
        "cuda": 12,
    }
    Path("s.json").write_text(json.dumps(config))
    cli("adopt", "s.json", "--set", "engine.version=0.1.45", machine=WSL)
    assert cli("setup", "--update", machine=WSL)["config"]["cuda"] == 12


def test_sizes_follow_the_engines_version(plan):
    def both(*request, machine):
        return [plan(*request, version=version, machine=machine) for version in ("0.1.45", "0.1.69")]

    old, new = both("--model", "unsloth", "--context", "8K", machine=linux(64, 24))
    assert "--resident-budget-gib 40" in old.flags and "--resident-budget-gib 47" in new.flags
    old, new = both(machine=linux(128, 24))
    assert old["memory"]["ram_growth_bytes"] == 0 and 8 * GIB < new["memory"]["ram_growth_bytes"] <= 32 * GIB
    old, new = both("--context", "32K", "--set", "memory.pin_limit_gib=3", machine=WSL)
    assert [each["env"]["STRATA_ARENA_PIN_GIB"] for each in (old, new)] == ["1", "none"]
    old, new = both("--set", "extra.env.STRATA_ARENA_PIN_GIB=none", machine=linux(128, 24))
    assert old.pin("experts")["bytes"] > 40 * GIB and "pins all" in old.said and not new.pin("experts")
    assert "Gyro-M" in plan("--model", "gyro", version="0.1.69", machine=linux(24, 16)).flags


@pytest.mark.parametrize(("flags", "gib"), [("--ssd-experts", 0), ("--ram-experts-gb 0", 0), ("--ram-experts-gb 9", 9)])
def test_experts_that_stay_on_the_ssd_take_no_ram(plan, flags, gib):
    result = plan("--set", f"extra.args={flags} --mtp-q4 1", version="0.1.69", machine=linux(64, 24))
    assert (result.pin("experts") or {"bytes": 0})["bytes"] == gib * GIB and result["memory"]["from_disk_bytes"]
    assert "unknown_flag" not in result.causes


def halo(carve_out, ram, **facts):
    return linux(ram, gpus=[{"name": "AMD Radeon 8060S Graphics", "vram_gib": carve_out}], driver=None, **facts)


@pytest.mark.parametrize(("version", "value"), [("0.1.45", "1"), ("0.1.46", "none"), ("0.1.69", "none")])
def test_a_strix_halo_under_windows_does_not_register_its_experts(plan, version, value):
    result = plan("--model", "qwen:IQ3_S", version=version, machine=halo(64, 64, os="windows"))
    assert result["env"]["STRATA_ARENA_PIN_GIB"] == value


def test_a_strix_halo_borrows_its_vram_from_the_ram(plan, screen):
    request = ["plan", "--engine", "strata", "--model", "qwen:IQ3_S"]
    assert "of 64.50 GiB" in screen(*request, machine=halo(0.5, 128))
    small, large = (
        plan("--context", "32K", machine=halo(carve_out, 128))["memory"]["ram_bytes"] for carve_out in (0.5, 32)
    )
    assert 3 * GIB < small - large < 5 * GIB


def test_an_integrated_gpu_is_not_paired_with_a_small_one(plan):
    gpus = [{"name": "AMD Radeon RX 7600", "vram_gib": 8}, {"name": "AMD Radeon 780M", "vram_gib": 0.5}]
    assert plan(machine=linux(128, gpus=gpus, driver=None))["config"]["gpu"] == 0


@pytest.mark.parametrize(("version", "spinning"), [("0.1.69", False), ("0.1.69", True), ("0.1.45", True)])
def test_more_ram_never_refuses_a_model_for_its_ple_table(plan, version, spinning):
    result = plan("--model", "unsloth:UD-Q4_K_XL", version=version, machine=linux(96, 24, disk={"spinning": spinning}))
    assert "--ple-io" not in result.flags


def test_the_ple_table_is_counted_where_the_engine_loads_it_by_itself(plan):
    def ram_gib(version, machine_gib, *request):
        result = plan(
            "--model", "qwen:IQ3_S", "--context", "32K", *request, version=version, machine=linux(machine_gib, 24)
        )
        assert "--ple-io" not in result.flags
        return result["memory"]["ram_bytes"] / GIB

    without = ram_gib("0.1.46", 128)
    assert round(ram_gib("0.1.52", 128) - without) == 27
    assert ram_gib("0.1.52", 80) == without
    assert ram_gib("0.1.52", 128, "--set", "extra.env.STRATA_PLE_AUTO_RAM=0") == without


def test_the_ple_table_stays_on_disk_where_the_kv_cache_needs_its_ram(plan):
    result = plan(*MILLION, version="0.1.69", machine=linux(84, 24))
    assert "--kv-resident" in result.flags and result["env"]["STRATA_PLE_AUTO_RAM"] == "0"


def test_mapped_experts_cannot_use_the_ram_that_the_engine_takes(cli):
    mapped = plan_on(linux(32, 16), **{"engine.name": "strata", "model.id": "qwen:Q2_0"})
    assert "--mmap-experts" in mapped.config["args"]
    assert mapped.footprint.from_disk and mapped.footprint.decode_tps < 80
    assert "other_engine" not in cli("plan", "--model", "best", machine=linux(32, 16)).causes


def test_a_pruned_model_reads_as_many_experts_for_a_token():
    footprint = plan_on(linux(64, 12), **{"engine.name": "strata", "model.id": "coder"}).footprint
    # Upstream gives these for an RTX 5070.
    assert footprint.decode_tps == pytest.approx(55, rel=0.4)
    assert footprint.prompt_tps == pytest.approx(2180, rel=0.4)
