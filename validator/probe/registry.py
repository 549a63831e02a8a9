"""The table of checks. A check is a function of a Context that returns normally when it passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable, Iterable, Optional

if TYPE_CHECKING:
    from .context import Context

SUITES = ("quick", "standard", "full")

Body = Callable[["Context"], None]
Obstacle = Callable[["Context"], Optional[str]]


@dataclass(frozen=True)
class Check:
    name: str
    body: Body
    group: str
    """`kernel` or `torch`: the process and the environment that it runs in."""
    suite: str
    gpu: bool
    feature: str | None
    optional: bool
    """Its failure limits a cell, and fails it only if the feature is required."""
    gate: bool
    """The group's later checks are pointless if it fails."""
    obstacle: Obstacle | None
    """Says beforehand, from the GPU, the versions or the image's contents, why the check cannot apply."""
    cause: str
    """The cause to report if its numbers are wrong."""
    slow: bool
    """It runs a compiler, and gets a longer deadline."""


CHECKS: dict[str, Check] = {}


def check(
    name: str,
    *,
    group: str = "torch",
    suite: str = "quick",
    gpu: bool = True,
    feature: str | None = None,
    optional: bool = False,
    gate: bool = False,
    obstacle: Obstacle | None = None,
    cause: str = "wrong-results",
    slow: bool = False,
) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        CHECKS[name] = Check(name, body, group, suite, gpu, feature, optional, gate, obstacle, cause, slow)
        return body

    return register


def features() -> list[str]:
    return sorted({c.feature for c in CHECKS.values() if c.feature})


def select(suite: str, required: Iterable[str] = ()) -> list[Check]:
    """A suite's checks and those of the required features, in the order in which they run."""
    wanted = set(required)
    return [c for c in CHECKS.values() if SUITES.index(c.suite) <= SUITES.index(suite) or c.feature in wanted]
