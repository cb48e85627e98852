"""Choices that every engine makes alike."""

from collections.abc import Callable, Iterable

from pinwright.engines.interface import Intent
from pinwright.errors import BadInput, Failed, Unmet, hint
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Choices, Settings
from pinwright.system import versions
from pinwright.system.text_tools import suggestion
from pinwright.system.units import short_tokens
from pinwright.tables.engine_spec import Template


def asked_gpus(settings: Settings, gpus: list[Gpu]) -> list[Gpu]:
    """Returns the GPUs that `engine.gpus` names, in its order. The list is empty if it names none."""
    by_index = {gpu.index: gpu for gpu in gpus}
    wanted = settings["engine.gpus"] or []
    absent = [index for index in wanted if index not in by_index]
    if absent and settings.asked("engine.gpus"):
        message = f"engine.gpus: this machine has no usable GPU {absent[0]}."
        raise Unmet("no_usable_gpu", message, hint("To list them", "detect"))
    return [by_index[index] for index in dict.fromkeys(wanted) if index in by_index]


def no_gpu(machine: Machine, engine: str, wanted: str) -> Failed:
    """Returns the error for an engine that needs a kind of GPU which this machine lacks."""
    if unknown := machine.unknown.get("gpus"):
        message = f"{engine} needs {wanted}, and the GPUs are {unknown}."
        return Failed("gpu_unreadable", message, "Reboot, or reinstall the NVIDIA driver.")
    names = [gpu.name if gpu.visible else f"{gpu.name} (hidden by CUDA_VISIBLE_DEVICES)" for gpu in machine.gpus]
    found = "WSL 1, which has no CUDA" if machine.wsl == 1 else ", ".join(names)
    return Unmet("no_usable_gpu", f"{engine} needs {wanted}; this machine has {found or 'none'}.")


def capability(gpu: Gpu) -> float:
    """Returns the GPU's compute capability. If a machine file leaves it out, a common one is assumed."""
    return float(".".join(gpu.compute_capability.split(".")[:2])) if gpu.compute_capability else 8.6


def select_gpus(gpus: list[Gpu]) -> dict[str, str]:
    """Returns the environment variables that make CUDA see only these GPUs.

    UUIDs are used where known, since CUDA and NVML may number GPUs differently.
    """
    names = ",".join(gpu.uuid or str(gpu.index) for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": names}


def kv_type(template: Template, choices: Choices, recommended: str, why: str) -> str:
    """Chooses the type of the KV cache, and returns it in the engine's own spelling."""
    wanted = choices.choose("memory.kv_type", recommended, why)
    if wanted not in template.kv_types and choices.settings.asked("memory.kv_type"):
        known = sorted(set(template.kv_types.values()))
        message = f"memory.kv_type: {template.name} takes {', '.join(known)}, not {wanted}."
        raise BadInput("bad_value", message, suggestion(wanted, known))
    return template.kv_types.get(wanted, wanted)


def require_context(settings: Settings, trained: int) -> None:
    """Raises Unmet if the user asked for a longer context than the model was trained for."""
    context = settings["model.context"]
    if settings.asked("model.context") and context > trained:
        message = f"model.context: {context} is above the {trained} tokens that this model was trained for."
        raise Unmet("context_too_long", message, f"Use --context {short_tokens(trained)} or less.")


def pick_version(intent: Intent, current: str | None, available: Callable[[], Iterable[str]]) -> tuple[str, str]:
    """Returns the engine version to use, and why: the one asked for, else the profile's own, else the newest."""
    template = intent.template
    wanted = intent.settings["engine.version"]
    if exact := versions.exact(wanted):
        return exact, "the version asked for"
    kept = [current] if current and template.satisfies(current, wanted) else []
    if kept and not intent.request.update:
        return kept[0], "this profile's version; only --update moves it"
    candidates = [
        version
        for version in available()
        if template.satisfies(version, wanted)
        and template.reaches(version, template.min_engine)
        and version not in intent.skipped
    ]
    candidates += kept
    if not candidates:
        message = f"No {template.name} version for this machine matches {wanted or 'the request'}."
        raise Unmet("no_such_version", message)
    why = "the newest available" if intent.mode.looks_up_versions else "the newest that Pinwright knows of"
    return max(candidates, key=template.order), why
