"""The table of checks. A check is a function of a Context that returns normally when it passes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Callable, Iterable, Literal, Optional

from .needs import Need

if TYPE_CHECKING:
    from .context import Context

SUITES = ("quick", "standard", "full")
EXTRAS = ("speed", "sweep")
"""The `suite` of the checks that only --speed or --sweep adds. They run last, in this order, and alone."""

Body = Callable[["Context"], None]
Obstacle = Callable[["Context"], Optional[str]]
Group = Literal["kernel", "torch", "binaries"]
Part = Literal["cudnn", "nvrtc", "nvcc", "triton"]
"""A part of the stack that only some checks go through. `nvrtc` and `nvcc` are the toolkit's, not torch's."""


@dataclass
class Check:
    """What both sides know about a check. As a decorator, it registers the function that does the work."""

    name: str
    group: Group = "torch"
    """The process and the environment that it runs in."""
    suite: str = "quick"
    gpu: bool = True
    feature: str | None = None
    optional: bool = False
    """Its failure limits a cell, and fails it only if the feature is required."""
    gate: bool = False
    """The group's later checks are pointless if it fails."""
    uses: Part | None = None
    needs: Need | None = None
    """For which GPUs and releases it applies. None means for all."""
    obstacle: Obstacle | None = None
    """Says why it cannot apply where only the cell can tell, as when the image has no nvcc."""
    cause: str = "wrong-results"
    """The cause to report if its numbers are wrong."""
    slow: bool = False
    """It gets a longer deadline, as for running nvcc or Triton's compiler."""
    compiles: bool = False
    """A library compiles its kernels on first use, which keeps a core busy, so it may get a process of its own."""

    def __call__(self, body: Body) -> Body:
        self.body = body
        CHECKS[self.name] = self
        return body


CHECKS: dict[str, Check] = {}
check = Check
cudnn_check = partial(Check, uses="cudnn", cause="cudnn-wrong-results")
"""A check that calls cuDNN by name, so that wrong numbers are cuDNN's."""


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
