"""Linux's own facts, read from /proc and /sys under a root that tests can replace."""

import os
import re
from pathlib import Path

from pinwright.machine import wsl
from pinwright.machine.queries import Found, Probes, gib
from pinwright_bridge import ram

VENDORS = {"0x1002": "amd", "0x8086": "intel"}
NVIDIA = "0x10de"
VECTOR_FEATURES = ("sse3", "avx", "avx2", "fma", "f16c", "avx512f", "avx_vnni", "amx_int8", "asimd", "sve")
FULL_AVX512 = {"avx512f", "avx512bw", "avx512vl", "avx512_vnni", "avx512vbmi"}


def probes(found: Found, folder: Path, root: Path = ram.ROOT) -> Probes:
    """Returns Linux's probes, each under the fact that is unknown if it fails. Later ones read `found`."""
    return {
        "wsl": lambda: platform(root),
        "distribution": lambda: distribution(root),
        "glibc": lambda: {"glibc": os.confstr("CS_GNU_LIBC_VERSION").split()[1]},  # type: ignore[attr-defined,union-attr,unused-ignore]
        "container": lambda: container(root),
        "cgroup_limit_gib": lambda: cgroup(root),
        "cpu.threads": lambda: cpu_quota(root, found.get("cpu", {})),
        "cpu.features": lambda: cpu(root),
        "cpu.performance_cores": lambda: core_kinds(root, bool(found.get("wsl"))),
        "disk.spinning": lambda: spinning(root, os.stat(folder).st_dev, bool(found.get("wsl"))),
        "other_gpus": lambda: pci_gpus(root),
        "host_ram_gib": lambda: wsl.host(found["ram_gib"]) if found.get("wsl") else {},
    }


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""


def platform(root: Path) -> Found:
    """Reads the kernel's version, and whether it runs under WSL."""
    kernel = (root / "proc/sys/kernel/osrelease").read_text().strip()
    dxg = (root / "dev/dxg").exists()
    if kernel.endswith("-Microsoft"):
        version = 1
    elif "microsoft" in kernel.lower() or dxg or (root / "run/WSL").exists():  # a custom kernel may drop the name
        version = 2
    else:
        version = None
    return {"kernel": kernel, "wsl": version, "dxg": dxg}


def distribution(root: Path) -> Found:
    named = re.search(r"""^ID=["']?([\w.-]+)""", _text(root / "etc/os-release"), re.MULTILINE)
    return {"distribution": named and named[1]}


def container(root: Path) -> Found:
    """Finds out whether this process runs in a container."""
    marked = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    mount = re.search(r"^\S+ / overlay .*", _text(root / "proc/mounts"), re.MULTILINE)
    # Image-based and live systems boot from an overlay too.
    booted = (root / "run/ostree-booted").exists() or re.search(
        "composefs|ostree|/cow|overlayroot|LiveOS|airootfs", mount[0] if mount else ""
    )
    overlay = mount and not booted
    grouped = re.search("docker|kubepods|containerd|lxc", _text(root / "proc/1/cgroup"))
    return {"container": bool(marked or overlay or grouped)}


def cgroup(root: Path) -> Found:
    """Reads the cgroup's memory limit and headroom."""
    group = ram.cgroup(root)
    return {"cgroup_limit_gib": gib(group.limit), "cgroup_headroom_gib": gib(group.headroom)} if group else {}


def cpu_quota(root: Path, counts: Found) -> Found:
    """Caps the counts of cores and threads at the cgroup's CPU quota, since more threads would stall each other."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for part in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / part
            quota = _text(folder / "cpu.max")
            if not quota:  # cgroup v1
                quota = f"{_text(folder / 'cpu.cfs_quota_us')} {_text(folder / 'cpu.cfs_period_us')}"
            if match := re.fullmatch(r"(\d+) (\d+)", quota):
                quotas.append(max(1, int(match[1]) // int(match[2])))
    if not quotas:
        return {}
    return {"cpu": {key: min(counts[key], *quotas) for key in ("cores", "threads") if key in counts}}


def cpu(root: Path) -> Found:
    """Reads the CPU's name and vector instructions."""
    text = (root / "proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    listed = re.search(r"^(?:flags|Features)\s*: (.*)", text, re.MULTILINE)
    if not listed:
        raise LookupError("/proc/cpuinfo lists no flags")
    flags = set(listed[1].replace("pni", "sse3").split())
    features = [feature for feature in VECTOR_FEATURES if feature in flags]
    if flags >= FULL_AVX512:
        features.append("avx512")
    return {"cpu": {"name": name[1] if name else None, "features": features}}


def core_kinds(root: Path, under_wsl: bool) -> Found:
    """Counts the performance and efficiency cores of a CPU that has both."""
    if under_wsl:
        raise LookupError("WSL shows every core as the same kind")
    counts = {}
    for key, kind in (("performance_cores", "cpu_core"), ("efficiency_cores", "cpu_atom")):
        spans = re.findall(r"(\d+)(?:-(\d+))?", _text(root / "sys/devices" / kind / "cpus"))
        threads = [n for first, last in spans for n in range(int(first), int(last or first) + 1)]
        siblings = (_text(root / f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in threads)
        counts[key] = len(set(siblings))
    return {"cpu": counts} if all(counts.values()) else {}


def spinning(root: Path, device: int, under_wsl: bool) -> Found:
    """Finds out whether the block device with this number is a spinning disk."""
    major = device >> 8 & 0xFFF
    minor = device & 0xFF | device >> 12 & 0xFFF00
    node = (root / f"sys/dev/block/{major}:{minor}").resolve()
    if under_wsl or node.name.startswith(("vd", "xvd")):
        raise LookupError("a virtual disk claims to spin, whatever disk it is stored on")
    flag = _text(node / "queue/rotational") or _text(node.parent / "queue/rotational")
    if not flag:
        raise LookupError("the file system is not on one block device")
    return {"disk": {"spinning": flag == "1"}}


def pci_gpus(root: Path) -> Found:
    """Lists the AMD and Intel GPUs on the PCI bus, and says why an NVIDIA GPU is expected, if one is."""
    gpus = []
    has_nvidia = False
    for device in sorted((root / "sys/bus/pci/devices").glob("*")):
        if not _text(device / "class").startswith("0x03"):
            continue
        vendor = _text(device / "vendor")
        has_nvidia |= vendor == NVIDIA
        if vendor in VENDORS:
            memory = _text(device / "mem_info_vram_total")
            name = _text(device / "product_name") or _pci_name(root, vendor[2:], _text(device / "device")[2:])
            gpus.append({"name": name, "vendor": VENDORS[vendor], "vram_gib": gib(int(memory)) if memory else None})
            if VENDORS[vendor] == "intel":  # its integrated GPU always has this place on the bus
                gpus[-1]["integrated"] = device.name.endswith("00:02.0")
    module = re.search(r" (\d+\.\d+[.\d]*) ", _text(root / "proc/driver/nvidia/version"))
    expected = None
    if module:
        expected = f"the NVIDIA kernel module {module[1]} is loaded"
    elif has_nvidia:
        expected = "an NVIDIA GPU is on the PCI bus"
    return {"gpus": gpus, "nvidia_expected": expected}


def _pci_name(root: Path, vendor: str, device: str) -> str:
    """Looks up a GPU's name in the system's list of PCI ids."""
    names = _text(root / "usr/share/misc/pci.ids") or _text(root / "usr/share/hwdata/pci.ids")
    match = re.search(rf"^{vendor}  .*\n(?:[\t#].*\n)*?\t{device}  (.*)", names, re.MULTILINE)
    maker = "AMD" if vendor == "1002" else "Intel"
    model = match[1] if match else f"GPU {device}"
    return f"{maker} {model}"
