"""Makes a report's text fit to publish. This comes before rendering: afterwards it could cut through the markup."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from validator.util.redact import redact, redact_name

T = TypeVar("T")

# Terminal escapes, control characters, marks that reorder text, and what XML forbids.
_INVISIBLE = re.compile(
    r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)
# The fields that programs read: ids, versions, verdicts and addresses, with all that is below them. No check's output
# reaches them. `regressions` and `uncompared` start with an id, and their free text was redacted as they were made.
_STRUCTURE = frozenset(
    {
        *("tool", "started", "command", "settings", "targets", "shards", "scopes", "scope", "hosts", "host", "gpu"),
        *("id", "name", "backend", "suite", "verdict", "prediction", "expectation", "required", "features", "feature"),
        *("script", "example", "results", "needs", "workarounds", "known_defect", "shape", "throttled_by"),
        *("requested", "resolved", "loaded", "inputs", "log", "differs_from", "regressions", "uncompared"),
        *("status", "ended", "cause", "blame", "kind", "package", "version", "verified", "built_for", "ignore"),
        *("fleet", "binaries", "audits", "regressed", "known_defects"),
    }
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """Returns the text without what would move a terminal's cursor or colour it."""
    return _INVISIBLE.sub("", text)


def redacted(value: T) -> T:
    """Returns the value without credentials, and such that UTF-8 can encode it.

    `value` stays as it is, and shares its clean parts with the result.
    """
    return cast(T, _Scrubber(lambda text: text).each_text(value))


def printable(value: T) -> T:
    """Returns what `redacted` does, and without control characters too."""
    return cast(T, _Scrubber(plain).each_text(value))


class _Scrubber:
    def __init__(self, prepare: Callable[[str], str]) -> None:
        self._free_text = functools.cache(lambda text: redact(_SURROGATE.sub("\ufffd", prepare(text))))
        self._name = functools.cache(lambda text: redact_name(_SURROGATE.sub("\ufffd", prepare(text))))

    def each_text(self, value: Any, structure: bool = False) -> Any:
        """Returns the value with each text in it scrubbed.

        What needs no change is given back as it is, so a large report is not held twice.
        """
        if isinstance(value, str):
            text = self._name(value) if structure else self._free_text(value)
            return value if text == value else text
        if isinstance(value, dict):
            keys = [*value]
            new_keys, changed = self.each_text(keys, True), self._fields(value, structure)
            if new_keys is keys and not changed:
                return value
            return dict(zip(new_keys, (value | changed).values(), strict=True))
        if isinstance(value, list | tuple):
            new_items = [self.each_text(item, structure) for item in value]
            return value if all(map(operator.is_, new_items, value)) else new_items
        if isinstance(value, BaseModel):
            changed = self._fields(vars(value) | (value.model_extra or {}), structure)
            return value.model_copy(update=changed) if changed else value
        return value

    def _fields(self, fields: dict[Any, Any], structure: bool) -> dict[Any, Any]:
        """Returns the new values of the fields that scrubbing changes."""
        changed = {}
        for name, field in fields.items():
            if field and not isinstance(field, (int, float)):
                new = self.each_text(field, structure or name in _STRUCTURE)
                if new is not field:
                    changed[name] = new
        return changed
