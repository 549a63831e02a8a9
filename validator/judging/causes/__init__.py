"""Every cause, with its blame, its wording and the text that shows it.

To add one, add its id to cause_ids.py, an entry to the module of its topic, and a row to docs/causes.md.
"""

from dataclasses import replace
from typing import cast

from validator.judging.causes import (
    clusters,
    containers,
    cudnn,
    drivers,
    hosts,
    installs,
    kernels,
    libraries,
    package_signs,
    packages,
    registries,
    runs,
    toolchains,
)
from validator.judging.causes.model import Cause
from validator.judging.causes.wording import fill, placeholders
from validator.judging.facts import Facts
from validator.model import Finding
from validator.util.cause_ids import CauseId

__all__ = ["CAUSES", "Cause", "describe", "named"]

_TOPICS = (
    drivers,
    hosts,
    kernels,
    cudnn,
    libraries,
    packages,
    toolchains,
    containers,
    registries,
    clusters,
    installs,
    runs,
)
CAUSES: dict[CauseId, Cause] = {
    cause.id: replace(cause, signs=(*cause.signs, *package_signs.SIGNS.get(cause.id, ())))
    for topic in _TOPICS
    for cause in topic.CAUSES
}


def named(text: str | None) -> Cause:
    """Returns the cause behind an id that came as text, from a probe or a report.

    An id that is not known gives `unknown`.
    """
    return CAUSES.get(cast(CauseId, text), CAUSES["unknown"])


def describe(cause_id: CauseId, facts: Facts, summary: str | None = None, fix: str | None = None) -> Finding:
    """Returns a cause as a finding, worded with whatever numbers are known.

    `summary` and `fix` replace the stock wording.
    """
    cause, values = CAUSES[cause_id], placeholders(facts)
    return Finding(
        id=cause.id,
        blame=cause.blame,
        summary=" ".join((summary or fill(cause.summary, values)).split()),
        fix=" ".join((fix or fill(cause.fix, values)).split()),
    )
