"""Sizes in bytes and in tokens."""

import re

MIB = 1 << 20
GIB = 1 << 30
GB = 10**9


def size(count: float) -> str:
    """Never rounds a small size to nothing."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if count >= unit:
            return f"{count / unit:.2f} {name}"
    return f"{int(count)} bytes"


def tokens(value: object) -> object:
    """Reads "128K", "1M" and "131,072". Anything else is left for the caller's type check."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?) ?([kKmM])", value):
        return round(float(match[1]) * (1024 if match[2] in "kK" else MIB))
    if re.fullmatch(r"\d{1,3}([,_ ]\d{3}){0,3}|\d{1,12}", value):
        return int(re.sub(r"\D", "", value))
    raise ValueError(f"{value!r} is not a number of tokens; write it like 8192, 128K or 1M")


def short_tokens(count: int) -> str:
    for unit, letter in ((MIB, "M"), (1024, "K")):
        if count % unit == 0:
            return f"{count // unit}{letter}"
    return str(count)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step
