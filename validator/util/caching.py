"""Doing a piece of work only once, and the keys that identify it."""

import hashlib
import json
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


class Once:
    """Does each keyed piece of work once, however many threads ask for it. A failure is remembered too."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._outcomes: dict[Hashable, tuple[Any, Exception | None]] = {}

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = (work(), None)
                except Exception as error:
                    self._outcomes[key] = (None, error)
        value: T
        value, failure = self._outcomes[key]
        if failure:
            raise failure.with_traceback(None)
        return value
