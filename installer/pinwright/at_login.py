"""What Windows' Task Scheduler runs, by pythonw.exe, which opens no window and has no standard streams."""

import json
import os
import sys

from pinwright.cli import main

if __name__ == "__main__":
    os.environ["PINWRIGHT_HOME"], name = json.loads(bytes.fromhex(sys.argv[1]))
    main(["start", name], prog_name="pinwright")
