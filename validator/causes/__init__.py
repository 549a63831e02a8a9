"""Every cause, with its blame, its wording and the text that shows it.

This package needs only the standard library of Python 3.8, so that it can be bundled with the probe.
"""

from __future__ import annotations

from . import containers, downloads, drivers, hosts, kernels, libraries, packages, runs
from .model import Blame, Cause, CauseId, Certainty, Sign, fill

__all__ = ["CAUSES", "TOPICS", "Blame", "Cause", "CauseId", "Certainty", "Sign", "fill", "named"]

TOPICS = (drivers, hosts, kernels, libraries, packages, containers, downloads, runs)
CAUSES: dict[CauseId, Cause] = {cause.id: cause for topic in TOPICS for cause in topic.CAUSES}


def named(text: str | None) -> Cause:
    """Returns the cause with this id, or `unknown` for an id that another release wrote into a report."""
    return CAUSES.get(text or "", CAUSES["unknown"])
