"""A report as text that fits 100 columns."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from validator.reports.model import CellResult, Finding, Host, Report
from validator.reports.outcome import surprising_pass
from validator.support import counted

WIDTH = 100
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ORDER = ("pass", "limited", "unverified", "fail", "skip", "error")


def plain(text: str) -> str:
    """Without what would move a terminal's cursor or colour it."""
    return _CONTROL.sub("", text)


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    indent = " " * len(first) if rest is None else rest
    return textwrap.wrap(plain(text), WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)


def finding_lines(finding: Finding, indent: str = "") -> list[str]:
    cause = wrap(f"{finding.id} [{finding.blame}]: {finding.summary}", f"{indent}cause: ")
    return cause + wrap(finding.fix, f"{indent}fix:   ")


def grid(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int = 0) -> tuple[list[str], list[list[str]]]:
    """A table's heading, and the lines of each row. The column at `stretch` folds if the table is too wide."""
    widths = [max([len(header) + 2, *(len(row[i]) for row in rows)]) for i, header in enumerate(headers)]
    room = max(20, WIDTH - sum(widths) + widths[stretch] - 2 * (len(headers) - 1))
    flat, heights = [], []
    for row in rows:
        first, *more = textwrap.wrap(plain(row[stretch]), room) or [""]
        flat.append([first if i == stretch else plain(value) for i, value in enumerate(row)])
        flat += [[piece if i == stretch else "" for i in range(len(row))] for piece in more]
        heights.append(1 + len(more))
    lines = iter(tabulate(flat, headers, disable_numparse=True).splitlines())
    return [next(lines), next(lines)], [[next(lines).rstrip() for _ in range(height)] for height in heights]


def simple(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int = 0) -> list[str]:
    heading, body = grid(rows, headers, stretch)
    return heading + [line for lines in body for line in lines]


def describe_host(host: Host | None, gpu_name: str | None, backend: str | None = None) -> str:
    if not host:
        return "unknown host"
    gpu = next((gpu for gpu in host.gpus if gpu.name == gpu_name), None)
    parts = [f"{gpu.name} (sm_{(gpu.compute_capability or '?').replace('.', '')})" if gpu else "no GPU", host.arch]
    if host.driver:
        parts.append(f"driver {host.driver}" + (f" (CUDA {host.driver_cuda})" if host.driver_cuda else ""))
    if backend:
        parts.append(f"{backend} backend" + (f", GPU by {host.gpu_route}" if host.gpu_route else ""))
    return ", ".join(parts)


def verdict_text(cell: CellResult) -> str:
    marks = [mark for mark, holds in (("predicted", cell.predicted), ("expected", cell.expected)) if holds]
    return f"{cell.verdict or '-'}" + (f" ({', '.join(marks)})" if marks else "")


def notes(cell: CellResult) -> list[str]:
    expectation, found = cell.expectation or {}, list(cell.notes)
    wanted = " with ".join(filter(None, [expectation.get("verdict"), expectation.get("cause")]))
    if cell.expected and "reason" in expectation:
        found.insert(0, f"expected: {expectation['reason']}")
    elif expectation and not cell.expected and (surprising_pass(cell) or cell.verdict in ("fail", "limited", "skip")):
        found.insert(0, f"unexpected: the matrix expects {wanted}")
    return found


def summary(report: Report) -> str:
    counts = Counter(cell.verdict for cell in report.cells)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict])  # type: ignore[index]
    verified = sum(cell.ran_on_gpu and cell.verdict in ("pass", "limited", "fail") for cell in report.cells)
    start = "Interrupted. " if report.interrupted else "Predicted: " if any(c.predicted for c in report.cells) else ""
    return f"{start}{tally}. {verified} of {len(report.cells)} cells verified on a GPU."


def render(report: Report) -> str:
    if all(cell.verdict is None for cell in report.cells):
        return _listing(report.cells)
    hosts, lines = {host.id: host for host in report.hosts}, []
    sections: dict[tuple[str | None, str | None, str | None], list[CellResult]] = {}
    for cell in report.cells:
        sections.setdefault((cell.host, cell.gpu, cell.backend), []).append(cell)
    for (host, gpu, backend), cells in sections.items():
        title = describe_host(hosts.get(host or ""), gpu, backend)
        lines += [*wrap(f"{host}: {title}" if len(hosts) > 1 else title), "", *_section(cells), ""]
    return "\n".join([*lines, *wrap(summary(report))]) + "\n"


def _section(cells: list[CellResult]) -> Iterator[str]:
    probed = [cell for cell in cells if cell.checks] or cells
    shared = [note for note in probed[0].notes if all(note in cell.notes for cell in probed)] if len(probed) > 1 else []
    heading, rows = grid([_row(cell) for cell in cells], ("cell", "torch", "cuDNN", "NVRTC", "verdict"))
    yield from heading
    for cell, row in zip(cells, rows, strict=True):
        yield from row
        for cause in cell.causes:
            yield from finding_lines(cause, "    ")
        if cell.verdict == "unverified" and not cell.causes and any(other.gpu for other in cells):
            yield "    cause: no GPU took part"
        for note in notes(cell):
            yield from wrap(note, "    note:  ") if note not in shared else ()
    if any(cell.verdict == "unverified" and not cell.gpu for cell in cells):
        shared.append("unverified means that no GPU took part; run on a GPU host for a verdict")
    if shared:
        yield ""
    for note in shared:
        yield from wrap(note, "note: ")


def _row(cell: CellResult) -> list[str]:
    """What was loaded; in brackets, what was resolved but never seen in a process."""

    def show(loaded: str | None, resolved: str | None) -> str:
        return (loaded or (f"({resolved})" if resolved else "-"))[:26]

    torch, cudnn = show(cell.loaded.torch, cell.resolved.torch), show(cell.loaded.cudnn, cell.resolved.cudnn)
    return [cell.id, torch, cudnn, cell.loaded.nvrtc or "-", verdict_text(cell)]


def _listing(cells: list[CellResult]) -> str:
    axes = [axis for axis in ("cuda", "cudnn", "torch") if any(axis in cell.requested for cell in cells)]
    expecting = any(cell.expectation for cell in cells)
    rows = [
        [
            cell.id,
            *(cell.requested.get(axis, "-") for axis in axes),
            *[(cell.expectation or {}).get("verdict", "")] * expecting,
        ]
        for cell in cells
    ]
    lines = simple(rows, ["cell", *axes, *["expect"] * expecting])
    return "\n".join([*lines, "", counted(len(cells), "cell")]) + "\n"
