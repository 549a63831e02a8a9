"""A report as one HTML file that needs no network."""

import base64
import hashlib
from collections.abc import Iterator
from importlib import resources

import jinja2

from validator.model import Report
from validator.reports import axes, files, speed, view, wording
from validator.reports.axes import Placed
from validator.reports.blocks import Block, Code, Fold, Text
from validator.util.wording import size_text

SYMBOLS = {"pass": "\u2713", "limited": "\u25b3", "unverified": "?", "fail": "\u2717", "skip": "\u2205", "error": "!"}


def render(report: Report, logs: files.Logs) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    places, script = axes.placed(report), _asset("report.js")
    hosts = axes.by_host(places)
    filters = {axis: (axes.title(axis), axes.values(places, axis)) for axis in axes.names(places)}
    filters["the host"] = ("Host", list(hosts))
    comparisons = {label: speed.Comparison([place.cell for place in same]) for label, same in hosts.items()}
    page = environment.get_template("report.html.jinja").render(
        report=report,
        view=view.of(report, is_wide=True),
        cells=[(place, [*view.cell_in_full(report, place), *_records_of(place, logs)]) for place in places],
        anchors={id(cell): f"cell-{number}" for number, cell in enumerate(report.cells, 1)},
        identity=id,
        several_hosts=len(hosts) > 1,
        filters={axis: entry for axis, entry in filters.items() if len(entry[1]) > 1},
        verdicts=[verdict for verdict in wording.VERDICTS if any(cell.verdict == verdict for cell in report.cells)],
        comparisons={label: comparison for label, comparison in comparisons.items() if comparison.cells},
        symbols=SYMBOLS,
        wording=wording,
        size_text=size_text,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page + "\n"


def _asset(name: str) -> str:
    return (resources.files("validator.reports.formats") / "templates" / name).read_text(encoding="utf-8")


def _records_of(place: Placed, logs: files.Logs) -> Iterator[Block]:
    """Yields what only a page has room for: the cell's scripts, outputs, libraries, lock and log."""
    cell = place.cell
    texts: dict[str, str] = {}
    for check in cell.checks:
        texts |= {f"The script for {finding.id}": finding.script for finding in check.findings}
        texts[f"The output of {check.name}"] = check.output
    for process, paths in cell.loaded.libraries.items():
        texts[f"Libraries loaded by the {process} process"] = "\n".join(paths)
    texts["Packages"] = "\n".join(f"{pin.name}=={pin.version}" for pin in cell.resolved.lock)
    texts["Log"] = files.log_tail(logs, cell)
    yield from (Fold(title, [Code(text)]) for title, text in texts.items() if text)
    if cell.log and not texts["Log"]:
        yield Text(f"The log, {cell.log}, was not beside the report.")
