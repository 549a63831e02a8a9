"""Reads the file that a command is given as its matrix, which may be a workflow or another of the project's files."""

import difflib
import re
import shlex
from collections.abc import Collection
from pathlib import Path

from validator.matrix import document, reader, spellings
from validator.matrix.document import Node
from validator.matrix.model import Matrix
from validator.projects import files, workflows
from validator.util.errors import UsageError


def matrix_at(path: Path, job: str | None = None, given: Collection[str] = ()) -> Matrix:
    """Returns the matrix in a matrix file or a workflow. `given` are the axes that flags replace."""
    try:
        matrix = reader.read(path)
    except UsageError:
        _refuse_with_advice(path)
        if not (root := _as_workflow(path)):
            raise
        return workflows.matrix(root, path, job, given)
    if job:
        raise UsageError(f"--job chooses among the jobs of a workflow, and {path} is a matrix file")
    return matrix


def _refuse_with_advice(path: Path) -> None:
    """Raises a UsageError that says what to type, if the path is a folder or a project's file with no matrix."""
    word = shlex.quote(str(path))
    if path.is_dir():
        raise UsageError(f"{path} is a folder; to write a matrix for the project in it: validator init --from {word}")
    kind = files.kind_of(path) if path.is_file() and path.stat().st_size <= files.MAX_BYTES else None
    if kind == "requirements file" and re.search(r"(?m)^\s*(matrix|cuda|torch)\s*:", files.text_of(path)):
        return
    if kind and kind != "workflow":
        advice = f"{path} is a {kind}, not a matrix.\n  To write a matrix from it: validator init --from {word}"
        if kind == "Dockerfile":
            advice += f"\n  To test it as it is: validator run --dockerfile {word}"
        elif kind in files.DEPENDENCY_FILES:
            advice += f"\n  To install it in the cells of a matrix, list it there: packages: [{path}]"
        raise UsageError(advice)


def _as_workflow(path: Path) -> Node | None:
    """Returns the file's tree if it is a workflow or a block of one, or else None."""
    if not path.is_file() or path.stat().st_size > document.MAX_BYTES:
        return None
    try:
        root = files.yaml_of(path)
    except UsageError:
        if files.kind_of(path) == "workflow":
            raise
        return None
    top = files.entries(root)
    if top.keys() & {"jobs", "strategy"} or ("matrix" not in top and workflows.jobs(root)):
        return root
    beside = top.keys() - {"matrix"}
    if "matrix" not in top or beside - {"fail-fast", "max-parallel"}:
        return None
    return root if beside or _is_in_githubs_style(files.plain(top["matrix"])) else None


def _is_in_githubs_style(matrix: object) -> bool:
    """Tells whether a bare `matrix:` is a workflow's.

    It could be one of ours, so it is a workflow's only if no key of it looks like a slip of ours.
    """
    leaves = [(re.sub(r"^(include|exclude)\.", "", path), text) for path, text in workflows.leaf_values(matrix)]
    keys = {path.partition(".")[0] for path, _ in leaves}
    unknown = [spellings.key(key) for key in keys if spellings.key(key) not in reader.KEYS]
    if any(difflib.get_close_matches(key, reader.KEYS, cutoff=0.8) for key in unknown):
        return False
    has_long_keys = any(re.fullmatch(r"(cuda|(py)?torch|python)[-_]version", key) for key in keys)
    has_runners = any(
        "${{" in text or workflows.RUNNER.match(text) or (unknown and text.startswith("ubuntu-")) for _, text in leaves
    )
    return has_runners or (has_long_keys and bool(unknown))
