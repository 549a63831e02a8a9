"""The search for the best lock: it resolves, judges, rules out what is at fault, and resolves again.

A fault may have several ways out, such as an older extension or an older torch. Each way is resolved, which is cheap,
and the most promising lock is judged next, which is not.
"""

import bisect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from validator.audit.locks import LockReader, torch_build
from validator.binaries import names
from validator.catalog import images, wheels
from validator.judging import device_code
from validator.judging.facts import Facts
from validator.judging.installation import cuda_needed
from validator.judging.problems import Problem, Weight
from validator.libraries import nvidia
from validator.libraries.table import LIBRARIES, library_for
from validator.matrix.model import in_brackets
from validator.model import Pin
from validator.plan import rules
from validator.resolving.cuda_needs import built_for
from validator.resolving.locks import Unavailable, is_source
from validator.resolving.resolver import Resolver, undeclared_by_torch
from validator.solving.locking import Choices, Lock, Locking, Question
from validator.solving.stacks import OF_THE_DRIVER, Judge, Judged, Places, newest_cuda
from validator.sources.indexes import Wheel
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault
from validator.util.tasks import Task
from validator.util.wording import some

MOST_LOCKS, MOST_BYTES = 60, 10e9
"""A search gives up after it has judged so many locks, or read so many bytes of wheels."""
_MORE_LOCKS, _MORE_BYTES = 4, 1e9
"""How much further it looks for a better lock, once it has one with limits. For native code, it tries one more."""
_READ_ONE_BY_ONE = 3
"""After so many releases of a package have failed, the search takes longer steps."""
_BETWEEN_PACKAGES = ("cuda-library-not-found", "extension-built-for-other-torch", "package-lacks-cuda-build")
"""The causes that another torch may mend, although they show in another package."""


@dataclass
class Outcome:
    """The best lock that a search has found, if any works, and those that it has passed over."""

    best: Judged | None = None
    choices: Choices = field(default_factory=Choices)
    passed_over: list[Judged] = field(default_factory=list)
    gave_up: bool = False
    """It reached its limit before it found a lock that works."""
    today: dict[str, str] = field(default_factory=dict)
    """In a repair, the versions that the user gets without it."""
    silence: str | None = None
    """Why PyTorch's own index could not be asked."""


class Search:
    """One search, for hosts that have the same CPU architecture."""

    def __init__(self, question: Question, places: Places, resolver: Resolver, reader: LockReader, task: Task) -> None:
        self._question, self._places, self._resolver, self._task = question, places, resolver, task
        # A file or an environment lists all that is installed, and the user has not asked for each of those.
        self.judge = Judge(
            reader, resolver.arch, () if question.is_repair else question.named, question.cuda, question.unknowns
        )
        self._outcome = Outcome()
        self.locks = Locking(question, resolver, task, images.SYSTEMS[images.systems(newest_cuda(places))[0]].glibc)

    def run(self, start: Choices) -> Outcome:
        """Returns the outcome. Raises CellProblem if the requirements cannot be installed on any host at all."""
        question, outcome, reader = self._question, self._outcome, self.judge.reader
        if question.is_repair:
            unmended = self.locks.lock(Choices(build=question.user.torch_build)).versions
            outcome.today = {name: question.today.get(name, version) for name, version in unmended.items()}
        start = replace(start.adding([*self._gpu_extras()]), build=question.user.torch_build)
        waiting, tried, seen = [self._resolved(start)], {start}, set()
        locks_left, last_byte = MOST_LOCKS, reader.bytes_read + MOST_BYTES
        while waiting and locks_left and reader.bytes_read < last_byte:
            waiting.sort(key=lambda entry: self._promise(*entry))
            choices, lock = waiting.pop()
            if (key := (lock.devel, *(pin.url for pin in lock.pins))) in seen:
                continue
            seen.add(key)
            added = f", with {some(choices.added)}" if choices.added else ""
            self._task.stage(f"judging {self.label(lock, sorted(name for name, _ in choices.ruled_out))}{added}")
            judged, locks_left = self._judged(lock, choices), locks_left - 1
            works = not (judged.fails or _all_lacking(judged, choices))
            if works and (not outcome.best or self._rank(judged) < self._rank(outcome.best)):
                outcome.best, outcome.choices = judged, choices
                if self._rank(judged) == (False, False):
                    break
                locks_left = min(locks_left, _MORE_LOCKS if judged.faults else 1)
                last_byte = min(last_byte, reader.bytes_read + _MORE_BYTES)
            outcome.passed_over.append(judged)
            for way in (way for way in self._ways_out(judged, choices) if way not in tried):
                tried.add(way)
                with suppress(Unavailable, CombinationFault):
                    waiting.append(self._resolved(way))
        outcome.gave_up = bool(waiting) and not outcome.best
        return outcome

    def _gpu_extras(self) -> Iterator[str]:
        """Yields the extras that bring the GPU's part of a named library, where the user has chosen none."""
        newest = versions.parts(newest_cuda(self._places))[0]
        asked = [Requirement(package.text) for package in self._question.user.requirements if package.is_requirement]
        for library in LIBRARIES:
            major = max((major for major in library.for_cuda if major <= newest), default=0)
            own, *others = library.for_cuda.get(major, "none").split()
            wanted = Requirement(own)
            same = [one for one in asked if names.normalise(one.name) == wanted.name]
            has_part = any(library_for(name) is library and name != wanted.name for name in self._question.named)
            if wanted.extras and same and not (has_part or any(one.extras for one in same)):
                yield from (wanted.name + in_brackets(wanted.extras), *others)

    def label(self, lock: Lock, more: Sequence[str] = ()) -> str:
        shown = dict.fromkeys([*self._question.named[:3], *more, "torch"])
        return some([f"{pin.name} {pin.version}" for pin in map(lock.pin, shown) if pin] or ["the packages"], 6)

    def _promise(self, choices: Choices, lock: Lock) -> tuple[object, ...]:
        """Returns a key that is greatest for the lock that changes least of today's, and then for the newest."""
        got, today = lock.versions, self._outcome.today
        changes = sum(got.get(name) != today.get(name) for name in {*got, *today}) if today else 0
        newness = [Version(Version(got.get(name, "0")).public) for name in (*self._question.named, "torch")]
        return -changes, newness, -len(choices.added), not choices.build, not lock.devel

    def _rank(self, judged: Judged) -> tuple[bool, bool]:
        """Returns whether a lock that works is limited, and whether it has only PTX for one of the GPUs."""
        return bool(judged.faults), not self._question.is_repair and bool(self.by_ptx(judged))

    def by_ptx(self, judged: Judged) -> list[str]:
        """Returns the wanted packages that have only PTX for one of the GPUs."""
        assert judged.subject
        installation = judged.subject.installation
        found = (b for case in judged.cases.values() for b in device_code.served_by_ptx(installation, case.place))
        return sorted({binary.owner for binary in found if binary.owner and binary.owner in installation.wanted})

    def _judged(self, lock: Lock, choices: Choices) -> Judged:
        """Judges a lock. A package that has gone back to a release without GPU code has not been mended."""
        judged = self.judge(lock, self._places)
        for name in {name for name, _ in choices.ruled_out} & set(self._question.named) if judged.subject else ():
            had_code = any(
                problem.package == name and problem.binary
                for old in self._outcome.passed_over
                for _, problem in old.faults
            )
            if had_code and judged.subject and not judged.subject.inventory.binaries_of(name):
                summary = f"{name} {lock.versions[name]} has no GPU code"
                problem = Problem("package-lacks-cuda-build", Weight.BREAKS, summary, package=name)
                return replace(judged, problems={host: [problem] for host in self._places})
        return judged

    def _resolved(self, choices: Choices) -> tuple[Choices, Lock]:
        """Returns the lock that follows from the choices, with what its packages need and do not require."""
        lock = self.locks.lock(choices)
        got = lock.versions
        needed = [*map(Requirement, undeclared_by_torch(versions.parts(got["torch"])))] if "torch" in got else []
        needed += [Requirement(text) for known in filter(None, map(library_for, got)) for text in known.undeclared]
        absent = [] if self._question.is_repair else [str(one) for one in needed if one.name not in got]
        if unmet := absent + [str(one) for one in needed if one.name in got and got[one.name] not in one.specifier]:
            with suppress(Unavailable):  # The user may have pinned another NumPy.
                return choices.adding(unmet), self.locks.lock(choices.adding(unmet))
        return choices, lock

    def why_not(self, name: str, version: Version, choices: Choices) -> tuple[str, str]:
        """Returns the cause and the reason for which a newer release was in none of the locks that were judged."""
        for place in self._places.values():
            for problem in rules.of_release(Pin(name=name, version=str(version), url=""), place):
                return problem.cause, f"is ruled out: {problem.summary}"
        try:
            self._resolved(choices.adding([f"{name}=={version}"]))
        except (Unavailable, CombinationFault) as conflict:
            return "dependency-conflict", f"cannot be installed with the rest: {conflict.summary}"
        return "dependency-conflict", "would hold back a package that was named before it, or need another Python"

    # From a fault to the choices that may mend it

    def _ways_out(self, judged: Judged, choices: Choices) -> Iterator[Choices]:
        """Yields the choices that may mend a lock's weightiest fault."""
        lock, torch = judged.lock, judged.lock.pin("torch")
        if not judged.faults:
            yield self._without(self.by_ptx(judged)[0], None, judged, choices)
            return
        problem = judged.faults[0][1]
        culprit = culprit_of(problem, judged)
        if problem.check == "driver" or not culprit:
            return
        lacking = _all_lacking(judged, choices)
        can_add = bool(lacking.intersection(_lacking(problem, judged)))
        if can_add or (lacking and not judged.fails):
            yield choices.adding(["torch"] if "torch" in lacking else sorted(lacking))  # torch brings its own CUDA.
            if not judged.fails:
                return
        if problem.cause in ("nvcc-missing", "ptxas-missing"):
            yield replace(choices, devel=True)
            return
        if problem.cause == "package-overwritten" and self._question.is_repair:
            yield replace(choices, dropped=(*choices.dropped, culprit))
        if can_add:  # Only a release for another CUDA could do without those libraries.
            cudas = {str(v): built_for(Pin(name=culprit, version=str(v), url="")) for v in self.locks.releases(culprit)}
            own = cudas.get(lock.versions[culprit])
            yield choices.without(culprit, [version for version, cuda in cudas.items() if cuda in (own, None)])
        elif culprit != "torch" and problem.cause != "package-overwritten":
            yield self._without(culprit, problem, judged, choices)
        is_torchs_library = problem.cause == "package-overwritten" and nvidia.wheel_part(culprit)
        if torch and (culprit == "torch" or problem.cause in _BETWEEN_PACKAGES or is_torchs_library):
            yield from self._other_torches(problem, culprit, judged, choices)
        elif problem.cause == "package-overwritten" and (pin := lock.pin(culprit)):
            yield choices.without(culprit, [pin.version, *map(str, self.locks.releases(culprit))])

    def _without(self, name: str, problem: Problem | None, judged: Judged, choices: Choices) -> Choices:
        """Rules out a package's release, with the others that the tables rule out and those that have no wheel."""
        pin, places = judged.lock.pin(name), self._places.values()
        assert pin

        def is_no_better(version: Version, files: Sequence[Wheel]) -> bool:
            if problem and problem.cause == "ptx-unsupported-toolchain" and nvidia.wheel_part(name) == "cuda-nvrtc":
                return any(place.cuda_driver.rejects_ptx_of(str(version)) for place in places)
            other = Pin(name=name, version=str(version), url="")
            by_tables = any(any(rules.of_release(other, place)) for place in places)
            return by_tables or (not is_source(pin) and all(file.is_source for file in files))

        releases = self.locks.releases(name)
        others = [version for version, files in releases.items() if is_no_better(version, files)]
        faults = [fault for old in self._outcome.passed_over for _, fault in old.faults[:1] if fault.package == name]
        if problem and len(faults) >= _READ_ONE_BY_ONE and _came_with_time(problem, places):
            older = {v: files for v, files in releases.items() if v < Version(pin.version) and v not in others}
            others += self._as_new(problem, older)
        return choices.without(name, [pin.version, *map(str, others)])

    def _as_new(self, problem: Problem, older: Mapping[Version, Sequence[Wheel]]) -> list[Version]:
        """Returns the newest of the older releases, as far back as they have the problem. It reads only a few of them.

        It takes ever longer steps back until a release is free of the problem, and then halves the last step.
        """
        stable = [version for version, files in older.items() if not (version.is_prerelease or files[0].yanked)]

        def is_free(version: Version) -> bool:
            wheel = max(older[version], key=lambda file: (not file.is_source, "3.12" in file.pythons))
            self._task.stage(f"looking at {wheel.name} {version}")
            found = self.judge.in_the_files([self._resolver.locker.pin(wheel)], [wheel.name], self._places)
            return not any(p.cause == problem.cause and p.weight <= problem.weight for ps in found.values() for p in ps)

        start, end = 0, 1
        while end < len(stable) and not is_free(stable[end]):
            start, end = end + 1, min(2 * end + 1, max(end + 1, len(stable) - 1))
        return stable[: bisect.bisect_left(stable, True, start, min(end, len(stable)), key=is_free)]

    def _other_torches(self, problem: Problem, culprit: str, judged: Judged, choices: Choices) -> Iterator[Choices]:
        """Yields choices that leave only the releases of torch that may do better, for each build that has some."""
        arch, torch, asked = self._resolver.arch, judged.stack.torch, self._question.user.torch_build
        version, releases = judged.lock.versions["torch"], wheels.torch_releases()
        own, minor = torch.build if torch else "", versions.parts(version)[:2]
        # torch never takes away a function of its stable interface, so an extension that lacks one is the newer.
        needs_newer = problem.binary and any(name[0] != "_" for name in problem.binary.missing_symbols)

        def may_do_better(release: str, build: str | None) -> bool:
            pin = Pin(name="torch", version=f"{release}+{build}" if build else release, url="")
            found = torch_build(pin, arch) or ""
            if problem.cause == "extension-built-for-other-torch":
                its_minor = versions.parts(release)[:2]
                is_futile = its_minor <= minor if needs_newer else its_minor == minor
            else:
                is_futile = culprit != "torch" and found[:4] == own[:4]
            if is_futile or pin.version == version or not wheels.known_build(release, found, arch):
                return False
            other = self.judge(Lock([pin], judged.lock.python), self._places, reads=False)
            return not (other.fails or (other.faults and culprit == "torch" and not judged.fails))

        def better(build: str | None) -> list[str]:
            return [release for release in releases if may_do_better(release, build)]

        builds = {choices.build: better(choices.build)}
        if choices.build == asked and (self._question.is_repair or not asked):
            builds |= {None: better(None)} if asked else {}
            for release in reversed(releases):
                if not any(release in good for good in builds.values()):
                    fitting = [build for build in wheels.torch_builds(release, arch) if may_do_better(release, build)]
                    if fitting and self._is_served(fitting[-1]):
                        builds[fitting[-1]] = better(fitting[-1])
        for build, good in builds.items():
            no_better = [release for release in releases if release not in good]
            if good and build == choices.build:
                yield choices.without("torch", [version, *no_better])
            elif good:
                others = frozenset(release for release in choices.ruled_out if release[0] != "torch")
                yield replace(choices, build=build, ruled_out=others).without("torch", no_better)

    def _is_served(self, build: str) -> bool:
        """Tells whether PyTorch's index has this build. If it does not answer, the search goes on without it."""
        index = self._resolver.indexes.torch_index(build)
        try:
            return bool(index and self._resolver.indexes.page(index, "torch"))
        except CellProblem as problem:
            self._outcome.silence = problem.summary
            return False


def culprit_of(problem: Problem, judged: Judged) -> str | None:
    """Returns the package to move for a problem. One that names none lies with the code that chose the CUDA."""
    got = judged.lock.versions
    if problem.package or problem.cause == "package-lacks-cuda-build":
        return problem.package if problem.package in got else None
    for name in (name for name in got if nvidia.wheel_part(name) == "cuda-nvrtc"):
        is_too_new = any(case.place.cuda_driver.is_older_than(got[name]) for case in judged.cases.values())
        if is_too_new and (problem.cause == "ptx-unsupported-toolchain" or "torch" not in got):
            return name
    installation = judged.subject.installation if judged.subject else None
    wanted = sorted(installation.wanted & installation.with_gpu_code) if installation else []
    return next((name for name in ("torch", *wanted) if name in got), None)


def _came_with_time(problem: Problem, places: Iterable[Facts]) -> bool:
    """Tells whether a problem comes from a newer toolkit or a dropped GPU, which later releases do not undo."""
    if problem.cause != "arch-not-in-wheel" or not problem.binary:
        return bool(problem.binary) and problem.cause in OF_THE_DRIVER
    oldest = min(map(device_code.oldest_target, problem.binary.device_code), default=0)
    return any(place.sm < oldest for place in places)


def _all_lacking(judged: Judged, choices: Choices) -> set[str]:
    return {text for _, fault in judged.faults for text in _lacking(fault, judged)}.difference(choices.added)


def _lacking(problem: Problem, judged: Judged) -> Iterator[str]:
    """Yields the wheels that have the libraries which a package needs and does not require.

    An extension of torch must take its libraries from torch, and a second cuDNN or NCCL would overwrite torch's.
    """
    torch, binary, library = judged.stack.torch, problem.binary, library_for(problem.package or "")
    if problem.cause == "torch-not-installed":
        yield "torch"
    if problem.cause != "cuda-library-not-found" or (torch and binary and binary.links_torch):
        return
    files = [problem.library or "", *(binary.missing + binary.from_outside if binary else ())]
    tag = re.search(r"-cu(?:da)?(1\d)", problem.package or "")
    built_for = versions.parts((tag[1] if tag else binary and cuda_needed(binary)) or problem.cuda or judged.stack.cuda)
    cuda = next(filter(None, map(nvidia.cuda_of, files)), built_for[0])
    parts = {found.part: file for file in files if (found := nvidia.library_of(file))}
    parts = dict.fromkeys(library.cuda_libraries if library else (), "") | parts
    for part, file in parts.items():
        if not (torch and nvidia.BY_PART[part].apart) and (cuda > 11 or part != "nvjitlink"):
            major = re.search(r"libcudnn\w*\.so\.(\d+)", file)
            yield nvidia.BY_PART[part].wheel(cuda) + (f"=={major[1]}.*" if major else "")
