"""Rules out, quickly, most of the patterns that cannot match a text.

A pattern can match only where its plain words occur, and looking for a word is far quicker than running a pattern.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, Iterator, Tuple

Need = Tuple[str, ...]
"""At least one of these is in every match."""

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
        self._longest_parts = {word: max(_between_numbers(word), key=len, default=b"") for word in words}

    def possible(self, patterns: Iterable[str], text: str) -> list[str]:
        """Returns those of `patterns` that may match somewhere in the text."""
        # Most of a log is the same words around other numbers, so its distinct parts are far shorter than it is.
        distinct = b" ".join(set(_between_numbers(text)))

        @lru_cache(None)
        def occurs(word: str) -> bool:
            return self._longest_parts[word] in distinct and word in text

        return [pattern for pattern in patterns if all(any(map(occurs, need)) for need in self._needs[pattern])]


def _between_numbers(text: str) -> list[bytes]:
    return text.encode("utf-8", "replace").translate(_DIGITS_TO_SPACES).split()


def needs(pattern: str) -> list[Need]:
    """Returns what every match must contain, beginning with what is quickest to rule out."""
    found, _ = _group(_TOKEN.finditer(pattern))
    return sorted(found, key=lambda need: (len(need), -_shortest(need)))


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
