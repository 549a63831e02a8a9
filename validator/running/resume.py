"""What `--resume` keeps from an earlier report: the results that still stand."""

from collections.abc import Set

from validator.backends.machine import Machine
from validator.model import CellResult, Host, Report
from validator.reports.gates import breaks_gate, meets_expectation
from validator.resolving.locks import is_source
from validator.resolving.user_packages import UserPackages
from validator.running import cell_inputs
from validator.running.cell_run import CellRun
from validator.running.stages import BuiltCell, Chosen
from validator.util.errors import CellProblem, UsageError
from validator.util.wording import brief


def by_cell(report: Report) -> dict[str, list[CellResult]]:
    grouped: dict[str, list[CellResult]] = {}
    for record in report.cells:
        grouped.setdefault(record.id, []).append(record)
    return grouped


def refuse_to_lose(before: Report, hosts: Set[str], held: Set[str]) -> None:
    """Raises UsageError if resuming would lose results, since a run keeps only those of its own `hosts`.

    It may take one other machine's place, as a retried CI job does, if it runs all of that machine's cells again. A
    cluster's nodes come and go, so of those that are gone only the failures matter.
    """

    def is_missed(record: CellResult) -> bool:
        matters = record.backend != "kubernetes" or breaks_gate(record, strict=False)
        return record.id in held or (len(before.hosts) > 1 and matters)

    lost = [r for r in before.cells if r.host not in hosts and r.was_tried and r.verdict != "error" and is_missed(r)]
    if lost:
        raise UsageError(
            f"resuming here would lose the results of {brief(sorted({record.id for record in lost}))}, which were "
            f"measured on {brief(sorted({str(record.host) for record in lost}))}. Give this run its own --out, and "
            "join the reports with `validator report`"
        )


def finished(before: list[CellResult], fresh: CellResult, host: str, rerun_failed: bool) -> list[CellResult]:
    """Returns a cell's earlier records on this host, if they were finished and the matrix still asks for the same."""
    changes = {"expectation": fresh.expectation, "included": fresh.included}
    kept = [record.model_copy(update=changes) for record in before if record.host == host]
    return kept if all(_stands(record, fresh, rerun_failed) for record in kept) else []


def ended_alike(kept: CellResult, problem: CellProblem) -> bool:
    return kept.verdict == problem.verdict and [cause.id for cause in kept.causes[:1]] == [problem.cause]


def host_has_changed(kept: list[CellResult], hosts: list[Host], machine: Machine) -> bool:
    drivers = {host.driver for host in hosts if host.id == machine.host.id}
    return (drivers, {record.gpu for record in kept}) != ({machine.host.driver}, {gpu for gpu, _ in machine.targets()})


def outdated(kept: list[CellResult], anew: CellRun, problem: CellProblem | None) -> bool:
    """Tells whether the cell now means another image or other wheels.

    The cell was resolved `anew` to find out, and `problem` is what stopped that, if anything did.
    """
    if not problem and not kept[0].checks:  # It ended before its probe then, and it may get further now.
        return True
    if problem and problem.verdict == "fail" and not ended_alike(kept[0], problem):
        return True
    fresh, chosen = anew.record, anew.reached(Chosen)
    if not problem and fresh.resolved.image and not fresh.resolved.digest:  # Only running it shows what the tag is now.
        return True
    pairs = [(getattr(kept[0].resolved, name), getattr(fresh.resolved, name)) for name in ("digest", "torch", "cudnn")]
    # Local packages join a lock only once they are built or chosen, and may then move its versions.
    user = chosen.subject.user if chosen and isinstance(chosen.subject, BuiltCell) else UserPackages()
    settled, before = not (user.builds or user.wheel_patterns), {p.name: p for p in kept[0].resolved.lock}
    if settled and before and {pin.name for pin in fresh.resolved.lock} - before.keys():
        return True
    for pin in fresh.resolved.lock:
        earlier = before.get(pin.name)
        if earlier and (settled or earlier.version == pin.version):
            pairs.append((earlier.version, pin.version))
            if not is_source(pin):  # The record has the wheel that was built from it.
                pairs.append((earlier.sha256, pin.sha256 or "not known"))
    return any(old and new and old != new for old, new in pairs)


def _stands(record: CellResult, fresh: CellResult, rerun_failed: bool) -> bool:
    if record.inputs != fresh.inputs or record.verdict in (None, "error") or record.predicted:
        return False
    due = {check.name for check in cell_inputs.checks_for(record)}
    if record.checks and not due <= {check.name for check in record.checks}:  # An earlier release had fewer checks.
        return False
    return not (rerun_failed and record.verdict == "fail" and not meets_expectation(record))
