"""The Docker backend: a thin image for each base, and environments in one shared volume."""

import json
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from validator.backends import processes
from validator.backends.bundle import ProbePlan
from validator.backends.docker import containers, routes
from validator.backends.docker.containers import NO_GPU, SCRATCH, Attachment, Spec
from validator.backends.docker.engine import Engine, engine_faults
from validator.backends.docker.images import Images
from validator.backends.interface import BackendOptions, Base
from validator.backends.launch import LAUNCHER, ImageProbe, Launch, Launcher, probe_launch
from validator.backends.machine import (
    Device,
    Machine,
    NoGpu,
    StartRefused,
    UnusableGpu,
    hardware_present,
    normal_arch,
    proven,
    survey_fault,
)
from validator.backends.processes import HERE, Place
from validator.judging.causes import describe
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.model import Host, Pin
from validator.projects.dockerfile_cells import Recipe
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.store.client import Environment, Inventory, package_key
from validator.util.errors import CellProblem
from validator.util.tasks import POLL_SECONDS, Task

_SHELL = ("/bin/sh", "-c", "command -v bash >/dev/null && exec bash || exec sh")
_FOR_A_SURVEY = {"NVIDIA_DISABLE_REQUIRE": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
"""An image's own demands on the driver are its cell's business, and not the host's."""


class DockerBackend(Launcher):
    """The backend that runs cells in the containers of a Docker or Podman engine."""

    name = "docker"

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        super().__init__(sources, options)
        self.engine = engine = Engine()
        arch = normal_arch(engine.info["Architecture"])
        self.machine = Machine(Host(id=engine.info["Name"], arch=arch, engine=engine.release))
        self.images = Images(engine, sources, arch, options.pull)
        self.network: str | None = "none"
        self.routes: list[str] = []
        """The routes to the GPUs that are worth trying, and after the proof the one that works."""
        self._proof, self._closed = threading.Lock(), threading.Event()
        self._background, self._held = ThreadPoolExecutor(2), ExitStack()
        self._early_survey: Future[Transcript | None] | None = None

    @engine_faults()
    def open(self) -> Machine:
        containers.sweep(self.engine)
        self.network = self.engine.install_network(self._sources.network)
        if self._options.gpus != "none":
            self._find_gpus()
        return self.machine

    def _find_gpus(self) -> None:
        """Finds the routes that are worth trying and, if the engine is local, its GPUs.

        Raises HostError if no cell could have a GPU, unless that is allowed.
        """
        looking = self._background.submit(processes.survey) if self.engine.is_local else None
        self.routes, refusal = routes.available(self.engine, self._options.route)
        if self.routes:
            self._early_survey = self._background.submit(self._survey_early, self.routes[0])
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
            raise UnusableGpu.from_words(refusal, "container-toolkit-missing", self.machine.host)
        if not self._options.allow_no_gpu:
            why = f": {refusal}; {routes.DROPS_REQUESTS_FIX}" if refusal == routes.DROPS_REQUESTS else ""
            raise NoGpu() if here else NoGpu(f"the engine at {self.engine.endpoint} has no GPU to attach{why}")

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        """Finds a route by which a container really sees the GPUs, unless one is known already.

        Several wrong requests start a container with no GPU and no error, so only a probe inside can tell.
        """
        with self._proof:
            if not self.routes or self.machine.host.gpu_route:
                return self.machine
            while self._early_survey and not wait([self._early_survey], POLL_SECONDS).done:
                task.check()
            if self._early_survey and (seen := self._early_survey.result()):
                return self._accept(seen, self.routes[0])
            task.stage("proving GPU access")
            failures = []
            for route in self.routes:
                try:
                    return self._accept(self._survey(self.images.so_far(base), route, task), route)
                except StartRefused as refused:
                    failures.append(UnusableGpu.from_words(refused.words, "engine-error", self.machine.host))
                except UnusableGpu as failure:
                    failures.append(failure)
                task.log(f"route {route}: {failures[-1]}")
            raise failures[0].on_this_host(is_built=bool(base.platform))

    def _survey(self, base: Base, route: str, task: Task) -> Transcript:
        host_config, env = routes.attach(self.engine, route)
        return self._probe(
            base, ProbePlan.for_survey(), (host_config, {**base.loader_env, **env, **_FOR_A_SURVEY}), task
        )

    def _survey_early(self, route: str) -> Transcript | None:
        """Surveys the GPUs from an earlier run's image, while this run resolves its cells.

        Only a success counts, because that image may be stale. Anything else returns None.
        """
        plan, task = ProbePlan.for_survey(), Task(cancelled=self._closed)
        host_config, env = routes.attach(self.engine, route)
        with suppress(CellProblem), engine_faults():
            for thin in map(Base, self.engine.thin_images()[:1]):
                launch = probe_launch(thin, plan, SCRATCH)
                seen = plan.transcribe(self.start(thin, launch, task, (host_config, {**env, **_FOR_A_SURVEY})), task)
                if seen.survey and seen.survey.usable:
                    return seen
        return None

    def _accept(self, transcript: Transcript, route: str) -> Machine:
        """Takes on a survey's GPUs and its route, or raises UnusableGpu if the route does not work."""
        machine = self.machine.with_survey(proven(transcript, self.machine.host), self._options.gpus)
        # From Docker 29.2 a plain GPU request may be served by CDI, whose specs leave this mark.
        machine.host.gpu_route = "cdi" if route == "hook" and transcript.visible_devices == "void" else route
        self.machine, self.routes = machine, [route]
        return machine

    def expected_platform(self, stack: Stack) -> Platform:
        return self.images.platforms.of(stack)

    @engine_faults()
    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        engine = self.engine
        # Made here, or the first container would make it without our label.
        engine.api.create_volume(engine.store, labels=engine.labels("store"))
        # Never started. While it exists, `clean` on any machine sees that the store is in use.
        self._held.enter_context(containers.created(engine, Spec(routes.empty_image(engine), ["/lease"]), Task()))
        for thin in engine.thin_images()[:3]:
            lines = containers.ask_store(engine, thin, {"inventory": [*map(package_key, wanted)]})
            for line in self._held.enter_context(closing(lines)):  # Its removal can wait until the run's end.
                if line.startswith("{"):
                    self._store.inventory = Inventory.of(json.loads(line))
                    return self._store.inventory
        return self._store.inventory

    @engine_faults()
    def base(self, stack: Stack, task: Task) -> Base:
        """Returns the thin image for the stack.

        The image may exist only after `install`, which adds the system's packages while the wheels arrive.
        """
        return self.images.thin(stack, task)

    @engine_faults()
    def existing(self, image: str | None, task: Task) -> Base:
        return self.images.current(str(image), task)

    @engine_faults()
    def find_base(self, wanted: WantedBase, task: Task) -> str:
        return str(self.images.base(wanted, task).image)

    @engine_faults()
    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        return self.images.from_dockerfile(recipe, task)

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        with ThreadPoolExecutor(1) as beside:
            completing = beside.submit(self.images.complete, base, task)
            super().install(self.images.so_far(base), environments, task)
            completing.result()

    def start(self, base: Base, launch: Launch, task: Task, gpus: Attachment = NO_GPU) -> Iterator[str]:
        with engine_faults():
            spec = containers.spec_for(self.engine, base, launch, gpus, self.network)
            if launch.sign_of_life:  # The launcher ends the container in time, even if the controller has died.
                spec = replace(
                    spec, command=[LAUNCHER, f"{launch.seconds:.0f}", *self._entrypoint(base), *spec.command]
                )
            yield from launch.timed(lambda limit: containers.lines(self.engine, spec, limit, task))

    @engine_faults()
    def _entrypoint(self, base: Base) -> list[str]:
        return ((self.engine.inspect(base.handle) or {}).get("Config") or {}).get("Entrypoint") or []

    def attachment(self, devices: Sequence[Device]) -> Attachment:
        return routes.attach(self.engine, self.routes[0], self.machine.to_name(devices)) if devices else NO_GPU

    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = HERE
    ) -> Transcript:
        try:
            return self._probe(base, self.with_proxies(plan), self.attachment(devices), task)
        except StartRefused as refused:
            task.log(refused.words)
            raise refused.explained(self.machine.host, base.env) from None

    def _probe(self, base: Base, plan: ProbePlan, gpus: Attachment, task: Task) -> Transcript:
        launch, start = probe_launch(base, plan, SCRATCH), partial(self.start, task=task, gpus=gpus)
        has_entrypoint = not base.platform and bool(self._entrypoint(base))
        return ImageProbe(plan, launch, start, task, has_entrypoint, self.images.with_python).run(base)

    @engine_faults()
    def interact(self, base: Base, launch: Launch, devices: Sequence[Device], task: Task) -> int:
        spec = containers.spec_for(self.engine, base, launch, self.attachment(devices))
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        spec = replace(spec, command=spec.command or _SHELL, interactive=True, terminal=terminal)
        return containers.interact(self.engine, spec, task)

    def close(self) -> None:
        self._closed.set()
        self._background.shutdown()
        self._held.close()
        containers.sweep(self.engine)
        self.engine.close()
