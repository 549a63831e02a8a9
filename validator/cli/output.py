"""Prints results to stdout, and messages and progress to stderr.

Colour is added last, so that no layout has to count escape codes, and nothing that is saved can hold one.
"""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from validator.model import Report
from validator.reports import files, formats
from validator.reports.formats.layout import wrap
from validator.reports.scrub import plain, redacted
from validator.util.errors import ValidatorError
from validator.util.redact import redact, redact_name
from validator.util.tasks import Progress

STEP_SUMMARY_BYTES = 1 << 20  # GitHub drops a larger summary altogether.
HEARTBEAT_SECONDS = 30

_GREEN, _YELLOW, _RED, _MAGENTA, _CYAN, _DIM = "32", "33", "1;31", "1;35", "36", "2"
_VERDICTS = {"pass": _GREEN, "limited": _YELLOW, "fail": _RED, "error": _MAGENTA, "unverified": _CYAN, "skip": _DIM}
_OTHERS = {"ok": _GREEN, "warning": _YELLOW, "problem": _RED, "regression": _RED, "improvement": _GREEN}
_VERDICT = "|".join(_VERDICTS)
_PLACES = re.compile(
    rf"""(?<=\ \ ) (?:{_VERDICT}) (?=$|\ [\ (\d]|,)      # a value in a table
      | (?<=\d\ ) (?:{_VERDICT}) (?=[,.;]|\ \(|$)          # a tally
      | (?<=:\ ) (?:{_VERDICT}) (?=$|\ \()                 # a cell that has finished
      | ^ (?:ok|warning|problem) (?=\ \ )                  # a line of doctor's
      | (?<=^\ {{4}}) (?:regression|improvement) (?=:)     # a change in a comparison
    """,
    re.VERBOSE | re.MULTILINE,
)


def painted(text: str, stream: TextIO | None) -> str:
    """Colours the verdicts in the text, if the stream wants that by the rules of no-color.org and force-color.org."""
    is_forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
    if os.environ.get("NO_COLOR") or not (is_forced or _is_terminal(stream)):
        return text
    return _PLACES.sub(lambda word: f"\x1b[{(_VERDICTS | _OTHERS)[word[0]]}m{word[0]}\x1b[0m", text)


def _is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")


def emit(text: str) -> None:
    """Writes text that is already redacted to stdout.

    A reader that has had enough, such as `head`, changes neither the work nor the exit code.
    """
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise ValidatorError(f"the results cannot be written to stdout: {error.strerror}") from None


def say(message: str) -> None:
    """Writes a message to stderr, without credentials."""
    _to_stderr(redact(plain(message)))


def _to_stderr(text: str) -> None:
    if sys.stderr.isatty():  # Anything else gets each line in one piece, for programs to search.
        text = "\n".join("\n".join(wrap(line, rest="  ")) for line in text.split("\n"))
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Points a broken stream at the null device.

    Python flushes the stream again as it exits, and would otherwise fail again.
    """
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def show(form: str, data: Any, lines: Iterable[str]) -> None:
    """Prints a command's result: the data for the format `json`, and else the lines."""
    if form == "json":
        emit(json.dumps(redacted(data), indent=1) + "\n")
    else:
        emit(painted(redact("".join(f"{line}\n" for line in lines)), sys.stdout))


def show_report(
    report: Report, form: str, logs: files.Logs | None = None, strict: bool = False, details: bool = False
) -> None:
    if form != "table" and hasattr(sys.stdout, "reconfigure"):  # A document is UTF-8 whatever the terminal is.
        sys.stdout.reconfigure(encoding="utf-8")
    text = formats.render(report, form, logs, strict, details)
    emit(painted(text, sys.stdout) if form == "table" else text)


def report_summary(report: Report, details: bool = False) -> None:
    """In a job of GitHub Actions, adds the report to its page."""
    step_summary(lambda room: formats.render(report, "markdown", details=details, max_bytes=room))


def step_summary(render: Callable[[int], str]) -> None:
    """In a job of GitHub Actions, adds to its page the Markdown that `render` makes for the bytes that are left.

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


class Lines:
    """Progress as plain lines on stderr."""

    def __init__(self) -> None:
        self._total = self._done = 0
        self._lock = threading.RLock()
        self._spoke = time.monotonic()

    def expect(self, total: int) -> None:
        self._total, self._done = total, 0

    def say(self, message: str) -> None:
        self._line(redact(plain(message)))

    def _line(self, line: str) -> None:
        with self._lock:
            self._spoke = time.monotonic()
            self._print(redact_name(plain(line)))

    def _print(self, line: str) -> None:
        _to_stderr(line)

    def stage(self, name: str, text: str, passing: bool) -> None:
        if not passing or time.monotonic() - self._spoke > HEARTBEAT_SECONDS:  # CI systems end a silent job.
            self._line(f"{name}: {text}")

    def finished(self, name: str, outcome: str) -> None:
        with self._lock:
            self._done += 1
            self._total = max(self._total, self._done)  # A job's GPU can outdate results that were to be kept.
            self._line(f"[{self._done}/{self._total}] {name}: {outcome}")


class Live(Lines):
    """Progress on a terminal, with a spinner for each task."""

    def __init__(self) -> None:
        from rich import console
        from rich import progress as bars

        super().__init__()
        columns = (
            bars.SpinnerColumn("line"),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.description}", markup=False),
        )
        self.bars = bars.Progress(*columns, console=console.Console(stderr=True), transient=True)
        self._rows: dict[str, bars.TaskID] = {}

    def _print(self, line: str) -> None:
        from rich.text import Text

        self.bars.console.print(Text.from_ansi(painted(line, sys.stderr)))

    def stage(self, name: str, text: str, passing: bool) -> None:
        with self._lock:
            if name not in self._rows:
                self._rows[name] = self.bars.add_task("", total=None)
            self.bars.update(self._rows[name], description=plain(f"{name}: {text}"))

    def finished(self, name: str, outcome: str) -> None:
        with self._lock:
            if name in self._rows:
                self.bars.remove_task(self._rows.pop(name))
            super().finished(name, outcome)


@contextmanager
def progress() -> Iterator[Progress]:
    """Shows progress while the block runs: live on a terminal, and as plain lines anywhere else."""
    if _is_terminal(sys.stderr) and not os.environ.get("CI"):
        live = Live()
        with live.bars:
            yield live
    else:
        yield Lines()
