"""What is known about a host, and about the cell on it."""

from dataclasses import dataclass
from functools import cached_property

from validator.catalog import gpus
from validator.catalog.compatibility import Driver
from validator.model import Gpu, Host
from validator.util import versions


@dataclass(frozen=True)
class Facts:
    """The facts that the rules read, and that go into a cause's summary and fix. Any of them may be unknown."""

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
    route: str | None = None
    """How the host attaches its GPUs to a container."""
    brand: str | None = None

    @classmethod
    def of(cls, host: Host, gpu: Gpu | None) -> "Facts":
        """Returns what is known of a host with one of its GPU models, before any cell has run there."""
        name, capability, brand = (gpu.name, gpu.compute_capability, gpu.brand) if gpu else (None, None, None)
        if name and not brand and (model := gpus.identify(name)):
            brand = model.brand
        driver_cuda = Driver.of(host.driver, host.driver_cuda, capability=capability).cuda
        return cls(host.driver, driver_cuda, name, capability, host.arch, host.wsl, route=host.gpu_route, brand=brand)

    @cached_property
    def sm(self) -> int:
        """Returns the GPU's number, such as 90, or 0 if it is not known."""
        return gpus.sm(str(self.capability)) if len(versions.parts(self.capability or "")) == 2 else 0

    @property
    def is_jetson(self) -> bool:
        return bool(self.sm) and gpus.is_jetson(str(self.capability))

    @property
    def the_gpu(self) -> str:
        """Returns the GPU as a sentence names it, such as `H100 (sm_90)`."""
        return (self.gpu or "this GPU") + (f" (sm_{self.sm})" if self.sm else "")

    @property
    def the_driver(self) -> str:
        """Returns the driver as a sentence names it, such as `driver 580`."""
        name = "Windows driver" if self.wsl else "driver"
        return f"{name} {self.branch}" if self.branch else f"the {name}"

    @cached_property
    def branch(self) -> int:
        return (*versions.parts(self.driver or ""), 0)[0]

    @cached_property
    def cuda_driver(self) -> Driver:
        """Returns the driver, which can tell whether it runs a given build."""
        return Driver.of(self.driver, self.driver_cuda, self.wsl, self.capability if self.sm else None)
