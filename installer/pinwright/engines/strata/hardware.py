"""Which GPUs Strata uses, and what it needs of the machine."""

from pinwright.engines.choosing import asked_gpus, capability, no_gpu
from pinwright.engines.strata.catalogue import LIMITS
from pinwright.errors import Unmet
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Settings


def amd_only(machine: Machine) -> bool:
    return not machine.nvidia and any(gpu.vendor == "amd" for gpu in machine.gpus)


def ranked(machine: Machine) -> list[Gpu]:
    """Best first. GPUs older than 7.5 count only where there is no newer one."""
    if amd_only(machine):
        amd = [gpu for gpu in machine.gpus if gpu.vendor == "amd"]
        gpus = [gpu.model_copy(update={"index": index}) for index, gpu in enumerate(amd)]
    else:
        gpus = [gpu for gpu in machine.nvidia if gpu.visible and capability(gpu) >= 6 and machine.wsl != 1]
    return sorted((gpu for gpu in gpus if gpu.vram_gib), key=lambda gpu: (-capability(gpu), -(gpu.vram_gib or 0)))


def choose(machine: Machine, settings: Settings, single: bool) -> tuple[list[Gpu], str]:
    usable = ranked(machine)
    if not usable or machine.os == "macos":
        raise no_gpu(
            machine, "Strata", "an NVIDIA GPU of compute capability 6.0 or more, or an AMD one, of known memory"
        )
    if asked := asked_gpus(settings, usable):
        return asked, ""
    pair = [gpu for gpu in usable if capability(gpu) >= 7.5 and not gpu.shares_ram][:2]
    if (
        len(pair) == 2
        and not single
        and not (pair[0].vram_gib or 0) >= LIMITS.second_gpu_vram > (pair[1].vram_gib or 0)
    ):
        return pair, "the two best GPUs"
    return usable[:1], "the budget mode runs on one GPU" if single and len(pair) == 2 else "the best GPU"


def cuda_generation(machine: Machine) -> tuple[str, str]:
    gpus = ranked(machine)
    old = (machine.driver_major or 580) < 580 or bool(gpus and capability(gpus[0]) < 7.5)
    why = "CUDA 13 needs driver 580 and compute capability 7.5" if old else "the driver and the GPUs allow it"
    return "12" if old else "13", why


def check(machine: Machine, gpus: list[Gpu], cuda: str, backend: str, covers_blackwell: bool) -> None:
    features = machine.cpu.features
    if machine.arch not in ("x86_64", "amd64") or (features and not {"avx2", "avx512"} & set(features)):
        raise Unmet(
            "cpu_too_old", "Strata needs an x86-64 CPU with AVX2, and this one has none.", "Use --engine llama.cpp."
        )
    if backend != "cuda":
        return
    blackwell = max(map(capability, gpus)) >= 12
    oldest = 528 if machine.os == "windows" else 525
    if cuda == "13" or blackwell:
        oldest = 575 if cuda == "12" and covers_blackwell else 580
    if machine.driver_major and machine.driver_major < oldest:
        raise Unmet(
            "driver_too_old",
            f"Strata needs NVIDIA driver {oldest} or newer for this GPU and CUDA "
            f"{'13' if oldest == 580 else cuda}, and "
            f"this is {machine.driver}.",
            "Update the driver; under WSL, the one in Windows.",
        )
    if cuda == "12" and blackwell and not covers_blackwell:
        raise Unmet("unsupported_setting", "engine.cuda: compute capability 12.0 needs CUDA 13.")
    if cuda == "13" and min(map(capability, gpus)) < 7.5:
        raise Unmet(
            "unsupported_setting",
            "engine.cuda: CUDA 13 needs compute capability 7.5 or more.",
            "Use --set engine.cuda=12.",
        )
