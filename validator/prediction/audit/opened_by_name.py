"""Libraries that are opened by name, which no list of needed libraries shows. A run finds these by loading them."""

import posixpath
from collections.abc import Iterator

from validator import versions
from validator.diagnosis.problems import Problem, Weight, package_of
from validator.prediction.audit.subject import Subject
from validator.probe.binaries import names
from validator.probe.binaries.model import Binary, Inventory
from validator.probe.packages.table import library_for
from validator.wording import some

_CUDNN_9_PARTS = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")


def problems(subject: Subject) -> Iterator[Problem]:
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
    """cuDNN opens its parts on demand, and looks on LD_LIBRARY_PATH before it looks beside itself."""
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
        absent = (
            [name for name in library.opens(versions.parts(package.version)) if name not in present] if library else []
        )
        # A folder may take from the system what it has in no version at all.
        missing = [
            name for name in absent if names.is_cuda_library(name) and (subject.complete or names.stem(name) in stems)
        ]
        if missing:
            summary = f"{package.name} {package.version} opens {some(missing)} by name, which nothing here supplies"
            binary = inventory.binaries_of(package.name)[0]
            yield Problem("cuda-library-not-found", Weight.BREAKS, summary, None, binary, package.name, missing[0])
