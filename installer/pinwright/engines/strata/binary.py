"""What a Strata engine's binary, and the stamps beside it, say of it."""

import contextlib
import mmap
import re
from pathlib import Path

from pinwright.engines.strata.catalogue import TEMPLATE
from pinwright.engines.strata.layouts import MANIFEST, read_object
from pinwright.system import programs, versions

VERSION = rb"(\d+\.\d+\.\d+(?:\.\d+)?)"


def inspect(binary: Path, may_run: bool) -> tuple[str | None, str, dict[str, bool]]:
    """The version, where it was found, and the features that the binary's own text proves or disproves."""
    evidence: dict[str, bool] = {}
    with (
        contextlib.suppress(OSError, ValueError),
        binary.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        for name, feature in TEMPLATE.features.items():
            for text, meaning in ((feature.absent, False), (feature.present, True)):
                if text and data.find(text.encode()) >= 0:
                    evidence[name] = meaning
        if match := re.search(rb"engine=" + VERSION + rb"\r?\n", data):
            return match[1].decode(), "from the binary", evidence
    for stamp in (binary.parent / "BUILD.json", binary.parent / MANIFEST, binary.parent.parent / MANIFEST):
        stamped = versions.exact(str(read_object(stamp).get("version", "")))
        if stamped and not is_product(stamped):
            return stamped, f"from {stamp.name}", evidence
    said = programs.ask([str(binary), "--version"])[1] if may_run and binary.is_file() else ""
    if (match := re.match(rb"strata " + VERSION, said.encode())) and not is_product(match[1].decode()):
        return match[1].decode(), "from its --version", evidence
    return None, "neither the binary nor a stamp beside it says", evidence


def is_product(version: str) -> bool:
    return versions.parts(version)[:2] == (0, 2)
