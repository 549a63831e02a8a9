"""One host's share of a run."""

from contextlib import suppress
from dataclasses import replace

from validator.backends.interface import Backend
from validator.diagnosis.causes import describe
from validator.diagnosis.facts import Facts
from validator.errors import CellProblem, HostError
from validator.matrix.model import Matrix
from validator.resolving.stacks import Resolver
from validator.results import Host
from validator.running import forecasts, resume
from validator.running.cell_run import CellRun
from validator.running.gpu_slots import GpuSlots
from validator.running.probing import Prober
from validator.running.provisioning import Provisioner
from validator.store.installer import UNPACKED_PER_PACKED
from validator.tasks import Progress, Task
from validator.wording import counted, size_text


class HostRun:
    def __init__(self, matrix: Matrix, backend: Backend, resolver: Resolver, jobs: int, works: list[CellRun]) -> None:
        self.backend, self.works = backend, works
        self.provisioner = Provisioner(matrix, backend, resolver)
        self._prober = Prober(backend, None if backend.schedules_probes else GpuSlots(jobs))

    @property
    def remaining(self) -> list[CellRun]:
        return [work for work in self.works if not work.ended]

    def drop_outdated(self, earlier_hosts: list[Host]) -> None:
        """A remote engine's GPUs, and what a tag means now, show only once a cell's base is at hand."""
        for work in (work for work in self.works if work.results):
            fresh = replace(work, record=work.record.fork(), task=Task())
            with suppress(CellProblem):  # Whatever could be found out before it still counts.
                self.provisioner.resolve(fresh)
                self.backend.prove_gpus(self.provisioner.base(fresh), fresh.task)
            if resume.outdated(work.results, earlier_hosts, fresh, self.backend.machine):
                work.results = []

    def execute(self, work: CellRun) -> None:
        base = self.provisioner.base(work)
        self.backend.prove_gpus(base, work.task)
        results = self._prober.probe(work, self.provisioner.provision(work, base))
        for result in results:
            forecasts.compare(result, work, self.backend)
        work.results = results

    def announce(self, progress: Progress) -> None:
        """Says what will be downloaded, and stops the run if it cannot fit."""
        works = self.remaining
        pins = [pin for work in works if work.locks for pin in (*work.locks.torch, *work.locks.kernel)]
        if not pins:
            return
        try:
            inventory = self.backend.inventory(pins)
        except CellProblem as problem:
            raise HostError(f"the store cannot be opened: {problem.summary}", problem) from None
        missing = inventory.missing(pins)
        fetched = [pin for pin in missing if not pin.url.startswith("file:")]
        unsized = sum(pin.size is None for pin in fetched)
        words = f"{size_text(sum(pin.size or 0 for pin in fetched))} to download in {counted(len(fetched), 'wheel')}"
        words += f", not counting {unsized} of unstated size" if unsized else ""
        words += ", plus any base image that the engine lacks" if self.backend.has_images else ""
        progress.say(f"{counted(len(works), 'cell')} to run: {words if fetched else 'no wheel to download'}.")
        needed = sum(pin.size or 0 for pin in missing) * UNPACKED_PER_PACKED
        if inventory.free_bytes is not None and needed > inventory.free_bytes:
            need, free = size_text(needed), size_text(inventory.free_bytes)
            summary = f"the wheels need about {need} in the store, which has {free} free"
            fix = describe("disk-full", Facts()).fix
            raise HostError(f"{summary} [disk-full]\n  fix: {fix}", CellProblem("disk-full", summary))
