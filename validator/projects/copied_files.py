"""Which of a project's files a command inside a build means."""

import os
import posixpath
import re
from pathlib import Path


class CopiedFiles:
    def __init__(self, context: Path) -> None:
        self.context = context
        self.folder = "/"
        """Where the current command runs."""
        self.written: dict[str, tuple[str, str]] = {}
        """The files that the build writes itself, by name: their text, and where that stands."""
        self.cloned: set[str] = set()
        """The names of the folders that the build clones other repositories into."""
        self._copies: list[tuple[str, Path]] = []

    def copy(self, source: str, target: str, into_folder: bool) -> None:
        pattern = posixpath.normpath(source.lstrip("/") or ".")
        is_pattern = re.search(r"[*?\[]", pattern) and "**" not in pattern
        for path in self.context.glob(pattern) if is_pattern else [self.context / pattern]:
            inside = posixpath.join(target, path.name) if os.path.isfile(path) and into_folder else target
            self._copies.append((posixpath.normpath(inside), path))

    def locate(self, name: str, guess: bool = True) -> Path | None:
        """Returns the project's file. Where no COPY explains the name, a `guess` goes by the end of its path."""
        inside = posixpath.normpath(posixpath.join(self.folder, name))
        parts = inside.strip("/").split("/")
        copied = (
            path / posixpath.relpath(inside, target)
            for target, path in reversed(self._copies)
            if f"{inside}/".startswith(target.rstrip("/") + "/")
        )
        guessed = (self.context.joinpath(*parts[start:]) for start in range(len(parts)) if not self.cloned & set(parts))
        return next((path for path in (*copied, *(guessed if guess else ())) if os.path.exists(path)), None)
