"""Splits a matrix among several machines."""

from collections.abc import Sequence

from validator.errors import UsageError
from validator.matrix.model import Cell


def shard_of(cells: Sequence[Cell], text: str) -> list[Cell]:
    """Cells of one torch stay together, since torch is most of the download."""
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise UsageError(f"--shard {text}: write I/N with I from 1 to N, as in 2/4")
    if int(count) > len(cells):
        raise UsageError(f"--shard {text}: there are only {len(cells)} cells, so a shard would be empty; use fewer")
    ordered = sorted(cells, key=lambda cell: (cell.torch or "", cell.cuda or "", cell.id))
    ours = set(ordered[len(cells) * (int(index) - 1) // int(count) : len(cells) * int(index) // int(count)])
    return [cell for cell in cells if cell in ours]
