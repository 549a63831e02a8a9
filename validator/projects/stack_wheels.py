"""What a list of packages says about the stack: torch's version, its CUDA build, and the Python."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement

from validator.catalog import wheels
from validator.matrix.model import Package
from validator.projects import base_tags, needs
from validator.projects.needs import Statement
from validator.resolving import pin_overrides
from validator.util import versions


def statements(packages: Sequence[Package], arch: str = "x86_64") -> Iterator[Statement]:
    for package in packages:
        name = needs.name_of(package)
        if package.kind in ("index", "links"):
            yield from _of_address(package.text, package.where)
        elif package.kind == "wheel":
            yield from _of_wheel(Path(package.text).name, name, package.where)
        elif name:
            wanted = Requirement(package.text)
            if needs.pythons(needs.platforms_where(str(wanted.marker or ""), package.where), arch):
                yield from _of_requirement(wanted, name, package)


def _of_address(url: str, where: str) -> Iterator[Statement]:
    found = base_tags.versions_in(unquote(url))
    if "cuda" in found:
        yield Statement("build", versions.build_of(found["cuda"]), where, not pin_overrides.is_torch_index(url))
    if pin_overrides.is_torch_index(url) and "/nightly" in url:
        yield Statement("torch", "nightly", where, indirect=True)
    elif "torch" in found:
        yield Statement("torch", found["torch"], where, indirect=True)


def _of_wheel(filename: str, name: str | None, where: str) -> Iterator[Statement]:
    found = base_tags.versions_in(filename)
    found["torch"] = filename.split("-")[1].partition("+")[0] if name == "torch" else found.get("torch", "")
    if "cuda" in found:
        found["build"] = versions.build_of(found.pop("cuda"))
    for about in ("torch", "build", "python"):
        if found.get(about):
            yield Statement(about, found[about], where, indirect=name != "torch")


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
        if package.index:
            yield from _of_address(package.index, where)
    elif name == "torchvision" and versions.parts(release)[:2] >= (0, 16):
        minor, *patch = versions.parts(release)[1:3]
        yield Statement("torch", ".".join(map(str, (2, minor - 15, *patch))), where, indirect=True)
    elif name.startswith("nvidia-cuda-runtime") and "." in release:
        yield Statement("build", versions.build_of(release), where, indirect=True)
    if cuda := base_tags.versions_in(label).get("cuda"):
        yield Statement("build", versions.build_of(cuda), where, indirect=name != "torch")


def newest_release(torch: str) -> str | None:
    known = [v for v in wheels.torch_releases() if torch in ("latest", "nightly") or versions.matches(torch, v)]
    return versions.newest(known) if known else None


def usual_cuda(torch: str) -> str:
    """Returns the CUDA that a plain `pip install torch==VERSION` brings."""
    release, _, build = torch.partition("+")
    releases = wheels.torch_releases()
    nearest = releases[0] if () < versions.parts(release) < versions.parts(releases[0]) else releases[-1]
    on_pypi = wheels.pypi_torch(newest_release(release) or nearest, "x86_64")
    return versions.cuda_of(build or (on_pypi.build if on_pypi else max(wheels.build_lines())))
