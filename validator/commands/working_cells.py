"""The cells that a workflow may go on to build: those that `recommend` would choose from."""

from validator.model import CellResult, Report
from validator.reports.ranking import NothingWorks, Unmeasured, ranked
from validator.util.tasks import Progress


def working(report: Report, strict: bool, progress: Progress) -> list[CellResult]:
    """Returns the cells that work on every host, in the report's order.

    With `strict`, a cell that is limited on any host is left out.
    """
    try:
        ranking = ranked([report])
    except (NothingWorks, Unmeasured) as reason:
        progress.say(f"warning: the matrix is empty, because {reason}")
        return []
    good = {c.cell.id: c.cell.fork(verdict=c.verdict) for c in ranking if c.verdict == "pass" or not strict}
    return [good[name] for name in dict.fromkeys(cell.id for cell in report.cells) if name in good]
