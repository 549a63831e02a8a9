"""Times one workload."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass
from typing import Callable

from .monitor import Monitor

WARM_SECONDS = 0.2
TIMED_SECONDS = 1.25
ROUNDS = 5
REST_FACTOR = 2
"""After each call the GPU rests this many times as long. Otherwise it meets its power limit, and its clock swings."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The median of the rounds, each of which gives the median time of its calls."""
    spread: float
    """The interquartile range of the rounds."""
    calls: int
    clock_mhz: int
    throttled_by: list[str]


def measure(call: Callable[[], object], wait: Callable[[], object], monitor: Monitor) -> Timing:
    def calls_for(seconds: float) -> list[float]:
        times: list[float] = []
        while sum(times) * (1 + REST_FACTOR) < seconds:
            started = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - started)
            while time.perf_counter() < started + times[-1] * (1 + REST_FACTOR):
                pass  # A core that has slept is slow to launch the next call.
        return times

    call()
    wait()
    calls_for(WARM_SECONDS)
    rounds, clocks, throttled_by = [], [], set()
    for _ in range(ROUNDS):
        rounds.append(calls_for(TIMED_SECONDS / ROUNDS))
        clocks.append(monitor.clock_mhz())
        throttled_by |= monitor.throttled_by()
    low, median, high = statistics.quantiles(map(statistics.median, rounds), n=4, method="inclusive")
    return Timing(median, high - low, sum(map(len, rounds)), int(statistics.median(clocks)), sorted(throttled_by))
