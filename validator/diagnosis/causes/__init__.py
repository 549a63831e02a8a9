"""Every cause, with its blame, its wording and the text that shows it.

To add one, add an entry to the module of its topic and a row to docs/causes.md.
"""

from validator.diagnosis.causes import clusters, containers, cudnn, drivers, hosts, installs, kernels, libraries, runs
from validator.diagnosis.causes.model import Cause
from validator.diagnosis.causes.wording import fill, placeholders
from validator.diagnosis.facts import Facts
from validator.results import Finding

__all__ = ["CAUSES", "Cause", "describe"]

CAUSES: dict[str, Cause] = {
    cause.id: cause
    for topic in (drivers, hosts, kernels, cudnn, libraries, containers, clusters, installs, runs)
    for cause in topic.CAUSES
}


def describe(cause_id: str, facts: Facts, summary: str | None = None, fix: str | None = None) -> Finding:
    """A cause, worded with whatever numbers are known. `summary` and `fix` replace the stock wording."""
    cause, values = CAUSES[cause_id], placeholders(facts)
    return Finding(
        id=cause.id,
        blame=cause.blame,
        summary=" ".join((summary or fill(cause.summary, values)).split()),
        fix=" ".join((fix or fill(cause.fix, values)).split()),
    )
