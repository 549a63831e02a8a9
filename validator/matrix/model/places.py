"""Where images and wheels come from, and the hosts and the cluster that cells are meant for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """Where images and wheels come from. Values may hold `${VARIABLE}`, which is filled in when a run starts."""

    base_image: str | None = None
    index_url: str | None = None
    torch_index_url: str | None = None
    apt_mirror: str | None = None
    python_mirror: str | None = None
    wheelhouse: str | None = None
    ca_bundle: str | None = None
    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: str | None = None
    network: str | None = None


@dataclass(frozen=True)
class Target:
    """A kind of host that the chosen cell must work on."""

    name: str
    driver: str
    gpu: str
    """A compute capability or a common name."""
    arch: str | None = None


@dataclass(frozen=True)
class Cluster:
    registry: str | None = None
    """The repository that built cells are pushed to."""
    context: str | None = None
    namespace: str | None = None
    selector: str | None = None
    resource: str = "nvidia.com/gpu"
    runtime_class: str | None = None
    tolerations: tuple[str, ...] = ()
    """Each as kubectl spells a taint: KEY[=VALUE][:EFFECT]."""
    pull_secrets: tuple[str, ...] = ()
    every_node: bool = False


@dataclass(frozen=True)
class Slurm:
    partitions: tuple[str, ...] = ()
    """Empty means every partition with GPUs that the user can see."""
    gpu_types: tuple[str, ...] = ()
    account: str | None = None
    srun_options: tuple[str, ...] = ()
    """Each as it would be typed after srun."""
    every_node: bool = False
