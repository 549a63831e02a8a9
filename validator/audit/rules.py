"""Everything that an audit holds against a subject: on any host, and on one GPU and driver."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.audit.subject import Subject
from validator.binaries import names
from validator.binaries.model import Binary, Inventory
from validator.judging import binaries, device_code, hosts
from validator.judging.binary_faults import clashes, faults
from validator.judging.device_code import cuda_linked
from validator.judging.facts import Facts
from validator.judging.judge import in_suite
from validator.judging.problems import Problem, Weight, culprit_and_file, package_of
from validator.libraries.table import library_for
from validator.util import versions
from validator.util.wording import some

_CUDNN_9_PARTS = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")


def _incomplete_libraries(subject: Subject) -> Iterator[Problem]:
    """Yields the problems of libraries that open files by name, in an image or a folder."""
    if subject.kind not in ("image", "folder"):
        return
    inventory = subject.inventory
    for binary in inventory.binaries:
        if binary.name.startswith("libcudnn.so.9") and binary.role == "main":
            yield from _cudnn(binary, inventory)
        elif binary.name.startswith("libnvrtc.so.") and not (binary.owner and "nvrtc" not in binary.owner):
            yield from _nvrtc(binary, inventory)
    yield from _known_libraries(subject)


def _beside(binary: Binary, inventory: Inventory) -> set[str]:
    folder = posixpath.dirname(binary.path)
    return {names.stem(other.name) for other in inventory.binaries if posixpath.dirname(other.path) == folder}


def _cudnn(front: Binary, inventory: Inventory) -> Iterator[Problem]:
    """Yields a problem if a cuDNN 9 lacks some of its parts, or would load those of another.

    cuDNN opens its parts on demand, and looks on LD_LIBRARY_PATH before it looks beside itself.
    """
    folder, beside = posixpath.dirname(front.path), _beside(front, inventory)
    if lacking := [f"libcudnn_{part}" for part in _CUDNN_9_PARTS if f"libcudnn_{part}" not in beside]:
        summary = f"the cuDNN in {folder} lacks {some(lacking)}"
        yield Problem("cudnn-sublibrary-not-found", Weight.BREAKS, summary, None, front, package_of(front))
    searched_first = inventory.library_path
    if folder in searched_first:
        searched_first = searched_first[: searched_first.index(folder)]
    for part in inventory.binaries:
        if (
            part.name.startswith("libcudnn_")
            and ".so.9" in part.name
            and posixpath.dirname(part.path) in searched_first
        ):
            # A whole second cuDNN does no harm if it is of the same release, which its files do not tell.
            weight = Weight.LIMITS if "libcudnn" in _beside(part, inventory) else Weight.BREAKS
            summary = (
                f"{part.path} is on LD_LIBRARY_PATH, so it is loaded in place of that part of the cuDNN in {folder}"
            )
            yield Problem("cudnn-sublibrary-mismatch", weight, summary, None, part, package_of(part))
            return


def _nvrtc(binary: Binary, inventory: Inventory) -> Iterator[Problem]:
    if "libnvrtc-builtins" not in _beside(binary, inventory):
        summary = f"{binary.path} has no libnvrtc-builtins beside it, and can compile nothing without that"
        yield Problem("nvrtc-builtins-missing", Weight.BREAKS, summary, None, binary, package_of(binary))


def _known_libraries(subject: Subject) -> Iterator[Problem]:
    inventory = subject.inventory
    present = {name for binary in inventory.binaries for name in (binary.name, binary.soname or "")}
    stems = set(map(names.stem, present))
    for package in inventory.gpu_packages():
        library = library_for(package.name)
        if not library:
            continue
        absent = [name for name in library.opens(versions.parts(package.version)) if name not in present]
        # A folder may take from the system what it has in no version at all.
        missing = [
            name for name in absent if names.is_cuda_library(name) and (subject.complete or names.stem(name) in stems)
        ]
        if missing:
            summary = f"{package.name} {package.version} opens {some(missing)} by name, which nothing here supplies"
            binary = inventory.binaries_of(package.name)[0]
            yield Problem("cuda-library-not-found", Weight.BREAKS, summary, None, binary, package.name, missing[0])


def anywhere(subject: Subject) -> list[Problem]:
    """Returns what is wrong with the subject whatever the host."""
    inventory = subject.inventory
    found = [*clashes(inventory, subject.policy.existing), *_incomplete_libraries(subject), *_nothing_to_run(subject)]
    for problem in faults(inventory, Facts(arch=subject.arch)):
        # Only its own loader knows whether a package can do without a library such as FFmpeg.
        uncertain = problem.cause == "library-not-found" and problem.package not in (None, "torch")
        found.append(replace(problem, weight=Weight.LIMITS) if uncertain else problem)
    return [*found, *_without_its_cuda(subject)]


def on_host(subject: Subject, facts: Facts, on_any_host: Sequence[Problem]) -> list[Problem]:
    """Returns the weighed problems, the weightiest first.

    `on_any_host` is what `anywhere` gave.
    """
    found = [*on_any_host, *device_code.gaps(subject.inventory, facts), *_toolkit(subject, facts)]
    return binaries.weigh(found, subject.inventory, subject.policy, facts)


def _nothing_to_run(subject: Subject) -> Iterator[Problem]:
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


def _toolkit(subject: Subject, facts: Facts) -> list[Problem]:
    if not (cuda := subject.toolkit):
        return []
    found = [*hosts.toolkit_against_driver(cuda, facts), *hosts.toolkit_against_gpu(cuda, facts)]
    return in_suite(found, {"kernel-cubin": True, "kernel-ptx": False})


def _without_its_cuda(subject: Subject) -> Iterator[Problem]:
    """Yields a problem if every main binary of a wheel needs a CUDA that is not among these majors."""
    majors = subject.cudas
    main = [b for b in subject.inventory.binaries if b.role == "main" and not b.is_nvidias]
    lacking = [
        b for b in main if any(map(names.is_cuda_library, b.from_outside)) and cuda_linked(b) not in (*majors, None)
    ]
    if majors and main and lacking == main:
        binary = main[-1]
        library = next(filter(names.is_cuda_library, binary.from_outside))
        summary = (
            f"{culprit_and_file(binary, subject.inventory)} needs {library} of CUDA {cuda_linked(binary)}, "
            f"and this cell has only CUDA {' and '.join(sorted(majors))}"
        )
        fix = f"use a build of {binary.owner} for CUDA {max(majors)}"
        yield Problem("cuda-library-not-found", Weight.BREAKS, summary, fix, binary, binary.owner, library)
