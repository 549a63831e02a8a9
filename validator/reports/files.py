"""Reports on disk: report.json, its schema, and the logs beside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from validator.model import CellResult, Report
from validator.reports.scrub import printable, redacted
from validator.util.disk import write_atomically
from validator.util.errors import UsageError

NAME = "report.json"
SET_ASIDE = "report.previous.json"
"""Where an earlier report goes when a run cannot write its own."""
OUTPUT_LOCK = "logs/.lock"
"""The run that owns a folder holds a lock on this file in it."""
MAX_BYTES = 512 << 20


def save(report: Report, path: Path) -> None:
    write_atomically(path, redacted(report).json_parts())


def folder_of(path: Path) -> Path:
    """Returns the folder that the log names in the report at `path` are relative to."""
    return path if path.is_dir() else path.parent


def is_in(path: Path, folder: Path) -> bool:
    """Tells whether the report at `path` is the one that a run into `folder` replaces."""
    return path.resolve() in (folder.resolve(), (folder / NAME).resolve())


def load(path: Path) -> Report:
    """Reads a report. `path` is its file, or the folder that a run wrote."""
    path = path / NAME if path.is_dir() else path
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path}: a report may have at most {MAX_BYTES >> 20} MB")
        data = json.loads(path.read_bytes())
    except OSError as error:
        aside = path.with_name(SET_ASIDE)
        hint = f". The last run could not save one, and the one before it is now {aside}" if aside.is_file() else ""
        raise UsageError(f"{path}: cannot read the report: {error.strerror}{hint}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not JSON ({error}); give the {NAME} that `validator run` wrote") from None
    if not isinstance(data, dict) or "schema" not in data or "cells" not in data:
        raise UsageError(f"{path}: not a report; give the {NAME} that `validator run` wrote")
    if data["schema"] != 1:
        raise UsageError(f"{path}: this report has schema {data['schema']!r}; upgrade validator to read it")
    try:
        return Report.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path}: a damaged report: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def schema() -> dict[str, Any]:
    """Returns the JSON Schema of report.json, which is made from the model."""
    generated = Report.model_json_schema(by_alias=True)
    del generated["properties"]["tool"]["default"]  # It changes with every release.
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **generated,
        "title": "validator report",
        "required": ["schema", "cells"],
    }


Logs = Mapping[str, Path]
"""The log files, by the name in a record's `log`."""

MAX_LOG_BYTES = 64 << 10
MAX_BYTES_OF_ALL_LOGS = 4 << 20  # Escaped, this still fits the 30 MB that GitLab allows a JUnit file.


def logs_of(report: Report, folder: Path | None) -> dict[str, Path]:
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


def log_tail(logs: Logs, cell: CellResult) -> str:
    """Returns the end of the cell's log, or nothing if the log is gone."""
    if cell.log not in logs:
        return ""
    limit = min(MAX_LOG_BYTES, MAX_BYTES_OF_ALL_LOGS // len(logs))
    try:
        with logs[str(cell.log)].open("rb") as file:
            skipped = file.seek(max(0, file.seek(0, 2) - limit))
            text = file.read(limit).decode(errors="replace")
    except OSError:
        return ""
    if skipped:  # A line cut in two could hold the second half of a login.
        text = f"[the start is left out; see {cell.log}]\n" + text.partition("\n" if "\n" in text[:-1] else " ")[2]
    return printable(text)
