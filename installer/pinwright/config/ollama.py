"""Ollama's parameters, and the llama-server flags that stand for them."""

import re

FLAGS = {
    "num_ctx": "--ctx-size",
    "num_batch": "--batch-size",
    "num_gpu": "--n-gpu-layers",
    "num_thread": "--threads",
    "num_predict": "--n-predict",
    "temperature": "--temp",
    "typical_p": "--typical",
    "mirostat_eta": "--mirostat-lr",
    "mirostat_tau": "--mirostat-ent",
}
SAME_NAME = re.compile(r"top_[kp]|min_p|seed|mirostat|main_gpu|repeat_last_n|(repeat|presence|frequency)_penalty")


def flag_of(parameter: str) -> str | None:
    """Returns the llama-server flag for one of Ollama's parameters, or None if there is none."""
    if SAME_NAME.fullmatch(parameter):
        return "--" + parameter.replace("_", "-")
    return FLAGS.get(parameter)
