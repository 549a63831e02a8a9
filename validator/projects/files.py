"""Tells a project's files apart by their names, and reads them as text."""

import re
from pathlib import Path
from typing import Any, Literal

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
