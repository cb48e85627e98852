"""The typed names of the settings must be exactly the keys of the schema."""

from typing import get_args

from pinwright.request import key_types
from pinwright.request.keys import Keys

GROUPS = {"string": "TextKey", "integer": "IntKey", "number": "FloatKey", "boolean": "BoolKey", "array": "ListKey"}


def keys_by_group():
    schema = Keys.model_json_schema(mode="serialization")
    groups = {name: set() for name in GROUPS.values()}
    for section, reference in schema["properties"].items():
        table = schema["$defs"].get(reference.get("$ref", "").rpartition("/")[2], {})
        for key, described in table.get("properties", {}).items():
            kind = described.get("anyOf", [described])[0]["type"]
            if kind != "object":  # extra.env, whose variables are keys of their own
                groups[GROUPS[kind]].add(f"{section}.{key}")
    return groups


def test_every_key_has_its_type():
    assert {name: set(get_args(getattr(key_types, name))) for name in GROUPS.values()} == keys_by_group()
