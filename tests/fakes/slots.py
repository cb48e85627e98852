"""llama-server's one slot, with a token for each character, and its routes as build 11669 answers them.

Like the real engine, it checks nothing of who made a file, waits for a busy slot, is woken by /slots, and aborts on a
file that is cut short. POST /fake sets its attributes.
"""

import os
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from fakes.server import value

END = b"\0checkpoints"


class Slot:
    def __init__(self, args):
        self.folder = value(args, "--slot-save-path")
        if self.folder and not os.path.isdir(self.folder):
            sys.exit(f'error while handling argument "--slot-save-path": not a directory: {self.folder}')
        self.has_room = int(value(args, "--cache-ram", 8192)) >= int(os.environ.get("FAKE_CACHE_NEEDS", 1))
        self.prompt = ""
        self.in_ram = []
        self.tasks = 0
        self.is_busy = False
        self.is_sleeping = False
        self.disk_is_full = False
        self.adapters = []

    def prefill(self, prompt):
        """Returns the longest prefix in common with the slot, or with any prompt that the cache in RAM holds."""
        if self.has_room:
            self.in_ram.append(self.prompt)
        reused = max(len(os.path.commonprefix([prompt, known])) for known in (self.prompt, *self.in_ram))  # noqa: RUF071
        self.prompt = prompt
        self.tasks += 1
        return reused

    def answer(self, url, body):
        """Returns a status and a reply, or None for a route that is not about the slot."""
        parts = urlsplit(url)
        if parts.path == "/fake":
            vars(self).update(body)
            return 200, {}
        if parts.path == "/lora-adapters":
            return 200, self.adapters
        if not parts.path.startswith("/slots"):
            return None
        if self.is_sleeping:
            print("woken", flush=True)
            self.is_sleeping = False
        if body is None:
            last_task = {"id_task": self.tasks, "n_prompt_tokens": len(self.prompt)} if self.tasks else {}
            return 200, [{"id": 0, "is_processing": self.is_busy, **last_task}]
        if not self.folder:
            return 501, {"error": {"message": "This server does not support slots action."}}
        if parts.path != "/slots/0" or Path(body["filename"]).name != body["filename"]:
            return 400, {"error": {"message": "Invalid slot ID or filename"}}
        time.sleep(300 * self.is_busy)
        action = parse_qs(parts.query)["action"][0]
        print(action, flush=True)
        return getattr(self, action)(Path(self.folder, body["filename"]))

    def save(self, path):
        data = self.prompt.encode() + END
        path.write_bytes(data[:100] if self.disk_is_full else data)
        return 200, {"n_saved": len(self.prompt), "n_written": len(data)}

    def erase(self, path):
        self.prompt = ""
        return 200, {}

    def restore(self, path):
        if not path.exists():
            return 400, {"error": {"message": "Unable to restore slot"}}
        data = path.read_bytes()
        if not data.endswith(END):
            os._exit(134)
        if not os.environ.get("FAKE_RESTORES_NOTHING"):
            self.prompt = data.removesuffix(END).decode()
        return 200, {"n_restored": len(data) - len(END)}
