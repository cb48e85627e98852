"""What the user should know before relying on a plan that fits."""

from collections.abc import Iterator

from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import SEARCH, TEMPLATE
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import capacity
from pinwright.engines.llamacpp.search import Choice
from pinwright.errors import Finding, hint
from pinwright.machine.facts import Gpu
from pinwright.system.units import GIB, short_tokens, size

FIRST_REQUEST = 40_000  # tokens, of a coding agent
MANY_MINUTES = 3
TIGHT_RAM = 2 / 3  # the share of the score that the spare RAM keeps


def about_choice(facts: Facts, choice: Choice) -> Iterator[Finding]:
    """Yields findings on a GPU that the search left out, on tight RAM, and on an agent's slow first request."""
    machine = facts.machine
    gpus = choice.devices.gpus
    if facts.build.backend != "cpu" and not gpus and "--device" not in facts.intent.fixed:
        message = "This profile runs on the CPU alone, which is estimated to serve this model better than the GPU."
        use_it = hint("To use the GPU", "setup", "--yes", "--set", f"engine.backend={facts.build.backend}")
        yield Finding("gpu_unused", "info", message, use_it)
    takes = f"This takes {size(choice.ram)} of RAM"
    remedy = "Close other programs before you start it, or take a smaller model."
    # The profile's own server may be what holds the RAM.
    free_gib = None if facts.intent.previous.model_path else machine.ram_available_gib
    if free_gib is not None and free_gib * GIB < choice.ram <= machine.usable_ram:
        yield Finding("tight_ram", "warning", f"{takes}, and only {size(free_gib * GIB)} is free now.", remedy)
    elif 0 < choice.score.spare_ram < TIGHT_RAM:
        left = size(machine.usable_ram - choice.ram)
        yield Finding("tight_ram", "warning", f"{takes}, which leaves {left} for everything else.", remedy)
    if facts.settings["model.use"] == "coding" and not facts.model.embeds:
        tokens = min(FIRST_REQUEST, choice.layout.request_context)
        rated = speed.estimate(speed.hardware_of(machine, gpus), choice.quant.shape, choice.layout, tokens // 2)
        minutes = tokens / rated.prefill / 60
        if minutes >= MANY_MINUTES:
            message = (
                f"A coding agent's first request holds up to {tokens:,} tokens, and its prefill would take an "
                f"estimated {minutes:.0f} minutes here. Later turns reuse it from the prompt cache."
            )
            yield Finding("slow_prefill", "warning", message, "Raise the client's timeout, or use a smaller model.")


def about_devices(facts: Facts, gpus: list[Gpu], layout: Layout) -> Iterator[Finding]:
    """Yields findings on a GPU that cannot be used, a short context, a slow build, and unknown VRAM."""
    machine = facts.machine
    settings = facts.settings
    is_on_cpu = facts.build.backend == "cpu" and not settings.asked("engine.backend")
    lacks_nvidia_driver = not machine.nvidia and "NVML said" not in machine.unknown.get("gpus", "")
    if is_on_cpu and machine.under_wsl and lacks_nvidia_driver:
        message = "This profile runs on the CPU, because under WSL llama.cpp's builds can use only an NVIDIA GPU."
        remedy = (
            "For an AMD or Intel GPU, run Pinwright on Windows itself. For an NVIDIA one, install its Windows driver."
        )
        yield Finding("gpu_unused", "warning", message, remedy)
    elif is_on_cpu and (machine.nvidia or "gpus" in machine.unknown):
        message = f"This profile runs on the CPU: {settings.table['engine.backend'].why}."
        yield Finding(
            "gpu_unused",
            "warning",
            message,
            hint("Once the GPU works", "setup", "--yes", "--set", "engine.backend=cuda"),
        )
    if gpus and not layout.gpu_layers and not settings.asked("memory.gpu_layers"):
        yield Finding("gpu_unused", "warning", f"No layer of this model fits on the {gpus[0].name} beside the reserve.")
    if settings["model.use"] == "coding" and layout.request_context < SEARCH.uses["coding"].least:
        message = (
            f"Coding agents need a context of 32K or more, and this profile has {short_tokens(layout.request_context)}."
        )
        yield Finding(
            "short_context", "warning", message, hint("To see what each model gets", "models", "--use", "coding")
        )
    is_ready_made = facts.build.managed and not facts.build.ready and not settings.asked("engine.source")
    has_avx512 = "avx512" in (machine.cpu.features or ())
    if is_ready_made and has_avx512 and not gpus and facts.model.id != TEMPLATE.starter:
        message = "On a CPU with AVX-512, a compiled build decoded a small model about 1.3 times as fast as this kind."
        compiling = hint("To compile one", "setup", "--update", "--set", "engine.source=compile")
        yield Finding("slow_build", "info", message, compiling)
    for gpu in gpus:
        if gpu.vram_gib is None and gpu.vendor != "apple":
            message = (
                f"The memory of the {gpu.name} is unknown, so {size(capacity(machine, gpu))} is assumed until a build "
                "is installed."
            )
            yield Finding("vram_unknown", "warning", message)
