"""A cell's record, before and apart from its probe."""

import re

from validator.judging.causes import describe
from validator.judging.verdict import facts_for
from validator.matrix.model import Cell, Matrix
from validator.model import CellResult, Host
from validator.util.caching import fingerprint
from validator.util.errors import CellProblem, NoSuchVersion
from validator.util.redact import redact


def blank(cell: Cell, matrix: Matrix) -> CellResult:
    """Returns a record with all that the matrix alone says of the cell."""
    expectation = None
    if expected := matrix.expectation(cell):
        wording = {
            "verdict": expected.verdict,
            "cause": expected.cause,
            "reason": expected.reason,
            "check": expected.check,
        }
        expectation = {key: value for key, value in wording.items() if value}
    return CellResult(
        id=cell.id,
        requested=cell.requested,
        included=cell.included,
        expectation=expectation,
        required=list(matrix.require),
        notes=[f"an override replaces the check {name!r} in this cell" for name in matrix.replaced_checks(cell)],
        ignore=list(matrix.ignore),
        sweep=matrix.sweep_cases,
        seed=matrix.seed if matrix.sweep_cases else 0,
        speed=matrix.speed,
    )


def ended_by(problem: CellProblem, record: CellResult, host: Host) -> CellResult:
    cause = describe(problem.cause, facts_for(record, host), redact(problem.summary), problem.fix)
    causes = [cause.model_copy(update={"package": problem.package})]
    absent = problem.version if isinstance(problem, NoSuchVersion) else None
    return record.fork(verdict=problem.verdict, causes=causes, absent_version=absent)


def log_name(cell_id: str) -> str:
    safe = re.sub(r"[^\w.+-]", "_", cell_id)[:100]
    return f"logs/{safe}.log" if safe == cell_id else f"logs/{safe}-{fingerprint(cell_id)[:8]}.log"
