"""Counts the bytes of an image as they arrive, from any number of threads."""

import threading
from collections.abc import Iterable, Iterator

from validator.util.tasks import Task
from validator.util.wording import size_text


class Meter:
    def __init__(self, task: Task, total: int) -> None:
        self._task, self._total, self._done = task, total, 0
        self._lock = threading.Lock()

    def count(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            with self._lock:
                self._done += len(chunk)
                # An engine's figure for an image's size leaves out the archives' headers.
                total = size_text(max(self._total, self._done))
                self._task.stage(f"read {size_text(self._done)} of {total}", passing=True)
            yield chunk
