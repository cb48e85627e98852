"""Reads a GGUF header from a file or by Range requests. It skips the vocabulary, which is nearly all of it."""

import math
import re
import shlex
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from pinwright.errors import BadInput
from pinwright.system.units import MIB, round_up, size

LARGEST_HEADER = 64 * MIB
MOST_ITEMS = 100_000  # keys, and tensors
LONGEST_ARRAY = 4_000_000
KEPT_ARRAY = 1024  # per-layer arrays are kept; a longer one is read as its length
KEPT_STRING = 4096
CHUNK = 2 * MIB
STRING = 8
ARRAY = 9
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


class _Tensor(NamedTuple):
    name: str
    elements: int
    type: int
    offset: int


class _Reader:
    """Reads the values of a header in order, through a buffer."""

    def __init__(self, read: Callable[[int, int], bytes], length: int, name: str) -> None:
        self._read = read
        self.length = length
        self.name = name
        self.at = 0  # the position in the file
        self._buffer = b""
        self._start = 0  # the position of the buffer's first byte

    def broken(self, problem: str) -> BadInput:
        return BadInput("damaged_model", f"{self.name} {problem}.", "Download it again.")

    def skip(self, count: int) -> None:
        self.at += count
        if self.at > self.length:
            raise self.broken("is truncated: it ends inside its header")
        self.limit(self.at, LARGEST_HEADER, "bytes of header")

    def limit(self, count: int, most: int, what: str) -> int:
        """Returns a count that the header declares, or raises if it is above `most`."""
        if count > most:
            raise self.broken(f"is damaged or too large: it declares {count} {what}, and the limit is {most}")
        return count

    def take(self, count: int) -> bytes:
        at = self.at
        self.skip(count)
        if self.at > self._start + len(self._buffer):
            self._buffer = self._read(at, min(max(count, CHUNK), self.length - at))
            self._start = at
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
        """Skips an array of strings. The inner loop uses only local names, since a vocabulary is long."""
        unpack = struct.Struct("<Q").unpack_from
        while count:
            self.skip(self.number("Q"))  # refills the buffer
            buffer = self._buffer
            at = self.at - self._start
            last = len(buffer) - 8
            count -= 1
            while count and at <= last:
                at += 8 + unpack(buffer, at)[0]
                count -= 1
            self.skip(self._start + at - self.at)

    def value(self, kind: int) -> Any:
        """Reads a value of this GGUF type. An array of strings, or a long one, is read as its length."""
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


def _require_magic(reader: _Reader) -> None:
    """Raises unless the file starts as a GGUF file does. The error says what it seems to be instead."""
    magic = reader.take(min(4, reader.length))
    if magic == b"GGUF":
        return
    start = (magic + reader.take(min(256, reader.length - len(magic)))).lstrip(b"\xef\xbb\xbf \t\r\n")
    kind = next(kind for mark, kind in MISTAKEN_FOR.items() if start.startswith(mark)) if start else "empty"
    message = f"{reader.name} is not a GGUF file: it is {kind}."
    raise BadInput("damaged_model", message, "Download the model's file itself.")


def _read_tensor(reader: _Reader) -> _Tensor:
    name = reader.string()
    dimensions = reader.limit(reader.number("I"), 4, "dimensions")
    elements = math.prod(reader.number("Q") for _ in range(dimensions))
    return _Tensor(name, elements, type=reader.number("I"), offset=reader.number("Q"))


def _bytes_of(tensor: _Tensor, next_offset: int) -> int:
    """Returns a tensor's size. One whose type is newer than our table takes the space up to the next tensor."""
    if tensor.type not in BLOCKS:
        return max(0, next_offset - tensor.offset)
    block_elements, block_bytes = BLOCKS[tensor.type]
    return tensor.elements // block_elements * block_bytes


def read_header(read: Callable[[int, int], bytes], length: int, name: str) -> Header:
    """Reads the header of a file of `length` bytes, of which `read(start, count)` returns a part."""
    reader = _Reader(read, length, name)
    _require_magic(reader)
    version = reader.number("I")
    if version not in (2, 3):
        raise reader.broken(f"has GGUF version {version}; 2 and 3 can be read")
    tensor_count = reader.limit(reader.number("Q"), MOST_ITEMS, "tensors")
    key_count = reader.limit(reader.number("Q"), MOST_ITEMS, "keys")
    metadata = {reader.string(): reader.value(reader.number("I")) for _ in range(key_count)}
    tensors = sorted((_read_tensor(reader) for _ in range(tensor_count)), key=lambda tensor: tensor.offset)

    alignment = metadata.get("general.alignment")
    if not isinstance(alignment, int) or alignment <= 0:
        alignment = 32
    data_length = length - round_up(reader.at, alignment)
    ends = [tensor.offset for tensor in tensors[1:]] + [data_length]
    sizes = {tensor.name: _bytes_of(tensor, end) for tensor, end in zip(tensors, ends, strict=False)}
    missing = max((tensor.offset + sizes[tensor.name] - data_length for tensor in tensors), default=0)
    if missing > 0:
        raise reader.broken(f"is truncated: the last {size(missing)} of its tensors are missing")

    for key, value in metadata.items():
        if isinstance(value, memoryview) and key.startswith(f"{metadata.get('general.architecture')}."):
            metadata[key] = value.tolist()
    return Header(metadata, sizes, reader.at, sum(tensor.elements for tensor in tensors))


def shard_names(name: str) -> list[str]:
    """Lists the names of all shards of a split model, given any of them. Any other name is returned alone."""
    match = SHARD.search(name)
    if not match or not int(match[2]):
        return [name]
    return [f"{name[: match.start()]}-{part:05}-of-{match[2]}{match[3]}" for part in range(1, int(match[2]) + 1)]


def join(headers: list[Header]) -> Header:
    """Combines the headers of a model's shards. The metadata is the first shard's."""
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
    """Reads the header of a model on disk, across all of its shards."""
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
