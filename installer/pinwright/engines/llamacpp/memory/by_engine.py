"""Asks llama.cpp itself how much memory a config will take. It reads only the model's header for that."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import chain, repeat
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from pinwright.config.flags import Config, Flags
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.binary import HOST
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.llamacpp.memory import footprint, formula, header_only
from pinwright.engines.llamacpp.memory.footprint import PROJECTOR_FLAGS, Arrangement, sizes_model_or_draft
from pinwright.engines.llamacpp.memory.formula import Buffers
from pinwright.engines.llamacpp.memory.gpus import budgets
from pinwright.errors import BadInput
from pinwright.machine.ceilings import ram_reserve
from pinwright.profiles.record import Sizing
from pinwright.system import programs
from pinwright.system.units import MIB

ROW = re.compile(r"^(\S+) (\d+) (\d+) (\d+) *$", re.MULTILINE)
COMPANION_OVERHEAD = 110 * MIB  # a projector or a draft opens its own cuBLAS workspace and pool, which are not logged
SERVER_ONLY = ("--kv-unified", "--no-kv-unified", "--embedding", "--spec-type", "--spec-draft-n-max")
DRAFT_FLAGS = {"--cache-type-k-draft": "--cache-type-k", "--cache-type-v-draft": "--cache-type-v"}


class Sizer(NamedTuple):
    """llama.cpp's program that prints what a model would allocate."""

    command: list[str]
    env: dict[str, str]
    build: Build


def _sizer(facts: Facts, config: Config) -> Sizer | None:
    """Finds the build's sizer, which is a subcommand or a program beside the server. Older builds have none."""
    build = facts.build
    exe = Path(build.exe)
    env = binary.environment(config.get("env", {}))
    if TEMPLATE.subcommand(str(exe)):
        return Sizer([str(exe), "fit-params"], env, build)
    beside = exe.resolve().with_name(facts.machine.program("llama-fit-params"))
    return Sizer([str(beside)], env, build) if beside.is_file() else None


def _ask(sizer: Sizer, model: PurePath, words: list[str], gpus: int) -> list[Buffers] | None:
    """Runs the sizer on a model with these flags, and returns the buffers that it prints."""
    # It leaves repacked weights out of its table.
    code, text = programs.run([*sizer.command, "--model", str(model), *words, "--no-repack", "-fitp", "on"], sizer.env)
    rows = {name: Buffers(*(int(mib) * MIB for mib in sizes)) for name, *sizes in ROW.findall(text)}
    return _in_order(sizer.build, rows, gpus) if code == 0 else None


def _in_order(build: Build, rows: dict[str, Buffers], gpus: int) -> list[Buffers] | None:
    """Lists a table's buffers: the host's first, then each GPU's. Returns None if it does not have those rows."""
    host = rows.get("Host")
    on_gpus = [buffers for name, buffers in rows.items() if name != "Host"]
    if not host or len(on_gpus) != gpus:
        return None
    if not gpus and "BLAS:" in binary.said(build.exe, "--list-devices")[1]:
        host.compute //= 2  # BLAS and the CPU each count the one buffer that they share
    return [host, *on_gpus]


def _main_model(sizer: Sizer, path: PurePath, arranged: Arrangement) -> list[Buffers] | None:
    """Measures the model alone, and corrects by formula for the ways in which the sizer differs from the server."""
    flags, shape, layout, gpus = arranged
    slots = 1 if layout.unified else layout.slots
    deciding = flags.with_items([flag for flag in flags if flag.name in TEMPLATE.memory_flags]).without(SERVER_ONLY)
    ours = Flags.parse(["--ctx-size", str(layout.context), "--parallel", str(slots)], TEMPLATE)
    found = _ask(sizer, path, deciding.overlaid(ours).words, len(gpus))
    if not found:
        return None
    host, guessed = formula.buffers(shape, layout)
    # The sizer cannot share one cache among slots, each of which adds a window or a state. And it rounds down to a MiB.
    host_asked, asked = formula.buffers(shape, replace(layout, slots=slots, mtp_depth=0))
    for real, like, guess in zip(found, [host_asked, *asked], [host, *guessed], strict=False):
        formula_excess = like.kv - real.kv
        is_only_rounding = 0 <= formula_excess < MIB
        real.kv = guess.kv if is_only_rounding else guess.kv - formula_excess
    # The sizer reserves memory for every token's logits, and the server does not.
    unused = formula.compute_bytes(shape, replace(layout, few_logits=False)) - formula.compute_bytes(shape, layout)
    for device, guess in zip(found[1:], guessed, strict=False):
        if unused and device.compute > unused:
            device.compute = max(guess.compute, device.compute - unused)
        _set_cache_apart(device, guess, layout.expert_cache // len(gpus))
    return found


def _set_cache_apart(device: Buffers, guess: Buffers, cache: int) -> None:
    """Fills in `beside`, and moves the cache of experts there, since the engine counts that cache as KV."""
    device.beside = guess.beside
    if cache and device.kv > guess.kv + cache / 2:
        measured_cache = device.kv - guess.kv
        device.beside += measured_cache - cache
        device.kv = guess.kv


def _with_head(
    facts: Facts, sizer: Sizer, model: PurePath, head: PurePath | None, arranged: Arrangement
) -> list[Buffers] | None:
    """Measures a model together with its MTP head, which changes the model's own buffers too: one more layer is
    loaded, and recurrent state is kept for each drafted token.
    """
    flags, shape, layout, gpus = arranged
    if not footprint.drafts_with_head(flags) or not facts.gates().has("draft-heads"):
        return None
    if "--model-draft" in flags and not head:
        return None
    stated = flags.overlaid(Flags.parse(["--ctx-size", str(layout.context)], TEMPLATE))
    tables = _tables_with_head(sizer, model, head, stated)
    if len(tables) != 2:
        return None
    of_model, of_head = tables
    found = _in_order(sizer.build, of_model, len(gpus))
    if not found:
        return None
    for gpu, guess in zip(found[1:], formula.buffers(shape, layout)[1], strict=True):
        _set_cache_apart(gpu, guess, layout.expert_cache // len(gpus))
    for device, own in of_head.items():
        if device in of_model:
            # A head inside the model's own file shares its weights.
            of_model[device].beside += own.total if head else own.total - own.model
    return found


def _draft(model: Model, sizer: Sizer, path: PurePath | None, arranged: Arrangement) -> Sequence[int]:
    """Returns the draft model's bytes in RAM and on each GPU: measured if possible, and otherwise estimated."""
    flags, _, layout, gpus = arranged
    on_gpu = bool(gpus) and footprint.draft_on_gpu(flags)
    words = ["--ctx-size", str(layout.context), "--ubatch-size", str(layout.ubatch)]
    words += [word for own, plain in DRAFT_FLAGS.items() if own in flags for word in (plain, flags.get(own))]
    words += [word for flag in flags.named("--device") for word in flag.words] if on_gpu else ["--device", "none"]
    found = _ask(sizer, path, words, len(gpus) if on_gpu else 0) if path else None
    return [buffers.total for buffers in found] if found else footprint.draft_allowance(model, flags, layout)


def _sidecar(model: Model, role: str, scratch: contextlib.ExitStack) -> PurePath | None:
    """Returns the projector's or draft's file, or a header-only copy while it is still on the hub."""
    sidecar = model.sidecars.get(role)
    download = model.download
    if sidecar and os.path.exists(sidecar.path):
        return sidecar.path
    if not sidecar or not download:
        return None
    for file in download.files:
        if PurePosixPath(file.name).name == sidecar.path.name:
            with contextlib.suppress(BadInput):  # the engine will name a damaged one
                return scratch.enter_context(header_only.of(download, file.name))
    return None


def _measure_all(facts: Facts, sizer: Sizer, arranged: Arrangement) -> list[Buffers] | None:
    """Measures the model, its draft and its projector. Whatever this build cannot measure keeps its estimate."""
    model = facts.model
    flags = arranged.flags
    with contextlib.ExitStack() as scratch:
        path: PurePath | None = model.path
        if model.download and not model.ready:
            path = scratch.enter_context(header_only.of(model.download, model.download.files[0].name))
        if not path:
            return None
        draft = _sidecar(model, "draft", scratch) if "--model-draft" in flags else None
        found = _with_head(facts, sizer, path, draft, arranged)
        if not found:
            found = _main_model(sizer, path, arranged)
            if not found:
                return None
            _add(found, _draft(model, sizer, draft, arranged))
        projector = _sidecar(model, "projector", scratch) if "--mmproj" in flags else None
        projector_measured = _projector_bytes(sizer, projector, flags) if projector else None
    projector_estimated = footprint.projector_allowance(model, flags, arranged.layout)
    _add(found, projector_measured or projector_estimated)
    if facts.build.backend == "cuda":
        for companion in (projector_estimated, footprint.draft_allowance(model, flags, arranged.layout)):
            if companion.vram:
                _add(found, (0, COMPANION_OVERHEAD))
    return found


def _add(found: list[Buffers], counts: Sequence[int]) -> None:
    for buffers, count in zip(found, counts, strict=False):
        buffers.beside += count


def measure(facts: Facts, config: Config) -> Sizing | None:
    """Asks the engine how much memory a config takes on each device. Returns None where it cannot be asked."""
    model = facts.model
    sizer = _sizer(facts, config) if facts.build.ready else None
    is_on_the_hub = model.download and CATALOGUE.entry(model.id) != CATALOGUE.models[0]  # the starter is converted
    if not sizer or not model.shape or not (model.ready or is_on_the_hub):
        return None
    arranged = footprint.arrangement(facts, config)
    if arranged.flags.get("--split-mode") == "tensor":  # the sizer cannot size that
        return None
    found = _measure_all(facts, sizer, arranged)
    if not found:
        return None
    rows = [list(astuple(buffers)) for buffers in found]
    return Sizing(of=footprint.sizing_key(facts, arranged.flags), buffers=rows, excess=_excess(facts, arranged, found))


def _excess(facts: Facts, arranged: Arrangement, found: list[Buffers]) -> list[int]:
    """Returns by how much the measurement exceeds the formula, on each device where it does not fit.

    The next plan leaves that much free.
    """
    machine = facts.machine
    earlier = facts.intent.sizing.excess if facts.intent.sizing else []
    limits = [machine.usable_ram - ram_reserve(machine), *budgets(machine, facts.settings, arranged.gpus)]
    guessed = footprint.by_formula(facts, arranged)
    return [
        max(known, real.total - guess.total) if real.total > limit else known
        for real, guess, limit, known in zip(found, guessed, limits, chain(earlier, repeat(0)), strict=False)
    ]


SIZED = re.compile(rb"fit_impl: projected|llama_model_loader: loaded meta data|listening on")
PROJECTOR_ROW = re.compile(r"\[mtmd\] adding ([\d.]+) MiB to fit_params_target for device (\S+)")
TABLE_ROW = re.compile(r"\| +- (\S+) (\(.*\))? *\|.*= +(\d+) \+ +(\d+) \+ +(\d+)")
ATTEMPTS = 3  # now and then it exits before its log is written


def _start(sizer: Sizer, words: list[str]) -> str:
    """Starts the server, stops it once it has logged its sizes, and returns that log."""
    # Where the user's settings divert its log, nothing would tell us when to stop it.
    ambient = Flags.parse(sizer.build.implied_flags, TEMPLATE)
    if any(flag.name.startswith("--log") for flag in ambient):
        return ""
    env = {name: value for name, value in sizer.env.items() if "_LOG_" not in name}
    ours = ["--fit", "on", "--offline", "--no-repack", "--host", "127.0.0.1", "--port", "0"]
    return programs.run([*binary.command(sizer.build.exe), *words, *ours], env, until=SIZED)[1]


def _projector_bytes(sizer: Sizer, path: PurePath, flags: Flags) -> tuple[int, int] | None:
    """Measures the projector's memory in RAM and in VRAM.

    The server prints it and then fails, since it is given no model.
    """
    words = [word for flag in flags if flag.name in (*PROJECTOR_FLAGS, "--flash-attn") for word in flag.words]
    with tempfile.TemporaryDirectory(prefix="pinwright-") as empty:
        words += ["--model", str(Path(empty, "absent.gguf")), "--mmproj", str(path), "--verbosity", "5"]
        for _ in range(ATTEMPTS):
            text = _start(sizer, words)
            rows = [(device, int(float(mib) * MIB)) for mib, device in PROJECTOR_ROW.findall(text)]
            if rows:
                host = sum(count for device, count in rows if device.startswith(HOST))
                return host, sum(count for _, count in rows) - host
            if "failed to load model" in text:
                break
    return None


def _tables_with_head(sizer: Sizer, model: PurePath, head: PurePath | None, flags: Flags) -> list[dict[str, Buffers]]:
    """Returns the model's buffers by device, and then the head's, from the server's log."""
    kept = [flag for flag in flags if sizes_model_or_draft(flag)]
    words = flags.with_items(kept).without(["--model-draft", "--hf-repo-draft"]).words
    words += ["--model", str(model), *(["--model-draft", str(head)] if head else []), "--verbosity", "4"]
    text, sized, _ = _start(sizer, words).partition("fit_impl: projected")
    return [_table(part) for part in text.split("memory breakdown [MiB]")[1:]] if sized else []


def _table(text: str) -> dict[str, Buffers]:
    """Parses one memory table into the host's and the GPUs' buffers. Only a GPU's row has a description."""
    rows = TABLE_ROW.findall(text)
    return {name: Buffers(*(int(mib) * MIB for mib in sizes)) for name, gpu, *sizes in rows if gpu or name == "Host"}
