"""Which GPUs Strata uses, and what it needs of the machine."""

from pinwright.config.flags import Config
from pinwright.engines.common_choices import asked_gpus, capability, no_gpu
from pinwright.engines.strata.catalogue import LIMITS
from pinwright.errors import Unmet
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Settings


def vram_gib(gpu: Gpu) -> float:
    return gpu.vram_gib or 0


def amd_only(machine: Machine) -> bool:
    return not machine.nvidia and any(gpu.vendor == "amd" for gpu in machine.gpus)


def ranked(machine: Machine) -> list[Gpu]:
    """The GPUs that Strata can use, with the best first."""
    if amd_only(machine):
        amd = [gpu for gpu in machine.gpus if gpu.vendor == "amd"]
        gpus = [gpu.model_copy(update={"index": index}) for index, gpu in enumerate(amd)]
    else:
        gpus = [gpu for gpu in machine.nvidia if gpu.visible and capability(gpu) >= 6 and machine.wsl != 1]
    return sorted(filter(vram_gib, gpus), key=lambda gpu: (-capability(gpu), -vram_gib(gpu)))


def gpus_of(machine: Machine, config: Config) -> list[Gpu]:
    """The GPUs that a config names, or else the best one."""
    given = config.get("gpu", list(config.get("gpu_roles") or ()))
    wanted = given if isinstance(given, list) else str(given).split(",")
    usable = ranked(machine)
    return [gpu for index in wanted for gpu in usable if str(gpu.index) == str(index).strip()] or usable[:1]


def choose(machine: Machine, settings: Settings, single: bool) -> tuple[list[Gpu], str]:
    """Chooses the GPUs to plan for, and says why."""
    usable = ranked(machine)
    if not usable or machine.os == "macos":
        raise no_gpu(
            machine, "Strata", "an NVIDIA GPU of compute capability 6.0 or more, or an AMD one, of known memory"
        )
    if asked := asked_gpus(settings, usable):
        return asked, ""
    pair = [gpu for gpu in usable if capability(gpu) >= 7.5 and not gpu.shares_ram][:2]
    if len(pair) == 2 and single:
        return usable[:1], "the budget mode runs on one GPU"
    if len(pair) < 2 or vram_gib(pair[0]) >= LIMITS.second_gpu_vram > vram_gib(pair[1]):
        return usable[:1], "the best GPU"
    return pair, "the two best GPUs"


def cuda_generation(machine: Machine) -> tuple[str, str]:
    """Chooses CUDA 12 or 13, and says why."""
    gpus = ranked(machine)
    if (machine.driver_major or 580) < 580 or (gpus and capability(gpus[0]) < 7.5):
        return "12", "CUDA 13 needs driver 580 and compute capability 7.5"
    return "13", "the driver and the GPUs allow it"


def check(machine: Machine, gpus: list[Gpu], cuda: str, backend: str, covers_blackwell: bool) -> None:
    """Refuses a CPU, a driver or a GPU that cannot run this build."""
    features = machine.cpu.features
    if machine.arch not in ("x86_64", "amd64") or (features and {"avx2", "avx512"}.isdisjoint(features)):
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
