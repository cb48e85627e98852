"""Detection's traps, each on the raw text that a machine shows."""

import json
import struct

import pytest

from pinwright.machine import ceilings, detect, linux, macos, nvidia, windows, wsl
from pinwright.machine.facts import Machine
from pinwright.machine.stored import store_ceilings, with_ceilings
from pinwright_bridge import ram
from support import GIB, WSL, posix


@pytest.fixture
def root(tmp_path):
    def make(files):
        for name, text in files.items():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).write_text(text)
        return tmp_path / "root"

    return make


@pytest.mark.parametrize(
    ("kernel", "dxg", "version"),
    [
        ("4.4.0-19041-Microsoft", False, 1),
        ("4.19.104-microsoft-standard", False, 2),
        ("6.8.0-45-generic", False, None),
        ("6.6.87.2-microsoft-standard-WSL2", True, 2),
        ("6.12.1-custom", True, 2),
    ],
)
def test_wsl_and_dxg_are_separate_facts(root, kernel, dxg, version):
    found = linux.platform(root({"proc/sys/kernel/osrelease": kernel + "\n", **({"dev/dxg": ""} if dxg else {})}))
    assert found == {"kernel": kernel, "wsl": version, "dxg": dxg}


@pytest.mark.parametrize(
    ("files", "inside"),
    [
        ({".dockerenv": ""}, True),
        ({"proc/mounts": "overlay / overlay rw,lowerdir=/x 0 0\n"}, True),
        ({"proc/mounts": "/dev/sdc / ext4 rw 0 0\nnone /usr/lib/wsl/lib overlay rw 0 0\n"}, False),
    ],
)
def test_container_without_a_hint_in_its_cgroup(root, files, inside):
    assert linux.container(root({"proc/1/cgroup": "0::/\n", **files})) == {"container": inside}


def test_cgroup_v2_takes_the_tightest_ancestor_and_ignores_file_cache(root):
    files = {
        "proc/self/cgroup": "0::/a/b/c\n",
        "sys/fs/cgroup/a/memory.max": f"{70 * GIB}\n",
        "sys/fs/cgroup/a/memory.current": f"{69 * GIB}\n",
        "sys/fs/cgroup/a/memory.stat": f"anon 5\nshmem {GIB}\ninactive_file {60 * GIB}\nactive_file {8 * GIB}\n",
        "sys/fs/cgroup/a/b/memory.max": f"{90 * GIB}\n",
        "sys/fs/cgroup/a/b/c/memory.max": "max\n",
    }
    assert ram.cgroup(root(files)) == ram.Cgroup(70 * GIB, 69 * GIB)


@pytest.mark.parametrize(
    ("limit", "expected"), [("9223372036854771712", None), (str(2 * GIB), ram.Cgroup(2 * GIB, 2 * GIB))]
)
def test_cgroup_v1_at_the_mount_root(root, limit, expected):
    files = {
        "proc/self/cgroup": "5:cpu:/docker/x\n4:memory:/docker/x\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": limit,
    }
    assert ram.cgroup(root(files)) == expected


@pytest.mark.parametrize(
    ("text", "memory", "problem"),
    [
        (b"[wsl2]\r\nmemory=48GB # half\r\n", 48, None),
        (b"[wsl2]\nmemory=51539607552\n", 48, None),
        (b"[wsl2]\nswap=0\n[experimental]\n[wsl2]\nmemory=49152M\n", 48, None),
        (b"[wsl2]\nmemory=48gb", None, "upper-case"),
        (b"[wsl2]\nmemory=48 GB", None, "cannot read"),
        (b"[wsl2]\nmemory=47.5GB", None, "whole"),
        (b"memory=48GB", None, "outside"),
        (b"[wsl2]\nmemory=48GiB", None, "cannot read"),
        (b"[wsl2]\nmemory=48GB ; x", None, "cannot read"),
        (b"\xef\xbb\xbf[wsl2]\nmemory=48GB", 48, None),
        ('[wsl2]\r\nmemory="48GB"\r\nmemory=8GB'.encode("utf-16"), 48, None),
        (b"\xfe\xff" + "[wsl2]".encode("utf-16-be"), None, "UTF-16"),
        (b"[wsl2]\nmemory=96GB", 96, "wsl --shutdown"),
    ],
)
def test_wslconfig(text, memory, problem):
    found = wsl.parse_config(text, guest_gib=47)
    assert found.get("memory_gib") == memory
    assert problem in found["problems"][0] if problem else not found["problems"]


def test_windows_host_through_powershell(monkeypatch):
    reply = {"total": 201326592, "free": 104857600, "commit": 209715200, "page": 2097152, "home": "C:\\Users\\Zoë"}
    monkeypatch.setattr(wsl.shutil, "which", lambda name: name)
    monkeypatch.setattr(wsl, "output_of", lambda *_: json.dumps(reply))
    assert wsl.host(96) == {
        "host_ram_gib": 192,
        "host_ram_available_gib": 100,
        "commit_headroom_gib": 200,
        "page_file_gib": 2,
    }


def test_hybrid_cores_and_partial_avx512(root):
    siblings = {
        f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n // 2}" if n < 12 else str(n)
        for n in range(20)
    }
    cpuinfo = "model name\t: Core i5\nflags\t\t: fpu pni avx avx2 fma f16c avx512f avx512bw\n"
    tree = root(
        {
            "sys/devices/cpu_core/cpus": "0-11\n",
            "sys/devices/cpu_atom/cpus": "12-19\n",
            "proc/cpuinfo": cpuinfo,
            **siblings,
        }
    )
    assert linux.core_kinds(tree, False) == {"cpu": {"performance_cores": 6, "efficiency_cores": 8}}
    assert linux.cpu(tree)["cpu"]["features"] == ["sse3", "avx", "avx2", "fma", "f16c", "avx512f"]
    assert "same kind" in detect.gather({}, {"cores": lambda: linux.core_kinds(tree, True)})["unknown"]["cores"]
    records = b"".join(struct.pack("<IIBB38x", 0, 48, 0, kind) for kind in [1] * 6 + [0] * 8)
    assert windows.core_kinds(records) == {"cpu": {"performance_cores": 6, "efficiency_cores": 8}}


@posix
def test_a_partition_spins_as_its_disk_does(root):
    tree = root({"sys/block/sda/queue/rotational": "1\n", "sys/block/sda/sda1/size": "", "sys/dev/block/x": ""})
    (tree / "sys/dev/block/8:1").symlink_to(tree / "sys/block/sda/sda1")
    assert linux.spinning(tree, 8 << 8 | 1, False) == {"disk": {"spinning": True}}


def test_other_vendors(root):
    amd, intel = "sys/bus/pci/devices/a/", "sys/bus/pci/devices/b/"
    files = {
        amd + "class": "0x030000",
        amd + "vendor": "0x1002",
        amd + "device": "0x744c",
        amd + "mem_info_vram_total": str(24 * GIB),
        intel + "class": "0x030000",
        intel + "vendor": "0x8086",
        intel + "device": "0xa780",
        "usr/share/misc/pci.ids": "1002  AMD\n\t1314  Audio\n\t744c  Navi 31 [Radeon RX 7900 XTX]\n8086  Intel\n",
    }
    gpus = linux.pci_gpus(root(files))["gpus"]
    assert [(gpu["name"], gpu["vram_gib"]) for gpu in gpus] == [
        ("AMD Navi 31 [Radeon RX 7900 XTX]", 24),
        ("Intel GPU a780", None),
    ]
    sysctl = (
        "hw.memsize: 68719476736\nhw.perflevel0.physicalcpu: 12\nhw.perflevel1.physicalcpu: "
        "4\nmachdep.cpu.brand_string: Apple M3 Max\n"
    )
    assert macos.parse(sysctl)["gpus"][0]["vram_gib"] == pytest.approx(51.84)
    assert macos.parse(sysctl + "iogpu.wired_limit_mb: 57344\n")["gpus"][0]["vram_gib"] == 56


@pytest.mark.parametrize(
    ("selection", "shown"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2,0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("GPU-b", [1]),
        ("GPU-", []),
        ("7", []),
        ("MIG-x", []),
    ],
)
def test_cuda_visible_devices(selection, shown):
    gpus = [{"index": n, "uuid": f"GPU-{letter * 8}"} for n, letter in enumerate("abc")]
    assert [gpu["index"] for gpu in nvidia.in_visible_order(gpus, selection) if gpu.get("visible", True)] == shown


def test_a_gpu_without_its_driver_is_unknown_not_absent(root, monkeypatch):
    monkeypatch.setattr(nvidia, "_library_loads", lambda: False)
    tree = root(
        {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.14  Thu Feb 22\n"}
    )
    found = linux.pci_gpus(tree)
    assert "550.54.14" in detect.gather(found, {"gpus": lambda: nvidia.probe(found, {})})["unknown"]["gpus"]
    assert nvidia.probe({}, {}) == {}


def test_this_machine_can_stand_in_for_itself(cli, tmp_path):
    found = cli("detect")
    assert (
        found["ram_gib"] > 1
        and found["cpu"]["cores"] >= 1
        and found["cpu"]["features"]
        and found["disk"]["free_gib"] > 0
    )
    (tmp_path / "me.json").write_text(found.out)
    assert cli("detect", "--machine", "me.json").out == found.out


@pytest.mark.parametrize(
    ("facts", "alloc", "register", "measured"),
    [
        ({}, 1, 94, True),
        ({"pin_ceiling_gib": {}}, 1, 96, False),
        ({"pin_ceiling_gib": {}, "pin_at_least_gib": {"alloc": 30, "register": 120}}, 120, 120, False),
        ({"pin_ceiling_gib": {}, "pin_at_least_gib": {"register": 8}}, 1, 96, False),
        ({"wsl": None, "pin_ceiling_gib": {}}, 153, 153, False),
    ],
)
def test_ceilings(facts, alloc, register, measured):
    machine = Machine.model_validate(WSL | facts)
    found = [ceilings.ceiling(machine, method) for method in ("alloc", "register")]
    assert ([c.bytes / GIB for c in found], found[1].measured) == ([alloc, register], measured)


def test_a_stored_ceiling_lasts_until_the_driver_changes_or_more_holds():
    bare = Machine.model_validate(WSL | {"pin_ceiling_gib": {}})
    store_ceilings(measured := ceilings.learn(bare, {"register": 20 * GIB}, {}))
    assert with_ceilings(bare).pin_ceiling_gib == {"register": 20}
    assert with_ceilings(bare.model_copy(update={"driver": "600.1"})).pin_ceiling_gib == {}
    assert ceilings.learn(measured, {}, {"register": 10 * GIB}).pin_ceiling_gib == {"register": 20}
    assert ceilings.learn(measured, {}, {"register": 30 * GIB}).pin_ceiling_gib == {}
