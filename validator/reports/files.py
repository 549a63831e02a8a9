"""Reports on disk."""

import json
from pathlib import Path

from pydantic import ValidationError

from validator.model import Report
from validator.reports.scrub import redacted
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
