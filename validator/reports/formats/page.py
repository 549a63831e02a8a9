"""A report as one HTML file that needs no network."""

import base64
import hashlib
from dataclasses import dataclass
from importlib import resources

import jinja2

from validator.model import CellResult, Report
from validator.reports import files, fleet_views, speed, views
from validator.reports.formats import audits
from validator.util import versions
from validator.util.wording import size_text

SYMBOLS = {"pass": "\u2713", "limited": "\u25b3", "unverified": "?", "fail": "\u2717", "skip": "\u2205", "error": "!"}
_GRID_AXES = {"cuda": "CUDA", "cudnn": "cuDNN", "torch": "torch"}


@dataclass
class Grid:
    """The cells, laid out by their axes.

    CUDA and cuDNN run down, and torch across. Cells that differ in another axis share a square.
    """

    columns: list[str]
    rows: dict[tuple[str, str], dict[str, list[CellResult]]]
    others: list[CellResult]
    """Existing images and environments, which have no place on the axes."""


def _in_order(value: str) -> tuple[bool, tuple[int, ...], str]:
    return value in ("latest", "nightly"), versions.parts(value), value


def _values(cells: list[CellResult], axis: str) -> list[str]:
    return sorted({cell.requested[axis] for cell in cells if axis in cell.requested}, key=_in_order)


def _grid(cells: list[CellResult]) -> Grid:
    rows: dict[tuple[str, str], dict[str, list[CellResult]]] = {}
    others = []
    for cell in cells:
        cuda, cudnn, torch = (cell.requested.get(axis, "-") for axis in _GRID_AXES)
        if cuda == torch == "-":
            others.append(cell)
        else:
            rows.setdefault((cuda, cudnn), {}).setdefault(torch, []).append(cell)
    columns = sorted({torch for row in rows.values() for torch in row}, key=_in_order)
    return Grid(columns, {key: rows[key] for key in sorted(rows, key=lambda key: [*map(_in_order, key)])}, others)


def _variant(cell: CellResult) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in cell.requested.items() if axis not in _GRID_AXES)


def _asset(name: str) -> str:
    return (resources.files("validator.reports.formats") / "templates" / name).read_text(encoding="utf-8")


def render(report: Report, log_files: files.Logs) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    parts, script = views.sections(report), _asset("report.js")
    anchors = {id(cell): f"cell-{number}" for number, cell in enumerate(report.cells, 1)}
    filters = [(axis, title, _values(report.cells, axis)) for axis, title in _GRID_AXES.items()]
    filters.append(("host", "Host", [part.label for part in parts]))
    page = environment.get_template("report.html.jinja").render(
        report=report,
        sections=parts,
        answer=fleet_views.statements(report),
        filters=[entry for entry in filters if len(entry[2]) > 1],
        verdicts=[verdict for verdict in views.VERDICTS if any(cell.verdict == verdict for cell in report.cells)],
        symbols=SYMBOLS,
        views=views,
        speed=speed,
        summary=views.summary(report) if report.cells or not report.audits else audits.CAVEAT,
        audits=audits,
        audit_grid=audits,
        grid=_grid,
        variant=_variant,
        size_text=size_text,
        anchor=lambda cell: anchors[id(cell)],
        log=lambda cell: files.log_tail(log_files, cell),
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page + "\n"
