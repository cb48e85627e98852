"""What only llama-server can size: a projector, and a model with its draft head. It says so before it loads them."""

import re
import tempfile
from pathlib import Path, PurePath

from pinwright.builds import programs
from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.estimating import PROJECTOR_FLAGS, sizes_model_or_draft
from pinwright.engines.llamacpp.review import HOST
from pinwright.engines.llamacpp.sizing import Buffers
from pinwright.units import MIB

SIZED = re.compile(rb"fit_impl: projected|llama_model_loader: loaded meta data|listening on")
PROJECTOR_ROW = re.compile(r"\[mtmd\] adding ([\d.]+) MiB to fit_params_target for device (\S+)")
TABLE_ROW = re.compile(r"\| +- (\S+) (\(.*\))? *\|.*= +(\d+) \+ +(\d+) \+ +(\d+)")
ATTEMPTS = 3  # now and then it exits before its log is written


def _start(plan: Plan, words: list[str]) -> str:
    # Where the user's settings divert its log, nothing would tell us when to stop it.
    ambient = Flags.parse(plan.build.details.get("ambient", []), TEMPLATE)
    if any(flag.name.startswith("--log") for flag in ambient):
        return ""
    usual = binary.environment(plan.config.get("env", {}))
    env = {name: value for name, value in usual.items() if "_LOG_" not in name}
    ours = ["--fit", "on", "--offline", "--no-repack", "--host", "127.0.0.1", "--port", "0"]
    return programs.run([*binary.command(plan.build.exe), *words, *ours], env, until=SIZED)[1]


def projector(plan: Plan, path: PurePath, flags: Flags) -> tuple[int, int] | None:
    """Its weights and largest graph: on the host, and on a card. The server then fails for want of a model."""
    words = [word for flag in flags if flag.name in (*PROJECTOR_FLAGS, "--flash-attn") for word in flag.words]
    with tempfile.TemporaryDirectory(prefix="pinwright-") as empty:
        words += ["--model", str(Path(empty, "absent.gguf")), "--mmproj", str(path), "--verbosity", "5"]
        for _ in range(ATTEMPTS):
            text = _start(plan, words)
            if rows := [(device, int(float(mib) * MIB)) for mib, device in PROJECTOR_ROW.findall(text)]:
                host = sum(count for device, count in rows if device.startswith(HOST))
                return host, sum(count for _, count in rows) - host
            if "failed to load model" in text:
                break
    return None


def with_head(plan: Plan, model: PurePath, head: PurePath | None, flags: Flags) -> list[dict[str, Buffers]]:
    """The model's buffers by device, then the head's. The server is stopped as soon as it has printed them."""
    kept = [flag for flag in flags if sizes_model_or_draft(flag)]
    words = flags.with_items(kept).without(["--model-draft", "--hf-repo-draft"]).words
    words += ["--model", str(model), *(["--model-draft", str(head)] if head else []), "--verbosity", "4"]
    text, sized, _ = _start(plan, words).partition("fit_impl: projected")
    return [_table(part) for part in text.split("memory breakdown [MiB]")[1:]] if sized else []


def _table(text: str) -> dict[str, Buffers]:
    """Only a card's row has a description."""
    rows = TABLE_ROW.findall(text)
    return {name: Buffers(*(int(mib) * MIB for mib in sizes)) for name, card, *sizes in rows if card or name == "Host"}
