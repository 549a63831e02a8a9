"""Provisions one cell, and hands it over to the user."""

from collections.abc import Sequence
from dataclasses import replace

from validator.matrix.model import Cell, Matrix
from validator.running import runner
from validator.running.options import RunOptions
from validator.running.probing import on_devices
from validator.tasks import Progress


def open_shell(matrix: Matrix, cell: Cell, options: RunOptions, command: Sequence[str], progress: Progress) -> int:
    """Gives the command's exit status."""
    with runner.opened(matrix, [cell], options, progress) as run:
        host_run = run.host_runs[0]
        backend, (work,) = host_run.backend, host_run.works
        host_run.provisioner.resolve(work)
        host_run.announce(progress)
        base = host_run.provisioner.base(work)
        devices = backend.prove_gpus(base, work.task).devices
        plan = host_run.provisioner.provision(work, base).plan
        return backend.shell(base, on_devices(replace(plan, own=()), devices), devices, command, work.task)
