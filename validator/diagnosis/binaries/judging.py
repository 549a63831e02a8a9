"""Turns the `binaries` check's inventory into its result, and into what the report keeps of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from validator.diagnosis.binaries import gaps, weighing
from validator.diagnosis.binaries.weighing import Stakes
from validator.diagnosis.facts import Facts
from validator.diagnosis.judge import worded
from validator.diagnosis.problems import Problem, Weight
from validator.probe.binaries import names
from validator.probe.binaries.model import Binary, Inventory
from validator.results import CheckResult, Finding
from validator.wording import counted

_MOST_FINDINGS = 12


@dataclass(frozen=True)
class BinariesResult:
    check: CheckResult
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    recorded: Inventory | None = None


def judge(check: CheckResult, others: Sequence[CheckResult], facts: Facts, stakes: Stakes) -> BinariesResult:
    """`check` is as the probe gave it, which passes whenever the files could be read."""
    if "inventory" not in check.facts:
        return BinariesResult(check)
    inventory, answers = Inventory.unpacked(check.facts["inventory"]), check.facts.get("driver_answers", [])
    found = weighing.problems(inventory, facts, stakes, answers)
    unsaid = [problem for problem in found if not _is_left_to_other_checks(problem, inventory, others)]
    weighed = weighing.weigh(unsaid, inventory, stakes, facts)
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
    """What was really loaded or run outweighs what the files suggest."""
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
    """Enough to answer for other hosts later. A report can have thousands of cells, so the rest is left out."""
    loaded = {check.name for check in checks if check.status == "pass"}
    kept = {binary.path for variants in gaps.subjects(inventory) for binary in variants} | {p.file for p in found}
    binaries = [
        _slim(b, f"package {b.owner}" in loaded)
        for b in inventory.binaries
        if b.path in kept or b.name.startswith("libcudnn.so")
    ]
    owners = {binary.owner for binary in binaries}
    distributions = [replace(d, modules=(), absent=()) for d in inventory.distributions if d.name in owners]
    return replace(inventory, binaries=tuple(binaries), distributions=tuple(distributions))


def _slim(binary: Binary, was_loaded: bool) -> Binary:
    """If its package `was_loaded`, it has shown that it does without a system library that the binary names."""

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
