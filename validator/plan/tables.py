"""What a cell resolves to by the built-in facts alone."""

from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from validator.catalog import images, toolkits, wheels
from validator.catalog.wheels import preferred_builds
from validator.judging import axes, hosts
from validator.judging.problems import Problem, Weight, gap, predicted
from validator.matrix.model import Cell, Matrix, UserDockerfile, is_torch_source
from validator.model import OwnBuild
from validator.projects import dockerfile_cells
from validator.resolving import base_images
from validator.resolving.base_images import WantedBase
from validator.resolving.stacks import Stack, assemble
from validator.resolving.torch_builds import TorchBuild
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import CellProblem, CombinationFault, DoesNotExist

_ANY_PYTHON = tuple(f"3.{minor}" for minor in range(8, 20))
_INDEX_FULLY_KNOWN_BEFORE = (2, 9)
_TAGS_FULLY_KNOWN_BEFORE = (13,)
_once = Once()


class Unknowable(CellProblem):
    """The problem that only an index, or the wheel itself, can tell what a cell is."""


def stack(cell: Cell, arch: str) -> tuple[Stack, list[Problem]]:
    """Returns a cell's stack by the built-in facts, and the doubts about it."""
    doubts: list[Problem] = []

    def find_torch(cuda: str, wanted: str) -> TorchBuild:
        if is_torch_source(wanted) or wanted == "nightly":
            raise Unknowable("unknown", f"the built-in facts do not describe this torch, {wanted}")
        torch, said = _once(("torch", cuda, wanted, arch), lambda: _torch(versions.trim(cuda, 2), wanted, arch))
        doubts.extend(said)
        return torch

    def find_cudnn(wanted: str, torch: TorchBuild) -> str:
        cudnn, said = _cudnn(wanted, torch, arch)
        doubts.extend(said)
        return cudnn

    return assemble(cell, find_torch, find_cudnn), doubts


def cudnn_clash(cell: Cell, arch: str) -> list[Problem]:
    """Returns why torch would refuse this cuDNN wherever it came from, for a cell that no wheel can give."""
    if cell.image or not versions.parts(cell.cudnn or ""):
        return []
    try:
        torch = stack(replace(cell, cudnn=None), arch)[0].torch
    except CellProblem:
        return []
    if not (known := wheels.known_build(torch.version.public, torch.build, arch)):
        return []
    problems = hosts.cudnn_against_torch(str(cell.cudnn), torch.label, known.cudnn_compiled, known.cudnn)
    return [problem for problem in problems if problem.weight == Weight.BREAKS]


def _torch(cuda: str, text: str, arch: str) -> tuple[TorchBuild, tuple[Problem, ...]]:
    wanted, _, spelled = text.partition("+")
    releases = wheels.torch_releases()
    matching = [release for release in releases if wanted == "latest" or versions.matches(wanted, release)]
    if not matching:
        within_table = versions.parts(releases[0]) <= versions.parts(wanted) < versions.parts(releases[-1])[:2]
        if within_table and wanted == versions.trim(wanted, 3):
            raise DoesNotExist("no-matching-wheel", f"there is no torch {wanted}", "choose a torch release that exists")
        return TorchBuild(Version(wanted), spelled or versions.build_of(cuda), _ANY_PYTHON), ()
    release, builds = matching[-1], wheels.torch_builds(matching[-1], arch)
    candidates = [spelled] if spelled else preferred_builds(cuda)
    for build in candidates:
        if known := wheels.known_build(release, build, arch):
            return TorchBuild(Version(release), build, known.pythons), ()
    what = f"{release}+{spelled}" if spelled else f"{release} for CUDA {versions.parts(cuda)[0]}"
    fix = f"use CUDA {' or '.join(map(versions.cuda_of, builds))} with it, or " if builds else ""
    fix += "choose another torch"
    if not (spelled and _may_exist(release, spelled, arch)):
        cpu_only = "" if wheels.pypi_torch(release, arch) else ", and PyPI's wheel is CPU-only"
        raise DoesNotExist("no-matching-wheel", f"there is no torch {what} on {arch}{cpu_only}", fix)
    doubt = predicted("no-matching-wheel", "torch-import", f"no torch {what} is known; the index can tell", fix, False)
    return TorchBuild(Version(release), spelled, _ANY_PYTHON), (doubt,)


def _may_exist(release: str, build: str, arch: str) -> bool:
    """Tells whether a build that the tables lack may still be on the PyTorch index.

    The PyTorch index holds more builds of recent releases than were ever announced.
    """
    lines, releases = wheels.build_lines(), wheels.torch_releases()
    if versions.parts(release) < _INDEX_FULLY_KNOWN_BEFORE or (build not in lines and build < max(lines)):
        return False
    known = {*wheels.torch_builds(release, arch), *wheels.torch_builds(release, "x86_64")}
    earlier = [other for other in releases if versions.parts(other) < versions.parts(release)[:2]][-1]
    carried_on = build in wheels.torch_builds(earlier, arch) and any(build[:-1] == other[:-1] for other in known)
    return release == releases[-1] or carried_on or min(known) <= build <= max(known)


def _cudnn(wanted: str, torch: TorchBuild, arch: str) -> tuple[str, tuple[Problem, ...]]:
    if wanted == "bundled":
        return wanted, ()
    known = wheels.known_build(torch.version.public, torch.build, arch)
    if known and not known.on_pypi and torch.version.release < (2, 2):
        summary = f"torch {torch.label} has its cuDNN built in, so no other can take its place"
        raise DoesNotExist("no-matching-wheel", summary, "use cudnn: bundled with this torch")
    if wanted == "image":
        return wanted, ()
    major = versions.trim(torch.cuda, 1)
    return _once(("cudnn", wanted, major, arch), lambda: _cudnn_release(wanted, major, arch))


def _cudnn_release(wanted: str, cuda: str, arch: str) -> tuple[str, tuple[Problem, ...]]:
    package, releases = wheels.cudnn_package(cuda), wheels.cudnn_releases(cuda, arch)
    if matching := [release for release in releases if wanted == "latest" or versions.matches(wanted, release)]:
        return versions.newest(matching), ()
    newest = versions.newest(wheels.cudnn_releases(toolkits.known()[-1], "x86_64"))
    if not releases and wanted == "latest":
        raise Unknowable("unknown", f"the built-in facts know no {package} for {arch}")
    if not releases or versions.parts(wanted)[:2] >= versions.parts(newest)[:2]:
        return wanted, (gap(f"the built-in facts do not describe {package} {wanted}"),)
    fix = f"its releases run from {versions.trim(releases[0], 2)} to {versions.trim(releases[-1], 2)}"
    raise DoesNotExist("no-matching-wheel", f"there is no {package} {wanted} for {arch}", f"{fix}; choose one of them")


def base_image(template: str, stack: Stack | base_images.WantedBase) -> tuple[str | None, list[Problem]]:
    """Returns the newest base that NVIDIA is known to have published.

    A site's own bases are its own business.
    """
    if known := base_images.known(template, stack):
        return known[0], []
    if template != images.DEFAULT_TEMPLATE:
        return None, []
    old = versions.parts(toolkits.known()[0]) <= versions.parts(stack.cuda) < _TAGS_FULLY_KNOWN_BEFORE
    listed_patch = len(versions.parts(stack.cuda)) < 3 or versions.parts(stack.cuda)[0] >= 12
    if (old and listed_patch and stack.os in images.SYSTEMS) or (stack.cudnn, stack.flavor) == ("image", "base"):
        raise base_images.missing(template, stack)
    return None, [gap(f"no CUDA {stack.cuda} image for {stack.os} is known; the registry can tell")]


def expected(cell: Cell, own: UserDockerfile, matrix: Matrix, arch: str) -> tuple[Stack | None, OwnBuild, list[str]]:
    """Returns a Dockerfile cell's stack if the file tells it, how the cell will be built, and notes.

    Raises the fault of an axis that the file pins.
    """
    context = dockerfile_cells.context_for(own, matrix.folder)
    before = dockerfile_cells.as_it_stands(own, context, arch).says("torch")
    goal = dockerfile_cells.goal_of(cell, before.value if before else None, arch, None)

    def find(wanted: WantedBase) -> str:
        template = images.DEFAULT_TEMPLATE if not matrix.site.base_image else wanted.base_image
        base_image(template, wanted)  # It raises for a tag that NVIDIA never published.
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
        return stack(like, arch)[0], how, recipe.notes
    return None, how, recipe.notes
