"""What every format says about a plan for several hosts, apart from how it is laid out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from validator.model import CellResult, Finding, FleetAnswer, Report, Upgrade, Verdict
from validator.reports import views
from validator.util.wording import counted, listed

_VERBS = {
    "pass": "passes on",
    "limited": "is limited on",
    "unverified": "is unverified on",
    "fail": "fails on",
    "skip": "does not exist for",
    "error": "cannot be tested on",
}


@dataclass
class Statement:
    text: str
    points: list[str] = field(default_factory=list)


@dataclass
class Occurrences:
    """All the places where one cause applies, with its wording for the best cell that has it."""

    example: Finding
    example_place: str
    hosts: set[str] = field(default_factory=set)
    cells: set[str] = field(default_factory=set)


def statements(report: Report) -> list[Statement]:
    """Returns the plan's answer in words, or nothing for a report that has none."""
    return list(_statements(report.fleet, all(host.driver for host in report.hosts))) if report.fleet else []


def _statements(answer: FleetAnswer, drivers_known: bool) -> Iterator[Statement]:
    if best := answer.best:
        outlook = f"By prediction it {_outcome(best.verdicts)}."
        if set(best.verdicts.values()) <= {"pass", "limited", "unverified"}:
            yield Statement(f"Best candidate to measure: {best.cell}. {outlook}")
        else:
            yield Statement(f"No cell suits every host. The best candidate to measure is {best.cell}. {outlook}")
    else:
        yield Statement("No cell is predicted to work on any host.")
    if images := answer.fewest_images:
        count = counted(len(images), "image")
        points = [f"{image.cell}, which {_outcome(image.verdicts, everywhere=False)}" for image in images]
        yield Statement(
            f"{count} would have fewer limits:" if answer.suits_all else f"As the drivers are, it takes {count}:",
            points,
        )
    if answer.unserved and best:
        yield Statement(f"No cell of this matrix works on {listed(answer.unserved)}.")
    if answer.upgrade:
        yield _upgrade(answer.upgrade, answer.suits_all)
    elif drivers_known and answer.best and "fail" in answer.best.verdicts.values():
        yield Statement("No driver upgrade would let one cell of this matrix work on every host.")


def _upgrade(upgrade: Upgrade, works_already: bool) -> Statement:
    hosts: dict[str, list[str]] = {}
    for move in upgrade.moves:
        hosts.setdefault(move.driver, []).append(move.host)
    moves = ", and ".join(f"{listed(names)} to driver {driver} or later" for driver, names in hosts.items())
    goal = "lifts the limits" if works_already else "makes one image enough"
    return Statement(
        f"The smallest driver upgrade that {goal}: move {moves}. Then {upgrade.cell} {_outcome(upgrade.verdicts)}."
    )


def _outcome(verdicts: Mapping[str, Verdict], everywhere: bool = True) -> str:
    hosts = {verdict: [host for host, found in verdicts.items() if found == verdict] for verdict in views.VERDICTS}
    if everywhere and len(set(verdicts.values())) == 1:
        return f"{_VERBS[next(iter(verdicts.values()))]} every host"
    *first, last = (f"{_VERBS[verdict]} {listed(names)}" for verdict, names in hosts.items() if names)
    return ", ".join([*first, f"and {last}"]) if first else last


def causes(
    answer: FleetAnswer, labels: Sequence[str], rows: Mapping[str, Sequence[CellResult | None]]
) -> list[Occurrences]:
    """Returns each cause once, with where it applies. Those of the better cells come first."""
    found: dict[str, Occurrences] = {}
    for name in (name for name in answer.ranking if name in rows):
        for label, record in zip(labels, rows[name], strict=True):
            if not record:
                continue
            for cause in record.causes:
                if cause.id not in found:
                    found[cause.id] = Occurrences(cause, f"{name} on {label}")
                entry = found[cause.id]
                entry.hosts.add(label)
                entry.cells.add(name)
    return list(found.values())
