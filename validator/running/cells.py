"""One cell's way: resolve, provision, probe, diagnose."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from validator import versions
from validator.backends.bundle import ProbePlan
from validator.backends.gpus import Device
from validator.backends.interface import Backend, Base
from validator.backends.store import Environment
from validator.catalog import requirements
from validator.diagnosis import verdict
from validator.diagnosis.evidence import Wanted
from validator.errors import CellProblem
from validator.matrix.model import Cell, Matrix
from validator.planning.locks import Platform
from validator.planning.stacks import Locks, Resolver, Stack, SystemNeeds, cudnn_pin
from validator.probe import checks
from validator.reports.model import CellResult, Host
from validator.running import records
from validator.running.options import DEFAULT_SUITE, DEFAULT_TIMEOUT
from validator.running.seats import Seats
from validator.support import Once, fingerprint
from validator.tasks import Task

_CONTENTION = {"gpu-out-of-memory", "host-out-of-memory", "check-timeout", "gpu-busy-exclusive", "probe-incomplete"}
_FROM_THE_PROBE = {"verdict", "features", "loaded", "checks", "causes", "ran_on_gpu", "exclusive", "seconds"}


@dataclass
class Work:
    """A cell on its way through a run."""

    cell: Cell
    record: CellResult
    """What holds whichever GPU it runs on."""
    task: Task
    stack: Stack | None = None
    locks: Locks | None = None
    results: list[CellResult] = field(default_factory=list)
    """One for each GPU model, once probed."""


@dataclass(frozen=True)
class Provisioned:
    base: Base
    plan: ProbePlan
    wanted: Wanted


class CellRunner:
    def __init__(self, matrix: Matrix, backend: Backend, resolver: Resolver, jobs: int) -> None:
        self._matrix, self._backend, self._resolver = matrix, backend, resolver
        self._seats = Seats(jobs)
        self._once = Once()
        self.suite = matrix.suite or DEFAULT_SUITE

    def resolve(self, work: Work) -> None:
        """Downloads nothing large."""
        if work.cell.torch:
            system = SystemNeeds(compiler="compile" in self._matrix.require)
            work.stack = replace(self._resolver.stack(work.cell), system=system)
            work.record.notes += work.stack.torch.notes
            work.record.resolved.torch = work.stack.torch.label
            self._lock(work, work.stack, self._backend.expected_platform(work.stack))

    def _lock(self, work: Work, stack: Stack, platform: Platform) -> Locks:
        locks = work.locks = self._resolver.locks(stack, platform, nvrtc_wheel=not self._backend.has_images)
        resolved, cudnn = work.record.resolved, cudnn_pin(locks.torch)
        resolved.lock, resolved.kernel_lock, resolved.cudnn_pinned = locks.torch, locks.kernel, locks.cudnn_pinned
        resolved.python, resolved.cudnn = platform.python, cudnn.version if cudnn else None
        return locks

    def execute(self, work: Work) -> None:
        base = self._base(work)
        machine = self._backend.prove_gpus(base, work.task)
        provisioned = self.provision(work, base)
        for model, devices in machine.targets():
            record = work.record.model_copy(deep=True, update={"gpu": model})
            record.resolved.image_requirement_met = verdict.requirement_met(record, machine.host)
            if record.resolved.image_requirement_met is False:
                asked = record.resolved.image_requirement[0].split()[0]
                record.notes.append(
                    f"the image's declared driver requirement ({asked}) is not met; NVIDIA's hook refuses it"
                )
            try:
                self._probe_once(record, provisioned, machine.host, devices, work.task)
            except CellProblem as problem:
                records.end_with(record, problem, machine.host)
            work.results.append(record)

    def _base(self, work: Work) -> Base:
        base = (
            self._backend.base(work.stack, work.task)
            if work.stack
            else self._backend.existing(work.cell.image, work.task)
        )
        resolved = work.record.resolved
        resolved.image, resolved.digest, resolved.image_pinned = base.image, base.digest, base.pinned
        resolved.image_bytes, resolved.image_requirement = base.size, requirements.declared(base.env)
        work.record.notes += base.notes
        return base

    def provision(self, work: Work, base: Base) -> Provisioned:
        names = tuple(check.name for check in checks.select(self.suite, self._matrix.require))
        plan = ProbePlan(names, check_timeout=self._matrix.timeout or DEFAULT_TIMEOUT)
        stack, has_image = work.stack, self._backend.has_images
        if not (stack and base.platform and base.python):
            # cuda-python prefers a wheel's NVRTC, and a host's toolkit may have nothing to do with this environment.
            return Provisioned(base, plan if has_image else replace(plan, nvrtc_sources=("wheel", "system")), Wanted())
        locks = self._lock(work, stack, base.platform)
        environments = {
            "torch": Environment(base.python, locks.torch),
            "kernel": Environment(base.python, locks.kernel),
        }
        self._backend.install(base, list(environments.values()), work.task)
        paths = {group: environment.path(self._backend.store_path) for group, environment in environments.items()}
        resolved = work.record.resolved
        if stack.cudnn == "image":
            resolved.cudnn = versions.trim(base.env.get("NV_CUDNN_VERSION", ""), 4) or None
        plan = replace(
            plan,
            pythons={group: f"{path}/bin/python" for group, path in paths.items()},
            nvrtc_sources=("system",) if has_image else ("wheel",),
            nvrtc_promised=not has_image or stack.flavor != "base",
        )
        place = "image" if stack.cudnn == "image" else "wheel" if resolved.cudnn else None
        wanted = Wanted(None, paths["torch"], stack.torch.label, resolved.cudnn, place, stack.cuda, stack.python)
        return Provisioned(base, plan, wanted)

    def _probe_once(
        self, record: CellResult, cell: Provisioned, host: Host, devices: Sequence[Device], task: Task
    ) -> None:
        """Cells that resolve to the same stack share one probe."""
        wanted = replace(cell.wanted, cuda=versions.trim(cell.wanted.cuda or "", 2), python=None)
        key = fingerprint(cell.base.handle, replace(cell.plan, token=""), wanted, record.gpu)
        first, probed = self._once(key, lambda: (record.id, self._probe(record, cell, host, devices, task)))
        for name in _FROM_THE_PROBE:
            setattr(record, name, getattr(probed, name))
        record.notes += probed.notes
        if first != record.id:
            record.notes.append(f"the same stack as {first}, so it ran once")
            task.log(f"See the log of {first}, which is the same stack.")

    def _probe(
        self, record: CellResult, cell: Provisioned, host: Host, devices: Sequence[Device], task: Task
    ) -> CellResult:
        """Contention must not turn into a verdict: what ran out of memory or time beside others runs again alone."""
        for alone in (False, True):
            task.stage("waiting for its turn", passing=True)
            with self._seats.take(devices, task, every_device="nccl" in cell.plan.checks, alone=alone) as seat:
                task.stage("probing again, alone" if alone else "probing")
                plan = replace(
                    cell.plan,
                    gpu=bool(devices),
                    serial=any(device.exclusive_mode for device in seat.devices),
                    env={**cell.plan.env, "CUDA_VISIBLE_DEVICES": ",".join(device.uuid for device in seat.devices)},
                )
                started = time.monotonic()
                transcript = self._backend.probe(cell.base, plan, seat.devices, task)
            result = record.model_copy(deep=True, update={"notes": [], "seconds": time.monotonic() - started})
            result.exclusive = bool(devices) and not (seat.shared_host or any(device.busy for device in seat.devices))
            verdict.judge(result, host, transcript, plan.checks, replace(cell.wanted, gpu=record.gpu))
            if not (seat.shared_host and _CONTENTION & {cause.id for cause in result.causes}):
                break
        return result
