"""Something that is wrong with a cell, whether the tables, its files, a run or a log show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from validator.binaries.model import Binary
from validator.catalog.defects import Defect
from validator.causes import CauseId
from validator.model import Remedy


class Weight(IntEnum):
    """How a problem bears on the verdict. The weightiest has the lowest number."""

    BREAKS = 1
    """The cell cannot work."""
    BLOCKS = 2
    """The host or the probe got in the way, so the verdict is `error`."""
    POSSIBLE = 3
    """It depends on something unknown. It only keeps the verdict from being `pass`."""
    LIMITS = 4
    """A part of the cell cannot work."""
    UNTESTED = 5
    """No check of the suite would show it, so it is a risk that is listed beside the verdict."""
    HARMLESS = 6
    """It looks like a fault and is none. It is listed with the causes."""
    GAP = 7
    """A fact is missing, so anything short of a failure is `unverified`."""
    NOTE = 8


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a cell, or not known about it, with its weight in the verdict."""

    cause: CauseId
    weight: Weight
    summary: str | None = None
    """None stands for the cause's usual summary."""
    fix: str | None = None
    """Advice that remedies cannot express. Without it, the fix is made from the remedies, or is the cause's own."""

    package: str | None = None
    file: str | None = None
    axis: str | None = None
    instance: str | None = None
    """Tells apart the problems of one cause that have no culprit and are listed one by one, as a sweep's are."""
    more_packages: tuple[str, ...] = ()
    more_files: tuple[str, ...] = ()
    costs: tuple[str, ...] = ()
    """The features that are lost, where it is known that nothing else is."""

    version: str | None = None
    """The package's version."""
    cuda: str | None = None
    """The CUDA that the culprit was built for."""
    library: str | None = None
    """The library that it cannot open."""
    library_folder: str | None = None
    """Where that library lies, if the loader only fails to look there."""
    can_rebuild: bool = False
    """The culprit was compiled by the user, and not taken from an index."""
    binary: Binary | None = field(default=None, compare=False)
    remedies: tuple[Remedy, ...] = ()
    """Those that only the rule that found the problem knows. The others follow from the fields above."""

    check: str | None = None
    """The check that showed it, or that would show it."""
    defects: tuple[Defect, ...] = field(default=(), hash=False)
    """The known defects behind it."""
    conditional: bool = False
    """It says that the outcome depends on forward compatibility or on the attach route."""

    @property
    def is_note(self) -> bool:
        """Tells whether it is told as a note, and not as a cause."""
        return self.weight == Weight.NOTE or (self.weight == Weight.GAP and self.cause == "unknown")


Problems = Iterator[Problem]


def predicted(
    cause: CauseId, check: str | None, summary: str | None = None, fix: str | None = None, certain: bool = True
) -> Problem:
    """Returns a problem that would fail a check. `judge.in_suite` weighs it by what that check counts for."""
    weight = Weight.BREAKS if certain else Weight.POSSIBLE
    return Problem(cause, weight if check else Weight.UNTESTED, summary, fix, check=check)


def gap(text: str | None) -> Problem:
    """Returns the problem that a fact is missing."""
    return Problem("unknown", Weight.GAP, text)


def note(text: str, conditional: bool = False) -> Problem:
    return Problem("unknown", Weight.NOTE, text, conditional=conditional)


def in_package(path: str) -> str:
    """Returns the part of a path that lies below site-packages, or else the whole path."""
    return path.rpartition("-packages/")[2]
