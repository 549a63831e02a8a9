"""The answer of a plan for several hosts: the cell to measure, and what to do if no one cell suits them all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from validator.model import CellResult, DriverMove, FleetAnswer, Placement, Report, Upgrade, Verdict
from validator.reports import axes, ranking, wording
from validator.reports.blocks import Block, Items, Text
from validator.reports.ranking import PREFERENCES, Candidate, Setbacks
from validator.util import versions
from validator.util.groups import grouped
from validator.util.wording import counted, listed

_BROKEN, _UNKNOWN, _LIMITED, _PASSES = range(4)
LEVELS: dict[Verdict | None, int] = {"unverified": _UNKNOWN, "limited": _LIMITED, "pass": _PASSES}
_VERBS = {
    "pass": "passes on",
    "limited": "is limited on",
    "unverified": "is unverified on",
    "fail": "fails on",
    "skip": "does not exist for",
    "error": "cannot be tested on",
}

Levels = tuple[int, ...]
"""How well a cell, or a set of cells, does on each host."""
NewerDrivers = Callable[[CellResult], Sequence[str]]
"""The drivers that a record's host could move to, the oldest first."""
VerdictOn = Callable[[CellResult, str], Verdict | None]
"""What a record's verdict would be if its host had this driver."""


def _level(verdict: Verdict | None) -> int:
    return LEVELS.get(verdict, _BROKEN)


@dataclass(frozen=True)
class Row:
    """One cell, with its record on each host."""

    records: Sequence[CellResult]

    @property
    def id(self) -> str:
        return self.records[0].id

    @cached_property
    def levels(self) -> Levels:
        return tuple(_level(record.verdict) for record in self.records)

    def rank(self, by_setbacks: tuple[int, int]) -> tuple[object, ...]:
        candidate = Candidate(self.records[0], [])
        shortfalls = (self.levels.count(level) for level in (_BROKEN, _UNKNOWN, _LIMITED))
        leaning = sum(cause.id == "needs-forward-compat" for record in self.records for cause in record.causes)
        return *shortfalls, leaning, by_setbacks, PREFERENCES["newest"](candidate), not candidate.own_cudnn


def _ranked(rows: Sequence[Row]) -> list[Row]:
    """Sorts the rows, the best first.

    Setbacks are compared only between rows with the same verdicts, since a cell that fails shows few of its own.
    """
    keys = {}
    for rivals in grouped(rows, lambda row: row.levels).values():
        ranks = ranking.setback_ranks([Setbacks.of(enumerate(row.records)) for row in rivals])
        keys.update({row.id: row.rank(rank) for row, rank in zip(rivals, ranks, strict=True)})
    return sorted(rows, key=lambda row: keys[row.id])


def _rows(report: Report) -> tuple[list[str], list[Row]]:
    """Returns the hosts' labels, and the cells that have a record on each of them, the best first."""
    hosts = axes.by_host(axes.placed(report))
    records = grouped((place.cell for places in hosts.values() for place in places), lambda cell: cell.id)
    return list(hosts), _ranked([Row(row) for row in records.values() if len(row) == len(hosts)])


def best_predicted(report: Report) -> str | None:
    """Returns the id of the cell to measure first, or None if none can work."""
    _, rows = _rows(report)
    return rows[0].id if rows and max(rows[0].levels) > _BROKEN else None


def answer(report: Report, newer_drivers: NewerDrivers, verdict_on: VerdictOn) -> FleetAnswer | None:
    """Returns the plan's answer for all its hosts, or None if it has only one."""
    labels, rows = _rows(report)
    if len(labels) < 2:
        return None
    best, attainable = rows[0], tuple(map(max, zip(*(row.levels for row in rows), strict=True)))
    worst = min(best.levels)
    # Working on every host comes first. Only a cell that does is held to the standard of passing.
    working = tuple(min(level, _LIMITED) for level in attainable)
    fewest = _fewest(rows, attainable if worst >= _LIMITED else working)
    goals = {_BROKEN: (_LIMITED, _UNKNOWN), _UNKNOWN: (_LIMITED,), _LIMITED: (_PASSES,), _PASSES: ()}[worst]
    upgrades = (smallest_upgrade(rows, labels, goal, newer_drivers, verdict_on) for goal in goals)
    return FleetAnswer(
        best=_placement(best, labels, range(len(labels))) if max(best.levels) > _BROKEN else None,
        suits_all=worst >= _LIMITED,
        fewest_images=_placements(fewest, labels) if fewest != [best] else [],
        unserved=[label for label, level in zip(labels, attainable, strict=True) if level == _BROKEN],
        upgrade=next(filter(None, upgrades), None),
        ranking=[row.id for row in rows],
    )


def cover(rows: Sequence[Row], labels: Sequence[str]) -> list[Placement]:
    """Returns the fewest of the rows that together work on each host on which any of them does."""
    goal = tuple(min(max(levels), _LIMITED) for levels in zip(*(row.levels for row in rows), strict=True))
    return _placements(_fewest(rows, goal), labels)


def _placement(row: Row, labels: Sequence[str], places: Sequence[int]) -> Placement:
    return Placement(cell=row.id, verdicts={labels[place]: row.records[place].verdict or "error" for place in places})


def _placements(cover: Sequence[Row], labels: Sequence[str]) -> list[Placement]:
    """Gives each host to the cell of the cover that does best on it."""
    if not cover:
        return []
    places: dict[str, list[int]] = {row.id: [] for row in cover}
    for place in range(len(labels)):
        row = max(cover, key=lambda row: row.levels[place])
        if row.levels[place] > _BROKEN:
            places[row.id].append(place)
    return [_placement(row, labels, places[row.id]) for row in cover]


def _fewest(ranked: Sequence[Row], goal: Levels) -> list[Row]:
    """Returns the smallest set of cells that reaches the goal on every host; of several, the one that does best.

    Cells that do alike everywhere count as one, and few kinds remain, so an exact search is quick.
    """
    kinds: dict[Levels, Row] = {}
    for row in ranked:
        if row.levels not in kinds and not any(_reaches(kind, row.levels) for kind in kinds):
            kinds[row.levels] = row
    covers: dict[Levels, list[Row]] = {(_BROKEN,) * len(goal): []}
    while not (complete := [reached for reached in covers if _reaches(reached, goal)]):
        grown: dict[Levels, list[Row]] = {}
        for reached, cover in covers.items():
            place = next(place for place, wanted in enumerate(goal) if reached[place] < wanted)
            for kind, row in kinds.items():
                if kind[place] >= goal[place]:
                    grown.setdefault(tuple(map(max, reached, kind)), [*cover, row])
        covers = grown
    return covers[max(complete, key=sum)]


def _reaches(levels: Levels, goal: Levels) -> bool:
    return all(level >= wanted for level, wanted in zip(levels, goal, strict=True))


def smallest_upgrade(
    ranked: Sequence[Row], labels: Sequence[str], goal: int, newer_drivers: NewerDrivers, verdict_on: VerdictOn
) -> Upgrade | None:
    """Returns the smallest driver upgrade with which one cell reaches the goal everywhere, if there is one.

    The smallest has the fewest hosts to move, and then the oldest driver to move to.
    """
    existing = (row for row in ranked if all(record.verdict not in ("skip", "error") for record in row.records))
    lagging = [([place for place, level in enumerate(row.levels) if level < goal], row) for row in existing]
    found: tuple[Row, dict[int, tuple[str, Verdict]]] | None = None
    ceiling: tuple[int, ...] | None = None
    for places, row in sorted(lagging, key=lambda entry: len(entry[0])):
        if found and len(places) > len(found[1]):
            break
        moves: dict[int, tuple[str, Verdict]] = {}
        for place in places:
            record = row.records[place]
            drivers = [driver for driver in newer_drivers(record) if not ceiling or versions.parts(driver) < ceiling]
            move = _first_to_reach(goal, record, drivers, verdict_on)
            if not move:
                break
            moves[place] = move
        else:
            found, ceiling = (row, moves), max(versions.parts(driver) for driver, _ in moves.values())
    if not found:
        return None
    row, moves = found
    verdicts = _placement(row, labels, range(len(labels))).verdicts
    return Upgrade(
        cell=row.id,
        verdicts=verdicts | {labels[place]: verdict for place, (_, verdict) in moves.items()},
        moves=[DriverMove(host=labels[place], driver=driver) for place, (driver, _) in moves.items()],
    )


def _first_to_reach(
    goal: int, record: CellResult, drivers: Sequence[str], verdict_on: VerdictOn
) -> tuple[str, Verdict] | None:
    # A newer driver never does worse, so asking about the newest rules out most cells at once.
    if not drivers or _level(verdict_on(record, drivers[-1])) < goal:
        return None
    verdicts = ((driver, verdict_on(record, driver)) for driver in drivers)
    return next((driver, verdict) for driver, verdict in verdicts if verdict and _level(verdict) >= goal)


def in_words(answer: FleetAnswer, drivers_known: bool) -> Iterator[Block]:
    """Yields the answer for people. It ends with the cell to measure."""
    best = answer.best
    if not best:
        yield Text("No cell is predicted to work on any host.")
    elif not set(best.verdicts.values()) <= {"pass", "limited", "unverified"}:
        yield Text("No cell suits every host.")
    if images := answer.fewest_images:
        count = counted(len(images), "image")
        title = f"{count} would have fewer limits:" if answer.suits_all else f"As the drivers are, it takes {count}:"
        yield Items([("", f"{one.cell}, which {_outcome(one.verdicts, everywhere=False)}") for one in images], title)
    if answer.unserved and best:
        yield Text(f"No cell of this matrix works on {listed(answer.unserved)}.")
    if answer.upgrade:
        yield _upgrade_in_words(answer.upgrade, answer.suits_all)
    elif drivers_known and best and "fail" in best.verdicts.values():
        yield Text("No driver upgrade would let one cell of this matrix work on every host.")
    if best:
        yield Text(f"Best candidate to measure: {best.cell}. By prediction it {_outcome(best.verdicts)}.")


def _upgrade_in_words(upgrade: Upgrade, works_already: bool) -> Text:
    by_driver = grouped(upgrade.moves, lambda move: move.driver).items()
    moves = ", and ".join(f"{listed(m.host for m in same)} to driver {driver} or later" for driver, same in by_driver)
    goal = "lifts the limits" if works_already else "makes one image enough"
    return Text(
        f"The smallest driver upgrade that {goal}: move {moves}. Then {upgrade.cell} {_outcome(upgrade.verdicts)}."
    )


def _outcome(verdicts: Mapping[str, Verdict], everywhere: bool = True) -> str:
    hosts = {verdict: [host for host, found in verdicts.items() if found == verdict] for verdict in wording.VERDICTS}
    if everywhere and len(set(verdicts.values())) == 1:
        return f"{_VERBS[next(iter(verdicts.values()))]} every host"
    *first, last = (f"{_VERBS[verdict]} {listed(names)}" for verdict, names in hosts.items() if names)
    return ", ".join([*first, f"and {last}"]) if first else last
