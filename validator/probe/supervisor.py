"""Runs each group of checks in a worker process, and accounts for every check whatever becomes of the worker."""

from __future__ import annotations

import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

from . import child, events, resources
from .checks import CHECKS, extra_of
from .child import Output
from .events import NEEDS_A_GPU, Result, Start
from .plan import SLOW_FACTOR, Plan
from .registry import EXTRAS
from .sweep.families import shares
from .user_checks import UserChecks

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_AS_IN_NVIDIA_SMI = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
_LISTING_SECONDS = 60
_OF_ANOTHER_PYTHON = ("PYTHON", "PYTEST_", "VIRTUAL_ENV", "CONDA_", "__PYVENV_")
_JIT_CACHES = (
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
)


def check_seconds(plan: Plan, name: str) -> float:
    """Returns how long the check may take before it counts as hung."""
    if extra_of(name) == "sweep":  # It stops by itself, and then still has to try its scripts.
        return plan.sweep_seconds(shares(plan.sweep)[name.partition("-")[2]]) + SLOW_FACTOR * plan.check_timeout + 60
    return plan.check_timeout * (SLOW_FACTOR if CHECKS[name].slow else 1)


def group_seconds(plan: Plan, extra: str | None) -> float:
    """Returns the time for a group of ordinary checks, or for all the checks of `extra`, which is speed or sweep."""
    if not extra:
        return plan.group_deadline
    return sum(check_seconds(plan, name) for name in plan.checks if extra_of(name) == extra)


def planned(plan: Plan, group: str, extra: str | None = None) -> list[str]:
    """Returns the names of the group's ordinary checks, or those of `extra`, which is speed or sweep."""
    return [name for name in plan.checks if (CHECKS[name].group, extra_of(name)) == (group, extra)]


def torch_shares(plan: Plan) -> list[list[str]]:
    """Splits the torch checks into a share for each process.

    The first share has the gates and all the checks that compile nothing. The rest are dealt out to the others.
    """
    names = planned(plan, "torch")
    compiling = [name for name in names if CHECKS[name].compiles]
    # The controller counted its own cores and memory, and the engine may be on a smaller machine.
    processes = min(plan.processes, resources.room_for_processes()) if plan.gpu and not plan.serial else 1
    others = min(processes - 1, len(compiling))
    if others < 1:
        return [names]
    leading = [name for name in names if name not in compiling]
    return [leading, *(compiling[first::others] for first in range(others))]


def with_gpus_by_number(env: dict[str, str], archive: str) -> dict[str, str]:
    """Returns variables that select the same GPUs by number, or by no variable if those are all that there are.

    Some packages and users' programs read CUDA_VISIBLE_DEVICES as numbers, and fail on a UUID.
    """
    wanted = env.get(_VISIBLE, "").split(",")
    if not all(name.startswith(("GPU-", "MIG-")) for name in wanted):
        return env
    unlimited = {name: value for name, value in env.items() if name != _VISIBLE}
    present = _uuids(archive, tuple({**unlimited, **_AS_IN_NVIDIA_SMI}.items()))
    if set(wanted) == set(present):
        return unlimited
    if not set(wanted) <= set(present):  # Of several MIG slices, CUDA reaches all but the first only by UUID.
        return env
    return {**unlimited, **_AS_IN_NVIDIA_SMI, _VISIBLE: ",".join(str(present.index(name)) for name in wanted)}


@functools.lru_cache(maxsize=None)
def _uuids(archive: str, env: tuple[tuple[str, str], ...]) -> list[str]:
    """Returns the UUIDs of the GPUs that CUDA sees with these variables.

    It asks in a process of its own, since the supervisor never loads CUDA.
    """
    command = [sys.executable, "-I", "-B", archive, "uuids"]
    try:
        done = subprocess.run(command, env=dict(env), capture_output=True, text=True, timeout=_LISTING_SECONDS)
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.split()


def drop_inherited(plan: Plan) -> None:
    """Removes the variables of the host's Python from this process, if validator put the environment together.

    An existing environment is taken as it is.
    """
    if plan.pythons:
        for name in [name for name in os.environ if name.startswith(_OF_ANOTHER_PYTHON)]:
            del os.environ[name]


class Group:
    """Checks that run one after another in a worker process, which is replaced if it crashes or hangs."""

    def __init__(self, plan: Plan, archive: str, env: dict[str, str], name: str, checks: list[str]) -> None:
        """Prepares to run `checks`, which are some of the group `name`.

        Those of the sweep and those of speed are never mixed with others.
        """
        extra = extra_of(checks[0]) if checks else None
        self._plan, self._archive, self._env = plan, archive, env
        if name == "torch" and plan.peer and not extra:
            self._env = {**env, _VISIBLE: f"{env[_VISIBLE]},{plan.peer}"}
        python = plan.pythons.get("torch" if name == "binaries" else name)
        # The matrix's PYTHONPATH counts as it does for the user's checks. The kernel checks' environment is only ours.
        isolation = "-I" if name == "kernel" else "-s"
        self._probe = [*([python, isolation] if python else [sys.executable]), "-B", archive]
        self._deadline = time.monotonic() + group_seconds(plan, extra)
        self._todo = list(checks)
        self._past_its_gates = threading.Event()
        self._note_progress()
        self.failed_gate: str | None = None

    def run_beside(self, leader: Group) -> None:
        """Runs the checks at the same time as the leader's.

        The worker starts at once, but what it finds counts only if the leader's gates have passed.
        """
        with self._worker() as worker:
            if leader._past_its_gates.wait(self._deadline - time.monotonic()) and not leader.failed_gate:
                self._follow(worker)
        self.run(leader.failed_gate)

    def run(self, failed_gate: str | None = None) -> None:
        """Runs the remaining checks, with a new worker whenever one ends early.

        `failed_gate` is a check of an earlier group that has made this one pointless.
        """
        finds_packages = "binaries" in self._todo
        if not self._plan.gpu:
            self._leave_out([name for name in self._todo if CHECKS[name].gpu], NEEDS_A_GPU)
        if failed_gate:
            self._leave_out(self._todo, f"{failed_gate} failed")
        while self._todo:
            if time.monotonic() > self._deadline:
                self._leave_out(self._todo, "the cell's deadline had passed")
            else:
                with self._worker() as worker:
                    self._follow(worker)
        if finds_packages:
            from .packages.checks import check_packages  # Imported while the other groups are already at work.

            check_packages(self._plan, self._probe, with_gpus_by_number(self._env, self._archive), self._deadline)

    def _worker(self) -> child.Child:
        return child.Child([*self._probe, "work", *self._todo], self._env)

    def _note_progress(self) -> None:
        if not any(CHECKS[name].gate for name in self._todo):
            self._past_its_gates.set()

    def _leave_out(self, names: list[str], reason: str) -> None:
        for name in list(names):
            self._todo.remove(name)
            events.emit(self._plan.token, Result(name, "not-run", detail=reason))
        self._note_progress()

    def _follow(self, worker: child.Child) -> None:
        """Passes on the worker's results until it is of no more use, with at least one more check accounted for."""
        last_failed = False
        started: list[str] = []

        def on_start(name: str) -> None:
            started.append(name)
            events.emit(self._plan.token, Start(name))

        while self._todo:
            name = self._todo[0]
            deadline = min(time.monotonic() + check_seconds(self._plan, name), self._deadline)
            result = worker.next_result(name, self._plan.token, Output(name), deadline, on_start)
            if result.ended == "crash" and last_failed and name not in started:
                return  # A worker ends itself after a failure that spoils its CUDA context. That is no crash.
            self._finish(result)
            if result.ended in ("crash", "timeout"):
                return
            last_failed = result.status == "fail"

    def _finish(self, result: Result) -> None:
        name, failed = result.check, result.status == "fail"
        self._todo.remove(name)
        events.emit(self._plan.token, result)
        if failed and CHECKS[name].gate:
            self.failed_gate = name
            pointless = [later for later in self._todo if CHECKS[later].gpu or not CHECKS[name].gpu]
            self._leave_out(pointless, f"{name} failed")
        self._note_progress()


def supervise(plan: Plan, archive: str) -> None:
    """Runs the built-in groups side by side, then the user's checks, and last the timings and the sweep."""
    scratch = tempfile.mkdtemp(prefix="validator-", dir=plan.scratch)

    def stop(number: int, _: object) -> None:
        for running in list(child.RUNNING):
            running.kill()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(128 + number)

    import resource  # Unix only, and the controller imports this module anywhere.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash would dump gigabytes.
    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    env = {**os.environ, **plan.env, "TMPDIR": scratch}
    env.setdefault("OMP_NUM_THREADS", "2")  # The CPU references are small, and cells run side by side.
    for variable in _JIT_CACHES:  # A kernel from an earlier run would hide a compiler that no longer works.
        env[variable] = tempfile.mkdtemp(dir=scratch)
    leading, *other_shares = torch_shares(plan)
    torch = Group(plan, archive, env, "torch", leading)
    kernel, binaries = (Group(plan, archive, env, name, planned(plan, name)) for name in ("kernel", "binaries"))
    threads = [threading.Thread(target=group.run) for group in (kernel, torch, binaries)]
    for checks in other_shares:
        threads.append(threading.Thread(target=Group(plan, archive, env, "torch", checks).run_beside, args=(torch,)))
    for thread in threads:
        thread.start()
        if plan.serial:
            thread.join()
    for thread in threads:
        thread.join()
    if plan.own:
        UserChecks(plan, archive, with_gpus_by_number(env, archive)).run()
    for extra in EXTRAS:
        Group(plan, archive, env, "torch", planned(plan, "torch", extra)).run(torch.failed_gate)
    shutil.rmtree(scratch, ignore_errors=True)
