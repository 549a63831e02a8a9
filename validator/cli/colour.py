"""Colours the verdicts in text that is on its way to a terminal.

It is done last, so that no layout has to count escape codes, and nothing that is saved can hold one.
"""

import os
import re
from typing import TextIO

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
    """As no-color.org and force-color.org lay down."""
    if os.environ.get("NO_COLOR"):
        return False
    forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
    return forced or bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")


def painted(text: str, stream: TextIO | None) -> str:
    if not is_wanted(stream):
        return text
    return _PLACES.sub(lambda word: f"\x1b[{(_VERDICTS | _OTHERS)[word[0]]}m{word[0]}\x1b[0m", text)
