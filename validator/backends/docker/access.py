"""Finds the engine's GPUs and the route that attaches them, and proves it from inside a container."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from validator.backends import processes, refusals
from validator.backends.bundle import GRACE_SECONDS, ProbePlan
from validator.backends.docker import containers, installs, probes, routes
from validator.backends.docker.containers import StartRefused
from validator.backends.docker.engine import Engine, engine_faults
from validator.backends.interface import BackendOptions, Base
from validator.backends.machine import Machine, NoGpu, UnusableGpu, hardware_present, normal_arch, survey_fault
from validator.judging import logs
from validator.judging.causes import describe
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.model import Host
from validator.util.cause_ids import CauseId
from validator.util.errors import CellProblem
from validator.util.tasks import POLL_SECONDS, Task


class GpuAccess:
    """The engine's GPUs, and the route by which a container gets them."""

    def __init__(self, engine: Engine, options: BackendOptions, add_python: probes.AddPython) -> None:
        self._engine, self._options, info = engine, options, engine.info
        self._add_python = add_python
        host = Host(id=info["Name"], arch=normal_arch(info["Architecture"]), engine=engine.release)
        self.machine = Machine(host)
        self.routes: list[str] = []
        """The routes that are worth trying, and after the proof the one that works."""
        self._proof, self._closed = threading.Lock(), threading.Event()
        self._background = ThreadPoolExecutor(2)
        self._head_start: Future[Transcript | None] | None = None

    def find(self) -> None:
        """Finds the routes that are worth trying and, if the engine is local, its GPUs.

        Raises HostError if no cell could have a GPU, unless that is allowed.
        """
        looking = self._background.submit(processes.survey) if self._engine.is_local else None
        with engine_faults():
            self.routes, refusal = routes.available(self._engine, self._options.route)
        if self.routes:
            self._head_start = self._background.submit(self._look_early, self.routes[0])
        here = looking.result() if looking else None
        if here and here.gpus:
            self.machine = self.machine.with_survey(here, self._options.gpus)
            if "CUDA_VISIBLE_DEVICES" in os.environ and not self._options.gpus:  # A container would not inherit it.
                self._options = replace(self._options, gpus=",".join(device.uuid for device in self.machine.devices))
        if self.routes:
            return
        if here and (here.gpus or hardware_present()):
            if here.error:
                raise UnusableGpu(survey_fault(here, "driver-not-loaded"), here.error)
            if refusal == routes.DROPS_REQUESTS:
                raise UnusableGpu(describe("container-toolkit-missing", Facts(), refusal, routes.DROPS_REQUESTS_FIX))
            raise self._unusable(refusal, "container-toolkit-missing")
        if not self._options.allow_no_gpu:
            why = f": {refusal}; {routes.DROPS_REQUESTS_FIX}" if refusal == routes.DROPS_REQUESTS else ""
            raise NoGpu() if here else NoGpu(f"the engine at {self._engine.endpoint} has no GPU to attach{why}")

    def prove(self, base: Base, task: Task) -> None:
        """Finds a route by which a container really sees the GPUs, unless one is known already.

        Several wrong requests start a container with no GPU and no error, so only a probe inside can tell.
        """
        with self._proof, engine_faults():
            if not self.routes or self.machine.host.gpu_route:
                return
            early = _outcome(self._head_start, task) if self._head_start else None
            if early:
                return self._accept(early, self.routes[0])
            task.stage("proving GPU access")
            failures = []
            for route in self.routes:
                try:
                    return self._accept(self._look(base, route, task), route)
                except UnusableGpu as refusal:
                    task.log(f"route {route}: {refusal}")
                    failures.append(refusal)
            # An existing image can hide the GPU from itself, which says nothing of the other cells.
            if refusals.is_cells_own(failures[0].finding) or not base.platform:
                raise refusals.as_problem(failures[0].finding)
            raise failures[0]

    def close(self) -> None:
        self._closed.set()
        self._background.shutdown()

    def _attachment(self, route: str) -> tuple[dict[str, Any], dict[str, str]]:
        host_config, env = routes.attach(self._engine, route)
        # An image's own demands on the driver are its cell's business, not the host's.
        return host_config, env | {"NVIDIA_DISABLE_REQUIRE": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def _look_early(self, route: str) -> Transcript | None:
        """Surveys the GPUs from an earlier run's image, while this run resolves its cells.

        Only a success counts, because that image may be stale. Anything else returns None.
        """
        plan = ProbePlan.for_survey()
        host_config, env = self._attachment(route)
        task = Task(cancelled=self._closed)
        try:
            with engine_faults():
                if not (thin := installs.thin_images(self._engine)):
                    return None
                spec = probes.specification(self._engine, Base(thin[0]), plan, host_config, env)
                spec = replace(spec, host_config=host_config)
                seen = plan.transcribe(containers.lines(self._engine, spec, plan.deadline + GRACE_SECONDS, task), task)
        except CellProblem:
            return None
        return seen if seen.survey and seen.survey.usable else None

    def _look(self, base: Base, route: str, task: Task) -> Transcript:
        plan = ProbePlan.for_survey()
        host_config, env = self._attachment(route)
        spec = probes.specification(self._engine, base, plan, host_config, {**base.loader_env, **env})
        try:
            return probes.run(self._engine, base, plan, spec, self._add_python, task)
        except StartRefused as refused:
            raise self._unusable(str(refused), "engine-error") from None

    def _accept(self, transcript: Transcript, route: str) -> None:
        """Takes on a survey's GPUs and its route, or raises UnusableGpu if the route does not work."""
        found = transcript.survey
        if not found:
            raise self._unusable(transcript.tail(5), "driver-wedged")
        if not found.usable:
            fault = survey_fault(found, "gpu-not-attached")
            if not found.gpus or not refusals.is_cells_own(fault):
                raise UnusableGpu(fault, found.error)
        machine = self.machine.with_survey(found, self._options.gpus)
        # From Docker 29.2 a plain GPU request may be served by CDI, whose specs leave this mark.
        machine.host.gpu_route = "cdi" if route == "hook" and transcript.visible_devices == "void" else route
        self.machine, self.routes = machine, [route]

    def _unusable(self, words: str, otherwise: CauseId) -> UnusableGpu:
        host = self.machine.host
        facts = Facts(driver=host.driver, driver_cuda=host.driver_cuda, wsl=host.wsl)
        return UnusableGpu(describe(next(iter(logs.match(words, facts)), otherwise), facts), words)


def _outcome(work: Future[Transcript | None], task: Task) -> Transcript | None:
    """Waits for the work and returns its result, but heeds Ctrl-C."""
    while not wait([work], POLL_SECONDS).done:
        task.check()
    return work.result()
