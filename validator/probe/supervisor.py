"""Runs each group of checks in a worker process, and accounts for every check whatever becomes of the worker."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
import threading
import time

from . import child, protocol
from .checks import CHECKS
from .events import NEEDS_A_GPU, Result, Start
from .output import Output, describe_exit
from .own_checks import OwnChecks
from .plan import SLOW_FACTOR, Plan

_JIT_CACHES = (
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
)


class Group:
    def __init__(self, plan: Plan, archive: str, name: str, env: dict[str, str]) -> None:
        self._plan, self._env = plan, env
        python = plan.pythons.get("torch" if name == "binaries" else name)
        # The matrix's PYTHONPATH counts as it does for the user's checks. The kernel checks' environment is only ours.
        isolation = "-I" if name == "kernel" else "-s"
        self._probe = [*([python, isolation] if python else [sys.executable]), "-B", archive]
        self._deadline = time.monotonic() + plan.group_deadline
        self._todo = [check for check in plan.checks if CHECKS[check].group == name]

    def run(self) -> None:
        finds_packages = "binaries" in self._todo
        if not self._plan.gpu:
            self._leave_out([name for name in self._todo if CHECKS[name].gpu], NEEDS_A_GPU)
        while self._todo:
            if time.monotonic() > self._deadline:
                self._leave_out(self._todo, "the cell's deadline had passed")
            else:
                with child.Child([*self._probe, "work", *self._todo], self._env) as worker:
                    self._follow(worker)
        if finds_packages:
            from .packages.checks import check_packages  # Imported while the other groups are already at work.

            check_packages(self._plan, self._probe, self._env, self._deadline)

    def _leave_out(self, names: list[str], reason: str) -> None:
        for name in list(names):
            self._todo.remove(name)
            protocol.emit(self._plan.token, Result(name, "not-run", detail=reason))

    def _follow(self, worker: child.Child) -> None:
        """Returns when this worker is of no more use, with at least one more check accounted for."""
        may_stop = False
        while self._todo:
            name, output, started = self._todo[0], Output(self._todo[0]), False
            seconds = self._plan.check_timeout * (SLOW_FACTOR if CHECKS[name].slow else 1)
            began = time.monotonic()
            try:
                while (line := worker.read_line(min(began + seconds, self._deadline))) is not None:
                    text, event = protocol.split(self._plan.token, line)
                    if text.strip():
                        output.add(text)
                    if isinstance(event, Result) and event.check == name:
                        break
                    if event == Start(name):
                        started = True
                        protocol.emit(self._plan.token, Start(name))
                else:
                    if may_stop and not started:
                        return
                    self._finish(_crash(name, worker.returncode or 0), output)
                    return
            except TimeoutError:
                detail = f"no result after {time.monotonic() - began:.0f} s"
                self._finish(Result(name, "fail", ended="timeout", detail=detail), output)
                return
            self._finish(event, output)
            may_stop = event.status == "fail"

    def _finish(self, result: Result, output: Output) -> None:
        name, failed = result.check, result.status == "fail"
        self._todo.remove(name)
        if failed:
            result.output = output.tail()
        protocol.emit(self._plan.token, result)
        if failed and CHECKS[name].gate:
            pointless = [later for later in self._todo if CHECKS[later].gpu or not CHECKS[name].gpu]
            self._leave_out(pointless, f"{name} failed")


def _crash(name: str, code: int) -> Result:
    return Result(name, "fail", ended="crash", detail=describe_exit(code), facts={"exit": code})


def supervise(plan: Plan, archive: str) -> None:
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
    groups = [Group(plan, archive, name, env) for name in ("kernel", "torch", "binaries")]
    threads = [threading.Thread(target=group.run) for group in groups]
    for thread in threads:
        thread.start()
        if plan.serial:
            thread.join()
    for thread in threads:
        thread.join()
    OwnChecks(plan, archive, env).run()
    shutil.rmtree(scratch, ignore_errors=True)
