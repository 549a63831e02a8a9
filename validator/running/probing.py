"""Probes a provisioned cell on each GPU model, and judges the outcome."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from validator import versions
from validator.backends.interface import Backend
from validator.caching import Once, fingerprint
from validator.diagnosis import verdict
from validator.diagnosis.causes import named
from validator.errors import CellProblem
from validator.launch.bundle import ProbePlan
from validator.launch.machine import Device
from validator.results import CellResult
from validator.running import records
from validator.running.cell_run import CellRun, Provisioned
from validator.running.gpu_slots import GpuSlot, GpuSlots
from validator.tasks import Task

_FROM_THE_PROBE = ("verdict", "features", "loaded", "checks", "causes", "ran_on_gpu", "exclusive", "seconds")


def on_devices(plan: ProbePlan, devices: Sequence[Device]) -> ProbePlan:
    uuids = [device.uuid for device in devices]
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)} if all(uuids) else {}
    serial = any(device.exclusive_mode for device in devices)
    return replace(plan, gpu=bool(devices), serial=serial, env={**plan.env, **visible})


class Prober:
    def __init__(self, backend: Backend, slots: GpuSlots | None) -> None:
        """Without `slots`, the backend schedules its probes itself."""
        self._backend, self._slots = backend, slots
        self._once = Once()

    def probe(self, work: CellRun, cell: Provisioned) -> list[CellResult]:
        machine, results = self._backend.machine, []
        for model, devices in machine.targets():
            record = work.record.fork(gpu=model)
            record.resolved.image_requirement_met = verdict.requirement_met(record, machine.host)
            if record.resolved.image_requirement_met is False:
                asked = record.resolved.image_requirement[0].split()[0]
                record.notes.append(
                    f"the image's declared driver requirement ({asked}) is not met; NVIDIA's hook refuses it"
                )
            try:
                self._share(record, cell, devices, work.task)
            except CellProblem as problem:
                records.end_with(record, problem, machine.host)
            results.append(record)
        return results

    def _share(self, record: CellResult, cell: Provisioned, devices: Sequence[Device], task: Task) -> None:
        """Cells that resolve to the same stack share one probe."""
        wanted = replace(cell.wanted, cuda=versions.trim(cell.wanted.cuda or "", 2), python=None)
        key = fingerprint(cell.base.handle, replace(cell.plan, token=""), wanted, record.gpu)
        first, log, probed = self._once(key, lambda: (record.id, record.log, self._run(record, cell, devices, task)))
        for name in _FROM_THE_PROBE:
            setattr(record, name, getattr(probed, name))
        record.notes += probed.notes
        if first != record.id:
            record.notes.append(f"the same stack as {first}, so it ran once")
            task.log(f"The checks are in {log}, since that is the same stack.")

    def _run(self, record: CellResult, cell: Provisioned, devices: Sequence[Device], task: Task) -> CellResult:
        """Contention must not turn into a verdict: what ran out of memory or time beside others runs again alone."""
        every_device = "nccl" in cell.plan.checks
        for alone in (False, True):
            task.stage("waiting for its turn", passing=True)
            turn = self._slots and self._slots.take(devices, task, every_device=every_device, alone=alone)
            with turn or nullcontext(GpuSlot(devices, alone)) as slot:
                task.stage("probing again, alone" if alone else "probing")
                started, plans = time.monotonic(), on_devices(cell.plan, slot.devices).by_network()
                transcript, *others = (self._backend.probe(cell.base, plan, slot.devices, task) for plan in plans)
            for other in others:
                transcript.absorb(other)
            result = record.fork(notes=[], seconds=time.monotonic() - started)
            quiet = not (slot.shared_host or any(device.busy for device in slot.devices))
            result.exclusive = bool(self._slots and devices and quiet)
            wanted = replace(cell.wanted, gpu=record.gpu if self._slots else None)
            verdict.judge(result, self._backend.machine.host, transcript, cell.plan.names, wanted)
            if not (slot.shared_host and any(named(cause.id).from_contention for cause in result.causes)):
                break
        return result
