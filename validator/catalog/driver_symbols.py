"""Which CUDA brought each function of the driver."""

import re
from collections.abc import Iterable

from validator.catalog import tables
from validator.util import versions


def newest(symbols: Iterable[str]) -> tuple[str, str] | None:
    """Returns the newest of these symbols, with the CUDA whose driver first had it.

    It returns None if the driver of CUDA 11.0 had them all, or the table does not know them.
    """
    names = {re.sub(r"_pt(sz|ds)$", "", symbol) for symbol in symbols}  # These use a stream for each thread.
    table = tables.table("driver_symbols")
    for cuda in sorted(table, key=versions.parts, reverse=True):
        if found := names.intersection(table[cuda]):
            return min(found), cuda
    return None
