"""What a check is given, and where it leaves its measurements."""

from __future__ import annotations

import importlib
import itertools
import re
import statistics
import time
from typing import Any, Callable, TypeVar

T = TypeVar("T")

STEADY_CALLS = 9


class Failure(Exception):
    """A check saw for itself what is wrong. Without a cause, the controller looks for one in the text."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class Mismatch(Failure):
    """The numbers are wrong."""


def numbers(version: object) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+)*", str(version))
    return tuple(map(int, found[0].split("."))) if found else ()


class Context:
    def __init__(self, plan: dict[str, Any], shared: dict[str, Any]) -> None:
        self.plan = plan
        self.shared = shared
        """Lives as long as the process, for what several checks use."""
        self.draws = itertools.count()
        self.facts: dict[str, Any] = {}
        self.result: dict[str, Any] = {"facts": self.facts}

    @property
    def torch(self) -> Any:
        return importlib.import_module("torch")

    @property
    def torch_version(self) -> tuple[int, ...]:
        return numbers(self.torch.__version__)

    @property
    def capability(self) -> tuple[int, ...]:
        return tuple(self.torch.cuda.get_device_capability())

    def timed(self, call: Callable[[], T], wait: Callable[[], object]) -> T:
        """The first call's result. The first work that a check times gives its first-call and steady time."""

        def once() -> tuple[T, float]:
            started = time.perf_counter()
            value = call()
            wait()
            return value, time.perf_counter() - started

        value, first = once()
        if "first_seconds" not in self.result:
            steady = [once()[1] for _ in range(STEADY_CALLS)]
            low, median, high = statistics.quantiles(steady, n=4)
            self.result.update(first_seconds=first, steady_seconds=median, steady_spread=high - low)
        return value

    def judge(self, what: str, error: float, tolerance: float) -> None:
        """Keep the error that comes closest to its tolerance, and fail past it. NaN fails too."""
        if error != error or error == float("inf"):
            self.result.update(error=None, tolerance=tolerance)
            raise Mismatch(f"{what} is not finite")
        if error * self.result.get("tolerance", 1) >= self.result.get("error", 0) * tolerance:
            self.result.update(error=error, tolerance=tolerance)
        if error > tolerance:
            raise Mismatch(f"{what} is off by {error:.1e} against float64 (at most {tolerance:.1e} allowed)")
