"""What a check prints, and how its process ended."""

from __future__ import annotations

import collections
import signal

from . import protocol

LOG_BYTES_PER_CHECK = 1 << 18
TAIL_LINES = 60


class Output:
    """What one check prints: its start goes to the log, and its end is kept for diagnosis."""

    def __init__(self, label: str) -> None:
        self._label, self._room = label, LOG_BYTES_PER_CHECK
        self._tail: collections.deque[str] = collections.deque(maxlen=TAIL_LINES)

    def add(self, line: str) -> None:
        line = line[:2000]
        self._tail.append(line)
        if self._room > 0:
            self._room -= len(line) + len(self._label) + 4
            protocol.write(f"[{self._label}] {line}" + ("\n[the rest is left out]" if self._room <= 0 else ""))

    def tail(self) -> str:
        return "\n".join(self._tail)[-12000:]


def describe_exit(code: int) -> str:
    names = {int(number): number.name for number in signal.Signals}
    return (
        f"the process was killed by {names.get(-code, -code)}" if code < 0 else f"the process exited with status {code}"
    )
