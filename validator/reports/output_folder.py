"""The folder that a run writes to.

One run owns it at a time, an earlier run's report never stands for a later one, and no file is replaced or removed
unless validator wrote it.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from validator.model import Report
from validator.reports import files, formats
from validator.reports.scrub import printable
from validator.util.disk import lock, write_atomically
from validator.util.errors import UsageError, ValidatorError
from validator.util.wording import brief

# How each kind of file begins, in every release so far. The files themselves are asked, because another tool may have
# written over one of them since the last run.
_BEGINNINGS = {
    ".json": rb'\s*\{\s*"schema": ?\d+,\s*"tool": ?"validator ',
    ".md": rb"## (What works|Cells|CUDA, cuDNN and torch|Where it can run)\r?\n\r?\n\*\*",
    ".csv": rb'"id","host","gpu","driver","arch",|"target","kind","arch","digest","generation",',
    ".xml": rb'<\?xml [^>]*>\s*<testsuites name="validator" ',
    ".html": rb'(?s)\s*<!doctype html>.*"Content-Security-Policy".*<title>validator: ',
    ".log": rb"cell .+, \w+ backend, \w+ suite\r?\n|== (building on|pulling) "
    rb"|verdict: (pass|limited|fail|skip|error|unverified)\b",
}


def is_foreign(path: Path) -> bool:
    """Tells whether writing to the path would destroy something that validator did not write."""
    if not path.is_file():
        return os.path.lexists(path)
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return True
    beginning = _BEGINNINGS.get(path.suffix)
    if (not start and not path.is_symlink()) or (beginning and re.match(beginning, start)):
        return False
    if path.suffix == ".json":  # A formatter may have put a report's keys into another order.
        with suppress(UsageError):
            report = files.load(path)
            return not ("tool" in report.model_fields_set and report.tool.startswith("validator "))
    return True


def refuse_to_replace(folder: Path, names: Iterable[str]) -> None:
    """Raises UsageError if the folder has a file of one of these names that validator did not write."""
    if foreign := [str(folder / name) for name in names if is_foreign(folder / name)]:
        raise UsageError(
            f"validator did not write {brief(foreign)}, and will not replace what it did not write; "
            "name another folder with --out"
        )


@contextmanager
def owned(folder: Path | None, names: Iterable[str] = ()) -> Iterator[None]:
    """Keeps other runs out of the folder. `names` are the files that will be written there besides the report."""
    if folder:
        refuse_to_replace(folder, [files.NAME, files.SET_ASIDE, *names])
    with ExitStack() as stack:
        try:
            if folder:
                (folder / files.OUTPUT_LOCK).parent.mkdir(parents=True, exist_ok=True)
                if not lock(stack.enter_context((folder / files.OUTPUT_LOCK).open("a")), exclusive=True):
                    raise UsageError(f"another run is writing to {folder}; wait for it, or give this one its own --out")
        except OSError as error:
            # A full disk costs the report and not the table, and some network file systems have no locks.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise UsageError(f"--out {folder}: cannot write there: {error.strerror}") from None
        yield


def remove_renderings(folder: Path) -> None:
    """Removes the other formats of an earlier report, which would otherwise be taken for the next one's."""
    if (folder / files.NAME).exists():
        for form in formats.FILE_NAMES.keys() - {"json", "table"}:
            path = folder / formats.FILE_NAMES[form]
            if not is_foreign(path):
                with suppress(OSError):
                    path.unlink()


def set_aside(folder: Path) -> None:
    """Renames the earlier report, for when it cannot be replaced. Renaming needs no free space."""
    with suppress(OSError):
        (folder / files.NAME).replace(folder / files.SET_ASIDE)


def mark_as_outdated(folder: Path, reason: str) -> None:
    """Marks the folder's report as outdated, for a run that ends before it has results.

    The earlier results are kept, but no longer open a gate.
    """
    try:
        earlier = files.load(folder)
    except UsageError:
        return
    remove_renderings(folder)
    try:
        files.save(earlier.model_copy(update={"unconfirmed": [reason]}), folder / files.NAME)
    except OSError:
        set_aside(folder)


def save(report: Report, folder: Path, forms: Iterable[str] = (), strict: bool = False, details: bool = False) -> None:
    """Writes the scripts of the report's findings, and the report in these formats, beside the report's logs."""
    _save_scripts(report, folder)
    for form in forms:
        path = folder / formats.FILE_NAMES[form]
        refuse_to_replace(folder, [path.name])  # It may have appeared during the run.
        try:
            if form == "json":
                files.save(report, path)
            else:
                write_atomically(path, formats.render(report, form, files.logs_of(report, folder), strict, details))
        except OSError as error:
            raise ValidatorError(f"{path}: cannot write the report: {error.strerror}") from None


def export(report: Report, logs: files.Logs, folder: Path, strict: bool, details: bool, is_its_own: bool) -> None:
    """Writes the report in every format, and copies its logs, so that the folder stands alone.

    If that fails, the folder's report is set aside, unless it `is_its_own`: the one that is being exported.
    """
    forms = [form for form in formats.FILE_NAMES if form != "table"]
    targets = {name: (folder / name).resolve() for name in logs}
    to_copy = [name for name, path in targets.items() if path != logs[name] and path.is_relative_to(folder.resolve())]
    with owned(folder, [*(formats.FILE_NAMES[form] for form in forms), *to_copy]):
        try:
            _copy_logs({name: logs[name] for name in to_copy}, folder)
            save(report, folder, forms, strict, details)
        except ValidatorError:
            if not is_its_own:  # What is there now is an earlier merge, or a part of this one.
                remove_renderings(folder)
                set_aside(folder)
            raise


def _copy_logs(logs: files.Logs, folder: Path) -> None:
    try:
        for name, source in logs.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
    except OSError as error:
        raise UsageError(f"--out {folder}: cannot write there: {error.strerror}") from None


def _save_scripts(report: Report, folder: Path) -> None:
    found = {each.script_file: each for cell in report.cells for check in cell.checks for each in check.findings}
    for name, finding in found.items():
        if (folder / name).exists():  # Its name has the hash of its text, so only the user can have changed it.
            continue
        try:
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomically(folder / name, printable(finding).script)
        except OSError as error:
            raise ValidatorError(f"{folder / name}: cannot write the script: {error.strerror}") from None
