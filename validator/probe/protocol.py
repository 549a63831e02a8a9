"""Events as prefixed JSON lines, which survive banners, warnings and a crash half way."""

from __future__ import annotations

import json
import sys
import threading
from dataclasses import asdict
from typing import get_args

from .events import Device, Event, PytestCase, PytestCases, Survey

_KINDS = {kind.__name__.lower(): kind for kind in get_args(Event)}
_lock = threading.Lock()


def prefix(token: str) -> str:
    """Returns the text that marks an event in a line.

    The token is new for each probe, so that no stray output can pass for an event.
    """
    return f"@@validator:{token} "


def line_of(token: str, event: Event) -> str:
    return prefix(token) + json.dumps({"event": type(event).__name__.lower(), **asdict(event)}, default=str)


def emit(token: str, event: Event) -> None:
    write(line_of(token, event))


def write(line: str) -> None:
    with _lock:
        sys.stdout.buffer.write(line.encode("utf-8", "replace") + b"\n")
        sys.stdout.flush()


def split(token: str, line: str) -> tuple[str, Event | None]:
    """Splits a line into its plain text and its event, if it has one.

    An event may follow text that was printed without a newline.
    """
    text, found, payload = line.partition(prefix(token))
    if found:
        try:
            return text, _parse(payload)
        except (ValueError, TypeError, KeyError):
            pass
    return line, None


def _parse(payload: str) -> Event:
    fields = dict(json.loads(payload))
    kind = _KINDS[fields.pop("event")]
    if kind is Survey:
        fields["gpus"] = tuple(Device(**gpu) for gpu in fields["gpus"])
    if kind is PytestCases:
        fields["cases"] = tuple(PytestCase(**case) for case in fields["cases"])
    event: Event = kind(**fields)
    return event
