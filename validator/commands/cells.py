"""A matrix's cells, as every command sees them."""

from collections.abc import Sequence
from functools import cache

from validator.matrix import expand, spellings, variables
from validator.matrix.model import Cell, Matrix, is_package
from validator.model import Report
from validator.running import records
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Progress


def expanded(
    matrix: Matrix, offline: bool = False, arch: str | None = None, to_run: Progress | None = None
) -> list[Cell]:
    """Returns the matrix's cells.

    A range chooses among the versions that the indexes and the registry list, or offline among the built-in ones.

    For cells that are about `to_run`, the built-in versions never stand in unnoticed, since they may lack the newest.
    """

    def unanswered(axis: str, problem: CellProblem) -> None:
        words = f"the versions in the {axis} range could not be listed: {problem.summary}"
        if to_run and axis != "cuda":
            raise HostError(f"{words} [{problem.cause}]\n  fix: try again, or name the versions", problem)
        if to_run:  # The engine may have the images, or reach a registry that this machine cannot.
            to_run.say(f"warning: {words}. The built-in list is used, and may lack newer versions.")

    @cache
    def online() -> expand.Published:  # Only a range calls it, so a matrix without one asks nobody.
        from validator.backends.machine import this_machine
        from validator.sources import published, site_settings

        return published.online(site_settings.prepare(matrix.site), arch or this_machine().host.arch, unanswered)

    return expand.expand(matrix, expand.built_in if offline else lambda axis: online()(axis))


def check_inputs(matrix: Matrix, cells: Sequence[Cell], with_variables: bool = False) -> None:
    """Refuses, as a run of these cells would, a file that is missing or unreadable, and a variable that is not set."""
    if own := matrix.dockerfile:
        from validator.projects import dockerfile_cells

        for cell in {frozenset(cell.axes): cell for cell in cells if cell.dockerfile}.values():
            dockerfile_cells.check(own, cell)
        if with_variables:
            dockerfile_cells.check_secrets(own)
    for extras in matrix.extras:
        if (extras.packages or extras.checks or extras.env) and any(cell.matches(extras.selector) for cell in cells):
            from validator.projects import dependencies
            from validator.resolving import user_files

            dependencies.flatten(extras.packages)
            for check in extras.checks:
                user_files.of_check(check)
            if with_variables:
                variables.fill(extras.env, "env")


def listing(matrix: Matrix, only: Sequence[str] = ()) -> Report:
    """Returns a report that lists the cells, without verdicts. Only a package's range needs the network."""
    has_range = any(
        spellings.is_range(value) for axis in filter(is_package, matrix.axes) for value in matrix.axes[axis]
    )
    cells = expand.select(expanded(matrix, offline=not has_range), only)
    check_inputs(matrix, cells)
    return Report(cells=[records.blank(cell, matrix) for cell in cells])
