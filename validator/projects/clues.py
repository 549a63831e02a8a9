"""What names say about the stack: those of variables, base images, wheels and indexes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from packaging.requirements import Requirement

from validator.libraries import companions, nvidia
from validator.matrix.model import Package
from validator.projects import needs
from validator.projects.needs import Statement
from validator.resolving import pin_overrides
from validator.util import versions

_FILLERS = {
    *("version", "versions", "ver", "v", "nvidia", "desired", "full", "short", "tag", "base", "toolkit", "release"),
    *("major", "minor", "dash", "wheel", "index", "image", "suffix"),
}
"""Words of a name that say nothing about which axis it means."""
_AXES = {
    "cuda": ("cuda", "cu", "cudatoolkit", "torch cuda", "pytorch cuda", "gpu arch"),
    "cudnn": ("cudnn", "cu dnn"),
    "torch": ("torch", "pytorch", "py torch"),
    "torchvision": ("torchvision", "torch vision"),
    "torchaudio": ("torchaudio", "torch audio"),
    "python": ("python", "py"),
    "os": ("os", "ubuntu", "distro"),
    "flavor": ("flavor", "flavour"),
}


def axis_of(name: str) -> str | None:
    """Returns the axis that a name stands for, or None.

    `NVIDIA_CUDA_VERSION` and `cudaVer` give `cuda`, and `TORCH_CUDA_ARCH_LIST` gives None.
    """
    parts = re.split(r"[-_\s.]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    core = " ".join(re.sub(r"ver(sion)?$", "", part) for part in parts if part not in _FILLERS)
    return next((axis for axis, names in _AXES.items() if core in names), None)


_CUDA_TAG = re.compile(
    r"(?P<cuda>\d+\.\d+(\.\d+)?)-(?P<cudnn>cudnn\d*-)?(?P<flavor>base|runtime|devel)(-(?P<os>[a-z][\w.]*))?"
)
_PYTORCH_TAG = re.compile(r"(?P<torch>\d\.\d+(\.\d+)?)-cuda(?P<cuda>\d+\.\d+)-cudnn\d+-(?P<flavor>runtime|devel)")
_PYTORCHS_PYTHONS = {(2, 10): "3.12", (2, 4): "3.11", (1, 13): "3.10"}
"""The Python of pytorch/pytorch, by the first release that has it."""
_DEBIANS_PYTHONS = {"11": "3.9", "bullseye": "3.9", "12": "3.11", "bookworm": "3.11", "13": "3.13", "trixie": "3.13"}


@dataclass(frozen=True)
class BaseTag:
    image: str
    repository: str
    tag: str
    family: Literal["cuda", "pytorch", "python", "ubuntu", "other"] = "other"
    """Whose way of spelling tags it follows. A mirror of nvidia/cuda may have any name."""
    cuda: str | None = None
    torch: str | None = None
    python: str | None = None
    os: str | None = None
    flavor: str | None = None
    has_cudnn: bool = False

    @property
    def usual_python(self) -> str | None:
        """Returns the Python of an image whose tag does not name one, if that is known."""
        if self.family == "pytorch":
            release = versions.parts(str(self.torch))
            return next((python for first, python in _PYTORCHS_PYTHONS.items() if release >= first), None)
        return _DEBIANS_PYTHONS.get(self.tag.partition("-")[0]) if self.repository.endswith("debian") else None

    @property
    def brings_torch(self) -> bool:
        return self.family == "pytorch" or bool(re.search("torch|vllm|sglang", self.repository))


def of_image(image: str) -> BaseTag:
    name = image.partition("@")[0]
    repository, tag = name.rsplit(":", 1) if ":" in name.rpartition("/")[2] else (name, "")
    last, names = repository.rpartition("/")[2], (image, repository, tag)
    if found := _CUDA_TAG.fullmatch(tag):
        return BaseTag(*names, "cuda", found["cuda"], None, None, found["os"], found["flavor"], bool(found["cudnn"]))
    if found := _PYTORCH_TAG.fullmatch(tag):
        return BaseTag(*names, "pytorch", found["cuda"], found["torch"], flavor=found["flavor"])
    if last == "python" and (found := re.match(r"3\.\d+", tag)):
        return BaseTag(*names, "python", python=found[0])
    if last == "ubuntu" and re.fullmatch(r"\d\d\.\d\d", tag):
        return BaseTag(*names, "ubuntu", os=f"ubuntu{tag}")
    hints = versions_in(tag)
    if "torch" in last and (found := re.match(r"[12]\.\d+\.\d+(?=-)", tag)):
        hints.setdefault("torch", found[0])
    return BaseTag(*names, "other", hints.get("cuda"), hints.get("torch"), hints.get("python"), hints.get("os"))


def versions_in(text: str) -> dict[str, str]:
    """Returns the versions that a tag, a wheel's name or an address spells out, as in `cu128.torch2.9.0-cp312`."""
    patterns = {
        "cuda": r"(?<![a-z])cu(?:da)?[-_]?(1\d)\.?(\d)(?!\d)",
        "torch": r"(?:torch[-_]?|(?<![a-z])pt)([12])\.(\d+(?:\.\d+)?)",
        "python": r"(?<![a-z])(?:cp|py(?:thon)?)(3)\.?(\d\d?)(?!\d|-abi3)",
        "os": r"(ubuntu\d\d)\.(\d\d)",
    }
    found = {axis: re.search(pattern, text.lower()) for axis, pattern in patterns.items()}
    return {axis: f"{match[1]}.{match[2]}" for axis, match in found.items() if match}


def pytorch_tag(torch: str, cuda: str, flavor: str) -> str:
    cudnn = 9 if versions.parts(torch) >= (2, 4) else 8
    return f"{torch}-cuda{versions.trim(cuda, 2)}-cudnn{cudnn}-{flavor}"


def statements(
    packages: Sequence[Package], arch: str = "x86_64", python: str = needs.USUAL_PYTHON
) -> Iterator[Statement]:
    """Yields what some packages say about the stack. Of a package's entries for several Pythons, `python`'s counts."""
    wanted = {p: Requirement(p.text) for p in packages if p.kind != "wheel" and needs.name_of(p)}
    pythons = {p: needs.pythons(needs.platforms_where(str(r.marker or ""), p.where), arch) for p, r in wanted.items()}
    fitting = {needs.name_of(package) for package in wanted if python in pythons[package]}
    for package in packages:
        name = needs.name_of(package)
        if package.kind in ("index", "links"):
            yield from _of_address(package.text, package.where)
        elif package.kind == "wheel":
            yield from _of_wheel(Path(package.text).name, name, package.where)
        elif name and pythons[package] and (python in pythons[package] or name not in fitting):
            yield from _of_requirement(wanted[package], name, package)


def _of_address(url: str, where: str) -> Iterator[Statement]:
    found = versions_in(unquote(url))
    if "cuda" in found:
        yield Statement("build", versions.build_of(found["cuda"]), where, not pin_overrides.is_torch_index(url))
    if pin_overrides.is_torch_index(url) and "/nightly" in url:
        yield Statement("torch", "nightly", where, indirect=True)
    elif "torch" in found:
        yield Statement("torch", found["torch"], where, indirect=True)
        yield Statement("bound", found["torch"], where)


def _of_wheel(filename: str, name: str | None, where: str) -> Iterator[Statement]:
    found = versions_in(filename)
    found["torch"] = filename.split("-")[1].partition("+")[0] if name == "torch" else found.get("torch", "")
    if "cuda" in found:
        found["build"] = versions.build_of(found.pop("cuda"))
    for about in ("torch", "build", "python"):
        if found.get(about):
            yield Statement(about, found[about], where, indirect=name != "torch")
    if found["torch"] and name != "torch":
        yield Statement("bound", found["torch"], where)


def _of_requirement(wanted: Requirement, name: str, package: Package) -> Iterator[Statement]:
    where = package.where
    if wanted.url:
        filename = unquote(wanted.url.partition("#")[0].rpartition("/")[2])
        if filename.endswith(".whl") and "-" in filename:
            yield from _of_wheel(filename, name, where)
        if name != "torch":
            return
        yield from _of_address(wanted.url.rpartition("/")[0], where)
    exact = next((spec.version for spec in wanted.specifier if spec.operator in ("==", "===")), "")
    release, _, label = exact.removesuffix(".*").partition("+")
    if name == "torch":
        if "." in release:
            whole = release if exact.endswith("*") or release.count(".") > 1 else f"{release}.0"
            yield Statement("torch", whole, where)
        elif wanted.specifier:
            yield Statement("torches", str(wanted.specifier), where)
        elif "/nightly" in (package.default_index or ""):  # It replaces a release that an earlier step installed.
            yield Statement("torch", "nightly", where)
        if package.index:
            yield from _of_address(package.index, where)
    elif name in companions.NAMES:
        if torch := companions.torch_of(name, versions.parts(release)):
            yield Statement("torch", torch, where, indirect=True)
    elif nvidia.wheel_part(name) == "cuda-runtime" and "." in release:
        yield Statement("build", versions.build_of(release), where, indirect=True)
    elif nvidia.wheel_part(name) == "cudnn" and release and package.kind != "locked":
        yield Statement("cudnn", release, where)
    if re.search(r"torch|pt\d", label):
        yield Statement("bound", label, where)
    if cuda := versions_in(label).get("cuda"):
        yield Statement("build", versions.build_of(cuda), where, indirect=name != "torch")
