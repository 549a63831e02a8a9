"""torch builds and NVIDIA's wheels."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from validator.catalog.tables import table
from validator.util import versions


@dataclass(frozen=True)
class PypiTorch:
    """The CUDA build that PyPI serves for one release and CPU architecture."""

    build: str
    pythons: list[str]
    cudnn: str
    cudnn_compiled: str | None
    archs: list[str]
    download_bytes: int | None = None
    """With all that it requires."""


@dataclass(frozen=True)
class KnownBuild:
    """One build of one release, from whichever index has it."""

    pythons: tuple[str, ...]
    archs: tuple[str, ...]
    cudnn: str | None
    cudnn_compiled: str | None
    on_pypi: bool
    download_bytes: int | None = None


@dataclass(frozen=True)
class Triton:
    """The compiler behind one torch release's `torch.compile`."""

    ptxas: str | None = None
    """The CUDA version of the ptxas that it ships."""
    ptxas_blackwell: str | None = None
    """That of a second one, for sm_100 and later."""

    def ptxas_for(self, sm: int) -> str | None:
        return self.ptxas_blackwell if self.ptxas_blackwell and sm >= 100 else self.ptxas


def torch_releases() -> list[str]:
    return list(table("torch_pypi"))


@cache
def pypi_torch(release: str, arch: str) -> PypiTorch | None:
    """Returns PyPI's CUDA build of a release, or None if the release is unknown or its wheel there is CPU-only."""
    row = table("torch_pypi").get(release, {}).get(arch)
    return PypiTorch(**row) if row else None


def torch_builds(release: str, arch: str) -> list[str]:
    """Returns the builds that an index must have.

    One that is missing here is unknown, not impossible.

    An unannounced build is left out, although `known_build` describes it: a mirror may well lack it.
    """
    if release not in table("torch_pypi"):
        return []
    on_pypi, wanted = pypi_torch(release, arch), (versions.trim(release, 2), arch)
    announced = (key.split() for key, row in table("torch_builds").items() if not row.get("unannounced"))
    on_index = {build for minor, build, cpu in announced if (minor, cpu) == wanted}
    return sorted(on_index | ({on_pypi.build} if on_pypi else set()))


@cache
def known_build(release: str, build: str, arch: str) -> KnownBuild | None:
    if not (usual := pypi_torch(release, "x86_64")):
        return None
    wheel = pypi_torch(release, arch)
    if wheel and wheel.build == build:
        compiled = wheel.cudnn_compiled or (usual.cudnn_compiled if usual.cudnn == wheel.cudnn else None)
        return KnownBuild(tuple(wheel.pythons), tuple(wheel.archs), wheel.cudnn, compiled, True, wheel.download_bytes)
    row = table("torch_builds").get(f"{versions.trim(release, 2)} {build} {arch}")
    if not row:
        return None
    compiled, size = row.get("cudnn_compiled"), row.get("download_bytes")
    return KnownBuild(tuple(usual.pythons), tuple(row["archs"]), row["cudnn"], compiled, False, size)


def preferred_builds(cuda: str) -> list[str]:
    """Returns the toolkit's own build, then older ones of its major, then newer ones, each nearest first."""
    major, minor = versions.parts(cuda)[:2]
    return [f"cu{major}{m}" for m in (*range(min(minor, 9), -1, -1), *range(minor + 1, 10))]


def nearest_build(cuda: str, builds: Collection[str]) -> str | None:
    return next((build for build in preferred_builds(cuda) if build in builds), None)


def build_lines() -> set[str]:
    """Returns every cuXY that some release was built for."""
    on_pypi = {wheel["build"] for wheels in table("torch_pypi").values() for wheel in wheels.values()}
    return on_pypi | {key.split()[1] for key in table("torch_builds")}


@cache
def triton(release: str) -> Triton:
    return Triton(**table("triton").get(versions.trim(release, 2), {}))


@cache
def glibc_needed(release: str, build: str, cudnn: str | None) -> str:
    if versions.parts(release) >= (2, 7) or versions.parts(versions.cuda_of(build)) >= (12, 6):
        return "2.28"
    return "2.27" if versions.parts(cudnn or "") >= (9, 5) else "2.17"


def cudnn_package(cuda: str) -> str:
    return f"nvidia-cudnn-cu{versions.parts(cuda)[0]}"


def cudnn_releases(cuda: str, arch: str) -> list[str]:
    return list(table("cudnn").get(f"{cudnn_package(cuda)} {arch}", []))


def nvrtc_package(cuda: str) -> str:
    return nvidia_package("cuda-nvrtc", versions.parts(cuda)[0])


def nvidia_package(part: str, cuda_major: int) -> str:
    """Returns the wheel of one of NVIDIA's libraries.

    From CUDA 13 on, the toolkit's own have no suffix.
    """
    return f"nvidia-{part}" if cuda_major >= 13 and part not in ("cudnn", "nccl") else f"nvidia-{part}-cu{cuda_major}"


def newest_release(torch: str) -> str | None:
    known = [v for v in torch_releases() if torch in ("latest", "nightly") or versions.matches(torch, v)]
    return versions.newest(known) if known else None


def usual_cuda(torch: str) -> str:
    """Returns the CUDA that a plain `pip install torch==VERSION` brings."""
    release, _, build = torch.partition("+")
    releases = torch_releases()
    nearest = releases[0] if () < versions.parts(release) < versions.parts(releases[0]) else releases[-1]
    on_pypi = pypi_torch(newest_release(release) or nearest, "x86_64")
    return versions.cuda_of(build or (on_pypi.build if on_pypi else max(build_lines())))
