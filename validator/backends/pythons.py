"""The Pythons that this machine has, and those that uv fetches for it."""

import os
import platform
import subprocess
import sys
from dataclasses import astuple, dataclass
from pathlib import Path

from validator.backends import processes
from validator.catalog.images import SYSTEMS, System
from validator.resolving import base_images
from validator.resolving.locks import Platform, find_uv, one_line
from validator.resolving.stacks import Stack
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.store.client import INSTALL_SECONDS
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import home, write_atomically
from validator.util.errors import CellProblem
from validator.util.tasks import Task

_DESCRIBE = "import os, platform, sys; print(platform.python_version(), os.path.realpath(sys.executable))"


@dataclass(frozen=True)
class HostPython:
    """A Python interpreter on this machine."""

    version: str
    path: str
    """The interpreter's real path."""

    @classmethod
    def running(cls) -> "HostPython":
        return cls(platform.python_version(), os.path.realpath(sys.executable))

    @property
    def prefix(self) -> Path:
        return Path(self.path).parent.parent


class HostPythons:
    """A finder of this machine's Pythons, which can also have uv fetch one."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._env = sources.uv_env() | {"UV_PYTHON_INSTALL_DIR": str((home() / "store").resolve() / "pythons")}

    def find(self, version: str) -> HostPython | None:
        command = [find_uv(), "python", "find", "--system", "--no-project", "--no-cache", f"cpython@{version}"]
        found = subprocess.run(command, env=self._env, capture_output=True, text=True)
        if found.returncode:
            return None
        described = subprocess.check_output([found.stdout.strip(), "-I", "-c", _DESCRIBE], text=True)
        return HostPython(*described.strip().split(" ", 1))

    def fetch(self, version: str, task: Task) -> HostPython:
        task.stage(f"fetching Python {version}")
        mirror = self._sources.python_mirror
        env = dict(self._env)
        if mirror:
            env["UV_PYTHON_INSTALL_MIRROR"] = private_urls.revealed(mirror)
        command = [find_uv(), "python", "install", "--no-bin", "--no-cache", version]
        with self._sources.netrc_env() as logins:
            said = "\n".join(processes.lines(command, env | logins, INSTALL_SECONDS, task))
        task.log(said)
        if fetched := self.find(version):
            return fetched
        raise CellProblem("python-unavailable", f"Python {version} could not be had: {one_line(said)[:300]}")


class ExpectedPlatforms:
    """A memory of the platform that each base had in earlier runs."""

    def __init__(self, sources: Sources, arch: str, backend: str) -> None:
        self._sources, self._arch, self._backend = sources, arch, backend

    def _file(self, stack: Stack) -> Path:
        bases = base_images.possible(stack.base_image or self._sources.base_image, stack)
        key = fingerprint(bases, stack.python, stack.torch.pythons, self._arch, self._backend)
        return caches.folder("platforms") / key

    def of(self, stack: Stack) -> Platform:
        """Returns the platform that the stack's base had last time, or else what its system's name suggests."""
        if self._file(stack).exists():
            return Platform(*self._file(stack).read_text("utf-8").split())
        system = SYSTEMS.get(stack.os, System(stack.best_python, "2.28"))
        return Platform(system.python if stack.fits(system.python) else stack.best_python, self._arch, system.glibc)

    def remember(self, stack: Stack, platform: Platform) -> None:
        if platform != self.of(stack):
            write_atomically(self._file(stack), " ".join(astuple(platform)))
