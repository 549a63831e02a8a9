"""A whole run: it opens the backends, resolves every cell, announces the downloads, and then finishes each cell."""

import queue
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from validator.backends.choice import choose
from validator.backends.interface import Backend
from validator.matrix.model import Cell, Matrix
from validator.model import CellResult, Report, standing
from validator.projects import dockerfile_cells
from validator.reports import output_folder
from validator.reports.gates import breaks_gate
from validator.resolving.resolver import Resolver
from validator.running import cell_inputs, forecasts, jobs, locked, records, resume
from validator.running.cell_run import CellRun
from validator.running.checkpoint import Checkpoint
from validator.running.host_run import HostRun, unconfirmed
from validator.running.options import RunOptions
from validator.running.stages import Finished, Resolved
from validator.store.client import store_lease
from validator.util.errors import Cancelled, CellProblem, HostError, UsageError, ValidatorError, is_disk_full
from validator.util.tasks import POLL_SECONDS, Progress, Silence, Task
from validator.util.wording import counted

_RESOLVERS = 8
_RESUME = "run with --resume"
_LEFT_OUT = CellProblem("interrupted", "this run left it out, and it has no earlier result that still stands", _RESUME)

Step = Callable[[HostRun, CellRun], None]


class _FailedFast(Exception):
    pass


def run(
    matrix: Matrix,
    cells: Sequence[Cell],
    options: RunOptions,
    progress: Progress | None = None,
    conclude: Callable[[Report], Report] = lambda report: report,
) -> Report:
    """Runs the cells, and returns the report.

    Raises HostError if no cell can run. On Ctrl-C it gives the report so far, marked as interrupted.

    `conclude` may add to the finished report before it is saved.
    """
    with ExitStack() as stack:
        try:
            ready = stack.enter_context(opened(matrix, cells, options, progress or Silence()))
        except UsageError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            if options.out:
                why = error.problem.summary if isinstance(error, HostError) else str(error) or "it was interrupted"
                output_folder.mark_as_outdated(options.out, f"a later run into the same folder did not start: {why}")
            raise
        return ready.complete(conclude)


@contextmanager
def opened(matrix: Matrix, cells: Sequence[Cell], options: RunOptions, progress: Progress) -> Iterator["Run"]:
    site = cell_inputs.site_for(matrix, list(cells))
    if matrix.dockerfile and not options.locked and any(cell.dockerfile for cell in cells):
        dockerfile_cells.check_secrets(matrix.dockerfile)
    with ExitStack() as stack:
        backends = choose(options.backend, options.slurm, matrix, site, options.access, options.jobs, progress)
        for backend in backends:
            stack.enter_context(closing(backend))
        resolvers = {arch: Resolver(site, arch) for arch in [backend.open().host.arch for backend in backends]}
        if options.resume:
            resume.refuse_to_lose(options.resume, {backend.machine.host.id for backend in backends}, options.held)
        stack.enter_context(store_lease())
        yield Run(matrix, cells, [(b, resolvers[b.machine.host.arch]) for b in backends], options, progress)


class Run:
    def __init__(
        self,
        matrix: Matrix,
        cells: Sequence[Cell],
        hosts: Sequence[tuple[Backend, Resolver]],
        options: RunOptions,
        progress: Progress,
    ) -> None:
        self._options, self._progress, self._many_hosts = options, progress, len(hosts) > 1
        self._cancelled = threading.Event()
        self._news: queue.SimpleQueue[CellRun | Future[None]] = queue.SimpleQueue()
        """The cells that have ended, and the pieces of work that are done."""
        self.host_runs = [HostRun(matrix, backend, resolver, options.jobs) for backend, resolver in hosts]
        for host_run in self.host_runs:
            self._add_cells(host_run, matrix, cells)
        if options.out:
            logs = (cell.record.log for host_run in self.host_runs for cell in host_run.cells)
            output_folder.refuse_to_replace(options.out, filter(None, logs))
        self._checkpoint = Checkpoint(matrix, self.host_runs, options)

    def _add_cells(self, host_run: HostRun, matrix: Matrix, cells: Sequence[Cell]) -> None:
        options, backend = self._options, host_run.backend
        host = backend.machine.host
        pins = locked.pins_by_cell(options.locked, host.arch, backend.has_images) if options.locked else None
        inputs = cell_inputs.CellInputs(matrix, pins)
        before = resume.by_cell(options.resume) if options.resume else {}
        for cell in cells:
            name = f"{cell.id} on {host.id}" if self._many_hosts else cell.id
            log = records.log_name(name) if options.out else None
            task = Task(name, self._progress, self._cancelled, options.out / log if options.out and log else None)
            added = host_run.add(inputs.requested(cell, backend.name, log), task)
            rerun = options.rerun_failed and cell.id not in options.held
            added.outcome = resume.finished(before.get(cell.id, []), added.record, host.id, rerun)

    def complete(self, conclude: Callable[[Report], Report]) -> Report:
        checkpoint = self._checkpoint
        try:
            if self._options.out:
                output_folder.remove_renderings(self._options.out)
            checkpoint.save_progress()  # An earlier run's report must never stand for this one.
            if self._options.resume:
                self._take_over(self._options.resume)
            self._progress.expect(sum(len(host_run.remaining) for host_run in self.host_runs))
            self._each(self._resolve, _RESOLVERS)
            if self.host_runs[0].is_queued:
                self._finish_in_jobs()
            else:
                self._finish_directly()
        except KeyboardInterrupt:
            return checkpoint.save_progress()
        except _FailedFast:
            checkpoint.stop = CellProblem("interrupted", "--fail-fast stopped the run before this cell", _RESUME)
        except HostError as error:
            checkpoint.stop = error.problem
            stopped = {"unconfirmed": [*checkpoint.unconfirmed, f"the run was stopped: {error.problem.summary}"]}
            checkpoint.save(checkpoint.report(interrupted=False).model_copy(update=stopped))
            raise
        return checkpoint.save(conclude(checkpoint.report(interrupted=False)))

    def _take_over(self, before: Report) -> None:
        for host_run in self.host_runs:
            self._checkpoint.unconfirmed += host_run.drop_outdated(before.hosts)
        kept = sum(bool(cell.outcome) for host_run in self.host_runs for cell in host_run.cells)
        self._progress.say(f"Keeping {counted(kept, 'cell')} from the earlier run.")
        for host_run in self.host_runs:
            self._hold_back(host_run)

    def _hold_back(self, host_run: HostRun) -> None:
        for cell in host_run.remaining:
            if cell.record.id in self._options.held:
                cell.outcome = _LEFT_OUT

    def _finish_directly(self) -> None:
        for host_run in self.host_runs:
            host_run.announce(self._progress)
        # Two more than may probe at once, so that the next cells are provisioned meanwhile.
        self._each(self._finish, self._options.jobs + 2)

    def _finish_in_jobs(self) -> None:
        """Prepares every cell, and then finishes each host's cells in a job.

        Each host waits in a thread of its own, so that one long queue holds up no other.
        """
        self.host_runs[0].announce(self._progress, sharing=self.host_runs[1:])
        self._each(jobs.prepare, self._options.jobs + 2)
        work = [partial(self._in_job, host_run) for host_run in self.host_runs if jobs.is_needed(host_run)]
        self._follow(work, jobs.MOST_AT_ONCE)

    def _in_job(self, host_run: HostRun) -> None:
        name, before = host_run.backend.machine.host.id, self._options.resume

        def started() -> None:
            dropped = host_run.drop_for_other_gpu(before.hosts) if before else []
            if dropped:
                self._hold_back(host_run)
                for cell in dropped:
                    if not cell.outcome:
                        _begin_log(cell)
                lost = counted(len(dropped), "earlier result")
                self._progress.say(f"{name}: the driver or the GPU is not the same as before, which outdates {lost}.")

        try:
            task = Task(name, self._progress, self._cancelled)
            task.check()
            jobs.run(host_run, task, started, partial(self._guarded, self._finish, host_run))
        except Cancelled:
            pass
        except (CellProblem, OSError) as error:
            problem = _as_problem(error)
            self._progress.say(f"{name}: {problem.summary}.")
            if kept := [cell.record.id for cell in host_run.measured_earlier]:
                self._checkpoint.unconfirmed.append(unconfirmed(kept, f"on {name}, {problem.summary}"))
            for cell in host_run.remaining:
                self._end(cell, problem)

    def _resolve(self, host_run: HostRun, cell: CellRun) -> None:
        _begin_log(cell)
        resolved = cell.reach(Resolved)
        if self._options.skip_predicted_failures:
            cell.outcome = forecasts.sure_failures(resolved, host_run.backend)

    def _finish(self, host_run: HostRun, cell: CellRun) -> None:
        cell.outcome = cell.reach(Finished).results

    def _each(self, step: Step, threads: int) -> None:
        """Takes every remaining cell through the step. Likely passes go first."""
        pairs = [(host_run, cell) for host_run in self.host_runs for cell in host_run.remaining]
        pairs.sort(key=lambda pair: -standing(pair[1].resolved.outlook if pair[1].resolved else None))
        self._follow([partial(self._guarded, step, *pair) for pair in pairs], threads)

    def _follow(self, work: Sequence[Callable[[], None]], threads: int) -> None:
        """Does the work in threads, and saves the cells that end meanwhile.

        A cell is called finished only once it is saved.
        """
        unsaved: list[CellRun] = []
        with ThreadPoolExecutor(threads) as pool:
            try:
                for piece in work:
                    pool.submit(piece).add_done_callback(self._news.put)
                left = len(work)
                while left:
                    with suppress(queue.Empty):
                        news = self._news.get(timeout=POLL_SECONDS)
                        if isinstance(news, CellRun):
                            unsaved.append(news)
                        else:
                            news.result()
                            left -= 1
                    if unsaved and (not left or (self._checkpoint.due and self._news.empty())):
                        self._save_ended(unsaved)
            except BaseException:
                self._cancelled.set()
                raise

    def _save_ended(self, cells: list[CellRun]) -> None:
        report = self._checkpoint.save_progress()
        while cells:
            cell = cells.pop(0)
            self._progress.finished(cell.task.name, ", ".join(str(result.verdict) for result in cell.results))
        if self._options.fail_fast and any(breaks_gate(cell, False) and not cell.predicted for cell in report.cells):
            raise _FailedFast

    def _guarded(self, step: Step, host_run: HostRun, cell: CellRun) -> None:
        """Takes one cell through the step, so that whatever goes wrong with this cell, the others go on."""
        try:
            cell.task.check()
            step(host_run, cell)
        except Cancelled:
            return
        except ValidatorError:
            raise
        except Exception as error:
            if not self._cancelled.is_set():  # Ctrl-C reaches our children too, and their failure means nothing.
                cell.task.log(str(error) if isinstance(error, CellProblem) else traceback.format_exc())
                self._end(cell, _as_problem(error))
            return
        if cell.outcome:
            self._end(cell, cell.outcome)

    def _end(self, cell: CellRun, outcome: list[CellResult] | CellProblem) -> None:
        cell.outcome = outcome
        for result in cell.results:
            cell.task.log(f"verdict: {result.verdict}")
            for cause in result.causes:
                cell.task.log(f"cause: {cause.id}: {cause.summary}\nfix: {cause.fix}")
        self._news.put(cell)


def _begin_log(cell: CellRun) -> None:
    """Writes the log's first line, by which a later run knows that it may replace the file."""
    cell.task.log(f"cell {cell.record.id}, {cell.record.backend} backend, {cell.record.suite} suite")


def _as_problem(error: Exception) -> CellProblem:
    if isinstance(error, CellProblem):
        return error.with_traceback(None)  # It is kept to the end of the run, and its frames need not be.
    if is_disk_full(error):
        return CellProblem("disk-full", str(error))
    return CellProblem("internal-error", f"{type(error).__name__}: {error}")
