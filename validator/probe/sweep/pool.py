"""Processes that run cases side by side. One that crashes or hangs loses its case, and is replaced.

They are forked from a process that has imported torch and never touches the GPU, so a new one is ready at once.
"""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import sys
import time
import warnings
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from typing import Any, Callable, Hashable, Sequence

from ..child import describe_exit
from .family import Outcome

_START_SECONDS = 20
"""A new process gets this much longer for its first job, in which it loads CUDA and cuDNN."""


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    sizes: Hashable = None
    history: Hashable = None
    """No process gets two jobs of the same `sizes` that differ in this, because torch would remember the first."""
    fresh: bool = False
    """It must be the only job of its process."""


@dataclass
class _Worker:
    process: Any
    pipe: Connection
    seen: dict[Hashable, Hashable] = field(default_factory=dict)

    def suits(self, job: Job) -> bool:
        return not job.fresh and self.seen.get(job.sizes, job.history) == job.history


class Pool:
    def __init__(self, size: int, patience: float) -> None:
        """Makes a pool of up to `size` processes. `patience` is the seconds after which a job counts as hung."""
        self.size, self.patience = size, patience
        self._idle: list[_Worker] = []
        importlib.import_module("torch")
        with contextlib.suppress(ImportError):  # Every process would spend half a second on it, in its first backward.
            importlib.import_module("torch.fx.experimental.symbolic_shapes")

    def run(self, jobs: Sequence[Job], deadline: float) -> list[Any]:
        """Runs the jobs, and returns each one's value, or an Outcome that says why there is none.

        No job starts after the `deadline`.
        """
        values: list[Any] = [Outcome("unjudged", message="there was no time left")] * len(jobs)
        waiting = list(enumerate(jobs))[::-1]
        busy: dict[Connection, tuple[_Worker, int, float]] = {}
        while True:
            while waiting and len(busy) < self.size and time.monotonic() < deadline:
                index, job = waiting.pop()
                worker = self._worker_for(job, room=self.size - len(busy))
                limit = self.patience * (1 if worker.seen else 2) + (0 if worker.seen else _START_SECONDS)
                worker.seen[job.sizes] = job.history
                with contextlib.suppress(OSError):  # A process that has died shows as a crash below.
                    worker.pipe.send((job.function, job.arguments))
                busy[worker.pipe] = (worker, index, time.monotonic() + limit)
            if not busy:
                return values
            ready = wait(list(busy), max(0.0, min(due for _, _, due in busy.values()) - time.monotonic()))
            for pipe, (worker, index, due) in list(busy.items()):
                if pipe in ready or time.monotonic() >= due:
                    del busy[pipe]
                    values[index] = self._collect(worker, pipe in ready, keep=not jobs[index].fresh)

    def _worker_for(self, job: Job, room: int) -> _Worker:
        for worker in self._idle:
            if worker.suits(job) and worker.process.is_alive():
                self._idle.remove(worker)
                return worker
        if len(self._idle) >= room:
            self._end(self._idle.pop(0))
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        return _Worker(process, ours)

    def _collect(self, worker: _Worker, answered: bool, keep: bool) -> Any:
        value, usable = Outcome("hang", message=f"there was no result after {self.patience:.0f} s"), False
        if answered:
            try:
                value, usable = worker.pipe.recv()
            except (EOFError, OSError):
                worker.process.join(10)
                code = worker.process.exitcode or 0
                # Only the host sends SIGKILL, and it does so when its memory runs out.
                value = Outcome("unjudged" if code == -9 else "crash", message=describe_exit(code))
        if usable and keep:
            self._idle.append(worker)
        else:
            self._end(worker)
        return value

    def _end(self, worker: _Worker) -> None:
        worker.process.kill()
        worker.pipe.close()
        if self.size == 1:  # The GPU may admit only one process. Otherwise, waiting would hold the others up.
            worker.process.join(10)


def _serve(pipe: Connection) -> None:
    torch = sys.modules["torch"]
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            os._exit(0)
        started = time.monotonic()
        try:
            value = function(*arguments)
        except Exception as error:
            value = Outcome("unjudged", message=f"{type(error).__name__}: {error}"[:300])
        if isinstance(value, Outcome):
            value = replace(value, seconds=time.monotonic() - started)
        pipe.send((value, _can_go_on(torch)))


def _can_go_on(torch: Any) -> bool:
    """Tells whether this process can take another job. After an illegal access every CUDA call fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            if torch.cuda.memory_reserved() > 1 << 29:  # The autotuner's workspaces would crowd the others out.
                torch.cuda.empty_cache()
    except Exception:
        return False
    return True
