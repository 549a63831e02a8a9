"""Tells a project's files apart by their names, reads them as text, and keeps changes to copies of their lines."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from validator.matrix import document
from validator.matrix.document import Node
from validator.model import LineChange
from validator.util.disk import encoding_of, read_limited, tomllib
from validator.util.errors import UsageError

MAX_BYTES = 32 << 20

_NAMES = {
    "lock file": r"(uv|poetry)\.lock|pylock(\.[^.]+)?\.toml",
    "pixi manifest": r"pixi\.toml",
    "pyproject.toml": r"pyproject\.toml",
    "setup.py": r"setup\.py",
    "cog file": r"cog\.ya?ml",
    "bake file": r".*bake.*\.(hcl|json)",
    "Dockerfile": r"(?!.*\.(dockerignore|md|rst|py|sh|ya?ml|j2|jinja2?|bak|orig)$)"
    r"(.*[._-]|[cg]pu|cuda)?(docker|container)file([._-].*)?",
    "requirements file": r".*\.(txt|in|pip)|requirements.*\.lock",
}
_YAML_KEYS = {"jobs": "workflow", "dependencies": "conda environment", "services": "compose file"}
KINDS = "a Dockerfile, a compose, bake or cog file, a dependency file, a setup.py or a workflow"
MANIFESTS = ("pixi manifest", "pyproject.toml")
DEPENDENCY_FILES = ("lock file", *MANIFESTS, "requirements file", "conda environment")
"""The kinds that may stand under a matrix's `packages`, the most exact first."""


def kind_of(path: Path) -> str | None:
    """Returns the kind of a project's file, as messages call it, or None if it is of no known kind.

    A YAML file is judged by its keys, since a matrix, an environment and a workflow may have any name.
    """
    by_name = next((kind for kind, name in _NAMES.items() if re.fullmatch(name, path.name, re.IGNORECASE)), None)
    if by_name or path.suffix.lower() not in (".yml", ".yaml"):
        return by_name
    keys = re.findall(r"^[\"']?([\w-]+)[\"']?\s*:", text_of(path), re.MULTILINE)
    return next((kind for key, kind in _YAML_KEYS.items() if key in keys), None)


def text_of(path: Path) -> str:
    data = read_limited(path, "project's file", MAX_BYTES)
    return re.sub(r"\r(?!\n)", "\n", data.decode(encoding_of(data), "replace"))


_parse_toml = lru_cache(8)(tomllib.loads)  # A large lock is read for each of a project's Dockerfiles.


def toml_of(path: Path) -> dict[str, Any]:
    try:
        return _parse_toml(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def yaml_of(path: Path) -> Node:
    return document.parse(text_of(path), shown(path), foreign=True)


def entries(node: Node | None) -> dict[str, Node]:
    """Returns a mapping's nodes by key, and nothing for any other node."""
    return {str(key.value): value for key, value in node.pairs("")} if node and node.kind == "mapping" else {}


def plain(node: Node) -> Any:
    """Returns a node as plain dictionaries, lists and texts."""
    if node.kind == "mapping":
        return {key: plain(value) for key, value in entries(node).items()}
    return [plain(item) for item in node.items()] if node.kind == "list" else node.value


def line_with(text: str, lines: Sequence[str], numbers: Iterable[int]) -> int | None:
    """Returns the first of these line numbers on which the text stands as a whole word, outside a comment."""
    whole = re.compile(rf"(?<![\w.-]){re.escape(text)}(?![\w.-])")
    return next((n for n in numbers if whole.search(re.split(r"^\s*#|# ", lines[n - 1])[0])), None)


def without_line(where: str) -> str:
    """Returns the file in a place such as `Dockerfile:12`."""
    return re.sub(r":\d+$", "", where)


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
