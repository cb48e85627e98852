"""Makes a process take a described machine for its own."""

import shutil

from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.machine.stored import with_ceilings


def pretend_to_be(described, replace=setattr):
    """Its disk has room for any model, however little is free where the tests run."""
    usage = shutil.disk_usage(".")._replace(total=2 << 40, used=1 << 40, free=1 << 40)
    replace(detect, "detect", lambda: with_ceilings(Machine.model_validate_json(described)))
    replace(shutil, "disk_usage", lambda _: usage)
