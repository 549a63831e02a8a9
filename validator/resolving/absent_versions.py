"""Tells a version that exists nowhere, such as a mistyped one, from versions that only do not exist together."""

from collections.abc import Iterable
from contextlib import suppress

from validator.catalog import images, toolkits, wheels
from validator.matrix.model import Cell, is_torch_source
from validator.sources.indexes import Indexes, Wheel
from validator.util import versions
from validator.util.errors import CellProblem, NoSuchVersion

_ARCHS = ("x86_64", "aarch64")
_OLD_PYTHONS = ("3.6", "3.7")
"""They exist, although no cell can have them."""


def explained(skip: CellProblem, cell: Cell, indexes: Indexes | None) -> CellProblem:
    """Returns the skip as a NoSuchVersion if neither the built-in facts nor the indexes know one of the cell's values.

    Without `indexes`, the built-in facts decide alone.
    """
    version = _absent(cell, skip, indexes)
    return NoSuchVersion(skip, version) if version else skip


def _absent(cell: Cell, skip: CellProblem, indexes: Indexes | None) -> str | None:
    """Returns the first of the cell's values that exists nowhere, such as `torch 2.99`, or None."""
    known = _Published(indexes)
    lacks_image = skip.cause == "image-tag-not-found"
    with suppress(CellProblem):
        if cell.torch and not known.has_torch(cell.torch):
            return f"torch {cell.torch}"
        if cell.cuda and not known.has_cuda(cell.cuda, as_image=lacks_image):
            return f"cuda {cell.cuda}"
        if cell.cudnn and not known.has_cudnn(cell.cudnn):
            return f"cudnn {cell.cudnn}"
        if cell.python and not known.has_python(cell.python):
            return f"python {cell.python}"
    return f"os {cell.os}" if cell.os and lacks_image and not images.glibc(cell.os) else None


class _Published:
    """Tells whether a version exists for any CUDA and any CPU.

    A word such as `latest` always exists.
    """

    def __init__(self, indexes: Indexes | None) -> None:
        self._indexes = indexes

    def _wheels(self, project: str) -> list[Wheel]:
        return self._indexes.main(project) if self._indexes else []

    def _has(self, wanted: str, built_in: Iterable[str], *projects: str) -> bool:
        if not versions.parts(wanted) or _any_matches(wanted, built_in):
            return True
        return _any_matches(wanted, (wheel.version.public for name in projects for wheel in self._wheels(name)))

    def has_torch(self, text: str) -> bool:
        wanted, _, build = text.partition("+")
        if is_torch_source(text) or ".dev" in wanted:
            return True
        if not (build and versions.parts(wanted)):
            return self._has(wanted, wheels.torch_releases(), "torch")
        releases = [release for release in wheels.torch_releases() if versions.matches(wanted, release)]
        if any(build in wheels.torch_builds(release, arch) for release in releases for arch in _ARCHS):
            return True
        if not self._indexes:
            return False
        index = self._indexes.torch_index(build)
        offered = list(self._wheels("torch"))
        if index:
            offered += self._indexes.page(index, "torch")
        return _any_matches(wanted, (wheel.version.public for wheel in offered if wheel.version.local == build))

    def has_cuda(self, wanted: str, as_image: bool) -> bool:
        if as_image and len(versions.parts(wanted)) == 3:
            return bool(images.patches(wanted))
        if not versions.parts(wanted):
            return True
        return self._has(versions.trim(wanted, 2), toolkits.known(), wheels.nvrtc_package(wanted))

    def has_cudnn(self, wanted: str) -> bool:
        majors = dict.fromkeys(versions.trim(cuda, 1) for cuda in toolkits.known())
        built_in = (release for major in majors for arch in _ARCHS for release in wheels.cudnn_releases(major, arch))
        return self._has(wanted, built_in, *map(wheels.cudnn_package, majors))

    def has_python(self, wanted: str) -> bool:
        minor = versions.trim(wanted, 2)
        builds = (wheels.pypi_torch(release, "x86_64") for release in wheels.torch_releases())
        if minor in _OLD_PYTHONS or any(minor in build.pythons for build in builds if build):
            return True
        return any(minor in wheel.pythons for wheel in self._wheels("torch"))


def _any_matches(wanted: str, offered: Iterable[str]) -> bool:
    return any(wanted == version or versions.matches(wanted, version) for version in offered)
