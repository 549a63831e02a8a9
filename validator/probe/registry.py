"""The table of checks. A check is a function of a Context that returns normally when it passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable, Iterable, Literal, Optional

from .needs import Need

if TYPE_CHECKING:
    from .context import Context

SUITES = ("quick", "standard", "full")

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
) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        CHECKS[name] = Check(name, body, group, suite, gpu, feature, optional, gate, uses, needs, obstacle, cause, slow)
        return body

    return register


def part_used(name: str) -> Part | None:
    """What the check of this name goes through. None for the user's own checks too."""
    return CHECKS[name].uses if name in CHECKS else None


def features() -> list[str]:
    return sorted({c.feature for c in CHECKS.values() if c.feature})


def select(suite: str, required: Iterable[str] = ()) -> list[Check]:
    """A suite's checks and those of the required features, in the order in which they run."""
    wanted = set(required)
    return [c for c in CHECKS.values() if SUITES.index(c.suite) <= SUITES.index(suite) or c.feature in wanted]
