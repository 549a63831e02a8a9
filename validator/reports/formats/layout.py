"""Fits text and tables to the terminal's width, without breaking a word."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from itertools import islice, zip_longest

from tabulate import tabulate

from validator.reports.scrub import plain

WIDTH = 100
"""For output that goes to no terminal."""
_NARROWEST, _LONGEST_PROSE = 40, 120
_GAP = 2
_SHORT_COMMAND = re.compile(r"`[^`\n]{1,50}`")


def width() -> int:
    """Returns the width that COLUMNS gives, or else the terminal's."""
    return max(_NARROWEST, shutil.get_terminal_size((WIDTH, 0)).columns)


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Folds the text into lines. `first` starts the first line, and `rest` the others.

    A path that is longer than a line stays whole, so that it can be copied. So does a short command.
    """
    indent = " " * len(first) if rest is None else rest
    held = _SHORT_COMMAND.sub(lambda command: command[0].replace(" ", "\0"), plain(text))
    return [line.replace("\0", " ") for line in _fold(held, min(width(), _LONGEST_PROSE), first, indent)]


def _fold(text: str, room: int, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        text, room, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )


def column_width(header: str, values: Sequence[str]) -> int:
    return max([len(header) + 2, *map(len, values)])  # tabulate pads every header.


def grid(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int = 0) -> tuple[list[str], list[list[str]]]:
    """Returns a table's heading, and the lines of each row.

    In a table that is too wide, values fold between words. If that is not enough, a long value of the column at
    `stretch` gets a line of its own, above the rest of its row.
    """
    rows, limit = [[plain(value) for value in row] for row in rows], width()
    widths = _widths(rows, headers, stretch, limit)
    above, folded = [], []
    for row in rows:
        parts = [[value] if len(value) <= room else _fold(value, room) for value, room in zip(row, widths, strict=True)]
        apart = max(map(len, parts[stretch]), default=0) > widths[stretch]
        above.append(textwrap.wrap(row[stretch], limit, break_on_hyphens=False) if apart else [])
        parts[stretch] = [""] if apart else parts[stretch]
        folded.append(list(zip_longest(*parts, fillvalue="")))
    flat = [line for lines in folded for line in lines]
    lines = (line.rstrip() for line in tabulate(flat, headers, disable_numparse=True).split("\n"))
    heading = [next(lines), next(lines)]
    return heading, [[*before, *islice(lines, len(row))] for before, row in zip(above, folded, strict=True)]


def _widths(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int, limit: int) -> list[int]:
    columns = [[row[at] for row in rows] for at in range(len(headers))]
    widths = [column_width(header, column) for header, column in zip(headers, columns, strict=True)]
    room = limit - _GAP * (len(headers) - 1)
    if sum(widths) <= room:
        return widths
    least = [column_width(h, " ".join(column).split()) for h, column in zip(headers, columns, strict=True)]
    if sum(least) > room:
        least[stretch] = column_width(headers[stretch], [])
    widths[stretch] = max(least[stretch], widths[stretch] - (sum(widths) - room))
    for _ in range(min(sum(widths) - room, sum(widths) - sum(least))):
        widths[max(range(len(widths)), key=lambda at: widths[at] - least[at])] -= 1
    return widths


def simple(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int = 0) -> list[str]:
    heading, body = grid(rows, headers, stretch)
    return heading + [line for lines in body for line in lines]
