"""One host's share of a run."""

from collections.abc import Sequence

from validator.backends.interface import Backend, Queued
from validator.backends.machine import as_host_error
from validator.matrix.model import Matrix
from validator.model import Host
from validator.resolving import wheel_files
from validator.resolving.locks import is_source
from validator.resolving.resolver import Resolver
from validator.running import resume
from validator.running.cell_run import CellRun, Pipeline
from validator.running.probing import GpuSlots, Prober
from validator.running.provisioning import Provisioner
from validator.running.stages import BuiltCell, GpusProven, Requested
from validator.store.installer import UNPACKED_PER_PACKED
from validator.util.errors import CellProblem, HostError
from validator.util.redact import redact
from validator.util.tasks import Progress, Task
from validator.util.wording import brief, counted, size_text


def unconfirmed(ids: list[str], why: str) -> str:
    return f"the earlier result of {brief(ids)} is kept, but whether it still holds is not known: {redact(why)}"


class HostRun:
    def __init__(self, matrix: Matrix, backend: Backend, resolver: Resolver, jobs: int) -> None:
        self.backend, self.is_queued = backend, isinstance(backend, Queued)
        self.measured_earlier: list[CellRun] = []
        """On a queued host, the cells whose kept results are still to be held against the GPU that the job gets."""
        self.cells: list[CellRun] = []
        self._slots = GpuSlots(jobs, may_spread=not self.is_queued)
        prober = Prober(backend, None if backend.schedules_probes else self._slots)
        self._pipeline = Pipeline(backend, Provisioner(matrix, backend, resolver), prober)

    def add(self, requested: Requested, task: Task) -> CellRun:
        self.cells.append(CellRun(self._pipeline, requested, task))
        self._slots.expected = len(self.cells)
        return self.cells[-1]

    @property
    def remaining(self) -> list[CellRun]:
        return [cell for cell in self.cells if not cell.outcome]

    def drop_outdated(self, earlier_hosts: list[Host]) -> list[str]:
        """Checks each result that was kept against the cell as it is now, and drops those that are outdated.

        Returns the reasons why some could not be checked.
        """
        unchecked: dict[str, list[str]] = {}
        for cell in (cell for cell in self.cells if cell.outcome):
            anew, problem = CellRun(self._pipeline, cell.requested, Task()), None
            try:
                anew.reach(GpusProven)  # A remote engine's GPUs, and what a tag means now, show no sooner.
            except CellProblem as raised:
                problem = raised
            moved = not self.is_queued and resume.host_has_changed(cell.results, earlier_hosts, self.backend.machine)
            if moved or resume.outdated(cell.results, anew, problem):
                cell.outcome = []
                continue
            if problem and not resume.ended_alike(cell.results[0], problem):
                unchecked.setdefault(problem.summary, []).append(cell.record.id)
            if self.is_queued and cell.results[0].checks:
                self.measured_earlier.append(cell)
        return [unconfirmed(ids, why) for why, ids in unchecked.items()]

    def drop_for_other_gpu(self, earlier_hosts: list[Host]) -> list[CellRun]:
        """Drops the kept results that are from another driver or GPU, and returns the cells that have lost theirs.

        This is for a queued host whose job has started.
        """
        machine, kept, self.measured_earlier = self.backend.machine, self.measured_earlier, []
        dropped = [cell for cell in kept if resume.host_has_changed(cell.results, earlier_hosts, machine)]
        for cell in dropped:
            cell.outcome = []
        return dropped

    def announce(self, progress: Progress, sharing: Sequence["HostRun"] = ()) -> None:
        """Says what will be downloaded, and stops the run if it cannot fit. The hosts in `sharing` use its store."""
        cells = [cell for host_run in (self, *sharing) for cell in host_run.remaining]
        subjects = [cell.resolved.subject for cell in cells if cell.resolved]
        locks = [subject.locks for subject in subjects if isinstance(subject, BuiltCell) and subject.locks]
        pins = [pin for lock in locks for pin in lock.pins if not is_source(pin)]
        if not pins:
            return
        try:
            inventory = self.backend.inventory(pins)
        except CellProblem as problem:
            raise HostError(f"the store cannot be opened: {problem.summary}", problem) from None
        missing = inventory.missing(pins)
        fetched = [pin for pin in missing if not (pin.url.startswith("file:") or wheel_files.is_waiting(pin))]
        unsized = sum(pin.size is None for pin in fetched)
        words = f"{size_text(sum(pin.size or 0 for pin in fetched))} to download in {counted(len(fetched), 'wheel')}"
        if unsized:
            words += f", not counting {unsized} of unstated size"
        if self.backend.has_images:
            words += ", plus any base image that the engine lacks"
        progress.say(f"{counted(len(cells), 'cell')} to run: {words if fetched else 'no wheel to download'}.")
        needed = sum(pin.size or 0 for pin in missing) * UNPACKED_PER_PACKED
        if inventory.free_bytes is not None and needed > inventory.free_bytes:
            need, free = size_text(needed), size_text(inventory.free_bytes)
            summary = f"the wheels need about {need} in the store, which has {free} free"
            raise as_host_error(CellProblem("disk-full", summary))
