"""Reads each layer of a request into dotted keys."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, unquote

from pinwright.errors import BadInput, Finding
from pinwright.request import paths
from pinwright.request.keys import LISTS, Keys
from pinwright.request.request import EMPTY, Request
from pinwright.request.settings import ENV_KEY, Layer, Values
from pinwright.request.words import flag_of
from pinwright.system import files, redact, schemas
from pinwright.system.text_tools import suggestion
from pinwright.tables import shipped


def from_table(data: Values, source: object, folder: Path) -> Values:
    """Validates a nested table, and returns its values by dotted key. Relative paths count from `folder`."""
    redact.remember_named(data)  # first, since a message about a mistake may quote it
    data = schemas.tidy(data, source, keep="extra")
    schemas.check_schema(data, source)
    values: Values = {}
    for section, table in _validated(data, source).items():
        if isinstance(table, dict):
            values |= {ENV_KEY + name: value for name, value in table.pop("env", {}).items()}
            values |= {f"{section}.{key}": value for key, value in table.items()}
        elif section == "name":
            values[section] = table
    pasted = _from_address(values.get("model.id", ""))
    if pasted:
        values = pasted | values | {"model.id": pasted["model.id"]}
    if "extra.files" in values:
        values = paths.inside_export(values, folder, source)
    else:
        values = paths.made_absolute(values, folder)
    redact.remember_named(values)
    return values


class Mistakes(BadInput):
    """All the mistakes in a request. `valid` is the rest of it, in which planning may find more."""

    valid: Request | None = None


def _validated(data: Values, source: object) -> Values:
    try:
        return schemas.validate(Keys, data, source).model_dump(exclude_unset=True)
    except BadInput as error:
        raise BadInput.of([_with_flag_hint(finding) for finding in error.findings]) from None


def _with_flag_hint(finding: Finding) -> Finding:
    """Gives an unknown key a better remedy where it is an engine's flag, as it often is."""
    if finding.cause != "unknown_key":
        return finding
    unknown_key = finding.message.removesuffix(".").rpartition(" ")[2]
    name = unknown_key.rpartition(".")[2].strip("_").replace("_", "-")
    is_in_wrong_section = finding.hint.words.endswith(f".{name.replace('-', '_')}?")
    for template in map(shipped.load, shipped.folders()):
        forms = template.forms.get(f"--{name}") or template.forms.get(f"-{name}")
        if not forms:
            continue
        flag = forms[0].spellings[0]
        owner = template.owners.get(flag)
        if owner and len(owner.value) == 1:
            return finding._replace(remedy=f"Did you mean {owner.value[0]}?")
        if not is_in_wrong_section:
            words = f"{flag} VALUE" if forms[-1].values else flag
            remedy = f'{flag} is a flag of {template.name}. Put it in extra.args, as with --set "extra.args+={words}"'
            return finding._replace(remedy=remedy)
    return finding


def _valid_part(path: Path) -> Values:
    """Returns those settings of a TOML file that are valid by themselves."""
    values: Values = {}
    with contextlib.suppress(BadInput):
        for section, table in files.parse_toml(files.read_text(path), path).items():
            if not isinstance(table, dict):
                continue
            for key, value in table.items():
                with contextlib.suppress(BadInput):
                    values |= from_table({section: {key: value}}, path, path.parent)
    return values


def _from_address(text: str) -> Values:
    """Returns the settings that a pasted hub address stands for, or {} for any other text.

    The address may be that of a repository, a branch or a file.
    """
    mirror = re.escape(os.environ.get("HF_ENDPOINT", "hf:/").rstrip("/"))
    hub = rf"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co|hf:/|{mirror})"
    place = r"/(?:(?:tree|blob|resolve)/(?P<revision>[^/?#]+))?/?(?P<file>[^?#]*)"
    match = re.fullmatch(rf"{hub}/(?P<repo>[\w.-]+/[\w.-]+(?::[\w.-]+)?)(?:{place})?(?P<query>[?#].*)?", text, re.I)
    if not match:
        return {}
    shown = parse_qs((match["query"] or "")[1:]).get("show_file_info", [""])[0]
    file = unquote(match["file"] or "").strip("/") or shown
    found = {"model.id": f"{match['repo']}:{file}" if file else match["repo"]}
    if match["revision"] not in (None, "main"):
        found["model.revision"] = unquote(match["revision"])
    return found


def nested(values: Values) -> Values:
    """Turns dotted keys into nested tables, with "auto" for None."""
    table: Values = {}
    for key, value in values.items():
        *sections, last = key.split(".", 2)
        inner = table
        for section in sections:
            inner = inner.setdefault(section, {})
            if not isinstance(inner, dict):
                raise BadInput("bad_value", f"{key} is given both as a value and as a table.")
        inner[last] = "auto" if value is None else value
    return table


def from_text(text: str, path: Path) -> Values:
    """Returns the validated settings in the text of the TOML file at `path`."""
    return from_table(files.parse_toml(text, path), path, path.parent)


def from_file(path: Path) -> Values:
    """Returns the validated settings in a TOML file."""
    return from_text(files.read_text(path), path)


def from_words(words: Mapping[str, str], source: str) -> Values:
    """Validates values typed on a command line or in the environment.

    Each is plain text, or a TOML list, table or string.
    """
    typed: Values = {}
    for key, text in words.items():
        typed[key.strip()] = text
        is_variable = key.strip().lower().startswith(ENV_KEY)  # its value is text, which may be JSON
        toml_starts = ('"', "'") if is_variable else ("[", "{", '"', "'")
        if text.strip().startswith(toml_starts):
            with contextlib.suppress(BadInput):  # then it is plain text that starts with a bracket
                typed[key.strip()] = files.parse_toml(f"value = {text}", source)["value"]
    return from_table(nested(typed), source, Path()) if typed else {}


def from_environment(environ: Mapping[str, str]) -> Values:
    """Returns the settings that PINWRIGHT_NAME and the PINWRIGHT_SECTION__KEY variables state."""
    words = {}
    for variable, text in environ.items():
        names_a_key = variable.startswith("PINWRIGHT_") and "__" in variable
        if text and (names_a_key or variable == "PINWRIGHT_NAME"):
            path = variable.removeprefix("PINWRIGHT_").split("__", 2)
            words[".".join([part.lower() for part in path[:2]] + path[2:])] = text
    return from_words(words, "PINWRIGHT_* variables")


def from_config(words: Values) -> Values:
    """Validates the settings that an engine config spells out, and drops those that a request cannot have."""
    values: Values = {}
    for key, value in words.items():
        with contextlib.suppress(BadInput):
            values |= from_table(nested({key: value}), "engine.json", Path())
    return values


def _is_empty(path: Path) -> bool:
    with contextlib.suppress(BadInput):
        return path.is_file() and not files.read_text(path).strip()
    return False


def _added(words: Mapping[str, str]) -> Values:
    """Validates the values of KEY+=VALUE, whose keys must be lists."""
    values = from_words(words, "the command line")
    for key in values:
        if key not in LISTS:
            raise BadInput("bad_value", f"{key} is not a list, so += cannot add to it.", "Use = in its place.")
    return values


def _in_every_spelling(words: Sequence[str]) -> frozenset[str]:
    """Returns the flags among the words, with every other spelling that an engine has for them."""
    flags = frozenset(filter(None, map(flag_of, words)))
    forms = [
        form for flag in flags for folder in shipped.folders() for form in shipped.load(folder).forms.get(flag, ())
    ]
    return flags.union(*(form.spellings for form in forms))


def _unset(typed: str) -> str:
    """Returns the key that --unset names, in its standard spelling. Raises BadInput if there is no such key."""
    *sections, last = typed.strip().split(".", 2)
    if len(sections) < 2:  # a third part is a variable's name, which keeps its spelling
        last = schemas.fold(last)
    key = ".".join([*map(schemas.fold, sections), last])
    known = schemas.dotted_keys(Keys)
    if key not in known and not key.startswith(ENV_KEY):
        raise BadInput("unknown_key", f"--unset: unknown key {typed}.", suggestion(key, known))
    return key


def read_request(
    pairs: Sequence[tuple[str, str]], from_files: Sequence[Path] = (), update: bool = False, unset: Sequence[str] = ()
) -> Request:
    """Reads this run's request from its options, its --from files and the environment.

    `pairs` has the keys and values of the options, and a key that ends in + adds to a list. All mistakes are reported
    at once.
    """
    mistakes: list[Finding] = []

    def read(source: Callable[[], Values], otherwise: Callable[[], Values] = dict) -> Values:
        try:
            return source()
        except BadInput as error:
            mistakes.extend(error.findings)
            return otherwise()

    given = []
    for path in from_files:
        layer_name = EMPTY if _is_empty(path) else "from"
        values = read(partial(from_file, path), otherwise=partial(_valid_part, path))
        given.append(Layer(layer_name, str(path), values))
    flags = read(lambda: from_words({key: text for key, text in pairs if not key.endswith("+")}, "the command line"))
    added: Values = {}
    for key, text in pairs:
        if not key.endswith("+"):
            continue
        for name, more in read(partial(_added, {key.removesuffix("+"): text})).items():
            added[name] = [*added.get(name, ()), *(more or ())]
    environment = read(lambda: from_environment(os.environ))
    request = Request(
        flags,
        given,
        environment,
        update,
        added=added,
        added_flags=_in_every_spelling(added.get("extra.args", ())),
        unset=tuple(map(_unset, unset)),
    )
    if mistakes:
        error = Mistakes(mistakes[0].cause, mistakes[0].message, mistakes[0].remedy, mistakes[1:])
        error.valid = request if from_files else None
        raise error
    return request
