"""A report as CSV: a row for each record, and a column for each check."""

import csv
import io
from collections.abc import Iterable

from validator.matrix.model import AXES
from validator.model import CellResult, Host, Report
from validator.reports import views

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def render(report: Report) -> str:
    hosts = {host.id: host for host in report.hosts}
    checks = dict.fromkeys(f"check:{check.name}" for cell in report.cells for check in cell.checks)
    columns = [*_row(report, CellResult(id=""), None), *checks]
    rows = [_row(report, cell, hosts.get(cell.host or "")) for cell in report.cells]
    return text([columns, *([row.get(column) for column in columns] for row in rows)])


def text(rows: Iterable[Iterable[object]]) -> str:
    written = io.StringIO()
    csv.writer(written, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(map(_field, row) for row in rows)
    return written.getvalue()


def _field(value: object) -> str:
    """Returns the value as the text of one field.

    A leading apostrophe keeps a spreadsheet from running the text as a formula.
    """
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else " ".join(str(value).split())
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _row(report: Report, cell: CellResult, host: Host | None) -> dict[str, object]:
    root = next((cause for cause in cell.causes if not cause.untested), None)
    return {
        "id": cell.id,
        "host": cell.host,
        "gpu": cell.gpu,
        "driver": host and host.driver,
        "arch": host and host.arch,
        "backend": cell.backend,
        "suite": cell.suite,
        # Whoever filters this column for `pass` must not get predictions.
        "verdict": f"{cell.verdict} (predicted)" if cell.predicted else cell.verdict,
        "predicted": cell.predicted,
        "expected": cell.expected,
        "ran_on_gpu": cell.ran_on_gpu,
        **{axis: cell.requested.get(axis) for axis in AXES},
        "loaded_torch": cell.loaded.torch,
        "loaded_cudnn": cell.loaded.cudnn,
        "loaded_nvrtc": cell.loaded.nvrtc,
        "resolved_torch": cell.resolved.torch,
        "resolved_cudnn": cell.resolved.cudnn,
        "resolved_image": cell.resolved.image,
        "digest": cell.resolved.digest,
        "causes": " ".join(cause.label for cause in cell.causes),
        "summary": root and root.summary,
        "fix": root and root.fix,
        "notes": " | ".join(views.notes(cell)),
        "seconds": None if cell.seconds is None else round(cell.seconds, 1),
        "rerun": views.rerun_command(report, cell),
        "packages": views.packages(cell),
        "culprit": root and (root.package or root.file),
        **{f"check:{check.name}": check.status for check in cell.checks},
    }
