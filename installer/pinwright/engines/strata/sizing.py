"""What a Strata config will take, and its pins in the order in which the engine makes them."""

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines.common_choices import capability
from pinwright.engines.datatypes import Footprint, GpuUse, Pin
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Facts
from pinwright.engines.strata import hardware
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import CATALOGUE, LIMITS, TEMPLATE, Entry
from pinwright.engines.strata.hardware import vram_gib
from pinwright.errors import Finding, hint
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Gpu, Machine, Method
from pinwright.system.units import GB, GIB, MIB

LAYERS = 12
NATIVE_CONTEXT = 262144
CONVERSATION_CACHE = 8 * GIB  # at most
CONVERSATION_CACHE_SHARE = 0.4  # of the free RAM
EMBEDDING = 322 * MIB
PLE_ROW = 2560 * 4
PLE_TABLE = int(LIMITS.ple_table_gb * GB)
BASE_RAM = 3 * GIB
WDDM_SPLIT_ARENA = 8 * GIB
ARENA_MARGIN = 2 * GIB  # an arena that fills the pool makes every later allocation fail
NO_CAP = 2**62
CELL = CATALOGUE.cell_bytes


def kv_gb(context: int, kv_type: str) -> float:
    """The size of a KV cache by upstream's figure: 13 layers with the draft's, in GB, which it compares with GiB."""
    return max(0, context) * (LAYERS + 1) * CELL.get(kv_type, CELL["fp16"]) / GB


def experts_in_vram_gb(entry: Entry, gpus: list[Gpu], context: int, kv_type: str, images: bool) -> float:
    """The GB of experts that stay in VRAM in the low-RAM mode."""
    beside = LIMITS.dense_vram + kv_gb(context - 32768, kv_type)
    free = sum(max(0, vram_gib(gpu) - beside) for gpu in gpus)
    if images:
        free -= LIMITS.vram_reserve_mib / 1000
    return min(entry.arena, max(0, free))


def kv_methods(machine: Machine, gates: Gates, env: dict[str, str]) -> list[Method]:
    """The ways in which the engine tries to pin the KV copy, in its order."""
    is_known = gates.build.version or "kv-register" in gates.build.evidence
    if machine.os != "linux" or (is_known and not gates.has("kv-register")):
        return ["alloc"]
    forced = env.get("STRATA_KV_HOST_REGISTER")
    return ["register", "alloc"] if forced == "1" or (forced != "0" and machine.dxg) else ["alloc", "register"]


def prefill_chunk(flags: Flags) -> int:
    rows = flags.get("--prefill").rpartition(":")[2]
    return int(rows) if rows.isdecimal() and len(rows) < 8 and int(rows) else 8192


def slots_of(flags: Flags, parallel: object) -> int:
    """The number of batch slots. `parallel` is the config's key."""
    return min(8, max(1, flags.count("--batch", parallel if isinstance(parallel, int) else 1)))


def kv_copies(slots: int) -> int:
    """The number of streamed KV caches. Batch slots come on top of the main session."""
    return slots + 1 if slots > 1 else 1


def drafter(gates: Gates, entry: Entry | None, gpus: list[Gpu], drafting: str | None = None) -> str:
    """The draft method that Strata's server will choose. `drafting` is the config's key."""
    if not strata_build(gates.build).server_reaches("0.2.16") or not gates.has("draft"):
        return "mtp"
    if drafting in ("mtp", "dflash2", "off"):
        return drafting
    if not entry or not entry.dflash2:
        return "mtp"
    low, high = LIMITS.no_dflash2_vram
    is_tight = any(gpu.vendor == "nvidia" and low <= vram_gib(gpu) < high for gpu in gpus)
    return "mtp" if is_tight and entry.size == "IQ3_S" else "dflash2"


def estimate(facts: Facts, config: Config) -> Footprint:
    """Works out the memory that a config will take, and its speed."""
    flags = flags_of(config, TEMPLATE)
    context = max(1, flags.count("--max-context", 4096))
    if config.get("arch"):
        return Footprint(context, unsized=f"Pinwright has no sizing for Strata's {config['arch']} models")
    machine = facts.machine
    gates = facts.gates()
    entry: Entry | None = facts.model.shape
    env = facts.environ | config.get("env", {})
    gpus = hardware.gpus_of(machine, config)

    kv_type = TEMPLATE.kv_types.get(flags.get("--kv"), "fp16")
    cell = CELL[kv_type]
    draft_cell = CELL["int8"] if kv_type == "k8v4" else cell
    slots = slots_of(flags, config.get("parallel"))
    resident = _resident_cells(flags, gates, context)
    kv_layers = LAYERS * (kv_copies(slots) if resident < context else slots)

    pins = [Pin("embedding", 1, EMBEDDING, ["alloc"], required=False)]
    if resident < context:
        methods = kv_methods(machine, gates, env)
        pins.append(Pin("kv", kv_layers, context * cell + 1024, methods, required=True))
        if "--mtp" in flags and drafter(gates, entry, gpus, config.get("drafting")) == "mtp":
            pins.append(Pin("kv-draft", 1, context * draft_cell + 1024, methods, required=False))
    staging = _ple_buffers(flags, gates, gpus, env)
    others = sum(pin.count * pin.bytes for pin in pins + staging)

    arena = from_disk = optional_ple = 0
    prompt_tps = decode_tps = None
    if entry:
        in_vram = experts_in_vram_gb(entry, gpus, resident, kv_type, "--vision" in flags)
        arena = _arena(entry, flags, experts_in_vram_gb(entry, gpus, context, kv_type, "--vision" in flags))
        from_disk = _from_disk(entry, flags, machine.usable_ram - BASE_RAM - others, in_vram, arena)
        prompt_tps, decode_tps = _speeds(entry, in_vram, from_disk, facts.build.backend)
        may_load_ple = "--ple-io" not in flags and staging and env.get("STRATA_PLE_AUTO_RAM") != "0"
        ple_fits = entry.arena_bytes + PLE_TABLE + LIMITS.ple_headroom * GIB <= machine.usable_ram
        if may_load_ple and ple_fits and gates.has("ple-in-ram"):
            optional_ple = PLE_TABLE
    if any(name in flags for name in TEMPLATE.alternatives[0]):  # only a part of the experts is in RAM
        pinned = 0 if env.get("STRATA_RESIDENT_PIN") == "0" else arena
    else:
        pinned = min(arena, _arena_cap(machine, gates, env, len(gpus), others))
    if pinned:
        pins.append(Pin("experts", 1, pinned, ["register"], required=False))

    # Every GPU holds the dense weights and its share of the KV cache. The expert cache then fills what is left.
    needed = (LIMITS.dense_vram - 1) * GIB + resident * slots * (LAYERS * cell + draft_cell) // max(1, len(gpus))
    reserve = flags.count("--vram-reserve-mib", LIMITS.vram_reserve_mib) * MIB
    ram = BASE_RAM + arena + others + (PLE_TABLE if flags.get("--ple-io") == "ram" else optional_ple)
    uses = []
    for gpu in gpus:
        own = int(vram_gib(gpu) * GIB)
        capacity = 0
        if gpu.shares_ram:  # beyond its carve-out, it may borrow half of the RAM
            capacity = own + machine.usable_ram // 2
            ram += max(0, needed - own)
        uses.append(GpuUse(gpu, max(needed, own - reserve), needed, capacity))
    return Footprint(
        context,
        from_disk=from_disk,
        prompt_tps=prompt_tps,
        decode_tps=decode_tps,
        kv=context * cell * kv_layers,
        ram=ram,
        mapped=optional_ple,  # the engine does without it when less RAM is free
        growth=_conversation_cache(flags, gates, machine.usable_ram, ram),
        gpus=uses,
        pins=pins + staging,
        cell_bytes=cell,
        resident=resident,
        findings=_warnings(flags, gates, context, config.get("env", {})),
        unsized=None if entry else "the model is not in the catalogue, so its experts are not counted",
    )


def _resident_cells(flags: Flags, gates: Gates, context: int) -> int:
    """The cells of the KV cache that stay in VRAM."""
    asked = flags.count("--kv-resident", 0)
    fewest = 4096 if gates.has("small-kv-resident") else 20480
    return min(context, max(asked, fewest)) if asked > 0 else context


def _ple_buffers(flags: Flags, gates: Gates, gpus: list[Gpu], env: dict[str, str]) -> list[Pin]:
    """The pins through which the PLE table's rows pass, which hold one prefill chunk each."""
    if "--no-ple" in flags:
        return []
    is_one_nvidia = len(gpus) == 1 and gpus[0].vendor == "nvidia" and capability(gpus[0]) >= 7
    grows = flags.get("--prefill") == "auto" and gates.has("large-prefill") and env.get("STRATA_NV_CHUNK") != "0"
    rows = 32768 if is_one_nvidia and grows else prefill_chunk(flags)
    return [Pin("ple", 2, rows * PLE_ROW, ["alloc"], required=False)]


def _arena(entry: Entry, flags: Flags, in_vram: float) -> int:
    """The bytes of experts that the engine keeps in RAM."""
    if "--ssd-experts" in flags:
        return 0
    if "--resident-budget-gib" in flags:
        return min(entry.arena_bytes, int(flags.number("--resident-budget-gib", 0) * GIB))
    if "--resident-experts" in flags or "--resident-cpu-experts" in flags:
        return int(entry.arena_bytes * (1 - in_vram / entry.arena))
    return 0 if "--mmap-experts" in flags else entry.arena_bytes


def _pin_setting(env: dict[str, str]) -> str:
    return env.get("STRATA_ARENA_PIN_GIB", "").strip().lower()


def _arena_cap(machine: Machine, gates: Gates, env: dict[str, str], gpu_count: int, other_pins: int) -> int:
    """The most bytes of a whole arena that the engine will pin."""
    cap = _pin_setting(env)
    if cap == "none":
        return 0 if gates.has("arena-pin-none") else NO_CAP  # an older engine reads it as 0
    if cap == "auto":
        return max(0, ceiling(machine, "register").bytes - other_pins - 2 * ARENA_MARGIN)
    if cap.replace(".", "", 1).isdecimal():
        return int(float(cap) * GIB) or NO_CAP
    return WDDM_SPLIT_ARENA if machine.wddm and gpu_count > 1 else NO_CAP


def _from_disk(entry: Entry, flags: Flags, ram_left: int, in_vram: float, in_ram: int) -> int:
    """The bytes of experts that are in neither VRAM nor RAM. Mapped ones get what the engine and the system leave."""
    if "--mmap-experts" in flags:
        in_ram = max(0, ram_left - LIMITS.least_system_ram * GIB)
    elif "--resident-budget-gib" not in flags and "--ssd-experts" not in flags:
        return 0
    return max(0, entry.arena_bytes - int(in_vram * GB) - in_ram)


def _conversation_cache(flags: Flags, gates: Gates, ram: int, taken: int) -> int:
    """The RAM that parked conversations may take. The newest server raises the engine's default."""
    if "--conversation-cache-mib" in flags or not gates.has("conversation-cache"):
        return flags.count("--conversation-cache-mib", 0) * MIB
    most = CONVERSATION_CACHE
    if strata_build(gates.build).server_reaches("0.2.23"):
        most = max(most, ram // 4)
    return min(most, int(CONVERSATION_CACHE_SHARE * max(0, ram - taken)))


def _speeds(entry: Entry, in_vram: float, from_disk: int, backend: str) -> tuple[float, float]:
    """Estimates prefill and decode. Decode waits for the experts that are not in VRAM."""
    rates = CATALOGUE.speed
    disk_penalty = (rates.disk_slowdown - 1) * from_disk / GB
    # A token uses as many experts in a pruned model, and so a larger share of them.
    decode = rates.decode * entry.kept_experts / max(1, entry.arena - in_vram + disk_penalty)
    decode = min(rates.fastest_decode, decode)
    prefill = rates.prefill * entry.kept_experts / (entry.arena + disk_penalty)
    if backend == "hip":
        prefill *= rates.amd_prefill_share
        decode *= rates.amd_decode_share
    return round(prefill), round(decode, 1)


def _warnings(flags: Flags, gates: Gates, context: int, env: dict[str, str]) -> list[Finding]:
    found = []
    if context > NATIVE_CONTEXT and "--rope-scaling" not in flags:
        message = f"The context of {context} is above the model's {NATIVE_CONTEXT}, and there is no --rope-scaling."
        found.append(Finding("context_too_long", "warning", message, "Add --rope-scaling yarn and --rope-scale."))
    if _pin_setting(env) == "none" and not gates.has("arena-pin-none"):
        message = f"{gates.build} may read STRATA_ARENA_PIN_GIB=none as 0, and then pins all of the experts."
        found.append(Finding("pin_ceiling", "warning", message, hint("Write 1 in its place, or", "setup", "--update")))
    return found
