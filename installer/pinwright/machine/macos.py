"""A Mac's own facts, from sysctl."""

import re

from pinwright.machine.probing import Found, Probes, gib, output_of

METAL_SHARE = 0.65  # the low end of Metal's recommended working set; going past the limit can panic the kernel


def probes() -> Probes:
    return {"cpu.features": lambda: parse(output_of("/usr/sbin/sysctl", "-a"))}


def parse(text: str) -> Found:
    values = dict(re.findall(r"^([\w.]+): (.*)", text, re.MULTILINE))
    name = values["machdep.cpu.brand_string"]
    flags = {"avx": "avx1_0", "avx2": "avx2_0", "fma": "fma", "avx512f": "avx512f", "asimd": "neon"}
    cpu: Found = {"name": name, "features": [f for f, key in flags.items() if values.get(f"hw.optional.{key}") == "1"]}
    if "hw.perflevel1.physicalcpu" in values:
        cpu["performance_cores"] = int(values["hw.perflevel0.physicalcpu"])
        cpu["efficiency_cores"] = int(values["hw.perflevel1.physicalcpu"])
    limit = int(values.get("iogpu.wired_limit_mb", 0)) << 20 or int(values["hw.memsize"]) * METAL_SHARE
    gpus = [{"name": name, "vendor": "apple", "vram_gib": gib(limit)}] if name.startswith("Apple") else []
    return {"kernel": values.get("kern.osrelease"), "cpu": cpu, "gpus": gpus}
