"""Whether a footprint fits a machine, for any engine. Estimates warn; measurements and plain capacity decide."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pinwright.engines.datatypes import Footprint
from pinwright.engines.interface import Plan
from pinwright.errors import Finding, hint
from pinwright.machine.ceilings import Ceiling, ceiling, windows_ram_gib
from pinwright.machine.facts import Gpu, Machine, Method
from pinwright.request.settings import Settings
from pinwright.system.units import GIB, size
from pinwright.tables.engine_spec import Template

COMMON_SETTINGS = (
    "engine.name",
    "engine.version",
    "engine.path",
    "engine.platform",
    "engine.files",
    "model.files",
    "model.repository",
    "model.id",
    "model.context",
    "model.use",
    "engine.releases_url",
    "memory.pin_limit_gib",
    "server.host",
    "server.port",
    "server.api_key",
    "server.allow",
    "server.profiles",
    "server.autostart",
    "chat.",
    "validation.",
    "extra.",
)
CHANGE_WHAT_IS_SERVED = ("sampling.", "model.lora", "model.reasoning", "server.idle_minutes")


def findings(plan: Plan) -> list[Finding]:
    """Checks a plan against the machine's RAM, VRAM, limits on pinning and system settings."""
    return [*_ram(plan), *_vram(plan), *_pins(plan), *_single_pins(plan), *_surroundings(plan)]


def _ram(plan: Plan) -> Iterator[Finding]:
    machine = plan.machine
    footprint = plan.footprint
    engine_messages = [finding.message for finding in plan.findings if finding.cause == "too_little_ram"]
    if footprint.ram > machine.usable_ram or engine_messages:
        needs = f"it needs {size(footprint.ram)} of RAM, and this machine has {size(machine.usable_ram)}"
        words = engine_messages[0] if engine_messages else f"{plan.model.id} does not fit: {needs}."
        yield Finding(_ram_limit(machine, footprint.ram), "error", words)
    elif footprint.ram + footprint.growth > machine.usable_ram:
        message = f"Caches may grow by {size(footprint.growth)} after the start, which is more RAM than is left."
        yield Finding("tight_ram", "warning", message)
    if footprint.from_disk:
        message = f"{size(footprint.from_disk)} of {plan.model.id} fit in neither RAM nor VRAM, and stream from disk."
        yield Finding("streams_from_disk", "info", message)


def _ram_limit(machine: Machine, needed: int) -> str:
    """Returns the cause of a lack of RAM: a limit that the user can raise, or the RAM itself."""
    if machine.usable_ram_gib < machine.ram_gib:
        return "cgroup_limit"
    host = windows_ram_gib(machine)
    larger_guest_would_do = machine.ram_gib < host - 12 and needed <= (host - 8) * GIB
    return "wsl_guest_too_small" if larger_guest_would_do else "host_ram_exhausted"


def _vram(plan: Plan) -> Iterator[Finding]:
    limit = plan.settings["memory.vram_limit_gib"] if "memory.vram_limit_gib" in plan.template.settings else None
    for gpu, _, needed, _ in plan.footprint.gpus:
        needs = f"The plan needs {size(needed)} of VRAM"
        if gpu.vram_gib and (gpu.vendor == "apple" or not gpu.shares_ram) and needed > gpu.vram_gib * GIB:
            yield Finding("vram_exhausted", "error", f"{needs}, and the {gpu.name} has {size(gpu.vram_gib * GIB)}.")
        elif limit is not None and needed > limit * GIB:
            yield Finding("vram_exhausted", "error", f"{needs}, and memory.vram_limit_gib allows {size(limit * GIB)}.")


def pin_ceiling(plan: Plan) -> Ceiling:
    """Returns the ceiling that applies to the plan's largest pin."""
    pins = [pin for pin in plan.footprint.pins if pin.required] or plan.footprint.pins
    methods: list[Method] = max(pins, key=lambda pin: pin.count * pin.bytes).methods if pins else ["register"]
    return max(ceiling(plan.machine, method, plan.settings["memory.pin_limit_gib"]) for method in methods)


def _pins(plan: Plan) -> Iterator[Finding]:
    """Reports required pins that exceed the ceiling. Only a measured ceiling makes that an error."""
    required = [pin for pin in plan.footprint.pins if pin.required]
    wanted = sum(pin.count * pin.bytes for pin in required)
    most = pin_ceiling(plan)
    if wanted <= most.bytes:
        return
    call = "cudaHostRegister" if "register" in required[0].methods else "cudaHostAlloc"
    message = f"The plan must pin {size(wanted)} with {call}, and the pin ceiling is {most}."
    if most.measured:
        yield Finding("pin_ceiling", "error", message)
    else:
        yield Finding("pin_ceiling", "warning", message, hint("To measure it", "probe"))


def _single_pins(plan: Plan) -> Iterator[Finding]:
    """Warns of limits on the size of one pin. The rehearsal pins in small slices, so it would not find these."""
    machine = plan.machine
    largest = max((pin.bytes for pin in plan.footprint.pins), default=0)
    words = f"The engine pins {size(largest)} in one call"
    if largest >= 2 * GIB and re.match(r"6\.11\b", machine.kernel or ""):
        yield Finding(
            "kernel_2g_pin_bug",
            "warning",
            f"{words}. Linux 6.11 refuses 2 GiB or more, and loses that RAM until a reboot.",
            "Move to kernel 6.12.",
        )
    if largest >= 511 * GIB and (machine.driver_major or 580) >= 580:
        yield Finding(
            "per_call_limit_512g", "warning", f"{words}, and from driver 580 one call can pin at most 512 GiB."
        )


def _surroundings(plan: Plan) -> Iterator[Finding]:
    """Reports what WSL, a cgroup or Windows' settings do to the plan."""
    machine = plan.machine
    paths = [str(plan.model.path), *plan.config["args"]] if machine.wsl else []
    for path in paths:
        if drive := re.match(r"/mnt/[a-z]/", path):
            message = f"The model is under {drive[0]}, a Windows drive, which WSL reads at about 100 to 250 MB/s."
            yield Finding("slow_model_path", "warning", message, "Move it into the guest's own file system.")
            break
    if machine.cgroup_limit_gib and machine.usable_ram_gib < machine.ram_gib:
        yield Finding(
            "cgroup_limit",
            "info",
            f"Planned within the cgroup limit of {size(machine.usable_ram)}, not the host's {machine.ram_gib:.0f} GiB.",
        )
    host = windows_ram_gib(machine)
    is_small_guest = machine.under_wsl and machine.host_ram_gib and machine.ram_gib < min(0.6 * host, host - 12)
    # A low-RAM plan is small because the guest is, so a large model counts as well as a large plan.
    if is_small_guest and max(plan.footprint.ram, plan.model.download_bytes) > 0.5 * machine.usable_ram:
        message = (
            f"The WSL guest has {machine.ram_gib:.0f} of the PC's {host:.0f} GiB of RAM, and the plan is made for that."
        )
        yield Finding(
            "wsl_guest_too_small",
            "warning",
            message,
            f"In %UserProfile%\\.wslconfig, under [wsl2], set memory={host - 8:.0f}GB. Then run wsl --shutdown.",
        )
    yield from machine_findings(machine)


def machine_findings(machine: Machine) -> Iterator[Finding]:
    """Warns of Windows settings that would affect any plan."""
    for problem in machine.wslconfig.problems if machine.wslconfig else ():
        yield Finding(
            "wslconfig_ignored",
            "warning",
            f".wslconfig is not in force: {problem}.",
            "Correct it, and run wsl --shutdown.",
        )
    if machine.gpus and machine.small_page_file:
        message = (
            f"Windows' page file is {machine.page_file_gib:.1f} GiB. VRAM is charged to RAM plus the page file, so "
            "allocations can fail with VRAM free."
        )
        yield Finding(
            "windows_commit_pressure", "warning", message, 'Set the page file to "System managed" and restart Windows.'
        )


def unused_settings(settings: Settings, template: Template) -> Iterator[Finding]:
    """Reports requested settings that this engine does not have.

    A shared file may contain settings for another engine, so only a feature that is switched on is an error.
    """
    for key, setting in settings.table.items():
        if not setting.is_asked or key.startswith(COMMON_SETTINGS) or key in template.settings:
            continue
        message = f"{key} is not a setting of {template.name}."
        if setting.value == "on" or key.startswith(CHANGE_WHAT_IS_SERVED):
            yield Finding("unsupported_setting", "error", message)
        elif setting.value not in ("off", False):
            yield Finding("unsupported_setting", "warning", message)


class Shortage(NamedTuple):
    gpu: Gpu | None  # None for RAM
    needed: int
    free: int


def shortages(machine: Machine, footprint: Footprint) -> list[Shortage]:
    """Lists the RAM and the GPUs that have too little memory free right now.

    Plans are made from capacity. What is free only decides whether they can be tried now.
    """
    needs: list[tuple[Gpu | None, int, float | None]] = [
        (None, footprint.ram - footprint.mapped, free)
        for free in (machine.ram_available_gib, machine.cgroup_headroom_gib)
    ]
    needs += [(use.gpu, use.needed, use.gpu.vram_free_gib) for use in footprint.gpus]
    return [
        Shortage(gpu, needed, int(free * GIB))
        for gpu, needed, free in needs
        if free is not None and needed > free * GIB
    ]
