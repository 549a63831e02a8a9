"""Keeps report.json up to date, so that a run which is killed loses nothing that it had finished."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime, timezone

from validator.errors import CellProblem
from validator.matrix.model import Matrix
from validator.reports import files
from validator.reports.outcome import meets_expectation
from validator.results import CellResult, Host, Report, TargetHost
from validator.running import cell_inputs
from validator.running.host_run import HostRun
from validator.running.options import RunOptions
from validator.tasks import Progress

_WORK_PER_SAVE = 10


class Checkpoint:
    def __init__(self, matrix: Matrix, host_runs: Sequence[HostRun], options: RunOptions, progress: Progress) -> None:
        self._host_runs, self._options, self._progress = host_runs, options, progress
        self._blank = Report(
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            command=list(options.command),
            settings=cell_inputs.public_settings(matrix),
            targets=[TargetHost(**asdict(target)) for target in matrix.targets],
            shards=[options.shard] if options.shard else [],
        )
        self._next_save = 0.0
        self.stop = CellProblem("interrupted", "the run was stopped before this cell had finished")
        """What the unfinished cells get."""

    @property
    def due(self) -> bool:
        """A large report is saved less often, so that saving stays a small share of the run."""
        return time.monotonic() >= self._next_save

    def save(self, interrupted: bool) -> Report:
        started = time.monotonic()
        hosts, cells = [self._host(s) for s in self._host_runs], [c for s in self._host_runs for c in self._cells(s)]
        report = self._blank.model_copy(update={"interrupted": interrupted, "hosts": hosts, "cells": cells})
        if out := self._options.out:
            try:
                files.save(report, out / files.NAME)
            except OSError as error:
                self._progress.say(f"The report could not be saved: {error.strerror}.")
        self._next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - started)
        return report

    def _host(self, host_run: HostRun) -> Host:
        """Until this run has seen the GPUs from inside, the cells that it took over stand under the earlier host."""
        host, before = host_run.backend.machine.host, self._options.resume
        same = (
            [old for old in before.hosts if old.id == host.id and host.driver in (None, old.driver)] if before else []
        )
        kept_gpu = any(record.gpu for cell in host_run.cells for record in cell.results)
        return same[0] if same and kept_gpu and not host.gpu_route else host

    def _cells(self, host_run: HostRun) -> Iterator[CellResult]:
        machine = host_run.backend.machine
        for cell in host_run.cells:
            for record in cell.results or cell.ended_by(self.stop):
                yield record.model_copy(update={"host": machine.host.id, "expected": meets_expectation(record)})
