"""Which of a plan's checks share a process."""

from __future__ import annotations

from . import resources
from .checks import CHECKS, extra_of
from .plan import Plan


def planned(plan: Plan, group: str, extra: str | None = None) -> list[str]:
    """Returns the names of the group's ordinary checks, or with `extra` those of the sweep or of speed."""
    return [name for name in plan.checks if (CHECKS[name].group, extra_of(name)) == (group, extra)]


def of_torch(plan: Plan) -> list[list[str]]:
    """Splits the torch checks into a share for each process.

    The first share has the gates and all the checks that compile nothing. The rest are dealt out to the others.
    """
    names = planned(plan, "torch")
    apart = [name for name in names if CHECKS[name].apart]
    # The controller counted its own cores and memory, and the engine may be on a smaller machine.
    processes = min(plan.processes, resources.room_for_processes()) if plan.gpu and not plan.serial else 1
    others = min(processes - 1, len(apart))
    if others < 1:
        return [names]
    return [[name for name in names if name not in apart], *(apart[first::others] for first in range(others))]
