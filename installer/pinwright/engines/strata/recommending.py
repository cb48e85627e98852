"""Which of Strata's models suits a machine."""

from pinwright.engines.strata.catalogue import CATALOGUE, ENTRIES, Entry
from pinwright.engines.values import Offer
from pinwright.machine.facts import Machine
from pinwright.request.settings import Settings
from pinwright.units import GB


def recommended_size(machine: Machine, family: str) -> tuple[Entry, str]:
    entries = [entry for entry in ENTRIES if entry.family_name == family]
    if default := CATALOGUE.families[family].default:
        return next(entry for entry in entries if entry.size_name == default), "this family's default"
    if fitting := [entry for entry in entries if machine.usable_ram_gib >= entry.size.ram]:
        return fitting[-1], f"the largest size whose experts fit in {machine.usable_ram_gib:.0f} GiB of RAM"
    return entries[0], f"the smallest size; {machine.usable_ram_gib:.0f} GiB of RAM is tight for any"


def offers() -> list[Offer]:
    ranked = sorted(ENTRIES, key=lambda entry: (entry.size.arena, entry.family_name == "qwen"))
    return [Offer(entry.id, int(entry.size.download * GB)) for entry in ranked]


def recommend(machine: Machine, settings: Settings) -> tuple[str, str]:
    entry, why = recommended_size(machine, "qwen")
    return entry.id, why
