"""Provisions one cell, and hands it over to the user."""

from collections.abc import Sequence
from dataclasses import replace

from validator.matrix.model import Cell, Matrix
from validator.running import runner
from validator.running.options import RunOptions
from validator.running.stages import Provisioned, Resolved
from validator.util.tasks import Progress


def open_shell(matrix: Matrix, cell: Cell, options: RunOptions, command: Sequence[str], progress: Progress) -> int:
    """Provisions the cell, runs the command or a shell in it, and returns the exit status."""
    with runner.opened(matrix, [cell], options, progress) as run:
        host_run = run.host_runs[0]
        backend, (cell_run,) = host_run.backend, host_run.cells
        cell_run.reach(Resolved)
        host_run.announce(progress)
        ready, devices = cell_run.reach(Provisioned), backend.machine.devices
        plan = replace(ready.plan, own=(), gpu=bool(devices))
        return backend.shell(ready.base, plan, devices, command, cell_run.task)
