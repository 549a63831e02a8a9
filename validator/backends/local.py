"""The local backend: cells in virtual environments on this machine, for GPU pods and laptops without Docker."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.backends import processes
from validator.backends.bundle import ProbePlan
from validator.backends.interface import BackendOptions, Base
from validator.backends.launch import FOLDER, Launch, Launcher
from validator.backends.machine import (
    Device,
    Machine,
    this_machine,
)
from validator.backends.processes import HERE, Place, run_probe
from validator.backends.pythons import HostPython, HostPythons
from validator.judging.evidence import Transcript
from validator.matrix import variables
from validator.probe import toolkit
from validator.resolving.locks import Platform, find_uv
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.store.client import store_folder
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Deadline, Task

NO_IMAGE = "no image was tested: this ran in a virtual environment on the host"
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|\w*FLAGS|(CUDA|NVCC|TORCH|CMAKE|USE|FORCE|BUILD)_\w+|\w*(LIBRARY|INCLUDE|C)_?PATH"
)


class LocalBackend(Launcher):
    """The backend that runs cells in virtual environments on this machine."""

    name = "local"
    has_images = False

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        super().__init__(sources, options)
        variables.remember_inherited()  # The probe and builds from source see this machine's variables.
        self.machine, self.store_path, self.uv = this_machine(), str(store_folder()), find_uv()
        self._pythons, self._once = HostPythons(sources), Once()

    def open(self) -> Machine:
        if sys.platform != "linux":
            raise HostError("the local backend needs Linux; use WSL, or set DOCKER_HOST to a Linux engine")
        self.machine = processes.with_gpus(self.machine, self._options.gpus, self._options.allow_no_gpu)
        return self.machine

    def expected_platform(self, stack: Stack) -> Platform:
        own = platform.python_version()
        return self._platform(own if stack.fits(own) else stack.best_python)

    def _platform(self, python: str) -> Platform:
        return Platform(python, self.machine.host.arch, platform.libc_ver()[1])

    def base(self, stack: Stack, task: Task) -> Base:
        if stack.cudnn == "image":
            raise CellProblem("needs-docker", "`cudnn: image` tests an image's cuDNN, and this backend has no images")
        python = HostPython.running()
        if not stack.fits(python.version):
            python = self._once((stack.python, stack.pythons), lambda: self._other_python(stack, task))
        described = f"{python.path} {versions.trim(python.version, 2)}"
        return Base(python.path, self._platform(python.version), described, python.path, notes=(NO_IMAGE,))

    def _other_python(self, stack: Stack, task: Task) -> HostPython:
        """Returns a Python for the stack: one that this machine has, or else one that uv fetches."""
        wanted = [stack.best_python]
        if not stack.python:
            wanted += reversed(stack.pythons)
        for version in wanted:
            if present := self._pythons.find(version):
                return present
        return self._pythons.fetch(stack.best_python, task)

    def existing(self, image: str | None, task: Task) -> Base:
        if image:
            raise CellProblem("needs-docker", f"{image} is an image, and the local backend runs none")
        python = self._options.python or sys.executable
        return Base(python, notes=(f"tested the environment of {python}",))

    def start(self, base: Base, launch: Launch, task: Task) -> Iterator[str]:
        with HERE.folder() as folder, launch.laid_out(folder):
            for name, path in launch.large_files.items():
                (folder / name).symlink_to(path)

            def located(text: str) -> str:
                return f"{folder}{text.removeprefix(FOLDER)}" if text.startswith(f"{FOLDER}/") else text

            env = {name: located(value) for name, value in self._variables(launch).items()}
            yield from processes.lines([*map(located, launch.command)], env, Deadline(launch.seconds), task)

    def _variables(self, launch: Launch) -> dict[str, str]:
        inherited = {name: value for name, value in self._sources.uv_env().items() if not name.startswith("PYTHON")}
        return inherited | launch.variables(inherited)

    def compilers(self, base: Base, launch: Launch) -> object:
        env = self._variables(launch)
        tools = [shutil.which(name, path=env["PATH"]) for name in ("cc", "c++")] + [toolkit.find_nvcc()]
        found = [(os.path.realpath(tool), os.stat(tool).st_mtime) for tool in tools if tool]
        return base.python, found, {name: value for name, value in env.items() if _BUILD_VARIABLES.fullmatch(name)}

    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = HERE
    ) -> Transcript:
        return run_probe(base.handle, replace(plan, protect=self.store_path if plan.pythons else None), task, place)

    def interact(self, base: Base, launch: Launch, devices: Sequence[Device], task: Task) -> int:
        env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        env |= self.machine.by_number(devices) | launch.variables(env)
        command = launch.command or [os.environ.get("SHELL", "/bin/sh")]
        with HERE.folder() as folder:
            (folder / "probe.pyz").write_bytes(ProbePlan(protect=self.store_path).archive())
            confined = [base.handle, "-I", "-S", "-B", f"{folder}/probe.pyz", "confine", "online"]
            if subprocess.run([*confined, "true"], capture_output=True).returncode:
                print(f"Change nothing in {self.store_path}: every cell shares its files.", file=sys.stderr)
                confined = []
            return subprocess.run([*confined, *command], env=env).returncode
