"""Turns a log into problems: the causes that it shows, each with the package at fault."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace

from validator.catalog import gpus
from validator.causes import CauseId, fill, messages, search
from validator.causes.search import Hit, Place, Scan
from validator.judging import log_facts, remedies
from validator.judging.causes import placeholders, torch_code
from validator.judging.facts import Facts
from validator.judging.judge import Judgement, judge
from validator.judging.problems import Problem, Weight, note
from validator.libraries import nvidia
from validator.libraries.table import LIBRARIES, library_for
from validator.model import Finding
from validator.util import versions

_AFTER_AN_ASSERTION = (
    "a kernel's assertion failed, usually on an index or a label that is out of range, and later CUDA errors only "
    "follow from that. CUDA_LAUNCH_BLOCKING=1 shows the call that did it"
)
_TOO_GENERIC = (
    "this error can come from the program as well as from the stack, and the known versions do not decide. "
    "`validator check` tests this environment on its GPU; --gpu, --driver and --cuda may tell `explain` enough"
)
_TENSORFLOW_WITHOUT_CUDA = (
    "TensorFlow found no CUDA runtime when it was imported. If it is meant to use the GPU, install the CUDA whose "
    "library its warning names; otherwise the warning is harmless"
)

_MISSING: tuple[CauseId, ...] = ("cuda-library-not-found", "cudnn-sublibrary-not-found")
_OF_A_BUILD: tuple[CauseId, ...] = ("nvcc-too-old", "nvcc-too-new", "nvcc-missing", "nvcc-differs-from-torch")
_OF_GPU_CODE: tuple[CauseId, ...] = ("arch-not-in-wheel", "driver-too-old", "ptx-unsupported-toolchain")
_OF_A_PACKAGE: tuple[CauseId, ...] = (
    "extension-built-for-other-torch",
    "package-lacks-cuda-build",
    "package-needs-other-torch",
    "gpu-unsupported-by-library",
    "driver-too-new-for-package",
    "cuda-python-too-new-for-package",
    "packages-out-of-step",
    "glibc-too-new",
)
_MENDED_BY_VERSIONS = (*_OF_GPU_CODE, *_MISSING, *_OF_A_PACKAGE, "cudnn-arch-dropped", "triton-ptxas-too-old")
_AGAINST_TORCH: tuple[CauseId, ...] = ("extension-built-for-other-torch", "package-needs-other-torch")
_BEING_BUILT = r"failed (?:building wheel for|to build) `?(?!installable)([\w.-]{1,60})"

# These patterns are over a log in lower case and without white space.
_INSTALLED_FILE = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)([\w/\\.-]{0,80})")
_TORCH_LOADING_FOR_OTHERS = re.compile(r"[/\\]+_(?:ops|classes)\.py")
_SONAME = re.compile(r"lib(?:cu|nv|npp|nccl)[a-z_]{0,30}\.so\.\d{1,2}")
_BUILT_FOR = re.compile(r"(?:requirecudnn\d+\.\*andcuda|xla_cuda|jax_cuda|cupy[-_]cuda)(1\d)")
_IGNORABLE_CUDART = "(ignoreabovecudartdlerror)"
_TORCH_PASSING_IT_ON = "mightbeasynchronouslyreported"
_NEAR = 250
_SPEAKS_FOR = {
    "isnotfoundorcannotbeloaded": "ctranslate2",
    "faster_whisper": "ctranslate2",
    "setupfaileddespite": "bitsandbytes",
    "nvvm": "numba",
    "cupy_backends": "cupy",
    "jax_plugins": "jax",
    "jaxlib": "jax",
    "flash_attn_2_cuda": "flash_attn",
}
_LIBRARY_OF = {library.module.partition(".")[0]: library for library in reversed(LIBRARIES)}
_SPELLED = {start.lower(): start for library in nvidia.NVIDIA_LIBRARIES for start in library.files}


def match(text: str, facts: Facts, *, guesses: bool = True) -> list[CauseId]:
    """Returns the ids of the causes that a log shows, the root first. A healthy log has none.

    With `guesses` off, a cause that the text allows but does not point to is left out: no verdict should rest on one.
    """
    found = _scan(text)
    hits = search.ranked(found, log_facts.by_versions(log_facts.complete(facts, found.values)))
    return [hit.cause.id for hit in hits if guesses or not hit.is_guess]


def explain(text: str | Iterable[str], facts: Facts) -> list[Finding]:
    """Returns the causes of `match`, worded with `facts` and with what the log itself tells."""
    return examine(text, facts).findings


def examine(text: str | Iterable[str], told: Facts, host: Facts | None = None) -> Judgement:
    """Judges a log. A large one may come in parts, and is then never held whole.

    The log is taken to be from `host`, unless it names another driver or GPU.
    """
    found = _scan(text)
    stated = log_facts.complete(told, found.values)
    facts = log_facts.on_host(stated, host) if host else stated
    hits = search.ranked(found, log_facts.by_versions(facts))
    problems = [_problem(hit, found, facts) for hit in hits]
    if found.first(messages.ASSERTION):
        problems.append(note(_AFTER_AN_ASSERTION))
    elif found.first(messages.GENERIC) and all(hit.is_guess for hit in hits):
        problems.append(note(_TOO_GENERIC))
    if not hits and _IGNORABLE_CUDART in found.values:
        problems.append(note(_TENSORFLOW_WITHOUT_CUDA))
    if hits and facts.driver != stated.driver:
        problems.append(note(f"this assumes that the log is from this host, with driver {facts.driver}"))
    judged = judge(problems, facts)
    return replace(judged, findings=[_with_solve_command(finding, facts) for finding in judged.findings])


def _with_solve_command(finding: Finding, facts: Facts) -> Finding:
    """Ends the fix with the command that finds other versions, if versions can mend the cause."""
    if finding.id not in _MENDED_BY_VERSIONS:
        return finding
    # Any other name is only a module's, which on the index may be someone else's package.
    is_known = finding.package == "torch" or library_for(finding.package or "")
    wanted = [str(finding.package)] if is_known else ["--from", "."]
    if is_known and finding.id in _AGAINST_TORCH and (release := versions.trim(facts.torch or "", 3)):
        wanted.append(f"torch=={release}")
    host = {"--gpu": facts.gpu if gpus.identify(facts.gpu or "") else facts.capability, "--driver": facts.driver}
    flags = [word for flag, value in host.items() if value for word in (flag, value)]
    command = shlex.join(["validator", "solve", *wanted, *flags])
    return finding.model_copy(update={"fix": f"{finding.fix}. To find versions that work, run `{command}`"})


def _scan(text: str | Iterable[str]) -> Scan:
    questions = log_facts.QUESTIONS | {_BEING_BUILT, _IGNORABLE_CUDART}
    return search.scan([text] if isinstance(text, str) else text, questions)


def _problem(hit: Hit, found: Scan, facts: Facts) -> Problem:
    """Returns the problem that a hit shows, in the sign's own words where it has some."""
    package = _culprit(hit, found, facts)
    values = placeholders(facts, package)
    summary = fill(hit.sign.summary or hit.cause.summary, values)
    if package and package.partition("-")[0] not in summary.lower():
        summary = f"{package}: {summary}"
    problem = Problem(hit.cause.id, _weight(hit), summary, fill(hit.sign.fix, values) or None, package=package)
    if hit.cause.id in _MISSING and not hit.sign.fix and _module_at(hit.place) != "torch":
        problem = _with_missing_library(problem, hit.place, facts)
    return replace(problem, summary=f"possibly: {problem.summary}") if hit.is_guess else problem


def _weight(hit: Hit) -> Weight:
    if hit.cause.blame == "nobody":
        return Weight.HARMLESS
    return Weight.POSSIBLE if hit.is_guess else Weight.BREAKS


def _culprit(hit: Hit, found: Scan, facts: Facts) -> str | None:
    """Returns the distribution at fault, if the cause is one that a package can have and the log names it."""
    cause, module = hit.cause.id, _module_at(hit.place)
    if cause in _OF_A_BUILD:
        # The traceback of a build ends in torch's or setuptools' helpers.
        return _distribution(module) if module in _LIBRARY_OF else found.values.get(_BEING_BUILT)
    if cause in _OF_GPU_CODE:
        is_torchs_warning = hit.sign.claim == "torch-lacks-kernels"
        if cause == "arch-not-in-wheel" and (is_torchs_warning or torch_code(facts) in ("ptx", "none")):
            return "torch"
        if _TORCH_PASSING_IT_ON in hit.place.after:  # The kernel may be torch's, the caller's or an earlier one.
            return None
        return _distribution(module)
    return _distribution(module) if cause in (*_MISSING, *_OF_A_PACKAGE) and module != "torch" else None


def _module_at(place: Place) -> str | None:
    """Returns the library that the error's own words name, else the module of the traceback's last frame."""
    files = [
        file
        for file in _INSTALLED_FILE.finditer(place.before)
        if file[1] != "nvidia" and not (file[1] == "torch" and _TORCH_LOADING_FOR_OTHERS.match(file[2]))
    ]
    own_words = place.before[max(files[-1].end() if files else 0, len(place.before) - _NEAR) :] + place.error
    for word in (*_LIBRARY_OF, *_SPEAKS_FOR):
        if word in own_words and word != "triton":  # Triton's name stands in the errors of all that use it.
            return _SPEAKS_FOR.get(word, word)
    return _SPEAKS_FOR.get(files[-1][1], files[-1][1]) if files else None


def _distribution(module: str | None) -> str | None:
    library = _LIBRARY_OF.get(module or "")
    exact = [name for name in library.distributions if not re.search(r"[*?]", name)] if library else []
    return exact[0] if exact else module and module.replace("_", "-")


def _with_missing_library(problem: Problem, place: Place, facts: Facts) -> Problem:
    """Returns the problem with the library that is missing and the CUDA that it belongs to, if the log tells."""
    soname = _SONAME.search(place.error + place.after[:20])
    missing = re.sub(r"(?<=lib)[a-z]+", lambda start: _SPELLED.get(start[0], start[0]), soname[0]) if soname else None
    built = _BUILT_FOR.search(place.before + place.error + place.after)
    problem = replace(problem, library=missing, cuda=built[1] if built else None)
    needed = remedies.cuda_needed(problem)
    if needed and problem.package == "jax":  # Its GPU code is a distribution of its own.
        problem = replace(problem, package=f"jax-cuda{needed}-plugin")
    name = problem.package or "the program"
    if re.fullmatch(r"libcudnn\w*\.so\.[78]", missing or ""):
        fix = (
            f"move to a release of {name} for cuDNN 9, or put the older cuDNN in a folder of its own on "
            "LD_LIBRARY_PATH; installing it as a wheel would overwrite torch's"
        )
        return replace(problem, summary=f"{name} needs {missing}, of an older cuDNN than the loader finds", fix=fix)
    if not needed:
        return problem
    summary = f"{name} was built for CUDA {needed}, and the loader cannot find {missing or 'its libraries'}"
    return replace(problem, summary=summary, fix=_for_either_cuda(replace(problem, package=name), needed, facts))


def _for_either_cuda(problem: Problem, needed: int, facts: Facts) -> str | None:
    """Returns the fix for a missing library. If the environment's CUDA is not known, it covers both majors."""
    other = 12 if needed != 12 else 11 if facts.cuda_driver.is_too_old_for("12.0") else 13
    runnable = [cuda for cuda in (other, needed) if not facts.cuda_driver.is_too_old_for(f"{cuda}.0")]
    known = facts.torch_cuda or facts.cuda
    fixes = {}
    for cuda in [known] if known else map(str, runnable):
        assumed = replace(facts, torch_cuda=cuda)
        fixes[cuda] = remedies.in_words(remedies.of(problem, assumed), problem, assumed)
    worded = {cuda: fix for cuda, fix in fixes.items() if fix}
    if len(set(fixes.values())) == 1:
        return next(iter(worded.values()), None)
    return "; ".join(f"if your CUDA is {cuda}, {fix}" for cuda, fix in worded.items()) or None
