"""A matrix's cells, as every command sees them."""

from collections.abc import Sequence
from functools import cache

from validator.matrix import expand
from validator.matrix.model import Cell, Matrix
from validator.results import Report
from validator.running import records


def expanded(matrix: Matrix, offline: bool = False, arch: str | None = None) -> list[Cell]:
    """A range chooses among the versions that the indexes and the registry list, or offline among the built-in ones."""

    @cache
    def online() -> expand.Published:  # Only a range calls it, so a matrix without one asks nobody.
        from validator.launch.machine import this_machine
        from validator.sources import published, site_settings

        return published.online(site_settings.prepare(matrix.site), arch or this_machine().host.arch)

    return expand.expand(matrix, expand.built_in if offline else lambda axis: online()(axis))


def listing(matrix: Matrix, only: Sequence[str] = ()) -> Report:
    """A report whose records have no verdicts. It needs no network."""
    return Report(cells=[records.blank(cell, matrix) for cell in expand.select(expanded(matrix, offline=True), only)])
