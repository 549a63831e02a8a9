"""Tells the name of an image in a registry from the names that only Apptainer understands."""

import re
from pathlib import Path

from validator.util.errors import CellProblem

IN_ENGINE = "docker-daemon:"
"""Before a name, it means that the image is taken from a Docker engine."""
_DIGEST = re.compile(r"(.*)@(sha256:[0-9a-f]{64})", re.DOTALL)


def is_path(name: str) -> bool:
    """Tells whether the name is that of a SIF file or a sandbox folder.

    What is on the disk plays no part, so that a mistyped path is not pulled from a registry.
    """
    return name.startswith(("/", "./", "../", "~/")) or bool(re.fullmatch(r"[^:]+\.sif", name))


def in_registry(name: str) -> bool:
    return not (is_path(name) or name.startswith(IN_ENGINE))


def without_digest(name: str) -> tuple[str, str | None]:
    """Splits a name into the part before its digest and the digest, which is None if it has none."""
    found = _DIGEST.fullmatch(name)
    return (found[1], found[2]) if found else (name, None)


def located(name: str, folder: str | Path) -> str:
    """Makes a path absolute, starting at `folder`. Any other name stays as it is."""
    return str(Path(folder).absolute() / Path(name).expanduser()) if is_path(name) else name


def require_registry(name: str) -> None:
    """Raises CellProblem unless the image is in a registry, for the backends that take no other images."""
    if not in_registry(name):
        raise CellProblem("needs-apptainer", f"{name} is not in a registry, and only Apptainer runs such an image")
