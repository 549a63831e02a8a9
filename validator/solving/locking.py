"""From what the user asks for, and what a search has decided, to a lock and the Python that it is for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from validator.matrix.model import Package
from validator.model import Pin
from validator.resolving.locks import Platform, Unavailable
from validator.resolving.pin_overrides import name_of
from validator.resolving.resolver import Resolver, supported_pythons
from validator.resolving.stacks import PYTHONS
from validator.resolving.user_packages import UserPackages
from validator.sources.indexes import Wheel
from validator.util.errors import UsageError
from validator.util.tasks import Task
from validator.util.wording import some

_USUAL_PYTHONS = ("3.12", "3.11", "3.10", "3.13", "3.9", "3.14", "3.8")
"""In the order in which they are tried. 3.12 has the most wheels."""


@dataclass(frozen=True)
class Question:
    """What is to be installed."""

    user: UserPackages
    named: Sequence[str]
    """The packages whose newness counts, the most important first."""
    python: str | None = None
    today: Mapping[str, str] = field(default_factory=dict)
    """The versions that the user has now. As few as possible are changed."""
    cuda: str | None = None
    """The CUDA of the base image that the user has now."""
    is_repair: bool = False
    pythons: str = ""
    """The range of Pythons that the user's project accepts."""

    @property
    def unknowns(self) -> tuple[str, ...]:
        """Returns a sentence on the projects and the archives with CUDA code, which only a run can build."""
        unbuilt = [build.source.name for build in self.user.builds if build.source.has_cuda_code]
        return (f"not read, since only a run can build it: {some(unbuilt, 8)}",) if unbuilt else ()


@dataclass(frozen=True)
class Choices:
    """What the search has decided so far, on the way to one lock."""

    ruled_out: frozenset[tuple[str, str]] = frozenset()
    """The name and the version of each release that may not be taken."""
    added: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    build: str | None = None
    """The build of torch to take from PyTorch's index."""
    devel: bool = False

    def without(self, name: str, releases: Sequence[str]) -> "Choices":
        return replace(self, ruled_out=self.ruled_out | {(name, release.partition("+")[0]) for release in releases})

    def adding(self, texts: Sequence[str]) -> "Choices":
        return replace(self, added=tuple(dict.fromkeys((*self.added, *texts))))


@dataclass(frozen=True)
class Lock:
    """A lock, with the Python that it is for."""

    pins: Sequence[Pin]
    python: str
    devel: bool = False
    """Its base image has the toolkit's compilers."""

    @property
    def versions(self) -> dict[str, str]:
        return {pin.name: pin.version for pin in self.pins}

    def pin(self, name: str | None) -> Pin | None:
        return next((pin for pin in self.pins if pin.name == name), None)


class Locking:
    """Makes the locks of one question, for one CPU architecture and glibc."""

    def __init__(self, question: Question, resolver: Resolver, task: Task, glibc: str) -> None:
        self._question, self._resolver, self._task, self._glibc = question, resolver, task, glibc

    def releases(self, name: str) -> dict[Version, list[Wheel]]:
        """Returns the files of each release of a package that the user's requirements allow, the newest first."""
        user, found = self._question.user, dict[Version, list[Wheel]]()
        limits = [Requirement(package.text).specifier for package in user.requirements if name_of(package) == name]
        for file in sorted(self._resolver.files_of(name, user), key=lambda file: file.version, reverse=True):
            if file.is_source or file.runs_on(self._resolver.arch):
                found.setdefault(file.version, []).append(file)
        return {v: files for v, files in found.items() if all(limit.contains(v, prereleases=True) for limit in limits)}

    def newest(self, name: str) -> Version | None:
        released = (v for v, files in self.releases(name).items() if not (v.is_prerelease or files[0].yanked))
        return next((Version(version.public) for version in released), None)

    def require_packages(self) -> None:
        """Raises UsageError for a requirement that no release on any index meets."""
        resolver, user = self._resolver, self._question.user
        for package in user.requirements:
            wanted = Requirement(package.text)
            if package.kind != "requirement" or wanted.url or wanted.marker or user.torch_build:
                continue
            if not (offered := sorted({file.version for file in resolver.files_of(name_of(package), user)})):
                raise UsageError(f"{resolver.indexes.main_name} has no package called {wanted.name}")
            if not any(wanted.specifier.filter(offered, prereleases=True)):
                raise UsageError(f"no release meets {package.text}; they run from {offered[0]} to {offered[-1]}")

    def lock(self, choices: Choices) -> Lock:
        """Returns the lock that follows from the choices, for the first Python that has one."""
        question, excluded = self._question, dict[str, list[str]]()
        for name, release in sorted(choices.ruled_out):
            excluded.setdefault(name, []).append(f"!={release}")
        if "torch" in excluded:
            excluded["torch"].append(">=2")  # The tables know no earlier one.
        limits = [Package("constraint", name + ",".join(bounds), "the hosts") for name, bounds in excluded.items()]
        kept = [package for package in question.user.requirements if name_of(package) not in choices.dropped]
        added = [Package("requirement", text, "the hosts") for text in choices.added]
        user = replace(question.user, requirements=[*kept, *added, *limits])
        preferred = [f"{name}=={version}" for name, version in sorted(question.today.items())]
        failures = []
        for python in self._pythons(choices):
            platform = Platform(python, self._resolver.arch, self._glibc)
            try:
                pins = self._resolver.free_lock(user, platform, self._task, choices.build, preferred)
                return Lock(pins, python, choices.devel)
            except Unavailable as problem:
                failures.append(problem)
                if not re.search("Python|no usable wheels", problem.proof):
                    break
        raise failures[0]

    def _pythons(self, choices: Choices) -> list[str]:
        """Returns the Pythons to try, first those for which the best releases that are left have wheels."""
        question = self._question
        if question.python:
            return [question.python]
        supported = []
        for name in dict.fromkeys([*question.named, *sorted(name for name, _ in choices.ruled_out)]):
            left = {v: files for v, files in self.releases(name).items() if (name, v.public) not in choices.ruled_out}
            kept = [files for version, files in left.items() if str(version) == question.today.get(name)]
            release = next(iter(kept or [files for version, files in left.items() if not version.is_prerelease]), [])
            supported.append(supported_pythons(release, self._resolver.arch))
        known = dict.fromkeys((*_USUAL_PYTHONS, *PYTHONS))
        accepted = [p for p in known if any(SpecifierSet(question.pythons).filter([f"{p}.0", f"{p}.99"]))] or known
        return sorted(accepted, key=lambda python: [python not in own for own in supported])[: len(_USUAL_PYTHONS)]
