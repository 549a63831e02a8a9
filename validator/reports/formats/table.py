"""A report as text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from validator.model import CellResult, Finding, Report
from validator.reports import speed
from validator.reports.formats.layout import column_width, grid, simple, width, wrap
from validator.reports.views import (
    OUTLOOK_HEADERS,
    OUTLOOK_TITLE,
    Section,
    across_hosts,
    notes,
    outlook_rows,
    packages,
    sections,
    stack,
    summary,
    verdict_text,
)
from validator.util.wording import counted

_LABEL_WIDTH = 24


def finding_lines(finding: Finding, indent: str = "") -> list[str]:
    heading = "risk:  " if finding.untested else "cause: "
    cause = wrap(f"{finding.id} [{finding.blame}]: {finding.summary}", indent + heading)
    return cause + wrap(finding.fix, f"{indent}fix:   ")


def render(report: Report) -> str:
    if all(cell.verdict is None for cell in report.cells):
        return _listing(report.cells)
    parts, lines = sections(report), []
    for part in parts:
        title = f"{part.label}: {part.description}" if len(parts) > 1 else part.description
        lines += [*wrap(title), "", *_section(part.cells), "", *_speed(part.cells)]
    if len(parts) > 1:
        lines += _overview(parts)
    if report.outlook:
        lines += [*wrap(f"{OUTLOOK_TITLE}:"), "", *simple(outlook_rows(report), OUTLOOK_HEADERS, stretch=3), ""]
    return "\n".join([*lines, *wrap(summary(report))]) + "\n"


def _speed(cells: list[CellResult]) -> Iterator[str]:
    comparison = speed.Comparison(cells)
    if comparison.cells:
        (corner, *columns), rows = comparison.table()
        yield from (*wrap(comparison.title), "")
        yield from cells_by_hosts({name: entries for name, *entries in rows}, columns, corner)


def _overview(parts: list[Section]) -> Iterator[str]:
    rows = {name: [verdict_text(c) if c else "-" for c in cells] for name, cells in across_hosts(parts).items()}
    return cells_by_hosts(rows, [part.label for part in parts])


def cells_by_hosts(rows: Mapping[str, Sequence[str]], hosts: Sequence[str], corner: str = "cell") -> Iterator[str]:
    """Yields the lines of as many tables as the width needs. Hosts with long names are numbered."""
    labels = list(hosts)
    if max(map(len, hosts)) > _LABEL_WIDTH:
        labels = [f"[{number}]" for number in range(1, len(hosts) + 1)]
        for label, host in zip(labels, hosts, strict=True):
            yield from wrap(host, f"{label} ")
        yield ""
    room = width() - min(column_width(corner, list(rows)), width() * 3 // 5)
    tables: list[list[int]] = []
    used = room
    for column, label in enumerate(labels):
        needed = column_width(label, [row[column] for row in rows.values()]) + 2
        if used + needed > room:
            tables, used = [*tables, []], 0
        tables[-1].append(column)
        used += needed
    for columns in tables:
        body = [[name, *(row[column] for column in columns)] for name, row in rows.items()]
        yield from (*simple(body, [corner, *(labels[column] for column in columns)]), "")


def _section(cells: list[CellResult]) -> Iterator[str]:
    probed = [cell for cell in cells if cell.checks] or cells
    shared = [note for note in probed[0].notes if all(note in cell.notes for cell in probed)] if len(probed) > 1 else []
    heading, rows = grid([_row(cell) for cell in cells], ("cell", "torch", "cuDNN", "NVRTC", "verdict"))
    yield from heading
    for cell, row in zip(cells, rows, strict=True):
        yield from row
        for cause in cell.causes:
            yield from finding_lines(cause, "    ")
        if any(package.broken or not package.for_torch_only for package in cell.packages):
            yield from wrap(packages(cell), "    packages: ", " " * 11)
        if cell.verdict == "unverified" and not (cell.causes or cell.gpu) and any(other.gpu for other in cells):
            yield "    cause: no GPU took part"
        for note in notes(cell):
            if note not in shared:
                yield from wrap(note, "    note:  ")
    if any(cell.verdict == "unverified" and not cell.gpu for cell in cells):
        shared.append("unverified means that no GPU took part; run on a GPU host for a verdict")
    if shared:
        yield ""
    for note in shared:
        yield from wrap(note, "note: ")


def _row(cell: CellResult) -> list[str]:
    return [cell.id, *stack(cell), verdict_text(cell)]


def _listing(cells: list[CellResult]) -> str:
    axes = [axis for axis in ("cuda", "cudnn", "torch") if any(axis in cell.requested for cell in cells)]
    headers, rows = ["cell", *axes], [[cell.id, *(cell.requested.get(axis, "-") for axis in axes)] for cell in cells]
    if any(cell.expectation for cell in cells):
        headers.append("expect")
        for row, cell in zip(rows, cells, strict=True):
            row.append((cell.expectation or {}).get("verdict", ""))
    lines = simple(rows, headers)
    return "\n".join([*lines, "", counted(len(cells), "cell")]) + "\n"
