"""Splits a matrix among several machines."""

from collections.abc import Sequence
from dataclasses import dataclass

from validator.errors import UsageError
from validator.matrix.model import Cell


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        index, _, count = text.partition("/")
        if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
            raise UsageError(f"--shard {text}: write I/N with I from 1 to N, as in 2/4")
        return cls(int(index), int(count))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def of(self, cells: Sequence[Cell]) -> list[Cell]:
        """Cells of one torch stay together, since torch is most of the download."""
        if self.count > len(cells):
            raise UsageError(f"--shard {self}: there are only {len(cells)} cells, so a shard would be empty; use fewer")
        ordered = sorted(cells, key=lambda cell: (cell.torch or "", cell.cuda or "", cell.id))
        return ordered[len(cells) * (self.index - 1) // self.count : len(cells) * self.index // self.count]
