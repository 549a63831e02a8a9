"""What a rule can say."""

from collections.abc import Iterator
from dataclasses import dataclass

from validator.catalog.defects import Defect
from validator.cause_ids import CauseId


@dataclass(frozen=True)
class Trouble:
    """A cause that applies. It bears on the verdict as its check would, if the suite has that check."""

    cause: CauseId
    check: str | None
    summary: str | None = None
    fix: str | None = None
    certain: bool = True
    """If not, the summary says what it depends on, and the trouble only keeps the verdict from being `pass`."""
    defect: Defect | None = None
    """The known defect behind it. Several may share one cause."""


@dataclass(frozen=True)
class Gap:
    """A fact is missing, so anything short of a failure is `unverified`."""

    text: str


@dataclass(frozen=True)
class Note:
    text: str
    hinges: bool = False
    """The outcome depends on forward compatibility or on the attach route, so a run may well differ."""


RuleResult = Trouble | Gap | Note
RuleResults = Iterator[RuleResult]
