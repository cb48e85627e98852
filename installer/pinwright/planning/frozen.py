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
    """Returns a digest of what decides the flags besides the request: hardware, hand edits and a router's members."""
    machine = intent.machine
    template = intent.template
    gpus = [(gpu.name, _vram_gib(machine, gpu), gpu.bus_gbps) for gpu in machine.gpus]
    hardware = [machine.cpu.name, machine.cpu.fast_cores, round(machine.usable_ram_gib), gpus, machine.under_wsl]
    edits = hand_edits(state.generated, with_parked(config, state.parked, template), template)
    return digest([hardware, machine.pin_ceiling_gib, sorted(map(str, edits)), member_fingerprints(intent)])


def member_fingerprints(intent: Intent) -> dict[str, str]:
    return {name: member.fingerprint for name, member in intent.members.items()}


def _vram_gib(machine: Machine, gpu: Gpu) -> int:
    """Returns a GPU's VRAM as the digest counts it.

    Metal's default limit moves with macOS, and that is no change of hardware. Stored digests count it as 65%.
    """
    if gpu.vendor == "apple" and gpu.vram_gib == metal_limit_gib(machine.ram_gib, machine.kernel):
        return round(0.65 * machine.ram_gib)
    return round(gpu.vram_gib or 0)


def is_frozen(intent: Intent) -> bool:
    """Tells whether the profile's flags are frozen, which means kept as they were last generated."""
    previous = intent.previous
    measured = intent.measured
    if not intent.mode.replans or not intent.on_disk or intent.request.update:
        return False
    if intent.changed or set(previous.requested) - set(intent.request.values):
        return False
    # A repair must be free to move flags, and so must the engine's own sizing of a config that has never run.
    is_repair = (
        measured.pin_limit_gib is not None
        or measured.refused_flags
        or measured.cache_missed
        or measured.tensor_split_failed
        or measured.needs_full_kv is not None
    )
    if is_repair or (measured.sizing and not previous.validation):
        return False
    if previous.planned_for is None:
        return _unchanged_as_far_as_recorded(intent)
    return previous.planned_for == inputs_of(intent, previous, intent.config)


def _unchanged_as_far_as_recorded(intent: Intent) -> bool:
    """Tells whether the members, and the config and RAM that the last validation saw, are still the same.

    A profile from format 1 or 2 has no digest of its inputs, and they cannot be worked out from its record.
    """
    previous = intent.previous
    now = {"config": digest(intent.on_disk), "ram_gib": round(intent.machine.ram_gib)}
    then = previous.validation.facts if previous.validation else {}
    is_same = all(then.get(key, value) == value for key, value in now.items())
    return is_same and member_fingerprints(intent) == previous.members


def settings_as_frozen(settings: Settings, proposed: Config, frozen: Config, template: Template) -> Settings:
    """Returns the settings for the plan to show: a frozen flag's value, where today's recommendation differs."""

    def values(config: Config) -> dict[str, str]:
        flags = flags_of(config, template)
        return {flag.name: flags.get(flag.name) for flag in flags} | spelled_out(config, template)

    table = dict(settings.table)
    kept = values(frozen)
    for key, value in values(proposed).items():
        if key in table and table[key].layer == RECOMMENDED and kept.get(key) != value:
            del table[key]
            if str(kept.get(key)).isdecimal() and key != "engine.gpus":  # that one is a list
                table[key] = Setting(int(kept[key]), RECOMMENDED, KEPT)
    return Settings(table)
