"""Keeps secrets out of what Pinwright shows and exports.

A secret is the value of a setting that secrets.toml names, or the credentials in an address. It is noted where it is
read, and masked wherever text leaves the program. A variable that is not known to be harmless is only private: its
value is withheld where the variable is listed, and other text is left alone.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

import pinwright_templates

MASK = "********"
SHORTEST_IN_LOGS = 8  # a shorter text also occurs by chance
NOT_KEYS = ("", "none", "auto")

_TABLE = tomllib.loads(Path(pinwright_templates.__file__).with_name("secrets.toml").read_text(encoding="utf-8"))
FLAGS: list[str] = _TABLE["secret"]["flags"]
NAMES = [name.lower() for name in _TABLE["secret"]["names"]]

# A secret setting as a command line, a config or a log spells it out. A hub token says what it is.
STATED = re.compile(
    rf"""(?<![\w-])(?:
        (?:{"|".join(FLAGS)}) \\?['"]? (?:=|,?\ +)
      | (?:{"|".join(NAMES)}) \\?['"]? \ *[=:]\ *
      | authorization \\?['"]? \ *[=:]\ * \\?['"]? (?:bearer|basic)\ +
      | (?=hf_[a-z\d]{{20}})
    ) \\?['"]? (?![-$<*\[{{(]) (?P<secret>[^\s'"\\]{{6,}})""",
    re.IGNORECASE | re.VERBOSE,
)
ADDRESS_USER = re.compile(r'(?<=://)(?:[^\s/":]{1,999}:[^\s/"]{1,999}|[^\s/"?#]{1,999})@')
ADDRESS_QUERY = re.compile(r'(://[^\s?"]{1,999})\?([^\s#"]+)')
# A mirror's host, and whatever its path has before the part that GitHub's API defines. Mirrors put tokens there.
MIRROR = re.compile(r"://(?:[^/]*@)?([^?#]+?)(?:(?:/api/v\d)?/repos/[^/]+/[^/]+)?(?:/releases)?/*(?:[?#]|$)")

_known: set[str] = set()


def is_secret(name: str) -> bool:
    """Whether a flag, a variable or a dotted key is a secret setting."""
    name = name.strip().lower()
    return name in FLAGS or name.rpartition(".")[2] in NAMES


def is_harmless(variable: str, value: str) -> bool:
    """Whether a variable is known to hold nothing private."""
    harmless = _TABLE["harmless"]
    patterns = harmless["variables"]
    if re.fullmatch(harmless["switch_value"], value.strip(), re.IGNORECASE):
        patterns = patterns + harmless["switches"]
    return not is_secret(variable) and any(fnmatchcase(variable.upper(), pattern) for pattern in patterns)


def remember(value: object) -> None:
    """Notes the value of a secret setting: one key, several with commas, or a list."""
    if isinstance(value, list):
        for item in value:
            remember(item.get("key") if isinstance(item, dict) else item)
    elif isinstance(value, str) and value.strip().lower() not in NOT_KEYS:
        _known.add(value)
        _known.add(json.dumps(value, ensure_ascii=False)[1:-1])  # as a JSON report escapes it
        is_json = value.lstrip().startswith("{")
        if not is_json:
            _known.update(filter(None, map(str.strip, value.split(","))))


def remember_named(values: object) -> None:
    """Notes the secrets in a request, a config or a list of flags, at any depth."""
    if isinstance(values, Mapping):
        for name, value in values.items():
            remember_named(value)
            if is_secret(str(name)):
                remember(value)
            elif str(name).strip().lower().endswith("releases_url"):
                _known.update(start for start in MIRROR.findall(str(value).strip()) if "/" in start)
    elif isinstance(values, list):
        for before, word in pairwise(["", *values]):
            remember_named(word)
            flag, _, joined_value = str(word).partition("=")
            if flag.strip() in FLAGS:
                remember(joined_value)
            elif str(before).strip() in FLAGS and not flag.startswith("--"):
                remember(word)
    elif isinstance(values, str):
        remember([match["secret"] for match in STATED.finditer(values)])
        _remember_credentials(values)


def _remember_credentials(text: str) -> None:
    """Notes the passwords and query values of the addresses in a text.

    Each is noted with its name, as user:password or token=VALUE, so that it matches only in an address.
    """
    _known.update(user.removesuffix("@") for user in ADDRESS_USER.findall(text) if ":" in user)
    for _, query in ADDRESS_QUERY.findall(text):
        _known.update(pair for pair in query.split("&") if len(pair) >= SHORTEST_IN_LOGS)


def remember_inherited(environ: Mapping[str, str]) -> None:
    """Notes the secrets in our own environment, since an engine may print what it inherits."""
    for name, value in environ.items():
        _remember_credentials(value)
        if is_secret(name) and len(value) >= SHORTEST_IN_LOGS:
            remember(value)


def known() -> list[str]:
    """Returns the secrets to mask in an engine's log, longest first."""
    return sorted((secret for secret in _known if len(secret) >= SHORTEST_IN_LOGS), key=len, reverse=True)


def mask(text: str) -> str:
    """Stars out every noted secret, and the user and password of any address."""
    for secret in sorted(_known, key=len, reverse=True):
        if secret.isalnum() and len(secret) < 12:
            # A short plain word also occurs by chance, inside paths and names, which must keep working.
            text = re.sub(rf"(?<![\w/\\.-]){secret}(?![\w/\\-])", MASK, text)
        else:
            text = text.replace(secret, MASK)
    return ADDRESS_USER.sub(f"{MASK}@", text)


def mask_all(value: Any) -> Any:
    """Masks every text in a JSON value, at any depth."""
    if isinstance(value, dict):
        return {key: mask_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_all(item) for item in value]
    return mask(value) if isinstance(value, str) else value


def excerpt(text: str, length: int) -> str:
    """Returns the start of another program's text, which may state keys that we never read. It masks, and then cuts."""
    return STATED.sub(lambda match: match[0].removesuffix(match["secret"]) + MASK, mask(text))[:length]


def withheld(value: Any, name: str = "") -> Any:
    """Returns a config, or the item or setting `name`, as a report may show it: without its private values."""
    table, _, entry = name.removeprefix("extra.").partition(".")
    if value is None:
        return None
    if entry and table == "env":
        return value if is_harmless(entry, str(value)) else MASK
    if entry and table in _TABLE["private"]["tables"]:
        return MASK
    if isinstance(value, dict):
        return {key: withheld(item, f"{name}.{key}" if name else key) for key, item in value.items()}
    return value


def without_credentials(text: str) -> str:
    """Takes the user, the password and the query out of each address. Any part of a query may be a token."""
    return ADDRESS_QUERY.sub(r"\1", ADDRESS_USER.sub("", text))
