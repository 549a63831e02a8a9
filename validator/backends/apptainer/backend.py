"""The Apptainer backend: the local store and a Python, bound read-only into each base image."""

import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.backends import local, refusals
from validator.backends.apptainer import probes
from validator.backends.apptainer.images import Image, Images
from validator.backends.apptainer.program import FOLDER, NOT_ATTACHED, Apptainer, Container, Mount
from validator.backends.apptainer.pythons import FOR_THE_PROBE, Needs, Pythons
from validator.backends.bundle import ProbePlan
from validator.backends.interface import BackendOptions, Base
from validator.backends.machine import Device, Machine, UnusableGpu, survey_fault, this_machine
from validator.backends.processes import HERE, Place
from validator.backends.pythons import ExpectedPlatforms, HostPythons
from validator.judging.evidence import Transcript
from validator.model import APPTAINER_ROUTE, Pin
from validator.projects.dockerfile_cells import Recipe
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform, filename, find_uv, local_path
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.store import installer, source_builds
from validator.store.client import INSTALL_SECONDS, Environment, Inventory, Store, installer_inputs, package_key
from validator.store.source_builds import BUILD_SECONDS, WheelJob
from validator.util import versions
from validator.util.caching import Once
from validator.util.disk import home
from validator.util.errors import CellProblem, CombinationFault, HostError, UsageError
from validator.util.tasks import Task

_TOOLS = "/opt/validator"
_UV = f"{_TOOLS}/uv"
_SHELL = ("/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc || exec sh")


class ApptainerBackend:
    """The backend that runs cells in Apptainer's containers on this machine."""

    name = "apptainer"
    has_images = True
    schedules_probes = False
    store_path = f"{_TOOLS}/store"

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        if sys.platform != "linux":
            raise HostError("the Apptainer backend needs Linux")
        if options.route:
            raise UsageError("--attach is for Docker; Apptainer always attaches GPUs with its --nv option")
        self._sources, self._options = sources, options
        self.apptainer, self.machine = Apptainer(), this_machine()
        self._folder, self._store = home() / "store", Store(sources)
        self.images = Images(self.apptainer, sources, self.machine.host.arch, options.pull)
        self._pythons = Pythons(self.apptainer, sources, self.images, HostPythons(sources))
        self._platforms = ExpectedPlatforms(sources, self.machine.host.arch, self.name)
        self._once, self._proof = Once(), threading.Lock()

    def open(self) -> Machine:
        self.machine.host.engine = self.apptainer.version()
        self.machine = local.with_gpus(self.machine, self._options)
        return self.machine

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        """Proves that a container sees the GPUs, and returns the machine.

        Where it finds no driver, `--nv` starts the container all the same, and says nothing.
        """
        with self._proof:
            if not self.machine.devices or self.machine.host.gpu_route:
                return self.machine
            task.stage("proving GPU access")
            seen = self.probe(base, ProbePlan.for_survey(), self.machine.devices, task)
            if seen.survey and seen.survey.usable:
                self.machine.host.gpu_route = APPTAINER_ROUTE
            elif seen.survey:
                fault = survey_fault(seen.survey, "gpu-not-attached")
                if refusals.is_cells_own(fault):
                    return self.machine
                if fault.id == "gpu-not-attached":
                    fault.fix = NOT_ATTACHED
                # An existing image can hide the GPU from itself, which says nothing of the other cells.
                raise UnusableGpu(fault, seen.survey.error) if base.platform else refusals.as_problem(fault)
        return self.machine

    def expected_platform(self, stack: Stack) -> Platform:
        return self._platforms.of(stack)

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        self._store.inventory = Inventory.of(installer.inventory(self._folder, [*map(package_key, wanted)]))
        return self._store.inventory

    def base(self, stack: Stack, task: Task) -> Base:
        image, python = self._pythons.provide(self.images.base(stack, task), Needs.of(stack), task)
        platform = Platform(python.version, self.machine.host.arch, python.glibc)
        self._platforms.remember(stack, platform)
        self._folder.mkdir(parents=True, exist_ok=True)
        container = replace(image.container, command=[python.path, "-I", "-B", probes.ARCHIVE], working_dir="/")
        # The local backend's environments are in the same store, and their scripts name other paths.
        described = f"{python.path} {versions.trim(python.version, 2)} in an image"
        return replace(image, platform=platform, python=described, container=container)

    def existing(self, image: str | None, task: Task) -> Base:
        return self._once(image, lambda: self._with_way_in(self.images.current(str(image), task), task))

    def _with_way_in(self, image: Image, task: Task) -> Image:
        """Returns the image with the command that starts the probe, and with a Python added if it has none."""
        gpu = bool(self.machine.devices)
        if found := probes.with_way_in(self.apptainer, image, gpu, task):
            return found
        note = "the image has no Python 3.8 or later, so it was tested with a Python added"
        added = replace(self._pythons.provide(image, FOR_THE_PROBE, task)[0], notes=(note,))
        if found := probes.with_way_in(self.apptainer, added, gpu, task):
            return found
        raise CombinationFault("python-missing", f"{image.image} has no Python 3.8 or later that this user may run")

    def find_base(self, wanted: WantedBase, task: Task) -> str:
        raise _no_dockerfiles()

    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        raise _no_dockerfiles()

    def _container(self, base: Base, *mounts: Mount, installing: bool = False) -> Container:
        """Returns the base's container with the store and these mounts. An existing image does not get the store."""
        assert isinstance(base, Image)
        store = [Mount(self._folder, self.store_path, writable=installing)] if base.platform else []
        return replace(base.container, mounts=[*base.container.mounts, *store, *mounts])

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        sources = self._sources

        def run(job: dict[str, Any], missing: list[Pin]) -> Iterator[str]:
            wheels = {}
            for pin in missing:
                if path := local_path(pin):
                    wheels[package_key(pin)] = Mount(path, f"{_TOOLS}/wheels/{package_key(pin)}/{filename(pin.url)}")
            uploads = {key: Path(wheel.destination).as_uri() for key, wheel in wheels.items()}
            files, env = installer_inputs({**job, "uv": _UV, "uploads": uploads}, FOLDER, sources)
            env |= sources.proxy_env()
            container = self._container(base, Mount(find_uv(), _UV), *wheels.values(), installing=True)
            command = [container.command[0], "-I", f"{FOLDER}/installer.py", self.store_path, f"{FOLDER}/job.json"]
            container = replace(container, command=command, files=files, env=env, network=True)
            return self.apptainer.lines(container, INSTALL_SECONDS, task)

        self._store.install(environments, run, task)

    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = HERE
    ) -> Transcript:
        proxies = self._sources.proxy_env() if plan.network else {}
        plan = replace(plan, env=proxies | probes.cell_variables(plan, devices, place))
        container = replace(self._container(base), gpu=bool(devices), network=plan.network)
        return probes.run(self.apptainer, container, plan, task, place)

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        env = {**self._sources.proxy_env(), "PREPEND_PATH": f"{job.environment}/bin", **job.env}

        def build(out: Path) -> Iterator[str]:
            with tempfile.TemporaryDirectory(prefix="validator-") as folder:
                job.copy_source(Path(folder))
                source, built = Mount(folder, f"{_TOOLS}/source", True), Mount(out, f"{_TOOLS}/built", True)
                container = self._container(base, Mount(find_uv(), _UV), source, built)
                command = job.command(_UV, source.destination, built.destination)
                container = replace(container, command=command, env=env, network=True)
                yield from self.apptainer.lines(container, BUILD_SECONDS, task)

        return source_builds.cached(job, base.handle, build, task)

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        env = probes.cell_variables(plan, devices) | self.machine.by_number(devices)
        if folder := plan.pythons.get("torch", "").removesuffix("/bin/python"):
            env |= {"VIRTUAL_ENV": folder, "PREPEND_PATH": f"{folder}/bin"}
        container = replace(self._container(base), command=command or _SHELL, env=env, gpu=bool(devices))
        return self.apptainer.interact(container)

    def close(self) -> None:
        pass


def _no_dockerfiles() -> CellProblem:
    fix = "build and push the image where there is Docker, and name it under `image:`"
    return CellProblem("needs-docker", "this cell is built from a Dockerfile, which Apptainer cannot do", fix)
