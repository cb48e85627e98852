"""Speculative decoding: with the model's MTP head, with n-grams, or with a draft model that the user names."""

from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import SEARCH
from pinwright.engines.llamacpp.search import Choice
from pinwright.engines.llamacpp.shape import Shape
from pinwright.errors import BadInput, Unmet
from pinwright.request.settings import DRAFTERS, Choices, Settings

KINDS = {"mtp-": "draft-mtp", "dflash-": "draft-dflash", "eagle3-": "draft-eagle3", "dspark-": "draft-dspark"}


def named_file(settings: Settings) -> str | None:
    """Returns the draft model that the user names, if any."""
    asked: str | None = settings["model.draft"]
    return None if asked in ("off", *DRAFTERS) else asked


def _is_left_to_us(facts: Facts) -> bool:
    return not any(name in facts.intent.fixed for name in ("--model-draft", "--spec-type", "--spec-default"))


def mtp_bytes(shape: Shape, file_bytes: int | None) -> int | None:
    """Returns what a model's MTP head adds to its download, or None if it has none."""
    return 0 if shape.draft_layers else file_bytes


def own_mtp_bytes(facts: Facts) -> int | None:
    """Returns `mtp_bytes` for this run's model, or None if the user has chosen another draft."""
    if named_file(facts.settings) or not _is_left_to_us(facts):
        return None
    file = facts.model.sidecars.get("draft")
    return mtp_bytes(facts.model.shape, file.bytes if file else None)


def named_flags(facts: Facts) -> list[str]:
    """Returns the flags for a draft model that the user names. Its file's name says which kind it is."""
    if not (named_file(facts.settings) and _is_left_to_us(facts)):
        return []
    path = facts.model.sidecars["draft"].path
    kind = next((kind for mark, kind in KINDS.items() if mark in path.name), "draft-simple")
    words = ["--model-draft", str(path), *(["--spec-type", kind] if facts.gates().has("draft-heads") else [])]
    return words + _depth_flags(SEARCH.mtp_depth) if kind == "draft-mtp" else words


def _depth_flags(depth: int) -> list[str]:
    return ["--draft-max", str(depth), "--draft-p-min", "0"]


def mtp_flags(facts: Facts, depth: int, *other_kinds: str) -> list[str]:
    """Returns the flags that turn the model's MTP head on, beside any other kinds of draft."""
    file = None if facts.model.shape.draft_layers else facts.model.sidecars["draft"]
    words = ["--model-draft", str(file.path)] if file else []
    return [*words, "--spec-type", ",".join(["draft-mtp", *other_kinds]), *_depth_flags(depth)]


def flags(facts: Facts, choices: Choices, choice: Choice | None) -> list[str]:
    """Returns the flags for the draft that was asked for or that pays, and records the reason."""
    asked = facts.settings["model.draft"]
    if asked == "dflash2":
        raise BadInput("bad_value", "model.draft: llama.cpp takes auto, off, mtp, ngram or a draft model's file.")
    if asked == "off" or named_file(facts.settings) or not _is_left_to_us(facts):
        return named_flags(facts)
    if asked:
        facts.gates().require("draft-heads" if asked == "mtp" else "ngram-drafts")
    depth = choice.layout.mtp_depth if choice else 0
    if asked == "mtp" and choice and not depth:
        raise Unmet("unsupported_setting", f"model.draft: {facts.model.id} has no MTP head.", "Use auto or ngram.")
    uses_ngrams = asked == "ngram" or (choice and not asked and _ngrams_pay(facts, choice))
    ngrams = ["ngram-mod"] if uses_ngrams else []
    if depth:
        also = ", and n-grams for edits" if ngrams else ""
        choices.choose("model.draft", "mtp", f"the model's MTP head, {depth} tokens at a time{also}")
        return mtp_flags(facts, depth, *ngrams)
    if ngrams:
        choices.choose("model.draft", "ngram", "an edit mostly repeats text that is already in the context")
        return ["--spec-type", *ngrams]
    has_head = choice and choice.quant.mtp_bytes is not None
    why = "MTP would not pay here, or would not fit" if has_head else "no draft pays here"
    choices.choose("model.draft", "off", why)
    return []


def _ngrams_pay(facts: Facts, choice: Choice) -> bool:
    """Whether n-gram drafts speed this plan up.

    Checking a long draft touches most experts, so with experts in RAM that is left to `tune`.
    """
    is_coding = facts.settings["model.use"] == "coding" and not facts.model.embeds
    return is_coding and facts.gates().has("ngram-drafts") and not choice.layout.cpu_experts
