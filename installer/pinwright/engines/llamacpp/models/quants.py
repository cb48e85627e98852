"""The quants that a model comes in, from the catalogue or from a repository's files, and the choice among them."""

from collections.abc import Sequence
from dataclasses import replace

from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import search, situation, speculative
from pinwright.engines.llamacpp.catalogue import SEARCH, Entry
from pinwright.engines.llamacpp.models.picking import MODERN
from pinwright.engines.llamacpp.search import Choice, Quant
from pinwright.engines.llamacpp.shape import from_entry, resized
from pinwright.engines.values import Alternative, Model
from pinwright.errors import Finding
from pinwright.units import GB

NOTICEABLY_FASTER = 1.03


def ladder(reference: Quant, sizes: dict[str, int]) -> list[Quant]:
    """One quant's shape is known, and the others differ from it only in size."""
    return [
        reference._replace(tag=tag, bytes=count, shape=resized(reference.shape, count / reference.bytes))
        for tag, count in sizes.items()
    ]


def estimated_sizes(entry: Entry) -> dict[str, int]:
    """The quants to choose from, by the same rule as for a repository's real listing."""
    if entry.single_quant:
        return {entry.quant: entry.bytes}
    return {tag: count for tag, count in entry.sizes.items() if MODERN.fullmatch(tag)}


def of_entry(entry: Entry) -> list[Quant]:
    shape = from_entry(entry)
    mtp_bytes = speculative.mtp_bytes(shape, int(entry.draft_gb * GB) or None)
    return ladder(Quant(entry.quant, entry.bytes, shape, mtp_bytes), estimated_sizes(entry))


def choose(facts: Facts, sizes: dict[str, int]) -> Choice:
    """The best of these quants. The model in `facts` is any one of them; with no sizes it is the only one."""
    own = situation.own_quant(facts)
    return search.best(
        situation.of(facts), ladder(own._replace(bytes=sizes[own.tag]), sizes) if own.tag in sizes else [own]
    )


def with_reason(model: Model, choice: Choice) -> Model:
    bits, findings = choice.quant.shape.bits, list(model.findings)
    if choice.is_low_bit:
        why = "the largest that keeps the model on the GPU"
        message = (
            f"{choice.quant.tag} has only {bits:.1f} bits a weight, which keeps {model.id} on the GPU. Its answers "
            "will be worse: in llama.cpp's measurements a 3-bit quant strays 6 times as far from the full model as a "
            "4-bit one, and a 2-bit quant further still."
        )
        findings.append(Finding("low_bit_quant", "warning", message, "A smaller model at 4 bits may answer better."))
    elif choice.is_split:
        why = "a good one for a model that lies partly in RAM"
    else:
        why = "the best that fits beside the context and is fast enough"
    return replace(model, findings=findings, reasons={"model.quant": (choice.quant.tag, why)})


def alternatives(facts: Facts, sizes: dict[str, int]) -> Sequence[Alternative]:
    """The next larger quant that can run here, and the next smaller one that is faster."""
    own, given = situation.own_quant(facts), situation.of(facts)
    present = search.best(given, [own])
    others = ladder(
        own, {tag: count for tag, count in sorted(sizes.items(), key=lambda item: item[1]) if tag != own.tag}
    )
    others = [quant for quant in others if SEARCH.least_bits <= quant.shape.bits <= SEARCH.most_bits]
    larger = (search.best(given, [quant]) for quant in others if quant.bytes > own.bytes)
    smaller = (search.best(given, [quant]) for quant in reversed(others) if quant.bytes < own.bytes)
    found = {
        "better": next((choice for choice in larger if not choice.excess), None),
        "faster": next((each for each in smaller if each.decode_tps > NOTICEABLY_FASTER * present.decode_tps), None),
    }
    return [
        Alternative(
            kind,
            each.quant.tag,
            each.quant.bytes,
            each.layout.request_context,
            round(each.decode_tps, 1),
            each.is_split,
        )
        for kind, each in found.items()
        if each
    ]
