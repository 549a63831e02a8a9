"""The fix for a broken package: the release to pin or the wheels to add, within what the host's driver can run."""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from validator.catalog import wheels
from validator.causes import CauseId
from validator.judging.facts import Facts
from validator.libraries.table import Library, library_for
from validator.util import versions

_WHEEL_OF = {
    "cudart": "cuda-runtime",
    "cublas": "cublas",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "cufile": "cufile",
    "cupti": "cuda-cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse.": "cusparse",
    "nccl": "nccl",
    "npp": "npp",
    "nvJitLink": "nvjitlink",
    "nvjpeg": "nvjpeg",
    "nvrtc": "cuda-nvrtc",
}
"""By the start of a library's name, the part of its wheel's name between `nvidia-` and `-cu12`."""
_ONE_FOLDER_FOR_ALL_CUDAS = ("cudnn", "nccl")
"""The builds of these for different CUDAs install to the same paths, so a second one would overwrite torch's."""
_NUMBERED_AS_CUDA = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti|npp\w+|nvjpeg)\.so\.(\d+)")


@dataclass(frozen=True)
class Broken:
    """A package that does not work, with what is known of the reason."""

    package: str
    version: str | None = None
    built_for: str | None = None
    """The CUDA that it was built for."""
    missing: str | None = None
    """The library that it cannot open."""
    missing_is_at: str | None = None

    @property
    def cuda(self) -> int | None:
        """Returns the major version of the CUDA that it needs."""
        found = _NUMBERED_AS_CUDA.match(self.missing or "") or re.search(r"cu(?:da)?(1\d)", self.package)
        return int(found[1]) if found else _major(self.built_for)


def fix_for(cause: CauseId, broken: Broken, facts: Facts) -> str | None:
    """Returns the fix for a broken package, or None where nothing better is known than the cause's usual fix."""
    library = library_for(broken.package)
    match cause:
        case "cuda-library-not-found":
            return _for_a_missing_library(broken, library, facts)
        case "extension-built-for-other-torch":
            return _release_for_torch(broken, library, facts) or _rebuild(broken, facts)
        case "package-lacks-cuda-build":
            return _release_for_cuda(broken, library, _usable_cuda(facts)) or _same_build_as_torch(broken, facts)
        case "driver-too-old":
            for_the_driver = _release_for_cuda(broken, library, _major(facts.cuda_driver.cuda))
            return for_the_driver or _release_for_torch(broken, library, facts)
    return None


def release_for_driver(package: str, facts: Facts) -> str | None:
    """Returns the advice to install the package's release for the driver's CUDA, if one is known."""
    return _release_for_cuda(Broken(package), library_for(package), _major(facts.cuda_driver.cuda))


def _major(cuda: str | None) -> int | None:
    return next(iter(versions.parts(cuda or "")), None)


def _usable_cuda(facts: Facts, otherwise: int | None = None) -> int | None:
    """Returns the major version that packages should be built for: torch's, unless the driver cannot run that."""
    wanted = _major(facts.torch_cuda) or otherwise
    return _major(facts.cuda_driver.cuda) if wanted and facts.cuda_driver.is_too_old_for(f"{wanted}.0") else wanted


def _for_a_missing_library(broken: Broken, library: Library | None, facts: Facts) -> str | None:
    usable, needed = _usable_cuda(facts, broken.cuda), broken.cuda
    if release := _release_for_torch(broken, library, facts) or _release_for_cuda(broken, library, usable):
        return release
    if broken.missing_is_at:
        return f"add {broken.missing_is_at} to LD_LIBRARY_PATH"
    if not (usable and needed):
        return None
    if needed > usable:
        instead = f"install a build of {broken.package} for CUDA {usable}"
        possible = facts.torch_cuda and not facts.cuda_driver.is_too_old_for(f"{needed}.0")
        return f"{instead}, or move to a torch for CUDA {needed}" if possible else instead
    return _wheels_to_add(broken, library, needed, facts)


def wheel_with(broken: Broken) -> str | None:
    """Returns the wheel that has the missing library, unless installing it could overwrite one of torch's."""
    part = _wheel_part(broken)
    if part and broken.cuda and part not in _ONE_FOLDER_FOR_ALL_CUDAS:
        return wheels.nvidia_package(part, broken.cuda)
    return None


def _wheel_part(broken: Broken) -> str | None:
    return next((part for start, part in _WHEEL_OF.items() if (broken.missing or "").startswith(f"lib{start}")), None)


def _wheels_to_add(broken: Broken, library: Library | None, cuda: int, facts: Facts) -> str | None:
    part = _wheel_part(broken)
    if not part:
        return None
    if facts.torch_cuda and part in _ONE_FOLDER_FOR_ALL_CUDAS:
        return (
            f"install a build of {broken.package} for the version of that library that torch uses, or give it an "
            "environment of its own, because a second wheel of it would overwrite torch's"
        )
    torch_has_the_rest = cuda == _major(facts.torch_cuda)
    parts = dict.fromkeys([part, *(library.cuda_libraries if library and not torch_has_the_rest else ())])
    safe = [name for name in parts if not (facts.torch_cuda and name in _ONE_FOLDER_FOR_ALL_CUDAS)]
    add = f"add {quoted([wheels.nvidia_package(name, cuda) for name in safe])}"
    on_path = f"put {'their lib folders' if len(safe) > 1 else 'its lib folder'} on LD_LIBRARY_PATH"
    if not facts.torch_cuda:
        return f"{add}, and {on_path}"
    warning = f". Do not add a cuDNN for CUDA {cuda}, which would overwrite torch's" if len(safe) < len(parts) else ""
    return f"{add}, and then import torch before {broken.package} or {on_path}{warning}"


def _release_for_cuda(broken: Broken, library: Library | None, cuda: int | None) -> str | None:
    requirements = library.for_cuda.get(cuda, "").split() if library and cuda else []
    if not requirements or _is_installed(requirements[0], broken):
        return None
    return f"replace {broken.package} with {quoted(requirements)}, for CUDA {cuda}"


def _release_for_torch(broken: Broken, library: Library | None, facts: Facts) -> str | None:
    release = versions.parts(facts.torch or "")[:3]
    requirement = library.for_torch(release) if library and library.for_torch and len(release) == 3 else None
    if not requirement:
        return None
    build = _build_off_pypi(facts)
    if _is_installed(requirement, broken):
        return _same_build_as_torch(broken, facts) if build else None
    source = f", from PyTorch's {build} index" if build else ""
    return f"replace {broken.package} with '{requirement}'{source}, for torch {facts.torch}"


def _build_off_pypi(facts: Facts) -> str | None:
    """Returns torch's build, if it is of another CUDA major than the builds of its companions on PyPI."""
    usual = wheels.pypi_torch(versions.trim(facts.torch or "", 3), facts.arch or "x86_64")
    if not facts.torch_cuda or (usual and _major(versions.cuda_of(usual.build)) == _major(facts.torch_cuda)):
        return None
    return versions.build_of(facts.torch_cuda)


def _same_build_as_torch(broken: Broken, facts: Facts) -> str | None:
    if not facts.torch_cuda:
        return None
    return f"install the {versions.build_of(facts.torch_cuda)} build of {broken.package}, from where torch came from"


def _rebuild(broken: Broken, facts: Facts) -> str:
    torch = f"torch {facts.torch}" if facts.torch else "this torch"
    return (
        f"install the build of {broken.package} for {torch}, or build it against that torch with "
        "--no-build-isolation --no-cache-dir"
    )


def _is_installed(text: str, broken: Broken) -> bool:
    """Tells whether the broken package already meets this requirement.

    A requirement with extras never counts as installed, since the extras may be what is missing.
    """
    requirement = Requirement(text)
    if requirement.extras or canonicalize_name(requirement.name) != broken.package:
        return False
    try:
        return requirement.specifier.contains(Version(broken.version or ""), prereleases=True)
    except InvalidVersion:
        return False


def quoted(requirements: list[str]) -> str:
    return " ".join(f"'{requirement}'" for requirement in requirements)
