"""Provisions one cell, and hands it over to the user."""

from collections.abc import Sequence
from dataclasses import replace

from validator import runner
from validator.matrix.model import Cell, Matrix
from validator.running.options import RunOptions
from validator.running.probing import on_devices
from validator.tasks import Progress


def visit(matrix: Matrix, cell: Cell, options: RunOptions, command: Sequence[str], progress: Progress) -> int:
    """Gives the command's exit status."""
    with runner.opened(matrix, [cell], options, progress) as run:
        station = run.stations[0]
        backend, (work,) = station.backend, station.works
        station.provisioner.resolve(work)
        station.announce(progress)
        base = station.provisioner.base(work)
        devices = backend.prove_gpus(base, work.task).devices
        plan = station.provisioner.provision(work, base).plan
        return backend.shell(base, on_devices(replace(plan, own=()), devices), devices, command, work.task)
