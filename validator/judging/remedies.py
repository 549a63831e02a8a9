"""The remedies for a problem, as data, and the sentence that is made from them.

No remedy names a CUDA that the host's driver cannot run, or adds a wheel that would overwrite one of torch's.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from validator.binaries.names import is_nvidias
from validator.catalog import compatibility, toolkits, wheels
from validator.judging.causes import fitting_torch, major, move_driver, newest_torch
from validator.judging.facts import Facts
from validator.judging.problems import Problem
from validator.libraries import nvidia
from validator.libraries.table import library_for
from validator.model import Remedy
from validator.util import versions
from validator.util.wording import some

Remedies = Iterator[Remedy]

_SYSTEM_PACKAGES = {r"lib(av|sw)\w+\.so": "ffmpeg", r"libgomp\.so": "libgomp1", r"libnuma\.so": "libnuma1"}
"""Debian's and Ubuntu's package for the system libraries that images most often lack."""


def of(problem: Problem, facts: Facts) -> tuple[Remedy, ...]:
    """Returns the remedies that follow from a problem's cause and culprit, the most promising first."""
    finder = _BY_CAUSE.get(problem.cause)
    return tuple(finder(problem, facts)) if finder else ()


def cuda_needed(problem: Problem) -> int:
    """Returns the major version of the CUDA that the culprit needs, or 0 if nothing tells."""
    tag = re.search(r"cu(?:da)?(1\d)", problem.package or "")
    return nvidia.cuda_of(problem.library or "") or (int(tag[1]) if tag else major(problem.cuda))


def _missing_cuda_library(problem: Problem, facts: Facts) -> Remedies:
    needed = cuda_needed(problem)
    usable = _usable_cuda(facts, major(facts.cuda) or needed)
    if not facts.torch_cuda and not problem.library_folder and 0 < major(facts.cuda) != needed > 0:
        yield from _toolkit_for(problem, facts)
    has_right_build = usable == needed and not problem.version  # A log does not tell the release.
    if release := _release_for_torch(problem, facts) or _release_for_cuda(problem, 0 if has_right_build else usable):
        yield release
    elif problem.library_folder:
        yield from _missing_library(problem, facts)
    elif needed > usable > 0:
        yield _other_build(problem, f"CUDA {usable}")
        if facts.torch_cuda and not facts.cuda_driver.is_too_old_for(f"{needed}.0"):
            yield Remedy(action="other-build", names=("torch",), made_for=f"CUDA {needed}")
    elif needed and problem.package and (missing := nvidia.library_of(problem.library or "")):
        if _would_overwrite_torchs(missing, facts):
            yield _other_build(problem, f"the {missing.files[0]} that torch uses")
        else:
            if problem.binary and problem.binary.links_torch and 0 < major(facts.torch_cuda) != needed:
                yield _other_build(problem, f"CUDA {major(facts.torch_cuda)}")
            yield _wheels_to_add(problem, missing, needed, facts)


def _toolkit_for(problem: Problem, facts: Facts) -> Remedies:
    """Yields the toolkit that the culprit was built with, or else the newest of that major that the driver runs."""
    of_major = [known for known in toolkits.known() if major(known) == cuda_needed(problem)]
    served = [known for known in of_major if not facts.cuda_driver.is_older_than(known)]
    if served:
        toolkit = problem.cuda if problem.cuda in served else served[-1]
        yield Remedy(action="set-axis", names=("cuda",), values=(toolkit,))


def _would_overwrite_torchs(library: nvidia.NvidiaLibrary, facts: Facts) -> bool:
    return bool(facts.torch_cuda) and library.part in ("cudnn", "nccl")


def _wheels_to_add(problem: Problem, missing: nvidia.NvidiaLibrary, cuda: int, facts: Facts) -> Remedy:
    library, parts = library_for(problem.package or ""), [missing]
    if library and cuda != major(facts.torch_cuda):
        parts += [nvidia.BY_PART[part] for part in library.cuda_libraries]
    safe = (part.wheel(cuda) for part in parts if not _would_overwrite_torchs(part, facts))
    return Remedy(action="add", values=tuple(dict.fromkeys(safe)))


def _missing_library(problem: Problem, facts: Facts) -> Remedies:
    if problem.library_folder:
        yield Remedy(action="set-variable", names=("LD_LIBRARY_PATH",), values=(problem.library_folder,))
    elif problem.library:
        known = tuple(name for pattern, name in _SYSTEM_PACKAGES.items() if re.match(pattern, problem.library))
        yield Remedy(action="add-system-package", values=known)


def _other_torch(problem: Problem, facts: Facts) -> Remedies:
    torch = f"torch {facts.torch}" if facts.torch else "this torch"
    if release := _release_for_torch(problem, facts):
        yield release
    elif problem.package or problem.file:
        yield _other_build(problem, torch)
        yield Remedy(action="rebuild", values=("--no-build-isolation", "--no-cache-dir"), made_for=torch)


def _no_cuda_build(problem: Problem, facts: Facts) -> Remedies:
    if release := _release_for_cuda(problem, _usable_cuda(facts)):
        yield release
    elif facts.torch_cuda and problem.package:
        yield _same_build_as_torch(problem, facts)


def _old_driver(problem: Problem, facts: Facts) -> Remedies:
    """Yields the releases or the CUDA that suit the driver, and the driver that suits the cell."""
    cuda = major(facts.cuda_driver.cuda)
    needed = problem.cuda or next(filter(facts.cuda_driver.is_too_old_for, (facts.torch_cuda, facts.cuda)), None)
    culprits = [name for name in (problem.package, *problem.more_packages) if name and not is_nvidias("", name)]
    if culprits and facts.cuda_driver.is_too_old_for(facts.torch_cuda):
        culprits = list(dict.fromkeys(["torch", *culprits]))
    is_same_major = cuda == major(needed)
    made_for = f"CUDA {facts.cuda_driver.cuda if is_same_major else cuda}"
    if culprits and not is_same_major and (releases := _releases_for_driver(culprits, facts)):
        values = tuple(" ".join(releases.values()).split())
        yield Remedy(action="pin", names=tuple(releases), values=values, made_for=made_for)
    elif cuda and culprits:
        yield Remedy(action="other-build", names=tuple(culprits), made_for=made_for)
    elif cuda and problem.file and not is_nvidias(problem.file, problem.package):
        yield _other_build(problem, made_for)
    else:
        yield from _older_toolkit(facts)
    if needed:
        floor = compatibility.oldest_driver(needed)
        is_a_patch = facts.branch == major(floor) and facts.cuda_driver.is_too_old_for(needed)
        yield _driver_for(needed if is_same_major else f"{major(needed)}.0", floor if is_a_patch else None)


def _releases_for_driver(packages: Sequence[str], facts: Facts) -> dict[str, str] | None:
    """Returns what replaces each of these packages on the driver's CUDA, or None if that is not known for them all."""
    torch = newest_torch(facts) if "torch" in packages else None
    release = versions.parts(versions.trim(torch or "", 3))
    found = {}
    for package in packages:
        library = library_for(package)
        if torch and package == "torch":
            requirement: str | None = f"torch=={versions.trim(torch, 3)}"
        elif torch and library and library.build_for:
            continue  # It takes the build for whichever torch is there.
        elif torch and library and library.for_torch:
            requirement = library.for_torch(release)
        else:
            requirement = library.for_cuda.get(major(facts.cuda_driver.cuda)) if library else None
        if not requirement:
            return None
        found[package] = requirement
    return found


def _newer_than_driver(problem: Problem, facts: Facts) -> Remedies:
    """Yields the remedies for PTX, an image or a libcuda that comes from a newer toolkit than the driver's."""
    if problem.can_rebuild:
        yield from _no_code(problem, facts)
    elif not (problem.package or problem.file):
        yield from _older_toolkit(facts)
    if cuda := problem.cuda or next(filter(facts.cuda_driver.is_older_than, [facts.cuda]), None):
        yield _driver_for(cuda)
    if problem.package and not problem.can_rebuild and facts.cuda_driver.cuda:  # There may be no such release.
        yield _other_build(problem, f"CUDA {facts.cuda_driver.cuda}")


def _own_driver(problem: Problem, facts: Facts) -> Remedies:
    if problem.cuda:
        yield _driver_for(problem.cuda)


def _no_compiler(problem: Problem, facts: Facts) -> Remedies:
    cuda = cuda_needed(problem)
    if problem.cause == "ptxas-missing" and cuda:  # Unlike nvcc, those two are found in their wheels.
        parts = ("cuda-nvcc", "nvvm") if cuda >= 13 else ("cuda-nvcc",)
        yield Remedy(action="add", values=tuple(nvidia.BY_PART[part].wheel(cuda) for part in parts))
    yield Remedy(action="set-axis", names=("flavor",), values=("devel",))


def _no_code(problem: Problem, facts: Facts) -> Remedies:
    if not facts.sm:
        return
    gpu = f"sm_{facts.sm}"
    is_torch = problem.package == "torch" and (problem.file or "libtorch_cuda.so").endswith("libtorch_cuda.so")
    if is_torch or not (problem.package or problem.file):
        if facts.torch and (torch := fitting_torch(facts)) and not torch.startswith(facts.torch):
            yield Remedy(action="set-axis", names=("torch",), values=(torch,), made_for=gpu)
    elif problem.can_rebuild:
        extends_torch = problem.binary and problem.binary.links_torch
        flag = f"TORCH_CUDA_ARCH_LIST={facts.capability}" if extends_torch else f"nvcc -arch={gpu}"
        yield Remedy(action="rebuild", values=(flag,), made_for=gpu)
    elif not is_nvidias(problem.file or "", problem.package):
        yield _other_build(problem, gpu)


def _old_cudnn(problem: Problem, facts: Facts) -> Remedies:
    if facts.cudnn_compiled:
        yield Remedy(action="set-axis", names=("cudnn",), values=(versions.trim(facts.cudnn_compiled, 2),))


def _cudnn_for_old_gpu(problem: Problem, facts: Facts) -> Remedies:
    if not facts.torch and facts.sm >= 50:  # torch accepts only some releases, so it would have to change too.
        yield Remedy(action="set-axis", names=("cudnn",), values=("9.10",), made_for=f"sm_{facts.sm}")


def _no_nvrtc(problem: Problem, facts: Facts) -> Remedies:
    if cuda := cuda_needed(problem) or major(facts.torch_cuda):
        yield Remedy(action="add", values=(nvidia.BY_PART["cuda-nvrtc"].wheel(cuda),))


def _system_package(name: str) -> Callable[[Problem, Facts], Remedies]:
    return lambda problem, facts: iter([Remedy(action="add-system-package", values=(name,))])


_BY_CAUSE: dict[str, Callable[[Problem, Facts], Remedies]] = {
    "cuda-library-not-found": _missing_cuda_library,
    "library-not-found": _missing_library,
    "extension-built-for-other-torch": _other_torch,
    "package-lacks-cuda-build": _no_cuda_build,
    "driver-too-old": _old_driver,
    "ptx-unsupported-toolchain": _newer_than_driver,
    "image-requires-newer-driver": _newer_than_driver,
    "forward-compat-unsupported-gpu": _newer_than_driver,
    "needs-forward-compat": _own_driver,
    "arch-not-in-wheel": _no_code,
    "ptx-only-from-older-toolkit": _no_code,
    "nvcc-missing": _no_compiler,
    "ptxas-missing": _no_compiler,
    "cudnn-version-incompatible": _old_cudnn,
    "cudnn-arch-dropped": _cudnn_for_old_gpu,
    "cudnn-needs-nvrtc": _no_nvrtc,
    "triton-no-c-compiler": _system_package("gcc"),
    "triton-no-python-headers": _system_package("python3-dev"),
}


def _usable_cuda(facts: Facts, otherwise: int = 0) -> int:
    """Returns the major version that packages should be built for: torch's, unless the driver cannot run that."""
    wanted = major(facts.torch_cuda) or otherwise
    return major(facts.cuda_driver.cuda) if wanted and facts.cuda_driver.is_too_old_for(f"{wanted}.0") else wanted


def _older_toolkit(facts: Facts) -> Remedies:
    if cuda := toolkits.newest_up_to(facts.cuda_driver.cuda):
        yield Remedy(action="set-axis", names=("cuda",), values=(cuda,))


def _driver_for(cuda: str, exactly: str | None = None) -> Remedy:
    toolkit = toolkits.toolkit(cuda)
    oldest = (exactly or str(major(toolkit.driver)),) if toolkit else ()
    return Remedy(action="move-driver", values=oldest, made_for=f"CUDA {versions.trim(cuda, 2)}")


def _other_build(problem: Problem, made_for: str) -> Remedy:
    return Remedy(action="other-build", names=(problem.package or problem.file or "it",), made_for=made_for)


def _same_build_as_torch(problem: Problem, facts: Facts) -> Remedy:
    build = versions.build_of(str(facts.torch_cuda))
    return Remedy(action="other-build", names=(str(problem.package),), made_for=f"torch {facts.torch}", index=build)


def _release_for_cuda(problem: Problem, cuda: int) -> Remedy | None:
    library = library_for(problem.package or "")
    requirements = library.for_cuda.get(cuda, "").split() if library else []
    if not requirements or _is_installed(requirements[0], problem, or_newer=cuda == cuda_needed(problem)):
        return None
    return Remedy(action="pin", names=(str(problem.package),), values=tuple(requirements), made_for=f"CUDA {cuda}")


def _release_for_torch(problem: Problem, facts: Facts) -> Remedy | None:
    library, release = library_for(problem.package or ""), versions.parts(facts.torch or "")[:3]
    requirement = library.for_torch(release) if library and library.for_torch and len(release) == 3 else None
    if not requirement:
        return None
    # PyPI's companions are built for the CUDA of PyPI's torch.
    usual = wheels.pypi_torch(versions.trim(str(facts.torch), 3), facts.arch or "x86_64")
    on_pypi = not facts.torch_cuda or (usual and major(versions.cuda_of(usual.build)) == major(facts.torch_cuda))
    if _is_installed(requirement, problem):
        return None if on_pypi else _same_build_as_torch(problem, facts)
    return Remedy(
        action="pin",
        names=(str(problem.package),),
        values=(requirement,),
        made_for=f"torch {facts.torch}",
        index=None if on_pypi else versions.build_of(str(facts.torch_cuda)),
    )


def _is_installed(text: str, problem: Problem, or_newer: bool = False) -> bool:
    """Tells whether the package at fault already meets this requirement.

    A requirement with extras never counts as met, since the extras may be what is missing. With `or_newer`, a release
    that is only newer than the table of libraries does count.
    """
    requirement = Requirement(text)
    if requirement.extras or canonicalize_name(requirement.name) != problem.package or not problem.version:
        return False
    bounds = [str(bound) for bound in requirement.specifier]
    if or_newer:
        bounds = [bound.replace("==", ">=") for bound in bounds if not bound.startswith("<")]
    try:
        return SpecifierSet(",".join(bounds)).contains(Version(problem.version), prereleases=True)
    except InvalidVersion:
        return False


def in_words(remedies: Sequence[Remedy], problem: Problem, facts: Facts) -> str | None:
    """Returns the fix that offers these remedies, or None if there are none."""
    return ", or ".join(_in_words(remedy, problem, facts) for remedy in remedies) or None


def _in_words(remedy: Remedy, problem: Problem, facts: Facts) -> str:
    names = some(remedy.names, 8) if remedy.names else ""
    value, quoted = " ".join(remedy.values), " ".join(f"'{value}'" for value in remedy.values)
    source = f", from PyTorch's {remedy.index} index" if remedy.index else ""
    match remedy.action:
        case "set-axis" if names == "flavor":
            return f"give it the CUDA toolkit, which a {value} image has; in a matrix, that is `flavor: {value}`"
        case "set-axis":
            name = {"cuda": "CUDA", "cudnn": "cuDNN"}.get(names, names)
            return f"use {name} {value}" + (f", which has code for {remedy.made_for}" if remedy.made_for else "")
        case "pin":
            return f"replace {names} with {quoted}{source}, for {remedy.made_for}"
        case "add":
            return f"add {quoted}{_how_to_load(remedy, problem, facts)}"
        case "remove":
            return f"remove {names}"
        case "other-build" if remedy.made_for == f"sm_{facts.sm}" and toolkits.last_branch(facts.sm):
            return f"install an older release of {names}, which still has code for sm_{facts.sm}"
        case "other-build" if remedy.made_for == f"sm_{facts.sm}":
            return f"install a release of {names} that has native code for sm_{facts.sm}"
        case "other-build" if remedy.made_for == f"CUDA {facts.cuda_driver.cuda}":
            return f"install a release of {names} that was built with {remedy.made_for} or earlier"
        case "other-build":
            return f"install {'builds' if remedy.names[1:] else 'a build'} of {names} for {remedy.made_for}{source}"
        case "rebuild":
            return f"build it again for {remedy.made_for}, with {value}"
        case "set-variable":
            if names == "LD_LIBRARY_PATH":
                return f"add {value} to {names}"
            return f"set {names}={value}" if value else f"unset {names}"
        case "add-system-package":
            if value:
                return f"install the system package {value}; in a matrix, that is `system_packages: [{value}]`"
            return f"install the system package that has {problem.library}"
        case "move-driver":
            return move_driver(facts, str(remedy.made_for).removeprefix("CUDA "), value)


def _how_to_load(remedy: Remedy, problem: Problem, facts: Facts) -> str:
    """Returns the words on how a package finds the libraries of NVIDIA's wheels that are added for it."""
    if problem.cause != "cuda-library-not-found":
        return ""
    on_path = f"put {'their lib folders' if len(remedy.values) > 1 else 'its lib folder'} on LD_LIBRARY_PATH"
    if not facts.torch_cuda:
        return f", and {on_path}"
    words = f", and then import torch before {problem.package} or {on_path}"
    library, cuda = library_for(problem.package or ""), cuda_needed(problem)
    if library and "cudnn" in library.cuda_libraries and cuda != major(facts.torch_cuda):
        words += f". Do not add a cuDNN for CUDA {cuda}, which would overwrite torch's"
    return words
