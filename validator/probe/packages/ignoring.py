"""The matrix's `ignore:` key."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Iterable

from ...binaries.names import normalise


def is_ignored(patterns: Iterable[str], distribution: str | None = None, path: str | None = None) -> bool:
    """Tells whether one of the patterns names this distribution or this path.

    A pattern is a glob. It names a distribution, a file's name, or a whole or trailing part of a path. A pattern that
    names a folder covers everything below it.
    """
    for pattern in patterns:
        if distribution and fnmatchcase(distribution, normalise(pattern)):
            return True
        folders = "/" in pattern
        glob = pattern.rstrip("/") if pattern.startswith("/") else f"*/{pattern.rstrip('/')}"
        if path and (fnmatchcase(path, glob) or (folders and fnmatchcase(path, f"{glob}/*"))):
            return True
    return False
