"""Asks llama.cpp's own allocator what a config will take. It reads only a header, so a stand-in will do."""

import contextlib
import os
import re
from dataclasses import astuple, replace
from itertools import chain, repeat
from pathlib import Path, PurePath

from pinwright.builds import programs
from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import binary, estimating, sizing
from pinwright.engines.llamacpp.cards import budgets
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.estimating import Arrangement
from pinwright.engines.llamacpp.sizing import Buffers
from pinwright.machine.ceilings import ram_reserve
from pinwright.models import stand_in
from pinwright.models.starter import STARTER
from pinwright.profiles.record import Sizing
from pinwright.units import MIB

ROW = re.compile(r"^(\S+) (\d+) (\d+) (\d+) *$", re.MULTILINE)
DRAFT_FLAGS = {"--cache-type-k-draft": "--cache-type-k", "--cache-type-v-draft": "--cache-type-v"}


def _sizer(plan: Plan) -> list[str] | None:
    exe = Path(plan.build.exe)
    if TEMPLATE.subcommand(str(exe)):
        return [str(exe), "fit-params"]
    beside = exe.resolve().with_name(plan.machine.program("llama-fit-params"))
    return [str(beside)] if beside.is_file() else None


def _ask(plan: Plan, sizer: list[str], model: PurePath, words: list[str], cards: int) -> list[Buffers] | None:
    """The host's buffers, then each card's."""
    env = programs.environment(TEMPLATE.scrub_env, {"GGML_NO_BACKTRACE": "1", **plan.config.get("env", {})})
    # It leaves repacked weights out of its table.
    code, text = programs.run([*sizer, "--model", str(model), *words, "--no-repack", "-fitp", "on"], env)
    rows = {name: Buffers(*(int(mib) * MIB for mib in sizes)) for name, *sizes in ROW.findall(text)}
    if code != 0 or not (host := rows.pop("Host", None)) or len(rows) != cards:
        return None
    if not cards and "BLAS:" in binary.said(plan.build.exe, "--list-devices")[1]:
        host.compute //= 2  # BLAS and the CPU each count the one buffer that they share
    return [host, *rows.values()]


def _main_model(plan: Plan, sizer: list[str], path: PurePath, arranged: Arrangement) -> list[Buffers] | None:
    flags, shape, layout, cards = arranged
    deciding = flags.with_items([flag for flag in flags if flag.name in TEMPLATE.memory_flags])
    ours = ["--ctx-size", str(layout.context), "--parallel", "1" if layout.unified else str(layout.slots)]
    found = _ask(plan, sizer, path, deciding.overlaid(Flags.parse(ours, TEMPLATE)).words, len(cards))
    # The sizer keeps room for every token's logits, and the server does not.
    unused = sizing.compute_bytes(shape, replace(layout, few_logits=False)) - sizing.compute_bytes(shape, layout)
    host, guessed = sizing.buffers(shape, layout)
    # It cannot share one cache among slots, each of which adds a window or a state. And it rounds down to a MiB.
    host_asked, asked = sizing.buffers(shape, replace(layout, slots=1) if layout.unified else layout)
    for real, like, guess in zip(found or [], [host_asked, *asked], [host, *guessed], strict=False):
        real.kv = guess.kv + (0 if 0 <= like.kv - real.kv < MIB else real.kv - like.kv)
    for card, guess in zip((found or [])[1:], guessed, strict=False):
        if unused:
            card.compute = max(guess.compute, card.compute - unused) if card.compute > unused else card.compute
        card.beside = guess.beside
        if guess.beside and card.kv > guess.kv + guess.beside / 2:  # it counts the cache of experts as KV
            card.kv, card.beside = guess.kv, card.kv - guess.kv
    return found


def _draft(plan: Plan, sizer: list[str], arranged: Arrangement) -> list[Buffers] | None:
    """A draft head cannot be sized without its model, and then the formula stands."""
    flags, _, layout, cards = arranged
    draft = plan.model.sidecars.get("draft")
    if not draft or "--model-draft" not in flags or not os.path.exists(draft.path):
        return None
    on_gpu = bool(cards) and estimating.draft_on_gpu(flags)
    words = ["--ctx-size", str(layout.context), "--ubatch-size", str(layout.ubatch)]
    words += [word for own, plain in DRAFT_FLAGS.items() if own in flags for word in (plain, flags.get(own))]
    words += [word for flag in flags.named("--device") for word in flag.words] if on_gpu else ["--device", "none"]
    return _ask(plan, sizer, draft.path, words, len(cards) if on_gpu else 0)


def size(plan: Plan) -> Sizing | None:
    model, sizer = plan.model, _sizer(plan) if plan.build.ready else None
    if (
        not sizer
        or not model.shape
        or not (model.ready or model.download)
        or (not model.ready and model.download == STARTER)
    ):
        return None
    arranged = estimating.arrangement(plan, plan.config)
    with contextlib.ExitStack() as scratch:
        path: PurePath | None = model.path
        if model.download and not model.ready:
            path = scratch.enter_context(stand_in.of(model.download))
        found = _main_model(plan, sizer, path, arranged) if path else None
    if not found:
        return None
    draft = _draft(plan, sizer, arranged)
    others = estimating.companions(plan, arranged.flags, arranged.layout, with_draft=not draft)
    for buffers, count in chain(
        zip(found, others, strict=False), zip(found, (b.total for b in draft or ()), strict=False)
    ):
        buffers.beside += count
    rows = [list(astuple(buffers)) for buffers in found]
    return Sizing(of=estimating.question(plan, arranged.flags), buffers=rows, excess=_excess(plan, arranged, found))


def _excess(plan: Plan, arranged: Arrangement, found: list[Buffers]) -> list[int]:
    """Where the answer does not fit, the next plan leaves room for what the formula missed."""
    machine, earlier = plan.machine, plan.intent.sizing.excess if plan.intent.sizing else []
    rooms = [machine.usable_ram - ram_reserve(machine), *budgets(machine, plan.settings, arranged.cards)]
    guessed = estimating.by_formula(plan, arranged)
    return [
        max(known, real.total - guess.total) if real.total > room else known
        for real, guess, room, known in zip(found, guessed, rooms, chain(earlier, repeat(0)), strict=False)
    ]
