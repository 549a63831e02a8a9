"""What the user adds to cells: packages, variables, checks and a Dockerfile."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from validator.matrix.model.cell import Row


@dataclass(frozen=True)
class Package:
    """One entry of `packages`, or of a dependency file that stands there."""

    kind: Literal[
        "requirement",
        "indirect",  # A requirement from a lock, which only another package needs and which has to be built.
        "constraint",  # It limits a package's versions, if something else needs that package.
        "locked",  # A constraint from a lock.
        "override",  # It replaces what other packages ask of this one.
        "requirements",  # The path of a dependency file, perhaps with extras in brackets.
        "constraints",  # The path of a file of constraints.
        "wheel",
        "project",
        "index",  # The URL of an extra index.
        "links",  # A page or a folder of wheels.
    ]
    text: str
    where: str
    index: str | None = None
    """The one index that this package may come from."""
    in_matrix: bool = False
    """It is written in the matrix itself, and not in a file that the matrix names."""


@dataclass(frozen=True)
class OwnDockerfile:
    name: str
    """The path as the user wrote it."""
    path: str
    context: str | None = None
    """None leaves it to be worked out from what the file copies."""
    target: str | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    """They may hold placeholders, such as `{torch}`, and `${VARIABLE}`."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """By id: `${VARIABLE}`, or the path of a file."""


@dataclass(frozen=True)
class OwnCheck:
    name: str
    kind: str
    """`run`, `script` or `pytest`."""
    command: str
    folder: str
    """Where its paths start."""
    files: tuple[str, ...] = ()
    timeout: float | None = None
    network: bool = False
    optional: bool = False
    feature: str | None = None
    where: str = ""


@dataclass(frozen=True)
class Extras:
    """What the user adds to the cells that match the selector."""

    selector: Row = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    system_packages: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    checks: tuple[OwnCheck, ...] = ()
