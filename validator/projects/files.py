"""Tells a project's files apart by their names, reads them as text, and keeps changes to copies of their lines."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from validator.model import LineChange
from validator.util.disk import encoding_of, read_limited, tomllib
from validator.util.errors import UsageError

MAX_BYTES = 32 << 20

Kind = Literal["Dockerfile", "requirements file", "pyproject.toml", "lock file", "conda environment", "workflow"]
_NAMES: dict[Kind, str] = {
    "pyproject.toml": r"pyproject\.toml",
    "lock file": r"(uv|poetry)\.lock|pylock(\.[^.]+)?\.toml",
    "Dockerfile": r"(?!.*\.(dockerignore|md|rst|py|sh|ya?ml|j2|jinja|bak|orig)$)"
    r"(.*[._-])?(docker|container)file([._-].*)?",
    "requirements file": r".*\.(txt|in|pip)|requirements.*\.lock",
}


def kind_of(path: Path) -> Kind | None:
    """Returns the kind of a project's file, or None if it is of no known kind.

    A YAML file is judged by its keys, since a matrix, an environment and a workflow may have any name.
    """
    if path.suffix.lower() in (".yml", ".yaml"):
        keys = set(re.findall(r"^[\"']?([\w-]+)[\"']?\s*:", text_of(path), re.MULTILINE))
        if "jobs" in keys:
            return "workflow"
        return "conda environment" if "dependencies" in keys else None
    return next((kind for kind, name in _NAMES.items() if re.fullmatch(name, path.name, re.IGNORECASE)), None)


def text_of(path: Path) -> str:
    data = read_limited(path, "project's file", MAX_BYTES)
    return re.sub(r"\r(?!\n)", "\n", data.decode(encoding_of(data), "replace"))


def toml_of(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def shown(path: Path) -> str:
    """Returns the path as messages spell it: from the current folder, if it lies inside."""
    whole = path.absolute()
    return whole.relative_to(Path.cwd()).as_posix() if whole.is_relative_to(Path.cwd()) else str(path)


class Edits:
    """A copy of a file's lines that can be changed, and that tells which of them were."""

    def __init__(self, name: str, lines: Sequence[str]) -> None:
        self._name, self._before, self.lines = name, lines, list(lines)

    def replace(self, numbers: Iterable[int], old: str, new: str) -> bool:
        """Replaces a text in the first of these lines that has it, and tells whether one had.

        A comment does not count, nor does a text that is part of a longer version.
        """
        pattern = re.compile(rf"(?<![\d.]){re.escape(old)}(?!\.?\d)")
        for index in (number - 1 for number in numbers):
            if not self.lines[index].lstrip().startswith("#") and pattern.search(self.lines[index]):
                self.lines[index] = pattern.sub(lambda _: new, self.lines[index], count=1)
                return True
        return False

    def replace_hashes(self, number: int, sha256: str) -> bool:
        """Leaves one `--hash` in the requirement that starts on this line. Says whether it had any."""
        last = next((n for n in range(number - 1, len(self.lines)) if not self.lines[n].rstrip().endswith("\\")), None)
        indexes = range(number - 1, len(self.lines) if last is None else last + 1)
        hashed = [index for index in indexes if "--hash" in self.lines[index]]
        for index in hashed:
            start = self.lines[index].partition("--hash")[0]
            self.lines[index] = f"{start}--hash=sha256:{sha256}" if index == hashed[0] else ""
        return bool(hashed)

    @property
    def changes(self) -> list[LineChange]:
        pairs = enumerate(zip(self._before, self.lines, strict=True), 1)
        return [LineChange(file=self._name, line=n, old=old, new=new) for n, (old, new) in pairs if old != new]
