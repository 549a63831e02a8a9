"""Weighs the problems of an inventory by whose code they are in, and makes the result of the `binaries` check."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from validator.binaries import names
from validator.binaries.model import Binary, Inventory
from validator.binaries.roles import package_key
from validator.judging import device_code, fixes
from validator.judging.binary_faults import clashes, faults
from validator.judging.device_code import Answers, cuda_needed, gaps
from validator.judging.facts import Facts
from validator.judging.judge import worded
from validator.judging.problems import Problem, Weight, package_of
from validator.libraries.table import library_for
from validator.model import CheckResult, Finding
from validator.probe.packages.outcome import is_ignored
from validator.util.wording import counted


@dataclass(frozen=True)
class Policy:
    """What the user has said about the environment."""

    existing: bool = True
    """True if validator did not install it. Otherwise every package in it was asked for, directly or not."""
    ignore: Sequence[str] = ()
    listed: Sequence[str] = ()
    """The distributions that the matrix names."""


def problems(inventory: Inventory, facts: Facts, policy: Policy, answers: Answers = ()) -> list[Problem]:
    """Returns all the problems of an inventory, not yet weighed."""
    return [*clashes(inventory, policy.existing), *faults(inventory, facts), *gaps(inventory, facts, answers)]


def _with_the_packages_fix(problem: Problem, inventory: Inventory, facts: Facts) -> Problem:
    binary, installed = problem.binary, inventory.distribution(problem.package)
    if not (binary and installed) or binary.is_torchs or binary.is_nvidias:
        return problem
    broken = fixes.Broken(installed.name, installed.version, cuda_needed(binary), problem.library)
    return replace(problem, fix=fixes.fix_for(problem.cause, broken, facts) or problem.fix)


def weigh(found: Iterable[Problem], inventory: Inventory, policy: Policy, facts: Facts) -> list[Problem]:
    """Returns one problem for each cause and culprit, the weightiest first.

    Those that still break something are fatal.
    """
    found = [_unless_ignored(problem, policy) for problem in found]
    broken = {package_key(p.binary) for p in found if p.binary and p.weight == Weight.BREAKS}
    something_works = any(_is_gpu_code(b) and package_key(b) not in broken for b in inventory.binaries)
    if policy.existing and something_works:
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


def _unless_ignored(problem: Problem, policy: Policy) -> Problem:
    if not is_ignored(policy.ignore, problem.package, problem.file):
        return problem
    return replace(problem, weight=Weight.NOTE, summary=f"ignored, as the matrix asks: {problem.summary}")


def _is_gpu_code(binary: Binary) -> bool:
    has_code = bool(binary.device_code) or binary.name == "libtorch_cuda.so"
    return has_code and binary.role != "optional" and not binary.is_nvidias


def _is_essential(problem: Problem, inventory: Inventory) -> bool:
    """Tells whether a problem concerns something that an existing environment cannot do without.

    That is torch, the NVIDIA libraries that it loads, and the well-known libraries.
    """
    binary = problem.binary
    if not binary:
        return True
    if binary.is_nvidias:
        return binary.role == "main" or binary.name.startswith(("libcudnn", "libnvrtc"))
    package = package_of(binary)
    return bool(package and (package == "torch" or library_for(package)) and inventory.is_in_use(binary))


_MOST_FINDINGS = 12


@dataclass(frozen=True)
class BinariesResult:
    """The judged `binaries` check, with its findings, its notes and the inventory that the report keeps."""

    check: CheckResult
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    recorded: Inventory | None = None


def judge(check: CheckResult, others: Sequence[CheckResult], facts: Facts, policy: Policy) -> BinariesResult:
    """Judges the inventory that the `binaries` check took.

    `check` is as the probe gave it, which passes whenever the files could be read.
    """
    if "inventory" not in check.facts:
        return BinariesResult(check)
    inventory, answers = Inventory.unpacked(check.facts["inventory"]), check.facts.get("driver_answers", [])
    found = problems(inventory, facts, policy, answers)
    unsaid = [problem for problem in found if not _is_left_to_other_checks(problem, inventory, others)]
    weighed = weigh(unsaid, inventory, policy, facts)
    failures = [problem for problem in weighed if problem.weight <= Weight.LIMITS]
    notes = [str(problem.summary) for problem in weighed if problem.weight > Weight.LIMITS]
    if len(failures) > _MOST_FINDINGS:
        notes.append(f"{len(failures) - _MOST_FINDINGS} more binaries have problems; `validator audit` lists them all")
    if inventory.unread:
        notes.append(f"some files could not be read, such as {inventory.unread[0]}")
    broken = {problem.file for problem in found if problem.weight == Weight.BREAKS}
    accepted = sorted({path for path, _, status in answers if status == 0} - broken)
    detail = f"read {counted(inventory.files_read, 'file')}"
    if answers:
        detail += f"; the driver accepted the device code of {counted(len(accepted), 'file')}"
    result = check.model_copy(update={"facts": {"accepted": accepted}, "detail": detail})
    if failures:
        root = failures[0]
        optional = root.weight != Weight.BREAKS
        result = result.model_copy(
            update={"status": "fail", "cause": root.cause, "detail": root.summary, "optional": optional}
        )
    findings = [worded(problem, facts) for problem in failures[:_MOST_FINDINGS]]
    return BinariesResult(result, findings, notes, _for_the_report(inventory, found, others))


def _is_left_to_other_checks(problem: Problem, inventory: Inventory, others: Sequence[CheckResult]) -> bool:
    """Tells whether another check has already settled this problem.

    What was really loaded or run outweighs what the files suggest.
    """
    binary = problem.binary
    if not binary or binary.damage or not inventory.is_in_use(binary):
        return False
    if binary.is_torchs or binary.is_nvidias:
        imported = next((check.status for check in others if check.name == "torch-import"), None)
        if imported not in ("pass", "fail"):
            return False
        return binary.role == "main" or any(check.status == "fail" and not check.optional for check in others)
    # Only a package's own loader knows whether it can do without a library such as FFmpeg.
    return problem.cause == "library-not-found" and any(check.name == f"package {binary.owner}" for check in others)


def _for_the_report(inventory: Inventory, found: Sequence[Problem], checks: Sequence[CheckResult]) -> Inventory:
    """Returns the part of the inventory that is needed to answer for other hosts later.

    A report can have thousands of cells, so the rest is left out.
    """
    loaded = {check.name for check in checks if check.status == "pass"}
    kept: set[str | None] = {binary.path for variants in device_code.subjects(inventory) for binary in variants}
    kept |= {problem.file for problem in found}
    binaries = [
        _slim(b, f"package {b.owner}" in loaded)
        for b in inventory.binaries
        if b.path in kept or b.name.startswith("libcudnn.so")
    ]
    owners = {binary.owner for binary in binaries}
    distributions = [replace(d, modules=(), absent=()) for d in inventory.distributions if d.name in owners]
    return replace(inventory, binaries=tuple(binaries), distributions=tuple(distributions))


def _slim(binary: Binary, was_loaded: bool) -> Binary:
    """Returns the binary without the details that a report does not need.

    If its package `was_loaded`, it has shown that it does without a system library that the binary names.
    """

    def is_for_gpus(name: str) -> bool:
        return names.is_cuda_library(name) or names.is_torch_library(name)

    return replace(
        binary,
        missing=tuple(filter(is_for_gpus, binary.missing)) if was_loaded else binary.missing,
        size=0,
        needed=tuple(filter(is_for_gpus, binary.needed)),
        off_path=binary.off_path if binary.program else (),
        device_code=tuple(replace(code, offset=0, size=0, ptx_bytes=0) for code in binary.device_code),
    )
