"""A Mac's own facts, from sysctl."""

import re
from itertools import count, takewhile

from pinwright.machine.metal import metal_limit_gib
from pinwright.machine.queries import Found, Probes, gib, output_of


def probes() -> Probes:
    return {"cpu.features": lambda: parse(output_of("/usr/sbin/sysctl", "-a") + "\n" + _translated())}


def _translated() -> str:
    """Returns the line that says whether we run under Rosetta, which `sysctl -a` leaves out."""
    return output_of("/usr/sbin/sysctl", "-i", "sysctl.proc_translated")


def parse(text: str) -> Found:
    """Reads the facts about the CPU and the GPU from sysctl's output."""
    values = dict(re.findall(r"^([\w.]+): (.*)", text, re.MULTILINE))
    name = values.get("machdep.cpu.brand_string", "")
    # Under Rosetta, Python and what it starts see an x86 machine.
    silicon = "Apple" in name or "1" in (values.get("sysctl.proc_translated"), values.get("hw.optional.arm64"))
    if silicon and not name.startswith("Apple"):
        name = "Apple silicon"
    if silicon:
        features = ["asimd"]
    else:
        keys = {"avx": "avx1_0", "avx2": "avx2_0", "fma": "fma", "avx512f": "avx512f"}
        features = [feature for feature, key in keys.items() if values.get(f"hw.optional.{key}") == "1"]
    found: Found = {
        "kernel": values.get("kern.osrelease"),
        "cpu": {"name": name, "features": features} | _core_kinds(values),
    }
    if silicon:
        users_limit = gib(int(values.get("iogpu.wired_limit_mb", 0)) << 20)
        limit = users_limit or metal_limit_gib(gib(int(values.get("hw.memsize", 0))), found["kernel"])
        found |= {"arch": "arm64", "gpus": [{"name": name, "vendor": "apple", "vram_gib": limit or None}]}
    return found


def _core_kinds(values: dict[str, str]) -> Found:
    """Counts the performance and efficiency cores.

    It goes by each level's name: some chips have two tiers of fast cores, and no slow ones.
    """
    counts = {"performance_cores": 0, "efficiency_cores": 0}
    for level in takewhile(lambda n: f"hw.perflevel{n}.physicalcpu" in values, count()):
        slow = values.get(f"hw.perflevel{level}.name", "Efficiency" if level else "") == "Efficiency"
        counts["efficiency_cores" if slow else "performance_cores"] += int(values[f"hw.perflevel{level}.physicalcpu"])
    return dict(counts) if counts["performance_cores"] else {}
