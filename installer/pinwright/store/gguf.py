"""Reads a GGUF header from a file or by Range requests. It skips the vocabulary, which is nearly all of it."""

import math
import re
import shlex
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from pinwright.errors import BadInput
from pinwright.system.units import MIB, round_up, size

LARGEST_HEADER = 64 * MIB
MOST_ITEMS = 100_000  # keys, and tensors
LONGEST_ARRAY = 4_000_000
KEPT_ARRAY = 1024  # per-layer arrays are kept; a longer one is read as its length
KEPT_STRING = 4096
CHUNK = 2 * MIB
STRING, ARRAY = 8, 9
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
# Elements and bytes in one block of each tensor type.
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 9: (32, 40), 10: (256, 84),
    11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292), 16: (256, 66), 17: (256, 74),
    18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110), 22: (256, 82), 23: (256, 136), 24: (1, 1), 25: (1, 2),
    26: (1, 4), 27: (1, 8), 28: (1, 8), 29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66), 39: (32, 17),
    40: (64, 36), 41: (128, 18),
}  # fmt: skip
MISTAKEN_FOR = {b"<": "an HTML page", b"version http": "a Git LFS pointer", b"": "another kind of file"}
SHARD = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)
PIECE = re.compile(r"\.gguf\.part\d+of\d+$", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, int]  # bytes, by name
    length: int = 0
    parameters: int = 0


class _Reader:
    def __init__(self, read: Callable[[int, int], bytes], length: int, name: str) -> None:
        self._read, self.length, self.name = read, length, name
        self._buffer, self._start, self.at = b"", 0, 0

    def broken(self, problem: str) -> BadInput:
        return BadInput("damaged_model", f"{self.name} {problem}.", "Download it again.")

    def skip(self, count: int) -> None:
        self.at += count
        if self.at > self.length:
            raise self.broken("is truncated: it ends inside its header")
        self.limit(self.at, LARGEST_HEADER, "bytes of header")

    def limit(self, count: int, most: int, what: str) -> int:
        if count > most:
            raise self.broken(f"is damaged or too large: it declares {count} {what}, and the limit is {most}")
        return count

    def take(self, count: int) -> bytes:
        at = self.at
        self.skip(count)
        if self.at > self._start + len(self._buffer):
            self._buffer, self._start = self._read(at, min(max(count, CHUNK), self.length - at)), at
            if len(self._buffer) < count:
                raise self.broken("is truncated: it ends inside its header")
        return self._buffer[at - self._start : self.at - self._start]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def string(self) -> str:
        length = self.number("Q")
        text = self.take(min(length, KEPT_STRING))
        self.skip(length - len(text))
        return text.decode(errors="replace")

    def _skip_strings(self, count: int) -> None:
        unpack = struct.Struct("<Q").unpack_from
        while count:
            self.skip(self.number("Q"))  # refills the buffer
            buffer, at, last = self._buffer, self.at - self._start, len(self._buffer) - 8
            count -= 1
            while count and at <= last:
                at += 8 + unpack(buffer, at)[0]
                count -= 1
            self.skip(self._start + at - self.at)

    def value(self, kind: int) -> Any:
        if kind in SCALARS:
            return self.number(SCALARS[kind])
        if kind == STRING:
            return self.string()
        inner = self.number("I") if kind == ARRAY else None
        if inner != STRING and inner not in SCALARS:  # llama.cpp refuses nested arrays too
            raise self.broken("is damaged: its header holds a value of an unknown type, or a nested array")
        count = self.limit(self.number("Q"), LONGEST_ARRAY, "items in one array")
        if inner == STRING:
            self._skip_strings(count)
        elif count <= KEPT_ARRAY:
            return memoryview(self.take(count * struct.calcsize(SCALARS[inner]))).cast(SCALARS[inner])  # type: ignore[call-overload]
        else:
            self.skip(count * struct.calcsize(SCALARS[inner]))
        return count


def read_header(read: Callable[[int, int], bytes], length: int, name: str) -> Header:
    """`read(start, count)` gives bytes of a file that is `length` bytes long."""
    reader = _Reader(read, length, name)
    if (magic := reader.take(min(4, length))) != b"GGUF":
        start = (magic + reader.take(min(256, length - len(magic)))).lstrip(b"\xef\xbb\xbf \t\r\n")
        kind = next((kind for mark, kind in MISTAKEN_FOR.items() if start.startswith(mark))) if start else "empty"
        raise BadInput(
            "damaged_model", f"{name} is not a GGUF file: it is {kind}.", "Download the model's file itself."
        )
    if (version := reader.number("I")) not in (2, 3):
        raise reader.broken(f"has GGUF version {version}; 2 and 3 can be read")
    tensor_count = reader.limit(reader.number("Q"), MOST_ITEMS, "tensors")
    metadata = {
        reader.string(): reader.value(reader.number("I"))
        for _ in range(reader.limit(reader.number("Q"), MOST_ITEMS, "keys"))
    }
    table, parameters = [], 0
    for _ in range(tensor_count):
        tensor = reader.string()
        elements = math.prod(reader.number("Q") for _ in range(reader.limit(reader.number("I"), 4, "dimensions")))
        parameters += elements
        block = BLOCKS.get(reader.number("I"))
        table.append((reader.number("Q"), tensor, block and elements // block[0] * block[1]))
    alignment = metadata.get("general.alignment")
    data = length - round_up(reader.at, alignment if isinstance(alignment, int) and alignment > 0 else 32)
    table.sort(key=lambda row: row[0])
    # A type that is newer than our table takes the room up to the next tensor.
    ends = [offset for offset, _, _ in table[1:]] + [data]
    tensors = {
        tensor: max(0, end - offset) if known is None else known
        for (offset, tensor, known), end in zip(table, ends, strict=False)
    }
    if table and (missing := max(offset + tensors[tensor] for offset, tensor, _ in table) - data) > 0:
        raise reader.broken(f"is truncated: the last {size(missing)} of its tensors are missing")
    own = f"{metadata.get('general.architecture')}."
    arrays = {
        key: value.tolist() for key, value in metadata.items() if isinstance(value, memoryview) and key.startswith(own)
    }
    return Header(metadata | arrays, tensors, reader.at, parameters)


def shard_names(name: str) -> list[str]:
    """All the parts of a split model, whichever part is named."""
    match = SHARD.search(name)
    if not match or not int(match[2]):
        return [name]
    return [f"{name[: match.start()]}-{part:05}-of-{match[2]}{match[3]}" for part in range(1, int(match[2]) + 1)]


def join(headers: list[Header]) -> Header:
    tensors = {name: count for header in headers for name, count in header.tensors.items()}
    return Header(headers[0].metadata, tensors, parameters=sum(header.parameters for header in headers))


def read_file(path: Path) -> Header:
    """Reads the header of one file, which may be a shard."""
    if PIECE.search(path.name):
        raise needs_joining(str(path))
    try:
        with path.open("rb") as file:

            def read(start: int, count: int) -> bytes:
                file.seek(start)
                return file.read(count)

            return read_header(read, path.stat().st_size, str(path))
    except OSError as error:
        raise BadInput("model_missing", f"Cannot read the model file {path}: {error.strerror}.") from None


def read_local(path: Path) -> Header:
    return join([read_file(path.with_name(name)) for name in shard_names(path.name)])


def needs_joining(piece: str) -> BadInput:
    """Makes the error for a GGUF that its publisher cut into plain pieces, which no engine reads."""
    whole, _, numbers = piece.rpartition(".")
    count = int(numbers.lower().partition("of")[2])
    pieces = [f"{whole}.part{number}of{count}" for number in range(1, min(count, 99) + 1)]
    if isinstance(Path(piece), PureWindowsPath):
        command = "cmd /c copy /b " + " + ".join(f'"{name}"' for name in pieces) + f' "{whole}"'
    else:
        command = f"cat {shlex.join(pieces)} > {shlex.quote(whole)}"
    message = f"{piece} is one of {count} pieces of a GGUF file, which must be joined first."
    return BadInput("damaged_model", message, f"With all of them on disk, run this, and name the result: {command}")
