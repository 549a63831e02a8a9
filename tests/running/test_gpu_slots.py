import threading
from contextlib import ExitStack

import pytest

from validator.backends.bundle import ProbePlan
from validator.backends.machine import Device, this_machine
from validator.probe.events import Survey
from validator.running import options
from validator.running.probing import GpuSlots, on_devices
from validator.util.errors import Cancelled, UsageError
from validator.util.tasks import Task


def device(index, name="A100", memory=40, **more):
    return Device(index, f"GPU-{index}abc", name, "8.0", memory << 30, **more)


def seated(devices, jobs=8, **how):
    """The GPUs that probes get, until one would have to wait."""
    impatient, taken, slots = threading.Event(), [], GpuSlots(jobs)
    impatient.set()
    with ExitStack() as stack, pytest.raises(Cancelled):
        while True:
            turn = slots.take(devices, Task(cancelled=impatient), **{"every_device": False, "alone": False, **how})
            taken.append([gpu.index for gpu in stack.enter_context(turn).devices])
    return taken


def test_probes_spread_over_gpus_within_their_memory_and_mode():
    assert seated([device(0), device(1)], jobs=4) == [[0], [1], [0], [1]]
    assert seated([device(0, memory=6), device(1, exclusive_mode=True)]) == [[0], [1], [0]]
    assert seated([device(0, busy=True), device(1)], jobs=2) == [[1], [1]]
    assert seated([device(0), device(1)], alone=True, every_device=True) == [[0, 1]]
    assert seated([], jobs=2) == [[], []]


def test_unlike_gpus_are_each_a_target_and_can_be_chosen():
    gpus = (device(0), device(1, "T4"), device(2))
    survey = Survey(gpus, driver="535.104.05", driver_cuda="13.0", libcuda="/cuda/compat/libcuda.so")
    machine = this_machine().with_survey(survey)
    assert [(name, len(same)) for name, same in machine.targets()] == [("A100", 2), ("T4", 1)]
    assert machine.host.driver_cuda == "12.2"  # The host's own, not the forward-compatibility library's
    assert [gpu.index for gpu in this_machine().with_survey(survey, "1,GPU-2a").devices] == [1, 2]
    with pytest.raises(UsageError, match="names no single GPU"):
        this_machine().with_survey(survey, "7")


@pytest.mark.parametrize(("cores", "gigabytes", "jobs"), [(1, 64, 2), (8, 64, 8), (128, 1024, 16), (128, 16, 5)])
def test_the_default_jobs_fit_the_cores_and_the_memory(monkeypatch, cores, gigabytes, jobs):
    monkeypatch.setattr(options.resources, "cores", lambda: cores)
    monkeypatch.setattr(options.resources, "memory_limits", lambda: [2048 << 30, gigabytes << 30])
    assert options.default_jobs() == jobs


def test_a_hosts_only_gpu_is_not_named_by_its_uuid():
    """On a Jetson, torch up to 2.11 finds no GPU by the UUID that CUDA gives it."""

    def variables(*gpus):
        machine = this_machine().with_survey(Survey(gpus), "0")
        return on_devices(ProbePlan(), machine.devices, machine).env

    assert variables(device(0)) == {}
    assert variables(device(0), device(1)) == {"CUDA_VISIBLE_DEVICES": "GPU-0abc"}


@pytest.mark.parametrize(
    ("gpu", "jobs", "cells", "processes"),
    [
        (device(0, memory=80), 16, 1, 8),
        (device(0, memory=80), 1, 48, 8),
        (device(0, memory=80), 16, 5, 3),
        (device(0, memory=80), 16, 48, 1),
        (device(0, memory=8), 16, 1, 2),
        (device(0, memory=80, free_bytes=4 << 30), 16, 1, 1),
        (device(0, memory=80, exclusive_mode=True), 16, 1, 1),
    ],
)
def test_a_probe_gets_the_room_that_the_other_cells_leave(monkeypatch, gpu, jobs, cells, processes):
    monkeypatch.setattr(options.resources, "cores", lambda: 16)
    monkeypatch.setattr(options.resources, "memory_limits", lambda: [128 << 30])
    monkeypatch.setattr(options.resources, "idle_cores", lambda: 16)
    slots = GpuSlots(jobs)
    slots.expected = cells
    with slots.take([gpu], Task(), every_device=False, alone=False) as slot:
        assert slots.processes_for(slot) == processes
        monkeypatch.setattr(options.resources, "idle_cores", lambda: 2)  # Other programs are at work.
        assert slots.processes_for(slot) == min(processes, 2)
        assert GpuSlots(jobs, may_spread=False).processes_for(slot) == 1
