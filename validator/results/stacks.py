"""A cell's software: what was resolved for it, and what it really loaded."""

from typing import Literal

from pydantic import Field

from validator.results.record import Record


class Pin(Record):
    """One wheel of a lock."""

    name: str
    version: str
    url: str
    sha256: str | None = None
    size: int | None = None


class LineChange(Record):
    file: str
    line: int
    old: str
    new: str


class OwnBuild(Record):
    """How the user's Dockerfile was built for a cell."""

    target: str | None = None
    args: dict[str, str] = Field(default={}, description="The build arguments, with ${NAME} left as it is.")
    bases: dict[str, str] = Field(default={}, description="For each image that the file names, the one that was used.")
    changes: list[LineChange] = Field(default=[], description="What would make the file build this cell by default.")


class Resolved(Record):
    image: str | None = None
    digest: str | None = None
    image_pinned: str | None = Field(default=None, description="By digest, or by id for an image from no registry.")
    image_bytes: int | None = None
    python: str | None = None
    torch: str | None = Field(default=None, description="The release with its build: 2.8.0+cu128.")
    cudnn: str | None = None
    cudnn_pinned: str | None = Field(default=None, description="The cuDNN that this torch build asks for.")
    lock: list[Pin] = []
    kernel_lock: list[Pin] = []
    download_bytes: int | None = Field(default=None, description="Of the wheels, with nothing in the store.")
    image_user: str | None = None
    imports: list[str] = Field(default=[], description="The modules of the local packages.")
    built_from: list[str] | None = Field(
        default=None,
        description="For each wheel that was built from a URL or a project: the URL, or a hash of the code.",
    )
    system_packages: list[str] = []
    compiler: bool = Field(default=False, description="The image has a C compiler and Python's headers added.")
    env: dict[str, str] = Field(default={}, description="The matrix's variables, with ${NAME} left as it is.")
    image_requirement: list[str] = Field(default=[], description="The image's NVIDIA_REQUIRE_* expressions.")
    image_requirement_met: bool | None = None
    dockerfile: OwnBuild | None = None


class Loaded(Record):
    """What the probe's processes had mapped."""

    python: str | None = None
    torch: str | None = None
    torch_cuda: str | None = None
    torch_archs: list[str] = []
    cudnn: str | None = None
    cudnn_compiled: str | None = None
    cudnn_pinned: str | None = None
    nvrtc: str | None = None
    cuda_python: str | None = None
    libcuda: str | None = None
    driver_cuda: str | None = None
    forward_compat: bool | None = None
    libraries: dict[str, list[str]] = Field(default={}, description="Paths, for the kernel and the torch process.")


class GpuPackage(Record):
    """A distribution that has device code, links CUDA or torch, or is a known library."""

    name: str
    version: str
    verified: Literal["read", "loaded", "ran"] = Field(
        default="read", description="How far it got: its files were read, it loaded, or its operation ran on the GPU."
    )
    broken: bool = False
    ignored: bool = Field(default=False, description="The matrix's `ignore` names it, so it was not loaded.")
    for_torch_only: bool = Field(default=False, description="It is installed only because torch requires it.")
    built_for: str | None = Field(default=None, description="The CUDA that it was built with, if its binaries tell.")
