"""The Apptainer backend: the local store and a Python, bound read-only into each base image."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from validator.backends import processes
from validator.backends.apptainer import program
from validator.backends.apptainer.images import Image, Images
from validator.backends.apptainer.program import DRIVER_FOLDER, NOT_ATTACHED, Apptainer, Container, Mount
from validator.backends.apptainer.pythons import FOR_THE_PROBE, Needs, Pythons
from validator.backends.bundle import ProbePlan
from validator.backends.interface import STORE, UV, BackendOptions, Base
from validator.backends.launch import ImageProbe, Launch, Launcher, probe_launch
from validator.backends.machine import Device, Machine, UnusableGpu, proven, this_machine
from validator.backends.processes import HERE, Place
from validator.backends.pythons import ExpectedPlatforms, HostPythons
from validator.judging.evidence import Transcript
from validator.model import APPTAINER_ROUTE
from validator.resolving.locks import Platform, find_uv
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.store.client import store_folder
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import HostError, UsageError
from validator.util.tasks import Task

SURVEY_SECONDS = 30
"""The first use of an idle GPU, on a shared file system, can be slow."""
_SHELL = ("/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc || exec sh")
_SCRATCH = "/dev/shm"
"""It is the container's own, is on the node that runs it, and goes with it."""


class ApptainerBackend(Launcher):
    """The backend that runs cells in Apptainer's containers on this machine."""

    name = "apptainer"

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        if sys.platform != "linux":
            raise HostError("the Apptainer backend needs Linux")
        if options.route:
            raise UsageError("--attach is for Docker; Apptainer always attaches GPUs with its --nv option")
        super().__init__(sources, options)
        self.apptainer, self.machine = Apptainer(), this_machine()
        self.images = Images(self.apptainer, sources, self.machine.host.arch, options.pull)
        self._pythons = Pythons(self.apptainer, sources, self.images, HostPythons(sources))
        self._platforms = ExpectedPlatforms(sources, self.machine.host.arch, self.name)
        self._once, self._proof = Once(), threading.Lock()

    def open(self) -> Machine:
        self.machine.host.engine = self.apptainer.version()
        self.machine = processes.with_gpus(self.machine, self._options.gpus, self._options.allow_no_gpu)
        return self.machine

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        """Proves that a container sees the GPUs, and returns the machine.

        Where it finds no driver, `--nv` starts the container all the same, and says nothing.
        """
        with self._proof:
            if self.machine.devices and not self.machine.host.gpu_route:
                task.stage("proving GPU access")
                seen = self.probe(base, ProbePlan.for_survey(SURVEY_SECONDS), self.machine.devices, task)
                try:
                    proven(seen, self.machine.host, NOT_ATTACHED)
                except UnusableGpu as failure:
                    raise failure.on_this_host(is_built=bool(base.platform)) from None
                self.machine.host.gpu_route = APPTAINER_ROUTE
        return self.machine

    def expected_platform(self, stack: Stack) -> Platform:
        return self._platforms.of(stack)

    def base(self, stack: Stack, task: Task) -> Base:
        image, python = self._pythons.provide(self.images.base(stack, task), Needs.of(stack), task)
        platform = Platform(python.version, self.machine.host.arch, python.glibc)
        self._platforms.remember(stack, platform)
        store_folder().mkdir(parents=True, exist_ok=True)
        # The local backend's environments are in the same store, and their scripts name other paths.
        described = f"{python.path} {versions.trim(python.version, 2)} in an image"
        container = replace(image.container, working_dir="/")
        return replace(image, platform=platform, python=described, interpreter=python.path, container=container)

    def existing(self, image: str | None, task: Task) -> Base:
        return self._once(image, lambda: self.images.current(str(image), task))

    def _with_python(self, base: Base, task: Task) -> Base:
        assert isinstance(base, Image)
        return self._pythons.provide(base, FOR_THE_PROBE, task)[0]

    def _container(self, base: Base, launch: Launch, devices: Sequence[Device]) -> Container:
        """Returns the base's container for a launch. An existing image does not get the store."""
        assert isinstance(base, Image)
        mounts = [*base.container.mounts]
        if base.platform:
            mounts.append(Mount(store_folder(), STORE, writable=launch.writes_store))
        if launch.writes_store or launch.results:
            mounts.append(Mount(find_uv(), UV))
        return replace(base.container, mounts=mounts, gpu=bool(devices))

    def start(
        self, base: Base, launch: Launch, task: Task, devices: Sequence[Device] = (), place: Place = HERE
    ) -> Iterator[str]:
        container = self._container(base, launch, devices)
        return self.apptainer.lines(container, replace(launch, env=launch.variables(base.env)), task, place)

    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = HERE
    ) -> Transcript:
        plan = self.with_proxies(replace(plan, env=_cell_variables(plan.env, devices, place)))
        launch, start = probe_launch(base, plan, _SCRATCH), partial(self.start, task=task, devices=devices, place=place)
        transcript = ImageProbe(plan, launch, start, task, with_python=self._with_python).run(base)
        said = transcript.tail(20).splitlines()
        if not transcript.begun and program.complaint(said):
            raise program.problem("the container did not start", said)
        if plan.own and not (plan.network or program.can_cut_network()):
            transcript.notes.append("this host allows no network namespaces, so your checks ran with the network")
        return transcript

    def interact(self, base: Base, launch: Launch, devices: Sequence[Device], task: Task) -> int:
        env = _cell_variables(launch.variables(base.env), devices, HERE) | self.machine.by_number(devices)
        launch = replace(launch, command=launch.command or _SHELL, env=env)
        return self.apptainer.interact(self._container(base, launch, devices), launch)


def _cell_variables(given: Mapping[str, str], devices: Sequence[Device], place: Place) -> dict[str, str]:
    """Returns a cell's variables, with what keeps them right under Apptainer."""
    env = dict(given)
    # `--nv` shows every GPU of the host, including those that a scheduler has given to other jobs.
    if devices and "CUDA_VISIBLE_DEVICES" in place.environ:
        env.setdefault("CUDA_VISIBLE_DEVICES", ",".join(device.uuid for device in devices))
    if "LD_LIBRARY_PATH" in env:  # Only this variable leads to the driver.
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [env["LD_LIBRARY_PATH"], DRIVER_FOLDER]))
    return env
