"""What a view is made of. Each format for people lays out these few kinds of block, and knows nothing of reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from validator.model import CellResult, Verdict


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Items:
    """A list of texts, each with a label such as `fix` or `2`, or with an empty one."""

    rows: Sequence[tuple[str, str]]
    title: str = ""


@dataclass(frozen=True)
class Square:
    """A verdict in a table. As text it is `text` alone, and a page can show more."""

    text: str
    verdict: Verdict | None
    cell: CellResult | None = None
    remarks: Sequence[str] = ()

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str | Square]]
    stub: int = 0
    """How many columns name the row. If any do, a table that is too wide is split, and each part repeats them."""
    stretch: int = 0
    """The column whose values may be too long for a line."""

    @property
    def has_verdicts(self) -> bool:
        return any(isinstance(value, Square) for row in self.rows for value in row)


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Fold:
    """Blocks that the reader opens at will. A terminal shows only the title."""

    title: str
    blocks: Sequence["Block"]


Block = Heading | Text | Items | Table | Code | Fold


@dataclass(frozen=True)
class View:
    title: str
    summary: str
    body: Sequence[Block]
    answer: Sequence[Block] = ()
    """What to do next, such as the cell to ship."""
    details: Sequence[Block] = ()
