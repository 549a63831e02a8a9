"""Probes a provisioned cell on each GPU model, and judges the outcome."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from validator.backends.bundle import ProbePlan
from validator.backends.interface import Backend
from validator.backends.machine import Device, Machine
from validator.causes import named
from validator.judging import axes, verdict
from validator.model import CellResult, Host
from validator.probe import resources
from validator.running import records
from validator.running.options import default_jobs
from validator.running.stages import Evidence, Provisioned, with_resolved
from validator.util import versions
from validator.util.caching import Once, fingerprint
from validator.util.errors import CellProblem
from validator.util.tasks import POLL_SECONDS, Task

MEMORY_PER_PROBE = 3 << 30
_MOST_PROCESSES = 8
"""With these, a probe waits only for its slowest check. More would just queue for the driver as they start."""


@dataclass(eq=False)
class GpuSlot:
    devices: Sequence[Device]
    alone: bool
    shared_host: bool = False
    """Another probe ran on the host at some time."""


class GpuSlots:
    def __init__(self, jobs: int, may_spread: bool = True) -> None:
        """Lets at most `jobs` probes run at once.

        Without `may_spread`, a probe keeps to one process for its torch checks, as in a job of a fixed size.
        """
        self._jobs, self._may_spread = jobs, may_spread
        self.expected = jobs
        """How many cells the run has to probe, once that is known."""
        self._taken: list[GpuSlot] = []
        self._waiting_alone = 0
        self._changed = threading.Condition()

    @contextmanager
    def take(self, devices: Sequence[Device], task: Task, *, every_device: bool, alone: bool) -> Iterator[GpuSlot]:
        """Waits for a slot on the least used of `devices`, or on all of them, and holds it.

        With `alone`, no other probe runs meanwhile.
        """
        with self._changed:
            self._waiting_alone += alone
            try:
                while not (slot := self._free(devices, every_device, alone)):
                    task.check()
                    self._changed.wait(POLL_SECONDS)
            finally:
                self._waiting_alone -= alone
            for other in self._taken:
                other.shared_host = slot.shared_host = True
            self._taken.append(slot)
        try:
            yield slot
        finally:
            with self._changed:
                self._taken.remove(slot)
                self._changed.notify_all()

    def processes_for(self, slot: GpuSlot) -> int:
        """Returns how many processes the probe in this slot may use.

        Where a run has fewer probes at once than the host has room for, each may use more processes.
        """
        room = min([default_jobs(), *map(_capacity, slot.devices)]) if slot.devices and self._may_spread else 1
        return max(1, min(room // min(self._jobs, self.expected), resources.idle_cores(), _MOST_PROCESSES))

    def _free(self, devices: Sequence[Device], every_device: bool, alone: bool) -> GpuSlot | None:
        if len(self._taken) >= (1 if alone else self._jobs) or any(slot.alone for slot in self._taken):
            return None
        if self._waiting_alone and not alone:
            return None
        load = {device: sum(device in slot.devices for slot in self._taken) for device in devices}
        roomy = sorted((d for d in devices if load[d] < _capacity(d)), key=lambda d: (d.busy, load[d]))
        if len(roomy) < (len(devices) if every_device else min(1, len(devices))):
            return None
        return GpuSlot(devices if every_device else roomy[:1], alone)


def _capacity(device: Device) -> int:
    return 1 if device.exclusive_mode else max(1, (device.free_bytes or device.memory_bytes or 0) // MEMORY_PER_PROBE)


def on_devices(plan: ProbePlan, devices: Sequence[Device], machine: Machine) -> ProbePlan:
    uuids = [device.uuid for device in machine.to_name(devices)]
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)} if uuids and all(uuids) else {}
    serial = any(device.exclusive_mode for device in devices)
    return replace(plan, gpu=bool(devices), serial=serial, env={**plan.env, **visible})


class Prober:
    def __init__(self, backend: Backend, slots: GpuSlots | None) -> None:
        """Sets up the probing on one backend. Without `slots`, the backend schedules its probes itself."""
        self._backend, self._slots = backend, slots
        self._once = Once()

    def probe(self, cell: Provisioned, task: Task) -> list[CellResult]:
        """Probes the cell, and returns one result for each GPU model."""
        host, results = self._backend.machine.host, []
        for model, devices in self._backend.machine.targets():
            record = _with_requirement(cell.record.fork(gpu=model), host)
            try:
                result = self._shared_result(record, cell, devices, task)
                results.append(axes.judged(result, cell.promise) if cell.promise else result)
            except CellProblem as problem:
                results.append(records.ended_by(problem, record, host))
        return results

    def _shared_result(
        self, record: CellResult, cell: Provisioned, devices: Sequence[Device], task: Task
    ) -> CellResult:
        """Returns the cell's result on these devices. Cells that resolve to the same stack share one probe."""
        wanted = replace(cell.wanted, cuda=versions.trim(cell.wanted.cuda or "", 2), python=None, cudnn_named=False)
        key = fingerprint(cell.base.handle, replace(cell.plan, token=""), wanted, record.gpu)
        first, evidence = self._once(key, lambda: self._result(record, cell, devices, task))
        if first.id == record.id:
            return first
        task.log(f"The checks are in {first.log}, since that is the same stack.")
        own = self._judged(record, cell, evidence)  # A cuDNN that the cell names is held to more than a bundled one.
        return own.fork(notes=[*own.notes, f"the same stack as {first.id}, so it ran once"])

    def _result(
        self, record: CellResult, cell: Provisioned, devices: Sequence[Device], task: Task
    ) -> tuple[CellResult, Evidence]:
        """Probes the cell, and returns its result with the evidence for it.

        Contention must not turn into a verdict: what ran out of memory or time runs again alone, in one process.
        """
        # A timing needs the GPU to itself, and a sweep takes every core.
        evidence = self._evidence(cell, devices, task, alone=bool(record.extras))
        result = self._judged(record, cell, evidence)
        if evidence.beside_others and any(named(cause.id).from_contention for cause in result.causes):
            evidence = self._evidence(cell, devices, task, alone=True, again=True)
            result = self._judged(record, cell, evidence)
        return result, evidence

    def _evidence(
        self, cell: Provisioned, devices: Sequence[Device], task: Task, alone: bool, again: bool = False
    ) -> Evidence:
        task.stage("waiting for its turn", passing=True)
        turn = self._slots and self._slots.take(devices, task, every_device="nccl" in cell.plan.checks, alone=alone)
        with turn or nullcontext(GpuSlot(devices, alone)) as slot:
            if again:
                task.stage("probing again, alone")
            else:
                task.stage("probing alone" if alone else "probing")
            peers = _peer(devices, slot) if "peer-copy" in cell.plan.checks else []
            whole = on_devices(cell.plan, slot.devices, self._backend.machine)
            processes = self._slots.processes_for(slot) if self._slots and not alone else 1
            plans = replace(whole, peer=peers[0].uuid if peers else None, processes=processes).by_network()
            started, attached = time.monotonic(), [*slot.devices, *peers]
            transcript, *others = (self._backend.probe(cell.base, plan, attached, task) for plan in plans)
        for other in others:
            transcript.absorb(other)
        quiet = not (slot.shared_host or any(device.busy for device in slot.devices))
        exclusive, beside_others = bool(self._slots and devices and quiet), slot.shared_host or processes > 1
        return Evidence(transcript, time.monotonic() - started, exclusive, beside_others)

    def _judged(self, record: CellResult, cell: Provisioned, evidence: Evidence) -> CellResult:
        timed = record.fork(seconds=evidence.seconds, exclusive=evidence.exclusive)
        uuids = tuple(device.uuid if self._slots else "" for device in self._backend.machine.all_devices)
        wanted = replace(cell.wanted, gpu=record.gpu if self._slots else None, gpu_uuids=uuids)
        host, plan = self._backend.machine.host, cell.plan
        return verdict.judged(timed, host, evidence.transcript, plan.names, wanted, plan.listed)


def _peer(devices: Sequence[Device], slot: GpuSlot) -> list[Device]:
    """Returns a second GPU for the copy between two, if the slot has only one and another is free.

    It is used for a moment, and takes no slot.
    """
    if len(slot.devices) != 1:
        return []
    return [d for d in devices if d not in slot.devices and d.uuid and not (d.exclusive_mode or d.busy)][:1]


def _with_requirement(record: CellResult, host: Host) -> CellResult:
    met, notes = verdict.requirement_met(record, host), []
    if met is False:
        asked = record.resolved.image_requirement[0].split()[0]
        notes.append(f"the image's declared driver requirement ({asked}) is not met; NVIDIA's hook refuses it")
    return with_resolved(record, notes, image_requirement_met=met)
