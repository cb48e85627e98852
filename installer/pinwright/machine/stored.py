"""Machine files, and the pin ceilings and speeds that were measured here."""

import contextlib
from pathlib import Path

from pinwright.errors import BadInput
from pinwright.machine.ceilings import fingerprint
from pinwright.machine.facts import Machine
from pinwright.system import disk, files, home, schemas
from pinwright.system.schemas import SCHEMA

MEASURED = ("pin_ceiling_gib", "pin_at_least_gib", "speeds")


def load(path: Path) -> Machine:
    """Reads a machine from a --machine file."""
    data = schemas.tidy(files.read_json(path), path)
    if isinstance(data.get("machine"), dict):  # a report of `doctor --json`
        data = data["machine"]
    data.pop("findings", None)  # `detect --json` prints them beside the facts
    return schemas.validate(Machine, data | {"schema": SCHEMA, "file": str(path)}, path)


def store_ceilings(machine: Machine) -> None:
    """Stores the machine's measured pin ceilings and speeds in the home."""
    measured = machine.model_dump(include=set(MEASURED))
    disk.write_json(home.root() / "ceilings.json", {"measured_on": fingerprint(machine), **measured})


def with_ceilings(machine: Machine) -> Machine:
    """Adds the stored pin ceilings and speeds, unless the driver, kernel or RAM has changed since."""
    path = home.root() / "ceilings.json"
    stored = files.read_rebuildable(path)
    if stored.get("measured_on") == fingerprint(machine):
        with contextlib.suppress(BadInput):
            return schemas.validate(Machine, machine.as_json() | {key: stored.get(key, {}) for key in MEASURED}, path)
    return machine
