"""Asks llama.cpp's own allocator what a config will take. It reads only a header, so a stand-in will do."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import chain, repeat
from pathlib import Path, PurePath, PurePosixPath

from pinwright.builds import programs
from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import asking_server, binary, estimating, sizing
from pinwright.engines.llamacpp.cards import budgets
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.estimating import Arrangement
from pinwright.engines.llamacpp.sizing import Buffers
from pinwright.errors import BadInput
from pinwright.machine.ceilings import ram_reserve
from pinwright.models import stand_in
from pinwright.models.starter import STARTER
from pinwright.profiles.record import Sizing
from pinwright.units import MIB

ROW = re.compile(r"^(\S+) (\d+) (\d+) (\d+) *$", re.MULTILINE)
COMPANION_OVERHEAD = 110 * MIB  # a projector or a draft opens its own cuBLAS workspace and pool, which are not logged
SERVER_ONLY = ("--kv-unified", "--no-kv-unified", "--embedding")
DRAFT_FLAGS = {"--cache-type-k-draft": "--cache-type-k", "--cache-type-v-draft": "--cache-type-v"}


def _sizer(plan: Plan) -> list[str] | None:
    exe = Path(plan.build.exe)
    if TEMPLATE.subcommand(str(exe)):
        return [str(exe), "fit-params"]
    beside = exe.resolve().with_name(plan.machine.program("llama-fit-params"))
    return [str(beside)] if beside.is_file() else None


def _ask(plan: Plan, sizer: list[str], model: PurePath, words: list[str], cards: int) -> list[Buffers] | None:
    env = binary.environment(plan.config.get("env", {}))
    # It leaves repacked weights out of its table.
    code, text = programs.run([*sizer, "--model", str(model), *words, "--no-repack", "-fitp", "on"], env)
    rows = {name: Buffers(*(int(mib) * MIB for mib in sizes)) for name, *sizes in ROW.findall(text)}
    return _in_order(plan, rows, cards) if code == 0 else None


def _in_order(plan: Plan, rows: dict[str, Buffers], cards: int) -> list[Buffers] | None:
    """The host's buffers, then each card's."""
    if not (host := rows.pop("Host", None)) or len(rows) != cards:
        return None
    if not cards and "BLAS:" in binary.said(plan.build.exe, "--list-devices")[1]:
        host.compute //= 2  # BLAS and the CPU each count the one buffer that they share
    return [host, *rows.values()]


def _main_model(plan: Plan, sizer: list[str], path: PurePath, arranged: Arrangement) -> list[Buffers] | None:
    flags, shape, layout, cards = arranged
    deciding = flags.with_items([flag for flag in flags if flag.name in TEMPLATE.memory_flags]).without(SERVER_ONLY)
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
        _set_cache_apart(card, guess, layout.expert_cache // len(cards))
    return found


def _set_cache_apart(card: Buffers, guess: Buffers, cache: int) -> None:
    card.beside = guess.beside
    if cache and card.kv > guess.kv + cache / 2:  # the engine counts the cache of experts as KV
        card.kv, card.beside = guess.kv, guess.beside - cache + card.kv - guess.kv


def _with_head(plan: Plan, model: PurePath, head: PurePath | None, arranged: Arrangement) -> list[Buffers] | None:
    """A head changes the model's own buffers too: its layer is loaded, and recurrent state is kept for each guess."""
    flags, shape, layout, cards = arranged
    if not estimating.drafts_with_head(flags) or not plan.gates().has("draft-heads"):
        return None
    if "--model-draft" in flags and not head:
        return None
    stated = flags.overlaid(Flags.parse(["--ctx-size", str(layout.context)], TEMPLATE))
    tables = asking_server.with_head(plan, model, head, stated)
    if len(tables) != 2 or not (found := _in_order(plan, dict(tables[0]), len(cards))):
        return None
    for card, guess in zip(found[1:], sizing.buffers(shape, layout)[1], strict=True):
        _set_cache_apart(card, guess, layout.expert_cache // len(cards))
    for device, own in tables[1].items():
        if device in tables[0]:
            tables[0][device].beside += own.total if head else own.total - own.model  # the same weights
    return found


def _draft(plan: Plan, sizer: list[str], path: PurePath | None, arranged: Arrangement) -> Sequence[int]:
    flags, _, layout, cards = arranged
    on_gpu = bool(cards) and estimating.draft_on_gpu(flags)
    words = ["--ctx-size", str(layout.context), "--ubatch-size", str(layout.ubatch)]
    words += [word for own, plain in DRAFT_FLAGS.items() if own in flags for word in (plain, flags.get(own))]
    words += [word for flag in flags.named("--device") for word in flag.words] if on_gpu else ["--device", "none"]
    found = _ask(plan, sizer, path, words, len(cards) if on_gpu else 0) if path else None
    return [buffers.total for buffers in found] if found else estimating.draft_allowance(plan, flags, layout)


def _sidecar(plan: Plan, role: str, scratch: contextlib.ExitStack) -> PurePath | None:
    """The file itself, or a stand-in while it is still on the hub."""
    sidecar, download = plan.model.sidecars.get(role), plan.model.download
    if sidecar and os.path.exists(sidecar.path):
        return sidecar.path
    if not sidecar or not download:
        return None
    for file in download.files:
        if PurePosixPath(file.name).name == sidecar.path.name:
            with contextlib.suppress(BadInput):  # the engine will name a damaged one
                return scratch.enter_context(stand_in.of(download, file.name))
    return None


def _everything(plan: Plan, sizer: list[str], arranged: Arrangement) -> list[Buffers] | None:
    """A projector or a draft that the build cannot size keeps its allowance."""
    model, flags = plan.model, arranged.flags
    with contextlib.ExitStack() as scratch:
        path: PurePath | None = model.path
        if model.download and not model.ready:
            path = scratch.enter_context(stand_in.of(model.download, model.download.files[0].name))
        if not path:
            return None
        draft = _sidecar(plan, "draft", scratch) if "--model-draft" in flags else None
        if not (found := _with_head(plan, path, draft, arranged)):
            if not (found := _main_model(plan, sizer, path, arranged)):
                return None
            _add(found, _draft(plan, sizer, draft, arranged))
        projector = _sidecar(plan, "projector", scratch) if "--mmproj" in flags else None
        told = asking_server.projector(plan, projector, flags) if projector else None
    seeing = estimating.projector_allowance(plan, flags, arranged.layout)
    _add(found, told or seeing)
    if plan.build.backend == "cuda":
        for _, on_card in (seeing, estimating.draft_allowance(plan, flags, arranged.layout)):
            _add(found, (0, COMPANION_OVERHEAD if on_card else 0))
    return found


def _add(found: list[Buffers], counts: Sequence[int]) -> None:
    for buffers, count in zip(found, counts, strict=False):
        buffers.beside += count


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
    if not (found := _everything(plan, sizer, arranged)):
        return None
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
