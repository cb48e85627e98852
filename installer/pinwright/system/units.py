"""Sizes in bytes and in tokens."""

import re

MIB = 1 << 20
GIB = 1 << 30
GB = 10**9


def size(count: float) -> str:
    """Formats a number of bytes, such as "1.50 GiB", in a unit that does not round it to nothing."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if count >= unit:
            return f"{count / unit:.2f} {name}"
    return f"{int(count)} bytes"


def tokens(value: object) -> object:
    """Parses a number of tokens such as "128K", "1M" or "131,072". A value that is not text is returned as it is."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?) ?([kKmM])", value):
        return round(float(match[1]) * (1024 if match[2] in "kK" else MIB))
    if re.fullmatch(r"\d{1,3}([,_ ]\d{3}){0,3}|\d{1,12}", value):
        return int(re.sub(r"\D", "", value))
    raise ValueError(f"{value!r} is not a number of tokens; write it like 8192, 128K or 1M")


def short_tokens(count: int) -> str:
    """Formats a number of tokens as "128K" or "1M" where that is exact."""
    for unit, letter in ((MIB, "M"), (1024, "K")):
        if count % unit == 0:
            return f"{count // unit}{letter}"
    return str(count)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step
