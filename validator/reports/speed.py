"""The timings of `--speed`, and how the cells of one GPU compare in them."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from validator.model import CellResult, CheckResult
from validator.reports.wording import duration
from validator.util.wording import size_text

_PREFIX = "speed-"
_KINDS_OF_WORK = ("conv", "conv-3d", "attention", "matmul", "lstm", "resnet", "transformer")


@dataclass(frozen=True)
class Timing:
    check: CheckResult
    seconds: float
    spread: float
    tflops: float
    shape: str
    backend: str
    shared: bool
    """Another process was at work on the GPU, so this time compares with no other."""
    throttled_by: Sequence[str]

    @property
    def workload(self) -> str:
        return self.check.name.removeprefix(_PREFIX)


def timing(check: CheckResult) -> Timing | None:
    """Returns the timing of a `--speed` check, or None for any other check and for a workload that was not timed."""
    facts = check.facts
    if not (check.name.startswith(_PREFIX) and check.status == "pass" and check.steady_seconds and "tflops" in facts):
        return None
    return Timing(
        check,
        check.steady_seconds,
        check.steady_spread or 0,
        facts["tflops"],
        facts.get("shape", ""),
        facts.get("backend", ""),
        facts.get("shared", False),
        facts.get("throttled_by", ()),
    )


def timings(cell: CellResult) -> dict[str, Timing]:
    return {found.workload: found for found in map(timing, cell.checks) if found}


def overall_seconds(cell: CellResult) -> float | None:
    """Returns the geometric mean of the times over the kinds of work, or None if one kind is missing.

    Attention counts on its fastest backend.
    """
    best: dict[str, float] = {}
    for found in timings(cell).values():
        kind = "attention" if found.workload.startswith("attention-") else found.workload
        if not found.shared:
            best[kind] = min(found.seconds, best.get(kind, found.seconds))
    if not best.keys() >= set(_KINDS_OF_WORK):
        return None
    return statistics.geometric_mean(best[kind] for kind in _KINDS_OF_WORK)


class Comparison:
    """The timings of each workload in each cell of one host and GPU model."""

    def __init__(self, cells: Sequence[CellResult]) -> None:
        timed = [(cell, timings(cell)) for cell in cells]
        measured = [(cell, found) for cell, found in timed if found]
        self.cells = [cell for cell, _ in measured]
        workloads = dict.fromkeys(name for _, found in measured for name in found)
        self.rows = {name: [found.get(name) for _, found in measured] for name in workloads}
        self._best = {
            name: min((found.seconds for found in row if found and not found.shared), default=None)
            for name, row in self.rows.items()
        }

    def ratio(self, found: Timing) -> float | None:
        """Returns this time over the best cell's, or None if it was taken on a shared GPU."""
        best = self._best[found.workload]
        return found.seconds / best if best and not found.shared else None

    def overall(self) -> list[float | None]:
        seconds = [overall_seconds(cell) for cell in self.cells]
        best = min(filter(None, seconds), default=1.0)
        return [value and value / best for value in seconds]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Returns the table's headers and rows.

        A single cell has nothing to be compared with, and gets all its figures.
        """
        if len(self.cells) == 1:
            headers = ["workload", "time", "spread", "TFLOP/s", "memory", "backend"]
            return headers, [[name, *_figures(found)] for name, (found,) in self.rows.items() if found]
        rows = [[name, *self._entries(row)] for name, row in self.rows.items()]
        rows.append(["overall", *(f"{ratio:.2f}x" if ratio else "-" for ratio in self.overall())])
        return ["workload", *(cell.id for cell in self.cells)], rows

    def _entries(self, row: Sequence[Timing | None]) -> Iterator[str]:
        backends_differ = len({found.backend for found in row if found}) > 1
        for found in row:
            if not found:
                yield "-"
                continue
            ratio = self.ratio(found)
            relative = f"{ratio:.2f}x" if ratio else "shared"
            entry = f"{relative} {duration(found.seconds)}"
            yield f"{entry} ({found.backend})" if backends_differ else entry

    @property
    def title(self) -> str:
        if len(self.cells) == 1:
            return f"Speed of {self.cells[0].id}, for one call forward and backward"
        return "Speed, as the time of one call forward and backward, relative to the fastest cell"


def _figures(found: Timing) -> list[str]:
    memory = size_text(found.check.peak_memory_bytes) if found.check.peak_memory_bytes else "-"
    return [
        duration(found.seconds),
        f"{found.spread / found.seconds:.1%}",
        f"{found.tflops:.0f}",
        memory,
        found.backend,
    ]
