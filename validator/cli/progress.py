"""Progress on stderr: live on a terminal, plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bars
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from validator.redact import redact
from validator.reports.table import plain
from validator.tasks import Progress

HEARTBEAT_SECONDS = 30


class Lines:
    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._lock = threading.RLock()
        self._spoke = time.monotonic()

    def say(self, message: str) -> None:
        with self._lock:
            self._spoke = time.monotonic()
            self._print(redact(plain(message)))

    def _print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def stage(self, name: str, text: str, passing: bool) -> None:
        if not passing or time.monotonic() - self._spoke > HEARTBEAT_SECONDS:  # CI systems end a silent job.
            self.say(f"{name}: {text}")

    def finished(self, name: str, outcome: str) -> None:
        with self._lock:
            self._done += 1
            self.say(f"[{self._done}/{self._total}] {name}: {outcome}")


class Live(Lines):
    def __init__(self, total: int) -> None:
        super().__init__(total)
        columns = (SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self.bars = Bars(*columns, console=Console(stderr=True), transient=True)
        self._rows: dict[str, TaskID] = {}

    def _print(self, line: str) -> None:
        self.bars.console.print(line, markup=False, highlight=False, emoji=False)

    def stage(self, name: str, text: str, passing: bool) -> None:
        with self._lock:
            if name not in self._rows:
                self._rows[name] = self.bars.add_task("", total=None)
            self.bars.update(self._rows[name], description=plain(f"{name}: {text}"))

    def finished(self, name: str, outcome: str) -> None:
        with self._lock:
            if name in self._rows:
                self.bars.remove_task(self._rows.pop(name))
            super().finished(name, outcome)


@contextmanager
def display(total: int) -> Iterator[Progress]:
    if sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb":
        live = Live(total)
        with live.bars:
            yield live
    else:
        yield Lines(total)
