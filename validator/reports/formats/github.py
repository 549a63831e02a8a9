"""Cells as a matrix for a GitHub workflow's `fromJSON`."""

import json
from collections.abc import Iterable

from validator.model import CellResult
from validator.util.redact import redact_name


def render(cells: Iterable[CellResult]) -> str:
    """Returns the matrix as JSON on one line, as a step's output has to be."""
    return redact_name(json.dumps({"include": list(map(_row, cells))})) + "\n"


def _row(cell: CellResult) -> dict[str, str]:
    release, _, build = (cell.loaded.torch or cell.resolved.torch or "").partition("+")
    measured = {"verdict": cell.verdict, "torch_release": release, "torch_build": build}
    if "dockerfile" not in cell.requested:
        measured["pinned_image"] = cell.resolved.image_pinned
    return {"id": cell.id, **cell.requested, **{key: value for key, value in measured.items() if value}}
