"""PowerShell's conversions and operators. A value is text, a number, a boolean, None for $null, or a list of these."""

from typing import Any

from pinwright.adopt.command import described, first_unknown, unknown
from pinwright.adopt.script import COMPARISONS, whole_number


def cast(kind: str, value: Any) -> Any:
    if "[int]" in kind and isinstance(value, str):
        return number if (number := whole_number(value)) is not None else unknown(f"[int] {described(value)}")
    if "[string]" in kind:
        return as_text(value)
    return as_list(value) if "[]]" in kind else value


def as_list(value: Any) -> list[Any]:
    return [each for item in value for each in as_list(item)] if isinstance(value, list) else [value]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def operate(left: Any, sign: str, right: Any) -> Any:
    """None where we do not know the result."""
    if sign == "+" and isinstance(left, list):
        return [*left, *as_list(right)]
    if sign == "+" and isinstance(left, str):
        return left + as_text(right)
    if type(left) is type(right) is int and sign in "+-*":
        return {"+": left + right, "-": left - right, "*": left * right}[sign]
    if type(left) is type(right) is int and sign[1:] in COMPARISONS:
        return COMPARISONS[sign[1:]](left, right)
    if type(left) is type(right) is str and sign in ("-eq", "-ne") and not first_unknown(left + right):
        return COMPARISONS[sign[1:]](left.lower(), right.lower())
    return None
