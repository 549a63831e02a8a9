"""Works out a cell's stack, and locks the wheels that it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from validator.catalog import compatibility, images, toolkits
from validator.catalog import wheels as catalog
from validator.matrix import spellings
from validator.matrix.model import DEFAULTS, Cell, Matrix, is_torch_source
from validator.model import Pin
from validator.probe.compatibility import NO_EAGER_TRITON
from validator.resolving import hashes, torch_builds, user_locks, user_packages
from validator.resolving.locks import Locker, Platform
from validator.resolving.torch_builds import TorchBuild, TorchFinder, newest_match
from validator.resolving.user_packages import Source, UserPackages
from validator.sources.indexes import Indexes
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import CellProblem, DoesNotExist
from validator.util.tasks import Task


@dataclass(frozen=True)
class SystemNeeds:
    """What a cell's image needs besides Python."""

    compiler: bool = False
    packages: tuple[str, ...] = ()

    def arguments(self) -> dict[str, str]:
        """Returns these needs as the variables that `images/add-python.sh` takes."""
        return {"COMPILER": "1" if self.compiler else "", "SYSTEM_PACKAGES": " ".join(self.packages)}


@dataclass(frozen=True)
class Stack:
    """A cell whose torch and cuDNN are known to exist."""

    cuda: str
    torch: TorchBuild
    cudnn: str
    """`bundled`, `image` or an exact version."""
    python: str | None
    """Set only if the cell asks for one."""
    os: str
    flavor: str
    system: SystemNeeds = field(default_factory=SystemNeeds)
    base_image: str | None = None
    """Exactly this base, in place of the site's template."""

    def matching_wheels(self, patterns: Sequence[str]) -> list[list[Path]]:
        """Returns the files behind each of the user's wheel patterns.

        Raises CellProblem for one that matches nothing.
        """
        forms = user_packages.placeholders(self.torch.version.public, self.cuda)
        return [user_packages.matching_wheels(pattern, forms) for pattern in patterns]

    def local_wheels(self, patterns: Sequence[str], platform: Platform) -> list[Path]:
        """Returns the files behind the user's wheel patterns that fit the platform."""
        matches = self.matching_wheels(patterns)
        return [wheel for paths in matches for wheel in user_packages.choose_wheels(paths, platform)]

    def fits(self, python: str) -> bool:
        minor = versions.trim(python, 2)
        return minor in self.torch.pythons and (not self.python or versions.matches(self.python, python))

    @property
    def best_python(self) -> str:
        """Returns the Python to use where the system's own does not fit.

        That is the cell's, or else the fitting one nearest to 3.12, which has the most wheels.
        """
        return self.python or min(self.torch.pythons, key=lambda python: abs(versions.parts(python)[1] - 12))


def assemble(
    cell: Cell,
    find_torch: Callable[[str, str], TorchBuild],
    find_cudnn: Callable[[str, TorchBuild], str],
    on_missing_python: Callable[[str, str, TorchBuild], None] | None = None,
) -> Stack:
    """Returns the stack of a cell, whether the indexes or the built-in facts say what exists.

    `find_torch` gets the cell's CUDA and torch, and `find_cudnn` its cuDNN and the torch that was found.
    `on_missing_python` may raise a better error than that there is no wheel for the cell's Python.
    """
    cuda = str(cell.cuda)
    if cuda == "cpu":
        raise DoesNotExist("not-a-cuda-cell", "a CPU build has nothing to test on a GPU")
    torch = find_torch(cuda, str(cell.torch))
    if cell.python and versions.trim(cell.python, 2) not in torch.pythons:
        summary = f"torch {torch.label} has no wheel for Python {cell.python}"
        if on_missing_python:
            on_missing_python(summary, cell.python, torch)
        raise DoesNotExist("no-matching-wheel", summary, f"use Python {', '.join(torch.pythons)}")
    cudnn = find_cudnn(cell.cudnn or DEFAULTS["cudnn"], torch)
    pythons = (versions.trim(cell.python, 2),) if cell.python else tuple(torch.pythons)
    os = cell.os or images.default_system(cuda, pythons, cudnn == "image")
    system = SystemNeeds(compiler=compatibility.eager_torch_needs_c_compiler(torch.label, {}))
    return Stack(cuda, torch, cudnn, cell.python, os, cell.flavor or DEFAULTS["flavor"], system)


def with_system_needs(stack: Stack, cell: Cell, matrix: Matrix, has_images: bool, to_build: Sequence[Source]) -> Stack:
    """Returns the stack with the compiler, system packages and flavor of base that the matrix's additions call for."""
    extras = matrix.extras_for(cell)
    for_matrix = "compile" in matrix.require or any(source.native for source in to_build)
    for_torch = has_images and compatibility.eager_torch_needs_c_compiler(stack.torch.label, dict(extras.env))
    flavor = "devel" if to_build and not cell.flavor else stack.flavor
    return replace(stack, flavor=flavor, system=SystemNeeds(for_matrix or for_torch, extras.system_packages))


def compiler_notes(stack: Stack, env: Mapping[str, str], has_images: bool) -> list[str]:
    """Returns a note if a C compiler is added to the image because torch needs one.

    The verdict holds only with that compiler, so whoever starts from the same base must be told.
    """
    needs_compiler = compatibility.eager_torch_needs_c_compiler(stack.torch.label, env)
    if not (needs_compiler and has_images and stack.system.compiler):
        return []
    return [
        f"a C compiler and Python's headers are added to this image, because torch {stack.torch.version.public} needs "
        f"them to run a language model. To do without them, set {NO_EAGER_TRITON}=1 under env"
    ]


@dataclass(frozen=True)
class Locks:
    """The locks of a cell's two environments: torch's, and that of the kernel checks."""

    torch: list[Pin]
    kernel: list[Pin]
    """Kept apart: beside torch, cuda-python would take torch's NVRTC and lend it to cuDNN."""
    cudnn_pinned: str | None = None
    notes: tuple[str, ...] = ()
    """Which of the user's pins and indexes gave way."""
    added: tuple[Pin, ...] = ()
    """Those of torch's environment that only the user's packages need."""

    def as_recorded(self) -> dict[str, Any]:
        """Returns the fields of a record's `resolved` that these locks settle."""
        cudnn, sizes = cudnn_pin(self.torch), {pin.url: pin.size or 0 for pin in (*self.torch, *self.kernel)}
        return {
            "lock": self.torch,
            "kernel_lock": self.kernel,
            "cudnn": cudnn.version if cudnn else None,
            "cudnn_pinned": self.cudnn_pinned,
            "download_bytes": sum(sizes.values()) if all(sizes.values()) else None,  # Some indexes give no sizes.
        }


def cudnn_pin(pins: list[Pin]) -> Pin | None:
    return next((pin for pin in pins if pin.name.startswith(user_locks.CUDNN)), None)


class Resolver:
    """Finds the stacks and the locks of cells in the site's indexes, for one CPU architecture."""

    def __init__(self, sources: Sources, arch: str) -> None:
        self.sources, self.indexes, self.arch = sources, Indexes(sources), arch
        self.locker = Locker(sources, self.indexes)
        self._torch = TorchFinder(self.indexes, self.locker, arch)
        self._once = Once()

    def stack(self, cell: Cell, folder: str = ".", task: Task | None = None) -> Stack:
        """Returns the cell's stack, as the indexes offer it.

        A local torch wheel's path starts at `folder`. Nothing large is downloaded unless there is a `task`.
        """

        def find_torch(cuda: str, wanted: str) -> TorchBuild:
            return self._once((versions.trim(cuda, 2), wanted), lambda: self._find_torch(cuda, wanted, folder, task))

        return assemble(cell, find_torch, self._find_cudnn, self._blame_mirror)

    def _find_cudnn(self, wanted: str, torch: TorchBuild) -> str:
        if wanted in ("bundled", "image"):
            return wanted
        return self._release(catalog.cudnn_package(torch.cuda), wanted, catalog.cudnn_releases(torch.cuda, self.arch))

    def _find_torch(self, cuda: str, wanted: str, folder: str, task: Task | None) -> TorchBuild:
        if not is_torch_source(wanted):
            return self._torch.find(cuda, wanted, task)
        if "://" in wanted:
            return torch_builds.from_index(wanted, cuda, self.arch, self.indexes)
        return torch_builds.from_wheel(spellings.path(wanted, Path(folder)), cuda, self.arch)

    def _blame_mirror(self, summary: str, python: str, torch: TorchBuild) -> None:
        """Raises CellProblem if PyPI is known to have the wheel for this Python that the site's index lacks."""
        known = catalog.pypi_torch(torch.version.public, self.arch)
        if known and versions.trim(python, 2) in known.pythons and not (torch.index or self.indexes.main_is_pypi):
            raise CellProblem("mirror-incomplete", f"{summary} in {self.indexes.main_name}, although one exists")

    def _release(self, package: str, wanted: str, known: list[str]) -> str:
        """Returns the package's newest release that matches `wanted`. `known` are those that are known to exist."""
        offered = [wheel for wheel in self.indexes.main(package) if wheel.runs_on(self.arch)]
        if found := newest_match(wanted, offered):
            return str(found)
        summary = f"{self.indexes.main_name} has no {package} {wanted} for {self.arch}"
        if not self.indexes.main_is_pypi and any(wanted == "latest" or versions.matches(wanted, v) for v in known):
            raise CellProblem("mirror-incomplete", f"{summary}, although it exists")
        minors = sorted({versions.trim(str(w.version), 2) for w in offered if w.version.major}, key=versions.parts)
        fix = f"its releases run from {minors[0]} to {minors[-1]}; choose one of them" if minors else None
        raise DoesNotExist("no-matching-wheel", summary, fix)

    def locks(
        self,
        stack: Stack,
        platform: Platform,
        nvrtc_wheel: bool,
        more: Sequence[str] = (),
        task: Task | None = None,
        own: UserPackages | None = None,
    ) -> Locks:
        """Returns the locks of a stack on a platform.

        `more` are further requirements, and `own` the user's packages. Neither can move torch or cuDNN.

        Give a `task` only if the wheels will be installed: see `Locker.lock`.
        """
        torch = stack.torch
        lock = partial(self.locker.lock, platform=platform, extra_index=torch.index, task=task)
        wanted = [f"torch==={torch.version}"]
        if isinstance(torch, torch_builds.LocalTorch):
            wanted = [user_packages.requirement_for(user_packages.choose_wheels(torch.wheels, platform)[0])]
        # torch before 2.3 was built against NumPy 1, and only warns when it meets NumPy 2.
        wanted.append("numpy<2" if torch.version.release < (2, 3) else "numpy")
        if torch.version.release < (2, 7):  # Its Triton needs setuptools, and does not say so.
            wanted.append("setuptools")
        pins = lock(wanted, unneeded=None if stack.cudnn == "bundled" else user_locks.CUDNN)
        pinned = cudnn_pin(pins)
        overrides: tuple[str, ...] = ()
        linked_to_image = stack.cudnn == "image" and isinstance(torch, torch_builds.LocalTorch)
        if stack.cudnn != "bundled" and not pinned and not linked_to_image:
            summary = f"torch {torch.label} takes its cuDNN from no wheel, so no other can take its place"
            raise DoesNotExist("no-matching-wheel", summary, "use cudnn: bundled with this torch")
        if pinned and stack.cudnn not in ("bundled", "image", pinned.version):
            overrides = (f"{pinned.name}=={stack.cudnn}",)
            # Holding the rest still makes cuDNN the only difference between two cells.
            pins = lock(wanted, overrides=overrides, constraints=user_locks.held(pins, pinned))
        elif stack.cudnn not in ("bundled", "image"):
            pins = lock(wanted)
        notes = own.notes if own else []
        brought = {pin.name for pin in pins}
        if more or (own and own.requirements):
            own, files = own or UserPackages(), self.locker.files
            needed_by = partial(user_locks.needed_by_roots, platform=platform, files=files)
            bare = user_locks.BareCell(torch, wanted, overrides, pins, lock, needed_by)
            pins, notes = user_locks.with_own(bare, more, own, self.indexes.main_is_pypi)
            # The user's own wheels, and those that were built here, are not the files that a lock has hashes for.
            published = [pin for pin in pins if not any(line.endswith(f" @ {pin.url}") for line in more)]
            hashes.check_lock(published, own.requirements, platform, files, task)
        if stack.cudnn == "image":
            pins = [pin for pin in pins if not pinned or pin.name != pinned.name]
        kernel = self._kernel_lock(stack, platform, nvrtc_wheel, task)
        added = tuple(pin for pin in pins if pin.name not in brought)
        return Locks(pins, kernel, pinned.version if pinned else None, tuple(notes), added)

    def with_hashes(self, locks: Locks, task: Task) -> Locks:
        """Returns the locks with a hash for every wheel, and downloads a wheel where that is the only way.

        The store knows a wheel by its hash, so this comes before every install.
        """
        torch, kernel = (self.locker.with_hashes(pins, task) for pins in (locks.torch, locks.kernel))
        return replace(locks, torch=torch, kernel=kernel)

    def _kernel_lock(self, stack: Stack, platform: Platform, nvrtc_wheel: bool, task: Task | None) -> list[Pin]:
        # cuda-bindings has no release for every toolkit, and any of the same major will do.
        name = "cuda-bindings" if versions.parts(platform.python) >= (3, 9) else "cuda-python"
        wanted = [f"{name}=={versions.parts(stack.cuda)[0]}.*"]
        if nvrtc_wheel:
            package, minor = catalog.nvrtc_package(stack.cuda), versions.trim(stack.cuda, 2)
            known = [cuda for cuda in toolkits.known() if versions.parts(cuda) >= (11, 7)]
            wanted.append(f"{package}=={self._release(package, minor, known)}")
        return self.locker.lock(wanted, platform, task=task)
