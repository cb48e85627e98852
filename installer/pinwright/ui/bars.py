"""Progress on standard error: live bars on a terminal, and one line a step anywhere else."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import click

from pinwright.system.progress import Progress
from pinwright.system.units import size


class Bars(Progress):
    def __init__(self, live: bool, clean: Callable[[str], str]) -> None:
        self._live = live
        self._clean = clean
        self._lock = threading.RLock()
        self._tasks: dict[str, Any] = {}
        self._said: set[str] = set()
        self._display: Any = None

    def _started_display(self) -> Any:
        """Returns the live display, and starts it on first use."""
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        if self._display is None:
            self._display = progress.Progress(
                progress.TextColumn(
                    "{task.description}", markup=False, table_column=Column(max_width=36, no_wrap=True, overflow="crop")
                ),
                progress.BarColumn(bar_width=None),
                progress.TextColumn("{task.fields[amount]}", markup=False),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=5,
            )
            self._display.start()
        return self._display

    def update(self, label: str, done: float = 0, total: float | None = None) -> None:
        with self._lock:
            if self._live:
                self._draw(label, done, total, f"{done / total:.0%} of {size(total)}" if total else "")
            elif label not in self._tasks:
                self._tasks[label] = None
                self.say(f"{label} ({size(total)})..." if total else f"{label}...")

    def advance(self, label: str, share: float) -> None:
        with self._lock:
            if self._live:
                self._draw(label, share, 1, f"{share:.0%}")
                return
            line = f"{label}: {int(share * 10) * 10}%"
            if line not in self._said:
                self._said.add(line)
                self.say(line)

    def _draw(self, label: str, done: float, total: float | None, amount: str) -> None:
        display = self._started_display()
        if label not in self._tasks:
            self._tasks[label] = display.add_task(self._clean(label), total=total, amount=amount)
        display.update(self._tasks[label], completed=done, total=total, amount=amount)

    def finish(self, label: str) -> None:
        with self._lock:
            task = self._tasks.pop(label, None)
            if task is not None:
                self._display.remove_task(task)
            if not self._tasks:
                self.close()

    def say(self, line: str) -> None:
        with self._lock:
            if self._display:
                self._display.console.out(self._clean(line), highlight=False)
            else:
                click.echo(self._clean(line), sys.stderr)

    def close(self) -> None:
        with self._lock:
            if self._display:
                self._display.stop()
                self._display = None
                self._tasks = {}
