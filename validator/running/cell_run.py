"""One cell on its way through the stages of a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from validator.backends.interface import Backend
from validator.model import CellResult
from validator.resolving import absent_versions
from validator.running import forecasts, records
from validator.running.probing import Prober
from validator.running.provisioning import Provisioner
from validator.running.stages import Finished, GpusProven, Requested, Resolved, Stage
from validator.util.errors import CellProblem, DoesNotExist
from validator.util.tasks import Task

S = TypeVar("S", bound=Stage)


@dataclass(frozen=True)
class Pipeline:
    """The stages, with the parts that all the cells of one host share."""

    backend: Backend
    provisioner: Provisioner
    prober: Prober

    def stages(self, requested: Requested, task: Task) -> Iterator[Stage]:
        """Runs the cell's stages one by one, and yields what each gives.

        This is the one place that has their order. A stage that fails raises CellProblem.
        """
        try:
            chosen = self.provisioner.choose(requested, task)
            yield chosen
            resolved = forecasts.with_outlook(self.provisioner.lock(requested, chosen, task), self.backend)
            yield resolved
            on_base = self.provisioner.fetch_base(requested, resolved.record, resolved.subject, task)
            yield on_base
        except DoesNotExist as skip:
            raise absent_versions.explained(skip, requested.cell, self.provisioner.resolver.indexes) from None
        self.backend.prove_gpus(on_base.base, task)
        yield GpusProven(on_base.record)
        on_base = self.provisioner.build_packages(requested, on_base, task)
        yield on_base
        provisioned = self.provisioner.install(requested, on_base, task)
        yield provisioned
        results = self.prober.probe(provisioned, task)
        yield Finished(on_base.record, [forecasts.compared(result, on_base, self.backend) for result in results])


class CellRun:
    """One cell's progress. It goes as far through the stages as it is asked to, and remembers what they gave."""

    def __init__(self, pipeline: Pipeline, requested: Requested, task: Task) -> None:
        self.requested, self.task = requested, task
        self._backend = pipeline.backend
        self._remaining = pipeline.stages(requested, task)
        self._reached: list[Stage] = [requested]
        self.outcome: list[CellResult] | CellProblem = []
        """Its results, or the problem that ended it before its probe. Empty until the cell has ended."""

    @property
    def results(self) -> list[CellResult]:
        return self.ended_by(self.outcome) if isinstance(self.outcome, CellProblem) else self.outcome

    @property
    def record(self) -> CellResult:
        """Returns all that is known of the cell so far, whichever GPU it runs on."""
        return self._reached[-1].record

    @property
    def resolved(self) -> Resolved | None:
        return self.reached(Resolved)

    def reached(self, kind: type[S]) -> S | None:
        return next((stage for stage in self._reached if isinstance(stage, kind)), None)

    def reach(self, kind: type[S]) -> S:
        """Runs the stages up to the one of this kind, and returns it."""
        while not (found := self.reached(kind)):
            self._reached.append(next(self._remaining))
        return found

    def ended_by(self, problem: CellProblem) -> list[CellResult]:
        """Returns the results that this problem gives, which are the same on each GPU model that is known so far."""
        machine = self._backend.machine
        return [records.ended_by(problem, self.record.fork(gpu=model), machine.host) for model, _ in machine.targets()]
