"""Tells a model's file that somebody has edited from one that was cut short or overwritten."""

import json
from pathlib import Path

from pinwright.errors import BadInput
from pinwright.store import gguf


def is_complete(path: Path) -> bool:
    """Tells whether a file holds all that its format announces. It reads only the header."""
    try:
        if path.suffix.lower() == ".gguf":
            gguf.read_file(path)
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            return _safetensors_length(path) == path.stat().st_size
        return path.is_file() and path.stat().st_size > 0
    except (BadInput, OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


def _safetensors_length(path: Path) -> int:
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(header_length, gguf.LARGEST_HEADER)))
    ends = [int(tensor["data_offsets"][1]) for name, tensor in header.items() if name != "__metadata__"]
    return 8 + header_length + max(ends, default=0)
