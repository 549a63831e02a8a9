"""How a run uses predictions: for its order, to save downloads, and to say where they were wrong."""

from validator.backends.interface import Backend
from validator.prediction import forecast, foresee
from validator.results import CellResult, Gpu
from validator.running.cell_run import CellRun

_ORDER = ("pass", "limited", "unverified", "fail")


def attach(work: CellRun, backend: Backend, skip_failures: bool) -> None:
    """With `skip_failures`, a cell ends here if it is sure to fail on every GPU model."""
    host = backend.machine.host
    if not work.stack:
        return
    gpus: list[Gpu | None] = [*host.gpus] or [None]
    outlooks = [forecast(work.record, work.stack, host, gpu, backend.has_images) for gpu in gpus]
    work.outlook = min((outlook.verdict for outlook in outlooks), key=_ORDER.index)
    if skip_failures and work.outlook == "fail" and not any(outlook.hinges for outlook in outlooks):
        for gpu, outlook in zip(gpus, outlooks, strict=True):
            fields = {"gpu": gpu and gpu.name, "predicted": True, "verdict": "fail", "causes": outlook.findings}
            work.results.append(work.record.fork(**fields))
            work.results[-1].notes.append("not measured, because of --skip-predicted-failures")


def rank(work: CellRun) -> int:
    return _ORDER.index(work.outlook)


def compare(result: CellResult, work: CellRun, backend: Backend) -> None:
    host = backend.machine.host
    if not work.stack:
        return
    gpu = next((gpu for gpu in host.gpus if gpu.name == result.gpu), None)
    # From the record as it was before the probe, so that the prediction owes nothing to the measurement.
    predicted = result.prediction = foresee(work.record, work.stack, host, gpu, backend.has_images)
    failed = [check for check in result.checks if check.status == "fail"]
    only_own = bool(failed) and all(check.is_own for check in failed) and predicted.verdict != "fail"
    if (
        result.verdict in ("pass", "limited", "fail")
        and predicted.verdict not in ("unverified", result.verdict)
        and not only_own
    ):
        because = f" ({', '.join(predicted.causes)})" if predicted.causes else ""
        result.notes.append(f"the measurement contradicts the prediction, which was {predicted.verdict}{because}")
