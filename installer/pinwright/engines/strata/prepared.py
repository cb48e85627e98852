"""Whether a model is prepared, as upstream means it."""

import os
from pathlib import Path

from pinwright.engines.interface import Plan
from pinwright.engines.strata.catalogue import TEMPLATE, Entry
from pinwright.engines.strata.layouts import Install
from pinwright.machine.paths import beside
from pinwright.models import gguf

LOW_RAM_FLAGS = ("--mmap-experts", "--resident-experts")


def lacking(plan: Plan) -> list[str]:
    """The files that are still to be made or fetched."""
    config, flags, entry = plan.config, plan.flags, plan.model.shape
    wanted = [Path(beside(config, flags.get(flag))) for flag in TEMPLATE.file_flags if flags.get(flag)]
    install: Install = plan.build.details["install"]
    # Newer servers choose a drafter at each start, and run with none.
    if install.base == install.root and not flags.get("--mtp", "0").isdecimal():
        wanted.append(Path(beside(config, flags.get("--mtp"))))
    if isinstance(vision := config.get("vision"), dict):
        wanted += [Path(beside(config, str(vision[key]))) for key in ("mmproj", "exe") if vision.get(key)]
    if entry and flags.get("--pack"):
        wanted += _pack_files(plan, Path(beside(config, flags.get("--pack")))) + _shard_files(plan, entry)
    return [str(path) for path in dict.fromkeys(wanted) if not os.path.exists(path)]


def _pack_files(plan: Plan, pack: Path) -> list[Path]:
    tokenizer = Path(beside(plan.config, str(plan.config.get("tokenizer") or pack / "tokenizer")))
    rebuilt = os.path.exists(pack / "index.txt") and os.path.exists(pack / "experts.bin")  # Q2_0 for AVX-512
    names = [] if rebuilt else ["native_experts.txt"]
    if any(flag in plan.flags for flag in LOW_RAM_FLAGS):
        names.append("experts.bin")
    return [tokenizer / "vocab.json", *(pack / name for name in names)]


def _shard_files(plan: Plan, entry: Entry) -> list[Path]:
    first, previous = Path(beside(plan.config, plan.flags.get("--native"))), plan.intent.previous
    shards = [first.with_name(name) for name in gguf.shard_names(first.name)] if plan.flags.get("--native") else []
    downloaded = first.parts[-3:-1] == ("models", entry.tag)  # else it came from --gguf-dir, and has no marks
    has_run = previous.validation and previous.model_id == entry.id
    return shards + [path.with_name(f"{path.name}.done") for path in shards if downloaded and not has_run]
