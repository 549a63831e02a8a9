"""What became of one package. The probe reports it as the facts of the package's check."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Iterable, Literal

from ...binaries.model import Value
from ...binaries.names import normalise

PREFIX = "package "
"""A package's check is named by this and the name of its distribution."""
IGNORED = "not checked, because `ignore` names it"

Verified = Literal["read", "loaded", "ran"]
Stage = Literal["torch", "import", "load", "run"]


@dataclass(frozen=True)
class Outcome(Value):
    package: str
    version: str
    known: bool = False
    """It stands in the table of known libraries, or has an entry of its own."""
    for_torch_only: bool = False
    """It is installed only because torch requires it."""
    verified: Verified = "read"
    operation: str = ""
    tried_on_gpu: bool = False
    built_for: str | None = None
    """The CUDA that it was built with, as far as its binaries tell."""
    not_run_because: str = ""
    notes: tuple[str, ...] = ()
    imported_torch: bool = False
    cudnn: str | None = None
    """The release of the cuDNN that its process mapped."""

    stage: Stage | None = None
    """The step that failed. The fields below describe that failure."""
    only_after_torch: bool = False
    """The package works by itself, and fails in a process that has imported torch first."""
    file: str | None = None
    missing: str | None = None
    """A library that could not be opened."""
    missing_is_at: str | None = None
    """The folder that holds that library, if the environment has it somewhere that the loader does not look."""
    symbol: str | None = None
    """A symbol that no loaded library defines."""
    advice: str | None = None
    """The fix that the library's entry has for this error."""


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
