"""What is known about the place where something failed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Facts:
    """The numbers that go into a cause's summary and fix. Any of them may be unknown."""

    driver: str | None = None
    driver_cuda: str | None = None
    gpu: str | None = None
    capability: str | None = None
    arch: str | None = None
    wsl: bool = False
    cuda: str | None = None
    """The toolkit: the image's, or the NVRTC that was loaded."""
    cuda_python: str | None = None
    libcuda: str | None = None
    """The path of the mapped libcuda."""
    python: str | None = None
    torch: str | None = None
    torch_cuda: str | None = None
    torch_archs: tuple[str, ...] = ()
    cudnn: str | None = None
    cudnn_compiled: str | None = None
