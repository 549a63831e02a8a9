"""Lays out views, text and tables for the terminal's width, without breaking a word."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from tabulate import tabulate

from validator.model import Finding
from validator.reports import wording
from validator.reports.blocks import Block, Code, Fold, Heading, Items, Table, Text, View
from validator.reports.scrub import plain

WIDTH = 100
"""For output that goes to no terminal."""
_NARROWEST, _LONGEST_PROSE = 40, 120
_GAP = 2
_LONGEST_HEADER = 28
_SHORT_COMMAND = re.compile(r"`[^`\n]{1,50}`")


def render(view: View) -> str:
    return "".join(f"{line}\n" for line in lines([*view.body, *view.details, Text(view.summary), *view.answer]))


def lines(blocks: Iterable[Block]) -> list[str]:
    """Returns the blocks' lines, with an empty one between two blocks unless they read as one."""
    found: list[str] = []
    after_prose = False
    for block in blocks:
        is_prose = isinstance(block, Text) or (isinstance(block, Items) and not any(label for label, _ in block.rows))
        if found and not (is_prose and after_prose) and not isinstance(block, Fold | Code):
            found.append("")
        found += _lines_of(block)
        after_prose = is_prose
    return found


def _lines_of(block: Block) -> Iterator[str]:
    match block:
        case Heading(text) | Text(text):
            yield from wrap(text, rest="  ")
        case Items(rows, title):
            yield from wrap(title, rest="  ")
            marks = [_mark(label) for label, _ in rows]
            room = max(map(len, marks), default=0)
            for mark, (_, text) in zip(marks, rows, strict=True):
                yield from wrap(text, f"{'    ' if title else ''}{mark:{room}} ")
        case Table():
            yield from _table(block)
        case Fold(title):
            yield from wrap(title, "    ")
        case Code(text):
            yield text if "\n" in text else f"    {text}"  # A patch must start at the margin.


def _mark(label: str) -> str:
    if not label:
        return "-"
    return f"{label} " if label.isdigit() else f"{label}:"


def finding_lines(cause: Finding) -> list[str]:
    return lines([Items(wording.cause_items(cause))])


def _table(table: Table) -> Iterator[str]:
    """Yields the table, in as many parts as the width needs. Long headers are then numbered."""
    rows, headers, stub = [[str(value) for value in row] for row in table.rows], list(table.headers), table.stub
    widths = [_column_width(header, [row[at] for row in rows]) + _GAP for at, header in enumerate(headers)]
    if not stub or sum(widths) - _GAP <= width():
        yield from simple(rows, headers, table.stretch)
        return
    if max(map(len, headers[stub:])) > _LONGEST_HEADER:
        for number, at in enumerate(range(stub, len(headers)), 1):
            yield from wrap(headers[at], f"[{number}] ")
            headers[at] = f"[{number}]"
            widths[at] = _column_width(headers[at], [row[at] for row in rows]) + _GAP
        yield ""
    room = width() + _GAP - min(sum(widths[:stub]), width() * 3 // 5)
    parts: list[list[int]] = []
    for at in range(stub, len(headers)):
        if not parts or sum(widths[other] for other in parts[-1]) + widths[at] > room:
            parts.append([])
        parts[-1].append(at)
    for part in parts:
        if part is not parts[0]:
            yield ""
        columns = [*range(stub), *part]
        yield from simple([[row[at] for at in columns] for row in rows], [headers[at] for at in columns])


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


def _column_width(header: str, values: Sequence[str]) -> int:
    return max([len(header) + 2, *map(len, values)])  # tabulate pads every header.


def simple(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int = 0) -> list[str]:
    """Returns the lines of a table.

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
    flat = [line for of_row in folded for line in of_row]
    laid_out = (line.rstrip() for line in tabulate(flat, headers, disable_numparse=True).split("\n"))
    found = [next(laid_out), next(laid_out)]
    for before, of_row in zip(above, folded, strict=True):
        found += [*before, *islice(laid_out, len(of_row))]
    return found


def _widths(rows: Sequence[Sequence[str]], headers: Sequence[str], stretch: int, limit: int) -> list[int]:
    columns = [[row[at] for row in rows] for at in range(len(headers))]
    widths = [_column_width(header, column) for header, column in zip(headers, columns, strict=True)]
    room = limit - _GAP * (len(headers) - 1)
    if sum(widths) <= room:
        return widths
    least = [_column_width(h, " ".join(column).split()) for h, column in zip(headers, columns, strict=True)]
    if sum(least) > room:
        least[stretch] = _column_width(headers[stretch], [])
    widths[stretch] = max(least[stretch], widths[stretch] - (sum(widths) - room))
    for _ in range(min(sum(widths) - room, sum(widths) - sum(least))):
        widths[max(range(len(widths)), key=lambda at: widths[at] - least[at])] -= 1
    return widths
