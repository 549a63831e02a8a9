"""What a cell resolves to by the built-in facts alone."""

import re
from dataclasses import replace

from packaging.version import Version

from validator.catalog import images, toolkits, wheels
from validator.catalog.wheels import preferred_builds
from validator.judging.problems import Problem, gap, predicted
from validator.matrix.model import Cell, is_torch_source
from validator.resolving import base_images
from validator.resolving.locks import Platform
from validator.resolving.resolver import (
    BaseResolver,
    BuiltCell,
    Request,
    Unknowable,
    require_cuda,
    require_python,
    with_system_needs,
)
from validator.resolving.stacks import PYTHONS, Stack
from validator.resolving.torch_builds import TorchBuild
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import DoesNotExist
from validator.util.tasks import Task

_INDEX_FULLY_KNOWN_BEFORE = (2, 9)
_TAGS_FULLY_KNOWN_BEFORE = (13,)
_once = Once()


class TableResolver(BaseResolver):
    """Finds the stacks of cells in the built-in facts, which know torch and cuDNN, and no other package."""

    def choose(self, request: Request) -> BuiltCell:
        return with_system_needs(BuiltCell(request, self.stack(request.cell)))

    def lock(self, cell: BuiltCell, platform: Platform | None = None) -> BuiltCell:
        return replace(cell, platform=platform or self.platform(cell.stack, cell.request))

    def stack(self, cell: Cell, folder: str = ".", task: Task | None = None) -> Stack:
        require_cuda(cell)
        wanted, torch = cell.torch, None
        doubts: tuple[Problem, ...] = ()
        if wanted and (is_torch_source(wanted) or not re.match(r"latest|\d", wanted)):
            raise Unknowable("unknown", f"the built-in facts do not describe this torch, {wanted}")
        if wanted:
            cuda = versions.trim(cell.cuda or _usual_cuda(wanted), 2)
            torch, doubts = _once(("torch", cuda, wanted, self.arch), lambda: _torch(cuda, wanted, self.arch))
            require_python(cell, f"torch {torch.label}", torch.pythons)
        elif not cell.cuda:
            raise Unknowable("unknown", "only an index can tell which torch and which CUDA the packages need")
        cudnn, more = _cudnn(cell.cudnn or "bundled", torch, torch.cuda if torch else str(cell.cuda), self.arch)
        return replace(self._assemble(cell, torch, cudnn), doubts=doubts + more)


def stack(cell: Cell, arch: str) -> Stack:
    return TableResolver(arch).stack(cell)


def _usual_cuda(torch: str) -> str:
    release, _, build = torch.partition("+")
    return (
        versions.cuda_of(build)
        if build
        else wheels.usual_cuda(wheels.torch_releases()[-1] if release == "latest" else release)
    )


def _torch(cuda: str, text: str, arch: str) -> tuple[TorchBuild, tuple[Problem, ...]]:
    wanted, _, spelled = text.partition("+")
    releases = wheels.torch_releases()
    matching = [release for release in releases if wanted == "latest" or versions.matches(wanted, release)]
    if not matching:
        within_table = versions.parts(releases[0]) <= versions.parts(wanted) < versions.parts(releases[-1])[:2]
        if within_table and wanted == versions.trim(wanted, 3):
            raise DoesNotExist("no-matching-wheel", f"there is no torch {wanted}", "choose a torch release that exists")
        return TorchBuild(Version(wanted), spelled or versions.build_of(cuda), PYTHONS), ()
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
    return TorchBuild(Version(release), spelled, PYTHONS), (doubt,)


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


def _cudnn(wanted: str, torch: TorchBuild | None, cuda: str, arch: str) -> tuple[str, tuple[Problem, ...]]:
    if wanted == "bundled":
        return wanted, ()
    known = torch and wheels.known_build(torch.version.public, torch.build, arch)
    if torch and known and not known.on_pypi and torch.version.release < (2, 2):
        summary = f"torch {torch.label} has its cuDNN built in, so no other can take its place"
        raise DoesNotExist("no-matching-wheel", summary, "use cudnn: bundled with this torch")
    if wanted == "image":
        return wanted, ()
    major = versions.trim(cuda, 1)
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
    # NVIDIA adds patches to old releases too, so one past the newest that is known may exist by now.
    patches, wanted = images.patches(versions.trim(stack.cuda, 2)), versions.parts(stack.cuda)
    listed_patch = len(wanted) < 3 or (wanted[0] >= 12 and (not patches or wanted <= versions.parts(patches[0])))
    if (old and listed_patch and stack.os in images.SYSTEMS) or (stack.cudnn, stack.flavor) == ("image", "base"):
        raise base_images.missing(template, stack)
    return None, [gap(f"no CUDA {stack.cuda} image for {stack.os} is known; the registry can tell")]
