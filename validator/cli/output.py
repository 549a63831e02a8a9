"""Prints, colours and saves what the commands have to show, and adds it to GitHub's step summary.

Results go to stdout, and everything else to stderr. Colour is added last, so that no layout has to count escape codes,
and nothing that is saved can hold one.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from validator.cli import streams
from validator.model import Report
from validator.reports import files, formats, output_folder
from validator.reports.formats import markdown
from validator.reports.scrub import plain, printable, redacted
from validator.util.disk import write_atomically
from validator.util.errors import ValidatorError
from validator.util.redact import redact

if TYPE_CHECKING:
    from validator.reports.diff import Diff

_GREEN, _YELLOW, _RED, _MAGENTA, _CYAN, _DIM = "32", "33", "1;31", "1;35", "36", "2"
_VERDICTS = {"pass": _GREEN, "limited": _YELLOW, "fail": _RED, "error": _MAGENTA, "unverified": _CYAN, "skip": _DIM}
_OTHERS = {"ok": _GREEN, "warning": _YELLOW, "problem": _RED, "regression": _RED, "improvement": _GREEN}
_VERDICT = "|".join(_VERDICTS)
_PLACES = re.compile(
    rf"""(?<=\ \ ) (?:{_VERDICT}) (?=$|\ \ |\ \()          # a value in a table
      | (?<=\d\ ) (?:{_VERDICT}) (?=[,.;]|\ \(|$)          # a tally
      | (?<=:\ ) (?:{_VERDICT}) (?=$|\ \()                 # a cell that has finished
      | ^ (?:ok|warning|problem) (?=\ \ )                  # a line of doctor's
      | (?<=^\ {{4}}) (?:regression|improvement) (?=:)     # a change in a comparison
    """,
    re.VERBOSE | re.MULTILINE,
)


def is_wanted(stream: TextIO | None) -> bool:
    """Tells whether the stream should get colour, by the rules of no-color.org and force-color.org."""
    if os.environ.get("NO_COLOR"):
        return False
    forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
    return forced or bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")


def painted(text: str, stream: TextIO | None) -> str:
    if not is_wanted(stream):
        return text
    return _PLACES.sub(lambda word: f"\x1b[{(_VERDICTS | _OTHERS)[word[0]]}m{word[0]}\x1b[0m", text)


STEP_SUMMARY_BYTES = 1 << 20  # GitHub drops a larger summary altogether.


def write(text: str) -> None:
    """Redacts, colours and prints text that people read, as opposed to a document."""
    emit(painted(redact(text), sys.stdout))


def emit(text: str) -> None:
    """Prints text as it is. It is for text that was redacted before it was marked up."""
    streams.to_stdout(text)


def say(message: str) -> None:
    streams.to_stderr(redact(plain(message)))


def show(form: str, data: Any, lines: Iterable[str]) -> None:
    if form == "json":
        emit(json.dumps(redacted(data), indent=1) + "\n")
    else:
        write("".join(f"{line}\n" for line in lines))


def show_report(report: Report, form: str, folder: Path | None = None, strict: bool = False) -> None:
    """Prints the report in the given format. `folder` is where the report's logs are."""
    show_with_logs(report, form, files.logs_of(report, folder), strict)


def show_with_logs(report: Report, form: str, log_files: files.Logs, strict: bool = False) -> None:
    if form != "table" and hasattr(sys.stdout, "reconfigure"):  # A document is UTF-8 whatever the terminal is.
        sys.stdout.reconfigure(encoding="utf-8")
    text = formats.render(report, form, log_files, strict)
    emit(painted(text, sys.stdout) if form == "table" else text)


def save_reports(report: Report, folder: Path, forms: Iterable[str], strict: bool = False) -> None:
    """Writes report.md, .csv, .xml or .html into the folder that holds the report's logs, with its scripts."""
    log_files = files.logs_of(report, folder)
    output_folder.save(report, folder)
    for form in forms:
        path = folder / formats.FILE_NAMES[form]
        output_folder.refuse_to_replace(folder, [path.name])  # It may have appeared during the run.
        try:
            if form == "json":
                files.save(report, path)
            else:
                write_atomically(path, formats.render(report, form, log_files, strict))
        except OSError as error:
            raise ValidatorError(f"{path}: cannot write the report: {error.strerror}") from None


def step_summary(report: Report) -> None:
    """Adds the report to the job's page, if this is a job of GitHub Actions."""
    _add_to_summary(lambda room: markdown.render(printable(report), room))


def diff_summary(found: "Diff") -> None:
    """Adds the comparison to the job's page, if this is a job of GitHub Actions."""
    from validator.reports import diff

    _add_to_summary(lambda _: diff.render_markdown(found))


def _add_to_summary(render: Callable[[int], str]) -> None:
    """Appends to GitHub's step summary what `render` makes, given the number of bytes that are left.

    A summary that cannot be written never changes a command's result.
    """
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return
    try:
        with open(path, "ab") as file:
            room = STEP_SUMMARY_BYTES - os.fstat(file.fileno()).st_size
            data = f"\n{render(room - 1)}".encode()
            if len(data) <= room:
                file.write(data)
            else:
                say("warning: the step summary is full, so nothing was added to it")
    except OSError as error:
        say(f"warning: cannot write the step summary to {path}: {error.strerror}")
