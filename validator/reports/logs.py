"""Finds and reads the cells' logs."""

from collections.abc import Mapping
from pathlib import Path

from validator.model import CellResult, Report
from validator.reports.scrub import printable

Logs = Mapping[str, Path]
"""The log files, by the name in a record's `log`."""

MAX_BYTES_EACH = 64 << 10
MAX_BYTES_IN_ALL = 4 << 20  # Escaped, this still fits the 30 MB that GitLab allows a JUnit file.


def locate(report: Report, folder: Path | None) -> dict[str, Path]:
    """Returns the report's log files that lie inside the folder.

    A report from elsewhere must not pull other files into a page that gets published.
    """
    if not folder:
        return {}
    found: dict[str, Path] = {}
    for name in (cell.log for cell in report.cells if cell.log):
        try:
            path = (folder / name).resolve()
            if path.is_relative_to(folder.resolve()) and path.is_file():
                found[name] = path
        except (OSError, ValueError, RuntimeError):
            continue
    return found


def tail(logs: Logs, cell: CellResult) -> str:
    """Returns the end of the cell's log, or nothing if the log is gone."""
    if cell.log not in logs:
        return ""
    limit = min(MAX_BYTES_EACH, MAX_BYTES_IN_ALL // len(logs))
    try:
        with logs[str(cell.log)].open("rb") as file:
            skipped = file.seek(max(0, file.seek(0, 2) - limit))
            text = file.read(limit).decode(errors="replace")
    except OSError:
        return ""
    if skipped:  # A line cut in two could hold the second half of a login.
        text = f"[the start is left out; see {cell.log}]\n" + text.partition("\n" if "\n" in text[:-1] else " ")[2]
    return printable(text)
