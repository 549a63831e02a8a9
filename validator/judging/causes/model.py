"""What an entry of the registry is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from validator.judging.facts import Facts
from validator.model import Blame
from validator.util.cause_ids import CauseId

Wording = str | tuple[str, ...]
"""Templates over `wording.placeholders`. The first whose placeholders are all known is used; the last needs none."""

Condition = Callable[[Facts], bool]


class Weight(IntEnum):
    """How surely a sign points to its cause."""

    POSSIBLE = 1
    """The text has other causes too, and nothing singles this one out."""
    LIKELY = 2
    """The usual cause of the text, or a real fault that may be only a warning."""
    CERTAIN = 3


@dataclass(frozen=True)
class Sign:
    """Text that shows a cause.

    Patterns are lower-case regular expressions. White space is removed from both them and the log, so a wrapped line
    still matches and `\\b` means nothing. Start each with plain text and bound every gap, to keep the search fast.
    """

    weight: Weight
    patterns: tuple[str, ...]
    beside: tuple[str, ...] = ()
    """One of these must be somewhere in the log too."""
    without: tuple[str, ...] = ()
    """None of these may be anywhere in the log."""
    when: Condition | None = None
    warning: bool = False
    """The tool goes on after printing it, so an error of the same weight comes first."""
    summary: Wording = ""
    fix: Wording = ""

    def worded(self, summary: Wording, fix: Wording) -> "Sign":
        """Returns the sign with a summary and a fix of its own, which `explain` uses in place of the cause's.

        It is for text that tells more than its cause's own wording does.
        """
        return replace(self, summary=summary, fix=fix)


@dataclass(frozen=True)
class Cause:
    """One reason for a failure, with its blame, its wording and its signs in a log."""

    id: CauseId
    blame: Blame
    summary: Wording
    fix: Wording
    signs: tuple[Sign, ...] = ()
    explains: tuple[CauseId, ...] = ()
    """Causes whose text this one also brings about, and which are not reported beside it."""
    catch_all: bool = False
    """It says only which step failed, so any other guess comes first."""
    vague: bool = False
    """It says how a check ended and not why, so a cell's other causes are listed before it."""
    from_contention: bool = False
    """Probes that run side by side can bring it about, so the cell is probed again alone."""
    worded_by_evidence: bool = False
    """What the failed check said is more use than the stock summary, and takes its place."""
    quotes_error: bool = False
    """The error names the file at fault, so it is quoted after the stock summary."""
    spares_other_checks: bool = False
    """The host is at fault, but only for one feature, so the results of the other checks stand."""

    @property
    def blames_surroundings(self) -> bool:
        """Tells whether the host or a service is at fault, which says nothing about the cell."""
        return self.blame in ("host", "infrastructure")


def certain(
    *patterns: str, beside: tuple[str, ...] = (), without: tuple[str, ...] = (), when: Condition | None = None
) -> Sign:
    return Sign(Weight.CERTAIN, patterns, beside, without, when)


def likely(
    *patterns: str, beside: tuple[str, ...] = (), without: tuple[str, ...] = (), when: Condition | None = None
) -> Sign:
    return Sign(Weight.LIKELY, patterns, beside, without, when)


def warned(*patterns: str, without: tuple[str, ...] = (), when: Condition | None = None) -> Sign:
    return Sign(Weight.LIKELY, patterns, (), without, when, warning=True)


def possible(
    *patterns: str, beside: tuple[str, ...] = (), without: tuple[str, ...] = (), when: Condition | None = None
) -> Sign:
    return Sign(Weight.POSSIBLE, patterns, beside, without, when)
