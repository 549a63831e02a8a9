"""Hosts that are only described, and what a host's driver and GPU rule out whatever else is known of the cell."""

from collections.abc import Sequence
from functools import cache

from validator.catalog import compatibility, gpus, images, requirements, toolkits
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Problems, gap, note, predicted
from validator.model import APPTAINER_ROUTE, Gpu, Host
from validator.util import versions
from validator.util.errors import UsageError

LENIENT_ROUTES: dict[str | None, str] = {"cdi": "CDI", APPTAINER_ROUTE: "Apptainer"}
"""Those that start an image whatever it demands of the driver."""


def described(name: str, driver: str | None, gpu: str | None, arch: str | None) -> Host:
    """Returns a host that the user describes by its driver and its GPU."""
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


def host(place: Facts) -> Problems:
    """Yields what is unknown about the host, and any clash between its driver and its GPU."""
    if not place.driver_cuda:
        yield gap("the driver is not known")
    if not place.capability:
        yield gap("the GPU is not known")
    elif gpus.is_jetson(place.capability):
        yield note("a Jetson takes its driver from JetPack, which these rules know only by its number")
    elif place.driver:
        first, last = toolkits.first_driver(place.sm), toolkits.last_branch(place.sm)
        if first and place.branch < versions.parts(first)[0]:
            needed = versions.parts(first)[0]
            summary = f"driver {place.branch} is older than {place.gpu}, which needs {needed}, so nothing runs on it"
            yield predicted("driver-too-old", "driver", summary, f"move to driver {needed} or later")
        if last and place.branch >= last + 10:
            yield gap(f"driver {place.branch} does not support {place.gpu}: its last branch is {last}")


def toolkit_against_driver(cuda: str, place: Facts) -> Problems:
    """Yields a problem if the driver cannot run what this toolkit compiles.

    A run compiles a kernel with the toolkit's NVRTC, as a cubin and as PTX.
    """
    if place.cuda_driver.is_too_old_for(cuda):
        yield predicted("driver-too-old", "kernel-cubin")
    elif place.cuda_driver.rejects_ptx_of(cuda):
        yield predicted("ptx-unsupported-toolchain", "kernel-ptx")


def forward_compatibility(place: Facts, cuda: str, runtime: str | None = None) -> Problems:
    """Yields the problems and notes that come of an image's libcuda being newer than the host's.

    NVIDIA's images carry their toolkit's libcuda, and the container toolkit prefers it to an older host's.

    Apptainer never switches it on. `cuda` is that libcuda's version, and `runtime` the CUDA that torch was built for.
    """
    if not place.cuda_driver.is_older_than(cuda) or place.wsl or place.route == APPTAINER_ROUTE:
        return
    if place.brand in gpus.CONSUMER_BRANDS:
        summary = (
            f"the CUDA {cuda} image's cuda-compat libcuda is newer than driver {place.branch} and takes its place, "
            f"and {place.gpu} has no forward compatibility"
        )
        yield predicted("forward-compat-unsupported-gpu", "driver", summary)
        if not (place.cuda_driver.is_too_old_for(cuda) or place.cuda_driver.is_too_old_for(runtime)):
            yield note(
                "this depends on forward compatibility: if cuda-compat is absent or switched off, only PTX fails", True
            )
        return
    if place.brand in gpus.WORKSTATION_BRANDS:
        summary = (
            f"the CUDA {cuda} image's cuda-compat libcuda may take the place of driver {place.branch}'s, "
            "and only a few workstation GPUs have forward compatibility"
        )
        yield predicted("forward-compat-unsupported-gpu", "driver", summary, certain=False)
    branches = images.excused_branches(cuda)
    if branches is not None and place.branch not in branches:
        outcome = f"it does not support driver {place.branch}, and fails with error 803 if it is switched on"
    elif place.brand in gpus.DATA_CENTER_BRANDS:
        outcome = f"if the container toolkit switches it on, this GPU runs as on a CUDA {cuda} driver"
    elif place.brand in gpus.WORKSTATION_BRANDS:
        outcome = "if it is switched on, this GPU fails (804) unless NVIDIA lists it as NGC-Ready"
    else:
        outcome = f"if it is switched on, a data-center GPU runs as on a CUDA {cuda} driver, and a GeForce fails (804)"
    yield note(
        "this depends on forward compatibility: the prediction is for the host's libcuda, "
        f"but NVIDIA's image has its own, and {outcome}",
        conditional=True,
    )


@cache
def _meets(place: Facts, expressions: tuple[str, ...]) -> bool | None:
    known = {"cuda": place.driver_cuda, "driver": place.driver, "arch": place.capability, "brand": place.brand}
    return requirements.met(list(expressions), known)


def depends_on_route(reason: str) -> Problem:
    return note(f"this depends on the attach route: {reason}", conditional=True)


def gate(place: Facts, expressions: tuple[str, ...]) -> Problems:
    """Yields what follows if the host may not meet an image's NVIDIA_REQUIRE_* expressions.

    NVIDIA's hook enforces them. CDI does not, nor does the nvidia runtime from 1.18.
    """
    if not (expressions and place.driver_cuda):
        return
    met = _meets(place, expressions)
    if met:
        return
    asked = next(expression for expression in expressions if not _meets(place, (expression,))).split()[0]
    if lenient := LENIENT_ROUTES.get(place.route):
        if met is False:
            yield note(f"the image's declared driver requirement ({asked}) is not met, which {lenient} does not check")
    elif met is None:
        yield depends_on_route(f"NVIDIA's hook waives the image's {asked} for some brands of GPU only")
    elif place.route == "hook":
        yield predicted("image-requires-newer-driver", "driver")
    else:
        summary = f"the image asks for {asked}, which driver {place.branch} does not meet"
        # Docker Desktop attaches GPUs by the hook.
        yield predicted("image-requires-newer-driver", "driver", summary, certain=place.wsl and not place.route)
        yield depends_on_route("NVIDIA's hook refuses this image, and CDI does not check its requirement")


def toolkit_against_gpu(cuda: str, place: Facts, has_nvcc: bool = False) -> Problems:
    """Yields a problem if this toolkit's compilers do not know the GPU."""
    toolkit = toolkits.toolkit(cuda)
    if not (toolkit and compatibility.toolkit_lacks_gpu(cuda, place.capability)):
        return
    summary = f"the compilers of CUDA {cuda} do not know sm_{place.sm}"
    if compatibility.code_for((f"sm_{number}" for number in toolkit.archs), str(place.capability)) == "cubin":
        summary += ", although their code for an earlier GPU runs on it"
        yield predicted("nvrtc-arch-unsupported", "nvcc" if has_nvcc else None, summary)
    else:
        yield predicted("nvrtc-arch-unsupported", "kernel-cubin", summary)
