"""`validator recommend`: picks the cell to ship."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from validator.recommend import advice
from validator.recommend.candidates import Candidate
from validator.recommend.ranking import ranked
from validator.results import CellResult, Report


@dataclass(frozen=True)
class Recommendation:
    ranking: Sequence[Candidate]
    """The stacks that work on every host, the best first."""
    prefer: str
    require: Sequence[str]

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
        return advice.as_data(self.ranking, self.prefer, self.require)

    def lines(self) -> list[str]:
        return list(advice.as_lines(self.ranking, self.prefer, self.require))


def recommend(reports: Sequence[Report], prefer: str = "newest", require: Sequence[str] = ()) -> Recommendation:
    """Raises NothingWorks or Unmeasured, with the reason, if there is nothing to ship."""
    return Recommendation(ranked(reports, prefer, require), prefer, require)
