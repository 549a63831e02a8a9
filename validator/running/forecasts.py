"""How a run uses predictions: for its order, to save downloads, and to say where they were wrong."""

from dataclasses import replace

from validator.backends.interface import Backend
from validator.judging.hosts import models
from validator.judging.judge import Judgement
from validator.model import CellResult, standing
from validator.plan.forecast import forecast, foresee
from validator.running.stages import BuiltCell, OnBase, Resolved


def _by_gpu(resolved: Resolved, backend: Backend) -> dict[str | None, Judgement]:
    host, cell = backend.machine.host, resolved.subject
    if not isinstance(cell, BuiltCell):
        return {}
    return {
        gpu.name if gpu else None: forecast(resolved.record, cell.stack, host, gpu, backend.has_images)
        for gpu in models(host)
    }


def with_outlook(resolved: Resolved, backend: Backend) -> Resolved:
    verdicts = [outlook.verdict for outlook in _by_gpu(resolved, backend).values()]
    return replace(resolved, outlook=max(verdicts, key=standing, default=resolved.outlook))


def sure_failures(resolved: Resolved, backend: Backend) -> list[CellResult]:
    """Returns the predicted results of a cell that is sure to fail on every GPU model, and none for any other cell."""
    outlooks = _by_gpu(resolved, backend)
    if any(outlook.verdict != "fail" or outlook.conditional for outlook in outlooks.values()):
        return []
    notes = [*resolved.record.notes, "not measured, because of --skip-predicted-failures"]
    return [
        resolved.record.fork(gpu=gpu, predicted=True, verdict="fail", causes=outlook.findings, notes=notes)
        for gpu, outlook in outlooks.items()
    ]


def compared(result: CellResult, before: OnBase, backend: Backend) -> CellResult:
    """Returns the result with its prediction, and with a note if the two contradict each other.

    The prediction is made from the record `before` the probe, and so owes the probe nothing.
    """
    host, cell = backend.machine.host, before.subject
    if not isinstance(cell, BuiltCell):
        return result
    predicted = foresee(before.record, cell.stack, host, host.gpu_named(result.gpu), backend.has_images)
    failed = [check for check in result.checks if check.status == "fail"]
    only_own = bool(failed) and all(check.is_own for check in failed) and predicted.verdict != "fail"
    notes = list(result.notes)
    if (
        result.verdict in ("pass", "limited", "fail")
        and predicted.verdict not in ("unverified", result.verdict)
        and not only_own
    ):
        because = f" ({', '.join(predicted.causes)})" if predicted.causes else ""
        notes.append(f"the measurement contradicts the prediction, which was {predicted.verdict}{because}")
    return result.fork(prediction=predicted, notes=notes)
