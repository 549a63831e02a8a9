"""One cell's line of progress, its log, and the signal to stop."""

import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from validator.util.errors import Cancelled
from validator.util.redact import redact

T = TypeVar("T")

MAX_LOG_BYTES = 16 << 20
POLL_SECONDS = 0.1


class Progress(Protocol):
    """Where a command shows what it is doing."""

    def expect(self, total: int) -> None:
        """Says how many cells will finish."""

    def say(self, message: str) -> None:
        """Shows a line about the run as a whole."""

    def stage(self, name: str, text: str, passing: bool) -> None:
        """Shows what a cell is doing. A passing stage, such as a byte count, is not worth a line of its own."""

    def finished(self, name: str, outcome: str) -> None: ...


class Silence:
    """Progress that shows nothing."""

    def expect(self, total: int) -> None:
        pass

    def say(self, message: str) -> None:
        pass

    def stage(self, name: str, text: str, passing: bool) -> None:
        pass

    def finished(self, name: str, outcome: str) -> None:
        pass


class Deadline:
    """A time limit that starts when it is made."""

    def __init__(self, seconds: float) -> None:
        self.reset(seconds)

    def reset(self, seconds: float) -> None:
        self.seconds, self._end = seconds, time.monotonic() + seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() > self._end


class Task:
    """One piece of work, such as a cell, with its line of progress, its log and the signal to stop."""

    def __init__(
        self,
        name: str = "",
        progress: Progress | None = None,
        cancelled: threading.Event | None = None,
        log: Path | None = None,
    ) -> None:
        self.name = name
        self._progress = progress or Silence()
        self._cancelled = cancelled or threading.Event()
        self._log, self._written = log, 0

    def log(self, line: str) -> None:
        if not self._log or self._written > MAX_LOG_BYTES:
            return
        try:
            with self._log.open("a" if self._written else "w", encoding="utf-8", errors="replace") as file:
                self._written += file.write(redact(line.rstrip()) + "\n")
                if self._written > MAX_LOG_BYTES:
                    file.write(f"[a log keeps its first {MAX_LOG_BYTES >> 20} MB]\n")
        except OSError:  # A full disk must cost the log, not the verdict.
            self._log = None

    def logged(self, lines: Iterable[str]) -> list[str]:
        """Logs a program's output, and returns its last lines."""
        last: deque[str] = deque(maxlen=200)
        for line in lines:
            self.log(line)
            last.append(line)
        return list(last)

    def stage(self, text: str, passing: bool = False) -> None:
        self.check()
        if not passing:
            self.log(f"== {text}")
        self._progress.stage(self.name, redact(text), passing)

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()

    def follow(self, stream: Iterable[T], limit: Deadline | float, renewed: bool = False) -> Iterator[T]:
        """Iterates a blocking stream, but heeds Ctrl-C, and raises TimeoutError past the limit.

        A limit in seconds that is `renewed` starts again with each item, and so limits silence.
        """
        items: queue.Queue[tuple[T] | Exception | None] = queue.Queue(8)
        abandoned = threading.Event()

        def hand_over(entry: tuple[T] | Exception | None) -> bool:
            """Waits for room in the queue. Returns False once nobody reads from it any more."""
            while not abandoned.is_set():
                with suppress(queue.Full):
                    items.put(entry, timeout=POLL_SECONDS)
                    return True
            return False

        def pump() -> None:
            try:
                if all(hand_over((item,)) for item in stream):
                    hand_over(None)
            except Exception as error:
                hand_over(error)

        threading.Thread(target=pump, daemon=True).start()
        deadline = limit if isinstance(limit, Deadline) else Deadline(limit)
        try:
            while True:
                self.check()
                if deadline.passed:
                    raise TimeoutError
                try:
                    got = items.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                if got is None:
                    return
                if isinstance(got, Exception):
                    raise got
                if renewed and not isinstance(limit, Deadline):
                    deadline.reset(limit)
                yield got[0]
        finally:
            abandoned.set()
