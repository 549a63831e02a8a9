"""How a production-size workload changed between two records of a cell, on one GPU model."""

from collections.abc import Iterator
from typing import Literal

from validator.compare.thresholds import Thresholds
from validator.reports import views
from validator.reports.speed import Timing

_USUAL_THROTTLING = "its power limit"


def differences(
    was: Timing, now: Timing, limits: Thresholds
) -> Iterator[tuple[Literal["regression", "unknown", "improvement", "change"], str]]:
    name = now.check.name
    if was.shape != now.shape:
        yield "change", f"{name} was not compared, because its size went from {was.shape} to {now.shape}"
        return
    if was.shared or now.shared:
        yield "unknown", f"{name} was not compared, because another process was using the GPU"
        return
    spread = max(was.spread, now.spread)
    text = f"{name}: {views.duration(was.seconds)} -> {views.duration(now.seconds)} ({now.seconds / was.seconds:.2f}x"
    text += f", with a spread of {spread / was.seconds:.1%})"
    if limits.workload_slowed(was.seconds, now.seconds, spread):
        # A hot GPU is no fault of the cell. The power limit is different, since the cell's own kernels reach it.
        reasons = sorted(set(now.throttled_by) - {*was.throttled_by, _USUAL_THROTTLING})
        if reasons:
            yield "unknown", f"{text}, but the GPU was held back by {' and '.join(reasons)}"
        else:
            yield "regression", text
    elif limits.workload_slowed(now.seconds, was.seconds, spread):
        yield "improvement", text
