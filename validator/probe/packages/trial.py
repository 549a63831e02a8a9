"""What a library's `load` and `run` functions are given."""

from __future__ import annotations

import importlib
from typing import Any, Sequence

from ...binaries.model import Binary
from ..context import Failure, Mismatch, numbers
from ..tolerances import tolerance


class CannotRun(Exception):
    """An error that says that the operation does not apply here, for a reason that is no fault of the package."""


class Trial:
    def __init__(self, package: str, version: str, binaries: Sequence[Binary], gpu: bool, wanted: bool) -> None:
        self.package, self.version = package, numbers(version)
        self.binaries = binaries
        self.gpu = gpu
        self.wanted = wanted
        """False for a package that is there only because torch requires it."""
        self.opens: Sequence[str] = ()
        """The libraries that this release opens by name."""
        self.notes: list[str] = []
        self.error: float | None = None
        self.tolerance: float | None = None

    @staticmethod
    def module(name: str) -> Any:
        return importlib.import_module(name)

    @property
    def torch(self) -> Any:
        return self.module("torch")

    def expect_gpu(self, device: object) -> None:
        """Fails unless `device`, which is where the library says that its result lies, names a GPU."""
        if not any(word in str(device).lower() for word in ("cuda", "gpu")):
            raise Failure(f"the operation ran on {device}, and not on the GPU", "package-fell-back-to-cpu")

    def expect_close(self, result: Any, expected: Any, precision: str = "float32", within: float = 0) -> None:
        """Compares two arrays, tensors or nested lists. `within` replaces the precision's own tolerance."""
        got, wanted = _flatten(result), _flatten(expected)
        if len(got) != len(wanted):
            raise Mismatch(f"the result has {len(got)} values in place of {len(wanted)}")
        if any(value != value or abs(value) == float("inf") for value in got):
            raise Mismatch("the result is not finite")
        error = max(abs(a - b) for a, b in zip(got, wanted)) / (max(map(abs, wanted)) or 1)
        self.error, self.tolerance = error, within or tolerance(precision, 64)
        if error > self.tolerance:
            raise Mismatch(f"the result is off by {error:.1e} (at most {self.tolerance:.1e} allowed)")


def _flatten(values: Any) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, (list, tuple)):
        return [number for item in values for number in _flatten(item)]
    return [float(values)]


def whole_numbers(*shape: int) -> Any:
    """Returns a float32 NumPy array of small whole numbers, whose sums and products are exact even in TF32."""
    numpy = importlib.import_module("numpy")
    return numpy.random.RandomState(sum(shape)).randint(-4, 5, shape).astype("float32")
