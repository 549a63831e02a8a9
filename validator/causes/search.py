"""Finds the causes that a log shows, and ranks them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Iterable, Mapping, NamedTuple

from . import CAUSES, messages
from .cleaning import blocks, clean, squeeze
from .model import Cause, Certainty, Sign
from .sieve import Sieve

_OVERLAP = 6000
"""So much of each block is read again with the next. No pattern matches a longer text."""
_LOOKAHEAD = 64
"""A match that ends this close to the end of a block may be undone by what follows."""
_BEFORE, _AFTER = 1200, 800
_SIGNS = [sign for cause in CAUSES.values() for sign in cause.signs]
_PATTERNS = frozenset(messages.ASSERTION).union(*((*sign.patterns, *sign.beside, *sign.without) for sign in _SIGNS))


class Place(NamedTuple):
    """Where a pattern is first found, with the squeezed text there."""

    position: int
    before: str
    error: str
    after: str


class Hit(NamedTuple):
    """A sign of a cause, where it was found, and how surely it points to the cause."""

    cause: Cause
    sign: Sign
    place: Place
    certainty: Certainty

    @property
    def is_guess(self) -> bool:
        return self.certainty == Certainty.POSSIBLE


@dataclass
class Scan:
    """What one reading of a log found, by pattern."""

    places: dict[str, Place] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)

    def first(self, patterns: tuple[str, ...]) -> Place | None:
        """Returns the earliest place at which any of these patterns was found."""
        return min((self.places[pattern] for pattern in patterns if pattern in self.places), default=None)


def scan(parts: Iterable[str], questions: frozenset[str] = frozenset()) -> Scan:
    """Reads a log once, and returns where each sign's patterns first match. `parts` are the log, cut anywhere.

    Each of `questions` is a pattern whose first group is wanted as a value. One that has a space in it is matched
    against the log with single spaces, where a value keeps its case and does not run into the next word.
    """
    found = Scan()
    overlap, offset = "", 0
    remaining = blocks(parts)
    block = next(remaining, None)
    while block is not None:
        cleaned = f"{overlap}\n{clean(block)}"
        block = next(remaining, None)
        margin = 0 if block is None else _LOOKAHEAD
        squeezed = squeeze(cleaned)
        wanted = (_PATTERNS - found.places.keys()) | (questions - found.values.keys())
        possible = set(_sieve(questions).possible(wanted, squeezed))
        for pattern in possible & _PATTERNS:
            match = _first_match(pattern, squeezed)
            if match and match.end() <= len(squeezed) - margin:
                start, end = match.span()
                before, after = squeezed[max(0, start - _BEFORE) : start], squeezed[end : end + _AFTER]
                found.places[pattern] = Place(offset + start, before, match[0], after)
        spaced = " ".join(cleaned.split()) if possible & questions else ""
        for pattern in possible & questions:
            text = spaced if " " in pattern else squeezed
            match = _compiled(pattern, re.IGNORECASE).search(text)
            if match and match.end() <= len(text) - margin:
                found.values[pattern] = match[1]
        overlap = cleaned[-_OVERLAP:]
        offset += len(squeezed) - len(squeeze(overlap))
    return found


def _first_match(pattern: str, text: str) -> re.Match[str] | None:
    """Searches for a sign's pattern. An error's own words are tried alone first, which is far quicker."""
    _, within_an_error, words = pattern.partition(messages.WITHIN_AN_ERROR)
    if within_an_error and not _compiled(words, re.VERBOSE).search(text):
        return None
    return _compiled(pattern, re.VERBOSE).search(text)


@lru_cache(None)
def _sieve(questions: frozenset[str]) -> Sieve:
    return Sieve(_PATTERNS | questions)


_compiled = lru_cache(None)(re.compile)  # `re` itself keeps fewer patterns than the table has.


def ranked(found: Scan, by_versions: Mapping[str, Certainty]) -> list[Hit]:
    """Returns the hits that are worth telling, the root first.

    `by_versions` has the causes and claims that the known versions speak for or against. After a kernel's assertion,
    only text that points to a cause by itself counts.
    """
    best_hits = (_best_hit(cause, found, by_versions) for cause in CAUSES.values())
    hits = [hit for hit in best_hits if hit]
    if found.first(messages.ASSERTION):
        hits = [hit for hit in hits if hit.sign.certainty >= Certainty.LIKELY]
    roots = [hit for hit in hits if not hit.is_guess]
    faults = [hit for hit in roots if hit.cause.blame != "nobody"]

    def is_worth_telling(hit: Hit) -> bool:
        if not hit.is_guess:
            return not any(hit.cause.id in root.cause.explains and root.certainty >= hit.certainty for root in roots)
        # A guess stays as another reading of text that only probably means something else, or for want of better.
        return not faults or (
            all(fault.certainty < Certainty.CERTAIN for fault in faults)
            and any(fault.place.position == hit.place.position for fault in faults)
        )

    def rank(hit: Hit) -> tuple[bool, int, bool, bool, int]:
        return hit.cause.blame == "nobody", -hit.certainty, hit.sign.warning, hit.cause.catch_all, hit.place.position

    return sorted(filter(is_worth_telling, hits), key=rank)


def _best_hit(cause: Cause, found: Scan, by_versions: Mapping[str, Certainty]) -> Hit | None:
    hits = []
    for sign in cause.signs:
        place = found.first(sign.patterns)
        if not place or found.first(sign.without) or (sign.beside and not found.first(sign.beside)):
            continue
        certainty = sign.certainty
        if certainty < Certainty.CERTAIN:
            certainty = by_versions.get(sign.claim or cause.id, certainty)
        if certainty:
            hits.append(Hit(cause, sign, place, certainty))
    return max(hits, key=_strength, default=None)


def _strength(hit: Hit) -> tuple[int, int, bool, bool, int]:
    return hit.certainty, hit.sign.certainty, not hit.sign.warning, bool(hit.sign.fix), -hit.place.position
