"""One thing that is wrong with a binary or a package, and how to name its culprit."""

from dataclasses import dataclass
from enum import IntEnum

from validator.cause_ids import CauseId
from validator.diagnosis.causes import describe
from validator.diagnosis.facts import Facts
from validator.probe.binaries.model import Binary, Inventory
from validator.results import Finding


class Weight(IntEnum):
    BREAKS = 1
    """The package or the program cannot work."""
    LIMITS = 2
    """A part of it cannot work."""
    NEWER_GPUS_ONLY = 3
    """A part of it was built only for newer GPUs, which is usually deliberate."""
    NOTE = 4


@dataclass(frozen=True)
class Problem:
    cause: CauseId
    weight: Weight
    summary: str
    fix: str | None = None
    """None stands for the cause's usual fix."""
    binary: Binary | None = None
    package: str | None = None
    library: str | None = None
    """The library that is missing, if that is the problem."""

    @property
    def file(self) -> str | None:
        return self.binary.path if self.binary else None

    def finding(self, facts: Facts) -> Finding:
        found = describe(self.cause, facts, self.summary, self.fix)
        return found.model_copy(update={"package": self.package, "file": self.file})


def package_of(binary: Binary) -> str | None:
    """conda's torch, and libtorch, have no RECORD."""
    return binary.owner or ("torch" if binary.is_torchs else None)


def culprit(binary: Binary, inventory: Inventory) -> str:
    """The package with its version, or else the file."""
    owners = (d for d in inventory.distributions if d.name == binary.owner and binary.path.startswith(d.site))
    found = next(owners, None) or inventory.distribution(binary.owner)
    return f"{found.name} {found.version}" if found else package_of(binary) or binary.path


def culprit_and_file(binary: Binary, inventory: Inventory) -> str:
    if not package_of(binary):
        return binary.path
    return f"{culprit(binary, inventory)} ({binary.path.rpartition('-packages/')[2].lstrip('/')})"
