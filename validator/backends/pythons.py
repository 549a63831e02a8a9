"""Where a cell's Python comes from: this machine, uv's downloads, or the script that adds one to an image."""

import os
import platform
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

import validator
from validator.backends import processes
from validator.backends.machine import normal_arch
from validator.catalog.images import SYSTEMS, System
from validator.causes import CauseId
from validator.resolving import base_images
from validator.resolving.locks import Locker, Platform, find_uv, one_line
from validator.resolving.stacks import Stack, SystemNeeds
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.store.client import INSTALL_SECONDS, store_folder
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem
from validator.util.tasks import Deadline, Task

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
        self._env = sources.uv_env() | {"UV_PYTHON_INSTALL_DIR": str(store_folder() / "pythons")}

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
            said = "\n".join(task.logged(processes.lines(command, env | logins, Deadline(INSTALL_SECONDS), task)))
        if fetched := self.find(version):
            return fetched
        raise CellProblem("python-unavailable", f"Python {version} could not be had: {one_line(said)[:300]}")


class ExpectedPlatforms:
    """A memory of the platform that each base had in earlier runs."""

    def __init__(self, sources: Sources, arch: str, backend: str) -> None:
        self._sources, self._arch, self._backend = sources, arch, backend

    def _file(self, stack: Stack) -> Path:
        bases = base_images.possible(stack.base_image or self._sources.base_image, stack)
        key = fingerprint(bases, stack.python, stack.pythons, self._arch, self._backend)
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


def shipped_file(name: str) -> bytes:
    """Returns a file of `images/`, from validator's wheel or from a checkout."""
    package = Path(validator.__file__).parent
    folder = package / "images" if (package / "images").is_dir() else package.parent / "images"
    return (folder / name).read_bytes().replace(b"\r\n", b"\n")


def uv_binary(sources: Sources, arch: str) -> Path:
    """Returns a uv that runs on the engine: this machine's own where it can, or else the one in uv's wheel."""
    if sys.platform == "linux" and normal_arch(platform.machine()) == arch and platform.libc_ver()[0] == "glibc":
        return Path(find_uv()).resolve()
    locker = Locker(sources)
    (pin,) = locker.lock(["uv"], Platform("3.12", arch, "2.28"), task=Task())
    binary = caches.folder("tools") / f"uv-{pin.version}-{arch}"
    if not binary.exists():
        with zipfile.ZipFile(locker.files.on_disk(pin, Task())) as files:
            member = next(name for name in files.namelist() if name.endswith("/scripts/uv"))
            write_atomically(binary, files.read(member))
    return binary


def script_files(sources: Sources, uv: Path) -> dict[str, bytes | Path]:
    """Returns `images/add-python.sh`, with the files that it needs beside it."""
    certificates = {"tools/ca.pem": sources.ca_bundle} if sources.ca_bundle else {}
    return {"tools/add-python.sh": shipped_file("add-python.sh"), "tools/uv": uv, **certificates}


def script_variables(sources: Sources, python: str, system: SystemNeeds) -> dict[str, str]:
    """Returns the variables that tell the script what to add, and from where. An empty `python` is the system's own."""
    mirrors = {"APT_MIRROR": sources.apt_mirror or "", "PYTHON_MIRROR": sources.python_mirror or ""}
    return {"PYTHON": python, **system.arguments(), **mirrors}


def private_variables(sources: Sources) -> dict[str, str]:
    """Returns the script's variables that hold logins, tokens and proxies.

    Logins and tokens go in proxy variables, the one kind of build argument that an engine keeps out of a history.
    """
    mirrors = [sources.apt_mirror or "", sources.python_mirror or ""]
    revealed = [private_urls.revealed(mirror) for mirror in mirrors]
    private = {"FTP_PROXY": sources.netrc(), "ftp_proxy": " ".join(revealed) if revealed != mirrors else ""}
    return {name: value for name, value in private.items() if value} | sources.proxy_env()


def additions(python: str | None, system: SystemNeeds) -> str:
    """Lists in words what the script adds. With None for `python`, the image has its Python already."""
    names = [] if python is None else [f"Python {python}".strip()]
    if system.compiler:
        names.append("a C compiler")
    return ", ".join([*names, *system.packages])


def failure_cause(said: Iterable[str]) -> CauseId:
    """Returns the cause of a failed build. The script says so when it failed for lack of a Python."""
    return "python-unavailable" if any("validator: no Python" in line for line in said) else "image-build-failed"
