"""Orders cells of one verdict by what is wrong with them, which counts before any preference such as newness."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from validator.results import CellResult


@dataclass(frozen=True)
class Setbacks:
    """What is wrong with one stack, on all the hosts together."""

    limits: frozenset[Hashable]
    crashes: bool
    is_refused: bool
    """NVIDIA's hook does not start its image."""

    @classmethod
    def of(cls, records: Iterable[tuple[Hashable, CellResult]]) -> "Setbacks":
        """Each record comes with the host that it is for."""
        records = list(records)
        return cls(
            frozenset((host, limit) for host, cell in records for limit in _limits(cell)),
            any(_crashes(cell) for _, cell in records),
            any(cell.resolved.image_requirement_met is False for _, cell in records),
        )


def ranks(rivals: Sequence[Setbacks]) -> list[tuple[int, int]]:
    """Returns a sort key for each rival, of which the lowest is the best.

    A crash and a refused image count first. After that, a rival falls behind each that has only a part of its limits.
    """

    def severity(one: Setbacks) -> int:
        return one.crashes + one.is_refused

    kinds = set(rivals)
    outdone = {a: sum(b.limits < a.limits and severity(b) <= severity(a) for b in kinds) for a in kinds}
    return [(severity(rival), outdone[rival]) for rival in rivals]


def _limits(cell: CellResult) -> Iterator[Hashable]:
    """Several defects share one cause, so the failed checks and the sweep's findings count too."""
    for cause in cell.causes:
        if cause.blame != "nobody" and not cause.untested:
            yield cause.id, cause.package
    for check in cell.checks:
        if check.status == "fail":
            yield check.name
            yield from (finding.id for finding in check.findings if finding.lowers_verdict)


def _crashes(cell: CellResult) -> bool:
    """A hang counts as a crash."""
    failed = [check for check in cell.checks if check.status == "fail"]
    in_sweep = any(finding.kind in ("crash", "hang") for check in failed for finding in check.findings)
    return in_sweep or any(check.ended in ("crash", "timeout") for check in failed)
