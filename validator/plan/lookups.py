"""Finds what a cell resolves to: by the indexes and the registry where they answer, else by the tables.

It also reads the cell's existing image and wheels, for the problems that their files show.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.audit import answers
from validator.audit.locks import LockReader, base_files
from validator.audit.subject import Subject
from validator.catalog import images, requirements, wheels
from validator.causes import CauseId
from validator.judging import axes, hosts
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight, gap, note
from validator.matrix import image_names
from validator.matrix.image_names import Reference
from validator.matrix.model import Cell, Matrix, Package, UserDockerfile
from validator.model import GpuPackage, OwnBuild, Resolved
from validator.projects import dependencies, dockerfile_cells
from validator.resolving import absent_versions, base_images, pin_overrides, tables
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import is_source, local_path
from validator.resolving.resolver import BuiltCell, Request, Resolver, Unknowable
from validator.resolving.stacks import Stack
from validator.sources.registries import Registries
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import CellProblem, CombinationFault, DoesNotExist, ValidatorError
from validator.util.tasks import Progress, Silence
from validator.util.wording import some


@dataclass(frozen=True)
class Readers:
    """The functions that read an image and a wheel.

    Each raises ValidatorError if it cannot read what it is given.
    """

    image: Callable[[str, str, bool], Subject]
    """Takes the image's name, the CPU architecture, and whether the registry may be asked."""
    wheel: Callable[[Path], Subject]
    progress: Progress


class Files:
    """A reader of images and wheels that reads each once, however many cells have it."""

    def __init__(self, readers: Readers | None, arch: str, ignore: Sequence[str]) -> None:
        self._readers, self._arch, self._ignore = readers, arch, ignore
        self._once = Once()

    def image(self, name: str, in_registry: bool) -> Subject | str:
        """Returns the image's reading, or the reason why it could not be read."""
        return self._read(name, lambda readers: readers.image(name, self._arch, in_registry))

    def wheels(self, paths: Sequence[Path]) -> tuple[list[Subject], list[str]]:
        """Returns the readings of the wheels that have GPU code, and the reason for each that could not be read."""
        results = [self._wheel(path) for path in dict.fromkeys(paths)]
        readings = [r for r in results if isinstance(r, Subject) and r.has_gpu_code]
        return readings, [f"a wheel could not be audited: {reason}" for reason in results if isinstance(reason, str)]

    def _wheel(self, path: Path) -> Subject | str:
        return self._read(path, lambda readers: readers.wheel(path))

    def _read(self, key: Hashable, read: Callable[[Readers], Subject]) -> Subject | str:
        def attempt() -> Subject | str:
            try:
                return read(self._readers).ignoring(self._ignore) if self._readers else "nothing is read here"
            except ValidatorError as error:
                return str(error)

        return self._once(key, attempt)


def problems(readings: Sequence[Subject], place: Facts) -> list[Problem]:
    """Returns what the files add to the built-in facts."""
    return [found for reading in readings for found in answers.problems(reading, place)]


_DEFINITE_ERRORS: tuple[CauseId, ...] = (
    "wheel-not-found",
    "mirror-incomplete",
    "download-corrupt",
    "hash-mismatch",
    "cuda-not-given",
)
"""Errors about the user's packages that the built-in facts cannot make up for."""
_PYTORCH_IMAGE = re.compile(r"(?:^|/)pytorch/pytorch:(\d+\.\d+\.\d+)-cuda(\d+\.\d)-cudnn\d+-(runtime|devel)(?:@|$)")


@dataclass
class Lookup:
    """What was found out about one cell on one CPU architecture."""

    stack: Stack | None = None
    resolved: Resolved = field(default_factory=Resolved().model_copy)  # Far quicker than a new one.
    env: dict[str, str] = field(default_factory=dict)
    """The matrix's variables, which the rules read. They may hold secrets, so they stay out of the record."""
    image_download_bytes: int | None = None
    problems: list[Problem] = field(default_factory=list)
    problem: CellProblem | None = None
    """It does not exist, or cannot be installed."""
    besides: list[Problem] = field(default_factory=list)
    """What would keep it from working if it did exist."""
    readings: list[Subject] = field(default_factory=list)
    """The existing image, or the cell's lock, and those of its local wheels that are in no lock."""
    packages: list[GpuPackage] = field(default_factory=list)
    """The GPU packages that the matrix adds."""


class Finder:
    """A finder of what cells resolve to, for one CPU architecture. Without `sources` it stays offline."""

    def __init__(
        self,
        matrix: Matrix,
        arch: str,
        has_images: bool,
        sources: Sources | None,
        readers: Readers | None,
        by_apptainer: bool = False,
    ) -> None:
        self._by_apptainer = by_apptainer
        self._matrix, self._arch, self._has_images = matrix, arch, has_images
        self._template = sources.base_image if sources else matrix.site.base_image or images.DEFAULT_TEMPLATE
        self._resolver = Resolver(sources, arch) if sources else None
        self._registries = Registries(sources) if sources else None
        self._silent: dict[str, CellProblem] = {}
        self._once = Once()
        self._files = Files(readers, arch, matrix.ignore)
        self._progress = readers.progress if readers else Silence()
        self._locks = LockReader(self._resolver, self._progress, downloads=False) if self._resolver else None

    def look_up(self, cell: Cell) -> Lookup:
        found = Lookup()
        try:
            cell.require_arch(self._arch)
            if self._by_apptainer and cell.dockerfile:
                raise CellProblem(
                    "needs-docker",
                    "this cell is built from a Dockerfile, which Apptainer cannot do",
                    "use --backend docker",
                )
            if not self._by_apptainer and (cell.image or self._has_images):
                image_names.require_registry(cell.image or self._template)
            if not self._has_images and cell.needs_images:
                raise CellProblem("needs-docker", "this cell tests an image, and the local backend has none")
            if cell.image:
                self._existing(image_names.located(cell.image, self._matrix.folder), found)
            elif own := self._matrix.dockerfile:
                found.stack, found.resolved.dockerfile, notes = _from_dockerfile(cell, own, self._matrix, self._arch)
                found.resolved.torch = found.stack.torch.label if found.stack and found.stack.torch else None
                found.problems += [gap("only a run can tell what the Dockerfile builds"), *map(note, notes)]
            else:
                self._provisioned(cell, found)
        except Unknowable as problem:
            found.problems.append(gap(problem.summary))
        except CellProblem as problem:
            found.problem = problem
            if isinstance(problem, DoesNotExist):
                indexes = self._resolver.indexes if self._resolver else None
                found.problem = absent_versions.explained(problem, cell, indexes)
            if problem.cause == "no-matching-wheel":
                found.besides = _cudnn_clash(cell, self._arch)
        return found

    def _provisioned(self, cell: Cell, found: Lookup) -> None:
        """Fills in `found` for a cell whose environment validator would install."""
        extras = self._matrix.extras_for(cell)
        packages = self._once(extras.packages, lambda: dependencies.flatten(extras.packages).packages)
        request = Request(cell, self._matrix, packages, self._has_images)
        if packages and self._resolver:
            self._progress.stage(cell.id, "resolving its packages", passing=False)
        built = self._from_indexes(request, found) or self._from_tables(request, found)
        found.stack, found.env = built.stack, dict(extras.env)
        found.resolved = found.resolved.model_copy(update=built.recorded())
        found.problems += [*built.stack.doubts, *map(note, built.all_notes)]
        if packages:
            self._read_packages(built, found)
        if extras.packages or extras.checks:
            found.problems.append(note("only a run can tell whether the matrix's own packages and checks work"))
        if self._has_images:
            self._base(built.stack, found)

    def _from_indexes(self, request: Request, found: Lookup) -> BuiltCell | None:
        """Returns the cell as a run would resolve it, or None if the indexes do not answer."""
        if not self._resolver:
            return None
        definite: Sequence[CauseId] = ()
        try:
            if request.cell.torch:
                self._resolver.stack(request.cell, self._matrix.folder)
            definite = _DEFINITE_ERRORS if request.packages else ()
            return self._resolver.lock(self._resolver.choose(request))
        except CellProblem as problem:
            if problem.verdict != "error" or problem.cause in definite or isinstance(problem, Unknowable):
                raise
            found.problems.append(note(f"the wheels are taken from the built-in facts: {problem.summary}"))
            return None

    def _from_tables(self, request: Request, found: Lookup) -> BuiltCell:
        resolver = tables.TableResolver(self._arch)
        built = resolver.lock(resolver.choose(request))
        torch, cudnn, resolved = built.stack.torch, built.stack.cudnn, found.resolved
        if torch and (known := wheels.known_build(torch.version.public, torch.build, self._arch)):
            resolved.cudnn_pinned, resolved.download_bytes = known.cudnn, known.download_bytes
        resolved.cudnn = {"bundled": resolved.cudnn_pinned, "image": None}.get(cudnn, cudnn)
        return built

    def _read_packages(self, built: BuiltCell, found: Lookup) -> None:
        """Reads the wheels that the packages add to the cell, and names those that it cannot read."""
        stack, packages, locks = built.stack, built.request.packages, built.locks
        assert built.platform
        local = stack.local_wheels([package.text for package in packages if package.kind == "wheel"], built.platform)
        locked = {local_path(pin) for pin in found.resolved.lock}
        found.readings, gaps = self._files.wheels([path for path in local if path not in locked])
        if not locks and (asked := [package.text for package in packages if _needs_resolving(package, stack)]):
            gaps.append(f"these packages were not resolved, since no index was asked or answered: {some(asked, 8)}")
        if to_build := [build.source.name for build in built.unbuilt]:
            gaps.append(f"only a run can build {some(to_build, 8)}")
        if locks and locks.added and self._locks:
            pins = [pin for pin in locks.main if not is_source(pin)]
            named = [pin_overrides.name_of(package) for package in packages if package.in_matrix]
            beside = base_files(stack) if self._has_images or not stack.torch else ()
            try:
                reading = self._locks.subject(built.request.cell.id, pins, named, beside=beside)
            except (CellProblem, ValidatorError) as problem:
                gaps.append(f"the packages' wheels were not read: {problem}")
            else:
                found.readings += [reading.ignoring(self._matrix.ignore)] if reading.has_gpu_code else []
                with_code = reading.installation.with_gpu_code
                found.packages = [
                    GpuPackage(name=p.name, version=p.version) for p in locks.added if p.name in with_code
                ]
        found.problems += map(gap, gaps)

    def _base(self, stack: Stack, found: Lookup) -> None:
        """Fills in the base image, from the registry if it answers and else from the tables."""
        if not image_names.in_registry(self._template):
            found.problems.append(note("the base is in no registry, so it is taken to be like NVIDIA's own"))
            return
        if self._registries:
            answers = (
                self._inspect(ref, found) for ref in base_images.candidates(self._template, stack, self._registries)
            )
            answer = next((answer for answer in answers if answer is not False), False)
            if answer is False:
                raise base_images.missing(self._template, stack)
            if answer:
                return
        # Offline, a template is as the matrix wrote it, and may hold variables or lack its tag.
        template = self._template if "{cuda" in self._template and "${" not in self._template else ""
        key = (stack.cuda, stack.os, stack.flavor, stack.cudnn == "image")
        image, problems = self._once(key, lambda: tables.base_image(template, stack))
        found.resolved.image = image or None
        found.problems += problems

    def _inspect(self, reference: str, found: Lookup) -> bool | None:
        """Tells whether the registry has the image, or None if it does not say."""
        registry = Reference.parse(reference).registry
        try:
            if registry in self._silent:
                raise self._silent[registry]
            image = self._registries.image(reference, self._arch) if self._registries else None
        except CellProblem as problem:
            if problem.cause == "registry-unreachable":
                self._silent[registry] = problem
            found.problems.append(note(f"the image's configuration was not read: {problem.summary}"))
            return None
        if image:
            resolved, found.image_download_bytes = found.resolved, image.download_bytes
            resolved.image, resolved.digest = reference, image.digest
            resolved.image_requirement = requirements.declared(image.env)
            if found.stack and found.stack.cudnn == "image":
                resolved.cudnn = images.declared_cudnn(image.env)
        return bool(image)

    def _existing(self, reference: str, found: Lookup) -> None:
        """Fills in `found` for a cell that tests an existing image."""
        found.resolved.image = reference
        in_registry = None
        if self._registries and image_names.in_registry(reference):
            in_registry = self._inspect(reference, found)
        if in_registry is False:
            found.problems.append(note("its registry has no such image, so it must be on the engine already"))
        reading = self._files.image(reference, bool(in_registry)) if self._registries else "--offline reads no image"
        if isinstance(reading, str):
            found.problems.append(gap(f"its files were not read ({reading}), so only a run can tell what it holds"))
        else:
            found.readings, torch = [reading], reading.inventory.distribution("torch")
            found.resolved.image_requirement = list(reading.requirement)
            found.resolved.torch = torch.version if torch else None
            if self._matrix.require:
                found.problems.append(gap("only a run can tell whether an existing image has the required features"))
        if tag := _PYTORCH_IMAGE.search(reference):
            # Its runtime flavor is plain Ubuntu with wheels: no toolkit, as in NVIDIA's base flavor.
            flavor = "devel" if tag[3] == "devel" else "base"
            cell = Cell(cuda=tag[2], torch=f"{tag[1]}+{versions.build_of(tag[2])}", flavor=flavor)
            with suppress(DoesNotExist):
                found.stack = tables.stack(cell, self._arch)
                found.resolved.torch = cell.torch


def _needs_resolving(package: Package, stack: Stack) -> bool:
    """Tells whether only an index or the package's own files can say what it installs.

    The built-in facts cover torch and its libraries, and nothing else.
    """
    if package.is_requirement:
        is_covered = stack.torch and pin_overrides.is_of_the_stack(pin_overrides.name_of(package))
        return not is_covered or bool(package.axis)
    return package.kind in ("wheel", "project")


def _cudnn_clash(cell: Cell, arch: str) -> list[Problem]:
    """Returns why torch would refuse this cuDNN wherever it came from, for a cell that no wheel can give."""
    if cell.image or not versions.parts(cell.cudnn or ""):
        return []
    try:
        torch = tables.stack(replace(cell, cudnn=None), arch).torch
    except CellProblem:
        return []
    if not (torch and (known := wheels.known_build(torch.version.public, torch.build, arch))):
        return []
    problems = hosts.cudnn_against_torch(str(cell.cudnn), torch.label, known.cudnn_compiled, known.cudnn)
    return [problem for problem in problems if problem.weight == Weight.BREAKS]


def _from_dockerfile(
    cell: Cell, own: UserDockerfile, matrix: Matrix, arch: str
) -> tuple[Stack | None, OwnBuild, list[str]]:
    """Returns a Dockerfile cell's stack if the file tells it, how the cell will be built, and notes.

    Raises the fault of an axis that the file pins.
    """
    context = dockerfile_cells.context_for(own, matrix.folder)
    before = dockerfile_cells.as_it_stands(own, context, arch).says("torch")
    goal = dockerfile_cells.goal_of(cell, before.value if before else None, arch, None)

    def find(wanted: WantedBase) -> str:
        template = images.DEFAULT_TEMPLATE if not matrix.site.base_image else wanted.base_image
        tables.base_image(template, wanted)  # It raises for a tag that NVIDIA never published.
        if known := base_images.known(wanted.base_image, wanted):
            return known[0]
        return base_images.possible(wanted.base_image, wanted)[-1]

    recipe = dockerfile_cells.for_cell(own, context, goal, arch, images.DEFAULT_TEMPLATE, find)
    how = OwnBuild(target=recipe.target, args=dict(recipe.arguments), bases=dict(recipe.bases))
    after, base = dockerfile_cells.reading(recipe.file, context, arch), recipe.base
    torch, build = after.says("torch"), after.says("build")
    if base.family == "pytorch" and torch and torch.where == recipe.file.where(recipe.file.final.lineage[0].start):
        release, torch_cuda = str(base.torch), str(base.cuda)
    elif torch and not torch.indirect and (build or not after.has_unknown_index):
        release = torch.value
        torch_cuda = versions.cuda_of(build.value) if build else wheels.usual_cuda(torch.value)
    else:
        return None, how, recipe.notes
    promise = dockerfile_cells.promise(Cell(cell.cuda, None, cell.torch), goal, own, recipe, {}, arch)
    held = axes.Contents(wheels.newest_release(release) or release, torch_cuda, is_predicted=True)
    miss = next(axes.misses(promise, held), None)
    if miss and (promise.toolkit or not cell.cuda):
        raise CombinationFault("axis-not-in-image", str(miss.summary), miss.fix)
    with suppress(CellProblem):
        flavor = base.flavor if base.family == "cuda" or base.flavor == "devel" else "base"
        like = Cell(
            base.cuda or torch_cuda, None, f"{release}+{versions.build_of(torch_cuda)}", cell.python, base.os, flavor
        )
        return tables.stack(like, arch), how, recipe.notes
    return None, how, recipe.notes
