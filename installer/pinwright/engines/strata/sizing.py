"""What a Strata config will take, and its pins in the order in which the engine makes them."""

from pinwright import versions
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines.build import Build
from pinwright.engines.choosing import capability
from pinwright.engines.interface import Facts
from pinwright.engines.strata import hardware
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import CATALOGUE, LIMITS, TEMPLATE, Entry
from pinwright.engines.values import Footprint, GpuUse, Pin
from pinwright.errors import Finding, hint
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Gpu, Machine, Method
from pinwright.units import GB, GIB, MIB

CELL = {"fp16": 2048, "int8": 1056, "k8v4": 816, "q4_0": 576}
LAYERS = 12
NATIVE_CONTEXT = 262144
SMALLEST_RESIDENT, OLD_SMALLEST_RESIDENT = 4096, 20480
CONVERSATION_CACHE, CONVERSATION_CACHE_SHARE = 8 * GIB, 0.4  # the most, and its share of the free RAM
EMBEDDING = 322 * MIB
PLE_ROW, PLE_CHUNK = 2560 * 4, 8192
PLE_TABLE = int(LIMITS.ple_table_gb * GB)
PLE_AUTO_RAM = "STRATA_PLE_AUTO_RAM"
LARGEST_CHUNK = 32768
BASE_RAM = 3 * GIB
WDDM_SPLIT_ARENA = 8 * GIB
ARENA_MARGIN = 2 * GIB  # an arena that fills the pool makes every later allocation fail


def kv_gb(context: int, kv_type: str) -> float:
    """Upstream's figure: 13 layers with the draft's, in GB, which it then compares with GiB."""
    return context * (LAYERS + 1) * CELL.get(kv_type, CELL["fp16"]) / GB


def held_gb(entry: Entry, gpus: list[Gpu], context: int, kv_type: str, images: bool) -> float:
    """The GB of experts that stay in VRAM in the low-RAM mode."""
    beside = LIMITS.dense_vram + kv_gb(max(0, context - 32768), kv_type)
    free = sum(max(0, (gpu.vram_gib or 0) - beside) for gpu in gpus)
    return min(entry.size.arena, max(0, free - LIMITS.vram_reserve_mib / 1000 if images else free))


def kv_methods(facts: Facts, env: dict[str, str]) -> list[Method]:
    known = facts.build.version or "kv-register" in facts.build.evidence
    if facts.machine.os != "linux" or (known and not facts.gates().has("kv-register")):
        return ["alloc"]
    forced = (facts.environ | env).get("STRATA_KV_HOST_REGISTER")
    return ["register", "alloc"] if forced == "1" or (forced != "0" and facts.machine.dxg) else ["alloc", "register"]


def prefill_chunk(flags: Flags) -> int:
    rows = flags.get("--prefill").rpartition(":")[2]
    return int(rows) if rows.isdecimal() and len(rows) < 8 and int(rows) else PLE_CHUNK


def _largest_chunk(facts: Facts, flags: Flags, gpus: list[Gpu], env: dict[str, str]) -> int:
    one_gpu = len(gpus) == 1 and gpus[0].vendor == "nvidia" and capability(gpus[0]) >= 7
    grows = (
        flags.get("--prefill") == "auto" and facts.gates().has("large-prefill") and env.get("STRATA_NV_CHUNK") != "0"
    )
    return LARGEST_CHUNK if one_gpu and grows else prefill_chunk(flags)


def slots_of(flags: Flags, config: Config) -> int:
    parallel = config.get("parallel")
    return min(8, max(1, flags.count("--batch", parallel if isinstance(parallel, int) else 1)))


def kv_copies(slots: int) -> int:
    """Batch slots come on top of the main session."""
    return slots + 1 if slots > 1 else 1


def server_reaches(build: Build, product: str) -> bool:
    """By the server's own number if that can be read, and otherwise by the engine that came with it."""
    build = strata_build(build)
    if build.product_version:
        return versions.parts(build.product_version) >= versions.parts(product)
    if build.install.base == build.install.root and build.is_present:
        return False  # the old layout
    known = build.server_version or build.version
    return bool(known and TEMPLATE.reaches(known, CATALOGUE.products[product]))


def drafter(facts: Facts, drafting: str | None, gpus: list[Gpu]) -> str:
    """The draft method that Strata's server will choose."""
    entry: Entry | None = facts.model.shape
    if not (server_reaches(facts.build, "0.2.16") and facts.gates().has("draft")):
        return "mtp"
    if drafting in ("mtp", "dflash2", "off"):
        return drafting
    tight = (
        entry
        and entry.size_name == "IQ3_S"
        and any(
            g.vendor == "nvidia" and LIMITS.no_dflash2_vram[0] <= (g.vram_gib or 0) < LIMITS.no_dflash2_vram[1]
            for g in gpus
        )
    )
    return "dflash2" if entry and entry.family.dflash2 and not tight else "mtp"


def gpus_of(machine: Machine, config: Config) -> list[Gpu]:
    given = config.get("gpu", list(config.get("gpu_roles") or ()))
    wanted = [str(index).strip() for index in (given if isinstance(given, list) else str(given).split(","))]
    usable = hardware.ranked(machine)
    return [gpu for index in wanted for gpu in usable if str(gpu.index) == index] or usable[:1]


def _arena(entry: Entry, flags: Flags, gpus: list[Gpu], context: int, kv_type: str) -> int:
    if "--ssd-experts" in flags:
        return 0
    if "--resident-budget-gib" in flags:
        return min(entry.arena_bytes, int(flags.number("--resident-budget-gib", 0) * GIB))
    if "--resident-experts" in flags or "--resident-cpu-experts" in flags:
        return int(
            entry.arena_bytes * (1 - held_gb(entry, gpus, context, kv_type, "--vision" in flags) / entry.size.arena)
        )
    return 0 if "--mmap-experts" in flags else entry.arena_bytes


def _arena_pin(arena: int, whole: bool, gpus: list[Gpu], env: dict[str, str], facts: Facts, others: int) -> int:
    machine, cap = facts.machine, env.get("STRATA_ARENA_PIN_GIB", "").strip().lower()
    if not whole:
        return 0 if env.get("STRATA_RESIDENT_PIN") == "0" else arena
    if cap == "none":
        return 0 if facts.gates().has("arena-pin-none") else arena  # an older engine reads it as 0, which is no limit
    if cap == "auto":
        return min(arena, max(0, ceiling(machine, "register").bytes - others - 2 * ARENA_MARGIN))
    if cap.replace(".", "", 1).isdecimal():
        return min(arena, int(float(cap) * GIB)) or arena
    return min(arena, WDDM_SPLIT_ARENA) if machine.wddm and len(gpus) > 1 else arena


def _from_disk(entry: Entry, flags: Flags, machine: Machine, in_vram: float, in_ram: int) -> int:
    """The bytes of experts that are in neither VRAM nor RAM. Mapped experts get whatever RAM the system can spare."""
    if "--mmap-experts" in flags:
        in_ram = max(0, machine.usable_ram - LIMITS.least_system_ram * GIB)
    elif "--resident-budget-gib" not in flags and "--ssd-experts" not in flags:
        return 0
    return max(0, entry.arena_bytes - int(in_vram * GB) - in_ram)


def _conversation_cache(facts: Facts, flags: Flags, free: int) -> int:
    """The RAM that parked conversations may take. The newest server raises the engine's default."""
    if "--conversation-cache-mib" in flags or not facts.gates().has("conversation-cache"):
        return flags.count("--conversation-cache-mib", 0) * MIB
    most = max(CONVERSATION_CACHE, facts.machine.usable_ram // 4 if server_reaches(facts.build, "0.2.23") else 0)
    return min(most, int(CONVERSATION_CACHE_SHARE * free))


def _loads_ple_itself(facts: Facts, flags: Flags, env: dict[str, str]) -> bool:
    """Whether the engine will load the PLE table into RAM without being told to."""
    entry: Entry | None = facts.model.shape
    is_off = env.get(PLE_AUTO_RAM) == "0" or "--ple-io" in flags or "--no-ple" in flags
    if not entry or is_off or not facts.gates().has("ple-in-ram"):
        return False
    return entry.arena_bytes + PLE_TABLE + LIMITS.ple_headroom * GIB <= facts.machine.usable_ram


def _gpu_use(machine: Machine, gpu: Gpu, needed: int, reserve: int) -> GpuUse:
    """The VRAM that the engine takes. An integrated GPU has its carve-out, and may borrow half of the RAM."""
    own = int((gpu.vram_gib or 0) * GIB)
    capacity = own + machine.usable_ram // 2 if gpu.shares_ram else 0
    return GpuUse(gpu, max(needed, own - reserve), needed, capacity)


def speeds(entry: Entry, in_vram: float, from_disk: int, is_amd: bool) -> tuple[float, float]:
    """Estimates of prefill and decode. Decode waits for the experts that are not in VRAM."""
    rates, disk_penalty = CATALOGUE.speed, (CATALOGUE.speed.disk_slowdown - 1) * from_disk / GB
    decode = min(rates.fastest_decode, rates.decode / max(1, entry.size.arena - in_vram + disk_penalty))
    prefill = rates.prefill / (entry.size.arena + disk_penalty)
    if is_amd:
        prefill, decode = prefill * rates.amd_prefill_share, decode * rates.amd_decode_share
    return round(prefill), round(decode, 1)


def estimate(facts: Facts, config: Config) -> Footprint:
    flags, machine, env = flags_of(config, TEMPLATE), facts.machine, config.get("env", {})
    context = max(1, flags.count("--max-context", 4096))
    if config.get("arch"):
        return Footprint(context, unsized=f"Pinwright has no sizing for Strata's {config['arch']} models")
    entry: Entry | None = facts.model.shape
    kv_type = TEMPLATE.kv_types.get(flags.get("--kv"), "fp16")
    cell, draft_cell = CELL[kv_type], CELL["int8" if kv_type == "k8v4" else kv_type]
    slots = slots_of(flags, config)
    asked = flags.count("--kv-resident", 0)
    smallest = SMALLEST_RESIDENT if facts.gates().has("small-kv-resident") else OLD_SMALLEST_RESIDENT
    resident = min(context, max(asked, smallest)) if asked > 0 else context
    gpus = gpus_of(machine, config)
    pins = [Pin("embedding", 1, EMBEDDING, ["alloc"], required=False)]
    if resident < context:
        methods = kv_methods(facts, env)
        pins.append(Pin("kv", LAYERS * kv_copies(slots), context * cell + 1024, methods, required=True))
        if "--mtp" in flags and drafter(facts, config.get("drafting"), gpus) == "mtp":
            pins.append(Pin("kv-draft", 1, context * draft_cell + 1024, methods, required=False))
    rows = _largest_chunk(facts, flags, gpus, facts.environ | env)
    staging = [] if "--no-ple" in flags else [Pin("ple", 2, rows * PLE_ROW, ["alloc"], required=False)]
    others = sum(pin.count * pin.bytes for pin in pins + staging)
    arena = _arena(entry, flags, gpus, context, kv_type) if entry else 0
    whole = not any(name in flags for name in TEMPLATE.alternatives[0])
    if pinned := _arena_pin(arena, whole, gpus, facts.environ | env, facts, others):
        pins.append(Pin("experts", 1, pinned, ["register"], required=False))
    # Every GPU holds the dense weights and its share of the KV cache. The expert cache then fills what is left.
    needed = (LIMITS.dense_vram - 1) * GIB + resident * slots * (LAYERS * cell + draft_cell) // max(1, len(gpus))
    reserve = flags.count("--vram-reserve-mib", LIMITS.vram_reserve_mib) * MIB
    findings = []
    if context > NATIVE_CONTEXT and "--rope-scaling" not in flags:
        message = f"The context of {context} is above the model's {NATIVE_CONTEXT}, and there is no --rope-scaling."
        findings.append(Finding("context_too_long", "warning", message, "Add --rope-scaling yarn and --rope-scale."))
    if env.get("STRATA_ARENA_PIN_GIB", "").strip().lower() == "none" and not facts.gates().has("arena-pin-none"):
        message = f"{facts.build} may read STRATA_ARENA_PIN_GIB=none as 0, and then pins all of the experts."
        findings.append(
            Finding("pin_ceiling", "warning", message, hint("Write 1 in its place, or", "setup", "--update"))
        )
    borrowed = sum(max(0, needed - int((gpu.vram_gib or 0) * GIB)) for gpu in gpus if gpu.shares_ram)
    optional_ple = PLE_TABLE if _loads_ple_itself(facts, flags, facts.environ | env) else 0
    ram = BASE_RAM + arena + others + borrowed + (PLE_TABLE if flags.get("--ple-io") == "ram" else optional_ple)
    in_vram = held_gb(entry, gpus, resident, kv_type, "--vision" in flags) if entry else 0
    from_disk = _from_disk(entry, flags, machine, in_vram, arena) if entry else 0
    prompt_tps, decode_tps = speeds(entry, in_vram, from_disk, facts.build.backend == "hip") if entry else (None, None)
    return Footprint(
        context=context,
        from_disk=from_disk,
        prompt_tps=prompt_tps,
        decode_tps=decode_tps,
        kv=context * cell * LAYERS * (kv_copies(slots) if resident < context else slots),
        ram=ram,
        mapped=optional_ple,  # the engine does without it when less RAM is free
        growth=_conversation_cache(facts, flags, max(0, machine.usable_ram - ram)),
        gpus=[_gpu_use(machine, gpu, needed, reserve) for gpu in gpus],
        pins=pins + staging,
        cell_bytes=cell,
        resident=resident,
        findings=findings,
        unsized=None if entry else "the model is not in the catalogue, so its experts are not counted",
    )
