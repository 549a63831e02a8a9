"""The local backend: cells in virtual environments on this machine, for GPU pods and laptops without Docker."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.backends import processes
from validator.backends.bundle import ProbePlan
from validator.backends.interface import BackendOptions, Base
from validator.backends.machine import (
    Device,
    Machine,
    NoGpu,
    UnusableGpu,
    hardware_present,
    survey_fault,
    this_machine,
)
from validator.backends.processes import HERE, Place, run_probe, survey
from validator.backends.pythons import HostPython, HostPythons
from validator.judging.evidence import Transcript
from validator.matrix import variables
from validator.model import Pin
from validator.probe import toolkit
from validator.projects.dockerfile_cells import Recipe
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform, find_uv
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.store import installer, source_builds
from validator.store.client import INSTALL_SECONDS, INSTALLER, Environment, Inventory, Store, package_key
from validator.store.source_builds import BUILD_SECONDS, WheelJob
from validator.util import versions
from validator.util.caching import Once
from validator.util.cause_ids import CauseId
from validator.util.disk import home
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task

_NO_DOCKERFILES = "this cell is built from a Dockerfile, and the local backend builds no images"
NO_IMAGE = "no image was tested: this ran in a virtual environment on the host"
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|\w*FLAGS|(CUDA|NVCC|TORCH|CMAKE|USE|FORCE|BUILD)_\w+|\w*(LIBRARY|INCLUDE|C)_?PATH"
)


def with_gpus(machine: Machine, options: BackendOptions) -> Machine:
    """Returns the machine with the GPUs that are found here.

    Raises HostError if no cell could have one, unless that is allowed.
    """
    if options.gpus == "none":
        return machine
    found = survey()
    if found.usable:
        return machine.with_survey(found, options.gpus)
    if found.gpus or hardware_present():
        otherwise: CauseId = "gpu-not-attached" if found.driver else "driver-not-loaded"
        raise UnusableGpu(survey_fault(found, otherwise), found.error)
    if not options.allow_no_gpu:
        raise NoGpu
    return machine


class LocalBackend:
    """The backend that runs cells in virtual environments on this machine."""

    name = "local"
    has_images = False
    schedules_probes = False

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        variables.remember_inherited()  # Builds from source see them too.
        self._sources, self._options = sources, options
        self.store_path = str((home() / "store").resolve())  # As it will stand in a process's memory map
        self.machine = this_machine()
        self._store = Store(sources)
        self._pythons, self._once = HostPythons(sources), Once()

    def open(self) -> Machine:
        if sys.platform != "linux":
            raise HostError("the local backend needs Linux; use WSL, or set DOCKER_HOST to a Linux engine")
        self.machine = with_gpus(self.machine, self._options)
        return self.machine

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        return self.machine

    def expected_platform(self, stack: Stack) -> Platform:
        own = platform.python_version()
        return self._platform(own if stack.fits(own) else stack.best_python)

    def _platform(self, python: str) -> Platform:
        return Platform(python, self.machine.host.arch, platform.libc_ver()[1])

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        self._store.inventory = Inventory.of(installer.inventory(Path(self.store_path), [*map(package_key, wanted)]))
        return self._store.inventory

    def base(self, stack: Stack, task: Task) -> Base:
        if stack.cudnn == "image":
            raise CellProblem("needs-docker", "`cudnn: image` tests an image's cuDNN, and this backend has no images")
        python = HostPython.running()
        if not stack.fits(python.version):
            python = self._once((stack.python, stack.torch.pythons), lambda: self._other_python(stack, task))
        described = f"{python.path} {versions.trim(python.version, 2)}"
        return Base(python.path, self._platform(python.version), python=described, notes=(NO_IMAGE,))

    def _other_python(self, stack: Stack, task: Task) -> HostPython:
        """Returns a Python for the stack: one that this machine has, or else one that uv fetches."""
        wanted = [stack.best_python]
        if not stack.python:
            wanted += reversed(stack.torch.pythons)
        for version in wanted:
            if present := self._pythons.find(version):
                return present
        return self._pythons.fetch(stack.best_python, task)

    def existing(self, image: str | None, task: Task) -> Base:
        if image:
            raise CellProblem("needs-docker", f"{image} is an image, and the local backend runs none")
        python = self._options.python or sys.executable
        return Base(python, notes=(f"tested the environment of {python}",))

    def find_base(self, wanted: WantedBase, task: Task) -> str:
        raise CellProblem("needs-docker", _NO_DOCKERFILES)

    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        raise CellProblem("needs-docker", _NO_DOCKERFILES)

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        def run(job: dict[str, Any], missing: list[Pin]) -> Iterator[str]:
            with tempfile.TemporaryDirectory(prefix="validator-") as folder:
                Path(folder, "job.json").write_text(json.dumps({**job, "uv": find_uv()}), "utf-8")
                command = [base.handle, "-I", str(INSTALLER), self.store_path, f"{folder}/job.json"]
                with self._sources.netrc_env() as logins:
                    yield from processes.lines(command, self._sources.uv_env() | logins, INSTALL_SECONDS, task)

        self._store.install(environments, run, task)

    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = HERE
    ) -> Transcript:
        return run_probe(base.handle, replace(plan, protect=self.store_path if plan.pythons else None), task, place)

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        env = {name: value for name, value in self._sources.uv_env().items() if not name.startswith("PYTHON")}
        env |= {"PATH": f"{job.environment}/bin{os.pathsep}{env.get('PATH', os.defpath)}", **job.env}

        def build(out: Path) -> Iterator[str]:
            with tempfile.TemporaryDirectory(prefix="validator-") as folder:
                job.copy_source(Path(folder))
                yield from processes.lines(job.command(find_uv(), folder, str(out)), env, BUILD_SECONDS, task)

        tools = [shutil.which(name, path=env["PATH"]) for name in ("cc", "c++")] + [toolkit.find_nvcc()]
        compilers = [(os.path.realpath(tool), os.stat(tool).st_mtime) for tool in tools if tool]
        variables = {name: value for name, value in env.items() if _BUILD_VARIABLES.fullmatch(name)}
        return source_builds.cached(job, (base.python, compilers, variables), build, task)

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        folder = os.path.dirname(plan.pythons["torch"])
        env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        env |= self.machine.by_number(devices)
        env |= {**plan.env, "VIRTUAL_ENV": os.path.dirname(folder), "PATH": f"{folder}{os.pathsep}{env['PATH']}"}
        with tempfile.TemporaryDirectory(prefix="validator-") as scratch:
            Path(scratch, "probe.pyz").write_bytes(replace(plan, protect=self.store_path).archive())
            confined = [base.handle, "-I", "-B", f"{scratch}/probe.pyz", "confine", "online"]
            if subprocess.run([*confined, "true"], capture_output=True).returncode:
                print(f"Change nothing in {self.store_path}: every cell shares its files.", file=sys.stderr)
                confined = []
            return subprocess.run([*confined, *(command or [os.environ.get("SHELL", "/bin/sh")])], env=env).returncode

    def close(self) -> None:
        pass
