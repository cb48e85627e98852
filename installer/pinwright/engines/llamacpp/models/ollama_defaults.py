"""What Ollama stores beside a model's weights: its parameters, an adapter, a system prompt and a template."""

from pathlib import Path
from typing import NamedTuple

from pinwright.config.ollama import flag_of
from pinwright.errors import BadInput, Finding
from pinwright.request.settings import Reasons
from pinwright.system import files

# These suited the machine that the model was made on, and the plan has its own.
PLANNED = ("num_batch", "num_gpu", "num_thread", "main_gpu")
TAKEN_LAYERS = ("model", "projector", "params", "adapter", "license", "system")
LAYER_NAMES = {"messages": "the example messages", "template": "Ollama's chat template"}


class Defaults(NamedTuple):
    flags: list[str]
    reasons: Reasons
    findings: list[Finding]


def read(model_id: str, layers: dict[str, Path], trained_context: int) -> Defaults:
    """Turns a model's Ollama layers into flags and settings, with a warning that lists what was left out."""
    flags = ["--lora", str(layers["adapter"])] if "adapter" in layers else []
    reasons: dict[str, tuple[object, str]] = {}
    left_out = [LAYER_NAMES.get(kind, f"the {kind} layer") for kind in layers if kind not in TAKEN_LAYERS]
    if "system" in layers:
        try:
            reasons["chat.system"] = (files.read_text(layers["system"]), "the model's system prompt in Ollama")
        except BadInput:
            left_out.append("the system prompt, which cannot be read")
    parameters = {}
    if "params" in layers:
        try:
            parameters = files.parse_json(files.read_text(layers["params"]), layers["params"])
        except BadInput:
            left_out.append("the parameters, which cannot be read")
    for name, value in parameters.items():
        flag = flag_of(name)
        if name == "num_ctx" and type(value) is int and value > 0:
            reasons["model.context"] = (min(value, trained_context or value), "the model's num_ctx in Ollama")
        elif flag and name not in (*PLANNED, "num_ctx") and type(value) in (int, float):
            flags += [flag, str(value)]
        else:
            left_out.append(f"the parameter {name}")
    if not left_out:
        return Defaults(flags, reasons, [])
    message = f"These parts of {model_id} were not taken over: {', '.join(left_out)}."
    return Defaults(flags, reasons, [Finding("not_taken_over", "warning", message)])
