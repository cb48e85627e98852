"""Sets llama-server's log against the plan. Its worst failures leave it healthy and only slow."""

import re
from collections import Counter
from typing import Any

from pinwright.engines.interface import Plan
from pinwright.engines.values import Review
from pinwright.errors import Finding
from pinwright.units import MIB, size

BUFFER = re.compile(r"(\S+) +(model|KV|RS|output|compute) buffer size = +([\d.]+) MiB")
COMPANION = re.compile("creating MTP draft context|clip_model_loader")  # these follow with no load of a model
HOST = ("CPU", "AMX", "BLAS")
CHAT_PAGE = "/"
TOLERANCE = 0.15


def logged_buffers(log: str, has_draft: bool = False) -> Counter[tuple[str, str]]:
    """Bytes by (device, kind), of the main model's last load: --fit makes a trial one first, and a draft follows."""
    loads = log.split("loaded meta data with")
    if has_draft and len(loads) > 2:
        loads.pop()
    found: Counter[tuple[str, str]] = Counter()
    for device, kind, mib in BUFFER.findall(COMPANION.split(loads[-1])[0]):
        kind = "KV" if kind == "RS" else kind
        found[device, kind] = int(float(mib) * MIB) + (0 if kind == "compute" else found[device, kind])
    return found


def read_run(plan: Plan, log: str, reports: dict[str, Any]) -> Review:
    logged, expected = logged_buffers(log, "--model-draft" in plan.flags), plan.footprint.expected
    measured: Counter[str] = Counter(kv=0, gpu_model=0, pinned_model=0) if logged else Counter()
    for (device, kind), count in logged.items():
        on_host = device.startswith(HOST) or device.endswith("_Host")
        measured["ram" if on_host else "gpu_buffers"] += count
        if kind == "KV":
            measured["kv"] += count
        elif kind == "model" and not on_host:
            measured["gpu_model"] += count
        elif kind == "model" and device == "CUDA_Host":
            measured["pinned_model"] += count
    measured["chat_page"] = int(isinstance(reports.get(CHAT_PAGE), str) and "Not Found" not in reports[CHAT_PAGE])
    symptoms, notes = [], []
    if logged and expected.get("gpu_model") and not measured["gpu_model"]:
        symptoms.append(
            ("no_usable_gpu", f"{size(expected['gpu_model'])} of weights were planned on the GPU, and none is there")
        )
    elif logged and expected.get("pinned_model") and not measured["pinned_model"]:
        symptoms.append(
            ("silent_pin_fallback", f"{size(expected['pinned_model'])} planned as CUDA_Host is a CPU buffer")
        )
    for key, what in (("kv", "KV cache"), ("gpu_model", "weights on the GPU")):
        if measured[key] and expected.get(key) and abs(measured[key] / expected[key] - 1) > TOLERANCE:
            notes.append(
                Finding(
                    "plan_differs",
                    "info",
                    f"The engine's {what}: {size(measured[key])}, where {size(expected[key])} was planned.",
                )
            )
    system = re.search(r"system_info: .*", log)
    lacking = [
        f
        for f in ("avx2", "avx512")
        if f in (plan.machine.cpu.features or ()) and system and f"{f.upper()} = 1" not in system[0]
    ]
    said = any(finding.cause == "slow_build" for finding in plan.findings)
    if "avx2" in lacking and expected.get("cpu_weights") and not said:
        message = (
            f"This build uses no {' or '.join(lacking).upper().replace(' OR ', ' or ')}, which this CPU has, so the "
            "part that runs on the CPU is slower than it could be."
        )
        flags = "engine.source=compile" if plan.build.managed else "engine.path=auto"
        remedy = f"For one that does: pinwright setup --update --set {flags}"
        notes.append(Finding("slow_cpu_build", "warning", message, remedy))
    return Review(symptoms, notes, dict(measured))
