"""The table of checks. A check is a function of a Context that returns normally when it passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable, Iterable, Literal, Optional

from .needs import Need

if TYPE_CHECKING:
    from .context import Context

SUITES = ("quick", "standard", "full")
EXTRAS = ("speed", "sweep")
"""These stand in the place of a suite for checks that only a flag adds. They run last, in this order, and alone."""

Body = Callable[["Context"], None]
Obstacle = Callable[["Context"], Optional[str]]
Group = Literal["kernel", "torch", "binaries"]
Part = Literal["cudnn", "nvrtc", "nvcc", "triton"]
"""A part of the stack that only some checks go through. `nvrtc` and `nvcc` are the toolkit's, not torch's."""


@dataclass(frozen=True)
class Check:
    name: str
    body: Body
    group: Group
    """The process and the environment that it runs in."""
    suite: str
    gpu: bool
    feature: str | None
    optional: bool
    """Its failure limits a cell, and fails it only if the feature is required."""
    gate: bool
    """The group's later checks are pointless if it fails."""
    uses: Part | None
    needs: Need | None
    """For which GPUs and releases it applies. None means for all."""
    obstacle: Obstacle | None
    """Says why it cannot apply where only the cell can tell, as when the image has no nvcc."""
    cause: str
    """The cause to report if its numbers are wrong."""
    slow: bool
    """It runs a compiler, and gets a longer deadline."""
    apart: bool
    """It keeps a core busy while a library compiles its kernels, and may run in a process of its own meanwhile."""


CHECKS: dict[str, Check] = {}


def check(
    name: str,
    *,
    group: Group = "torch",
    suite: str = "quick",
    gpu: bool = True,
    feature: str | None = None,
    optional: bool = False,
    gate: bool = False,
    uses: Part | None = None,
    needs: Need | None = None,
    obstacle: Obstacle | None = None,
    cause: str = "wrong-results",
    slow: bool = False,
    apart: bool = False,
) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        CHECKS[name] = Check(
            name, body, group, suite, gpu, feature, optional, gate, uses, needs, obstacle, cause, slow, apart
        )
        return body

    return register


def part_used(name: str) -> Part | None:
    """Returns the part of the stack that the check of this name goes through.

    It is None if the check names no part, and for the user's own checks.
    """
    return CHECKS[name].uses if name in CHECKS else None


def features() -> list[str]:
    return sorted({c.feature for c in CHECKS.values() if c.feature})


def extra_of(name: str) -> str | None:
    """Returns `speed` or `sweep` if the check of this name belongs to one of them, and otherwise None."""
    return CHECKS[name].suite if name in CHECKS and CHECKS[name].suite in EXTRAS else None


def select(suite: str, required: Iterable[str] = (), extras: Iterable[str] = ()) -> list[Check]:
    """Returns the checks of a suite, of the required features and of the extras, in the order in which they run."""
    suites, wanted = {*SUITES[: SUITES.index(suite) + 1], *extras}, set(required)
    return [check for check in CHECKS.values() if check.suite in suites or check.feature in wanted]
