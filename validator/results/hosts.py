"""The hosts that cells ran on, and those that they are meant for."""

from pydantic import Field

from validator.results.record import Record

APPTAINER_ROUTE = "nv"


class Gpu(Record):
    name: str
    compute_capability: str | None = None
    memory_bytes: int | None = None
    brand: str | None = None
    count: int = 1


class Host(Record):
    id: str
    arch: str
    driver: str | None = None
    driver_cuda: str | None = Field(default=None, description="The newest CUDA that the host's own driver implements.")
    gpus: list[Gpu] = []
    wsl: bool = False
    engine: str | None = None
    nodes: list[str] = Field(default=[], description="The Kubernetes or Slurm nodes that this host stands for.")
    gpu_route: str | None = Field(
        default=None, description="How containers got the GPU: cdi, hook or runtime, or nv for Apptainer's --nv."
    )

    def gpu_named(self, name: str | None) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.name == name), None)


class TargetHost(Record):
    """A kind of host that the chosen cell must work on."""

    name: str
    driver: str
    gpu: str
    arch: str | None = None
