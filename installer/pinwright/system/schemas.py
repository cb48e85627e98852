"""Validates everything that Pinwright reads and stores."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from pinwright.errors import BadInput, Finding
from pinwright.system.text_tools import suggestion

SCHEMA = 1


class Strict(BaseModel):
    """A model of what users write, in which an unknown key is a mistake.

    Validators are built at first use, so that a command pays only for its own.
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


class Data(BaseModel):
    """A frozen model of data that Pinwright ships or stores."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


Schema = TypeVar("Schema", bound=BaseModel)


def check_schema(data: dict[str, Any], source: object, newest: int = SCHEMA) -> None:
    """Raises BadInput unless the data's schema number is one that this Pinwright reads."""
    found = str(data.get("schema", 1)).strip().removesuffix(".0")
    if found.isdecimal() and int(found) > newest:
        message = f"{source} has schema {found}, and this Pinwright reads up to {newest}. It was left untouched."
        raise BadInput("newer_schema", message, "Upgrade Pinwright.")
    if not found.isdecimal() or not int(found):
        raise BadInput("bad_value", f"{source}: schema must be {newest}, not {found}.")


def tidy(value: Any, source: object, keep: str = "") -> Any:
    """Strips stray spaces and folds keys, at any depth. The values in the table named `keep` stay as they are."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        return [tidy(item, source, keep) for item in value]
    if not isinstance(value, dict):
        return value
    tidied: dict[str, Any] = {}
    for key, item in value.items():
        name = fold(key)
        if name in tidied:
            raise BadInput("bad_value", f"{source}: {name} is given twice, in different spellings.")
        if name == keep and isinstance(item, dict):
            tidied[name] = {fold(inner): kept for inner, kept in item.items()}
        else:
            tidied[name] = tidy(item, source, keep)
    return tidied


def fold(key: str) -> str:
    """Returns a key in its standard spelling: lower case, with underscores for dashes."""
    return key.strip().lower().replace("-", "_")


def dotted_keys(model: type[BaseModel]) -> list[str]:
    """Lists every key of a model, with nested ones as section.key."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append(field.alias or name)
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and not get_args(inner) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in dotted_keys(inner)]
    return keys


def validate(model: type[Schema], data: dict[str, Any], source: object) -> Schema:
    """Builds a model from data, or raises BadInput with every mistake and its key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        findings = []
        for problem in error.errors():
            key = ".".join(str(part) for part in problem["loc"])
            if problem["type"] == "extra_forbidden":
                known = dotted_keys(model)
                elsewhere = [k for k in known if k.endswith(f".{problem['loc'][-1]}")]
                hint = f"Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, known)
                findings.append(Finding("unknown_key", "error", f"{source}: unknown key {key}.", hint))
            else:
                text = problem["msg"].removeprefix("Value error, ")
                if problem["type"] == "model_type":
                    text = "must be a table"
                findings.append(Finding("bad_value", "error", f"{source}: {key}: {text.rstrip('.')}."))
        raise BadInput.of(findings) from None
