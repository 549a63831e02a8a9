"""Events as prefixed JSON lines, which survive banners, warnings and a crash half way."""

from __future__ import annotations

import json
import sys
import threading
from typing import Any

NEEDS_A_GPU = "needs a GPU"

_lock = threading.Lock()


def prefix(token: str) -> str:
    """The token is new for each probe, so that no stray output can pass for an event."""
    return f"@@validator:{token} "


def emit(token: str, event: str, **fields: Any) -> None:
    write(prefix(token) + json.dumps({"event": event, **fields}, default=str))


def write(line: str) -> None:
    with _lock:
        sys.stdout.buffer.write(line.encode("utf-8", "replace") + b"\n")
        sys.stdout.flush()


def split(token: str, line: str) -> tuple[str, dict[str, Any] | None]:
    """A line's plain text and its event. An event may follow text that was printed without a newline."""
    text, found, payload = line.partition(prefix(token))
    if found:
        try:
            return text, dict(json.loads(payload))
        except (ValueError, TypeError):
            pass
    return line, None
