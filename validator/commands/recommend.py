"""`validator recommend`: picks the cell to ship."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from validator.recommend import advice
from validator.recommend.candidates import Candidate
from validator.recommend.ranking import ranked
from validator.reports import completeness
from validator.reports.formats.table import wrap
from validator.reports.stack_differences import brief
from validator.results import CellResult, Report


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
        """What `--format json` prints."""
        left_aside = {"missing": list(self.missing), "regressed": list(self.regressed)}
        return advice.as_data(self.ranking, self.prefer, self.require) | left_aside

    def lines(self) -> list[str]:
        lines = list(advice.as_lines(self.ranking, self.prefer, self.require))
        notes = [f"the results are incomplete: {text}" for text in self.missing]
        if self.regressed:
            notes.append(f"passed over, because of a regression from the baseline: {brief([*self.regressed])}")
        return [*lines, "", *(line for note in notes for line in wrap(note, "note: "))] if notes else lines


def recommend(
    reports: Sequence[Report], prefer: str = "newest", require: Sequence[str] = (), allow_incomplete: bool = False
) -> Recommendation:
    """Raises NothingWorks or Unmeasured, with the reason, if there is nothing to ship."""
    ranking = ranked(reports, prefer, require, allow_incomplete)
    regressed = sorted(
        {cell.id for report in reports if (ids := report.regressed_ids()) for cell in report.cells if cell.id in ids}
    )
    return Recommendation(ranking, prefer, require, [gap.text for gap in completeness.gaps(reports)], regressed)
