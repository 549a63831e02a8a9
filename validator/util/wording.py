"""Counts, lists, sizes and quotations, as messages spell them."""

from collections.abc import Iterable, Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def size_text(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    if size >= 1e6:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e3:.0f} kB"


def brief(items: Sequence[str], most: int = 6) -> str:
    """Lists at most `most` items: `a, b, c`, or `a, b and 5 more`."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def some(items: Sequence[str], most: int = 3) -> str:
    """Lists items for use inside a sentence: `a, b and c`, or `a, b, c and 2 more`. It never says `1 more`."""
    return listed(items) if len(items) <= most + 1 else brief(items, most)


def shortened(text: str, length: int) -> str:
    """Returns the text on one line, and cut off after `length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[:length]}..."
