"""Judges one lock on the hosts: it chooses the base image, and asks the tables before it reads a binary."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from validator.audit import answers
from validator.audit.locks import DEVEL_TOOLS, LockReader, torch_build
from validator.audit.subject import Subject
from validator.catalog import compatibility, images, toolkits
from validator.judging import remedies
from validator.judging.facts import Facts
from validator.judging.installation import cuda_needed
from validator.judging.problems import Problem, Weight, gap
from validator.model import CellResult, Pin, Resolved
from validator.plan import forecast, rules
from validator.plan.cell_on_host import CellOnHost
from validator.resolving import cuda_needs
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack, SystemNeeds
from validator.resolving.torch_builds import TorchBuild
from validator.solving.locking import Lock
from validator.sources.indexes import wheel_at
from validator.util import versions

Places = Mapping[str, Facts]
"""Each GPU model of each host, by the name that an answer gives it."""

OF_THE_DRIVER = ("driver-too-old", "ptx-unsupported-toolchain")
IN_THE_FILE = (*OF_THE_DRIVER, "arch-not-in-wheel", "gpu-unsupported-by-library")
"""The causes that lie in a wheel and the host alone, whatever else is installed."""


@dataclass(frozen=True)
class Judged:
    """A lock on its base image, with its problems on each host."""

    lock: Lock
    stack: Stack
    cases: Mapping[str, CellOnHost]
    problems: Mapping[str, Sequence[Problem]]
    subject: Subject | None = None
    """None if the lock was ruled out before all its wheels were read."""

    @property
    def faults(self) -> list[tuple[str, Problem]]:
        """Returns what breaks or limits the lock, each with its host and the weightiest first.

        A known defect has a workaround, and so is none.
        """
        found = ((host, problem) for host, problems in self.problems.items() for problem in problems)
        faults = [(host, problem) for host, problem in found if problem.weight <= Weight.LIMITS and not problem.defects]
        return sorted(faults, key=lambda fault: (fault[1].weight, fault[1].cause not in IN_THE_FILE))

    @property
    def fails(self) -> bool:
        return any(problem.weight == Weight.BREAKS for _, problem in self.faults)


@dataclass(frozen=True)
class Judge:
    """Judges the locks of one question."""

    reader: LockReader
    arch: str
    named: Sequence[str]
    cuda: str | None = None
    """The CUDA of the base image that the user has today."""
    unknowns: Sequence[str] = ()
    forward_compat: bool = False

    def __call__(self, lock: Lock, places: Places, reads: bool = True) -> Judged:
        """Judges a lock by the tables, then by the wheels that the user named, and then by all of them.

        It stops at the first of those steps that rules the lock out.
        """
        named = [pin for pin in lock.pins if pin.name in self.named and pin.name != "torch"]
        judged = self._with(lock, places, named, None)
        if judged.fails or not reads:
            return judged
        if named and not self.forward_compat:
            judged = replace(judged, problems=self.in_the_files(lock.pins, self.named, places))
            if judged.fails:
                return judged
        tools = DEVEL_TOOLS if lock.devel else ()
        return self._with(lock, places, (), self.reader.subject("it", lock.pins, self.named, beside=tools))

    def in_the_files(self, pins: Sequence[Pin], names: Sequence[str], places: Places) -> dict[str, list[Problem]]:
        """Reads only the wheels with these names, and returns what they have against each host by themselves."""
        subject = self.reader.subject("it", pins, names, only=names)
        return {
            host: [p for p in answers.problems(subject, place) if p.cause in IN_THE_FILE and p.package in names]
            for host, place in places.items()
        }

    def _with(self, lock: Lock, places: Places, named: Sequence[Pin], subject: Subject | None) -> Judged:
        def of_files(place: Facts) -> list[Problem]:
            if subject:
                return answers.problems(subject, place)
            return [problem for pin in named for problem in rules.of_release(pin, place)]

        stack = self._stack(lock, places, subject)
        gaps = [*map(gap, self.unknowns)]
        record = CellResult(id="", resolved=Resolved(lock=list(lock.pins), python=lock.python))
        cases = {host: CellOnHost.of(record, stack, place, has_images=True) for host, place in places.items()}
        found = {h: forecast.problems(c, "standard", 0, gaps, of_files, self.forward_compat) for h, c in cases.items()}
        if stack.torch and stack.torch.build == "cpu":
            summary = f"torch {stack.torch.version} for {self.arch} was built without CUDA"
            found = {host: [Problem("torch-cpu-only", Weight.BREAKS, summary, package="torch")] for host in places}
        return Judged(lock, stack, cases, found, subject)

    def _stack(self, lock: Lock, places: Places, subject: Subject | None) -> Stack:
        """Returns the lock's stack, on the base that suits the hosts and is nearest to the wheels' own CUDA."""
        pin, torch = lock.pin("torch"), None
        read = subject.installation.torch_cuda if subject else None
        if pin and (build := torch_build(pin, self.arch) or (read and versions.build_of(f"{read}.0"))):
            torch = TorchBuild(Version(pin.version), build, (lock.python,))
        built_for = torch.cuda if torch and torch.build != "cpu" else _built_for(lock, places, subject)
        major = versions.trim(built_for, 1)
        wanted = versions.parts(self.cuda if self.cuda and versions.matches(major, self.cuda) else built_for)[:2]

        def distance(cuda: str) -> tuple[int, ...]:
            lacks_gpu = any(compatibility.toolkit_lacks_gpu(cuda, place.capability) for place in places.values())
            too_new = any(place.cuda_driver.is_older_than(cuda) for place in places.values())
            return lacks_gpu, too_new, not self._systems(cuda, lock), abs(versions.parts(cuda)[1] - wanted[1])

        known = [cuda for cuda in toolkits.known() if versions.matches(major, cuda) and images.patches(cuda)]
        cuda = min(known, key=distance, default=built_for)
        system = next(iter(self._systems(cuda, lock)), images.systems(cuda)[0])
        compiler = "triton" in lock.versions or bool(
            torch and compatibility.eager_torch_needs_c_compiler(torch.label, {})
        )
        needs = SystemNeeds(compiler, tuple(sorted(set(_system_packages(subject)))) if subject else ())
        flavor = "devel" if lock.devel else "runtime"
        return Stack(cuda, torch, "bundled", lock.python, system, flavor, (lock.python,), needs)

    def _systems(self, cuda: str, lock: Lock) -> list[str]:
        """Returns the systems under this CUDA on which the wheels install, first one that has the lock's Python."""
        packed = [wheel.tags for pin in lock.pins if "manylinux_2_3" in pin.url and (wheel := wheel_at(pin.url))]

        def installs(system: str) -> bool:
            tags = Platform(lock.python, self.arch, images.SYSTEMS[system].glibc).tags() if packed else []
            return not any(own.isdisjoint(tags) for own in packed) and versions.parts(images.SYSTEMS[system].glibc) >= (
                2,
                28,
            )

        return sorted(filter(installs, images.systems(cuda)), key=lambda os: images.SYSTEMS[os].python != lock.python)


def newest_cuda(places: Places) -> str:
    """Returns the newest CUDA that every driver implements, and that has dropped none of the GPUs."""

    def suits(cuda: str, place: Facts) -> bool:
        toolkit = toolkits.toolkit(cuda)
        return not (place.cuda_driver.is_older_than(cuda) or (toolkit and 0 < place.sm < min(toolkit.archs)))

    known = toolkits.known()
    return next((cuda for cuda in reversed(known) if all(suits(cuda, place) for place in places.values())), known[0])


def _built_for(lock: Lock, places: Places, subject: Subject | None) -> str:
    """Returns the CUDA that the wanted code of a lock without torch needs."""
    majors = []
    if subject:
        wanted = subject.installation.wanted
        majors = [major for pin in lock.pins if pin.name in wanted and (major := cuda_needs.built_for(pin))]
        for variants in (variants for variants in subject.installation.deciding if variants[0].owner in wanted):
            majors += sorted(versions.parts(cuda)[0] for cuda in map(cuda_needed, variants) if cuda)[:1]
    newest = versions.parts(newest_cuda(places))[0]
    major = max(11, *majors) if majors else newest
    # Old code that brings its own runtime also runs on the base of a newer CUDA, which a new GPU needs.
    is_too_old = all(
        any(compatibility.toolkit_lacks_gpu(cuda, place.capability) for place in places.values())
        for cuda in toolkits.known()
        if versions.matches(str(major), cuda)
    )
    return cuda_needs.usual(max(major, newest) if is_too_old else major)


def _system_packages(subject: Subject) -> Iterator[str]:
    """Yields the system's packages that have the libraries which the lock's GPU binaries expect around them."""
    used = (binary for binary in subject.inventory.binaries if binary.role != "optional")
    for library in {name for binary in used for name in binary.from_outside}:
        for remedy in remedies.of(Problem("library-not-found", Weight.BREAKS, library=library), Facts()):
            yield from remedy.values
