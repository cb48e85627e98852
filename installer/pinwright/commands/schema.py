"""Print the JSON Schema of the TOML file."""

from pinwright.request.keys import json_schema
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("schema > pinwright.schema.json")
def schema(terminal: Terminal) -> Result:
    terminal.as_json = False  # the schema is the JSON, and has no findings among its keys
    return Result({}, show=lambda terminal: terminal.json(json_schema()))
