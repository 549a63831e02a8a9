"""Gives an image a Python: its own, else one from this machine, else one that its package manager adds.

A Python from this machine is lent as a trimmed copy. A conda environment has far more than a Python, and its
interpreter prefers the libraries beside it. Its cuDNN or its libstdc++ would then be tested in place of the image's.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.backends.apptainer import images, program
from validator.backends.apptainer.images import Image, Images
from validator.backends.apptainer.program import Apptainer, Container, Mount
from validator.backends.launch import FOLDER, Launch
from validator.backends.pythons import (
    HostPython,
    HostPythons,
    additions,
    failure_cause,
    private_variables,
    script_files,
    script_variables,
    shipped_file,
)
from validator.binaries import names
from validator.binaries.trees import Folder
from validator.catalog.images import SYSTEMS
from validator.probe.compatibility import NO_EAGER_TRITON
from validator.resolving.locks import find_uv
from validator.resolving.stacks import Stack, SystemNeeds
from validator.sources.site_settings import Sources
from validator.util import caches, versions
from validator.util.caching import Once, fingerprint
from validator.util.errors import CellProblem
from validator.util.tasks import Task

LENT = "/opt/validator-python"
"""Where a container sees a lent Python. The probe's launcher looks in /opt/*/bin."""


def _name(python: HostPython) -> str:
    return f"python{versions.trim(python.version, 2)}"


def can_be_lent(python: HostPython) -> bool:
    """Returns whether the Python can be bound into an image. The system's own is spread over /usr and /etc."""
    return python.prefix != Path("/usr") and (python.prefix / "lib" / _name(python) / "os.py").exists()


def lend(python: HostPython, task: Task) -> Path:
    """Returns the folder of a trimmed copy of the Python, which can be bound into an image."""

    def copy(draft: Path) -> None:
        task.stage(f"copying Python {python.version}")
        name, ignored = _name(python), shutil.ignore_patterns("site-packages", "test", "*.a")
        for part in (f"lib/{name}", f"include/{name}"):
            if (python.prefix / part).is_dir():
                shutil.copytree(python.prefix / part, draft / part, ignore=ignored, ignore_dangling_symlinks=True)
        (draft / "bin").mkdir()
        interpreter = Path(shutil.copy2(python.path, draft / "bin"))
        for alias in {"python", "python3", name} - {interpreter.name}:
            (draft / "bin" / alias).symlink_to(interpreter.name)
        _copy_libraries(
            [interpreter, *draft.glob(f"lib/{name}/lib-dynload/*.so")], python.prefix / "lib", draft / "lib"
        )

    return images.cached(f"python-{fingerprint(python, os.stat(python.path).st_mtime)}", copy, task)


def _copy_libraries(binaries: list[Path], source: Path, target: Path) -> None:
    """Copies from `source` the libraries that the binaries need, and those that the libraries need in turn."""
    tree = Folder()
    while binaries:
        binary = tree.binary(str(binaries.pop()))
        if not binary:
            continue
        for needed in map(os.path.basename, binary.needed):
            if (source / needed).exists() and not (target / needed).exists() and not names.is_on_every_system(needed):
                binaries.append(Path(shutil.copy2(source / needed, target / needed)))


_ADDED = "validator: added"
_SCRIPT = f"""
mkdir -p /opt/validator && cp -R {FOLDER}/tools/. /opt/validator && sh /opt/validator/add-python.sh &&
rm /opt/validator/uv && echo {_ADDED}
"""
_APT_SETTINGS = b'APT::Sandbox::User "root";\n'  # There is no other user to change to.
# Subordinate ids would leave files that the user cannot delete. The host's fakeroot may need a newer glibc than the
# image has. SingularityCE knows neither option.
_AS_A_USER = (
    ("--fakeroot", "--ignore-subuid"),
    ("--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command"),
    ("--fakeroot",),
)
_AS_ROOT = ((), ("--userns",))


def additions_key(image: Image, python: str, system: SystemNeeds) -> str:
    return f"added-{fingerprint(image.handle, shipped_file('add-python.sh'), python, system.arguments())}"


def add(apptainer: Apptainer, sources: Sources, sandbox: Path, python: str, system: SystemNeeds, task: Task) -> None:
    """Adds a Python and the system's packages to a sandbox, by running `images/add-python.sh` in it."""
    _make_mount_points(sandbox)
    container = Container(sandbox, privileges=_privileges(apptainer, sandbox, python, system, task))
    files = {**script_files(sources, Path(find_uv())), "apt.conf": _APT_SETTINGS}
    env = {
        "APT_CONFIG": f"{FOLDER}/apt.conf",
        **script_variables(sources, python, system),
        **private_variables(sources),
    }
    launch = Launch(["/bin/sh", "-c", _SCRIPT], images.BUILD_SECONDS, files, env=env, network=True)
    said = [line.strip() for line in task.logged(apptainer.lines(container, launch, task))]
    if _ADDED not in said:
        summary = f"adding {additions(python, system)} failed: {' '.join(said[-6:])[-400:]}"
        fix = f"set apt_mirror if this host has no internet, or {_ways_round(system)}"
        raise CellProblem(failure_cause(said), summary, fix)


def _make_mount_points(sandbox: Path) -> None:
    """Makes the sandbox's mount points, which Apptainer does not do in an image that it may write to."""
    (sandbox / FOLDER.lstrip("/")).mkdir(exist_ok=True)
    for name in ("etc/hosts", "etc/resolv.conf"):
        (sandbox / name).unlink(missing_ok=True)
        (sandbox / name).touch()


def _privileges(apptainer: Apptainer, sandbox: Path, python: str, system: SystemNeeds, task: Task) -> Sequence[str]:
    """Returns the first options with which a container is root, as its package manager demands."""
    refusals: list[str] = []
    candidates = _AS_A_USER if os.geteuid() else _AS_ROOT
    for options in candidates:
        privileges = [*options, "--writable"]
        said = list(
            apptainer.lines(Container(sandbox, privileges=privileges), Launch(["id", "-u"], network=True), task)
        )
        if said[-1:] == ["0"]:
            return privileges
        refusals += said
    task.log("\n".join(refusals))
    summary = program.problem(f"adding {additions(python, system)} needs --fakeroot, which failed", refusals).summary
    raise CellProblem("image-build-failed", summary, _ways_round(system))


def _ways_round(system: SystemNeeds) -> str:
    if system.packages:
        return "use a base_image that has those packages, and leave system_packages out"
    if system.compiler:
        return (
            f"use `flavor: devel`, which has a compiler; where only torch needs one, set {NO_EAGER_TRITON}=1 under env"
        )
    return "install validator under a Python from conda or uv, which can be bound into the image, or set python_mirror"


_ITS_OWN = "python3 /usr/bin/python3 /usr/bin/python3.*[0-9] /usr/local/bin/python3.*[0-9] /opt/python/*/bin/python3"
_DESCRIBE = """
import bz2, ctypes, json, lzma, os, platform, sqlite3, ssl, statistics, sys, sysconfig, zlib
assert sys.version_info.releaselevel == "final"
sys.version_info >= (3, 10) or __import__("distutils.dist")
headers = os.path.exists(os.path.join(sysconfig.get_paths()["include"], "Python.h"))
print(json.dumps([platform.python_version(), platform.libc_ver()[1] or "0", os.path.realpath(sys.executable), headers]))
"""
"""It fails for a Python that is incomplete, as python3-minimal is, or that needs a library which the image lacks."""
_LOOK = """
command -v gcc >/dev/null && command -v g++ >/dev/null && echo compiler
for python in $2; do "$python" -I -B -c "$1" 2>/dev/null; done
echo looked
"""


@dataclass(frozen=True)
class Python:
    """A Python that works inside an image."""

    version: str
    glibc: str
    path: str
    has_headers: bool


@dataclass(frozen=True)
class Contents:
    """The Pythons that an image has, and whether it has a compiler."""

    pythons: Sequence[Python]
    has_compiler: bool


@dataclass(frozen=True)
class Needs:
    """What a cell needs from an image's Python and from its system."""

    fits: Callable[[str], bool]
    """Takes a Python's version."""
    preferred: Sequence[str]
    """Versions that fit. The first is the one to download."""
    asked: str
    """The version that the cell itself names, if it names one."""
    system: SystemNeeds

    @classmethod
    def of(cls, stack: Stack) -> "Needs":
        """Returns the needs of a stack.

        The Python of the base's own system is preferred, since that is what the Docker backend would test.
        """
        usual = [SYSTEMS[stack.os].python] if stack.os in SYSTEMS else []
        others = [*filter(stack.fits, usual), stack.best_python, *reversed(stack.pythons)]
        preferred = [stack.python] if stack.python else list(dict.fromkeys(others))
        return cls(stack.fits, preferred, stack.python or "", stack.system)

    def met_by(self, contents: Contents) -> Python | None:
        """Returns the first of the image's Pythons that meets these needs, if any does."""
        for python in contents.pythons:
            can_compile = contents.has_compiler and python.has_headers
            if self.fits(python.version) and (can_compile or not self.system.compiler):
                return python
        return None


FOR_THE_PROBE = Needs(lambda version: versions.parts(version) >= (3, 8), ["3.12"], "", SystemNeeds())


class Pythons:
    """The provider of a Python for each image of a run."""

    def __init__(self, apptainer: Apptainer, sources: Sources, images: Images, on_host: HostPythons) -> None:
        self._apptainer, self._sources, self._images, self._on_host = apptainer, sources, images, on_host
        self._once = Once()

    def provide(self, image: Image, needs: Needs, task: Task) -> tuple[Image, Python]:
        """Returns the image with a Python that meets the needs, and that Python."""
        key = (image.handle, tuple(needs.preferred), needs.asked, needs.system)
        given, python = self._once(key, lambda: self._provide(image, needs, task))
        return replace(image, handle=given.handle, container=given.container), python

    def _provide(self, image: Image, needs: Needs, task: Task) -> tuple[Image, Python]:
        own = self._look(image, _ITS_OWN, task)
        if not needs.system.packages and (python := needs.met_by(own)):
            return image, python
        # A Python is lent only where nothing else is lacking, and no earlier run has had to add one.
        lacks_more = needs.system.packages or (needs.system.compiler and not own.has_compiler)
        if not (lacks_more or images.place_of(additions_key(image, needs.asked, needs.system)).exists()):
            for candidate in filter(can_be_lent, self._candidates(needs, task)):
                if lent := self._lent(image, candidate, needs, task):
                    return lent
        for version in dict.fromkeys([needs.asked, needs.preferred[0]]):
            added = self._with_additions(image, version, needs.system, task)
            if python := needs.met_by(self._look(added, _ITS_OWN, task)):
                return added, python
        raise CellProblem("python-unavailable", f"no Python {needs.preferred[0]} could be added to {image.image}")

    def _candidates(self, needs: Needs, task: Task) -> Iterator[HostPython]:
        """Yields the Pythons of this machine that might be lent. A download comes last."""
        if needs.fits(HostPython.running().version):
            yield HostPython.running()
        yield from filter(None, map(self._on_host.find, needs.preferred))
        with suppress(CellProblem):
            yield self._on_host.fetch(needs.preferred[0], task)

    def _lent(self, image: Image, candidate: HostPython, needs: Needs, task: Task) -> tuple[Image, Python] | None:
        """Returns the image with the candidate bound into it, and that Python, or None if it cannot serve there.

        It is tried where it lies before it is copied, because one that was built for the host rarely runs here.
        """

        def tried(folder: Path) -> tuple[Image, Python] | None:
            container = replace(image.container, mounts=[Mount(folder, LENT)])
            with_it = replace(image, handle=fingerprint(image.handle, folder, candidate), container=container)
            python = needs.met_by(self._look(with_it, f"{LENT}/bin/{Path(candidate.path).name}", task))
            return (with_it, python) if python else None

        lent = tried(lend(candidate, task)) if tried(candidate.prefix) else None
        if lent:
            task.log(f"Python {candidate.version} from {candidate.prefix} is bound into the image")
            return lent
        task.log(f"the Python in {candidate.prefix} cannot serve in this image")
        return None

    def _with_additions(self, image: Image, version: str, system: SystemNeeds, task: Task) -> Image:
        def make(draft: Path) -> None:
            root = image.container.root
            sandbox = root if root.is_dir() else self._images.unpacked(str(root), image.handle, task)
            task.stage(f"adding {additions(version, system)} to a copy of {image.image}")
            images.copy(sandbox, draft)
            add(self._apptainer, self._sources, draft, version, system, task)

        key = additions_key(image, version, system)
        return replace(image, handle=key, container=replace(image.container, root=images.cached(key, make, task)))

    def _look(self, image: Image, places: str, task: Task) -> Contents:
        """Returns the working Pythons at these places in the image, and whether it has a compiler.

        The answer is kept under the image's handle, to save each later run a container.
        """
        command = ["/bin/sh", "-c", _LOOK, "sh", _DESCRIBE, places]

        def ask() -> str:
            said = self._apptainer.ask(replace(image.container, working_dir="/"), command, task)
            if "looked" not in said:
                raise program.problem(f"looking for a Python in {image.image} failed", said)
            return "\n".join(said)

        said = caches.remembered("platforms", (image.handle, command), ask).splitlines()
        return Contents([Python(*json.loads(line)) for line in said if line.startswith('["')], "compiler" in said)
