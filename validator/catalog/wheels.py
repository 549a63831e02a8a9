"""torch builds and NVIDIA's wheels."""

from dataclasses import dataclass

from validator import versions
from validator.catalog.tables import table


@dataclass(frozen=True)
class PypiTorch:
    """The CUDA build that PyPI serves for one release and CPU architecture."""

    build: str
    pythons: list[str]
    cudnn: str
    cudnn_compiled: str | None
    archs: list[str]


def torch_releases() -> list[str]:
    return list(table("torch_pypi"))


def pypi_torch(release: str, arch: str) -> PypiTorch | None:
    """None for an unknown release, and for one whose PyPI wheel is CPU-only."""
    row = table("torch_pypi").get(release, {}).get(arch)
    return PypiTorch(**row) if row else None


def torch_builds(release: str, arch: str) -> list[str]:
    """The builds known to exist on any index. One that is missing here is unknown, not impossible."""
    if release not in table("torch_pypi"):
        return []
    if arch == "x86_64":
        return list(table("torch_builds").get(versions.trim(release, 2), {}))
    on_pypi = pypi_torch(release, arch)
    return [on_pypi.build] if on_pypi else []


def build_lines() -> set[str]:
    """Every cuXY that some release was built for."""
    return {build for builds in table("torch_builds").values() for build in builds}


def cudnn_package(cuda: str) -> str:
    return f"nvidia-cudnn-cu{versions.parts(cuda)[0]}"


def cudnn_releases(cuda: str, arch: str) -> list[str]:
    return list(table("cudnn").get(f"{cudnn_package(cuda)} {arch}", []))


def nvrtc_package(cuda: str) -> str:
    major = versions.parts(cuda)[0]
    return "nvidia-cuda-nvrtc" if major >= 13 else f"nvidia-cuda-nvrtc-cu{major}"
