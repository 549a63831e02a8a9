"""The one view of a run, a plan or an audit, from which the terminal, Markdown and HTML are all drawn.

It has a table of verdicts, each cause once below it, the notes, and what to do next.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from validator.catalog import gpus, toolkits
from validator.matrix.model import DEFAULTS, is_package
from validator.model import Audit, CellResult, GpuPackage, Reach, Report
from validator.reports import axes, fleet, grouping, ranking, speed, wording
from validator.reports.axes import Placed
from validator.reports.blocks import Block, Code, Fold, Heading, Items, Square, Table, Text, View
from validator.util import versions
from validator.util.wording import counted, listed, size_text

MOST_ROWS = 40
"""Of a plan for several hosts."""
_MOST_NOTES = 8
_WIDELY_USED_DRIVERS = ("470", "535", "550", "570", "580")


def of(report: Report, details: bool = False, is_wide: bool = False) -> View:
    """Returns the report's view. With `details` it has each cell whole, and `is_wide` lets it take a page's room."""
    places = axes.placed(report)
    title = "Where it can run" if report.audits else "What works"
    audits = [block for audit in report.audits for block in _audit(audit, report, is_wide)]
    if report.audits and not places:
        return View(title, wording.AUDIT_CAVEAT, audits)
    if not any(cell.verdict for cell in report.cells):
        return View("Cells", counted(len(places), "cell"), [_listing(places)])
    best, answer = _answer(report)
    results = _Results(places, best)
    body = [*_setting(report, places), *results.blocks(_rows_to_show(report, details or is_wide))]
    body += _speed(places)
    body += _outlook(report, places, first_number=len(results.causes) + 1)
    if details or is_wide:
        body += audits
    elif results.leaves_out:
        body.append(Text("Add --details to see each cell whole."))
    whole = [block for place in places for block in cell_in_full(report, place, results.name(place))] if details else []
    return View(title, wording.summary(report), body, answer, whole)


def _listing(places: Sequence[Placed]) -> Table:
    names = [axis for axis in axes.names(places) if axis in ("cuda", "cudnn", "torch") or is_package(axis)]
    headers, rows = ["cell", *names], [[p.cell.id, *(p.axes.get(axis, "-") for axis in names)] for p in places]
    if any(place.cell.expectation for place in places):
        headers.append("expect")
        for row, place in zip(rows, places, strict=True):
            row.append((place.cell.expectation or {}).get("verdict", ""))
    return Table(headers, rows)


def _setting(report: Report, places: Sequence[Placed]) -> Iterator[Block]:
    """Yields what stands above the table: the hosts, and the digest of each image that was audited."""
    hosts = axes.by_host(places)
    is_predicted = all(place.cell.predicted for place in places)
    if len(hosts) == 1:
        yield Text(("Predicted for " if is_predicted else "") + wording.describe_setting(places))
    elif is_predicted:
        yield Text(f"Predicted for {len(hosts)} hosts; nothing was run.")
    else:
        yield Items([("host", f"{label}: {wording.describe_setting(same)}") for label, same in hosts.items()])
    for audit in report.audits:
        if _digest(audit) or len(report.audits) == 1:
            yield Text(wording.audit_title(audit) + _digest(audit))


def _answer(report: Report) -> tuple[str | None, list[Block]]:
    """Returns the best cell's id if there is a choice of cells, and the words that name it."""
    if report.fleet:
        best = report.fleet.best.cell if report.fleet.best else None
        return best, list(fleet.in_words(report.fleet, all(host.driver for host in report.hosts)))
    if report.audits or len({cell.id for cell in report.cells}) < 2:
        return None, []
    if all(cell.predicted for cell in report.cells):
        best = fleet.best_predicted(report)
        return best, [Text(f"Best candidate to measure: {best}." if best else "No cell is predicted to work.")]
    if not any(cell.was_measured_on_gpu for cell in report.cells):
        return None, []
    has_errors = any(cell.verdict == "error" for cell in report.cells)
    try:
        best = ranking.best([report]).id
    except ranking.NothingWorks:
        return None, [Text("There is no cell to ship; `validator recommend` names the smallest change.")]
    except ranking.Unmeasured:
        return None, [Text("It takes more results to name a cell to ship; `validator recommend` says which.")]
    return best, [Text(f"Ship {best}" + (", unless a cell that ended in an error does better." if has_errors else "."))]


def _rows_to_show(report: Report, whole: bool) -> set[str] | None:
    """Returns the ids of the best cells of a long plan for several hosts, or None if all cells are shown."""
    answer = report.fleet
    if whole or not answer or len(answer.ranking) <= MOST_ROWS:
        return None
    named = {choice.cell for choice in (answer.best, answer.upgrade, *answer.fewest_images) if choice}
    return named.union(answer.ranking[: MOST_ROWS - len(named)])


class _Results:
    """Some records as a table of verdicts, with their causes and notes below it."""

    def __init__(self, places: Sequence[Placed], best: str | None = None, first_number: int = 1) -> None:
        self._places, self._best = places, best
        self._hosts = list(axes.by_host(places))
        self.causes = dict(enumerate(grouping.causes(places), first_number))
        self.leaves_out = False
        """Whether `blocks` has left out a note, or a cause's wording for some cell."""
        self._marks: dict[Placed, dict[int, str]] = {place: {} for place in places}
        for number, cause in self.causes.items():
            for place, worded in cause.wordings.items():
                self._marks[place][number] = worded.name
        self._is_predicted = all(place.cell.predicted for place in places)

    def name(self, place: Placed) -> str:
        return f"{place.cell.id} on {place.label}" if len(self._hosts) > 1 else place.cell.id

    def blocks(self, only: set[str] | None = None) -> Iterator[Block]:
        """Yields the table, the causes and the notes. The table has `only` these cells, if they are given."""
        shown = [place for place in self._places if only is None or place.cell.id in only]
        yield from self._across_hosts(shown) if len(self._hosts) > 1 else self._across_an_axis(shown)
        if only:
            self.leaves_out = True
            yield Text(f"These are the best {len(only)} of {len({place.cell.id for place in self._places})} cells.")
        causes, shared_fixes = self._causes_and_fixes()
        for rows in (causes, [*shared_fixes, *self._notes()]):
            if rows:
                yield Items(rows)

    def _square(self, place: Placed, got: Mapping[str, str] | None = None, in_grid: bool = True) -> Square:
        """Returns the record's verdict with the numbers of its causes, and the versions that it `got`, by axis."""
        cell, marks, got = place.cell, self._marks[place], got or {}
        # A grid of nothing but predictions says so above and below, and has no room to repeat it.
        verdict = wording.verdict_text(cell, marks_prediction=not (in_grid and self._is_predicted))
        text = " ".join([verdict, *map(str, marks), *(f"[{version}]" for version in got.values())])
        remarks = [f"[{axes.title(axis)} {version}]" for axis, version in got.items()]
        return Square(text, cell.verdict, cell, [*remarks, *(f"{number} {name}" for number, name in marks.items())])

    def _list(self, places: Sequence[Placed]) -> Iterator[Block]:
        """Yields a table with a row for each record, and the versions that it had."""
        columns = {"cell": [place.cell.id for place in places]}
        if len(self._hosts) > 1:
            columns["host"] = [place.label for place in places]
            if len(set(columns["cell"])) == 1:
                del columns["cell"]
        stacks = [_stack(place.cell) for place in places]
        titles = dict.fromkeys(title for stack in sorted(stacks, key=len, reverse=True) for title in stack)
        rows: list[list[str | Square]] = [
            [*names, *(stack.get(title, "-") for title in titles), self._square(place, in_grid=False)]
            for place, stack, *names in zip(places, stacks, *columns.values(), strict=True)
        ]
        if any(version.startswith("(") for stack in stacks for version in stack.values()):
            yield Text("A version in brackets was chosen for the cell, but never loaded.")
        yield Table([*columns, *titles, "verdict"], rows)

    def _across_hosts(self, places: Sequence[Placed]) -> Iterator[Block]:
        """Yields a grid with a row for each cell and a column for each host."""
        rows: dict[str, dict[str, Placed]] = {}
        for place in places:
            rows.setdefault(place.cell.id, {})[place.label] = place
        is_one_audit = len(rows) == 1 and not places[0].axes and self._is_predicted
        if is_one_audit or sum(map(len, rows.values())) < len(places):  # No square could hold two records.
            yield from self._list(places)
            return
        # An id tells a version well enough, unless it is a package's or says only `latest`.
        vague = [a for a in axes.names(places) if is_package(a) or {"latest", "nightly"} & {*axes.values(places, a)}]
        body: list[list[str | Square]] = []
        for name, row in rows.items():
            got = [" or ".join(_versions_got([*row.values()], axis)) or "-" for axis in vague]
            body.append([name, *got, *(self._square(row[host]) if host in row else "-" for host in self._hosts)])
        yield Table(["cell", *map(axes.title, vague), *self._hosts], body, stub=1 + len(vague))

    def _across_an_axis(self, places: Sequence[Placed]) -> Iterator[Block]:
        """Yields a grid of the cells that have the same axes, if two or more of those vary, and a list of the rest."""
        [(usual, _)] = Counter(frozenset(place.axes) for place in places).most_common(1)
        alike = [place for place in places if place.axes.keys() == usual]
        grid = list(_grid(alike, self._square))
        yield from grid
        if rest := [place for place in places if not grid or place.axes.keys() != usual]:
            yield from self._list(rest)

    def _causes_and_fixes(self) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
        """Returns the numbered causes, and the fixes that mend several of them."""
        examples = {number: self._example(cause) for number, cause in self.causes.items()}
        mended: dict[str, list[str]] = {}
        for number, cause in self.causes.items():
            for fix in cause.wordings[examples[number]].fixes:
                mended.setdefault(fix, []).append(str(number))
        rows = []
        for number, cause in self.causes.items():
            worded = cause.wordings[examples[number]]
            # A skip's summary names the very thing that does not exist.
            where = "" if cause.verdicts == {"skip"} else grouping.deciding_values([*cause.wordings], self._places)
            if len(set(cause.wordings.values())) > 1:
                where, self.leaves_out = f"{where}. For {self.name(examples[number])}", True
            sentences = [f"{_prefixed(where, worded.summary)} [{worded.id}]"]
            if own_fixes := [fix for fix in worded.fixes if len(mended[fix]) == 1]:
                sentences.append(f"Fix: {', or '.join(own_fixes)}")
            if worded.script:
                sentences.append(f"The sweep's {worded.script} reproduces it")
            rows.append((str(number), ". ".join(sentences)))
        return rows, [("fix", f"for {listed(numbers)}, {fix}") for fix, numbers in mended.items() if len(numbers) > 1]

    def _example(self, cause: grouping.Cause) -> Placed:
        """Returns the record in whose words the cause is told: the best cell's, or else the first."""
        return min(cause.wordings, key=lambda place: place.cell.id != self._best)

    def _notes(self) -> list[tuple[str, str]]:
        """Returns each note once.

        Where there is a best cell, it leaves out the notes that matter only to cells that nobody would choose.
        """
        having: dict[tuple[str, str], dict[Placed, None]] = {}
        urgent: dict[tuple[str, str], None] = {}
        ordinary: dict[tuple[str, str], None] = {}
        for place in self._places:
            cell = place.cell
            expected = [("note", text) for text in wording.expectation_notes(cell)]
            notes = [("note", text) for text in cell.notes]
            packages = [p for p in cell.packages if len(self._places) == 1 or not _is_told_by_the_grid(p, cell)]
            if any(package.broken or not package.for_torch_only for package in packages):
                notes.append(("packages", wording.packages(cell.fork(packages=packages))))
            for note in (*expected, *notes):
                having.setdefault(note, {})[place] = None
            urgent |= dict.fromkeys(expected)
            if cell.id == self._best or cell.verdict in ("unverified", "error"):
                urgent |= dict.fromkeys(notes)
            elif not self._best or (cell.was_tried and cell.verdict in ("pass", "limited")):
                ordinary |= dict.fromkeys(notes)
        shown = list(urgent | ordinary)
        if len(self._places) > 1:
            shown = shown[:_MOST_NOTES]
        self.leaves_out |= len(shown) < len(having)
        rows = []
        for label, text in shown:
            places = list(having[label, text])
            is_general = len(places) == len(self._places)
            rows.append((label, _prefixed("" if is_general else grouping.deciding_values(places, self._places), text)))
        if any(place.cell.verdict == "unverified" and not place.cell.gpu for place in self._places):
            rows.append(("note", "unverified means that no GPU took part; run on a GPU host for a verdict"))
        return rows


def _is_told_by_the_grid(package: GpuPackage, cell: CellResult) -> bool:
    """Tells whether the package is an axis, and did just what the cell's verdict suggests."""
    seems_tested = cell.verdict in ("pass", "limited") and package.verified != "ran" and not package.broken
    return canonicalize_name(package.name) in cell.axes and not seems_tested


def _prefixed(where: str, text: str) -> str:
    return text if not where or text.startswith(f"{where} ") else f"{where}: {text}"


def _grid(places: Sequence[Placed], square: Callable[[Placed, Mapping[str, str]], Square]) -> Iterator[Block]:
    """Yields the cells laid out by their axes, or nothing unless two or more axes vary and the cells fill the grid."""
    values = {axis: axes.values(places, axis) for axis in axes.names(places)}
    varying = [axis for axis in values if len(values[axis]) > 1]
    if len(varying) < 2:
        return
    across = [axis for axis in varying if axis == "torch" or is_package(axis)] or varying
    column, down = across[-1], [axis for axis in varying if axis != across[-1]]
    rows: dict[tuple[str, ...], dict[str, Placed]] = {}
    for place in sorted(places, key=lambda place: [axes.sort_key(place.axes[axis]) for axis in down]):
        rows.setdefault(tuple(place.axes[axis] for axis in down), {})[place.axes[column]] = place
    if sum(map(len, rows.values())) < len(places) or len(rows) * len(values[column]) > 2 * len(places):
        return
    got = {
        (axis, value): _versions_got([place for place in places if place.axes[axis] == value], axis)
        for axis in values
        for value in values[axis]
    }

    def label(axis: str, value: str) -> str:
        """Returns the version that all cells with this value got, if they got the same."""
        if len(got[axis, value]) != 1:
            return value
        [version] = got[axis, value]
        return version if versions.matches(value, version) else f"{value} ({version})"

    # Where the cells of one value got different versions, each square names its own.
    chosen = [axis for axis in values if values[axis] != [DEFAULTS.get(axis)]]
    in_squares = [axis for axis in chosen if any(len(got[axis, value]) > 1 for value in values[axis])]

    def filled(place: Placed) -> Square:
        own = [axis for axis in in_squares if len(got[axis, place.axes[axis]]) > 1]
        return square(place, {axis: version for axis in own for version in _versions_got([place], axis)})

    fixed = [f"{axes.title(axis)} {label(axis, values[axis][0])}" for axis in values if axis not in varying]
    if fixed and fixed != ["cuDNN bundled"]:
        yield Text(f"All of these cells have {listed(fixed)}.")
    if in_squares:
        yield Text(f"A version in square brackets is the {listed(map(axes.title, in_squares))} that the cell got.")
    headers = [*map(axes.title, down), *(f"{axes.title(column)} {label(column, value)}" for value in values[column])]
    body = [
        [*map(label, down, key), *(filled(row[value]) if value in row else "-" for value in values[column])]
        for key, row in rows.items()
    ]
    yield Table(headers, body, stub=len(down))


def _versions_got(places: Sequence[Placed], axis: str) -> list[str]:
    """Returns the distinct versions that the cells got. The builds of one torch release count as one."""
    digits = {"cudnn": 3, "python": 2}.get(axis)
    found = filter(None, (axes.got(place.cell, axis) for place in places))
    distinct = {versions.trim(version, digits) if digits else version for version in found}
    releases = {version.partition("+")[0] for version in distinct}
    return sorted(releases if len(releases) == 1 < len(distinct) else distinct, key=axes.sort_key)


def _stack(cell: CellResult) -> dict[str, str]:
    """Returns the versions that the cell had, by title. One that a run resolved but never loaded is in brackets."""
    found = {}
    for axis in ("torch", *filter(is_package, cell.axes), "cudnn"):
        if version := axes.got(cell, axis):
            found[axes.title(axis)] = version if cell.predicted else axes.loaded(cell, axis) or f"({version})"
    others = {"CUDA": cell.resolved.cuda, "NVRTC": cell.loaded.nvrtc}
    return found | {title: version for title, version in others.items() if version}


def _speed(places: Sequence[Placed]) -> Iterator[Block]:
    hosts = axes.by_host(places)
    for label, same in hosts.items():
        comparison = speed.Comparison([place.cell for place in same])
        if comparison.cells:
            yield Heading(f"{label}: {comparison.title}" if len(hosts) > 1 else comparison.title)
            yield Table(*comparison.table(), stub=1)


def _outlook(report: Report, measured: Sequence[Placed], first_number: int) -> Iterator[Block]:
    """Yields the predictions for the targets that were not measured, in the same form as the measurements."""
    if not report.outlook:
        return
    requested = {place.cell.id: place.cell.requested for place in measured}
    records = [
        CellResult(
            id=entry.cell,
            host=entry.target,
            requested=requested.get(entry.cell, {}),
            predicted=True,
            verdict=entry.verdict,
            causes=entry.causes,
            gpu=entry.target,  # A target always has a GPU.
        )
        for entry in report.outlook
    ]
    targets = listed(dict.fromkeys(entry.target for entry in report.outlook))
    yield Heading(f"Predicted from the cells' binaries, for {targets}, where nothing was measured")
    yield from _Results(axes.placed(Report(cells=records)), first_number=first_number).blocks()


def cell_in_full(report: Report, place: Placed, name: str = "") -> Iterator[Block]:
    """Yields all that people read about one cell, under its name if one is given."""
    cell = place.cell
    rows = [item for cause in cell.causes for item in wording.cause_items(cause)]
    rows += [("note", note) for note in wording.notes(cell)]
    stack = _stack(cell) | ({"Python": cell.loaded.python} if cell.loaded.python else {})
    facts: Mapping[str, str] = {
        "stack": ", ".join(f"{title} {version}" for title, version in stack.items()),
        "packages": wording.packages(cell),
        "image": " ".join(filter(None, [cell.resolved.image, cell.resolved.digest])),
    }
    rows += [(label, text) for label, text in facts.items() if text]
    failed = [check for check in cell.checks if check.status == "fail"]
    rows += [("failed", f"{check.name}: {check.detail[:300]}") for check in failed]
    yield Items(rows, name and f"{name}: {wording.verdict_text(cell)}")
    if cell.checks:
        checks = [*failed, *(check for check in cell.checks if check.status != "fail")]
        headers = ["check", "status", "error (tolerance)", "first call", "later calls", "memory", "detail"]
        table = [
            [
                *(check.name, check.status, wording.accuracy(check)),
                *map(wording.duration, (check.first_seconds, check.steady_seconds)),
                size_text(check.peak_memory_bytes) if check.peak_memory_bytes else "",
                check.detail,
            ]
            for check in checks
        ]
        inside: list[Block] = [Table(headers, table)]
        if cell.ran_on_gpu and not cell.exclusive:
            inside.append(Text("The GPU was shared, so these times do not compare with others."))
        yield Fold(f"{sum(check.status == 'pass' for check in checks)} of {len(checks)} checks passed", inside)
    yield Code(wording.rerun_command(report, cell))


def _digest(audit: Audit) -> str:
    """Returns an image's digest, after a space, since its name can stand for another image tomorrow."""
    return f" {audit.digest}" if audit.digest and audit.kind == "image" else ""


def _audit(audit: Audit, report: Report, is_wide: bool) -> Iterator[Block]:
    """Yields where the audited thing can run, by GPU generation. A wide view also has a column for each driver."""
    yield Heading(wording.audit_title(audit) + _digest(audit))
    if audit.causes:
        lead_in = "It cannot run anywhere as it is:" if audit.broken else "On every host:"
        yield Items([item for cause in audit.causes for item in wording.cause_items(cause)], lead_in)
    if audit.generations:
        drivers = _drivers(audit, report) if is_wide else []
        rows: list[list[str | Square]] = []
        for reach in audit.generations:
            name, examples, code, oldest, limits = wording.reach_row(reach)
            squares: list[str | Square] = [_on_driver(audit, reach, driver) for driver in drivers]
            rows.append([name, examples, code, *(squares or [oldest]), limits])
        by_driver = [f"driver {driver}" for driver in drivers] or ["oldest driver"]
        headers = ["GPU", "such as", "code", *by_driver, "what sets the limits"]
        yield Table(headers, rows, stretch=len(headers) - 1)
    if notes := wording.audit_notes(audit):
        yield Items([("note", note) for note in notes])


def _drivers(audit: Audit, report: Report) -> list[str]:
    """Returns the branches at which the answer changes, the widely used ones, the newest, and those of the hosts."""
    limits = [driver for reach in audit.generations for driver in (reach.oldest_driver, reach.oldest_driver_for_all)]
    wanted = [*_WIDELY_USED_DRIVERS, toolkits.newest().driver, *limits, *(host.driver for host in report.hosts)]
    return sorted({versions.trim(driver, 1) for driver in wanted if driver}, key=versions.parts)


def _on_driver(audit: Audit, reach: Reach, driver: str) -> Square:
    """Returns what the audit predicts for one GPU generation on one driver branch."""

    def is_before(other: str | None) -> bool:
        return not other or versions.parts(driver) < versions.parts(other)[:1]

    if driver not in toolkits.branches_for(gpus.sm(reach.compute_capability)):
        return Square("unsupported", "skip", remarks=[f"driver {driver} does not support this GPU"])
    if audit.broken:
        return Square("broken", "fail", remarks=["it cannot run anywhere as it is"])
    if reach.code == "none":
        return Square("no code", "fail", remarks=[f"no code for this GPU in {', '.join(reach.code_set_by)}"])
    if is_before(reach.oldest_driver):
        return Square("old driver", "fail", remarks=[f"this driver is too old for {', '.join(reach.driver_set_by)}"])
    limits = [cause.summary for cause in audit.causes]
    if is_before(reach.oldest_driver_for_all):
        limits.append(f"this driver is too old for parts of {', '.join(reach.driver_for_all_set_by)}")
    if reach.parts_without_code:
        limits.append(f"no code for this GPU in {', '.join(reach.parts_without_code)}")
    if limits:
        return Square("limited", "limited", remarks=["; ".join(limits)])
    if reach.code == "ptx":
        return Square(
            "by PTX", "pass", remarks=[f"the driver compiles the PTX of {', '.join(reach.code_set_by)} on first use"]
        )
    return Square("runs", "pass", remarks=["predicted to run"])
