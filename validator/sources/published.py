"""The released versions that a range chooses from, as the indexes and the registry list them."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from validator.catalog import toolkits, wheels
from validator.matrix.expand import Published, built_in
from validator.matrix.image_names import Reference
from validator.matrix.model import CUDA_MAJOR, is_package
from validator.sources.indexes import Indexes, Wheel
from validator.sources.registries import Registries
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.errors import CellProblem, UsageError

_OLDEST_CUDA = 11
_FIELDS = {"cuda": r"(\d+\.\d+\.\d+)", "cuda_short": r"(\d+\.\d+)", "flavor": r"[\w-]+", "os": r"[\w.]+"}


def online(
    sources: Sources, arch: str, unanswered: Callable[[str, CellProblem], None] = lambda axis, problem: None
) -> Published:
    """Returns a function that lists an axis's released versions, by asking the indexes or the registry.

    It asks only about an axis that has a range. Where there is no answer, or an empty one, the tables stand in.

    `unanswered` is told of each axis that got no answer, and may raise.
    """
    indexes, registries = Indexes(sources), Registries(sources)
    majors = range(_OLDEST_CUDA, versions.parts(toolkits.known()[-1])[0] + 2)

    def released(project: str) -> list[Wheel]:
        return [w for w in indexes.main(project) if w.runs_on(arch) and w.version.major and not _withheld(w)]

    def ask(axis: str) -> list[str]:
        if is_package(axis):
            names = {axis.replace(CUDA_MAJOR, str(major)) for major in majors}
            files = [file for name in names for place in indexes.site for file in indexes.offered(place, name)]
            usable = [file for file in files if (file.is_source or file.runs_on(arch)) and not _withheld(file)]
            if not usable:
                raise UsageError(f"{indexes.main_name} has no release of {axis} for a range to choose from")
            return [file.version.public for file in usable]
        if axis == "torch":
            return [wheel.version.public for wheel in released("torch") if wheel.pythons]
        if axis == "python":
            return [python for wheel in released("torch") for python in wheel.pythons]
        if axis == "cudnn":
            packages = (wheels.cudnn_package(str(major)) for major in majors)
            return [wheel.version.public for package in packages for wheel in released(package)]
        return cuda_tags(sources.base_image, registries) if axis == "cuda" else []

    @cache
    def published(axis: str) -> Sequence[str]:
        try:
            return sorted(set(ask(axis)), key=versions.parts) or built_in(axis)
        except CellProblem as problem:
            unanswered(axis, problem)
            if is_package(axis):  # The tables know no package's releases.
                raise
            return built_in(axis)

    return published


def _withheld(wheel: Wheel) -> bool:
    return wheel.yanked or wheel.version.is_prerelease


def cuda_tags(template: str, registries: Registries) -> list[str]:
    """Returns the CUDA versions in the tags that fit a `base_image` template."""
    image = Reference.parse(template)
    if "{" in image.repository or "{cuda" not in image.tag:
        return []
    pieces = re.split(r"\{(\w+)\}", image.tag)
    pattern = "".join(_FIELDS.get(piece, ".+") if odd % 2 else re.escape(piece) for odd, piece in enumerate(pieces))
    matches = (re.fullmatch(pattern, tag) for tag in registries.tags(image.repository))
    found = [max(match.groups(), key=len) for match in matches if match]
    return [cuda for cuda in found if versions.parts(cuda)[0] >= _OLDEST_CUDA]
