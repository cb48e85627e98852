"""Puts fakes into a real Pinwright process from outside, so that the product needs no test hooks."""

import errno
import json
import os
import sys

IS_BRIDGE = "pinwright_bridge" in sys.orig_argv
IS_INSTALLER = "pinwright" in map(os.path.basename, sys.orig_argv[:3])

if IS_BRIDGE and "FAKE_DRIVER" in os.environ:
    from fakes.driver import FakeDriver
    from pinwright_bridge import device_facts, pages, ram, rehearsal

    options = json.loads(os.environ["FAKE_DRIVER"])
    free, die_at = options.pop("free_ram", 1 << 50), options.pop("die_at", 1 << 50)
    driver = FakeDriver(**{"vram": 1 << 40, "kernels": False, **options})
    rehearsal.Driver = device_facts.Driver = lambda: driver
    pages.Mapping.populate = lambda *_: None  # so that a small machine can map a large one's pins
    ram.headrooms = lambda: os.kill(os.getpid(), 9) if driver.pinned > die_at else {"free RAM": free - driver.pinned}

if IS_INSTALLER and "FAKE_MACHINE" in os.environ:
    from fakes.machine import pretend_to_be

    pretend_to_be(os.environ["FAKE_MACHINE"])

if IS_INSTALLER and "FAULT" in os.environ:
    # Just before the Nth change under the home, "kill N" ends the process and "full N" fills the disk.
    fault, steps = os.environ["FAULT"].split()
    steps = int(steps)

    def before_each_change(event, args):
        global steps
        writes = event == "open" and isinstance(args[2], int) and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")) and str(args[0]).startswith(
            os.environ["PINWRIGHT_HOME"]
        ):
            steps -= 1
            if steps == 0 and fault == "kill":
                os.kill(os.getpid(), 9)
            if steps <= 0 and writes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(args[0]))

    sys.addaudithook(before_each_change)
