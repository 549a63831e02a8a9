"""How long a check, and a group of checks, may take."""

from __future__ import annotations

from .checks import CHECKS, extra_of
from .plan import SLOW_FACTOR, Plan
from .sweep.families import shares


def check_seconds(plan: Plan, name: str) -> float:
    if extra_of(name) == "sweep":  # It stops by itself, and then still has to try its scripts.
        return plan.sweep_seconds(shares(plan.sweep)[name.partition("-")[2]]) + SLOW_FACTOR * plan.check_timeout + 60
    return plan.check_timeout * (SLOW_FACTOR if CHECKS[name].slow else 1)


def group_seconds(plan: Plan, extra: str | None) -> float:
    if not extra:
        return plan.group_deadline
    return sum(check_seconds(plan, name) for name in plan.checks if extra_of(name) == extra)
