"""Keeps report.json up to date, so that a run which is killed loses nothing that it had finished."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime, timezone

from validator.matrix.model import Matrix
from validator.model import CellResult, Host, Report, TargetHost
from validator.reports import files, output_folder
from validator.reports.gates import meets_expectation
from validator.running import cell_inputs, locked
from validator.running.host_run import HostRun
from validator.running.options import RunOptions
from validator.util.errors import CellProblem

_WORK_PER_SAVE = 10


class Checkpoint:
    def __init__(self, matrix: Matrix, host_runs: Sequence[HostRun], options: RunOptions) -> None:
        self._host_runs, self._options = host_runs, options
        self._blank = Report(
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            command=list(options.command),
            settings=cell_inputs.public_settings(matrix),
            targets=[TargetHost(**asdict(target)) for target in matrix.targets],
            shards=list(options.shards),
            scopes=[options.scope] if options.scope else [],
        )
        self._next_save, self._has_saved = 0.0, False
        self.unconfirmed: list[str] = []
        self.stop = CellProblem("interrupted", "the run was stopped before this cell had finished")
        """What the unfinished cells get."""

    @property
    def due(self) -> bool:
        """Tells whether it is time to save again.

        A large report is saved less often, so that saving stays a small share of the run.
        """
        return time.monotonic() >= self._next_save

    def report(self, interrupted: bool) -> Report:
        hosts = [self._host(host_run) for host_run in self._host_runs]
        cells = [cell for host_run in self._host_runs for cell in self._cells(host_run)]
        lock = self._options.locked if self._options.keep_pins else None
        state = {"interrupted": interrupted, "unconfirmed": self.unconfirmed, "hosts": hosts, "cells": cells}
        return self._blank.model_copy(update={**state, "kept_pins": lock and locked.pins_to_keep(lock, hosts, cells)})

    def save(self, report: Report) -> Report:
        """Saves the report, if the run has an output folder, and returns it.

        If it could not be saved, the returned report says so, and then opens no gate.
        """
        started = time.monotonic()
        if out := self._options.out:
            try:
                files.save(report, out / files.NAME)
                self._has_saved = True
            except OSError as error:
                if not self._has_saved:
                    output_folder.set_aside(out)
                reason = f"the report could not be saved in {out}: {error.strerror}"
                report = report.model_copy(update={"unconfirmed": [*report.unconfirmed, reason]})
        self._next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - started)
        return report

    def save_progress(self) -> Report:
        return self.save(self.report(interrupted=True))

    def _host(self, host_run: HostRun) -> Host:
        """Returns the host as the report should describe it.

        Until this run has seen the GPUs from inside, the cells that it took over stand under the earlier host.
        """
        host, before = host_run.backend.machine.host, self._options.resume
        same = []
        if before:
            same = [old for old in before.hosts if old.id == host.id and host.driver in (None, old.driver)]
        kept_gpu = any(record.gpu for cell in host_run.cells for record in cell.results)
        return same[0] if same and kept_gpu and not host.gpu_route else host

    def _cells(self, host_run: HostRun) -> Iterator[CellResult]:
        machine, scope = host_run.backend.machine, self._options.scope
        for cell in host_run.cells:
            for record in cell.results or cell.ended_by(self.stop):
                placed = {"host": machine.host.id, "scope": scope and scope.id, "expected": meets_expectation(record)}
                yield record.model_copy(update=placed)
