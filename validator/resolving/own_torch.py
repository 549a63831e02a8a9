"""A torch from a local wheel, or from an index of pre-releases."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from validator import versions
from validator.catalog.wheels import preferred_builds
from validator.errors import CellProblem, CombinationFault, DoesNotExist
from validator.resolving import own_packages
from validator.resolving.torch_builds import TorchBuild, pythons_of
from validator.sources.indexes import Indexes, in_folder


@dataclass(frozen=True)
class LocalTorch(TorchBuild):
    wheels: tuple[Path, ...] = ()


def from_wheel(pattern: str, cuda: str, arch: str) -> LocalTorch:
    paths = own_packages.matching_wheels(pattern, own_packages.placeholders(None, cuda))
    uris = {path.as_uri(): path for path in paths}
    offered = [w for w in in_folder(paths[0].parent, "torch") if w.url in uris and w.runs_on(arch) and w.pythons]
    if len({wheel.version for wheel in offered}) != 1:
        raise CellProblem(
            "wheel-not-found", f"{pattern} must match the wheels of exactly one torch for Linux on {arch}"
        )
    wheels = tuple(uris[wheel.url] for wheel in offered)
    try:
        with zipfile.ZipFile(wheels[0]) as archive:
            built_for = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", archive.read("torch/version.py").decode(), re.M)
    except (zipfile.BadZipFile, KeyError):
        raise CellProblem("download-corrupt", f"{wheels[0]} is not a whole torch wheel", "build it again") from None
    if not built_for:
        raise CombinationFault("torch-cpu-only", f"{wheels[0].name} is not a CUDA build")
    return LocalTorch(offered[0].version, versions.build_of(built_for[1]), pythons_of(offered), wheels=wheels)


def from_index(url: str, cuda: str, arch: str, indexes: Indexes) -> TorchBuild:
    """The newest torch there, pre-releases included. The index may have a folder for each build, as PyTorch's has."""
    for build in preferred_builds(cuda):
        for index in (url, f"{url}/{build}"):
            offered = [w for w in indexes.page(index, "torch") if w.version.local == build and not w.yanked]
            if offered := [wheel for wheel in offered if wheel.runs_on(arch) and wheel.pythons]:
                newest = max(wheel.version for wheel in offered)
                return TorchBuild(newest, build, pythons_of([w for w in offered if w.version == newest]), index)
    raise DoesNotExist("no-matching-wheel", f"{url} has no torch for CUDA {versions.parts(cuda)[0]} on {arch}")
