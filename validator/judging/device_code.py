"""Finds the device code that does not serve a GPU or its driver.

Neither the union nor the intersection of a file's targets is the answer. One stray fatbin can name an architecture
that the rest lacks, and healthy libraries hold kernels for one generation beside their general ones. So the fatbins
are counted, leaving out those that are specialised for another GPU.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from validator.binaries import roles
from validator.binaries.model import Binary, DeviceCode, Inventory
from validator.catalog import gpus, toolkits
from validator.catalog.compatibility import code_for, toolkit_lacks_gpu
from validator.causes import CauseId
from validator.judging.causes import placeholders
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight, culprit, culprit_and_file, package_of
from validator.util import versions

NO_CODE_FOR_GPU, PTX_TOO_NEW = 209, 222
_STRAY = 0.1
"""Below this share of a file's fatbins, the ones that serve a GPU are taken for strays."""
_NAMED_FOR_ITS_CUDA = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)(?:[-.][0-9a-f]{8})?\.so\.(\d+)")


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

    @property
    def rank(self) -> tuple[int, ...]:
        return self.cover_on_driver if self.runtime_runs else -1, self.cover, self.native


def fit_of(binary: Binary, facts: Facts, answers: Mapping[int, int] | None = None) -> Fit:
    """Returns how well a binary suits the GPU and the driver.

    `answers` has the driver's own word on some kinds of device code. What `facts` leaves open counts as fitting.
    """
    driver = facts.cuda_driver
    runtime_runs = not driver.is_too_old_for(cuda_needed(binary))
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
    )


def _cover(binary: Binary, usable: list[DeviceCode], served: list[DeviceCode], gpu: int) -> Cover:
    if not usable:
        return Cover.NONE
    if binary.is_nvidias:  # They pick among thousands of specialised fatbins at run time.
        return Cover.WHOLE
    has_own = any(len(generations(code)) == 1 and not code.ptx for code in served)

    def is_for_another_gpu(code: DeviceCode) -> bool:
        alone = len(generations(code)) == 1 and not code.ptx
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


def cuda_linked(binary: Binary) -> str | None:
    """Returns the major version of the CUDA libraries that it links, or is one of."""
    found = (_NAMED_FOR_ITS_CUDA.match(name) for name in (binary.soname or "", *binary.needed))
    return max((match[1] for match in found if match), key=int, default=None)


def cuda_needed(binary: Binary) -> str | None:
    """Returns the CUDA whose runtime a binary needs.

    With the runtime linked statically, its cubins or its PTX tell.
    """
    ptx = [code.ptx_version for code in binary.device_code if code.ptx_version]
    compiler = binary.toolkit or (toolkits.writing_ptx(max(ptx, key=versions.parts)) if ptx else None)
    return max(filter(None, [cuda_linked(binary), compiler]), key=versions.parts, default=None)


Answers = Iterable[Sequence[object]]
"""What the driver said of a sample: a path, an index into its device code, and a status."""

_INVALID = {200: "CUDA_ERROR_INVALID_IMAGE", 218: "CUDA_ERROR_INVALID_PTX"}
_SPEAKS_FOR_ITS_LIBRARY = re.compile(r"lib(cudart|cublas|cudnn_ops(_infer)?)\.so")
"""Other NVIDIA libraries keep device code outside .nv_fatbin, as cuFFT does, or serve only some GPUs by design."""


def subjects(inventory: Inventory) -> list[list[Binary]]:
    """Returns the binaries that decide where this can run.

    Within each list, one that fits is enough.
    """
    loadable = [binary for binary in inventory.binaries if binary.role != "optional" and not binary.damage]
    own = [b for b in loadable if not b.is_nvidias and (b.device_code or cuda_linked(b))]
    nvidias = [binary for binary in loadable if binary.is_nvidias]
    telling = [binary for binary in nvidias if _SPEAKS_FOR_ITS_LIBRARY.match(binary.name)]
    if own:
        in_use = {binary.name.partition(".")[0] for binary in nvidias if binary.role == "main"}
        telling = [b for b in telling if re.split(r"[._]", b.name)[0] in in_use]
    elif not telling:
        telling = [binary for binary in nvidias if binary.device_code]
    families = roles.grouped(own, lambda binary: (roles.package_key(binary), roles.variant_key(binary)))
    return families + roles.grouped(telling, lambda binary: binary.name.partition(".")[0])


def best_fits(inventory: Inventory, facts: Facts, answers: Answers = ()) -> list[Fit]:
    """Returns the fit of the best variant of each binary that decides where this can run."""
    said = _by_file(answers)
    return [
        max((fit_of(binary, facts, said.get(binary.path)) for binary in variants), key=lambda fit: fit.rank)
        for variants in subjects(inventory)
    ]


def _by_file(answers: Answers) -> dict[str, dict[int, int]]:
    said: dict[str, dict[int, int]] = {}
    for path, kind, status in answers:
        said.setdefault(str(path), {})[int(str(kind))] = int(str(status))
    return said


def is_main(binary: Binary) -> bool:
    return binary.role == "main" or binary.is_nvidias


def gaps(inventory: Inventory, facts: Facts, answers: Answers = ()) -> Iterator[Problem]:
    """Yields a problem for each deciding binary that the GPU or its driver cannot run in full."""
    answers = list(answers)
    said = _by_file(answers)
    for fit in best_fits(inventory, facts, answers):
        if not fit.runtime_runs:
            yield _runtime(fit.binary, inventory, facts)
        if fit.cover < Cover.WHOLE:
            yield from _no_code(fit, inventory, facts)
        elif fit.runtime_runs and fit.cover_on_driver < Cover.WHOLE:
            yield _ptx(fit, inventory, facts)
        elif fit.runtime_runs:
            status = said.get(fit.binary.path, {}).get(0)
            if status in _INVALID:
                summary = f"the driver rejects the device code of {culprit_and_file(fit.binary, inventory)}"
                yield _problem("binary-damaged", fit.binary, Cover.NONE, f"{summary} with {_INVALID[status]}", None)


def _problem(cause: CauseId, binary: Binary, cover: Cover, summary: str, fix: str | None) -> Problem:
    weight = Weight.BREAKS if is_main(binary) and cover == Cover.NONE else Weight.LIMITS
    return Problem(cause, weight, summary, fix, binary, package_of(binary))


def _runtime(binary: Binary, inventory: Inventory, facts: Facts) -> Problem:
    cuda = str(cuda_needed(binary))
    words = placeholders(replace(facts, cuda=cuda, torch_cuda=None))
    summary = (
        f"{culprit(binary, inventory)} was built for CUDA {cuda}, "
        f"and {words['the_driver']} supports CUDA up to {facts.driver_cuda}"
    )
    older = f"use a build for CUDA {words['driver_major']}, or " if "driver_major" in words else ""
    return _problem("driver-too-old", binary, Cover.NONE, summary, older + words["update_for_runtime"])


def _no_code(fit: Fit, inventory: Inventory, facts: Facts) -> Iterator[Problem]:
    binary, words, gpu = fit.binary, placeholders(facts), gpus.sm(str(facts.capability))
    if not is_main(binary) and all(map(is_specialised, binary.device_code)):
        return
    usual = binary.device_code[0]
    if fit.cover == Cover.PART:
        summary = (
            f"half or more of the kernels in {culprit_and_file(binary, inventory)} lack code for {words['the_gpu']}"
        )
    else:
        general = next((code for code in binary.device_code if not is_specialised(code)), usual)
        targets = " ".join((*general.cubins, *general.ptx))
        summary = f"{culprit_and_file(binary, inventory)} has no code for {words['the_gpu']}"
        if targets:
            summary += f", only for {targets}"
    is_cudnn = binary.name.startswith("libcudnn") and gpu < 75
    problem = _problem("cudnn-arch-dropped" if is_cudnn else "arch-not-in-wheel", binary, fit.cover, summary, None)
    if not (binary.is_torchs or binary.is_nvidias):
        how = f"TORCH_CUDA_ARCH_LIST={facts.capability}" if binary.links_torch else f"nvcc -arch=sm_{gpu}"
        fix = f"use a build that has code for sm_{gpu}, or compile it with {how}"
        if toolkit_lacks_gpu(binary.toolkit, facts.capability) and "gpu_toolkits" in words:
            fix += f" and CUDA {words['gpu_toolkits']}"
        problem = replace(problem, fix=fix)
    yield problem


def _ptx(fit: Fit, inventory: Inventory, facts: Facts) -> Problem:
    binary = fit.binary
    version = max((code.ptx_version or "" for code in binary.device_code), key=versions.parts)
    cuda = toolkits.writing_ptx(version)
    words = placeholders(replace(facts, cuda=cuda))
    summary = (
        f"{culprit_and_file(binary, inventory)} has only PTX for {words['the_gpu']}, "
        f"and its PTX {version}{f' (CUDA {cuda})' if cuda else ''} is newer than {words['the_driver']} can compile"
    )
    older = f", build it with CUDA {words['driver_toolkit']} or older" if "driver_toolkit" in words else ""
    fix = f"add native code with -arch={words['sm']}{older}, or {words['update_for_toolkit']}"
    return _problem("ptx-unsupported-toolchain", binary, fit.cover_on_driver, summary, fix)
