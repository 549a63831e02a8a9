"""Finds the problems that a run shows in a cell's GPU packages and programs.

The evidence is the inventory that the `binaries` check took, and the `package NAME` checks.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from validator.binaries import names
from validator.binaries.model import Inventory
from validator.causes import CAUSES, CauseId, named
from validator.judging import binaries, device_code, failed_checks, remedies
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.judging.installation import Installation
from validator.judging.problems import Problem, Weight, gap, note
from validator.libraries.table import library_for
from validator.model import CheckResult, Finding, GpuPackage
from validator.probe.events import NEEDS_A_GPU
from validator.probe.packages.loading import is_torch_symbol
from validator.probe.packages.outcome import IGNORED, Outcome
from validator.util.wording import counted, shortened, some

_WANTS_A_GPU = re.compile(
    r"no NVIDIA driver|no CUDA(-capable)? (GPU|device)|libcuda\.so|libnvidia-ml|driver version is insufficient|"
    r"0 active drivers|CUDA is not available|NVML",
    re.IGNORECASE,
)
_STOP_AN_IMPORT: tuple[CauseId, ...] = ("cuda-library-not-found", "extension-built-for-other-torch", "binary-damaged")
_LONGEST_QUOTE = 300
_MOST_CULPRITS = 12
_ONLY_A_COMPILER = "triton"


def problems(
    installation: Installation, checks: Sequence[CheckResult], transcript: Transcript, facts: Facts
) -> list[Problem]:
    """Returns the weighed problems of the packages and the files, and sets the outcome of their checks by them."""
    packages = [check for check in checks if check.is_of_a_package]
    tried = [problem for check in packages for problem in _of_package(check, installation, transcript, facts)]
    reading = next(check for check in checks if check.name == "binaries")
    answers = reading.facts.get("driver_answers", [])
    read = [*binaries.problems(installation, facts.arch), *device_code.problems(installation, facts, answers)]
    unsettled = [replace(p, check="binaries") for p in read if not _is_settled(p, installation.inventory, checks)]
    weighed = installation.weigh([*unsettled, *_explained(tried, unsettled)], facts)
    _describe_reading(reading, installation.inventory, read)
    for check in (reading, *packages):
        _settle(check, [problem for problem in weighed if problem.check == check.name])
    unread = [gap(f"some files could not be read, such as {path}") for path in installation.inventory.unread[:1]]
    return [*_the_weightiest(weighed), *unread]


def _is_settled(problem: Problem, inventory: Inventory, checks: Sequence[CheckResult]) -> bool:
    """Tells whether another check has already settled a problem of the files.

    What was really loaded or run outweighs what the files suggest.
    """
    binary = problem.binary
    if problem.cause in ("gpu-unsupported-by-library", "ptx-only-from-older-toolkit"):
        return any(outcome.package == problem.package and outcome.verified == "ran" for outcome in _outcomes(checks))
    if not binary or binary.damage or not inventory.is_in_use(binary):
        return False
    if binary.is_torchs or binary.is_nvidias:
        imported = next((check.status for check in checks if check.name == "torch-import"), None)
        if imported not in ("pass", "fail"):
            return False
        built_in = (check for check in checks if not check.is_of_a_package)
        return binary.role == "main" or any(check.status == "fail" and not check.optional for check in built_in)
    # Only a package's own loader knows whether it can do without a library such as FFmpeg.
    return problem.cause == "library-not-found" and binary.owner in {outcome.package for outcome in _outcomes(checks)}


def _explained(tried: Sequence[Problem], read: Sequence[Problem]) -> list[Problem]:
    """Returns the packages' problems, with each failed import put down to the fault that its files show, if any."""
    reasons = {problem.package: problem for problem in reversed(read) if problem.cause in _STOP_AN_IMPORT}
    return [
        replace(reasons[problem.package], weight=problem.weight, check=problem.check)
        if problem.cause == "package-import-failed" and problem.package in reasons
        else problem
        for problem in tried
    ]


def _describe_reading(check: CheckResult, inventory: Inventory, found: Sequence[Problem]) -> None:
    """Replaces the inventory in the facts of the `binaries` check with the files that the driver accepted."""
    answers = check.facts.get("driver_answers", [])
    broken = {problem.file for problem in found if problem.weight == Weight.BREAKS}
    accepted = sorted({path for path, _, status in answers if status == 0} - broken)
    check.facts, check.detail = {"accepted": accepted}, f"read {counted(inventory.files_read, 'file')}"
    if answers:
        check.detail += f"; the driver accepted the device code of {counted(len(accepted), 'file')}"


def _settle(check: CheckResult, found: Sequence[Problem]) -> None:
    """Sets a check's outcome by the weightiest of its problems."""
    root = min(found, key=lambda problem: problem.weight, default=None)
    if root and root.weight <= Weight.LIMITS:
        check.status, check.cause, check.optional = "fail", root.cause, root.weight != Weight.BREAKS
        check.detail = check.detail if check.is_of_a_package else str(root.summary)
        check.feature = "binaries" if check.optional else check.feature
    elif check.status == "fail":
        failed_checks.set_aside(check)


def _the_weightiest(found: Sequence[Problem]) -> list[Problem]:
    """Returns the problems, with those of the files cut down to a few culprits and a note on the rest."""
    of_files = sorted((p for p in found if p.check == "binaries" and not p.is_note), key=lambda p: p.weight)
    left_out = {*[*dict.fromkeys(problem.package or problem.file for problem in of_files)][_MOST_CULPRITS:]}
    kept = [p for p in found if p.check != "binaries" or (p.package or p.file) not in left_out]
    more = note(f"{len(left_out)} more packages or files have problems; `validator audit` lists them all")
    return [*kept, more] if left_out else kept


def _of_package(check: CheckResult, installation: Installation, transcript: Transcript, facts: Facts) -> list[Problem]:
    """Returns the problem of a package's failed check, or the notes of one that passed."""
    outcome = Outcome.from_json(check.facts)
    if check.status == "fail" and not facts.gpu and _wanted_a_gpu(check, outcome):
        check.status, check.detail, check.ended = "not-run", NEEDS_A_GPU, None
    if check.status == "pass":
        check.detail = _how_far(outcome)
        return [note(f"{outcome.package} {text}") for text in outcome.notes]
    if check.status != "fail":
        return []
    cause = _cause(check, outcome, transcript, facts)
    unrecognised = named(cause).vague or check.ended == "mismatch"
    may_be_ours = outcome.stage == "run" and not outcome.tried_on_gpu and unrecognised
    problem = Problem(
        cause,
        Weight.LIMITS if may_be_ours or outcome.only_after_torch else Weight.BREAKS,
        package=outcome.package,
        file=outcome.file,
        version=outcome.version,
        cuda=outcome.built_for,
        library=outcome.missing,
        library_folder=outcome.missing_is_at,
        can_rebuild=installation.is_users_build(outcome.package),
        check=check.name,
    )
    summary = f"{outcome.package} {outcome.version}{_what_happened(problem, check, outcome, facts)}"
    if outcome.only_after_torch:
        summary += ". It works in a process that has not imported torch"
    elif may_be_ours:
        summary += ". This operation was never tried with this release on a GPU, so the fault may be validator's"
    fix = None if remedies.of(problem, facts) else outcome.advice or _general_fix(cause, check, outcome)
    return [replace(problem, summary=summary, fix=fix)]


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
    # Without a GPU many libraries log that they use the CPU, which explains no error that follows.
    explains_nothing = found == "unknown" or (found == "package-fell-back-to-cpu" and not check.cause)
    return "package-import-failed" if explains_nothing and outcome.stage != "run" else found


def _cause_in_the_text(check: CheckResult, transcript: Transcript, facts: Facts) -> CauseId:
    """Returns the cause that a package's output points to, or `unknown` in place of a broken host.

    A package may print anything about the driver. The built-in checks say whether the host is broken.
    """
    found = named(failed_checks.cause_of(check.model_copy(update={"cause": None}), transcript, facts))
    return "unknown" if found.blames_surroundings and not found.from_contention else found.id


def _what_happened(problem: Problem, check: CheckResult, outcome: Outcome, facts: Facts) -> str:
    cause, cuda = problem.cause, remedies.cuda_needed(problem)
    if outcome.missing:
        built = f" was built for CUDA {cuda} and" if cuda and cause == "cuda-library-not-found" else ""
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


def summary(checks: Sequence[CheckResult], findings: Sequence[Finding], read: Installation | None) -> list[GpuPackage]:
    """Returns each GPU package, and how far it was verified.

    Those of an image's other Pythons were only read.
    """
    at_fault = {name for finding in findings for name in (finding.package, *finding.more_packages)}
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
    in_the_files = read.inventory.gpu_packages() if read else ()
    for found in in_the_files:
        library = library_for(found.name)
        if found.name not in packages and not (library and library.name in checked):
            packages[found.name] = GpuPackage(name=found.name, version=found.version, broken=found.name in at_fault)
    return sorted(packages.values(), key=lambda package: package.name)


def lacks_torch(checks: Sequence[CheckResult], inventory: Inventory) -> bool:
    """Tells whether torch is not installed at all.

    A torch whose metadata is there and whose module is not is a broken torch, and not an absent one.
    """
    absent = any(check.name == "torch-import" and check.cause == "torch-not-installed" for check in checks)
    return absent and not any(d.name == "torch" and d.site in inventory.sites for d in inventory.distributions)


def has_gpu_code(checks: Sequence[CheckResult], inventory: Inventory) -> bool:
    """Tells whether there is GPU code apart from NVIDIA's own libraries."""
    packages = {outcome.package for outcome in _outcomes(checks) if outcome.known}
    own = (b for b in inventory.binaries if b.role != "optional" and not b.is_nvidias and b.owner != _ONLY_A_COMPILER)
    return bool(packages - {_ONLY_A_COMPILER}) or any(b.device_code or b.links_cuda for b in own)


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


def loaded(checks: Sequence[CheckResult]) -> set[str]:
    """Returns the names of the packages whose checks passed."""
    return {outcome.package for outcome in _outcomes([check for check in checks if check.status == "pass"])}
