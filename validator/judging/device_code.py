"""Finds the device code that does not serve a GPU or its driver.

Neither the union nor the intersection of a file's targets is the answer. One stray fatbin can name an architecture
that the rest lacks, and healthy libraries hold kernels for one generation beside their general ones. So the fatbins
are counted, leaving out those that are specialised for another GPU.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from validator.binaries.model import Binary, DeviceCode
from validator.binaries.roles import package_of
from validator.catalog import driver_symbols, gpus, toolkits
from validator.catalog.compatibility import code_for
from validator.judging.facts import Facts
from validator.judging.installation import Installation, cuda_needed, of_package
from validator.judging.problems import Problem, Problems, Weight
from validator.libraries.table import entry_for
from validator.model import Remedy
from validator.util import versions

Answers = Iterable[Sequence[object]]
"""What the driver said of some samples of device code: for each a path, an index into its device code, and a status."""

NO_CODE_FOR_GPU, PTX_TOO_NEW = 209, 222
_HOPPER = 90
_STRAY = 0.1
"""Below this share of a file's fatbins, the ones that serve a GPU are taken for strays."""
_INVALID = {200: "CUDA_ERROR_INVALID_IMAGE", 218: "CUDA_ERROR_INVALID_PTX"}


class Cover(IntEnum):
    """How much of a binary has code for a GPU."""

    NONE = 0
    PART = 1
    WHOLE = 2


@dataclass(frozen=True)
class Fit:
    """How well one binary suits a GPU and its driver."""

    binary: Binary
    cover: Cover
    """How much of it has code for the GPU, as cubins or as PTX."""
    cover_on_driver: Cover
    """The same, without the PTX that the driver cannot compile."""
    native: bool
    runtime_runs: bool
    refusal: str | None = None
    """The error with which the driver refused the commonest kind of its device code as invalid."""

    @property
    def rank(self) -> tuple[int, ...]:
        return self.cover_on_driver if self.runtime_runs else -1, self.cover, self.native


def fit_of(binary: Binary, facts: Facts, answers: Mapping[int, int] | None = None) -> Fit:
    """Returns how well a binary suits the GPU and the driver.

    `answers` has the driver's own word on some kinds of device code. What `facts` leaves open counts as fitting.
    """
    driver = facts.cuda_driver
    runtime_runs = not (driver.is_too_old_for(cuda_needed(binary)) or _lacking_symbol(binary, facts))
    if not (binary.device_code and facts.capability):
        return Fit(binary, Cover.WHOLE, Cover.WHOLE, True, runtime_runs)
    native, served, compiled = [], [], []
    for kind, code in enumerate(binary.device_code):
        route = code_for((*code.cubins, *code.ptx), facts.capability, binary.toolkit)
        answer = (answers or {}).get(kind)
        if answer == NO_CODE_FOR_GPU or (route == "none" and answer not in (0, PTX_TOO_NEW)):
            continue
        served.append(code)
        if route == "cubin" and answer != PTX_TOO_NEW:
            native.append(code)
        too_new = answer == PTX_TOO_NEW or (route == "ptx" and driver.rejects_ptx_version(code.ptx_version or ""))
        if answer == 0 or not too_new:
            compiled.append(code)
    gpu = gpus.sm(facts.capability)
    return Fit(
        binary,
        _cover(binary, served, served, gpu),
        _cover(binary, compiled, served, gpu),
        2 * _count(native) > _count(served),
        runtime_runs,
        _INVALID.get((answers or {}).get(0, 0)),
    )


def _lacking_symbol(binary: Binary, facts: Facts) -> tuple[str, str] | None:
    """Returns a function that the binary imports and the driver lacks, with the CUDA that brought it."""
    newest = driver_symbols.newest(binary.driver_symbols) if binary.driver_symbols else None
    return newest if newest and facts.cuda_driver.is_older_than(newest[1]) else None


def _cover(binary: Binary, usable: list[DeviceCode], served: list[DeviceCode], gpu: int) -> Cover:
    if not usable:
        return Cover.NONE
    if binary.is_nvidias:  # They pick among thousands of specialised fatbins at run time.
        return Cover.WHOLE
    has_own = any(len(generations(code)) == 1 and not code.ptx for code in served)

    def is_for_another_gpu(code: DeviceCode) -> bool:
        alone = len(generations(code)) == 1 and not code.ptx
        if not code.cubins and oldest_target(code) > gpu and entry_for(package_of(binary)):
            return True  # A known library has such PTX for a later GPU's instructions, beside its general kernels.
        return is_specialised(code) or (alone and (has_own or oldest_target(code) > gpu))

    share = _count(usable) / _count([c for c in binary.device_code if c in served or not is_for_another_gpu(c)])
    if share > 0.5:
        return Cover.WHOLE
    return Cover.PART if share >= _STRAY else Cover.NONE


def _count(kinds: list[DeviceCode]) -> int:
    return sum(code.count for code in kinds)


def _numbers(code: DeviceCode) -> list[int]:
    return [int(re.sub(r"\D", "", target)) for target in (*code.cubins, *code.ptx)]


def generations(code: DeviceCode) -> set[int]:
    return {number // 10 for number in _numbers(code)}


def oldest_target(code: DeviceCode) -> int:
    return min(_numbers(code), default=0)


def is_specialised(code: DeviceCode) -> bool:
    """Tells whether the code has only `a` and `f` targets, and so uses instructions that other GPUs lack."""
    return all(target[-1] in "af" for target in (*code.cubins, *code.ptx))


def _general_code(binary: Binary) -> list[DeviceCode]:
    return [code for code in binary.device_code if not is_specialised(code)]


def best_fits(installation: Installation, facts: Facts, answers: Answers = ()) -> list[Fit]:
    """Returns the fit of the best variant of each binary that decides where this can run."""
    said: dict[object, dict[int, int]] = {}
    for path, kind, status in answers:
        said.setdefault(path, {})[int(str(kind))] = int(str(status))
    return [
        max((fit_of(binary, facts, said.get(binary.path)) for binary in variants), key=lambda fit: fit.rank)
        for variants in installation.deciding
    ]


def served_by_ptx(installation: Installation, facts: Facts) -> list[Binary]:
    """Returns the main binaries that have only PTX for the GPU. NVIDIA's count only where there is no other code."""
    fits = [fit for fit in best_fits(installation, facts) if fit.binary.device_code]
    own = [fit for fit in fits if fit.binary.role == "main" and not fit.binary.is_nvidias]
    return [fit.binary for fit in own or fits if fit.cover != Cover.NONE and not fit.native]


def problems(installation: Installation, facts: Facts, answers: Answers = ()) -> Problems:
    """Yields a problem for each deciding binary that the GPU or its driver cannot run in full."""
    yield from _unsupported(installation, facts)
    for fit in best_fits(installation, facts, answers):
        binary = fit.binary
        if not fit.runtime_runs:
            yield _old_driver(binary, installation, facts)
        if fit.cover < Cover.WHOLE:
            yield from _no_code(fit, installation, facts)
        elif fit.runtime_runs and fit.cover_on_driver < Cover.WHOLE:
            yield _new_ptx(fit, installation, facts)
        elif fit.runtime_runs and fit.refusal:
            yield installation.problem(binary, "binary-damaged", f"has device code that gives {fit.refusal}")
        elif fit.runtime_runs and not (fit.native or binary.is_nvidias):
            yield from _old_ptx(binary, installation, facts)


def _unsupported(installation: Installation, facts: Facts) -> Problems:
    """Yields a problem for each known library that does not support this GPU, or has a trap for it."""
    if not facts.sm:
        return
    for package, library in installation.known_libraries:
        if facts.sm not in library.gpus:
            too_old = facts.sm < library.gpus.start
            needs = f"needs sm_{library.gpus.start} or later" if too_old else "is only for earlier GPUs"
            weight = Weight.BREAKS if installation.is_indispensable(package.name) else Weight.NOTE
            says = f"is unsupported on {facts.the_gpu}: {library.name} {needs}"
            yield of_package(package, "gpu-unsupported-by-library", weight, says)
        for trap in library.traps:
            first, mended = trap.releases
            if facts.sm in trap.gpus and first <= versions.parts(package.version) < mended:
                later = f"{package.name}>={'.'.join(map(str, mended))}"
                pin = Remedy(action="pin", names=(package.name,), values=(later,), made_for=f"sm_{facts.sm}")
                problem = of_package(package, "arch-not-in-wheel", Weight.LIMITS, f"{trap.says} on {facts.the_gpu}")
                yield replace(problem, remedies=(pin,))


def _weight(cover: Cover) -> Weight:
    return Weight.BREAKS if cover == Cover.NONE else Weight.LIMITS


def _old_driver(binary: Binary, installation: Installation, facts: Facts) -> Problem:
    lacking = _lacking_symbol(binary, facts)
    if lacking and not facts.cuda_driver.is_too_old_for(cuda_needed(binary)):
        symbol, cuda = lacking
        says = f"imports {symbol}, which came with CUDA {cuda} and which {facts.the_driver} lacks"
        # Python binds all of a library's symbols as it loads it. A program binds each when it is first called.
        weight = Weight.LIMITS if binary.program else Weight.BREAKS
        return installation.problem(binary, "driver-too-old", says, weight=weight, cuda=cuda)
    summary = (
        f"{installation.culprit(binary)} was built for CUDA {cuda_needed(binary)}, "
        f"and {facts.the_driver} supports CUDA up to {facts.driver_cuda}"
    )
    return installation.problem(binary, "driver-too-old", "", summary=summary)


def _is_for_some_gpus_only(binary: Binary, installation: Installation) -> bool:
    """Tells whether a package's binary is meant for the newest GPUs alone, and was not merely built for too few.

    Kernels for Hopper and later are often published as a package of their own, which an application then requires.
    """
    if binary.is_nvidias or not _general_code(binary):
        return not binary.is_nvidias
    found = installation.distribution_of(binary)
    is_a_requirement = found and found.published and found.name not in installation.top_level
    return bool(is_a_requirement and not binary.is_torchs and min(map(oldest_target, binary.device_code)) >= _HOPPER)


def _general_libraries_of(binary: Binary, installation: Installation) -> list[Binary]:
    """Returns the libraries with general kernels that a binary links, other than torch's and the toolkit's."""
    linked = (other for other in installation.inventory.binaries if (other.soname or other.name) in binary.needed)
    return [other for other in linked if _general_code(other) and not (other.is_nvidias or other.is_torchs)]


def _no_code(fit: Fit, installation: Installation, facts: Facts) -> Problems:
    binary, weight = fit.binary, _weight(fit.cover)
    if binary.owner and _is_for_some_gpus_only(binary, installation):
        # A package that has other code too picks among it.
        beside = [b for b in installation.inventory.binaries_of(binary.owner) if b.role == "main" and b.device_code]
        if any(map(_general_code, beside)) and entry_for(package_of(binary)):
            return
        is_minor = any(other.size > binary.size for other in (*beside, *_general_libraries_of(binary, installation)))
        if is_minor or not installation.is_indispensable(binary.owner):
            weight = Weight.LIMITS
    if fit.cover == Cover.PART:
        says = f"lacks code for {facts.the_gpu} in half or more of its kernels"
    else:
        named = _general_code(binary)[:1] or binary.device_code
        targets = " ".join(dict.fromkeys(target for code in named for target in (*code.cubins, *code.ptx)))
        says = f"has no code for {facts.the_gpu}" + (f", only for {targets}" if targets else "")
    is_cudnn = binary.name.startswith("libcudnn") and facts.sm < 75
    yield installation.problem(binary, "cudnn-arch-dropped" if is_cudnn else "arch-not-in-wheel", says, weight=weight)


def _new_ptx(fit: Fit, installation: Installation, facts: Facts) -> Problem:
    binary, weight = fit.binary, _weight(fit.cover_on_driver)
    version = max((code.ptx_version or "" for code in binary.device_code), key=versions.parts)
    cuda = toolkits.writing_ptx(version)
    says = (
        f"has only PTX for {facts.the_gpu}, "
        f"and its PTX {version}{f' (CUDA {cuda})' if cuda else ''} is newer than {facts.the_driver} can compile"
    )
    return installation.problem(binary, "ptx-unsupported-toolchain", says, weight=weight, cuda=cuda)


def _old_ptx(binary: Binary, installation: Installation, facts: Facts) -> Problems:
    """Yields a problem if the GPU gets only PTX, from a toolkit that was released before it.

    The driver compiles such PTX, but the library's choice of kernels, and whatever it links statically, often fail.
    """
    version = max((code.ptx_version or "" for code in binary.device_code), key=versions.parts)
    first = toolkits.first_for(facts.sm)
    if version and first and versions.parts(version) < versions.parts(first.ptx):
        says = f"has only PTX for {facts.the_gpu}, from a toolkit older than that GPU, and such code often fails there"
        yield installation.problem(binary, "ptx-only-from-older-toolkit", says, weight=Weight.LIMITS)
