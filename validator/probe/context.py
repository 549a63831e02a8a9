"""What a check is given, where it leaves its measurements, and how far its results may be off."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import math
import os
import re
import sys
import tempfile
import time
from typing import Any, Callable, ContextManager, Iterator, TypeVar

from .events import Result
from .needs import Setup
from .plan import Plan

# How far a healthy result may lie from float64, as a share of the reference's largest value. The reference starts from
# the same rounded inputs, so two sources of error remain, and a wrong kernel is off by far more than either:
# - Rounding to the working type: of the result, and of the few intermediates that fused kernels keep in it.
#   Each costs at most one unit roundoff; ROUNDINGS allows for eight.
# - Accumulating n terms in float32, which every type here does. Those errors add like a random walk, to about
#   sqrt(n) units. ALGORITHM_FACTOR covers Winograd and FFT convolutions, whose transforms amplify it.
UNIT_ROUNDOFF = {"float32": 2.0**-24, "tf32": 2.0**-11, "float16": 2.0**-11, "bfloat16": 2.0**-8}
ROUNDINGS = 8
ALGORITHM_FACTOR = 32
# TF32 rounds the inputs of every product, which can add up over a chain of them. Up to this many times its
# tolerance, drift that vanishes with TF32 off is reported and not failed.
TF32_DRIFT_FACTOR = 4


def tolerance(precision: str, terms: int) -> float:
    """Returns the relative error that is allowed for a sum of `terms` products in this precision."""
    return ROUNDINGS * UNIT_ROUNDOFF[precision] + ALGORITHM_FACTOR * UNIT_ROUNDOFF["float32"] * math.sqrt(terms)


_LONGEST_WAIT_SECONDS = 2
"""A process waits only this long for its turn at the GPU, since the one that has the turn may hang."""


@contextlib.contextmanager
def _wait_for_turn() -> Iterator[None]:
    import fcntl  # Unix only, and the controller imports this module anywhere.

    with open(os.path.join(tempfile.gettempdir(), "gpu-turn"), "w") as file:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError:
                time.sleep(0.002)
        yield


T = TypeVar("T")

STEADY_CALLS = 9


class Failure(Exception):
    """An error for a fault that a check saw for itself. Without a cause, the controller looks for one in the text."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class Mismatch(Failure):
    """A failure in which the numbers are wrong."""


class Unsupported(Exception):
    """An error that says that a check does not apply here.

    Typically torch, asked beforehand with the check's own arguments, says that it does not take this path.
    """


def numbers(version: object) -> tuple[int, ...]:
    """Returns the numbers at the start of a version: 2.11.0+cu130 gives (2, 11, 0)."""
    found = re.match(r"\d+(\.\d+)*", str(version))
    return tuple(map(int, found[0].split("."))) if found else ()


class Context:
    """What one check is given: the plan, torch, and the result that it fills in."""

    def __init__(self, check: str, plan: Plan, shared: dict[str, Any]) -> None:
        self.plan = plan
        self.shared = shared
        """Lives as long as the process, for what several checks use."""
        self.draws = itertools.count()
        """Counts the check's random tensors, so that each gets a seed of its own."""
        self.result = Result(check, "not-run")
        self.facts = self.result.facts

    @property
    def torch(self) -> Any:
        return importlib.import_module("torch")

    @property
    def setup(self) -> Setup:
        capability = tuple(self.torch.cuda.get_device_capability())
        return Setup(capability, numbers(self.torch.__version__), sys.version_info[:2])

    def gpu_turn(self) -> ContextManager[None]:
        """Returns a context in which this process has its turn at the GPU, if several processes share it.

        It is for work that is timed, or that keeps the GPU busy for long.
        """
        return _wait_for_turn() if self.plan.processes > 1 else contextlib.nullcontext()

    def timed(self, call: Callable[[], T], wait: Callable[[], object]) -> T:
        """Calls `call`, waits for its work with `wait`, and returns that first call's result.

        The first work that a check times is repeated, and gives the check's first-call and steady time.
        """

        import statistics  # It is slow to import, and most of the probe's processes time nothing.

        def once() -> tuple[T, float]:
            started = time.perf_counter()
            value = call()
            wait()
            return value, time.perf_counter() - started

        value, first = once()
        if self.result.first_seconds is None:
            with self.gpu_turn():
                steady = [once()[1] for _ in range(STEADY_CALLS)]
            low, median, high = statistics.quantiles(steady, n=4)
            self.result.first_seconds, self.result.steady_seconds, self.result.steady_spread = first, median, high - low
        return value

    def judge(self, what: str, error: float, tolerance: float) -> None:
        """Records the error that comes closest to its tolerance, and raises Mismatch past it. NaN fails too."""
        if error != error or error == float("inf"):
            self.result.error, self.result.tolerance = None, tolerance
            raise Mismatch(f"{what} is not finite")
        if error * (self.result.tolerance or 1) >= (self.result.error or 0) * tolerance:
            self.result.error, self.result.tolerance = error, tolerance
        if error > tolerance:
            raise Mismatch(f"{what} is off by {error:.1e} against float64 (at most {tolerance:.1e} allowed)")
