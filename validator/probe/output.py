"""What a check prints, and how its process ended."""

from __future__ import annotations

import collections
import re
import signal

from . import protocol

LOG_BYTES_PER_CHECK = 1 << 18
TAIL_LINES = 60


class Output:
    """The output of one check. Its start goes to the log, and its end is kept for diagnosis."""

    def __init__(self, label: str) -> None:
        self._label, self._room = label, LOG_BYTES_PER_CHECK
        self._tail: collections.deque[str] = collections.deque(maxlen=TAIL_LINES)

    def add(self, line: str) -> None:
        line = shortened(line, 2000)
        self._tail.append(line)
        if self._room > 0:
            self._room -= len(line) + len(self._label) + 4
            protocol.write(f"[{self._label}] {line}" + ("\n[the rest is left out]" if self._room <= 0 else ""))

    def tail(self) -> str:
        return shortened("\n".join(self._tail)[::-1], 12000)[::-1]


def shortened(text: str, most: int) -> str:
    """Returns the text, cut to at most `most` characters.

    It cuts between words if there are several, since a part of a secret would no longer be recognised and hidden.
    """
    if len(text) <= most:
        return text
    words = re.match(r"(?s)(.+)[\s'\",]", text[: most + 1])
    return words[1] if words else text[:most]


def describe_exit(code: int) -> str:
    names = {int(number): number.name for number in signal.Signals}
    return (
        f"the process was killed by {names.get(-code, -code)}" if code < 0 else f"the process exited with status {code}"
    )
