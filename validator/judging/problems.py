"""Something that is wrong with a cell, whether the tables, its files or a run show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from validator.binaries.model import Binary, Inventory
from validator.catalog.defects import Defect
from validator.causes import CauseId


class Weight(IntEnum):
    """How a problem bears on the verdict. The numbers sort the causes, and `judge.verdict_of` gives the verdict."""

    BREAKS = 1
    """The cell cannot work."""
    POSSIBLE = 2
    """It depends on something unknown, which its summary names. It only keeps the verdict from being `pass`."""
    LIMITS = 3
    """A part of the cell cannot work."""
    UNTESTED = 4
    """No check of the suite would show it, so it is a risk that is listed beside the verdict."""
    GAP = 5
    """A fact is missing, so anything short of a failure is `unverified`."""
    NOTE = 6


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a cell, or not known about it, with its weight in the verdict."""

    cause: CauseId
    weight: Weight
    summary: str | None = None
    """If the summary or the fix is None, the cause's usual one is used."""
    fix: str | None = None
    binary: Binary | None = None
    package: str | None = None
    library: str | None = None
    """The library that is missing, if that is the problem."""
    more_files: tuple[str, ...] = ()
    """The package's other files that have the same problem."""
    check: str | None = None
    """The check that would show it, for a problem that the tables predict."""
    defect: Defect | None = None
    """The known defect behind it. Several may share one cause."""
    conditional: bool = False
    """It is a note that the outcome depends on forward compatibility or on the attach route."""

    @property
    def file(self) -> str | None:
        return self.binary.path if self.binary else None


Problems = Iterator[Problem]


def predicted(
    cause: CauseId,
    check: str | None,
    summary: str | None = None,
    fix: str | None = None,
    certain: bool = True,
    defect: Defect | None = None,
    package: str | None = None,
) -> Problem:
    """Returns a problem that would fail a check. `judge.in_suite` weighs it by what that check counts for."""
    if not check:
        weight = Weight.UNTESTED
    elif certain:
        weight = Weight.BREAKS
    else:
        weight = Weight.POSSIBLE
    return Problem(cause, weight, summary, fix, package=package, check=check, defect=defect)


def gap(text: str) -> Problem:
    """Returns the problem that a fact is missing."""
    return Problem("unknown", Weight.GAP, text)


def note(text: str, conditional: bool = False) -> Problem:
    return Problem("unknown", Weight.NOTE, text, conditional=conditional)


def package_of(binary: Binary) -> str | None:
    """Returns the name of the package that a binary belongs to, if any.

    torch's binaries count as torch's even without an owner, because conda's torch, and libtorch, have no RECORD.
    """
    return binary.owner or ("torch" if binary.is_torchs else None)


def culprit(binary: Binary, inventory: Inventory) -> str:
    """Returns the binary's package with its version, or else the binary's path."""
    owners = (d for d in inventory.distributions if d.name == binary.owner and binary.path.startswith(d.site))
    found = next(owners, None) or inventory.distribution(binary.owner)
    return f"{found.name} {found.version}" if found else package_of(binary) or binary.path


def culprit_and_file(binary: Binary, inventory: Inventory) -> str:
    if not package_of(binary):
        return binary.path
    return f"{culprit(binary, inventory)} ({in_package(binary.path)})"


def in_package(path: str) -> str:
    """Returns the part of a path that lies below site-packages."""
    return path.rpartition("-packages/")[2].lstrip("/")
