"""The names in an export's folder, and the checked copy by which a file gets into it or out of it."""

import os
from pathlib import Path

from pinwright import disk
from pinwright.errors import Remedy
from pinwright.progress import Progress
from pinwright.store.listed import Listed, require_hash
from pinwright.units import MIB

ENGINES = "engines"  # the folder for archives of builds


def member_file(name: str) -> str:
    return f"member-{name}.toml"


def copy(source: Path, part: Path, file: Listed, progress: Progress, remedy: Remedy) -> None:
    """Completes `part`, which may hold the start of the file already."""
    label = f"Copying {source.name}"
    with source.open("rb") as reading, part.open("ab") as writing:
        start, hasher = writing.tell(), disk.hash_file(part, progress)
        reading.seek(start)
        while block := reading.read(8 * MIB):
            writing.write(block)
            hasher.update(block)
            progress.update(label, reading.tell(), file.bytes)
        writing.flush()
        os.fsync(writing.fileno())
    progress.finish(label)
    if hasher.hexdigest() != file.sha256:
        part.unlink()
        if start:  # what an earlier run left may have been the damaged part
            return copy(source, part, file, progress, remedy)
    return require_hash(source, hasher.hexdigest(), file, remedy)
