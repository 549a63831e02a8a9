"""Lets a project's pins of torch and its libraries give way to the cell's axes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from validator.libraries import companions
from validator.matrix.model import Package, in_brackets
from validator.model import Pin
from validator.util import redact
from validator.util.wording import brief

COMPANIONS = companions.NAMES
_TRITONS = ("triton", "pytorch-triton")
_WITH_TORCH = ("cuda-bindings", "cuda-toolkit", "cuda-pathfinder")
_CUDA_LIBRARY = re.compile(
    r"(nvidia-(?:cublas|cuda-[a-z]+|cudnn|cufft|cufile|curand|cusolver|cusparse(?:lt)?|nccl|nvjitlink|nvtx|nvshmem))"
    r"(?:-cu(\d+))?"
)
_BUILD_FOLDER = re.compile(r"/(cu\d+|cpu|rocm[\d.]+|xpu|torch_stable\.html)/?$")
_MOST_NAMED = 4
NOTE = "these pins gave way to the cell's own versions"


def is_torch_index(url: str, mirror: str | None = None) -> bool:
    """Tells whether the URL is PyTorch's own index, or a mirror of it."""
    parts = urlsplit(redact.without_login(url))
    is_mirror = mirror and f"{parts.geturl()}/".startswith(f"{mirror}/")
    by_name = "torch" in parts.netloc + parts.path.replace("torch_stable", "") and _BUILD_FOLDER.search(parts.path)
    return bool(re.fullmatch(r"download(-\w+)?\.pytorch\.org", parts.netloc) or is_mirror or by_name)


def build_asked_for(packages: Sequence[Package], mirror: str | None) -> str | None:
    """Returns the build of torch, such as `cu126`, that the packages name in a version or in an index's address."""
    for package in packages:
        is_torch = package.is_requirement and name_of(package) == "torch"
        urls = [package.text if package.kind in ("index", "links") else None, package.index if is_torch else None]
        texts = [url for url in urls if url and is_torch_index(url, mirror)] + ([package.text] if is_torch else [])
        if found := re.search(r"(?:[+/]|%2B)(cu\d{3}|cpu)\b", " ".join(texts)):
            return found[1]
    return None


def name_of(package: Package) -> str:
    return canonicalize_name(Requirement(package.text).name)


def is_of_the_stack(name: str) -> bool:
    """Tells whether the package is torch, Triton, or one of the CUDA packages that torch may bring."""
    return name in ("torch", *_TRITONS, *_WITH_TORCH) or bool(_CUDA_LIBRARY.fullmatch(name))


def follows_torch(name: str) -> bool:
    return name in COMPANIONS or is_of_the_stack(name)


def loosened(package: Package) -> Package:
    """Returns the same requirement without its version or URL, so that any version meets it."""
    wanted = Requirement(package.text)
    marker = f" ; {wanted.marker}" if wanted.marker else ""
    return replace(package, text=wanted.name + in_brackets(wanted.extras) + marker)


def _without_build(package: Package) -> Package:
    return package if "://" in package.text else replace(package, text=re.sub(r"\+[\w.]+", "", package.text))


@dataclass(frozen=True)
class Adapted:
    """The user's packages, split into those that stay and those that give way to the cell."""

    kept: list[Package]
    yielded: list[Package]
    """As the project wrote them."""


def adapt(packages: Sequence[Package], stack: Sequence[Pin], cuda_major: int | None) -> Adapted:
    """Decides which of the user's packages stay, and which give way to the cell's own versions.

    `stack` is what torch brings by itself, and `cuda_major` is torch's, or None if the cell has no torch of its own.
    An NVIDIA library that torch does not use is the project's own choice. Any pin gives way to an axis.

    What the matrix itself pins is what the user wants tested, so it gives way only to a package of `stack`. With the
    project's own torch, its companions keep their versions: a mismatch among those is the project's fault.
    """
    brought = {pin.name for pin in stack}
    libraries = {found[1] for found in map(_CUDA_LIBRARY.fullmatch, brought) if found}
    torch = next((pin.version.partition("+")[0] for pin in stack if pin.name == "torch"), "0")
    own_pins = (_without_build(package) for package in packages if name_of(package) == "torch")
    is_own_torch = any(
        s.operator == "==" and "*" not in s.version and s.contains(torch)
        for p in own_pins
        for s in Requirement(p.text).specifier
    )
    axes = {name_of(package) for package in packages if package.axis}
    kept, yielded = [], []
    for package in packages:
        name, wanted = name_of(package), Requirement(package.text)
        library, is_pinned = _CUDA_LIBRARY.fullmatch(name), bool(wanted.specifier or wanted.url)
        if name in axes and not package.axis:
            yielded.append(package)
            if package.is_requirement:
                kept.append(replace(loosened(package), hashes=(), no_deps=False))
            continue
        if cuda_major is None:
            kept.append(_without_build(package) if name in ("torch", *COMPANIONS) else package)
            continue
        other_cuda = library and int(library[2] or max(cuda_major, 13)) != cuda_major
        replaced = library and (library[1] == "nvidia-cudnn" or (is_pinned and (library[1] in libraries or other_cuda)))
        if package.in_matrix and name not in ("torch", *_TRITONS, *brought):
            kept.append(package)
        elif name == "torch" or replaced or (name in brought and is_of_the_stack(name)):
            yielded.append(package)
        elif name in COMPANIONS and is_own_torch and not wanted.url:
            kept.append(_without_build(package))
        elif name in (*COMPANIONS, *_TRITONS) and is_pinned:
            yielded.append(package)
            if package.is_requirement and name != "pytorch-triton":
                kept.append(loosened(package))
        elif name not in _WITH_TORCH or package.kind != "locked":
            kept.append(package)
    return Adapted(kept, yielded)


def note(yielded: Iterable[Package], pins: Sequence[Pin], torch_label: str | None) -> list[str]:
    """Returns a note that names the pins that the cell does not meet, if there are any."""
    installed = {pin.name: pin.version for pin in pins} | ({"torch": torch_label} if torch_label else {})
    unmet = []
    for package in yielded:
        wanted, version = Requirement(package.text), installed.get(name_of(package))
        is_met = version and not wanted.url and wanted.specifier.contains(Version(version), prereleases=True)
        if not is_met and (version or package.kind == "requirement"):
            unmet.append(package)
    unmet.sort(key=lambda package: (name_of(package) != "torch", name_of(package) not in COMPANIONS))
    names = brief([described(package) for package in unmet], _MOST_NAMED)
    return [f"{NOTE}: {names}"] if unmet else []


def described(package: Package) -> str:
    return f"{package.text.partition(' ; ')[0]} ({package.where})"
