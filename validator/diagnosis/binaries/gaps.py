"""Device code that does not fit the GPU or the driver."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from validator import versions
from validator.catalog import architectures, toolkits
from validator.catalog.compatibility import toolkit_lacks_gpu
from validator.cause_ids import CauseId
from validator.diagnosis.binaries import fit as fitting
from validator.diagnosis.binaries.fit import Cover, Fit
from validator.diagnosis.causes.wording import placeholders
from validator.diagnosis.facts import Facts
from validator.diagnosis.problems import Problem, Weight, culprit, culprit_and_file, package_of
from validator.probe.binaries import roles
from validator.probe.binaries.model import Binary, Inventory

Answers = Iterable[Sequence[object]]
"""What the driver said of a sample: a path, an index into its device code, and a status."""

_INVALID = {200: "CUDA_ERROR_INVALID_IMAGE", 218: "CUDA_ERROR_INVALID_PTX"}
_SPEAKS_FOR_ITS_LIBRARY = re.compile(r"lib(cudart|cublas|cudnn_ops(_infer)?)\.so")
"""Other NVIDIA libraries keep device code outside .nv_fatbin, as cuFFT does, or serve only some GPUs by design."""


def subjects(inventory: Inventory) -> list[list[Binary]]:
    """The binaries that decide where this can run. Within each list, one that fits is enough."""
    loadable = [binary for binary in inventory.binaries if binary.role != "optional" and not binary.damage]
    own = [b for b in loadable if not b.is_nvidias and (b.device_code or fitting.cuda_linked(b))]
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
    said = _by_file(answers)
    return [
        max((fitting.fit(binary, facts, said.get(binary.path)) for binary in variants), key=lambda fit: fit.rank)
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
    answers = list(answers)
    said = _by_file(answers)
    for fit in best_fits(inventory, facts, answers):
        if not fit.runtime_runs:
            yield _runtime(fit.binary, inventory, facts)
        if fit.cover < Cover.WHOLE:
            yield from _no_code(fit, inventory, facts)
        elif fit.runtime_runs and fit.cover_on_driver < Cover.WHOLE:
            yield _ptx(fit, inventory, facts)
        elif fit.runtime_runs and (status := said.get(fit.binary.path, {}).get(0)) in _INVALID:
            summary = f"the driver rejects the device code of {culprit_and_file(fit.binary, inventory)}"
            yield _problem("binary-damaged", fit.binary, Cover.NONE, f"{summary} with {_INVALID[status]}", None)


def _problem(cause: CauseId, binary: Binary, cover: Cover, summary: str, fix: str | None) -> Problem:
    weight = Weight.BREAKS if is_main(binary) and cover == Cover.NONE else Weight.LIMITS
    return Problem(cause, weight, summary, fix, binary, package_of(binary))


def _runtime(binary: Binary, inventory: Inventory, facts: Facts) -> Problem:
    cuda = str(fitting.cuda_needed(binary))
    words = placeholders(replace(facts, cuda=cuda, torch_cuda=None))
    summary = (
        f"{culprit(binary, inventory)} was built for CUDA {cuda}, "
        f"and {words['the_driver']} supports CUDA up to {facts.driver_cuda}"
    )
    older = f"use a build for CUDA {words['driver_major']}, or " if "driver_major" in words else ""
    return _problem("driver-too-old", binary, Cover.NONE, summary, older + words["update_for_runtime"])


def _no_code(fit: Fit, inventory: Inventory, facts: Facts) -> Iterator[Problem]:
    binary, words, gpu = fit.binary, placeholders(facts), architectures.sm(str(facts.capability))
    if not is_main(binary) and all(map(fitting.is_specialised, binary.device_code)):
        return
    usual = binary.device_code[0]
    if fit.cover == Cover.PART:
        summary = (
            f"half or more of the kernels in {culprit_and_file(binary, inventory)} lack code for {words['the_gpu']}"
        )
    else:
        general = next((code for code in binary.device_code if not fitting.is_specialised(code)), usual)
        targets = " ".join((*general.cubins, *general.ptx))
        summary = f"{culprit_and_file(binary, inventory)} has no code for {words['the_gpu']}"
        summary += f", only for {targets}" if targets else ""
    is_cudnn = binary.name.startswith("libcudnn") and gpu < 75
    problem = _problem("cudnn-arch-dropped" if is_cudnn else "arch-not-in-wheel", binary, fit.cover, summary, None)
    if not (binary.is_torchs or binary.is_nvidias):
        how = f"TORCH_CUDA_ARCH_LIST={facts.capability}" if binary.links_torch else f"nvcc -arch=sm_{gpu}"
        needs = (
            f" and CUDA {words['gpu_toolkits']}"
            if toolkit_lacks_gpu(binary.toolkit, facts.capability) and "gpu_toolkits" in words
            else ""
        )
        problem = replace(problem, fix=f"use a build that has code for sm_{gpu}, or compile it with {how}{needs}")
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
