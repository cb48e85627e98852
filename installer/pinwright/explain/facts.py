"""The facts about a machine and a log that a rule's conditions can name. Every signal that was seen is one too."""

import re

from pinwright import shipped
from pinwright.explain import rules
from pinwright.explain.scan import Evidence
from pinwright.machine.ceilings import ceiling, windows_ram_gib
from pinwright.machine.facts import Machine
from pinwright.units import GIB

SIZE = re.compile(r"(?<![\w.])(\d{1,15}(?:\.\d{1,6})?) ?([kmgt])?(?:i?b\b|bytes)( pinned so far)?", re.IGNORECASE)
SIZED_SIGNALS = ("pin_refused", "pin_budget", "out_of_memory", "invalid_value", "host_alloc", "torch", "pin_fallback")
CRASHES = {"assertion", "segfault", "killed", "gpu_error", "kernel_fault", "device_lost", "out_of_memory", "hang"}


def _sizes(lines: dict[str, str]) -> tuple[float | None, float | None]:
    """In GiB: the size of the call that failed, and how much was wanted in all."""
    calls, totals = [], []
    for signal in SIZED_SIGNALS:
        line = lines.get(signal, "")
        found = [
            (float(n) * 1024 ** " kmgt".index(unit.lower() or " ") / GIB, bool(total))
            for n, unit, total in SIZE.findall(line)
        ]
        calls += [gib for gib, total in found if not total][:1]
        totals += [gib + (calls[-1] if calls else 0) for gib, total in found if total]
    call = max(calls, default=None)
    return call, max(totals, default=call if call and call > 4 else None)


def _asked_for(lines: dict[str, str], signal: str) -> float:
    """In GiB. ggml also gives sizes as bare numbers of bytes."""
    line = re.sub(r"of size (\d+)\b(?! ?[a-zA-Z])", r"\1 bytes", lines.get(signal, ""))
    return next((float(n) * 1024 ** " kmgt".index(unit.lower() or " ") / GIB for n, unit, _ in SIZE.findall(line)), 0)


def prompt_tokens(lines: dict[str, str]) -> int:
    """The length of the prompt that was too long, or 0."""
    return max(map(int, re.findall(r"\b(\d{3,8})(?= tokens|,|\})", lines.get("long_prompt", ""))), default=0)


def trained_context(lines: dict[str, str]) -> int | None:
    """The context that the model was trained for, if the log says."""
    found = re.search(r"n_ctx_train\W+(\d{1,9})", lines.get("trained_context", ""))
    return int(found[1]) if found else None


def facts_of(machine: Machine, evidence: Evidence) -> set[str]:
    lines, engine = evidence.lines, evidence.engine and shipped.folder_of(evidence.engine)
    call, wanted = _sizes(lines)
    pool, caps = ceiling(machine, "register").bytes / GIB, machine.pin_ceiling_gib
    refusal = lines.get("pin_refused", "").lower()
    allocated = bool(re.search("hostalloc|mallochost|allochost|pin_memory", refusal)) and "register" not in refusal
    small_caps = [method for method, gib in caps.items() if gib is not None and gib < 2.5]
    measured_small = "register" in small_caps or (bool(small_caps) and "register" not in refusal)
    kernel = re.match(r"\d+\.\d+", machine.kernel or "")
    trained = trained_context(lines)
    facts = {
        "any": True,
        machine.os: True,
        engine or "no_engine": True,
        "known_engine": engine,
        "crashed": lines.keys() & CRASHES,
        "wddm": machine.wddm,
        "wsl": machine.under_wsl,
        "native_linux": machine.os == "linux" and not machine.under_wsl,
        "container": machine.container,
        "amd": any(gpu.vendor == "amd" for gpu in machine.gpus) and not machine.nvidia,
        "integrated_gpu": machine.gpus and all(gpu.shares_ram for gpu in machine.gpus),
        "over_trained_context": trained and prompt_tokens(lines) >= trained,
        "desktop_app": rules.of(evidence.engine).desktop_app_on == machine.os,
        "cgroup": machine.usable_ram_gib < machine.ram_gib,
        "memlock_finite": machine.memlock_gib is not None,
        "starved_guest": machine.ram_gib < windows_ram_gib(machine) - 12,
        "low_commit": (machine.commit_headroom_gib or 99) + (machine.page_file_growth_gib or 0) < 4
        or machine.small_page_file,
        "kernel_6_11": kernel and kernel[0] == "6.11",
        "kernel_other": kernel and kernel[0] != "6.11",
        "driver_before_580": (machine.driver_major or 580) < 580,
        "driver_before_525": (machine.driver_major or 525) < 525,
        "fedora": machine.distribution in ("fedora", "rhel", "centos", "rocky", "almalinux", "bazzite", "nobara"),
        "arch": machine.distribution in ("arch", "manjaro", "cachyos", "endeavouros"),
        "beyond_ram": _asked_for(lines, "host_alloc") > 0.9 * machine.usable_ram_gib,
        "beyond_vram": _asked_for(lines, "device_alloc")
        > (max((g.vram_gib or 0 for g in machine.gpus), default=0) or 96),
        "over_4g": wanted and wanted > 4,
        "over_pool": wanted and wanted > pool,
        "measured_small_cap": measured_small,
        "small_cap_only": measured_small or "small_cap" in lines,
        "no_small_cap": not small_caps
        and max(caps.get("alloc") or 0, machine.pin_at_least_gib.get("alloc") or 0) > 2.5,
        "alloc_call": allocated,
        "call_over_512g": call and call >= 511,
        "call_below_2g": call is not None and call < 2,
        "small_size": wanted is not None and wanted < 3,
        "large_size": wanted and wanted > 4 and not allocated and not measured_small,
        "near_pool": wanted and wanted > 4 and wanted > 0.75 * pool,
        "far_below_pool": wanted is not None and wanted < 3 < pool,
        "over_ram": wanted and wanted > 0.95 * machine.ram_gib,
        "over_cgroup": wanted and machine.cgroup_limit_gib and wanted > 0.85 * machine.cgroup_limit_gib,
        "rounds_over_ram": wanted and wanted < machine.ram_gib < 2 * wanted,
    }
    return {name for name, holds in facts.items() if holds} | set(lines)
