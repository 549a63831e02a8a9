"""Finds the cause of one failed check, and puts it into words for the cell."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from validator.binaries import names
from validator.catalog import compatibility, defects
from validator.causes import CAUSES, CauseId, named
from validator.judging import identity, logs
from validator.judging.causes import describe, torch_code
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight
from validator.model import CheckResult, Remedy
from validator.probe.checks import CHECKS, part_used
from validator.probe.registry import Part
from validator.util import versions
from validator.util.wording import brief, shortened

ENOUGH_MEMORY = 2 << 30
_NO_GPU = re.compile(
    r"no NVIDIA driver|no CUDA(-capable)? (GPU|device)|libcuda\.so|driver version is insufficient|no test passed|"
    r"cuda\.is_available",
    re.IGNORECASE,
)
_WARNING = re.compile(r"(?m)^.*(\w+Warning: .*(\n  \S.*)?|\b(WARNING|[Ww]arning|WARN)\b.*)")
_TRACEBACK = "Traceback (most recent call last):"
_CAUSED = "The above exception was the direct cause of the following exception:"
_LAST_LINES = 5
_SIGKILL, _SIGBUS = -9, -7
_BY_ENDING: dict[str, CauseId] = {"crash": "check-crashed", "timeout": "check-timeout"}


@dataclass(frozen=True)
class Case:
    """A failed check, with all that the rules may read to find its cause."""

    check: CheckResult
    transcript: Transcript
    facts: Facts

    @property
    def words(self) -> str:
        return f"{self.check.output}\n{self.check.detail}"

    @property
    def uses(self) -> Part | None:
        return part_used(self.check.name)


def _killed(case: Case) -> CauseId | None:
    """Blames the host's memory for a check that got SIGKILL.

    Our own kills are reported as timeouts, so this one came from outside.
    """
    return "host-out-of-memory" if case.check.facts.get("exit") == _SIGKILL else None


def _libcuda(case: Case) -> CauseId | None:
    path = case.facts.libcuda or ""
    if case.check.name not in ("driver", "torch-gpu"):
        return None
    if not path and case.transcript.fact("driver_off_path"):
        return "driver-not-on-library-path"
    if "/stubs/" in path:
        return "stub-libcuda-loaded"
    if re.search(r"\b803\b", case.check.detail):
        return "compat-libcuda-shadows-driver" if case.transcript.loaded().forward_compat else "nvml-version-mismatch"
    return "gpu-not-attached" if not path and case.check.ended == "exception" and case.check.name == "driver" else None


def _torch_build(case: Case) -> CauseId | None:
    facts = case.facts
    if case.check.name != "torch-gpu":
        return None
    if facts.cuda_driver.is_too_old_for(facts.torch_cuda):
        return "driver-too-old"
    return "arch-not-in-wheel" if torch_code(facts) == "none" else None


def _toolkit(case: Case) -> CauseId | None:
    if case.uses != "nvrtc" or not CHECKS[case.check.name].gpu or case.check.ended != "exception":
        return None
    known, target = case.transcript.fact("nvrtc_archs"), case.check.facts.get("target", "")
    if known and target and int(target.rpartition("_")[2]) not in known:
        return "nvrtc-arch-unsupported"
    if case.facts.cuda_driver.is_too_old_for(case.facts.cuda):
        return "driver-too-old"
    return "ptx-unsupported-toolchain" if "(222)" in case.check.detail else None


def _cudnn(case: Case) -> CauseId | None:
    facts, loaded = case.facts, versions.parts(case.facts.cudnn or "")
    if case.check.name == "torch-import" and "libcudnn.so" in case.words and loaded:
        pinned = versions.parts(case.transcript.fact("cudnn_pinned") or "")
        return "cudnn-version-incompatible" if pinned and pinned[0] != loaded[0] else None
    if case.uses != "cudnn":
        return None
    parts = case.transcript.results.get("cudnn-parts")
    if parts and parts.facts.get("missing_files") and case.check.ended != "mismatch":
        return "cudnn-sublibrary-not-found"
    if len(identity.cudnn_folders(case.transcript)) > 1 and not identity.one_release(case.transcript):
        return "cudnn-sublibrary-mismatch"
    load = case.transcript.results.get("cudnn-load")
    if load and load.cause == "cudnn-version-incompatible":
        return "cudnn-version-incompatible"
    support = compatibility.cudnn_support(str(facts.cudnn), facts.capability) if facts.capability and loaded else None
    if support in ("gpu-too-old", "gpu-too-new"):
        return "cudnn-arch-dropped" if support == "gpu-too-old" else "cudnn-no-execution-plan"
    if "SUBLIBRARY_LOADING_FAILED" in case.words:
        return None
    if "nvrtc_trouble" in case.check.facts and re.search(r"(?i)execution plan|engine config|nvrtc", case.words):
        return "cudnn-needs-nvrtc" if case.check.facts["nvrtc_trouble"] else "cudnn-no-execution-plan"
    return None


def _cublas(case: Case) -> CauseId | None:
    mixed = len(identity.folders(case.transcript.mapped("torch", "libcublas"))) > 1
    return "cublas-library-mix" if mixed and "CUBLAS_STATUS" in case.words else None


def _compiler(case: Case) -> CauseId | None:
    if case.uses != "triton" or case.check.ended != "exception" or "c_compiler" not in case.check.facts:
        return None
    if not case.check.facts["c_compiler"]:
        return "triton-no-c-compiler"
    return None if case.check.facts["python_headers"] else "triton-no-python-headers"


def _numpy(case: Case) -> CauseId | None:
    too_new = versions.parts(case.check.facts.get("numpy", "")) >= (2,)
    return "numpy-abi-mismatch" if too_new and versions.parts(case.facts.torch or "") < (2, 3) else None


def _crowded(case: Case) -> CauseId | None:
    """Blames a lack of GPU memory, if little was free and the error is one that this brings about."""
    free = case.transcript.fact("free_memory_bytes")
    starved = re.search(r"NOT_INITIALIZED|ALLOC|INTERNAL_ERROR|unable to find (an|a valid)", case.words)
    return "gpu-out-of-memory" if free is not None and free < ENOUGH_MEMORY and starved else None


def _said_by_the_check(case: Case) -> CauseId | None:
    return named(case.check.cause).id if case.check.cause in CAUSES else None


def _in_the_text(case: Case) -> CauseId | None:
    """Returns the first cause that the check's output points to.

    An ambiguous message must not be read as a cause that the evidence rules out.
    """
    ruled_out: set[CauseId] = {"benign-arch-warning", "tf32-tolerance"}
    if (case.transcript.fact("free_memory_bytes") or 0) >= ENOUGH_MEMORY and "out of memory" not in case.words:
        ruled_out.add("gpu-out-of-memory")
    if len(identity.folders(case.transcript.mapped("torch", "libcublas"))) == 1:
        ruled_out.add("cublas-library-mix")
    gate = case.transcript.results.get("torch-gpu")
    if gate and gate.status == "pass":
        ruled_out |= {"driver-wedged", "gpu-not-attached", "wsl-toolkit-too-old", "driver-too-old"}
    return next((cause for cause in logs.match(case.words, case.facts, guesses=False) if cause not in ruled_out), None)


def _in_own_text(case: Case) -> CauseId | None:
    """Returns the cause that the output of one of the user's checks points to.

    The user's code may print anything. Only a GPU that is full or busy turns its failure into the host's.
    """
    found = _in_the_text(case)
    excused = found and CAUSES[found].blames_surroundings
    return None if excused and found not in ("gpu-out-of-memory", "gpu-busy-exclusive", "disk-full") else found


def follows_from_damage(check: CheckResult, damaged: Sequence[str]) -> bool:
    """Tells whether a check failed on one of the damaged files, which are given by their paths.

    The loader maps a file that is cut short without a word, and the process gets SIGBUS where it reads past the end.
    """
    if not damaged or check.status != "fail":
        return False
    if check.facts.get("exit") == _SIGBUS:
        return True
    could_be = named(check.cause).vague or check.cause in ("cudnn-sublibrary-not-found", "cuda-library-not-found")
    files = {names.stem(posixpath.basename(path)) for path in damaged}
    uses_damaged_cudnn = part_used(check.name) == "cudnn" and any(name.startswith("libcudnn") for name in files)
    return could_be and (uses_damaged_cudnn or any(f"{name}.so" in check.output + check.detail for name in files))


def set_aside(check: CheckResult) -> None:
    """Marks a failed check as one whose failure does not concern this cell. A note says why."""
    check.status, check.cause, check.ended, check.facts["dormant"] = "unsupported", None, None, True


def wanted_a_gpu(check: CheckResult) -> bool:
    """Tells whether one of the user's checks, run without a GPU, failed for that very reason."""
    if not check.is_own:
        return False
    failed_tests = [test.detail for test in check.tests if test.status == "fail"]
    if failed_tests:
        return all(map(_NO_GPU.search, failed_tests))
    return bool(_NO_GPU.search(f"{_last_error(check.output)} {check.detail}"))


def _last_error(output: str) -> str:
    """Returns what a program died of: its last exception with those that caused it, or else its last lines.

    Warnings are left out, because torch warns of a missing driver in programs that go on well without one.
    """
    output = _WARNING.sub("", output)
    earlier, marker, last = output.rpartition(_TRACEBACK)
    if not marker:
        lines = output.strip().splitlines()[-_LAST_LINES:]
        errors = [line for line in lines if re.search("error|fail|fatal|not found|no such", line, re.IGNORECASE)]
        return errors[-1] if errors else "\n".join(lines)
    earlier = earlier.rstrip()
    causes = _last_error(earlier.removesuffix(_CAUSED)) if earlier.endswith(_CAUSED) else ""
    # The frames are indented. Only the last one's source counts, since a bare `assert` says nothing else.
    lines = last.strip("\n").splitlines()
    first_said = next((number for number, line in enumerate(lines) if not line.startswith(" ")), len(lines))
    source = [line for line in lines[:first_said] if line.strip(" ^~")][-1:]
    asserted = [line for line in source if line.lstrip().startswith("assert ")]
    return "\n".join([causes, *asserted, *lines[first_said:]])


_RULES: tuple[Callable[[Case], CauseId | None], ...] = (
    _killed,
    _crowded,
    _libcuda,
    _torch_build,
    _toolkit,
    _cudnn,
    _said_by_the_check,
    _cublas,
    _compiler,
    _numpy,
    _in_the_text,
)


def cause_of(check: CheckResult, transcript: Transcript, facts: Facts) -> CauseId:
    """Returns the cause of a failed check: that of the first rule that applies, or else how the check ended."""
    case = Case(check, transcript, facts)
    otherwise = _BY_ENDING.get(check.ended or "", "unknown")
    if check.is_own:  # Only its text is known.
        own: CauseId = "package-import-failed" if check.origin == "import" else "own-check-failed"
        return _said_by_the_check(case) or _in_own_text(case) or (own if otherwise == "unknown" else otherwise)
    return next(filter(None, (rule(case) for rule in _RULES)), otherwise)


_MOST_CHECKS = 4
_LONGEST_QUOTE = 400
# Python's exceptions, also under pytest's margin, and the loader's and compilers' errors.
_ERROR_LINE = re.compile(r"^(?:E\s+)?((?:[\w.]*(?:Error|Exception)\b:|.*\berror(?: while loading|:)|Unable to load).*)")


def problem(cause: CauseId, checks: Sequence[CheckResult], facts: Facts) -> Problem:
    """Returns the problem of the checks that failed with one cause, told with what they said."""
    found = Problem(cause, Weight.BREAKS, check=checks[0].name)
    forced = next((check.facts["tf32_forced_by"] for check in checks if "tf32_forced_by" in check.facts), None)
    if forced and cause == "tf32-tolerance":
        summary = f"{forced} keeps TF32 on whatever a program asks for, so {_names(checks)} had to be judged as TF32"
        unset = Remedy(action="set-variable", names=(forced.partition("=")[0],))
        fix = f"for full float32 precision, unset {unset.names[0]}"
        return replace(found, summary=summary, fix=fix, remedies=(unset,))
    if CAUSES[cause].worded_by_evidence:
        known = _defects_behind(cause, checks)
        return replace(found, summary=_evidence(checks), fix=defects.advice(known) if known else None, defects=known)
    if checks[0].is_own and cause == "arch-not-in-wheel":
        rebuild = Remedy(action="rebuild", values=(f"TORCH_CUDA_ARCH_LIST={facts.capability}",), made_for="this GPU")
        summary = f"your code has no kernel for {facts.the_gpu}. {_errors(checks)}"
        return replace(found, summary=summary, remedies=(rebuild,))
    quoted = [check for check in checks if check.is_own]
    if CAUSES[cause].quotes_error and len(quoted) < len(checks):
        built_in = [check for check in checks if not check.is_own]
        quoted.insert(0, next((check for check in built_in if check.facts.get("missing_files")), built_in[0]))
    return replace(found, summary=f"{describe(cause, facts).summary}. {_errors(quoted)}") if quoted else found


def quote(text: str) -> str:
    return shortened(text, _LONGEST_QUOTE)


def _names(checks: Sequence[CheckResult]) -> str:
    return brief([check.name for check in checks], _MOST_CHECKS)


def _error_line(check: CheckResult) -> str | None:
    """Returns the last line of its output that states an error.

    A test runner prints its summary after that.
    """
    found = (_ERROR_LINE.match(line.strip()[: 2 * _LONGEST_QUOTE]) for line in reversed(check.output.splitlines()))
    return next((line[1] for line in found if line), None)


def _error(check: CheckResult) -> str:
    """Returns a short quotation of the check's error.

    For the user's checks, and for any crash, it comes from the output, since the detail says only how the process
    ended.
    """
    if not (check.is_own or check.ended == "crash"):
        return quote(check.detail)
    return quote(_error_line(check) or _last_lines(check) or check.detail)


def _last_lines(check: CheckResult) -> str:
    return quote("\n".join(check.output.splitlines()[-3:]))


def _errors(checks: Sequence[CheckResult]) -> str:
    """Returns each distinct error, after the checks that met it."""
    by_error: dict[str, list[CheckResult]] = {}
    for check in checks:
        by_error.setdefault(_error(check), []).append(check)
    told = [f"In {_names(same)}: {error}" for error, same in list(by_error.items())[:_MOST_CHECKS]]
    rest = [check for same in list(by_error.values())[_MOST_CHECKS:] for check in same]
    if rest:
        told.append(f"Also {_names(rest)}")
    return ". ".join(told)


def _evidence(checks: Sequence[CheckResult]) -> str:
    """Returns a summary that is made of what the checks themselves said.

    The built-in checks of one cause mostly fail alike, but each of the user's has its own story.
    """
    told = [checks[0], *(check for check in checks[1:_MOST_CHECKS] if check.is_own)]
    rest = [check for check in checks if check not in told]
    sentences = [_evidence_of(check) for check in told]
    if rest:
        sentences.append(f"Also {_names(rest)}")
    return ". ".join(sentences)


def _evidence_of(check: CheckResult) -> str:
    detail, end = quote(check.detail), _last_lines(check)
    if check.cause == "unknown":
        end = end if detail[:40] in end else f"{end} {detail}"
        return f"{check.name} failed for an unknown reason. The log ends: {end}"
    if check.is_own and end:
        error = quote(_error_line(check) or "")
        return f"{check.name}: {detail}. " + (f"Its output ends: {end}" if error in end else f"Its error: {error}")
    return detail if check.name == "identity" else f"{check.name}: {detail}"


def _defects_behind(cause: CauseId, checks: Sequence[CheckResult]) -> tuple[defects.Defect, ...]:
    """Returns the known defects behind these checks, or none unless each check shows one."""
    known = [None if check.facts.get("control_failed") else defects.behind(check.name) for check in checks]
    found = tuple(defect for defect in known if defect and defect.cause == cause)
    return found if len(found) == len(checks) else ()
