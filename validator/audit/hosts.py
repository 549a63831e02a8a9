"""Hosts that are only described, by a driver and a GPU."""

from collections.abc import Sequence

from validator.catalog import gpus, toolkits
from validator.matrix.model import Target
from validator.model import Gpu, Host
from validator.util.errors import UsageError


def described(name: str, driver: str | None, gpu: str | None, arch: str | None) -> Host:
    model = gpus.identify(gpu) if gpu else None
    if gpu and not model:
        raise UsageError(
            f"unknown GPU {gpu!r}; give a name such as A100 or 'RTX 4090', or its compute capability, such as 8.6 "
            "(`nvidia-smi --query-gpu=compute_cap --format=csv` shows it)"
        )
    found = []
    if gpu and model:
        label = gpu.strip() if model.name else f"a compute capability {model.capability} GPU"
        found.append(Gpu(name=label, compute_capability=model.capability, brand=model.brand))
    return Host(
        id=name,
        arch=arch or (model.arch if model else "x86_64"),
        driver=driver,
        driver_cuda=toolkits.driver_cuda(driver) if driver else None,
        gpus=found,
        wsl=bool(driver and toolkits.is_windows_driver(driver)),
    )


def models(host: Host) -> Sequence[Gpu | None]:
    """Returns what each cell gets a record for: every GPU model of the host, or one None if it has none."""
    return host.gpus or (None,)


def for_targets(targets: Sequence[Target]) -> list[Host]:
    names = [target.name for target in targets]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two targets are called {repeated!r}; remove one, or give each a name of its own")
    return [described(target.name, target.driver, target.gpu, target.arch) for target in targets]
