"""Strata's flags. On native Linux these are the choices of upstream's setup 0.1.45, mixed units included."""

import math

from pinwright.config.flags import Config, Flag
from pinwright.engines.common_choices import kv_type
from pinwright.engines.datatypes import Footprint
from pinwright.engines.interface import Facts
from pinwright.engines.strata import hardware, sizing
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import LIMITS, TEMPLATE, Entry
from pinwright.engines.strata.sizing import NATIVE_CONTEXT, kv_gb
from pinwright.errors import BadInput, Finding, Unmet, hint
from pinwright.machine.ceilings import ceiling
from pinwright.machine.paths import home_on
from pinwright.request.settings import Choices
from pinwright.system.units import GB, GIB, size

LONGEST_CONTEXT = 1048576
TAIL_SKIP = "STRATA_ROUTE_TAIL_SKIP"


def propose(facts: Facts) -> tuple[Config, Choices]:
    """Chooses the config for a request, and records why."""
    proposal = Proposal(facts)
    return proposal.config(), proposal.choices


class Proposal:
    """Chooses the GPUs, the context and the KV type when it is made, since all else depends on those."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.machine = facts.machine
        self.settings = facts.settings
        self.build = strata_build(facts.build)
        self.choices = Choices(facts.settings)
        self.choose = self.choices.choose
        self.warn = self.choices.warn
        self.ram = facts.machine.usable_ram_gib
        entry: Entry | None = facts.model.shape
        self.entry = entry
        self.budgeted = self.settings["memory.ram_budget_gib"] is not None
        if entry and entry.budgeted and self.ram < entry.arena_gib + LIMITS.budget_mode_below_spare_ram:
            self.budgeted = True
        self.gpus, why = hardware.choose(self.machine, self.settings, single=self.budgeted)
        self.indexes = [gpu.index for gpu in self.gpus]
        self.choose("engine.gpus", self.indexes, why)
        self.vram = min(map(hardware.vram_gib, self.gpus))
        self.model_ram = entry.ram_beside(self.vram) if entry else 0
        self.context = self._context()
        if self.context <= LIMITS.longest_fp16_context:
            self.kv_type = kv_type(TEMPLATE, self.choices, "fp16", "a short context")
        else:
            self.kv_type = kv_type(TEMPLATE, self.choices, "int8", "half the size of fp16")
        self.gates = facts.gates({"args": ["--kv", self.kv_type], "gpu": self.indexes, "backend": self.build.backend})

    def config(self) -> Config:
        build = self.build
        settings = self.settings
        entry = self.entry
        self._check_machine()
        images = self._images()
        config: Config = {"exe": build.exe, "args": self._args(images != "off"), "cwd": build.cwd}
        if entry:
            config["tokenizer"] = str(self.facts.model.path / "tokenizer")
            config["model_name"] = f"{entry.model_name}-{entry.size.lower()}"
            config["log"] = str(build.install.config_folder / f"strata-{entry.slug}.log")
        is_split = len(self.gpus) > 1
        config |= {
            "lib_dirs": build.lib_dirs,
            "port": settings["server.port"],
            "host": settings["server.host"],
            "gpu": self.indexes if is_split else self.indexes[0],
            "gpus_asked": True,
        }
        name = self.facts.intent.name
        optional = {
            "layer_split": is_split and "auto",
            "cuda": 12 if build.cuda == "12" and build.backend == "cuda" else None,
            "backend": "hip" if build.backend == "hip" else None,
            "api_key": settings["server.api_key"],
            "cors_origins": settings["server.allowed_origins"],
            "vision": entry and self._vision(entry, images),
            "aliases": None if name == "default" else [name],
            "drafting": build.server_reaches("0.2.16") and settings["model.draft"],
        }
        config |= {key: value for key, value in optional.items() if value}
        return config | {"env": self._env(config)}

    def _check_machine(self) -> None:
        covers_blackwell = self.facts.intent.config.get("cuda") == 12 or self.gates.has("cuda12-blackwell")
        hardware.check(self.machine, self.gpus, self.build.cuda, self.build.backend, covers_blackwell)
        on_amd = [name for name in ("amd", "amd-on-windows") if TEMPLATE.features[name].when in self.gates.conditions]
        for feature in (self.entry and self.entry.feature, *on_amd):
            if feature and self.build.version:
                self.gates.require(feature)
        if any((gpu.uuid or "").startswith("MIG-") for gpu in self.gpus):
            self.warn("mig_ignored", "Strata's server selects GPUs by number, and cannot be limited to one MIG slice.")

    def _args(self, images: bool) -> list[str]:
        """The engine's flags, in the order in which upstream's setup writes them."""
        entry = self.entry
        streaming = self._streaming()
        args = self._model_flags(entry) + self._drafting() if entry else []
        args += ["--max-context", str(self.context)]
        if self.context > NATIVE_CONTEXT:
            args += ["--rope-scaling", "yarn", "--rope-scale", f"{self.context / NATIVE_CONTEXT:.8g}"]
        if self.kv_type != "fp16" and self._allowed("memory.kv_type", "--kv", self.kv_type):
            args += ["--kv", self.kv_type]
        if entry:
            args += self._low_ram(entry, images) + self._ple_io(entry)
        if streaming:
            args += ["--kv-resident", str(self.settings["memory.kv_resident"])]
        if entry and self.budgeted and self._allowed("memory.ram_budget_gib", "--resident-budget-gib"):
            args += ["--resident-budget-gib", f"{self._budget(entry, streaming):g}"]
        if images:
            args += ["--vision", "--vram-reserve-mib", str(LIMITS.vram_reserve_mib)]
        fast = self.machine.cpu.performance_cores or 0
        slow = self.machine.cpu.efficiency_cores or 0
        if slow > fast > 0:
            args += ["--pool-workers", str(fast - 1 + slow // 2)]
        if self.settings["server.keep_cache"] == "on" and (table := TEMPLATE.kept_cache):
            args += table.flags_for(table.folder_in(home_on(self.machine), self.facts.intent.name))
        return args

    def _env(self, config: Config) -> dict[str, str]:
        footprint = sizing.estimate(self.facts, config)
        env = self._pin_limits(footprint, any(word.startswith("--resident-") for word in config["args"]))
        # The engine skips some experts unless told not to, and older servers do not tell it.
        is_lossy = self.build.backend == "cuda" and self.gates.has("lossy-tail-skip")
        if is_lossy and TAIL_SKIP not in self.facts.environ and not self.build.server_reaches("0.2.17"):
            why = "the engine's default skips experts, which changes answers"
            env[TAIL_SKIP] = self.choices.choose_flag(f"env.{TAIL_SKIP}", "0", why)
        if footprint.mapped and footprint.ram > self.machine.usable_ram:
            env["STRATA_PLE_AUTO_RAM"] = "0"  # the engine's own test leaves out the KV cache
        return env

    def _drafting(self) -> list[str]:
        """The flags for the MTP layer. A newer server swaps them for the drafter of its choice at each start."""
        asked = self.settings["model.draft"]
        swaps = self.build.server_reaches("0.2.16")
        if asked not in (None, "off", "mtp", "dflash2"):
            raise BadInput("bad_value", "model.draft: Strata takes auto, off, mtp or dflash2, and no file.")
        if asked == "dflash2" and self.settings.asked("model.draft"):
            self.gates.require("draft")
            if not swaps:
                message = "model.draft: DFlash2 needs Strata's server 0.2.16."
                raise Unmet("engine_too_old", message, self.gates.remedy("draft"))
        if asked == "off" and not swaps:
            return []
        method = sizing.drafter(self.gates, self.entry, self.gpus)
        self.choose("model.draft", method, "the server's choice for this model and GPU")
        return ["--spec", "4", "--spec-min-p", "0.5", "--mtp", str(self.facts.model.sidecars["--mtp"].path)]

    def _closed_gate(self, flag: str, value: str = "") -> str | None:
        return next((name for name in self.gates.on(Flag(flag, (value,))) if not self.gates.has(name)), None)

    def _allowed(self, key: str, flag: str, value: str = "") -> bool:
        """Whether the build can run a flag. A closed gate turns a recommendation off, and refuses a request."""
        closed = self._closed_gate(flag, value)
        if closed and self.settings.asked_any([key]):
            self.gates.require(closed)
        return not closed

    def _context(self) -> int:
        if self.facts.gates().has("default-128k"):
            context = self.choose("model.context", 131072, "upstream's default on every GPU")
        else:
            steps = LIMITS.budget_mode_contexts if self.budgeted else LIMITS.contexts
            why = f"for {self.vram:.0f} GiB of VRAM" + (" in the budget mode" if self.budgeted else "")
            context = self.choose("model.context", next(tokens for vram, tokens in steps if self.vram >= vram), why)
        if context > LONGEST_CONTEXT and self.settings.asked("model.context"):
            message = f"model.context: Strata reaches {LONGEST_CONTEXT} tokens with YaRN, not {context}."
            raise Unmet("context_too_long", message)
        entry = self.entry
        left = self.ram - kv_gb(context, "int8") - LIMITS.system_ram
        if entry and entry.size.startswith("IQ3") and context > 131072 and left < entry.arena:
            message = f"{self.ram:.0f} GiB of RAM is tight for {entry.id} with a context of {context}."
            self.warn("tight_ram", message, "Use a shorter context if it swaps.")
        return context

    def _shard(self, entry: Entry, number: int) -> str:
        return str(self.facts.model.sidecars["--native"].path.with_name(entry.shard(number)))

    def _model_flags(self, entry: Entry) -> list[str]:
        args = ["--pack", str(self.facts.model.path), "--native", self._shard(entry, 1)]
        if entry.shards == 2:
            args += ["--ple-gguf", self._shard(entry, entry.ple_shard)]
        profile = self.build.install.base / "data" / entry.profile
        return [*args, "--expert-profile", str(profile), "--expert-cache", "auto", "--prefill", "auto"]

    def _streaming(self) -> bool:
        """Chooses whether the KV cache is kept in RAM."""
        if self.settings["memory.kv_streaming"] == "on":
            self._allowed("memory.kv_streaming", "--kv-resident")
        return self.choose("memory.kv_streaming", *self._recommended_streaming()) == "on"

    def _recommended_streaming(self) -> tuple[str, str]:
        settings = self.settings
        beyond_resident = self.context - settings["memory.kv_resident"]
        is_asked_for = beyond_resident > 0 and settings.table["memory.kv_resident"].layer != "default"
        if self.context < LIMITS.shortest_streamed_context and not is_asked_for:
            return "off", f"a context below {LIMITS.shortest_streamed_context} stays in VRAM"
        if closed := self._closed_gate("--kv-resident"):
            why = self.gates.why(closed)
            if settings["memory.kv_streaming"] != "off" and (self.build.version or closed in self.build.evidence):
                cost = size(kv_gb(beyond_resident, self.kv_type) * GB)
                message = f"{why}. Without it the KV cache takes {cost} more VRAM from the experts."
                self.warn("gate_closed", message, self.gates.remedy(closed))
            return "off", why
        intent = self.facts.intent
        slots = sizing.slots_of(intent.fixed, settings["server.slots"] or intent.config.get("parallel"))
        need = kv_gb(self.context, self.kv_type) * sizing.kv_copies(slots)
        enough = self.model_ram + need + 1
        if self.ram < enough:
            return "off", f"it needs {enough:.0f} GiB of RAM with this model, and there are {self.ram:.0f}"
        methods = sizing.kv_methods(self.machine, self.gates, self.facts.environ | settings.env())
        most = max(ceiling(self.machine, method, settings["memory.pin_limit_gib"]) for method in methods)
        if need * GB + sizing.EMBEDDING > most.bytes:
            return "off", f"{size(need * GB)} of KV cache is above the pin ceiling of {most}"
        return "on", f"{size(need * GB)} of KV cache fits in RAM and under the pin ceiling of {most}"

    def _low_ram(self, entry: Entry, images: bool) -> list[str]:
        """The flag that keeps only a part of the experts in RAM, or maps them, where they do not all fit."""
        if self.budgeted or entry.budgeted:
            return []
        lacking = entry.arena + LIMITS.low_ram_below_spare_ram - self.ram
        in_vram = sizing.experts_in_vram_gb(entry, self.gpus, self.context, self.kv_type, images)
        reduced = "resident" if lacking <= in_vram and not self._closed_gate("--resident-experts") else "mmap"
        holds = "cannot hold" if lacking > 0 else "holds"
        why = f"{self.ram:.0f} GiB of RAM {holds} {entry.arena:.0f} GB of experts and the system"
        mode = self.choose("memory.low_ram", reduced if lacking > 0 else "off", why)
        if mode == "on":
            mode = reduced
        if mode == "mmap" and not self._holds_experts(entry):
            message = f"{entry.id} has {entry.arena:.0f} GB of experts, which RAM and VRAM together cannot hold."
            self.choices.findings.append(Finding("too_little_ram", "error", message))
        if mode == "resident":
            self._allowed("memory.low_ram", "--resident-experts")
        return [] if mode == "off" else [f"--{mode}-experts"]

    def _holds_experts(self, entry: Entry) -> bool:
        if entry.ram_counts_vram:
            return self.ram >= self.model_ram
        in_vram = sum(max(0, hardware.vram_gib(gpu) - LIMITS.dense_vram) for gpu in self.gpus)
        return self.ram - LIMITS.least_system_ram + in_vram >= entry.arena

    def _budget(self, entry: Entry, streaming: bool) -> float:
        """The GiB of experts that stay in RAM in the budget mode."""
        system = LIMITS.newer_system_ram if self.gates.has("larger-ram-budget") else LIMITS.system_ram
        spare = round(self.ram) - system
        if streaming:
            spare -= math.ceil(kv_gb(self.context, self.kv_type))
        budget = max(LIMITS.smallest_ram_budget, min(spare, int(entry.arena_gib)))
        return self.choose("memory.ram_budget_gib", budget, f"RAM less {system} GiB for the system and file cache")

    def _ple_io(self, entry: Entry) -> list[str]:
        """Loads the PLE table from a spinning disk. A newer engine has its own test, which the flag bypasses."""
        if self.machine.wsl or not self.machine.disk.spinning or self.gates.has("ple-in-ram"):
            return []
        taken = max(self.model_ram, (entry.arena_bytes + sizing.BASE_RAM) / GIB)
        return ["--ple-io", "ram"] if self.ram - taken - LIMITS.ple_table_gb >= LIMITS.ple_spare_ram else []

    def _images(self) -> str:
        """Chooses where images are encoded: gpu, cpu or off."""
        by_default = self.entry and self.entry.budgeted and self.vram >= LIMITS.images_vram
        wanted = self.choose("model.images", "on" if by_default else "off", "this family's default")
        if wanted != "on":
            return wanted
        return "gpu" if self.vram >= LIMITS.images_on_gpu_vram else "cpu"

    def _vision(self, entry: Entry, images: str) -> Config | None:
        if images == "off":
            return None
        machine = self.machine
        vision: Config = {
            "exe": str(machine.path(self.build.binary).with_name(machine.program("strata-vision"))),
            "mmproj": str(self.facts.model.sidecars["vision.mmproj"].path),
            "model": self._shard(entry, 1),
        }
        if images == "gpu":
            return vision | {"gpu": True, "max_tokens": 1024}
        threads = machine.cpu.threads or 2 * (machine.cpu.cores or 4)
        return vision | {"gpu": False, "max_tokens": 300, "threads": max(1, threads // 2)}

    def _pin_limits(self, footprint: Footprint, is_resident: bool) -> dict[str, str]:
        """Limits the arena's pin. The engine pins until the driver refuses, which can starve later allocations."""
        machine = self.machine
        least = "none" if self.gates.has("arena-pin-none") else "1"
        if machine.os == "windows" and self.gpus[0].shares_ram and not is_resident:
            return {"STRATA_ARENA_PIN_GIB": least}  # on a Strix Halo, registering the experts takes all of the VRAM
        most = ceiling(machine, "register", self.settings["memory.pin_limit_gib"])
        arena = sum(pin.bytes for pin in footprint.pins if pin.name == "experts")
        room = max(0, most.bytes - (footprint.pinned - arena) - sizing.ARENA_MARGIN)
        if arena <= room or not (most.measured or machine.wddm):
            return {}
        cause = "windows_pin_budget" if machine.wddm else "pin_ceiling"
        because = f"because the pin ceiling is {most}"
        if is_resident:
            self.warn(cause, f"The {size(arena)} of experts in RAM stay unpinned, {because}.")
            return {"STRATA_RESIDENT_PIN": "0"}
        message = f"Only about {size(room)} of the {size(arena)} of experts will be pinned, {because}."
        remedy = "" if most.measured else hint("To measure the real ceiling", "probe")
        self.warn(cause, f"{message} Prompts will be slower.", remedy)
        if machine.os == "windows" and not most.measured:
            return {"STRATA_ARENA_PIN_GIB": "auto"}  # there the engine can ask Windows for its budget
        return {"STRATA_ARENA_PIN_GIB": str(room // GIB or least)}
