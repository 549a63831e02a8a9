"""Judges the `package NAME` checks, and joins them with the `binaries` check and the built-in checks.

It also lists a cell's GPU packages, and decides what counts in an image that has no torch.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from validator.binaries import names
from validator.binaries.model import Inventory
from validator.causes import CAUSES, CauseId, named
from validator.judging import binaries, failed_checks, fixes
from validator.judging.binaries import Policy
from validator.judging.causes import describe
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.libraries.table import library_for
from validator.model import CheckResult, Finding, GpuPackage
from validator.probe.checks import CHECKS
from validator.probe.events import NEEDS_A_GPU
from validator.probe.packages.loading import is_torch_symbol
from validator.probe.packages.outcome import IGNORED, PREFIX, Outcome
from validator.util.wording import shortened, some

_WANTS_A_GPU = re.compile(
    r"no NVIDIA driver|no CUDA(-capable)? (GPU|device)|libcuda\.so|libnvidia-ml|driver version is insufficient|"
    r"0 active drivers|CUDA is not available|NVML",
    re.IGNORECASE,
)
_ONLY_IF_LISTED: tuple[CauseId, ...] = ("triton-no-c-compiler", "triton-no-python-headers")
"""Many packages require Triton for a faster path, and do without it."""
_STOP_AN_IMPORT: tuple[CauseId, ...] = ("cuda-library-not-found", "extension-built-for-other-torch", "binary-damaged")
_LONGEST_QUOTE = 300


@dataclass
class PackageResults:
    """The judged `package NAME` checks, with their findings and notes."""

    checks: list[CheckResult] = field(default_factory=list)
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    """By the name of the check."""
    notes: list[str] = field(default_factory=list)


def judge_packages(transcript: Transcript, planned: Collection[str], facts: Facts, policy: Policy) -> PackageResults:
    """Judges the check of each package that the probe found.

    The probe finds the packages by itself, so their checks are the ones that were not planned.
    """
    judgement = PackageResults()
    for name in sorted(name for name in transcript.results if name.startswith(PREFIX) and name not in planned):
        check = transcript.results[name].model_copy()
        judgement.checks.append(check)
        if not check.is_of_a_package:
            continue
        outcome = Outcome.from_json(check.facts)
        if check.status == "fail" and not facts.gpu and _wanted_a_gpu(check, outcome):
            check.status, check.detail, check.ended = "not-run", NEEDS_A_GPU, None
        if check.status == "fail":
            check.cause = cause = _cause(check, outcome, transcript, facts)
            check.optional = _only_limits(check, outcome, policy)
            if policy.existing and not outcome.known:
                check.optional, check.feature = True, "binaries"
            judgement.findings[name] = [_finding(cause, check, outcome, facts)]
        elif check.status == "pass":
            check.detail = _how_far(outcome)
            judgement.notes += [f"{outcome.package} {note}" for note in outcome.notes]
    return judgement


def _wanted_a_gpu(check: CheckResult, outcome: Outcome) -> bool:
    return not (check.cause or outcome.missing or outcome.symbol) and bool(_WANTS_A_GPU.search(check.detail))


def _cause(check: CheckResult, outcome: Outcome, transcript: Transcript, facts: Facts) -> CauseId:
    missing, symbol = outcome.missing or "", outcome.symbol or ""
    if names.is_cuda_library(missing):
        return "cuda-library-not-found"
    if names.is_torch_library(missing) and facts.torch:
        return "extension-built-for-other-torch" if facts.torch_cuda else "torch-cpu-only"
    if is_torch_symbol(symbol):
        return "extension-built-for-other-torch"
    if re.match(r"cu[A-Z]", symbol):  # A function of the driver itself.
        return "driver-too-old"
    if missing and not names.is_driver_library(missing):
        return "torch-not-installed" if names.is_torch_library(missing) else "library-not-found"
    if check.ended == "mismatch":
        return "wrong-results"
    found = _cause_in_the_text(check, transcript, facts)
    # A library that falls back to the CPU has usually logged why.
    if check.cause in CAUSES and not (check.cause == "package-fell-back-to-cpu" and not named(found).vague):
        return named(check.cause).id
    return "package-import-failed" if found == "unknown" and outcome.stage != "run" else found


def _cause_in_the_text(check: CheckResult, transcript: Transcript, facts: Facts) -> CauseId:
    """Returns the cause that a package's output points to, or `unknown` in place of a broken host.

    A package may print anything about the driver. The built-in checks say whether the host is broken.
    """
    found = named(failed_checks.cause_of(check.model_copy(update={"cause": None}), transcript, facts))
    return "unknown" if found.blames_surroundings and not found.from_contention else found.id


def _only_limits(check: CheckResult, outcome: Outcome, policy: Policy) -> bool:
    """Tells whether a package's failure only limits the cell, and does not fail it."""
    unrecognised = named(check.cause).vague or check.ended == "mismatch"
    may_be_ours = outcome.stage == "run" and not outcome.tried_on_gpu and unrecognised
    dispensable = check.cause in _ONLY_IF_LISTED and outcome.package not in policy.listed
    return may_be_ours or dispensable or outcome.only_after_torch or outcome.for_torch_only


def _finding(cause: CauseId, check: CheckResult, outcome: Outcome, facts: Facts) -> Finding:
    broken = fixes.Broken(outcome.package, outcome.version, outcome.built_for, outcome.missing, outcome.missing_is_at)
    summary = f"{outcome.package} {outcome.version}{_what_happened(cause, check, outcome, broken, facts)}"
    if outcome.only_after_torch:
        summary += ". It works in a process that has not imported torch"
    elif check.optional and outcome.stage == "run" and not outcome.tried_on_gpu:
        summary += ". This operation was never tried with this release on a GPU, so the fault may be validator's"
    fix = fixes.fix_for(cause, broken, facts) or outcome.advice or _general_fix(cause, check, outcome)
    return describe(cause, facts, summary, fix).model_copy(update={"package": outcome.package, "file": outcome.file})


def _what_happened(cause: CauseId, check: CheckResult, outcome: Outcome, broken: fixes.Broken, facts: Facts) -> str:
    if outcome.missing:
        built = f" was built for CUDA {broken.cuda} and" if broken.cuda and cause == "cuda-library-not-found" else ""
        if outcome.missing_is_at:
            return f" needs {outcome.missing}, which lies in {outcome.missing_is_at}, where the loader does not look"
        torch = f"; torch brings CUDA {facts.torch_cuda}" if built and facts.torch_cuda else ""
        return f"{built} needs {outcome.missing}, which is not installed{torch}"
    if cause == "extension-built-for-other-torch" and outcome.symbol:
        return f" was built for another torch: it needs the symbol {outcome.symbol}, which torch {facts.torch} lacks"
    steps = {"import": " cannot be imported", "load": " cannot be used", "run": " fails on the GPU"}
    return f"{steps.get(outcome.stage or '', '')}: {shortened(check.detail, _LONGEST_QUOTE)}"


def _general_fix(cause: CauseId, check: CheckResult, outcome: Outcome) -> str | None:
    if absent := re.search(r"No module named '(\w+)", check.detail):
        return f"add the package that provides the module '{absent[1]}', which {outcome.package} imports"
    if cause == "library-not-found":
        return f"install the system package that has {outcome.missing}"
    if cause == "arch-not-in-wheel":
        return f"install a build of {outcome.package} that has code for this GPU"
    if cause == "package-import-failed" or named(cause).vague:
        return f"read the cell's log, and try another release of {outcome.package}; or list it under `ignore`"
    return None


def _how_far(outcome: Outcome) -> str:
    """Says how far a package that passed was verified."""
    if outcome.verified == "ran":
        return f"ran {outcome.operation or 'its operation'} on the GPU"
    if outcome.verified == "read":
        return outcome.not_run_because or "imported, with no binary that it has to load"
    return "imported and loaded" + (f"; not run, since {outcome.not_run_because}" if outcome.not_run_because else "")


def without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings without those that repeat another one about the same package.

    Reading a package and loading it often show the same fault, and a failed import adds nothing to its reason.
    """
    kept: dict[object, Finding] = {}
    explained = {finding.package for finding in findings if finding.id in _STOP_AN_IMPORT}
    for number, finding in enumerate(findings):
        if not (finding.package and finding.id == "package-import-failed" and finding.package in explained):
            kept.setdefault((finding.id, finding.package) if finding.package else number, finding)
    return list(kept.values())


def summary(checks: Sequence[CheckResult], findings: Sequence[Finding], read: Inventory | None) -> list[GpuPackage]:
    """Returns each GPU package, and how far it was verified.

    Those of an image's other Pythons were only read.
    """
    at_fault = {finding.package for finding in findings}
    packages: dict[str, GpuPackage] = {}
    for check in checks:
        if not check.is_of_a_package:
            continue
        outcome = Outcome.from_json(check.facts)
        packages[outcome.package] = GpuPackage(
            name=outcome.package,
            version=outcome.version,
            verified=outcome.verified,
            broken=check.status == "fail" or outcome.package in at_fault,
            ignored=check.detail == IGNORED,
            for_torch_only=outcome.for_torch_only,
            built_for=outcome.built_for,
        )
    checked = {library.name for library in map(library_for, packages) if library}
    in_the_files = read.gpu_packages() if read else ()
    for found in in_the_files:
        library = library_for(found.name)
        if found.name not in packages and not (library and library.name in checked):
            packages[found.name] = GpuPackage(name=found.name, version=found.version, broken=found.name in at_fault)
    return sorted(packages.values(), key=lambda package: package.name)


NO_GPU_CODE = "there is no torch, and no other GPU code apart from NVIDIA's own libraries"
NOTHING_VERIFIED = "there is no torch, and none of the other GPU code could be run or handed to the driver"
CHECKS_LEFT_OUT = "there is no torch, so its checks were left out"
_ONLY_A_COMPILER = "triton"


def lacks_torch(checks: Sequence[CheckResult], inventory: Inventory) -> bool:
    """Tells whether torch is not installed at all.

    A torch whose metadata is there and whose module is not is a broken torch, and not an absent one.
    """
    absent = any(check.name == "torch-import" and check.cause == "torch-not-installed" for check in checks)
    return absent and not any(d.name == "torch" and d.site in inventory.sites for d in inventory.distributions)


def has_gpu_code(checks: Sequence[CheckResult], inventory: Inventory) -> bool:
    packages = {outcome.package for outcome in _outcomes(checks) if outcome.known}
    own = (b for b in inventory.binaries if b.role != "optional" and not b.is_nvidias and b.owner != _ONLY_A_COMPILER)
    return bool(packages - {_ONLY_A_COMPILER}) or any(b.device_code or b.links_cuda for b in own)


def other_checks(checks: Sequence[CheckResult]) -> list[CheckResult]:
    """Returns the checks that do not test torch.

    If the only GPU code is a package that is broken, its failure is made fatal.
    """
    kept = [check for check in checks if check.name not in CHECKS or CHECKS[check.name].group != "torch"]
    packages = [check for check in kept if check.is_of_a_package]
    failed = [check for check in packages if check.status == "fail"]
    works = any(check.status == "pass" and check.facts["package"] != _ONLY_A_COMPILER for check in packages)
    if not works and all("-packages/" in path for path in _accepted(kept)):
        for check in failed:
            check.optional &= check.feature != "binaries"
    return kept


def evidence_without_torch(checks: Sequence[CheckResult]) -> str | None:
    """Returns what showed that the image's own code works on the GPU, as a note.

    None if nothing did.
    """
    ran = [outcome.package for outcome in _outcomes(checks) if outcome.verified == "ran"]
    accepted = _accepted(checks)
    if ran:
        return f"there is no torch; the verdict rests on {some(ran)}, which ran on the GPU"
    if accepted:
        return f"there is no torch; the driver accepted the device code of {some(accepted)}, but none of it was run"
    return None


def _outcomes(checks: Sequence[CheckResult]) -> list[Outcome]:
    return [Outcome.from_json(c.facts) for c in checks if c.is_of_a_package]


def _accepted(checks: Sequence[CheckResult]) -> list[str]:
    """Returns the paths of the files whose device code the driver accepted."""
    return [path for check in checks if check.name == "binaries" for path in check.facts.get("accepted", [])]


@dataclass(frozen=True)
class CombinedResults:
    """The results of the built-in checks, the `binaries` check and the packages' checks together."""

    checks: list[CheckResult]
    """All of the cell's checks."""
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    """Of the checks that word their own, by the check's name."""
    notes: list[str] = field(default_factory=list)
    inventory: Inventory | None = None
    recorded: Inventory | None = None
    """The part of the inventory that the report keeps."""
    has_torch: bool = True
    verified_without_torch: bool = False


def judge(probed: Sequence[CheckResult], transcript: Transcript, facts: Facts, policy: Policy) -> CombinedResults:
    """Judges the `binaries` check and the packages' checks, and puts them among the other results.

    `probed` has a result for each planned check.
    """
    planned = [check.name for check in probed]
    if "binaries" not in planned:
        return CombinedResults([*probed])
    place = planned.index("binaries")
    packed = probed[place].facts.get("inventory")
    inventory = Inventory.unpacked(packed) if packed else None
    loaded = judge_packages(transcript, planned, facts, policy)
    read = binaries.judge(probed[place], [*probed, *loaded.checks], facts, policy)
    judgement = CombinedResults(
        [*probed[:place], read.check, *loaded.checks, *probed[place + 1 :]],
        {**loaded.findings, "binaries": read.findings},
        [*loaded.notes, *read.notes],
        inventory,
        read.recorded,
    )
    if policy.existing and inventory and lacks_torch(probed, inventory):
        return _without_torch(judgement, inventory, facts)
    return judgement


def _without_torch(judgement: CombinedResults, inventory: Inventory, facts: Facts) -> CombinedResults:
    if not has_gpu_code(judgement.checks, inventory):
        finding = describe("torch-not-installed", facts, NO_GPU_CODE)
        return replace(judgement, findings={**judgement.findings, "torch-import": [finding]})
    checks = other_checks(judgement.checks)
    evidence = evidence_without_torch(checks)
    all_is_well = facts.gpu and not any(check.status == "fail" for check in checks)
    note = evidence or (NOTHING_VERIFIED if all_is_well else CHECKS_LEFT_OUT)
    notes = [note, *judgement.notes]
    return replace(judgement, checks=checks, notes=notes, has_torch=False, verified_without_torch=bool(evidence))
