"""Collects an inventory's problems, and decides which of them fail the whole environment and which only limit it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from validator.diagnosis.binaries.clashes import clashes
from validator.diagnosis.binaries.faults import faults
from validator.diagnosis.binaries.fit import cuda_needed
from validator.diagnosis.binaries.gaps import Answers, gaps
from validator.diagnosis.facts import Facts
from validator.diagnosis.packages import fixes
from validator.diagnosis.problems import Problem, Weight, package_of
from validator.probe.binaries.model import Binary, Inventory
from validator.probe.binaries.roles import package_key
from validator.probe.packages.ignoring import is_ignored
from validator.probe.packages.table import library_for


@dataclass(frozen=True)
class Stakes:
    """What the user has said about the environment."""

    existing: bool = True
    """It was taken as it is. Otherwise every package in it was asked for, directly or not."""
    ignore: Sequence[str] = ()
    listed: Sequence[str] = ()
    """The distributions that the matrix names."""


def problems(inventory: Inventory, facts: Facts, stakes: Stakes, answers: Answers = ()) -> list[Problem]:
    return [*clashes(inventory, stakes.existing), *faults(inventory, facts), *gaps(inventory, facts, answers)]


def _with_the_packages_fix(problem: Problem, inventory: Inventory, facts: Facts) -> Problem:
    binary, installed = problem.binary, inventory.distribution(problem.package)
    if not (binary and installed) or binary.is_torchs or binary.is_nvidias:
        return problem
    broken = fixes.Broken(installed.name, installed.version, cuda_needed(binary), problem.library)
    return replace(problem, fix=fixes.fix_for(problem.cause, broken, facts) or problem.fix)


def weigh(found: Iterable[Problem], inventory: Inventory, stakes: Stakes, facts: Facts) -> list[Problem]:
    """One problem for each cause and culprit, the weightiest first. Those that still break something are fatal."""
    found = [_unless_ignored(problem, stakes) for problem in found]
    broken = {package_key(p.binary) for p in found if p.binary and p.weight == Weight.BREAKS}
    something_works = any(_is_gpu_code(b) and package_key(b) not in broken for b in inventory.binaries)
    if stakes.existing and something_works:
        found = [p if _is_essential(p, inventory) else replace(p, weight=max(p.weight, Weight.LIMITS)) for p in found]
    by_culprit: dict[object, list[Problem]] = {}
    for problem in sorted(found, key=lambda p: (p.weight, not (p.binary is None or p.binary.role == "main"))):
        by_culprit.setdefault((problem.cause, problem.package or problem.file), []).append(problem)
    return [_with_the_packages_fix(_with_every_file(same), inventory, facts) for same in by_culprit.values()]


def _with_every_file(same: Sequence[Problem]) -> Problem:
    """Returns the first of a package's problems with one cause, together with the files of the others."""
    first = same[0]
    if first.cause == "driver-too-old":  # That concerns a package as a whole.
        return first
    files = dict.fromkeys(other.file for other in same if other.file != first.file and other.weight != Weight.NOTE)
    return replace(first, more_files=tuple(filter(None, files)))


def _unless_ignored(problem: Problem, stakes: Stakes) -> Problem:
    if not is_ignored(stakes.ignore, problem.package, problem.file):
        return problem
    return replace(problem, weight=Weight.NOTE, summary=f"ignored, as the matrix asks: {problem.summary}")


def _is_gpu_code(binary: Binary) -> bool:
    has_code = bool(binary.device_code) or binary.name == "libtorch_cuda.so"
    return has_code and binary.role != "optional" and not binary.is_nvidias


def _is_essential(problem: Problem, inventory: Inventory) -> bool:
    """In an existing environment, that is torch, the NVIDIA libraries that it loads, and the well-known libraries."""
    binary = problem.binary
    if not binary:
        return True
    if binary.is_nvidias:
        return binary.role == "main" or binary.name.startswith(("libcudnn", "libnvrtc"))
    package = package_of(binary)
    return bool(package and (package == "torch" or library_for(package)) and inventory.is_in_use(binary))
