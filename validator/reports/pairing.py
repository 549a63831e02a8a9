"""Decides which record is compared with which."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from validator.matrix.model import DEFAULTS
from validator.model import CellResult, Report
from validator.reports import axes
from validator.reports.axes import Placed
from validator.util import versions
from validator.util.groups import grouped, paired

Pair = tuple[Placed, Placed]
"""The old record, and the new."""


@dataclass
class Pairing:
    """The records that are compared, and those that have no partner."""

    pairs: list[Pair] = field(default_factory=list)
    missing: list[Placed] = field(default_factory=list)
    added: list[Placed] = field(default_factory=list)
    alone: list[Placed] = field(default_factory=list)
    """Inside one report, those with no neighbour on the axis."""


Key = Callable[[Placed], Hashable]

# From the closest likeness to the loosest. Hardware comes before names, which CI runners change on every run.
_SAME_HOST: tuple[Key, ...] = (
    lambda p: (p.cell.gpu, p.host.arch, p.host.driver, p.cell.backend, p.host.id),
    lambda p: (p.cell.gpu, p.host.arch, p.host.driver, p.cell.backend),
    lambda p: (p.cell.gpu, p.host.arch, p.host.driver),
    lambda p: (p.cell.gpu, p.host.arch, p.host.id),
    lambda p: (p.cell.gpu, p.host.arch),
)


def between(old: Report, new: Report, axis: str | None) -> Pairing:
    """Pairs the records of two reports by their ids, and with `axis` also by all their other values."""
    before, after = _placed(old, axis), _placed(new, axis)
    likenesses: list[Key] = list(_SAME_HOST)
    if _one_host(old) and _one_host(new):
        likenesses.append(lambda _: None)
    identities: list[Key] = [lambda p: p.cell.id]
    if axis:
        identities.append(lambda p: _rest(p, axis))
    keys = [_both(identity, likeness) for identity in identities for likeness in likenesses]
    pairs, missing, _ = paired(before, after, keys)
    if axis:  # Its partner may be a value that never worked, so a new value is also held against the nearest old one.
        partner = {new: old for old, new in pairs}
        newcomers = [p for p in after if p not in partner or partner[p].cell.id != p.cell.id]
        nearest = _nearest(newcomers, before, axis, likenesses)
        pairs += [(old, new) for old, new in nearest if partner.get(new) is not old]
    compared = {new for _, new in pairs}
    return Pairing(pairs, missing, added=[placed for placed in after if placed not in compared])


def _both(first: Key, second: Key) -> Key:
    return lambda placed: (first(placed), second(placed))


def _nearest(newcomers: list[Placed], before: list[Placed], axis: str, likenesses: list[Key]) -> Iterator[Pair]:
    """Pairs each newcomer with the newest old value that is no newer, or else with the oldest."""
    relatives = _Relatives(before, axis, likenesses)
    for new in newcomers:
        if group := next(relatives.of(new), None):
            older = [old for old in group if _version(old.cell, axis) <= _version(new.cell, axis)]
            yield older[-1] if older else group[0], new


def within(report: Report, axis: str) -> Pairing:
    """Pairs each value of the axis with the one before it, inside one report.

    Shards put that one on another host, so any host that is alike will do.
    """
    cells, pairs = _placed(report, axis), []
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(placed.cell.id for placed in cells))}
    relatives = _Relatives(cells, axis, _SAME_HOST[1:])
    for new in (placed for placed in cells if placed.cell.verdict != "skip"):
        for group in relatives.of(new):
            if older := [old for old in group if ranks[old.cell.id] < ranks[new.cell.id]]:
                pairs.append((max(older, key=lambda old: (ranks[old.cell.id], old.host.id == new.host.id)), new))
                break
    compared = {placed for pair in pairs for placed in pair}
    return Pairing(pairs, alone=[placed for placed in cells if placed not in compared])


class _Relatives:
    """Records that exist and differ from a given one only in the axis, on hosts that are less and less like its own."""

    def __init__(self, cells: list[Placed], axis: str, likenesses: Iterable[Key]) -> None:
        existing = [placed for placed in cells if placed.cell.verdict != "skip"]
        keys = [_both(lambda placed: _rest(placed, axis), likeness) for likeness in likenesses]
        self._groups = [(key, grouped(existing, key)) for key in keys]

    def of(self, placed: Placed) -> Iterator[list[Placed]]:
        return (groups[key(placed)] for key, groups in self._groups if key(placed) in groups)


def _one_host(report: Report) -> bool:
    repeated = len({cell.id for cell in report.cells}) < len(report.cells)
    return not repeated and len({cell.host for cell in report.cells}) == 1


def _placed(report: Report, axis: str | None) -> list[Placed]:
    found = [place for places in axes.by_host(axes.placed(report)).values() for place in places]
    return sorted(found, key=lambda placed: _version(placed.cell, axis)) if axis else found


def _version(cell: CellResult, axis: str) -> tuple[int, ...]:
    """Returns the version by which the cell sorts on the axis.

    `bundled` and `latest` stand where their version does. Values without one keep the matrix's order.
    """
    text = "" if axis == "image" else axes.got(cell, axis) or cell.axes.get(axis, "")
    return versions.parts(text.removeprefix("ubuntu"))


def _rest(placed: Placed, axis: str | None) -> Hashable:
    """Returns the record's values on the other axes."""
    return frozenset((key, value) for key, value in placed.axes.items() if key != axis and value != DEFAULTS.get(key))
