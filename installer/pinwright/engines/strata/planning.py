"""Strata's flags. On native Linux these are the choices of upstream's setup 0.1.45, mixed units included."""

import math

from pinwright.config.flags import Config, Flag
from pinwright.engines.choosing import kv_type
from pinwright.engines.interface import Facts
from pinwright.engines.strata import hardware, sizing
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import LIMITS, TEMPLATE, Entry
from pinwright.engines.strata.sizing import ARENA_MARGIN, NATIVE_CONTEXT, kv_gb
from pinwright.engines.values import Footprint
from pinwright.errors import BadInput, Finding, Hint, Unmet, hint
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Gpu
from pinwright.request.settings import Choices
from pinwright.units import GB, GIB, size

LONGEST_CONTEXT = 1048576
TAIL_SKIP = "STRATA_ROUTE_TAIL_SKIP"
GIB_IN_GB = GIB / GB


def propose(facts: Facts) -> tuple[Config, Choices]:
    proposal = Proposal(facts)
    return proposal.config(), proposal.choices


class Proposal:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.choices = facts, Choices(facts.settings)
        self.machine, self.settings, self.build = facts.machine, facts.settings, strata_build(facts.build)
        self.entry: Entry | None = self.facts.model.shape
        self.ram = self.machine.usable_ram_gib
        tight = bool(
            self.entry
            and self.entry.family.budgeted
            and self.ram < self.entry.size.arena / GIB_IN_GB + LIMITS.budget_mode_below_spare_ram
        )
        self.budgeted = tight or self.settings["memory.ram_budget_gib"] is not None
        self.gpus: list[Gpu]
        self.gpus, why = hardware.choose(self.machine, self.settings, single=self.budgeted)
        self.choices.choose("engine.gpus", [gpu.index for gpu in self.gpus], why)
        self.vram = min(gpu.vram_gib or 0 for gpu in self.gpus)
        self.context = self._context()
        short = self.context <= LIMITS.longest_fp16_context
        self.kv_type = kv_type(
            TEMPLATE, self.choices, "fp16" if short else "int8", "a short context" if short else "half the size of fp16"
        )
        so_far = {
            "args": ["--kv", self.kv_type],
            "gpu": [gpu.index for gpu in self.gpus],
            "backend": self.build.backend,
        }
        self.gates = facts.gates(so_far)

    def config(self) -> Config:
        machine, build, settings = self.machine, self.build, self.settings
        in_use = self.facts.intent.config.get("cuda") == 12
        hardware.check(machine, self.gpus, build.cuda, build.backend, in_use or self.gates.has("cuda12-blackwell"))
        on_amd = [name for name in ("amd", "amd-on-windows") if TEMPLATE.features[name].when in self.gates.conditions]
        for feature in (self.entry and self.entry.size.feature, *on_amd):
            if feature and build.version:
                self.gates.require(feature)
        if any((gpu.uuid or "").startswith("MIG-") for gpu in self.gpus):
            self.choices.warn(
                "mig_ignored", "Strata's server selects GPUs by number, and cannot be held to one MIG slice."
            )
        images, streaming = self._images(), self._streaming()
        args = [*self._model_flags(), "--max-context", str(self.context)]
        if self.context > NATIVE_CONTEXT:
            args += ["--rope-scaling", "yarn", "--rope-scale", f"{self.context / NATIVE_CONTEXT:.8g}"]
        if self.kv_type != "fp16" and self._allowed("memory.kv_type", "--kv", self.kv_type):
            args += ["--kv", self.kv_type]
        args += self._low_ram(images != "off") + self._ple_io()
        if streaming:
            args += ["--kv-resident", str(settings["memory.kv_resident"])]
        args += self._budget(streaming)
        if images != "off":
            args += ["--vision", "--vram-reserve-mib", str(LIMITS.vram_reserve_mib)]
        args += self._workers()
        config: Config = {"exe": build.exe, "args": args, "cwd": build.cwd}
        if self.entry:
            config |= {
                "tokenizer": str(self.facts.model.path / "tokenizer"),
                "model_name": f"{self.entry.family.model_name}-{self.entry.size_name.lower()}",
                "log": str(build.install.config_folder / f"strata-{self.entry.tag.lower()}.log"),
            }
        config |= {
            "lib_dirs": build.lib_dirs,
            "port": settings["server.port"],
            "host": settings["server.host"],
        }
        config |= {
            "gpu": [gpu.index for gpu in self.gpus] if len(self.gpus) > 1 else self.gpus[0].index,
            "gpus_asked": True,
        }
        optional = {
            "layer_split": "auto" if len(self.gpus) > 1 else None,
            "cuda": 12 if build.cuda == "12" and build.backend == "cuda" else None,
            "backend": "hip" if build.backend == "hip" else None,
            "api_key": settings["server.api_key"],
            "cors_origins": settings["server.allowed_origins"],
            "vision": self._vision(images),
            "aliases": [name] if (name := self.facts.intent.name) != "default" else None,
            "drafting": settings["model.draft"] if sizing.server_reaches(self.build, "0.2.16") else None,
        }
        config |= {key: value for key, value in optional.items() if value}
        footprint = sizing.estimate(self.facts, config)
        env = self._pin_limits(config, footprint) | self._lossless()
        if footprint.mapped and footprint.ram > machine.usable_ram:
            env[sizing.PLE_AUTO_RAM] = "0"  # the engine's own test leaves out the KV cache
        return config | {"env": env}

    def _lossless(self) -> dict[str, str]:
        """The engine skips some experts unless told not to, and older servers do not tell it."""
        lossy = self.build.backend == "cuda" and self.gates.has("lossy-tail-skip")
        unset = TAIL_SKIP not in self.facts.environ and not sizing.server_reaches(self.build, "0.2.17")
        if not lossy or not unset:
            return {}
        return {
            TAIL_SKIP: self.choices.choose(
                f"env.{TAIL_SKIP}", "0", "the engine's default skips experts, which changes answers"
            )
        }

    def _drafting(self) -> list[str]:
        """A newer server swaps these for the drafter of its choice at each start."""
        asked, swaps = self.settings["model.draft"], sizing.server_reaches(self.build, "0.2.16")
        if asked not in (None, "off", "mtp", "dflash2"):
            raise BadInput("bad_value", "model.draft: Strata takes auto, off, mtp or dflash2, and no file.")
        if asked == "dflash2" and self.settings.asked("model.draft"):
            self.gates.require("draft")
            if not swaps:
                raise Unmet(
                    "engine_too_old", "model.draft: DFlash2 needs Strata's server 0.2.16.", self.gates.remedy("draft")
                )
        if asked == "off" and not swaps:
            return []
        self.choices.choose(
            "model.draft", sizing.drafter(self.facts, None, self.gpus), "the server's choice for this model and GPU"
        )
        return ["--spec", "4", "--spec-min-p", "0.5", "--mtp", str(self.facts.model.sidecars["--mtp"].path)]

    def _closed_gate(self, flag: str, value: str = "") -> str | None:
        gates = self.gates.on(Flag(flag, (value,)))
        return next((name for name in gates if not self.gates.has(name)), None)

    def _allowed(self, key: str, flag: str, value: str = "") -> bool:
        """A closed gate turns a recommendation off, and refuses a request."""
        if (closed := self._closed_gate(flag, value)) and self.settings.asked(key):
            self.gates.require(closed)
        return not closed

    def _context(self) -> int:
        steps = LIMITS.budget_mode_contexts if self.budgeted else LIMITS.contexts
        recommended = next(tokens for vram, tokens in steps if self.vram >= vram)
        why = f"for {self.vram:.0f} GiB of VRAM" + (" in the budget mode" if self.budgeted else "")
        if self.facts.gates().has("default-128k"):
            recommended, why = 131072, "upstream's default on every GPU"
        context = self.choices.choose("model.context", recommended, why)
        if context > LONGEST_CONTEXT and self.settings.asked("model.context"):
            raise Unmet(
                "context_too_long", f"model.context: Strata reaches {LONGEST_CONTEXT} tokens with YaRN, not {context}."
            )
        entry = self.entry
        if (
            entry
            and entry.size_name.startswith("IQ3")
            and context > 131072
            and self.ram < entry.size.arena + kv_gb(context, "int8") + LIMITS.system_ram
        ):
            self.choices.warn(
                "tight_ram",
                f"{self.ram:.0f} GiB of RAM is tight for {entry.id} with a context of {context}.",
                "Use a shorter context if it swaps.",
            )
        return context

    def _shard(self, entry: Entry, number: int) -> str:
        return str(self.facts.model.sidecars["--native"].path.with_name(entry.shard(number)))

    def _model_flags(self) -> list[str]:
        if not (entry := self.entry):
            return []
        args = ["--pack", str(self.facts.model.path), "--native", self._shard(entry, 1)]
        if entry.size.shards == 2:
            args += ["--ple-gguf", self._shard(entry, entry.family.ple_shard)]
        args += [
            "--expert-profile",
            str(self.build.install.base / "data" / entry.family.profile),
            "--expert-cache",
            "auto",
        ]
        return [*args, "--prefill", "auto", *self._drafting()]

    def _streaming(self) -> bool:
        intent, settings = self.facts.intent, self.settings
        slots = sizing.slots_of(intent.fixed, {"parallel": settings["server.slots"] or intent.config.get("parallel")})
        need = kv_gb(self.context, self.kv_type) * sizing.kv_copies(slots)
        enough = (self.entry.ram_beside(self.vram) if self.entry else 0) + need + 1
        methods = sizing.kv_methods(self.facts, settings.env())
        most = max(ceiling(self.machine, method, settings["memory.pin_limit_gib"]) for method in methods)
        wanted = self.context >= LIMITS.shortest_streamed_context or (
            settings["memory.kv_resident"] < self.context and settings.table["memory.kv_resident"].layer != "default"
        )
        if settings["memory.kv_streaming"] == "on":
            self._allowed("memory.kv_streaming", "--kv-resident")
        if not wanted:
            choice = "off", f"a context below {LIMITS.shortest_streamed_context} stays in VRAM"
        elif closed := self._closed_gate("--kv-resident"):
            choice = "off", self.gates.why(closed)
            cost = size(kv_gb(max(0, self.context - settings["memory.kv_resident"]), self.kv_type) * GB)
            if settings["memory.kv_streaming"] != "off" and (self.build.version or closed in self.build.evidence):
                self.choices.warn(
                    "gate_closed",
                    f"{self.gates.why(closed)}. Without it the KV cache takes {cost} more VRAM from the experts.",
                    self.gates.remedy(closed),
                )
        elif self.ram < enough:
            choice = "off", f"it needs {enough:.0f} GiB of RAM with this model, and there are {self.ram:.0f}"
        elif need * GB + sizing.EMBEDDING > most.bytes:
            choice = "off", f"{size(need * GB)} of KV cache is above the pin ceiling of {most}"
        else:
            choice = "on", f"{size(need * GB)} of KV cache fits in RAM and under the pin ceiling of {most}"
        return self.choices.choose("memory.kv_streaming", *choice) == "on"

    def _low_ram(self, images: bool) -> list[str]:
        entry = self.entry
        if not entry or self.budgeted or entry.family.budgeted:
            return []
        arena, held = entry.size.arena, sizing.held_gb(entry, self.gpus, self.context, self.kv_type, images)
        resident = self.ram >= arena - held + LIMITS.low_ram_below_spare_ram and not self._closed_gate(
            "--resident-experts"
        )
        reduced = "resident" if resident else "mmap"
        low = self.ram < arena + LIMITS.low_ram_below_spare_ram
        mode = self.choices.choose(
            "memory.low_ram",
            reduced if low else "off",
            f"{self.ram:.0f} GiB of RAM {'cannot hold' if low else 'holds'} {arena:.0f} GB of experts and the system",
        )
        mode = reduced if mode == "on" else mode
        if mode == "mmap" and not self._holds_experts(entry):
            message = f"{entry.id} has {arena:.0f} GB of experts, which RAM and VRAM together cannot hold."
            self.choices.findings.append(Finding("too_little_ram", "error", message))
        if mode == "resident":
            self._allowed("memory.low_ram", "--resident-experts")
        return [] if mode == "off" else [f"--{mode}-experts"]

    def _holds_experts(self, entry: Entry) -> bool:
        if entry.family.ram_counts_vram:
            return self.ram >= entry.ram_beside(self.vram)
        in_vram = sum(max(0, (gpu.vram_gib or 0) - LIMITS.dense_vram) for gpu in self.gpus)
        return self.ram - LIMITS.least_system_ram + in_vram >= entry.size.arena

    def _budget(self, streaming: bool) -> list[str]:
        if not self.budgeted or not self.entry or not self._allowed("memory.ram_budget_gib", "--resident-budget-gib"):
            return []
        system = LIMITS.newer_system_ram if self.gates.has("larger-ram-budget") else LIMITS.system_ram
        spare = round(self.ram) - system - (math.ceil(kv_gb(self.context, self.kv_type)) if streaming else 0)
        budget = max(LIMITS.smallest_ram_budget, min(spare, math.floor(self.entry.size.arena / GIB_IN_GB)))
        budget = self.choices.choose(
            "memory.ram_budget_gib", budget, f"RAM less {system} GiB for the system and file cache"
        )
        return ["--resident-budget-gib", f"{budget:g}"]

    def _ple_io(self) -> list[str]:
        """Loads the PLE table from a spinning disk. A newer engine has its own test, which the flag bypasses."""
        if not self.entry or self.machine.wsl or not self.machine.disk.spinning or self.gates.has("ple-in-ram"):
            return []
        taken = max(self.entry.ram_beside(self.vram), (self.entry.arena_bytes + sizing.BASE_RAM) / GIB)
        return ["--ple-io", "ram"] if self.ram - taken - LIMITS.ple_table_gb >= LIMITS.ple_spare_ram else []

    def _workers(self) -> list[str]:
        fast, slow = self.machine.cpu.performance_cores or 0, self.machine.cpu.efficiency_cores or 0
        return ["--pool-workers", str(fast - 1 + slow // 2)] if slow > fast > 0 else []

    def _images(self) -> str:
        default = bool(self.entry and self.entry.family.budgeted and self.vram >= LIMITS.images_vram)
        wanted = self.choices.choose("model.images", "on" if default else "off", "this family's default")
        if wanted != "on":
            return wanted
        return "gpu" if self.vram >= LIMITS.images_on_gpu_vram else "cpu"

    def _vision(self, images: str) -> Config | None:
        if images == "off" or not self.entry:
            return None
        vision: Config = {
            "exe": str(self.machine.path(self.build.binary).with_name(self.machine.program("strata-vision"))),
            "mmproj": str(self.facts.model.sidecars["vision.mmproj"].path),
            "model": self._shard(self.entry, 1),
            "gpu": images == "gpu",
            "max_tokens": 1024 if images == "gpu" else 300,
        }
        threads = self.machine.cpu.threads or 2 * (self.machine.cpu.cores or 4)
        return vision if images == "gpu" else vision | {"threads": max(1, threads // 2)}

    def _pin_limits(self, config: Config, footprint: Footprint) -> dict[str, str]:
        """Upstream pins the arena until the driver refuses, which can starve every allocation after it."""
        most = ceiling(self.machine, "register", self.settings["memory.pin_limit_gib"])
        arena = sum(pin.bytes for pin in footprint.pins if pin.name == "experts")
        room = most.bytes - (footprint.pinned - arena) - ARENA_MARGIN
        is_resident = any(word.startswith("--resident-") for word in config["args"])
        least = "none" if self.gates.has("arena-pin-none") else "1"
        if self.machine.os == "windows" and self.gpus[0].shares_ram and not is_resident:
            return {"STRATA_ARENA_PIN_GIB": least}  # on a Strix Halo, registering the experts takes all of the VRAM
        if not arena or arena <= room or not (most.measured or self.machine.wddm):
            return {}
        cause = "windows_pin_budget" if self.machine.wddm else "pin_ceiling"
        if is_resident:
            self.choices.warn(
                cause, f"The {size(arena)} of experts in RAM stay unpinned, because the pin ceiling is {most}."
            )
            return {"STRATA_RESIDENT_PIN": "0"}
        self.choices.warn(
            cause,
            f"Only about {size(max(0, room))} of the {size(arena)} of experts will be pinned, because the pin "
            f"ceiling is {most}. Prompts will be slower.",
            Hint() if most.measured else hint("To measure the real ceiling", "probe"),
        )
        if self.machine.os == "windows" and not most.measured:
            return {"STRATA_ARENA_PIN_GIB": "auto"}  # there the engine can ask Windows for its budget
        return {"STRATA_ARENA_PIN_GIB": str(room // GIB) if room >= GIB else least}
