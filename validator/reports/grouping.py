"""Says each cause and each note of a report once, with the axis values that decide which cells have it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from validator.catalog import defects
from validator.causes import named
from validator.model import CellResult, CheckResult, Finding
from validator.reports import axes
from validator.reports.axes import Placed
from validator.util import versions
from validator.util.wording import brief, counted, listed

# How far a cell with this verdict got. One that stopped sooner cannot show that it lacks another cell's cause.
_PROGRESS: dict[str | None, int] = {"fail": 1, "unverified": 2, "limited": 3, "pass": 3}
_HOST, _CELL = "the host", "the cell"  # They count as axes, under names that no package can have.
_MOST_BOXES = 4
_MOST_BOXES_IN_WORDS = 2
"""More than these are harder to read than the numbers in the grid."""

_Position = dict[str, str]
"""A record's value on each axis."""
_Box = dict[str, set[str]]
"""Some values for each of some axes. It holds the records that have one of those values on each of those axes."""


def deciding_values(having: Sequence[Placed], everywhere: Sequence[Placed]) -> str:
    """Describes the records that have something, as in `torch 2.16 with cuDNN 9.19` or `Every cell`.

    The words fit each of these records, and no other that got as far. Where no axis values do, they only count them.
    """
    if len(everywhere) == 1:
        return ""
    members, hosts = set(having), {place.label for place in having}
    progress = max(_PROGRESS.get(place.cell.verdict, 0) for place in having)
    without, stopped = [], []
    for place in everywhere:
        if place in members:
            continue
        if place.label in hosts and _PROGRESS.get(place.cell.verdict, 0) < progress:
            stopped.append(place)
        else:  # Nothing is claimed of a host on which no cell has it.
            without.append(place)
    ways = [(position, _boxes(map(position, having), [*map(position, without)])) for position in (_as_asked, _as_got)]
    position, boxes = min(ways, key=lambda way: len(way[1]) or _MOST_BOXES + 1)
    unproven = {place.cell.verdict for place in stopped if any(not _outside(box, position(place)) for box in boxes)}
    is_a_guess = len(having) == 1 and bool(unproven - {"skip"})  # One record makes no rule for others.
    if is_a_guess or not 0 < len(boxes) <= _MOST_BOXES_IN_WORDS:
        return _counted(having, several_hosts=len({place.label for place in everywhere}) > 1)
    condition = "runs" if progress > _PROGRESS["fail"] else "could be tested"
    if not any(boxes):
        return f"Every cell that {condition}" if unproven else _everything(everywhere)
    words = "; ".join(map(_in_words, boxes))
    return f"{words}, where the cell {condition}" if unproven - {"skip"} else words


def _everything(places: Sequence[Placed]) -> str:
    return "Every cell" if len({place.cell.id for place in places}) > 1 else "On every host"


def _as_asked(place: Placed) -> _Position:
    return {**(place.axes or {_CELL: place.cell.id}), _HOST: place.label}


def _as_got(place: Placed) -> _Position:
    """Returns the record's position with the cuDNN that it got, since `bundled` stands for several releases."""
    cudnn = axes.got(place.cell, "cudnn") if "cudnn" in place.axes else None
    return _as_asked(place) | ({"cudnn": versions.trim(cudnn, 2)} if cudnn else {})


def _outside(box: _Box, position: _Position) -> set[str]:
    """Returns the axes on which the position lies outside the box."""
    return {axis for axis, values in box.items() if position.get(axis) not in values}


def _boxes(having: Iterable[_Position], without: Sequence[_Position]) -> list[_Box]:
    """Returns a few boxes that together hold all of `having` and none of `without`, or no box if it finds none.

    Each position joins the first box that can take it in, or else starts a new one. So torch 2.8 and 2.9 with CUDA 13.0
    share a box, but torch 2.8 with CUDA 12.8 joins it only if `without` does not have torch 2.9 with CUDA 12.8.
    """
    by_value: dict[tuple[str, str], list[_Position]] = {}
    for other in without:
        for axis_and_value in other.items():
            by_value.setdefault(axis_and_value, []).append(other)
    boxes: list[_Box] = []
    for position in having:
        if any(not _outside(box, position) for box in boxes):
            continue
        empty: _Box = {axis: set() for axis in position}
        for box in [*boxes, empty]:
            grown = {axis: {*values, position[axis]} for axis, values in box.items() if axis in position}
            # A box that keeps its axes can take in only the positions that have one of its new values.
            newly_near = (near for axis in _outside(box, position) for near in by_value.get((axis, position[axis]), ()))
            if all(_outside(grown, other) for other in (newly_near if len(grown) == len(box) else without)):
                boxes = [*(other for other in boxes if other is not box), grown]
                break
        else:
            return []
        if len(boxes) > _MOST_BOXES:
            return []
    deciding = [_with_deciding_axes(box, without) for box in boxes]
    return [box for number, box in enumerate(deciding) if box not in deciding[:number]]


def _with_deciding_axes(box: _Box, without: Sequence[_Position]) -> _Box:
    """Returns the box with only the axes that it needs to keep the others out."""
    reasons = [_outside(box, position) for position in without]
    needed = {axis for reason in reasons if len(reason) == 1 for axis in reason}
    # Where several axes change together, the cells cannot tell which of them decides, so all are named.
    tied = {axis for reason in reasons if not reason & needed for axis in reason}
    return {axis: values for axis, values in box.items() if axis in needed | tied}


def _counted(having: Sequence[Placed], several_hosts: bool) -> str:
    if len(having) <= 2:
        return listed(f"{place.cell.id} on {place.label}" if several_hosts else place.cell.id for place in having)
    cells = counted(len({place.cell.id for place in having}), "cell")
    return f"{cells}, each on one or more of {brief([*axes.by_host(having)])}" if several_hosts else cells


def _in_words(box: _Box) -> str:
    hosts, parts = box.get(_HOST), []
    for axis in sorted(box, key=lambda axis: axis in ("cuda", "cudnn")):  # What is installed comes first.
        if axis != _HOST:
            parts.append(_either(box[axis]) if axis == _CELL else f"{axes.title(axis)} {_either(box[axis])}")
    words = f"{parts[0]} with {listed(parts[1:])}" if len(parts) > 1 else "".join(parts)
    if not hosts:
        return words
    return f"{words}, on {_either(hosts)}" if words else f"On {_either(hosts)}"


def _either(values: set[str]) -> str:
    *first, last = sorted(values, key=axes.sort_key)
    if len(first) >= 8:
        return brief([*first, last])
    return f"{', '.join(first)} or {last}" if first else last


@dataclass(frozen=True)
class Worded:
    """One cause of one cell, in the words of the table."""

    id: str
    name: str
    """A word that tells it from the other causes with its id."""
    summary: str
    fixes: tuple[str, ...]
    """Any one of them is enough."""
    script: str | None = field(default=None, compare=False)


@dataclass
class Cause:
    """One cause, with all the records that have it."""

    wordings: dict[Placed, Worded] = field(default_factory=dict)
    stops_a_cell: bool = False

    @property
    def verdicts(self) -> set[str | None]:
        return {place.cell.verdict for place in self.wordings}


def causes(places: Sequence[Placed]) -> list[Cause]:
    """Returns each cause once: first those that stop a cell, and last those of cells that pass or do not exist."""
    found: dict[Hashable, Cause] = {}
    for place in places:
        verdict, own = place.cell.verdict, dict(_causes_of(place.cell))
        if verdict == "skip" and len(places) > 1:  # Among others, it matters only which of its parts does not exist.
            own = {worded: worded for worded in [*own.values()][:1]}
        for position, (key, worded) in enumerate(own.items()):
            cause = found.setdefault(key, Cause())
            cause.wordings[place] = worded
            cause.stops_a_cell |= position == 0 and verdict in ("fail", "error")
    return sorted(found.values(), key=lambda c: (not c.stops_a_cell, c.verdicts == {"skip"}, c.verdicts == {"pass"}))


def _causes_of(cell: CellResult) -> Iterator[tuple[Hashable, Worded]]:
    """Yields the cell's causes, each with a key that is the same in every cell that has it.

    Known defects and a sweep's findings share a few ids, and come with different versions, so each counts by itself.
    """
    shown_by_checks: dict[str, dict[Hashable, Worded]] = {}
    first_other_check: dict[str | None, CheckResult] = {}
    for check in cell.checks:
        if check.status != "fail":
            continue
        if shown := list(_shown_by(check)):
            for key, worded in shown:
                shown_by_checks.setdefault(worded.id, {})[key] = worded
        else:
            first_other_check.setdefault(check.cause, check)
    occurrences: Counter[Hashable] = Counter()
    for cause in cell.causes:
        known = [defect for defect in defects.DEFECTS if defect.source in cause.known_defects]
        if cell.predicted and known:
            yield from (_predicted(defect, cause, alone=len(known) == 1) for defect in known)
        elif cause.id in shown_by_checks and cause.id not in first_other_check:
            yield from shown_by_checks[cause.id].items()
        else:
            culprit = cause.package or cause.file  # A package's file has another path in each cell.
            key = (cause.id, culprit, cause.untested, _culprit_check(first_other_check.get(cause.id)))
            occurrences[key] += 1
            yield (key, occurrences[key]), _as_it_is(cause)


def _culprit_check(check: CheckResult | None) -> str | None:
    """Returns the check's name if its cause says only that it failed, so that another check's is another cause."""
    is_culprit = check and (check.is_own or check.ended == "mismatch" or named(check.cause).vague)
    return check.name if check and is_culprit else None


def _shown_by(check: CheckResult) -> Iterator[tuple[Hashable, Worded]]:
    """Yields the known defects and the sweep's findings that a failed check has shown."""
    defect = defects.behind(check.name)
    if defect and defect.cause == check.cause and not check.facts.get("control_failed"):
        yield defect.source, _of_defect(defect)
    for finding in check.findings:
        if finding.lowers_verdict:
            from validator.judging.verdict import sweep_cause

            cause, defect = sweep_cause(finding), defects.behind_finding(finding)
            if defect and defect.cause == cause.id:
                yield defect.source, _of_defect(defect, finding.script_file)
            else:
                yield finding.id, Worded(cause.id, finding.id, cause.summary, (cause.fix,))


def _as_it_is(cause: Finding) -> Worded:
    return Worded(cause.id, cause.label, cause.summary, (cause.fix,))


def _of_defect(defect: defects.Defect, script: str | None = None) -> Worded:
    return Worded(defect.cause, defect.check or defect.cause, defect.summary, defect.fixes, script)


def _predicted(defect: defects.Defect, cause: Finding, alone: bool) -> tuple[Hashable, Worded]:
    summary = f"a risk that this suite does not test: {defect.summary}" if cause.untested else defect.summary
    # A plan for several hosts adds to a fix which of the others it would harm.
    fixes = (cause.fix,) if alone and cause.fix != defects.advice([defect]) else defect.fixes
    return (defect.source, cause.untested), Worded(cause.id, defect.check or cause.label, summary, fixes)
