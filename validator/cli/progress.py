"""Shows progress on stderr: live on a terminal, and as plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from validator.cli import output, streams
from validator.reports.scrub import plain
from validator.util.redact import redact, redact_name
from validator.util.tasks import Progress

HEARTBEAT_SECONDS = 30


class Lines:
    def __init__(self) -> None:
        self._total = self._done = 0
        self._lock = threading.RLock()
        self._spoke = time.monotonic()

    def expect(self, total: int) -> None:
        self._total, self._done = total, 0

    def say(self, message: str) -> None:
        self._line(redact(plain(message)))

    def _line(self, line: str) -> None:
        with self._lock:
            self._spoke = time.monotonic()
            self._print(redact_name(plain(line)))

    def _print(self, line: str) -> None:
        streams.to_stderr(line)

    def stage(self, name: str, text: str, passing: bool) -> None:
        if not passing or time.monotonic() - self._spoke > HEARTBEAT_SECONDS:  # CI systems end a silent job.
            self._line(f"{name}: {text}")

    def finished(self, name: str, outcome: str) -> None:
        with self._lock:
            self._done += 1
            self._total = max(self._total, self._done)  # A job's GPU can outdate results that were to be kept.
            self._line(f"[{self._done}/{self._total}] {name}: {outcome}")


class Live(Lines):
    def __init__(self) -> None:
        from rich import console, progress

        super().__init__()
        columns = (
            progress.SpinnerColumn("line"),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        self.bars = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
        self._rows: dict[str, progress.TaskID] = {}

    def _print(self, line: str) -> None:
        from rich.text import Text

        self.bars.console.print(Text.from_ansi(output.painted(line, sys.stderr)))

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
def display() -> Iterator[Progress]:
    if sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb":
        live = Live()
        with live.bars:
            yield live
    else:
        yield Lines()
