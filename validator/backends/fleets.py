"""What the backends for clusters have in common. Each makes one backend for each class of nodes."""

import math
import os
from collections.abc import Collection

from validator.judging.causes import describe
from validator.judging.facts import Facts
from validator.probe.events import Survey
from validator.util.errors import CellProblem, HostError, UsageError

WAIT_VARIABLE = "VALIDATOR_CLUSTER_WAIT"
_NCCL_GPUS = 2


def longest_wait() -> float | None:
    """Returns the seconds that the user is willing to wait for a node, or None if they have not said."""
    text = os.environ.get(WAIT_VARIABLE)
    if not text:
        return None
    try:
        wait = float(text)
    except ValueError:
        wait = math.nan
    if not 0 < wait < 1e7:
        raise UsageError(f"{WAIT_VARIABLE} must be a number of seconds above 0, not {text!r}")
    return wait


def gpus_to_ask_for(checks: Collection[str], offered: int) -> int:
    """Returns how many GPUs a job needs: one, or two for the NCCL check, and never more than a node offers."""
    return min(offered, _NCCL_GPUS if "nccl" in checks else 1)


def shows_a_driver(survey: Survey) -> bool:
    """Returns whether the survey found any trace of a driver, even of a broken one.

    `--allow-no-gpu` excuses a node with no trace of a GPU, and never one whose driver is broken.
    """
    return bool(survey.driver or survey.libcuda or "NVML" in survey.error)


def as_host_error(problem: CellProblem) -> HostError:
    """Turns a problem that keeps every class from running into an error that ends the run."""
    fix = describe(problem.cause, Facts(), fix=problem.fix).fix
    return HostError(f"{problem.summary} [{problem.cause}]\n  fix: {fix}", problem)
