"""A run's stages, in order: open the backend, resolve, announce, provision and probe, report."""

import errno
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from datetime import datetime, timezone

from validator import backends
from validator.backends.interface import Backend
from validator.diagnosis.causes import describe
from validator.diagnosis.facts import Facts
from validator.errors import Cancelled, CellProblem, HostError, UsageError, ValidatorError
from validator.matrix.model import Cell, Matrix
from validator.planning import sources
from validator.planning.stacks import Resolver
from validator.reports import files
from validator.reports.model import CellResult, Report
from validator.reports.outcome import meets_expectation
from validator.running import records
from validator.running.cells import CellRunner, Work
from validator.running.lease import store_lease
from validator.running.options import RunOptions
from validator.support import counted, size_text
from validator.tasks import Progress, Silence, Task

UNPACKED_PER_PACKED = 1.9
"""CUDA wheels take about this many times their download's size once they are unpacked."""
_RESOLVERS = 8
_SAVE_SECONDS = 1


def run(matrix: Matrix, cells: Sequence[Cell], options: RunOptions, progress: Progress | None = None) -> Report:
    """Raises HostError if no cell can run. On Ctrl-C it gives the report so far, marked as interrupted."""
    progress = progress or Silence()
    site = sources.prepare(matrix.site)
    with closing(backends.choose(options.backend, site, options.access, progress)) as backend:
        machine = backend.open()
        with store_lease():
            runner = CellRunner(matrix, backend, Resolver(site, machine.host.arch), options.jobs)
            return Run(matrix, cells, backend, runner, options, progress).complete()


class Run:
    def __init__(
        self,
        matrix: Matrix,
        cells: Sequence[Cell],
        backend: Backend,
        runner: CellRunner,
        options: RunOptions,
        progress: Progress,
    ) -> None:
        self._backend, self._runner, self._options, self._progress = backend, runner, options, progress
        self._cancelled = threading.Event()
        self._started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self._saved, self._unsaved = 0.0, False
        self._stop: CellProblem = CellProblem("interrupted", "the run was stopped before this cell had finished")
        if options.out:
            try:
                (options.out / "logs").mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"--out {options.out}: cannot write there: {error.strerror}") from None
        self._works = [self._work(cell, matrix) for cell in cells]

    def _work(self, cell: Cell, matrix: Matrix) -> Work:
        record, out = records.blank(cell, matrix), self._options.out
        record.backend, record.suite = self._backend.name, self._runner.suite
        record.log = records.log_name(cell.id) if out else None
        task = Task(cell.id, self._progress, self._cancelled, out / record.log if out and record.log else None)
        task.log(f"cell {cell.id}, {record.backend} backend, {record.suite} suite")
        return Work(cell, record, task)

    def complete(self) -> Report:
        try:
            self._save(self._report(interrupted=True))  # An earlier run's report must never stand for this one.
            self._each(self._works, self._runner.resolve, _RESOLVERS)
            ready = [work for work in self._works if not work.record.verdict]
            self._announce(ready)
            # Two more than may probe at once, so that the next cells are provisioned meanwhile.
            self._each(ready, self._runner.execute, self._options.jobs + 2)
        except KeyboardInterrupt:
            return self._save(self._report(interrupted=True))
        except HostError as error:
            self._stop = error.problem
            self._save(self._report(interrupted=False))
            raise
        return self._save(self._report(interrupted=False))

    def _each(self, works: list[Work], step: Callable[[Work], None], threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            try:
                pending = {pool.submit(self._guarded, step, work) for work in works}
                while pending:
                    done, pending = wait(pending, _SAVE_SECONDS, FIRST_COMPLETED)
                    for future in done:
                        self._unsaved |= future.result()
                    if self._unsaved and time.monotonic() - self._saved > _SAVE_SECONDS:
                        self._save(self._report(interrupted=True))
            except BaseException:
                self._cancelled.set()
                raise

    def _guarded(self, step: Callable[[Work], None], work: Work) -> bool:
        """Whether the cell has ended. Whatever goes wrong with one cell, the others go on."""
        try:
            work.task.check()
            step(work)
        except Cancelled:
            return False
        except ValidatorError:
            raise
        except Exception as error:
            if self._cancelled.is_set():  # Ctrl-C reaches our children too, and their failure means nothing.
                return False
            work.task.log(str(error) if isinstance(error, CellProblem) else traceback.format_exc())
            records.end_with(work.record, _as_problem(error), self._backend.machine.host)
        ended = work.results or ([work.record] if work.record.verdict else [])
        for result in ended:
            work.task.log(f"verdict: {result.verdict}")
            for cause in result.causes:
                work.task.log(f"cause: {cause.id}: {cause.summary}\nfix: {cause.fix}")
        if ended:
            self._progress.finished(work.cell.id, ", ".join(str(result.verdict) for result in ended))
        return bool(ended)

    def _announce(self, works: list[Work]) -> None:
        pins = [pin for work in works if work.locks for pin in (*work.locks.torch, *work.locks.kernel)]
        if not pins:
            return
        try:
            inventory = self._backend.inventory()
        except CellProblem as problem:
            raise HostError(f"the store cannot be opened: {problem.summary}", problem) from None
        missing = inventory.missing(pins)
        size = sum(pin.size or 0 for pin in missing)
        fetched = [pin for pin in missing if not pin.url.startswith("file:")]
        unsized = sum(pin.size is None for pin in fetched)
        words = f"{size_text(sum(pin.size or 0 for pin in fetched))} to download in {counted(len(fetched), 'wheel')}"
        words += f", not counting {unsized} of unstated size" if unsized else ""
        words += ", plus any base image that the engine lacks" if self._backend.has_images else ""
        self._progress.say(f"{counted(len(works), 'cell')} to run: {words if fetched else 'no wheel to download'}.")
        if inventory.free_bytes is not None and size * UNPACKED_PER_PACKED > inventory.free_bytes:
            need, free = size_text(size * UNPACKED_PER_PACKED), size_text(inventory.free_bytes)
            summary = f"the wheels need about {need} in the store, which has {free} free"
            fix = describe("disk-full", Facts()).fix
            raise HostError(f"{summary} [disk-full]\n  fix: {fix}", CellProblem("disk-full", summary))

    def _report(self, interrupted: bool) -> Report:
        machine = self._backend.machine
        cells: list[CellResult] = []
        for work in self._works:
            probed = {result.gpu: result for result in list(work.results)}
            for model, _ in machine.targets():
                record = probed.get(model) or work.record.model_copy(update={"gpu": model})
                if not record.verdict:
                    records.end_with(record, self._stop, machine.host)
                record.host, record.expected = machine.host.id, meets_expectation(record)
                cells.append(record)
        return Report(started=self._started, interrupted=interrupted, hosts=[machine.host], cells=cells)

    def _save(self, report: Report) -> Report:
        started = time.monotonic()
        if self._options.out:
            try:
                files.save(report, self._options.out / files.NAME)
            except OSError as error:
                self._progress.say(f"The report could not be saved: {error.strerror}.")
                (self._options.out / files.NAME).unlink(missing_ok=True)  # It is out of date.
        # A large report is saved less often, so that saving stays a small share of the run.
        self._saved, self._unsaved = time.monotonic() + 10 * (time.monotonic() - started), False
        return report


def _as_problem(error: Exception) -> CellProblem:
    if isinstance(error, CellProblem):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return CellProblem("disk-full", str(error))
    return CellProblem("internal-error", f"{type(error).__name__}: {error}")
