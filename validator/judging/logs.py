"""Finds the causes that a log shows, and the package behind each."""

import re
from collections.abc import Iterable

from validator.causes import CauseId, fill, search
from validator.causes.search import Hit, Place
from validator.judging import fixes, log_facts
from validator.judging.causes import describe, major, placeholders
from validator.judging.facts import Facts
from validator.libraries.table import LIBRARIES, Library
from validator.model import Finding

# All of these patterns are over a log in lower case and without white space.
_INSTALLED_FILE = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)([\w/\\.-]{0,80})")
_TORCH_LOADING_FOR_OTHERS = re.compile(r"[/\\]+_(?:ops|classes)\.py")
_SPEAKS_FOR = {"isnotfoundorcannotbeloaded": "ctranslate2", "faster_whisper": "ctranslate2", "nvvm": "numba"}
_SONAME = re.compile(r"lib(?:cu|nv|npp|nccl)[a-z_]{0,30}\.so\.\d{1,2}")
_CASED = {"cublaslt": "cublasLt", "nvjitlink": "nvJitLink"}
_BUILT_FOR = re.compile(r"requirecudnn\d+\.\*andcuda(1\d)|xla_cuda(1\d)|jax_cuda(1\d)|cupy[-_]cuda(1\d)x")
_MISSING: tuple[CauseId, ...] = ("cuda-library-not-found", "cudnn-sublibrary-not-found")
_OF_A_PACKAGE: tuple[CauseId, ...] = (*_MISSING, "extension-built-for-other-torch", "package-lacks-cuda-build")
_NEAR = 250


def reworded(finding: Finding, cause: CauseId, place: Place, facts: Facts) -> Finding:
    """Returns the finding, reworded for the package at fault if the text around the error tells more."""
    if cause not in _OF_A_PACKAGE:
        return finding
    module = _module_at(place)
    if module == "torch":
        return finding
    library = next((entry for entry in LIBRARIES if module and module.startswith(_top(entry))), None)
    broken = _broken(module, library, place)
    if cause in _MISSING:
        changes = _for_a_missing_library(broken, library, facts)
    else:
        unnamed = module and module not in finding.summary.lower()
        changes = {"summary": f"{broken.package}: {finding.summary}"} if unnamed else {}
        fix = fixes.fix_for(cause, broken, facts) if library and facts.torch else None
        if fix:
            changes["fix"] = fix
    if library:
        changes["package"] = broken.package
    return finding.model_copy(update=changes)


def _top(library: Library) -> str:
    return library.module.partition(".")[0]


def _module_at(place: Place) -> str | None:
    """Returns the library that the error's own words name, else the module of the traceback's last frame."""
    files = [
        file
        for file in _INSTALLED_FILE.finditer(place.before)
        if file[1] != "nvidia" and not (file[1] == "torch" and _TORCH_LOADING_FOR_OTHERS.match(file[2]))
    ]
    own_words = place.before[max(files[-1].end() if files else 0, len(place.before) - _NEAR) :] + place.error
    names = {_top(library): _top(library) for library in LIBRARIES if _top(library) != "triton"} | _SPEAKS_FOR
    if named := next((module for word, module in names.items() if word in own_words), None):
        return named
    return _SPEAKS_FOR.get(files[-1][1], files[-1][1]) if files else None


def _broken(module: str | None, library: Library | None, place: Place) -> fixes.Broken:
    soname = _SONAME.search(place.error + place.after[:20])
    missing = re.sub("|".join(_CASED), lambda part: _CASED[part[0]], soname[0]) if soname else None
    built = _BUILT_FOR.search(place.before + place.error + place.after)
    name = module or "the program"
    if library:
        name = next((known for known in library.distributions if not re.search(r"[*?]", known)), _top(library))
    return fixes.Broken(name, built_for=next(filter(None, built.groups())) if built else None, missing=missing)


def _for_a_missing_library(broken: fixes.Broken, library: Library | None, facts: Facts) -> dict[str, str]:
    """Returns the summary and the fix for a missing CUDA library, or nothing if its CUDA is not known."""
    if re.fullmatch(r"libcudnn\w*\.so\.[78]", broken.missing or ""):
        newer = library.for_cuda.get(12) if library else None
        return {
            "summary": f"{broken.package} needs {broken.missing}, of an older cuDNN than the loader finds",
            "fix": f"move to a release for cuDNN 9{f' ({newer})' if newer else ''}, or put the older cuDNN in a folder "
            "of its own on LD_LIBRARY_PATH; installing it as a wheel would overwrite torch's",
        }
    needed, present = broken.cuda, major(facts.torch_cuda or facts.cuda)
    if not needed:
        return {}
    lacks = f"needs {broken.missing}, which the loader" if broken.missing else "needs libraries that the loader"
    summary = f"{broken.package} was built for CUDA {needed} and {lacks} cannot find"
    if needed != 12:
        other = 12
    elif facts.cuda_driver.is_too_old_for("12.0"):
        other = 11
    else:
        other = 13
    if present and present != needed:
        return {"summary": summary, "fix": _for_cuda(broken, library, present, facts)}
    if facts.cuda_driver.is_too_old_for(f"{needed}.0"):
        instead = _for_cuda(broken, library, other, facts)
        return {"summary": summary, "fix": f"{instead}, because this driver cannot run CUDA {needed}"}
    within = f"{_make_it_visible(broken)}; if it is not installed, {_add(broken)}"
    if present or facts.cuda_driver.is_too_old_for(f"{other}.0"):
        return {"summary": summary, "fix": within}
    instead = _for_cuda(broken, library, other, facts)
    return {"summary": summary, "fix": f"if your CUDA is {other}, {instead}. If it is {needed}, {within}"}


def _for_cuda(broken: fixes.Broken, library: Library | None, cuda: int, facts: Facts) -> str:
    if library and library.for_torch:
        exact = facts.torch and fixes.fix_for("extension-built-for-other-torch", broken, facts)
        return exact or f"install the release of {broken.package} that goes with your torch, from torch's own index"
    if library and cuda in library.for_cuda:
        return f"replace it with {fixes.quoted(library.for_cuda[cuda].split())}"
    wheel = fixes.wheel_with(broken)
    if library and library.for_cuda and wheel and cuda > max(library.for_cuda):
        return f"add '{wheel}', and then {_make_it_visible(broken)}"
    return f"install a build of {broken.package} for CUDA {cuda}"


def _make_it_visible(broken: fixes.Broken) -> str:
    return f"import torch before {broken.package}, or put the library's folder on LD_LIBRARY_PATH"


def _add(broken: fixes.Broken) -> str:
    wheel = fixes.wheel_with(broken)
    return f"add '{wheel}'" if wheel else f"add NVIDIA's wheel of it for CUDA {broken.cuda}"


def match(text: str, facts: Facts, *, guesses: bool = True) -> list[CauseId]:
    """Returns the ids of the causes that a log shows, the root first. A healthy log has none.

    With `guesses` off, a cause that the text allows but does not point to is left out: no verdict should rest on one.
    """
    hits, _ = _read([text], facts)
    return [hit.cause.id for hit in hits if guesses or not hit.is_guess]


def explain(text: str | Iterable[str], facts: Facts) -> list[Finding]:
    """Returns the causes of `match`, worded with `facts` and with what the log itself tells.

    Guesses say that they are guesses.

    A large log may come in parts, and is then never held whole.
    """
    hits, facts = _read([text] if isinstance(text, str) else text, facts)
    findings = []
    for hit in hits:
        summary, fix = (fill(words, placeholders(facts)) for words in (hit.sign.summary, hit.sign.fix))
        finding = reworded(describe(hit.cause.id, facts, summary, fix), hit.cause.id, hit.place, facts)
        if hit.is_guess:
            finding.summary = f"possibly: {finding.summary}"
        findings.append(finding)
    return findings


def _read(parts: Iterable[str], facts: Facts) -> tuple[list[Hit], Facts]:
    """Returns the ranked hits of a log, and the facts with those that it adds."""
    found = search.scan(parts, log_facts.QUESTIONS)
    facts = log_facts.complete(facts, found.values)
    return search.ranked(found, log_facts.by_versions(facts)), facts
