"""Makes a report's text fit to publish. This comes before rendering: afterwards it could cut through the markup."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from validator.redact import redact

T = TypeVar("T")

# Terminal escapes, control characters, marks that reorder text, and what XML forbids.
_INVISIBLE = re.compile(
    r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """Without what would move a terminal's cursor or colour it."""
    return _INVISIBLE.sub("", text)


def redacted(value: T) -> T:
    """A copy without credentials, which UTF-8 can encode."""
    return cast(T, _each_text(value, functools.cache(_redact)))


def printable(value: T) -> T:
    """A copy without credentials or control characters."""
    return cast(T, _each_text(value, functools.cache(lambda text: _redact(plain(text)))))


def _redact(text: str) -> str:
    return redact(_SURROGATE.sub("\ufffd", text))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_each_text(key, change): _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    if isinstance(value, BaseModel):
        fields = (vars(value) | (value.model_extra or {})).items()
        texts = {name: field for name, field in fields if field is not None and not isinstance(field, (int, float))}
        return value.model_copy(update={name: _each_text(field, change) for name, field in texts.items()})
    return value
