"""Decides when a probe may run, and on which GPU."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from validator.launch.machine import Device
from validator.probe import resources
from validator.running.options import default_jobs
from validator.tasks import POLL_SECONDS, Task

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
        """Without `may_spread`, a probe keeps to one process for its torch checks, as in a job of a fixed size."""
        self._jobs, self._may_spread = jobs, may_spread
        self.expected = jobs
        """How many cells the run has to probe, once that is known."""
        self._taken: list[GpuSlot] = []
        self._waiting_alone = 0
        self._changed = threading.Condition()

    @contextmanager
    def take(self, devices: Sequence[Device], task: Task, *, every_device: bool, alone: bool) -> Iterator[GpuSlot]:
        """A slot on the least used of `devices`, or on all of them. With `alone`, no other probe runs meanwhile."""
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
        """Where a run has fewer probes at once than the host has room for, each may use more processes."""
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
