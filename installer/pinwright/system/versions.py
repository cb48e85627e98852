"""Versions as tuples of whole numbers, so that 0.1.40 < 0.1.40.3 < 0.1.41."""

import re

NUMBER = re.compile(r"(?<![\w.])[vb]?(\d{1,9}(?:\.\d{1,9}){0,3})(?![\d.])", re.IGNORECASE)


def exact(text: str | None) -> str | None:
    """Returns the one version that a text names, or None for a range."""
    match = NUMBER.fullmatch((text or "").removeprefix("==").strip())
    return match[1] if match else None


def parts(version: str) -> tuple[int, ...]:
    """Returns a version as four numbers, padded with zeros."""
    numbers = [int(part) for part in re.findall(r"\d+", version)[:4]]
    return (*numbers, 0, 0, 0, 0)[:4]


def in_range(version: str, wanted: str) -> bool:
    """Whether a version is in a range, such as ">=7880". Raises ValueError if that is no range."""
    from packaging.specifiers import SpecifierSet  # it is slow to import, and most runs name no range

    return SpecifierSet(wanted).contains(version)


def check_range(text: str) -> None:
    """Raises ValueError unless the text is a range of versions."""
    try:
        in_range("0", NUMBER.sub(r"\1", text))
    except ValueError:
        raise ValueError(
            f'{text!r} is neither a version, like "9222" or "0.1.45", nor a range, like ">=7880"'
        ) from None
