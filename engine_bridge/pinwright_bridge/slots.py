"""Saves a server's slots to files, and restores them, through llama-server's own routes.

A file is restored only if its receipt has the server's identity and the file's checksum. The engine checks neither, and
it aborts on a file that is cut short. Whatever goes wrong here costs only a cold start.
"""

import contextlib
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from pinwright_bridge import GIB, MIB, Job

LARGEST_CACHE = 16 * GIB  # of one profile
LEAST_FREE = GIB  # on the disk, after a save
SHORTEST_PROMPT = 512  # tokens
AGENT_PROMPT = 8192  # tokens. No side request is this long
FRESH_SECONDS = 7 * 24 * 3600  # for so long, a saved prompt is not replaced by a much shorter one
BUSY_SECONDS = 3  # the engine takes a second to notice that a client has gone
SAVE_SECONDS = 15  # launchd kills a service 20 s after it asked it to stop
RESTORE_SECONDS = 300
FAILURES = (OSError, ValueError, LookupError, TypeError)


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(4 * MIB):
            total = zlib.crc32(block, total)
    return total


class SlotFiles:
    """The saved slots of one model. `cache` has its folder, its identity and, under a router, its name."""

    def __init__(self, server: Job, cache: Job) -> None:
        self._server = server
        self._model = cache["model"]
        self._identity = cache["identity"]
        self._folder = Path(cache["folder"])
        self._saved_tasks: dict[int, int] = {}  # by slot, so that one stop does not save it twice

    def _call(self, path: str, body: Any = None, timeout: float = BUSY_SECONDS) -> Any:
        from pinwright_bridge import smoke  # slow to import, and a start with nothing to restore does not need it

        try:
            status, reply = smoke.call(self._server, {"path": path, "body": body}, timeout)
        except smoke.NO_REPLY as error:
            raise ConnectionError from error
        if status != 200:
            raise ValueError(reply)
        return reply

    def _get(self, path: str) -> Any:
        return self._call(f"{path}?{urlencode({'model': self._model, 'autoload': 'false'})}")

    def _slot_action(self, action: str, slot: int, file: Path, timeout: float) -> Any:
        return self._call(f"/slots/{slot}?action={action}", {"model": self._model, "filename": file.name}, timeout)

    def _slots(self) -> list[Any]:
        """Lists the slots, or none for a model that sleeps, is not loaded or does not answer. /slots would wake it."""
        with contextlib.suppress(*FAILURES):
            if not self._get("/props")["is_sleeping"]:
                return list(self._get("/slots"))
        return []

    def _file(self, slot: int, ending: str = "") -> Path:
        return self._folder / f"{slot}.slot{ending}"

    def _receipt(self, slot: int) -> dict[str, Any]:
        """Returns what was recorded when a slot was saved, or nothing if it was for another build or config."""
        with contextlib.suppress(*FAILURES):
            receipt: dict[str, Any] = json.loads(self._file(slot, ".json").read_bytes())
            if receipt["schema"] == 1 and receipt["identity"] == self._identity:
                return receipt
        return {}

    def _discard(self, slot: int) -> None:
        self._file(slot, ".json").unlink(missing_ok=True)
        self._file(slot).unlink(missing_ok=True)

    def _is_worth_saving(self, slot: Any) -> bool:
        """Whether a slot's prompt is long enough. A side request must not replace an agent's recent prompt."""
        least = SHORTEST_PROMPT
        receipt = self._receipt(slot["id"])
        if receipt and time.time() - receipt["when"] < FRESH_SECONDS:
            least = max(least, min(receipt["tokens"] // 2, AGENT_PROMPT))
        has_own_adapters = bool(slot.get("params", {}).get("lora"))
        return slot.get("n_prompt_tokens", 0) >= least and not has_own_adapters

    def save(self, started: float) -> None:
        """Saves each idle slot that holds a prompt worth keeping. The engine would wait for a busy one."""
        slots = self._slots()
        while any(slot["is_processing"] for slot in slots) and time.monotonic() < started + BUSY_SECONDS:
            time.sleep(0.1)
            slots = self._slots()
        for slot in slots:
            with contextlib.suppress(*FAILURES):
                is_new = slot.get("id_task") != self._saved_tasks.get(slot["id"])
                if is_new and not slot["is_processing"] and self._is_worth_saving(slot):
                    self._save_slot(slot["id"], started + SAVE_SECONDS)
                    self._saved_tasks[slot["id"]] = slot["id_task"]

    def _save_slot(self, slot: int, deadline: float) -> None:
        """Saves a slot to a temporary file, which replaces the last save only if it is whole and fits."""
        if shutil.disk_usage(self._folder).free < LEAST_FREE:
            return
        staged = self._file(slot, f".{os.getpid()}")
        staged.touch(0o600)  # the engine writes in place, and leaves the mode as it is
        try:
            saved = self._slot_action("save", slot, staged, deadline - time.monotonic())
            size = staged.stat().st_size
            others = sum(file.stat().st_size for file in self._folder.glob("*.slot") if file != self._file(slot))
            fits = size + others <= LARGEST_CACHE and shutil.disk_usage(self._folder).free >= LEAST_FREE
            if not fits or size != saved["n_written"]:
                return
            receipt = {
                "schema": 1,
                "identity": self._identity,
                "adapters": self._get("/lora-adapters"),  # a client can change their scales
                "tokens": saved["n_saved"],
                "when": time.time(),
                "crc32": checksum(staged),
            }
            staged.replace(self._file(slot))
            self._file(slot, ".json").touch(0o600)
            self._file(slot, ".json").write_text(json.dumps(receipt))
        finally:
            staged.unlink(missing_ok=True)

    def saved_at(self) -> float:
        return max((file.stat().st_mtime for file in self._folder.glob("*.slot")), default=0)

    def verified(self) -> set[int]:
        """Returns the slots whose files can be restored, and deletes the other files."""
        intact = set()
        for file in self._folder.glob("*.slot"):
            with contextlib.suppress(*FAILURES):
                slot = int(file.stem)
                receipt = self._receipt(slot)
                if receipt and receipt.get("crc32") == checksum(file):
                    intact.add(slot)
                else:
                    self._discard(slot)
        return intact

    def _restore_slot(self, slot: int) -> None:
        if self._receipt(slot)["adapters"] != self._get("/lora-adapters"):
            return
        try:
            self._slot_action("restore", slot, self._file(slot), RESTORE_SECONDS)
        except FAILURES:
            self._discard(slot)  # or a file that ends the engine would do so at every start

    def restore(self, is_running: Callable[[], bool]) -> None:
        """Restores the slots of a server that is starting, except those that a client has already used."""
        intact = self.verified()  # while the engine loads
        if not intact:
            return
        while is_running() and not self._is_healthy():
            time.sleep(0.02)
        self._call(f"/props?{urlencode({'model': self._model})}", timeout=RESTORE_SECONDS)  # a router loads it now
        for slot in self._slots():
            if slot["id"] in intact and "id_task" not in slot:
                self._restore_slot(slot["id"])

    def _is_healthy(self) -> bool:
        with contextlib.suppress(*FAILURES):
            return bool(self._call("/health"))
        return False

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Saves the slots, and afterwards undoes what the block's requests left in them."""
        self.save(time.monotonic())
        before = {slot["id"]: slot for slot in self._slots()}
        try:
            yield
        finally:
            intact = self.verified()
            for slot in self._slots():
                was = before.get(slot["id"], {})
                is_in_use = slot["is_processing"] or was.get("is_processing")
                if is_in_use or slot.get("id_task") == was.get("id_task"):
                    continue
                with contextlib.suppress(*FAILURES):
                    self._slot_action("erase", slot["id"], self._file(slot["id"]), BUSY_SECONDS)
                    if slot["id"] in intact:
                        self._restore_slot(slot["id"])


def restore_latest(models: list[SlotFiles], is_running: Callable[[], bool]) -> None:
    """Restores the model that was saved last. A router would have to load the others, and could evict this one."""
    with contextlib.suppress(*FAILURES):
        max(models, key=SlotFiles.saved_at).restore(is_running)
