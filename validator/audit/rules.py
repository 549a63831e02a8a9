"""Everything that an audit holds against a subject's files, beyond what a run's `binaries` check does.

A run finds these faults by loading and compiling.
"""

import posixpath
from dataclasses import replace
from fnmatch import fnmatchcase

from validator.audit.subject import Subject
from validator.binaries import names
from validator.binaries.model import Binary, Inventory
from validator.catalog import compatibility, wheels
from validator.judging import binaries, device_code, hosts, identity
from validator.judging.causes import major
from validator.judging.facts import Facts
from validator.judging.installation import Installation, cuda_needed, of_package
from validator.judging.judge import in_suite
from validator.judging.problems import Problem, Problems, Weight, note
from validator.libraries import nvidia
from validator.libraries.table import matches
from validator.model import Remedy
from validator.util import versions
from validator.util.wording import some

CUDNN_9_PARTS = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")


def problems(subject: Subject, facts: Facts) -> list[Problem]:
    """Returns the weighed problems of a subject's files, on one GPU and driver."""
    found = [*subject.known_faults, *binaries.problems(subject.installation, subject.arch), *_nothing_to_run(subject)]
    if subject.kind in ("image", "folder", "lock"):
        found += [*_incomplete_libraries(subject.installation), *_lacking_libraries(subject), *_from_the_host(subject)]
        found += [*_cudnn_release(subject), *_of_the_variables(subject, facts)]
    if subject.kind in ("folder", "lock") or subject.complete:
        found += _lacking_tools(subject)
    return on_host(subject, facts, found)


def on_host(subject: Subject, facts: Facts, on_any_host: list[Problem]) -> list[Problem]:
    """Returns the weighed problems that depend on the GPU and the driver, after those that hold on any host."""
    found = [*on_any_host, *device_code.problems(subject.installation, facts), *_toolkit(subject, facts)]
    return subject.installation.weigh([*found, *_cudnn_without_torch(subject.installation, facts)], facts)


def _cudnn_without_torch(installation: Installation, facts: Facts) -> Problems:
    """Yields a problem if a wanted library loads a cuDNN wheel that has dropped the GPU."""
    loaders = (found for found, library in installation.known_libraries if "cudnn" in library.cuda_libraries)
    if installation.torch_cuda or not facts.capability or not any(one.name in installation.wanted for one in loaders):
        return
    for binary in installation.inventory.binaries:
        wheel = installation.distribution_of(binary) if binary.name.startswith("libcudnn.so") else None
        if (
            wheel
            and nvidia.wheel_part(wheel.name)
            and compatibility.cudnn_support(wheel.version, facts.capability) == "gpu-too-old"
        ):
            yield installation.problem(binary, "cudnn-arch-dropped", f"no longer supports {facts.the_gpu}")


def _incomplete_libraries(installation: Installation) -> Problems:
    """Yields the problems of cuDNN and NVRTC, which open their other parts by name."""
    inventory = installation.inventory
    for binary in inventory.binaries:
        if binary.name.startswith("libcudnn.so.9") and binary.role == "main":
            yield from _cudnn(binary, installation)
        is_nvrtc = binary.name.startswith("libnvrtc.so.") and "nvrtc" in (binary.owner or "nvrtc")
        if is_nvrtc and "libnvrtc-builtins" not in _beside(binary, inventory):
            says = "has no libnvrtc-builtins beside it, and can compile nothing without that"
            yield installation.problem(binary, "nvrtc-builtins-missing", says)


def _beside(binary: Binary, inventory: Inventory) -> set[str]:
    folder = posixpath.dirname(binary.path)
    return {names.stem(other.name) for other in inventory.binaries if posixpath.dirname(other.path) == folder}


def _cudnn(front: Binary, installation: Installation) -> Problems:
    """Yields a problem if a cuDNN 9 lacks some of its parts, or would load those of another.

    cuDNN opens its parts on demand, and looks on LD_LIBRARY_PATH before it looks beside itself.
    """
    inventory = installation.inventory
    folder, beside = posixpath.dirname(front.path), _beside(front, inventory)
    if lacking := [f"libcudnn_{part}" for part in CUDNN_9_PARTS if f"libcudnn_{part}" not in beside]:
        yield installation.problem(front, "cudnn-sublibrary-not-found", f"has no {some(lacking)} beside it")
    searched_first = inventory.library_path
    if folder in searched_first:
        searched_first = searched_first[: searched_first.index(folder)]
    parts = (b for b in inventory.binaries if b.name.startswith("libcudnn_") and ".so.9" in b.name)
    if part := next((part for part in parts if posixpath.dirname(part.path) in searched_first), None):
        # A whole second cuDNN does no harm if it is of the same release, which its files do not tell.
        weight = Weight.LIMITS if "libcudnn" in _beside(part, inventory) else Weight.BREAKS
        says = f"is on LD_LIBRARY_PATH, so it is loaded in place of that part of the cuDNN in {folder}"
        yield installation.problem(part, "cudnn-sublibrary-mismatch", says, weight=weight)


def _cudnn_release(subject: Subject) -> Problems:
    """Yields a problem if a published torch would refuse the cuDNN wheel beside it."""
    inventory, cuda = subject.inventory, subject.installation.torch_cuda
    torch = inventory.distribution("torch")
    if not (torch and torch.published and torch.manager == "pip" and cuda):
        return
    build = wheels.known_build(torch.version.partition("+")[0], versions.build_of(cuda), subject.arch or "x86_64")
    fronts = (b for b in inventory.binaries if b.name.startswith("libcudnn.so") and b.path.startswith(torch.site))
    cudnn = next((found for found in map(subject.installation.distribution_of, fronts) if found), None)
    if build and cudnn and nvidia.wheel_part(cudnn.name) == "cudnn":
        for problem in hosts.cudnn_against_torch(cudnn.version, torch.version, build.cudnn_compiled, build.cudnn):
            if problem.weight == Weight.BREAKS:
                pinned, made_for = f"{cudnn.name}=={build.cudnn}", f"torch {torch.version}"
                pin = Remedy(action="pin", names=(cudnn.name,), values=(pinned,), made_for=made_for)
                yield replace(problem, fix=None, remedies=(pin,)) if build.cudnn else problem


def _lacking_libraries(subject: Subject) -> Problems:
    """Yields a problem for each known library that lacks a CUDA library that it opens, or a build for torch's CUDA."""
    inventory, torch_cuda = subject.inventory, subject.installation.torch_cuda
    present = {name for binary in inventory.binaries for name in (binary.name, binary.soname or "")}
    for package, library in subject.installation.known_libraries:
        own = inventory.binaries_of(package.name)
        opened = library.opened_by(package.name, versions.parts(package.version))
        if missing := [name for name in opened if name not in present and names.is_cuda_library(name)]:
            # A folder may take from the system what it has in no version at all.
            supplied = [nvidia.library_of(b.name) for b in inventory.binaries if b.owner != package.name]
            weight, lack = _lack(subject.complete or any(nvidia.library_of(name) in supplied for name in missing))
            problem = of_package(package, "cuda-library-not-found", weight, f"opens {some(missing)} by name, {lack}")
            yield replace(problem, library=missing[0], cuda=next(filter(None, map(cuda_needed, own)), None))
        build = library.build_for(versions.parts(torch_cuda)) if library.build_for and torch_cuda else None
        if build and not any(fnmatchcase(binary.name, build) for binary in own):
            says = f"has no build for CUDA {torch_cuda}, which torch uses"
            yield of_package(package, "package-lacks-cuda-build", Weight.BREAKS, says)


def _lacking_tools(subject: Subject) -> Problems:
    """Yields a problem for each known library that compiles its kernels with a tool that is not there."""
    inventory = subject.inventory
    for package, library in subject.installation.known_libraries:
        tools = [tool for tool in library.compiles_with if not _has_tool(inventory, tool)]
        if tools and not any(matches(other.name, library.precompiled) for other in inventory.distributions):
            weight, lack = _lack(subject.complete)
            cause = "nvcc-missing" if "nvcc" in tools else "ptxas-missing"
            yield of_package(package, cause, weight, f"compiles its kernels with {some(tools)}, {lack}")


def _lack(is_certain: bool) -> tuple[Weight, str]:
    """Returns the weight of something that is missing, and the words for that. A folder's host may still have it."""
    return (
        (Weight.BREAKS, "which nothing here supplies") if is_certain else (Weight.LIMITS, "which the host must supply")
    )


def _has_tool(inventory: Inventory, tool: str) -> bool:
    """Tells whether a toolkit or one of NVIDIA's wheels has the tool. The copies in other packages are private."""
    public = (path for path in inventory.tools if "-packages/" not in path or "-packages/nvidia/" in path)
    return any(posixpath.basename(path).startswith(tool) for path in public)


def _from_the_host(subject: Subject) -> Problems:
    """Yields a problem for each package of a whole environment that links to a CUDA library which is not in it."""
    in_use = [b for b in subject.inventory.binaries if b.role != "optional" and not b.is_nvidias]
    # The torch that a package expects of its surroundings will bring CUDA's libraries too.
    awaiting_torch = {b.owner for b in in_use if any(map(names.is_torch_library, b.from_outside))}
    installed = {found.name for found in subject.inventory.distributions} - awaiting_torch
    for binary in (binary for binary in in_use if binary.owner in installed):
        outside = [name for name in binary.from_outside if names.is_cuda_library(name)]
        if outside and not any(map(names.is_add_on_library, binary.from_outside)):
            says = f"needs {some(outside)}, which the host must supply"
            problem = subject.installation.problem(binary, "cuda-library-not-found", says, library=outside[0])
            yield replace(problem, weight=Weight.LIMITS)


def _of_the_variables(subject: Subject, facts: Facts) -> Problems:
    """Yields the problems that an image's variables bring about."""
    inventory = subject.inventory
    for hidden in identity.hidden_gpu(subject.env.get("CUDA_VISIBLE_DEVICES")):
        yield replace(hidden, remedies=(Remedy(action="set-variable", names=("CUDA_VISIBLE_DEVICES",)),))
    first = f"LD_LIBRARY_PATH puts {inventory.libcuda} before the driver's own libcuda"
    if "/stubs/" in (inventory.libcuda or ""):
        yield Problem("stub-libcuda-loaded", Weight.BREAKS, f"{first}, and that is only the toolkit's stub")
    elif inventory.libcuda == inventory.compat_path and 0 < major(inventory.compat_driver) < facts.branch:
        summary = f"{first}, and it is older than {facts.the_driver}"
        yield Problem("compat-libcuda-shadows-driver", Weight.BREAKS, summary)
    if subject.env.get("CUDA_DISABLE_PTX_JIT") == "1":
        unset = (Remedy(action="set-variable", names=("CUDA_DISABLE_PTX_JIT",)),)
        says = f"has only PTX for {facts.the_gpu}, and the image sets CUDA_DISABLE_PTX_JIT=1"
        for binary in device_code.served_by_ptx(subject.installation, facts):
            yield subject.installation.problem(binary, "ptx-jit-unavailable", says, remedies=unset)


def _nothing_to_run(subject: Subject) -> Problems:
    if subject.kind == "cell":
        return
    torch = subject.inventory.distribution("torch")
    libraries = {binary.name for binary in subject.inventory.binaries}
    has_cpu_torch = "libtorch_cpu.so" in libraries and not any(name.startswith("libtorch_cuda") for name in libraries)
    if torch and any(path.endswith(("/libtorch_cpu.so", "/libtorch_cuda.so")) for path in torch.absent):
        summary = f"torch {torch.version} is recorded as installed, but its libraries are gone"
        yield Problem("torch-not-installed", Weight.BREAKS, summary, "install torch again", package="torch")
    elif has_cpu_torch and not subject.inventory.unread:
        which = f"torch {torch.version}" if torch else "its torch"
        yield Problem("torch-cpu-only", Weight.BREAKS, f"{which} was built without CUDA", package="torch")
    elif not (subject.unknowns or subject.has_gpu_code):
        summary = f"{subject.name} has no device code, and nothing in it uses CUDA"
        fix = "check that it was built with CUDA; an extension that is built without a GPU often needs FORCE_CUDA=1"
        yield Problem("package-lacks-cuda-build", Weight.BREAKS, summary, fix)


def _toolkit(subject: Subject, facts: Facts) -> Problems:
    """Yields what a run's kernel checks would show."""
    cuda, path = subject.nvrtc
    if not cuda:
        return
    found = [*hosts.toolkit_against_gpu(cuda, facts)]
    if not any(problem.check for problem in found):  # Otherwise there is nothing to hand to the driver.
        found += hosts.toolkit_against_driver(cuda, facts)
    for problem in in_suite(found, {"kernel-cubin": True, "kernel-ptx": False}):
        most = Weight.BREAKS
        if subject.policy.existing or subject.kind == "lock":
            most = hosts.weight_of_unasked_toolkit(problem.cause, path, facts, subject.installation.needs_ptx)
        yield note(hosts.UNUSED_PTX) if most == Weight.NOTE else replace(problem, weight=max(problem.weight, most))
