"""The quants that a model comes in, from the catalogue or from a repository's files."""

from collections.abc import Mapping
from dataclasses import replace

from pinwright.engines.llamacpp import speculative
from pinwright.engines.llamacpp.catalogue import Entry
from pinwright.engines.llamacpp.models.file_names import MODERN
from pinwright.engines.llamacpp.search import Quant
from pinwright.engines.llamacpp.shape import from_entry
from pinwright.system.units import GB


def ladder(reference: Quant, sizes: Mapping[str, int]) -> list[Quant]:
    """Returns a quant for each of these sizes. Each has the reference's shape, scaled to its size."""
    return [replace(reference, tag=tag, bytes=count, scale=count / reference.bytes) for tag, count in sizes.items()]


def estimated_sizes(entry: Entry) -> dict[str, int]:
    """Returns the sizes of a catalogue model's quants, chosen by the same rule as from a real listing."""
    if entry.single_quant:
        return {entry.quant: entry.bytes}
    return {tag: count for tag, count in entry.sizes.items() if MODERN.fullmatch(tag)}


def of_entry(entry: Entry) -> list[Quant]:
    """Returns the quants of a catalogue model, for the search to choose from."""
    shape = from_entry(entry)
    mtp_bytes = speculative.mtp_bytes(shape, int(entry.draft_gb * GB) or None)
    return ladder(Quant(entry.quant, entry.bytes, mtp_bytes, shape), estimated_sizes(entry))
