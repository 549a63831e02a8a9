"""Writes the scripts that reproduce a sweep's findings into a report's folder."""

from pathlib import Path

from validator.disk import write_atomically
from validator.errors import ValidatorError
from validator.reports.scrub import printable
from validator.results import Report


def save(report: Report, folder: Path) -> None:
    found = {each.script_file: each for cell in report.cells for check in cell.checks for each in check.findings}
    for name, finding in found.items():
        if (folder / name).exists():  # Its name has the hash of its text, so only the user can have changed it.
            continue
        try:
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomically(folder / name, printable(finding).script)
        except OSError as error:
            raise ValidatorError(f"{folder / name}: cannot write the script: {error.strerror}") from None
