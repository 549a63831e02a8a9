"""Reads a log once, a block at a time, and keeps only what a diagnosis needs of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

from validator.diagnosis import logfacts, logs
from validator.diagnosis.causes import CAUSES
from validator.diagnosis.sieve import Sieve

_OVERLAP = 6000
"""So much of each block is read again with the next. No pattern matches a longer text."""
_LOOKAHEAD = 64
"""A match that ends this close to the end of a block may be undone by what follows."""
_BEFORE, _AFTER = 1200, 800


class Place(NamedTuple):
    """Where a pattern is first found, with the squeezed text there."""

    position: int
    before: str
    error: str
    after: str


@dataclass(frozen=True)
class Scan:
    places: dict[str, Place]
    excerpt: str
    """The cleaned blocks that are the first to state one of the facts, and the last block."""

    def first(self, patterns: tuple[str, ...]) -> Place | None:
        return min((self.places[pattern] for pattern in patterns if pattern in self.places), default=None)


def scan(parts: Iterable[str]) -> Scan:
    """`parts` are the log, cut anywhere."""
    places: dict[str, Place] = {}
    kept: list[str] = []
    untold, overlap, offset = set(logfacts.TELLTALES), "", 0
    for block, following in pairwise(chain(logs.blocks(parts), [None])):
        cleaned = f"{overlap}\n{logs.clean(block or '')}"
        squeezed = logs.squeeze(cleaned)
        is_last = following is None
        wanted = (_sign_patterns() - places.keys()) | (set() if is_last else untold)
        possible = set(_sieve().possible(wanted, squeezed))
        for pattern in possible & _sign_patterns():
            found = _compiled(pattern).search(squeezed)
            if found and (is_last or found.end() <= len(squeezed) - _LOOKAHEAD):
                start, end = found.span()
                before, after = squeezed[max(0, start - _BEFORE) : start], squeezed[end : end + _AFTER]
                places[pattern] = Place(offset + start, before, found[0], after)
        told = logfacts.told(possible & untold, cleaned, squeezed)
        untold -= told
        kept += [cleaned] if told or is_last else []
        overlap = cleaned[-_OVERLAP:]
        offset += len(squeezed) - len(logs.squeeze(overlap))
    return Scan(places, "\n".join(kept))


@cache
def _sign_patterns() -> frozenset[str]:
    signs = (sign for cause in CAUSES.values() for sign in cause.signs)
    return frozenset(pattern for sign in signs for pattern in (*sign.patterns, *sign.beside, *sign.without))


@cache
def _sieve() -> Sieve:
    return Sieve({*_sign_patterns(), *logfacts.TELLTALES})


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.VERBOSE)
