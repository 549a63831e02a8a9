"""Picks a cell's torch: a release with its CUDA build, a local wheel, or a pre-release from an index."""

import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from validator.catalog import wheels as catalog
from validator.catalog.wheels import preferred_builds
from validator.resolving import user_packages
from validator.resolving.locks import Locker, Platform
from validator.sources.indexes import Indexes, Wheel, in_folder
from validator.sources.site_settings import TORCH_INDEX
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault, DoesNotExist
from validator.util.tasks import Task

_CUDA_RUNTIME = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")


@dataclass(frozen=True)
class TorchBuild:
    """A release of torch in one build, such as `cu128`, with the Pythons that it has wheels for."""

    version: Version
    """As its wheel spells it: PyPI's leave the build out."""
    build: str
    pythons: tuple[str, ...]
    index: str | None = None
    """Set if it does not come from the main index."""
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def label(self) -> str:
        return f"{self.version.public}+{self.build}"

    @property
    def cuda(self) -> str:
        return versions.cuda_of(self.build)


def pythons_of(offered: list[Wheel]) -> tuple[str, ...]:
    return tuple(sorted({python for wheel in offered for python in wheel.pythons}, key=versions.parts))


def newest_match(wanted: str, offered: list[Wheel]) -> Version | None:
    """Returns the newest offered version that matches `wanted`, or None.

    A yanked or pre-release wheel counts only if it is asked for by its full version.
    """
    found = [
        wheel.version
        for wheel in offered
        if wanted == wheel.version.public
        or (
            not (wheel.yanked or wheel.version.is_prerelease)
            and (wanted == "latest" or versions.matches(wanted, wheel.version.public))
        )
    ]
    return Version(max(found).public) if found else None


def _newest(wanted: str, offered: list[Wheel]) -> Version | None:
    if wanted != "nightly":
        return newest_match(wanted, offered)
    return max((Version(w.version.public) for w in offered if w.version.is_devrelease and not w.yanked), default=None)


def _is_build(wheel: Wheel, build: str) -> bool:
    """Tells whether a wheel on a build's page belongs to that build.

    A build's page also lists PyPI's wheels, CPU ones among them. Of its own, only some for Arm lack the label.
    """
    return wheel.version.local == build or (
        not wheel.version.local and any(tag.platform == "linux_aarch64" for tag in wheel.tags)
    )


class TorchFinder:
    """Finds a torch for a CUDA version, in the main index or in the PyTorch index."""

    def __init__(self, indexes: Indexes, locker: Locker, arch: str) -> None:
        self._indexes, self._locker, self._arch = indexes, locker, arch

    def find(self, cuda: str | None, torch: str, task: Task | None = None) -> TorchBuild:
        """Returns the build that is nearest to the CUDA. Without one, it is the build that `pip install` gives."""
        wanted, _, spelled = torch.partition("+")
        channel = "nightly" if wanted == "nightly" or ".dev" in wanted else ""
        main = self._usable(self._indexes.folder("torch") if wanted == "nightly" else self._indexes.main("torch"))
        release = _newest(wanted, main)
        on_main = self._by_build([wheel for wheel in main if release and wheel.version.public == release.public], task)
        known = catalog.torch_builds(str(release or self._known_release(wanted)), self._arch)
        plain = next((build for build in (spelled, *on_main) if build.startswith("cu")), None)
        cuda = cuda or versions.cuda_of(plain or max(known or catalog.build_lines()))
        builds = [spelled] if spelled else catalog.preferred_builds(cuda)
        unanswered: list[tuple[str, CellProblem]] = []
        for build in builds:
            offered, index = on_main.get(build), None
            if not offered:
                index = self._indexes.torch_index(build, channel)
            if index:
                try:
                    offered = self._on_torch_index(index, str(release or wanted), build)
                except CellProblem as problem:
                    if build in known or channel:
                        summary = f"torch {release or wanted}+{build} comes from the PyTorch index, but {problem}"
                        raise CellProblem(problem.cause, summary) from None
                    unanswered.append((build, problem))
            if offered:
                return TorchBuild(
                    offered[0].version, build, pythons_of(offered), index, _unanswered_notes(build, unanswered)
                )
            if build in known and (not index or self._indexes.sources.torch_index != TORCH_INDEX or not release):
                place = index if index and release else self._indexes.main_name
                raise CellProblem(
                    "mirror-incomplete", f"torch {release or wanted}+{build} exists, but {place} lacks it"
                )
        raise self._not_found(cuda, torch, release, on_main, unanswered)

    def _usable(self, offered: list[Wheel]) -> list[Wheel]:
        return [wheel for wheel in offered if wheel.runs_on(self._arch) and wheel.pythons]

    @staticmethod
    def _known_release(wanted: str) -> str | None:
        known = [v for v in catalog.torch_releases() if wanted == "latest" or versions.matches(wanted, v)]
        return versions.newest(known) if known else None

    def _on_torch_index(self, index: str, wanted: str, build: str) -> list[Wheel]:
        offered = [wheel for wheel in self._usable(self._indexes.page(index, "torch")) if _is_build(wheel, build)]
        release = _newest(wanted, offered)
        offered = [wheel for wheel in offered if release and wheel.version.public == release.public]
        return [wheel for wheel in offered if wheel.version.local] or offered

    def _by_build(self, offered: list[Wheel], task: Task | None) -> dict[str, list[Wheel]]:
        plain = [wheel for wheel in offered if not wheel.version.local]
        found = {self._plain_build(plain, task): plain} if plain else {}
        for label in {wheel.version.local for wheel in offered}:
            if label:
                found[label] = [wheel for wheel in offered if wheel.version.local == label]
        return found

    def _plain_build(self, offered: list[Wheel], task: Task | None) -> str:
        """Returns the build of wheels whose names do not tell it.

        For a release that the tables lack, the CUDA runtime that it requires tells the build.
        """
        version = offered[0].version
        if version.public in catalog.torch_releases():
            known = catalog.pypi_torch(version.public, self._arch)
            return known.build if known else "cpu"
        pythons = pythons_of(offered)
        platform = Platform(pythons[len(pythons) // 2], self._arch, "2.40")
        pins = self._locker.lock([f"torch==={version}"], platform, task=task, unneeded="nvidia-")
        return next((versions.build_of(pin.version) for pin in pins if _CUDA_RUNTIME.fullmatch(pin.name)), "cpu")

    def _not_found(
        self,
        cuda: str,
        torch: str,
        release: Version | None,
        on_main: dict[str, list[Wheel]],
        unanswered: list[tuple[str, CellProblem]],
    ) -> CellProblem:
        """Returns the problem that says why no build was found."""
        # Every release is on the main index, so its word is enough that there is no such release.
        if not release and "+" not in torch and torch != "nightly":
            summary = f"{self._indexes.main_name} has no torch {torch} for Linux on {self._arch}"
            known = self._known_release(torch)
            if known and not self._indexes.main_is_pypi:
                return CellProblem("mirror-incomplete", f"{summary}, although {known} exists")
            if not self._indexes.main("torch"):
                return CellProblem("mirror-incomplete", f"{self._indexes.main_name} has no torch at all")
            return DoesNotExist("no-matching-wheel", summary, "choose a torch release that exists")
        wanted = torch if "+" in torch else f"{release or torch} for CUDA {versions.parts(cuda)[0]}"
        if unanswered:
            problem = unanswered[0][1]
            return CellProblem(
                problem.cause, f"only the PyTorch index can tell if there is a torch {wanted}, but {problem}"
            )
        mirror = self._indexes.sources.torch_index
        if torch == "nightly" and mirror != TORCH_INDEX and _has_nightlies(cuda):
            return CellProblem("mirror-incomplete", f"{mirror or self._indexes.main_name} has no torch {wanted}")
        others = sorted({*catalog.torch_builds(str(release), self._arch), *on_main} - {"cpu"})
        fix = f"use CUDA {' or '.join(map(versions.cuda_of, others))} with it, or " if others else ""
        return DoesNotExist(
            "no-matching-wheel", f"there is no torch {wanted} on {self._arch}", fix + "choose another torch"
        )


def _has_nightlies(cuda: str) -> bool:
    """Tells whether nightlies are sure to exist for this CUDA.

    They are built for the CUDA major of the newest release, at the least.
    """
    return any(
        versions.trim(versions.cuda_of(build), 1) == versions.trim(cuda, 1)
        for build in catalog.torch_builds(versions.newest(catalog.torch_releases()), "x86_64")
    )


def _unanswered_notes(chosen: str, unanswered: list[tuple[str, CellProblem]]) -> tuple[str, ...]:
    """Returns a note if a build that is closer to the cell's CUDA could not be asked for."""
    closer = [build for build, _ in unanswered if build in catalog.build_lines()]
    note = f"torch is {chosen}: the PyTorch index could not be asked whether there is a {' or '.join(closer)} build"
    return (note,) if closer else ()


@dataclass(frozen=True)
class LocalTorch(TorchBuild):
    wheels: tuple[Path, ...] = ()


def from_wheel(pattern: str, cuda: str | None, arch: str) -> LocalTorch:
    """Returns the torch in the local wheels that match the pattern."""
    paths = user_packages.matching_wheels(pattern, user_packages.placeholders(None, cuda))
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


def from_index(url: str, cuda: str | None, arch: str, indexes: Indexes) -> TorchBuild:
    """Returns the newest torch in an index, pre-releases included.

    The index may have a folder for each build, as PyTorch's has.
    """
    for build in preferred_builds(cuda) if cuda else sorted(catalog.build_lines(), reverse=True):
        for index in (url, f"{url}/{build}"):
            offered = [w for w in indexes.page(index, "torch") if w.version.local == build and not w.yanked]
            if offered := [wheel for wheel in offered if wheel.runs_on(arch) and wheel.pythons]:
                newest = max(wheel.version for wheel in offered)
                return TorchBuild(newest, build, pythons_of([w for w in offered if w.version == newest]), index)
    wanted = f"CUDA {versions.trim(cuda or '', 1)}".strip()
    raise DoesNotExist("no-matching-wheel", f"{url} has no torch for {wanted} on {arch}")
