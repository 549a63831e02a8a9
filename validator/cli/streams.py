"""Writes to stdout and stderr, either of which may be a closed pipe or a file on a full disk."""

import os
import sys
from typing import TextIO

from validator.util.errors import ValidatorError


def to_stdout(text: str) -> None:
    """Writes the text to stdout.

    A reader that has had enough, such as `head`, changes neither the work nor the exit code.
    """
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise ValidatorError(f"the results cannot be written to stdout: {error.strerror}") from None


def to_stderr(line: str) -> None:
    """Writes a line to stderr.

    A terminal gets it folded between words. Anything else gets it in one piece, for programs to search.
    """
    try:
        print(_folded(line) if sys.stderr.isatty() else line, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _folded(text: str) -> str:
    from validator.reports.formats.layout import wrap

    return "\n".join("\n".join(wrap(line, rest="  ")) for line in text.split("\n"))


def _discard(stream: TextIO) -> None:
    """Points a broken stream at the null device.

    Python flushes the stream again as it exits, and would otherwise fail again.
    """
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
