"""A run's stages, in order: open the backend, resolve, announce, provision and probe, report."""

import errno
import queue
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

from validator.backends.choice import choose
from validator.backends.interface import Backend
from validator.errors import Cancelled, CellProblem, HostError, UsageError, ValidatorError
from validator.matrix.model import Cell, Matrix
from validator.reports import files, formats
from validator.reports.outcome import breaks_gate
from validator.resolving.stacks import Resolver
from validator.results import Report
from validator.running import cell_inputs, forecasts, locked, records, resume
from validator.running.cell_run import CellRun
from validator.running.checkpoint import Checkpoint
from validator.running.host_run import HostRun
from validator.running.options import RunOptions
from validator.store.lease import store_lease
from validator.tasks import POLL_SECONDS, Progress, Silence, Task
from validator.wording import counted

_RESOLVERS = 8
_LEFT_OUT = CellProblem(
    "interrupted", "--only left it out, and it has no result that still stands", "run with --resume"
)
Step = Callable[[HostRun, CellRun], None]


class _FailedFast(Exception):
    pass


def run(matrix: Matrix, cells: Sequence[Cell], options: RunOptions, progress: Progress | None = None) -> Report:
    """Raises HostError if no cell can run. On Ctrl-C it gives the report so far, marked as interrupted."""
    with opened(matrix, cells, options, progress or Silence()) as ready:
        return ready.complete()


@contextmanager
def opened(matrix: Matrix, cells: Sequence[Cell], options: RunOptions, progress: Progress) -> Iterator["Run"]:
    site = cell_inputs.site_for(matrix, list(cells))
    with ExitStack() as stack:
        backends = choose(options.backend, site, options.access, matrix.cluster, options.jobs, progress)
        for backend in backends:
            stack.enter_context(closing(backend))
        resolvers = {arch: Resolver(site, arch) for arch in [backend.open().host.arch for backend in backends]}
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
        self.host_runs = [
            HostRun(matrix, backend, resolver, options.jobs, list(self._works(matrix, cells, backend)))
            for backend, resolver in hosts
        ]
        self._checkpoint = Checkpoint(matrix, self.host_runs, options, progress)

    def _works(self, matrix: Matrix, cells: Sequence[Cell], backend: Backend) -> Iterator[CellRun]:
        options, machine = self._options, backend.machine
        gather = cell_inputs.CellInputs(
            matrix,
            locked.pins_by_cell(options.locked, machine.host.arch, backend.has_images) if options.locked else {},
        )
        before = resume.by_cell(options.resume) if options.resume else {}
        for cell in cells:
            name = f"{cell.id} on {machine.host.id}" if self._many_hosts else cell.id
            log = records.log_name(name) if options.out else None
            task = Task(name, self._progress, self._cancelled, options.out / log if options.out and log else None)
            work = gather.work(cell, backend.name, task)
            work.record.log = log
            rerun = options.rerun_failed and cell.id not in options.held
            work.results = resume.finished(before.get(cell.id, []), work.record, machine.host.id, rerun)
            yield work

    def complete(self) -> Report:
        self._make_folder()
        try:
            self._checkpoint.save(interrupted=True)  # An earlier run's report must never stand for this one.
            if self._options.resume:
                self._take_over(self._options.resume)
            self._progress.expect(sum(len(host_run.remaining) for host_run in self.host_runs))
            self._each(self._resolve, _RESOLVERS)
            for host_run in self.host_runs:
                host_run.announce(self._progress)
            # Two more than may probe at once, so that the next cells are provisioned meanwhile.
            self._each(HostRun.execute, self._options.jobs + 2)
        except KeyboardInterrupt:
            return self._checkpoint.save(interrupted=True)
        except _FailedFast:
            self._checkpoint.stop = CellProblem(
                "interrupted", "--fail-fast stopped the run before this cell", "run with --resume"
            )
        except HostError as error:
            self._checkpoint.stop = error.problem
            self._checkpoint.save(interrupted=False)
            raise
        return self._checkpoint.save(interrupted=False)

    def _take_over(self, before: Report) -> None:
        for host_run in self.host_runs:
            host_run.drop_outdated(before.hosts)
            for work in (work for work in host_run.remaining if work.cell.id in self._options.held):
                records.end_with(work.record, _LEFT_OUT, host_run.backend.machine.host)
        kept = sum(bool(work.results) for host_run in self.host_runs for work in host_run.works)
        self._progress.say(f"Keeping {counted(kept, 'cell')} from the earlier run.")

    def _make_folder(self) -> None:
        if out := self._options.out:
            try:
                (out / "logs").mkdir(parents=True, exist_ok=True)
                if (out / files.NAME).exists():  # What was drawn from an earlier run must not stand for this one.
                    for form in formats.FILE_NAMES.keys() - {"json", "table"}:
                        (out / formats.FILE_NAMES[form]).unlink(missing_ok=True)
            except OSError as error:
                raise UsageError(f"--out {out}: cannot write there: {error.strerror}") from None

    def _resolve(self, host_run: HostRun, work: CellRun) -> None:
        work.task.log(f"cell {work.cell.id}, {work.record.backend} backend, {work.record.suite} suite")
        host_run.provisioner.resolve(work)
        forecasts.attach(work, host_run.backend, self._options.skip_predicted_failures)

    def _each(self, step: Step, threads: int) -> None:
        """Likely passes go first. A cell is called finished only once the saved report has it."""
        pairs = [(host_run, work) for host_run in self.host_runs for work in host_run.remaining]
        pairs.sort(key=lambda pair: forecasts.rank(pair[1]))
        done: queue.SimpleQueue[Future[CellRun]] = queue.SimpleQueue()
        unsaved: list[CellRun] = []
        with ThreadPoolExecutor(threads) as pool:
            try:
                for pair in pairs:
                    pool.submit(self._guarded, step, *pair).add_done_callback(done.put)
                left = len(pairs)
                while left:
                    with suppress(queue.Empty):
                        work = done.get(timeout=POLL_SECONDS).result()
                        left -= 1
                        unsaved += [work] if work.ended else []
                    if unsaved and (not left or (self._checkpoint.due and done.empty())):
                        self._record(unsaved)
            except BaseException:
                self._cancelled.set()
                raise

    def _record(self, works: list[CellRun]) -> None:
        report = self._checkpoint.save(interrupted=True)
        while works:
            work = works.pop(0)
            self._progress.finished(work.task.name, ", ".join(str(result.verdict) for result in work.ended))
        if self._options.fail_fast and any(breaks_gate(cell, False) and not cell.predicted for cell in report.cells):
            raise _FailedFast

    def _guarded(self, step: Step, host_run: HostRun, work: CellRun) -> CellRun:
        """Whatever goes wrong with one cell, the others go on."""
        try:
            work.task.check()
            step(host_run, work)
        except Cancelled:
            return work
        except ValidatorError:
            raise
        except Exception as error:
            if self._cancelled.is_set():  # Ctrl-C reaches our children too, and their failure means nothing.
                return work
            work.task.log(str(error) if isinstance(error, CellProblem) else traceback.format_exc())
            records.end_with(work.record, _as_problem(error), host_run.backend.machine.host)
        for result in work.ended:
            work.task.log(f"verdict: {result.verdict}")
            for cause in result.causes:
                work.task.log(f"cause: {cause.id}: {cause.summary}\nfix: {cause.fix}")
        return work


def _as_problem(error: Exception) -> CellProblem:
    if isinstance(error, CellProblem):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return CellProblem("disk-full", str(error))
    return CellProblem("internal-error", f"{type(error).__name__}: {error}")
