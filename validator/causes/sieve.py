"""Rules out, in one pass over a text, most of the patterns that cannot match it.

A pattern can match only where its plain parts occur. The long ones are all looked for at once, in pieces of eight
bytes: cut a text into such pieces at every fourth byte, and any eleven bytes of it contain a whole piece.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, Iterator, Tuple

Need = Tuple[str, ...]
"""At least one of these is in every match."""

_PIECE, _STEP = 8, 4
_LONG = _PIECE + _STEP - 1
_DIGITS_TO_SPACES = bytes.maketrans(b"0123456789", b" " * 10)
_TOKEN = re.compile(
    r"""(?P<atom> \\x.. | \\. | \[ (?:\\.|[^]\\])+ \] | \( (?:\?<?[:!=])? | \S )
        \s* (?P<repeat> [?*+] | \{[\d,]+\} )? \??""",
    re.VERBOSE,
)


class Sieve:
    """A quick filter for the patterns that cannot match a text, which has had its white space removed."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._needs = {pattern: needs(pattern) for pattern in patterns}
        words = {word for found in self._needs.values() for need in found for word in need}
        self._stems = {word: max(_without_numbers(word), key=len, default=b"") for word in words}
        pieces_by_word = {word: _pieces_of(stem) for word, stem in self._stems.items()}
        self._pieces = {word: pieces for word, pieces in pieces_by_word.items() if pieces}
        self._wanted = frozenset(piece for pieces in self._pieces.values() for piece in pieces)

    def possible(self, patterns: Iterable[str], text: str) -> list[str]:
        """Returns those of `patterns` that may match somewhere in the text."""
        data = b" ".join(set(_without_numbers(text)))  # Most of a log is the same words around other numbers.
        present = self._wanted.intersection(_cut(data)) | self._wanted.intersection(_cut(data[_STEP:]))

        @lru_cache(None)
        def occurs(word: str) -> bool:
            if word in self._pieces and present.isdisjoint(self._pieces[word]):
                return False
            return self._stems[word] in data and word in text

        @lru_cache(None)
        def is_met(need: Need) -> bool:
            return any(map(occurs, need))

        return [pattern for pattern in patterns if all(map(is_met, self._needs[pattern]))]


def _without_numbers(text: str) -> list[bytes]:
    return text.encode("utf-8", "replace").translate(_DIGITS_TO_SPACES).split()


def _cut(data: bytes) -> memoryview[int]:
    return memoryview(data)[: len(data) - len(data) % _PIECE].cast("Q")


def _pieces_of(word: bytes) -> tuple[int, ...]:
    """Returns pieces of a word, one of which is a piece of any text that holds the word. A short word has none."""
    end = word[-_LONG:]
    return tuple(_cut(end[start:])[0] for start in range(_STEP)) if len(end) == _LONG else ()


def needs(pattern: str) -> list[Need]:
    """Returns what every match must contain, beginning with what is quickest to rule out."""
    found, _ = _group(_TOKEN.finditer(pattern))
    return sorted(found, key=lambda need: (sum(len(word) < _LONG for word in need), -_shortest(need)))


def _shortest(need: Need) -> int:
    return min(map(len, need))


def _group(tokens: Iterator[re.Match[str]]) -> tuple[list[Need], str | None]:
    """Reads up to the closing bracket. Gives the group's needs, and how often it is repeated."""
    branches: list[list[Need]] = [[]]
    word, repeat = "", None
    for token in tokens:
        atom, repeat = token["atom"], token["repeat"]
        if not repeat and (plain := re.fullmatch(r"([^.^$|()])|\\(\W)", atom)):
            word += plain[1] or plain[2]
            continue
        if word:
            branches[-1].append((word,))
        word = ""
        if atom == ")":
            break
        if atom == "|":
            branches.append([])
        elif atom.startswith("("):
            inner, repeat = _group(tokens)
            if atom in ("(", "(?:") and repeat in (None, "+"):
                branches[-1] += inner
    if word:
        branches[-1].append((word,))
    if not all(branches):
        return [], repeat
    if len(branches) == 1:
        return branches[0], repeat
    return [tuple(word for branch in branches for word in max(branch, key=_shortest))], repeat
