"""Works out what a cell is made of, for `plan` and `run` alike, by the site's indexes or by the built-in facts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag

from validator.catalog import compatibility, images, toolkits, wheels
from validator.libraries import nvidia
from validator.matrix import spellings
from validator.matrix.model import DEFAULTS, Cell, Matrix, Package, in_brackets, is_torch_source
from validator.model import Pin
from validator.probe.compatibility import NO_EAGER_TRITON
from validator.resolving import cuda_needs, hashes, pin_overrides, source_code, torch_builds, user_locks, user_packages
from validator.resolving.locks import Locker, Platform, Unavailable, is_source
from validator.resolving.stacks import PYTHONS, Locks, Stack, SystemNeeds, cudnn_pin
from validator.resolving.torch_builds import TorchBuild, TorchFinder, newest_match
from validator.resolving.user_packages import Build, UserPackages
from validator.sources.indexes import Indexes, Wheel, filename
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import CellProblem, DoesNotExist, NoSuchVersion
from validator.util.tasks import Task

RECENT_GLIBC = "2.39"
"""Assumed where the system is not known."""


@dataclass(frozen=True)
class Request:
    """A cell that is to be built, with all that its matrix adds to it."""

    cell: Cell
    matrix: Matrix = field(default_factory=lambda: Matrix("the cell"))
    packages: Sequence[Package] = ()
    """With each dependency file read."""
    has_images: bool = True
    task: Task | None = None
    """Give one only if the wheels will be installed. Nothing large is downloaded without it."""
    platform_of: Callable[[Stack], Platform] | None = None
    """Guesses a stack's platform better than the name of its system can."""

    @property
    def test_tools(self) -> list[str]:
        return ["pytest"] if any(check.kind == "pytest" for check in self.matrix.extras_for(self.cell).checks) else []


@dataclass(frozen=True)
class BuiltCell:
    """A cell that validator puts together from a base image and wheels, as far as it has been worked out."""

    request: Request
    stack: Stack
    user: UserPackages = field(default_factory=UserPackages)
    notes: tuple[str, ...] = ()
    locks: Locks | None = None
    platform: Platform | None = None
    """The one that the locks are for."""

    @property
    def unbuilt(self) -> list[Build]:
        """Returns what must be built from source before the locks are final."""
        return self.user.unbuilt(self.platform) if self.platform else []

    @property
    def all_notes(self) -> list[str]:
        """Returns the notes on how the cell came to be as it is.

        The verdict holds only with a compiler that was added for torch, so whoever starts from the same base is told.
        """
        torch, request = self.stack.torch, self.request
        notes = [*self.notes, *(torch.notes if torch else ())]
        if torch and self.stack.system.compiler and _torch_needs_compiler(self.stack, request):
            notes.append(
                f"a C compiler and Python's headers are added to this image, because torch {torch.version.public} "
                f"needs them to run a language model. To do without them, set {NO_EAGER_TRITON}=1 under env"
            )
        return [*notes, *(self.locks.notes if self.locks else ())]

    def recorded(self) -> dict[str, Any]:
        """Returns the fields of a record's `resolved` that are settled so far."""
        stack, cell = self.stack, self.request.cell
        fields: dict[str, Any] = {
            "cuda": None if cell.cuda else stack.cuda,
            "torch": stack.torch.label if stack.torch else None,
            "python": self.platform.python if self.platform else None,
            "system_packages": list(stack.system.packages),
            "compiler": stack.system.compiler,
        }
        if not self.locks:
            return fields
        cudnn, sizes = cudnn_pin(self.locks.main), {pin.url: pin.size or 0 for pin in self.locks.pins}
        got = {pin.name: pin.version for pin in self.locks.main}
        return fields | {
            "versions": {axis: got[cell.filled(axis)] for axis, _ in cell.versions if cell.filled(axis) in got},
            "lock": self.locks.main,
            "kernel_lock": self.locks.kernel,
            "cudnn": cudnn.version if cudnn else None,
            "cudnn_pinned": self.locks.cudnn_pinned,
            "download_bytes": sum(sizes.values()) if all(sizes.values()) else None,  # Some indexes give no sizes.
        }


class Unknowable(CellProblem):
    """Raised where the evidence at hand cannot say what a cell is, so that it is unknown and not absent."""


class BaseResolver(ABC):
    """The steps from a cell to its stack. A subclass says what exists."""

    def __init__(self, arch: str) -> None:
        self.arch = arch

    @abstractmethod
    def choose(self, request: Request) -> BuiltCell:
        """Returns the cell with its stack, which includes the torch and the CUDA that follow from its packages."""

    @abstractmethod
    def lock(self, cell: BuiltCell, platform: Platform | None = None) -> BuiltCell:
        """Returns the cell with its locks for a platform, by default the one that its base is expected to have."""

    @abstractmethod
    def stack(self, cell: Cell, folder: str = ".", task: Task | None = None) -> Stack:
        """Returns the stack of a cell's own values. A local torch wheel's path starts at `folder`."""

    def _assemble(self, cell: Cell, torch: TorchBuild | None, cudnn: str, pythons: Sequence[str] = PYTHONS) -> Stack:
        """Returns the stack with the cell's own values, and with defaults for the others.

        `pythons` are those that the cell's other packages support.
        """
        cuda, usable = cell.cuda or (torch.cuda if torch else ""), torch.pythons if torch else PYTHONS
        usable = tuple(python for python in usable if python in pythons) or usable
        wanted = (versions.trim(cell.python, 2),) if cell.python else usable
        os = cell.os or images.default_system(cuda, wanted, cudnn == "image")
        system = SystemNeeds(compiler=bool(torch and compatibility.eager_torch_needs_c_compiler(torch.label, {})))
        return Stack(cuda, torch, cudnn, cell.python, os, cell.flavor or DEFAULTS["flavor"], usable, system)

    def platform(self, stack: Stack, request: Request) -> Platform:
        if request.platform_of:
            return request.platform_of(stack)
        glibc = images.glibc(stack.os) if request.has_images else None
        return Platform(stack.expected_python, self.arch, glibc or RECENT_GLIBC)


def require_cuda(cell: Cell) -> None:
    """Raises CellProblem for the values with which no cell can be tested."""
    if cell.cuda == "cpu":
        raise DoesNotExist("not-a-cuda-cell", "a CPU build has nothing to test on a GPU")
    if cell.python and (3, 6) <= versions.parts(cell.python) < (3, 8):
        summary = f"the checks need Python 3.8 or later, so they cannot tell whether Python {cell.python} works"
        raise Unknowable("python-unavailable", summary, "test a later Python")


def require_python(cell: Cell, what: str, pythons: Sequence[str]) -> None:
    if cell.python and versions.trim(cell.python, 2) not in pythons:
        summary = f"{what} has no wheel for Python {cell.python}"
        raise DoesNotExist("no-matching-wheel", summary, f"use Python {', '.join(pythons)}")


def undeclared_by_torch(release: tuple[int, ...]) -> list[str]:
    """Returns what a release of torch needs and does not require.

    Before 2.3 it was built against NumPy 1, and only warns when it meets NumPy 2. Before 2.7 Triton needs setuptools.
    """
    return ["numpy<2" if release < (2, 3) else "numpy", *(["setuptools"] if release < (2, 7) else [])]


def _torch_needs_compiler(stack: Stack, request: Request) -> bool:
    if not (stack.torch and request.has_images):
        return False
    return compatibility.eager_torch_needs_c_compiler(stack.torch.label, request.matrix.extras_for(request.cell).env)


def with_system_needs(cell: BuiltCell) -> BuiltCell:
    """Returns the cell with the compiler, the system packages and the flavor of base that it calls for."""
    request, stack = cell.request, cell.stack
    native = [build for build in cell.user.builds if build.source.native]
    compiler = "compile" in request.matrix.require or bool(native) or _torch_needs_compiler(stack, request)
    # The user's own extension may include CUDA's headers from a file of plain C++.
    needs_toolkit = any(build.package or build.source.has_cuda_code for build in native)
    flavor = "devel" if needs_toolkit and not request.cell.flavor else stack.flavor
    system = SystemNeeds(compiler, request.matrix.extras_for(request.cell).system_packages)
    return replace(cell, stack=replace(stack, flavor=flavor, system=system))


class Resolver(BaseResolver):
    """Finds the stacks and the locks of cells in the site's indexes, for one CPU architecture."""

    def __init__(self, sources: Sources, arch: str) -> None:
        super().__init__(arch)
        self.sources, self.indexes = sources, Indexes(sources)
        self.locker = Locker(sources, self.indexes)
        self._torch = TorchFinder(self.indexes, self.locker, arch)
        self._once = Once()

    def choose(self, request: Request) -> BuiltCell:
        require_cuda(request.cell)
        packages = tuple(request.packages)
        return self._with_stack(request, self._once(packages, lambda: user_packages.sort(packages, self.sources)))

    def _with_stack(self, request: Request, user: UserPackages) -> BuiltCell:
        cell = request.cell
        notes: list[str] = []
        user, pythons = self._with_releases(cell, user)
        for package in user.requirements:
            if package.no_deps and package.text.startswith(user_locks.CUDNN) and cell.cudnn in (None, "bundled"):
                cell = replace(cell, cudnn=package.text.partition("==")[2].removesuffix(".*") or "latest")
        if not cell.torch and (user.requirements or user.builds or user.wheel_patterns):
            cell, notes = self._completed(replace(request, cell=cell), user, pythons)
        stack = self.stack(cell, request.matrix.folder, request.task, pythons)
        return with_system_needs(BuiltCell(request, stack, user, tuple(notes)))

    def stack(self, cell: Cell, folder: str = ".", task: Task | None = None, pythons: Sequence[str] = PYTHONS) -> Stack:
        require_cuda(cell)
        torch, cudnn = None, cell.cudnn or DEFAULTS["cudnn"]
        if wanted := cell.torch:
            key = (versions.trim(cell.cuda or "", 2), wanted)
            torch = self._once(key, lambda: self._find_torch(cell.cuda, wanted, folder, task))
            self._require_python(cell, torch)
        if cudnn not in ("bundled", "image"):
            cudnn = self._cudnn(cudnn, torch.cuda if torch else str(cell.cuda))
        return self._assemble(cell, torch, cudnn, pythons)

    def _find_torch(self, cuda: str | None, wanted: str, folder: str, task: Task | None) -> TorchBuild:
        if not is_torch_source(wanted):
            return self._torch.find(cuda, wanted, task)
        if "://" in wanted:
            return torch_builds.from_index(wanted, cuda, self.arch, self.indexes)
        return torch_builds.from_wheel(spellings.path(wanted, Path(folder)), cuda, self.arch)

    def _require_python(self, cell: Cell, torch: TorchBuild) -> None:
        """Raises CellProblem if torch has no wheel for the cell's Python. If PyPI has one, the mirror is blamed."""
        try:
            require_python(cell, f"torch {torch.label}", torch.pythons)
        except DoesNotExist as skip:
            known = wheels.pypi_torch(torch.version.public, self.arch)
            on_pypi = known and versions.trim(str(cell.python), 2) in known.pythons
            if on_pypi and not (torch.index or self.indexes.main_is_pypi):
                summary = f"{skip.summary} in {self.indexes.main_name}, although one exists"
                raise CellProblem("mirror-incomplete", summary) from None
            raise

    def _cudnn(self, wanted: str, cuda: str) -> str:
        return self._release(wheels.cudnn_package(cuda), wanted, wheels.cudnn_releases(cuda, self.arch))

    def _release(self, package: str, wanted: str, known: Sequence[str]) -> str:
        """Returns the package's newest release that matches `wanted`. `known` are those that are known to exist."""
        offered = [wheel for wheel in self.indexes.main(package) if wheel.runs_on(self.arch)]
        if found := newest_match(wanted, offered):
            return str(found)
        summary = f"{self.indexes.main_name} has no {package} {wanted} for {self.arch}"
        if not self.indexes.main_is_pypi and any(wanted == "latest" or versions.matches(wanted, v) for v in known):
            raise CellProblem("mirror-incomplete", f"{summary}, although it exists")
        raise DoesNotExist("no-matching-wheel", summary, _choice_among([w for w in offered if w.version.major]))

    def files_of(self, name: str, user: UserPackages) -> list[Wheel]:
        """Returns a package's wheels and source archives, from the places that may serve it."""
        places = user.indexes.places_for(name, self.indexes.site, partial(self.indexes.has, project=name))
        return [file for place in places for file in self.indexes.offered(place, name)]

    def _with_releases(self, cell: Cell, user: UserPackages) -> tuple[UserPackages, list[str]]:
        """Pins each axis to its newest matching release, and returns the Pythons that all of those support.

        Without a torch to choose the Python, the packages that are pinned to one release have their say too.
        """
        requirements, pythons = [], list(PYTHONS)
        for package in user.requirements:
            wanted, name = Requirement(package.text), pin_overrides.name_of(package)
            is_pinned = package.is_requirement and "==" in package.text and not (wanted.marker or cell.torch)
            if package.axis or (is_pinned and not cell.python):
                offered = self.files_of(name, user)
                release = _newest_release(wanted.specifier, [f for f in offered if f.is_source or f.runs_on(self.arch)])
                supported = supported_pythons(release, self.arch)
                pythons = [python for python in pythons if python in supported] or pythons
                if package.axis:
                    _require_release(cell, package, release, offered, supported, self.arch)
                    version = release[0].version if "+" in package.text else release[0].version.public
                    package = replace(package, text=f"{name}{in_brackets(wanted.extras)}=={version}")
            requirements.append(package)
        return replace(user, requirements=requirements), pythons

    def _completed(self, request: Request, user: UserPackages, pythons: Sequence[str]) -> tuple[Cell, list[str]]:
        """Returns the cell with the torch that its packages require, if any, and with a CUDA. A note tells which."""
        cell = request.cell
        trial = self._assemble(replace(cell, cuda=cell.cuda or cuda_needs.usual(12)), None, "bundled", pythons)
        pins = self._trial_lock(request, trial, user)
        torch = next((pin for pin in pins if pin.name == "torch"), None)
        if torch and user.torch_build != "cpu":
            build = f"+{user.torch_build}" if user.torch_build and not cell.cuda else ""
            return replace(cell, torch=torch.version.partition("+")[0] + build), []
        if cell.cuda:
            return cell, []
        cuda, note = cuda_needs.of_packages(pins)
        return replace(cell, cuda=cuda), [note]

    def _trial_lock(self, request: Request, trial: Stack, user: UserPackages) -> list[Pin]:
        """Locks the user's packages by themselves, and prefers a torch whose plain wheel is for the cell's CUDA."""
        platform = self.platform(trial, request)
        lines, user = user.with_wheels(trial.local_wheels(user.wheel_patterns, platform))
        if unbuilt := user.unbuilt(platform):
            # Until a project is built, the index is asked only about what decides the stack. The rest may be private.
            stated = [text for build in unbuilt for text in build.requirements(platform)]
            lines += [text for text in stated if cuda_needs.decides_stack(Requirement(text).name)]
            deciding = [p for p in user.requirements if p.axis or cuda_needs.decides_stack(pin_overrides.name_of(p))]
            user = replace(user, requirements=deciding)
        own = self._own_stack(None, platform, request.task, user)
        if request.cell.cuda and (others := cuda_needs.torches_for_other_cudas(request.cell.cuda, self.arch)):
            limit = Package("constraint", "torch" + ",".join(f"!={release}" for release in others), "the cell's CUDA")
            with suppress(Unavailable):
                return user_locks.resolve(own, lines, replace(user, requirements=[*user.requirements, limit]))
        return user_locks.with_user_packages(own, lines, user, self.indexes.main_is_pypi)[0]

    def free_lock(
        self, user: UserPackages, platform: Platform, task: Task, build: str | None, preferred: Sequence[str]
    ) -> list[Pin]:
        """Locks the user's packages with whichever torch they lead to. With `build`, PyTorch's index may serve it.

        A project that is not built yet stands for the requirements that it states.
        """
        wheels = (user_packages.matching_wheels(pattern, {}) for pattern in user.wheel_patterns)
        lines, user = user.with_wheels([w for paths in wheels for w in user_packages.choose_wheels(paths, platform)])
        lines += [text for project in user.unbuilt(platform) for text in project.requirements(platform)]
        own = self._own_stack(None, platform, task, user)
        index = self.indexes.torch_index(build) if build else None
        lock = partial(own.lock, extra_index=index, preferred=tuple(preferred))
        return user_locks.resolve(replace(own, lock=lock), lines, user)

    def lock(self, cell: BuiltCell, platform: Platform | None = None) -> BuiltCell:
        """Returns the cell with its locks, and with the source archives in them among what must be built.

        While a project is unbuilt, the locks have only the cell's own stack, since its wheel may replace any package.
        """
        request, stack = cell.request, cell.stack
        platform = platform or self.platform(stack, request)
        lines, user = cell.user.with_wheels(stack.local_wheels(cell.user.wheel_patterns, platform))
        if any(build.package for build in user.unbuilt(platform)):
            lines, user = [], UserPackages()
        locks = self.locks(stack, platform, request.has_images, [*request.test_tools, *lines], request.task, user)
        builds = [build for build in cell.user.builds if build.package or build.wheel]
        builds += self.builds_for(locks.main, request.task)
        return with_system_needs(replace(cell, user=replace(cell.user, builds=builds), locks=locks, platform=platform))

    def builds_for(self, pins: Sequence[Pin], task: Task | None) -> list[Build]:
        """Returns a build for each source archive among the pins. Without a task, it is not downloaded or read."""

        def source_of(pin: Pin) -> source_code.Source:
            if not task:
                return source_code.Source(filename(pin.url))
            return self._once(
                pin.url, lambda: source_code.read(self.locker.files.on_disk(pin, task), filename(pin.url))
            )

        return [Build(source_of(pin), origin=pin.url) for pin in pins if is_source(pin)]

    def build_tools(self, cell: BuiltCell, build: Build) -> BuiltCell:
        """Returns the environment to build in, as a cell of its own.

        All but a published pure-Python package are built against the cell's torch, never one that they would fetch.
        """
        source, stack = build.source, replace(cell.stack, cudnn="bundled")
        tools = [Package("requirement", text, source.name) for text in source.build_requirements]
        names_torch = any(pin_overrides.name_of(tool) == "torch" for tool in tools)
        if stack.torch and (build.package or source.native or source.imports_torch or names_torch):
            stack = cell.stack
        else:
            stack = replace(stack, torch=None)
        request = Request(Cell(), task=cell.request.task)
        return self.lock(BuiltCell(request, stack, UserPackages(tools, indexes=cell.user.indexes)), cell.platform)

    def with_built(self, cell: BuiltCell, wheels: Sequence[tuple[Build, Path]]) -> BuiltCell:
        """Returns the cell locked again with these wheels, whose requirements may also give it a torch."""
        done = [replace(build, wheel=wheel) for build, wheel in wheels]
        rest = [build for build in cell.user.builds if all(build is not built for built, _ in wheels)]
        platform = cell.platform or self.platform(cell.stack, cell.request)
        cell = replace(cell, user=replace(cell.user, builds=[*rest, *done]))
        if cell.request.cell.is_built and not cell.stack.torch:
            asked = replace(
                cell.request, cell=replace(cell.request.cell, cuda=cell.stack.cuda), platform_of=lambda _: platform
            )
            found = self._with_stack(asked, cell.user).stack
            cell = replace(cell, stack=replace(cell.stack, torch=found.torch, cudnn=found.cudnn))
        return self.lock(cell, platform)

    def locks(
        self,
        stack: Stack,
        platform: Platform,
        has_images: bool,
        further: Sequence[str] = (),
        task: Task | None = None,
        user: UserPackages | None = None,
    ) -> Locks:
        """Returns the locks of a stack on a platform.

        `further` are requirements that the cell adds, such as pytest. Neither they nor the user's packages can move
        torch or cuDNN.
        """
        user = user or UserPackages()
        own = self._own_stack(stack.torch, platform, task, user)
        own, pinned = self._with_torch(own, stack, platform, user) if stack.torch else (own, None)
        pins, notes = list(own.pins), user.notes
        if further or user.requirements:
            pins, notes = user_locks.with_user_packages(own, further, user, self.indexes.main_is_pypi)
            # The user's own wheels, and those that were built here, are not the files that a lock has hashes for.
            built = {build.wheel.as_uri() for build in user.builds if build.wheel}
            published = [
                p for p in pins if p.url not in built and not any(line.endswith(f" @ {p.url}") for line in further)
            ]
            hashes.check_lock(published, user.requirements, platform, self.locker.files, task)
        added = tuple(pin for pin in pins if pin.name not in {brought.name for brought in own.pins})
        if not stack.torch:
            pinned = cudnn_pin(pins)
            if cudnn := self._cudnn_without_torch(stack, pins, own):
                pins = [*(pin for pin in pins if pin is not pinned), cudnn]
                notes = notes if pinned else [*notes, f"cuDNN {cudnn.version} is added, on the loader's path"]
        if stack.cudnn == "image":
            pins = [pin for pin in pins if not pinned or pin.name != pinned.name]
        kernel = self._kernel_lock(stack, platform, has_images, pins, task)
        return Locks(pins, kernel, pinned.version if pinned else None, tuple(notes), added)

    def _own_stack(
        self, torch: TorchBuild | None, platform: Platform, task: Task | None, user: UserPackages
    ) -> user_locks.OwnStack:
        index = torch.index if torch else None
        if not torch and user.torch_build == "cpu":
            index = self.indexes.torch_index("cpu")
        lock = partial(self.locker.lock, platform=platform, extra_index=index, task=task)
        needed_by = partial(user_locks.needed_by_roots, platform=platform, files=self.locker.files)
        return user_locks.OwnStack(lock, needed_by, torch)

    def _with_torch(
        self, own: user_locks.OwnStack, stack: Stack, platform: Platform, user: UserPackages
    ) -> tuple[user_locks.OwnStack, Pin | None]:
        """Locks torch, with the libraries that the cell puts in place of its own. Also returns its own cuDNN."""
        torch = stack.torch
        assert torch
        wanted = [f"torch==={torch.version}"]
        if isinstance(torch, torch_builds.LocalTorch):
            wanted = [user_packages.requirement_for(user_packages.choose_wheels(torch.wheels, platform)[0])]
        wanted += undeclared_by_torch(torch.version.release)
        # torch's extension builder imports setuptools. Until Python 3.12, pip's environments have it unasked.
        has_it_with_pip = (user.requirements or user.builds) and versions.parts(platform.python) < (3, 12)
        if has_it_with_pip and "setuptools" not in wanted and self.indexes.main("setuptools"):
            wanted.append("setuptools")
        pins = own.lock(wanted, unneeded=None if stack.cudnn == "bundled" else user_locks.CUDNN)
        pinned = cudnn_pin(pins)
        linked_to_image = stack.cudnn == "image" and isinstance(torch, torch_builds.LocalTorch)
        if stack.cudnn != "bundled" and not pinned and not linked_to_image:
            summary = f"torch {torch.label} takes its cuDNN from no wheel, so no other can take its place"
            raise DoesNotExist("no-matching-wheel", summary, "use cudnn: bundled with this torch")
        forced = {pin_overrides.name_of(p): p.text for p in user.requirements if p.axis or p.no_deps}
        libraries = [pin.name for pin in pins if pin_overrides.is_of_the_stack(pin.name) and pin.name != "torch"]
        overrides = {
            name: forced[name] for name in libraries if name in forced and not (pinned and name == pinned.name)
        }
        if pinned and stack.cudnn not in ("bundled", "image", pinned.version):
            overrides[pinned.name] = f"{pinned.name}=={stack.cudnn}"
        if overrides:  # Holding the rest still makes these the only difference between two cells.
            pins = own.lock(wanted, overrides=tuple(overrides.values()), constraints=user_locks.held(pins, overrides))
        elif stack.cudnn not in ("bundled", "image"):
            pins = own.lock(wanted)
        return replace(own, requirements=wanted, overrides=tuple(overrides.values()), pins=pins), pinned

    def _cudnn_without_torch(self, stack: Stack, pins: Sequence[Pin], own: user_locks.OwnStack) -> Pin | None:
        """Returns the cuDNN that the cell names, or the newest that suits packages which load one and require none."""
        required, version = cudnn_pin(pins), stack.cudnn
        if version == "bundled" and not required and (major := cuda_needs.cudnn_loaded(pins, stack.cuda)):
            version = self._cudnn(major, stack.cuda)
        if version in ("bundled", "image"):
            return None
        name = required.name if required else wheels.cudnn_package(stack.cuda)
        libraries = [library.wheel(major) for library in nvidia.NVIDIA_LIBRARIES for major in (11, 12, 13)]
        excludes = tuple(other for other in libraries if not other.startswith(user_locks.CUDNN))
        return cudnn_pin(own.lock([f"{name}=={version}"], excludes=excludes))

    def with_hashes(self, cell: BuiltCell, task: Task) -> BuiltCell:
        """Returns the cell with a hash for every wheel, and downloads a wheel where that is the only way.

        The store knows a wheel by its hash, so this comes before every install.
        """
        assert cell.locks
        main, kernel = (self.locker.with_hashes(pins, task) for pins in (cell.locks.main, cell.locks.kernel))
        return replace(cell, locks=replace(cell.locks, main=main, kernel=kernel))

    def _kernel_lock(
        self, stack: Stack, platform: Platform, has_images: bool, pins: Sequence[Pin], task: Task | None
    ) -> list[Pin]:
        # cuda-bindings has no release for every toolkit, and any of the same major will do.
        name = "cuda-bindings" if versions.parts(platform.python) >= (3, 9) else "cuda-python"
        wanted = [f"{name}=={versions.parts(stack.cuda)[0]}.*"]
        known = [cuda for cuda in toolkits.known() if versions.parts(cuda) >= (11, 7)]
        if not has_images and stack.torch:
            package = wheels.nvrtc_package(stack.cuda)
            wanted.append(f"{package}=={self._release(package, versions.trim(stack.cuda, 2), known)}")
        elif not has_images:
            release = self._release("cuda-toolkit", stack.cuda, known)
            wanted.append(f"cuda-toolkit{in_brackets(cuda_needs.toolkit_parts(stack.flavor, pins))}=={release}")
        return self.locker.lock(wanted, platform, task=task)


def _newest_release(wanted: SpecifierSet, files: Sequence[Wheel]) -> list[Wheel]:
    """Returns the files of the newest release that matches. A yanked release counts only if no other does."""
    for candidates in ([file for file in files if not file.yanked], files):
        if newest := max(wanted.filter({file.version for file in candidates}), default=None):
            return [file for file in candidates if file.version == newest]
    return []


def supported_pythons(release: Sequence[Wheel], arch: str) -> list[str]:
    """Returns the Pythons that a release has wheels for or, if it comes only as source, that it accepts."""
    files = [file for file in release if not file.is_source] or release

    def fits(file: Wheel, python: str) -> bool:
        with suppress(InvalidSpecifier):
            if not SpecifierSet(file.requires_python or "").contains(f"{python}.99"):
                return False
        return file.is_source or not file.tags.isdisjoint(_installable(python, arch))

    return [python for python in PYTHONS if any(fits(file, python) for file in files)]


@cache
def _installable(python: str, arch: str) -> frozenset[Tag]:
    return frozenset(Platform(python, arch, "2.99").tags())


def _require_release(
    cell: Cell, axis: Package, release: Sequence[Wheel], offered: Sequence[Wheel], pythons: Sequence[str], arch: str
) -> None:
    """Raises DoesNotExist unless the release that an axis names can be installed on this CPU and the cell's Python."""
    wanted = f"{pin_overrides.name_of(axis)} {cell.axes[str(axis.axis)]}"
    if not release:
        skip = DoesNotExist("no-matching-wheel", f"there is no {wanted} for Linux on {arch}", _choice_among(offered))
        raise skip if _newest_release(Requirement(axis.text).specifier, offered) else NoSuchVersion(skip, wanted)
    if not any(file.is_source for file in release):
        require_python(cell, wanted, pythons)


def _choice_among(offered: Sequence[Wheel]) -> str | None:
    minors = sorted({versions.trim(str(file.version), 2) for file in offered}, key=versions.parts)
    return f"its releases run from {minors[0]} to {minors[-1]}; choose one of them" if minors else None
