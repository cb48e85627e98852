"""The choice among the quants that a model is on offer in. One search serves it, its neighbours and the flags."""

from dataclasses import replace

from pinwright.engines.datatypes import Alternative, Model
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import situation, speculative
from pinwright.engines.llamacpp.catalogue import SEARCH
from pinwright.engines.llamacpp.models import quants
from pinwright.engines.llamacpp.search import Choice, Quant, Search
from pinwright.errors import Finding

NOTICEABLY_FASTER = 1.03


def choose(facts: Facts) -> Model:
    """Returns the model with the best of its quants, and with what the search found for that."""
    model = facts.model
    if not model.shape or model.embeds or speculative.named_file(facts.settings):
        return model
    own = situation.own_quant(facts)
    own = replace(own, bytes=model.quants.get(own.tag, own.bytes))
    ladder = quants.ladder(own, model.quants)
    search = Search(situation.of(facts), own.shape)
    choice = search.best([own])
    # A copy that another program has downloaded is good enough, unless it spills off the GPU.
    is_good_copy = model.ready and not model.download and not choice.spills
    if model.quant_is_open and own.tag in model.quants and len(ladder) > 1 and not is_good_copy:
        downloaded = [quant for quant in ladder if quant.tag == facts.intent.measured.downloaded_quant]
        choice = search.best(downloaded or ladder)
        model = _with_reason(model, choice)
    return replace(model, choice=choice, alternatives=_alternatives(search, choice, ladder))


def _with_reason(model: Model, choice: Choice) -> Model:
    findings = list(model.findings)
    if choice.quant.bits < SEARCH.low_bits and choice.devices.gpus and not choice.is_split:
        why = "small enough to stay on the GPU, which is worth more than its loss"
        message = (
            f"{choice.quant.tag} has only {choice.quant.bits:.1f} bits a weight, which keeps {model.id} on the "
            "GPU. Its answers will be worse: in llama.cpp's measurements a 3-bit quant strays 6 times as far from the "
            "full model as a 4-bit one, and a 2-bit quant further still."
        )
        findings.append(Finding("low_bit_quant", "warning", message, "A smaller model at 4 bits may answer better."))
    else:
        why = "the best balance of precision, context and speed"
    return replace(model, findings=findings, reasons={"model.quant": (choice.quant.tag, why)})


def _alternatives(search: Search, chosen: Choice, ladder: list[Quant]) -> list[Alternative]:
    """Finds the next larger quant that can run here, and the next smaller one that is faster."""
    others = [quant for quant in ladder if quant.tag != chosen.quant.tag]
    others = [quant for quant in others if SEARCH.least_bits <= quant.bits <= SEARCH.most_bits]
    others.sort(key=lambda quant: quant.bytes)
    larger = (search.above([quant], 0) for quant in others if quant.bytes > chosen.quant.bytes)
    smaller = (search.best([quant]) for quant in reversed(others) if quant.bytes < chosen.quant.bytes)
    found = {
        "better": next((each for each in larger if each), None),
        "faster": next((each for each in smaller if each.speed.decode > NOTICEABLY_FASTER * chosen.speed.decode), None),
    }
    return [
        Alternative(
            kind=kind,
            quant=each.quant.tag,
            bytes=each.quant.bytes,
            context=each.layout.request_context,
            decode_tps=round(each.speed.decode, 1),
            is_split=each.is_split,
        )
        for kind, each in found.items()
        if each
    ]
