"""`validator recommend`: picks the cell to ship."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator.model import CellResult, LineChange, Report
from validator.reports import advice, gates
from validator.reports.formats.layout import wrap
from validator.reports.ranking import Candidate, NothingWorks, Unmeasured, ranked
from validator.util.tasks import Progress
from validator.util.wording import brief


@dataclass(frozen=True)
class Recommendation:
    ranking: Sequence[Candidate]
    """The stacks that work on every host, the best first."""
    prefer: str
    require: Sequence[str]
    missing: Sequence[str] = ()
    """What the reports lack, if incomplete ones were allowed."""
    regressed: Sequence[str] = ()
    """The ids of the cells that were passed over because they regressed from the baseline."""
    changes: Sequence[LineChange] | None = None
    """What to change in the user's own files to get this cell. None if it is not known which they are."""
    further_steps: Sequence[str] = ()
    errors: Sequence[str] = ()
    """The ids of the cells that could not be measured."""

    @property
    def cell(self) -> CellResult:
        return self.ranking[0].cell

    @property
    def runners_up(self) -> list[CellResult]:
        return [candidate.cell for candidate in self.ranking[1:]]

    @property
    def reason(self) -> str:
        return advice.reason(self.ranking, self.prefer, self.require)

    def to_data(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        left_aside = {"missing": list(self.missing), "regressed": list(self.regressed), "errors": list(self.errors)}
        own = {"diff": "".join(f"{line}\n" for line in self._diff()), "further_steps": list(self.further_steps)}
        data = advice.as_data(self.ranking, self.prefer, self.require) | left_aside
        return data if self.changes is None else data | own

    def _diff(self) -> list[str]:
        from validator.projects import upgrades

        return list(upgrades.diff(self.changes or ()))

    def lines(self) -> list[str]:
        lines = list(advice.as_lines(self.ranking, self.prefer, self.require))
        if self.changes:
            lines += ["", "To move to it, change these lines:", "", *self._diff()]
        elif self.changes is not None and not self.further_steps:
            lines += ["", "Your files give this stack as they are."]
        notes = [*self.further_steps, *(f"the results are incomplete: {text}" for text in self.missing)]
        if self.regressed:
            notes.append(f"passed over, because of a regression from the baseline: {brief([*self.regressed])}")
        if self.errors:
            notes.append(f"these cells ended in an error and may be better, so run them again: {brief([*self.errors])}")
        if notes:
            lines += ["", *(line for note in notes for line in wrap(note, "note: "))]
        return lines


def recommend(
    reports: Sequence[Report],
    prefer: str = "newest",
    require: Sequence[str] = (),
    allow_incomplete: bool = False,
    project: Path | None = None,
) -> Recommendation:
    """Picks the cell to ship. Raises NothingWorks or Unmeasured, with the reason, if there is none.

    `project` is the folder or the file whose lines are to change, where the cells do not come from a Dockerfile.
    """
    ranking = ranked(reports, prefer, require, allow_incomplete)
    regressed: set[str] = set()
    for report in reports:
        regressed.update({cell.id for cell in report.cells}.intersection(report.regressed_ids()))
    missing = [gap.text for gap in gates.gaps(reports)]
    errors = sorted({cell.id for report in reports for cell in report.cells if cell.verdict == "error"})
    changes, further_steps = _changes(ranking[0], project)
    return Recommendation(ranking, prefer, require, missing, sorted(regressed), changes, further_steps, errors)


def _changes(best: Candidate, project: Path | None) -> tuple[list[LineChange] | None, list[str]]:
    resolved = best.cell.resolved
    if resolved.dockerfile:
        return resolved.dockerfile.changes, []
    if not project:
        return None, []
    if not resolved.lock:
        return None, [f"{best.cell.id} is an existing image, so it calls for no change to the project's files"]
    from validator.projects import discovery, readings, upgrades

    arch = best.trials[0][0].arch or "x86_64"
    return upgrades.for_project(discovery.read(project, readings.Choices(arch)), best.cell, arch)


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
