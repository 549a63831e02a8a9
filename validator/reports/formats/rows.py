"""A report as rows for other programs: CSV for a spreadsheet, and a matrix for a GitHub workflow."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence

from validator.matrix.model import AXES, is_package
from validator.model import Audit, CellResult, Host, Report
from validator.reports import axes, wording
from validator.util.redact import redact_name

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def as_csv(report: Report) -> str:
    """Returns a row for each record with a column for each check, or for each GPU generation of an audit."""
    rows = _audit_rows(report.audits) if report.audits and not report.cells else _cell_rows(report)
    written = io.StringIO()
    csv.writer(written, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(map(_field, row) for row in rows)
    return written.getvalue()


def _cell_rows(report: Report) -> Iterator[Sequence[object]]:
    hosts = {host.id: host for host in report.hosts}
    rows = [_row(report, cell, hosts.get(cell.host or "")) for cell in report.cells]
    found = dict.fromkeys(column for row in (_row(report, CellResult(id=""), None), *rows) for column in row)
    columns = sorted(found, key=lambda column: column.startswith("check:"))
    yield columns
    yield from ([row.get(column) for column in columns] for row in rows)


def _audit_rows(audits: Sequence[Audit]) -> Iterator[Sequence[object]]:
    own = ("compute_capability", "code", "oldest_driver", "oldest_driver_for_all")
    yield ["target", "kind", "arch", "digest", "generation", *own, "limits", "broken", "causes", "notes"]
    for audit in audits:
        causes, notes = " ".join(cause.id for cause in audit.causes), " | ".join(wording.audit_notes(audit))
        reaches = [[r.name, *(getattr(r, name) for name in own), wording.reach_limits(r)] for r in audit.generations]
        for reach in reaches or [[None] * (len(own) + 2)]:  # A target without any still has a row, for its causes.
            yield [audit.target, audit.kind, audit.arch, audit.digest, *reach, audit.broken, causes, notes]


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
    packages = [axis for axis in cell.axes if is_package(axis)]
    row: dict[str, object] = {axis: cell.axes[axis] for axis in packages}
    row |= {f"resolved_{axis}": axes.got(cell, axis) for axis in packages}
    return row | {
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
        **{axis: cell.axes.get(axis) for axis in AXES},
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
        "notes": " | ".join(wording.notes(cell)),
        "seconds": None if cell.seconds is None else round(cell.seconds, 1),
        "rerun": wording.rerun_command(report, cell),
        "packages": wording.packages(cell),
        "culprit": root and (root.package or root.file),
        **{f"check:{check.name}": check.status for check in cell.checks},
    }


def as_github_matrix(cells: Iterable[CellResult]) -> str:
    """Returns the cells as JSON for a workflow's `fromJSON`, on one line, as a step's output has to be."""
    return redact_name(json.dumps({"include": list(map(_job, cells))})) + "\n"


def _job(cell: CellResult) -> dict[str, str]:
    release, _, build = (axes.got(cell, "torch") or "").partition("+")
    measured = {"verdict": cell.verdict, "torch_release": release, "torch_build": build}
    measured |= {f"{axis}_release": axes.got(cell, axis) for axis in cell.axes if is_package(axis)}
    if "dockerfile" not in cell.axes:
        measured["pinned_image"] = cell.resolved.image_pinned
    return {"id": cell.id, **cell.axes, **{key: value for key, value in measured.items() if value}}
