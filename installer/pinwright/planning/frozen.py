"""Flags stay as they are until the user, the request or the hardware changes, however the recommendations move."""

from pinwright.config.address import spelled_out
from pinwright.config.flags import Config, flags_of
from pinwright.config.merge import hand_edits
from pinwright.engines.interface import Intent
from pinwright.machine.facts import Gpu, Machine
from pinwright.machine.metal import metal_limit_gib
from pinwright.planning.intent import with_parked
from pinwright.profiles.record import State
from pinwright.request.settings import RECOMMENDED, Setting, Settings
from pinwright.system.text_tools import digest
from pinwright.tables.engine_spec import Template

KEPT = "kept from the last setup; --update plans it again"


def inputs_of(intent: Intent, state: State, config: Config) -> str:
    """A digest of what the flags follow from, besides the request: the hardware, the edits and a router's members."""
    machine, template = intent.machine, intent.template
    gpus = [(gpu.name, _vram_gib(machine, gpu), gpu.bus_gbps) for gpu in machine.gpus]
    hardware = [machine.cpu.name, machine.cpu.fast_cores, round(machine.usable_ram_gib), gpus, machine.under_wsl]
    edits = hand_edits(state.generated, with_parked(config, state.parked, template), template)
    members = {name: member.fingerprint for name, member in intent.members.items()}
    return digest([hardware, machine.pin_ceiling_gib, sorted(map(str, edits)), members])


def _vram_gib(machine: Machine, gpu: Gpu) -> int:
    """Metal's default limit moves with macOS, and that is no change of hardware. Stored digests count it as 65%."""
    if gpu.vendor == "apple" and gpu.vram_gib == metal_limit_gib(machine.ram_gib, machine.kernel):
        return round(0.65 * machine.ram_gib)
    return round(gpu.vram_gib or 0)


def is_held(intent: Intent) -> bool:
    """Whether the profile keeps its flags as they were last generated."""
    previous, measured = intent.previous, intent.measured
    if not intent.mode.replans or not intent.on_disk or intent.request.update:
        return False
    if intent.changed or set(previous.requested) - set(intent.request.values):
        return False
    # A repair must be free to move flags, and so must the engine's own sizing of a config that has never run.
    is_repair = measured.pin_limit_gib is not None or measured.refused_flags or measured.cache_missed
    is_repair = is_repair or measured.tensor_split_failed or measured.needs_full_kv is not None
    if is_repair or (measured.sizing and not previous.validation):
        return False
    if previous.planned_for is None:
        return _unchanged_as_far_as_recorded(intent)
    return previous.planned_for == inputs_of(intent, previous, intent.config)


def _unchanged_as_far_as_recorded(intent: Intent) -> bool:
    """Formats 1 and 2 have no digest of the inputs, only the members and what the last validation saw."""
    previous = intent.previous
    now = {"config": digest(intent.on_disk), "ram_gib": round(intent.machine.ram_gib)}
    then = previous.validation.facts if previous.validation else {}
    members = {name: member.fingerprint for name, member in intent.members.items()}
    return members == previous.members and all(then.get(key, value) == value for key, value in now.items())


def settings_as_held(settings: Settings, proposed: Config, held: Config, template: Template) -> Settings:
    """Where today's recommendation differs from the flag that is kept, the plan shows the one that is kept."""

    def values(config: Config) -> dict[str, str]:
        flags = flags_of(config, template)
        return {flag.name: flags.get(flag.name) for flag in flags} | spelled_out(config, template)

    table, kept = dict(settings.table), values(held)
    for key, value in values(proposed).items():
        if key in table and table[key].layer == RECOMMENDED and kept.get(key) != value:
            del table[key]
            if str(kept.get(key)).isdecimal() and key != "engine.gpus":  # that one is a list
                table[key] = Setting(int(kept[key]), RECOMMENDED, KEPT)
    return Settings(table)
