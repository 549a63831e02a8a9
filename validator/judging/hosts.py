"""Hosts that are only described, and what a host's driver and GPU rule out whatever else is known of the cell."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from validator.catalog import compatibility, gpus, images, requirements, toolkits
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Problems, Weight, gap, note, predicted
from validator.model import APPTAINER_ROUTE, Gpu, Host, Remedy
from validator.util import versions
from validator.util.errors import UsageError

LENIENT_ROUTES: dict[str | None, str] = {"cdi": "CDI", APPTAINER_ROUTE: "Apptainer"}
"""Those that start an image whatever it demands of the driver."""
_WIDEST_PIN_GAP = 2
"""In minors, between the cuDNN that a torch pins and the one it was compiled against: 2.8 pins 9.10, and has 9.8."""
UNUSED_PTX = "NVRTC writes PTX that is too new for the driver, which matters only to code that asks it for PTX"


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
        driver_cuda=toolkits.driver_cuda(driver, bool(model and gpus.is_jetson(model.capability))) if driver else None,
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
    elif place.is_jetson:
        yield note("a Jetson takes its driver from JetPack, which these rules know only by its number")
    elif place.driver:
        needed, last = int(toolkits.branches_for(place.sm)[0]), toolkits.last_branch(place.sm)
        if toolkits.first_for(place.sm) and place.branch < needed:
            summary = f"driver {place.branch} is older than {place.gpu}, which needs {needed}, so nothing runs on it"
            move = Remedy(action="move-driver", values=(str(needed),))
            problem = predicted("driver-too-old", "driver", summary, f"move to driver {needed} or later")
            yield replace(problem, remedies=(move,))
        if last and place.branch >= last + 10:
            yield gap(f"driver {place.branch} does not support {place.gpu}: its last branch is {last}")


def toolkit_against_driver(cuda: str, place: Facts) -> Problems:
    """Yields a problem if the driver cannot run what this toolkit compiles.

    A run compiles a kernel with the toolkit's NVRTC, as a cubin and as PTX.
    """
    if place.cuda_driver.is_too_old_for(cuda):
        yield predicted("driver-too-old", "kernel-cubin")
    elif place.cuda_driver.rejects_ptx_of(cuda):
        summary = f"CUDA {versions.trim(cuda, 2)} writes PTX that {place.the_driver} cannot compile"
        yield predicted("ptx-unsupported-toolchain", "kernel-ptx", summary)


def with_forward_compatibility(
    place: Facts, cuda: str | None, problems_on: Callable[[Facts], list[Problem]], falls_back: bool = False
) -> list[Problem]:
    """Returns an image's problems on a host, with the libcuda that it will really use there.

    `cuda` is the version of the image's forward-compatibility libcuda, if it has one. The container toolkit prefers
    that to an older host's, and Apptainer does not. With `falls_back`, the image tries it first, as NGC's do.
    """
    on_own_driver = problems_on(place)
    is_unused = place.wsl or place.is_jetson or place.route == APPTAINER_ROUTE
    if is_unused or not (cuda and place.cuda_driver.is_older_than(cuda)):
        return on_own_driver
    if place.brand in (*gpus.CONSUMER_BRANDS, *gpus.WORKSTATION_BRANDS):
        return on_own_driver if falls_back else [*_refused_by_the_gpu(place, cuda, on_own_driver), *on_own_driver]
    on_images_driver = problems_on(replace(place, driver_cuda=cuda))
    remaining = set(map(_key, on_images_driver))
    mended = [problem for problem in on_own_driver if _key(problem) not in remaining]
    if not any(problem.weight <= Weight.LIMITS for problem in mended):
        return on_own_driver
    if not images.accepts_by_forward_compatibility(cuda, place.branch):
        return [*on_own_driver, note(f"the image's own libcuda, of CUDA {cuda}, does not support {place.the_driver}")]
    if place.brand not in gpus.DATA_CENTER_BRANDS:
        outcome = f"a data-center GPU runs as on a CUDA {cuda} driver, and a GeForce fails (804)"
        return [*on_own_driver, _depends_on_compat(f"with the image's own libcuda, {outcome}")]
    if not any(problem.weight == Weight.BREAKS for problem in mended):
        unless = "unless the image's forward-compatibility libcuda is switched on, as NVIDIA's Container Toolkit does"
        return [
            replace(p, summary=f"{p.summary}, {unless}", conditional=True) if p in mended and p.summary else p
            for p in on_own_driver
        ]
    summary = (
        f"{place.the_driver} supports CUDA up to {place.driver_cuda}, so this leans on the image's "
        f"forward-compatibility libcuda of CUDA {cuda}, which NVIDIA's Container Toolkit switches on"
    )
    return [Problem("needs-forward-compat", Weight.LIMITS, summary, cuda=cuda, conditional=True), *on_images_driver]


def _key(problem: Problem) -> tuple[str | None, ...]:
    return problem.cause, problem.package, problem.file, problem.check


def _depends_on_compat(reason: str) -> Problem:
    return note(f"this depends on forward compatibility: {reason}", conditional=True)


def _refused_by_the_gpu(place: Facts, cuda: str, on_own_driver: Sequence[Problem]) -> Problems:
    """Yields error 804, which a GPU without forward compatibility gives for a libcuda newer than its driver."""
    certain = place.brand in gpus.CONSUMER_BRANDS
    why = f"{place.gpu} has no" if certain else "only a few workstation GPUs have"
    summary = (
        f"the image's cuda-compat libcuda, of CUDA {cuda}, is newer than {place.the_driver} and takes its place, "
        f"and {why} forward compatibility"
    )
    yield replace(predicted("forward-compat-unsupported-gpu", "driver", summary, certain=certain), cuda=cuda)
    if not any(problem.weight == Weight.BREAKS for problem in on_own_driver):
        yield _depends_on_compat("if cuda-compat is absent or switched off, the host's own driver is used")


def weight_of_unasked_toolkit(cause: str | None, nvrtc: str | None, facts: Facts, needs_ptx: bool) -> Weight:
    """Returns the most that a fault of an existing environment's NVRTC can weigh. `nvrtc` is its path.

    Nobody has asked for this toolkit. torch has its own compiler, and few libraries have NVRTC write PTX.
    """
    is_the_systems = not nvrtc or (nvrtc.startswith(("/usr/", "/opt/nvidia/")) and "-packages/" not in nvrtc)
    if cause == "ptx-unsupported-toolchain":
        return Weight.LIMITS if is_the_systems or needs_ptx else Weight.NOTE
    if cause not in ("nvrtc-arch-unsupported", "driver-too-old") or not facts.torch_cuda:
        return Weight.BREAKS
    torch_suits = not compatibility.toolkit_lacks_gpu(facts.torch_cuda, facts.capability)
    return Weight.LIMITS if torch_suits and not facts.cuda_driver.is_too_old_for(facts.torch_cuda) else Weight.BREAKS


def nvcc_against_torch(cuda: str | None, torch_cuda: str | None) -> Problems:
    """Yields a problem if torch would refuse to build extensions with this toolkit's nvcc."""
    if cuda and torch_cuda and versions.parts(cuda)[:1] != versions.parts(torch_cuda)[:1]:
        summary = f"nvcc is of CUDA {cuda} and torch of CUDA {torch_cuda}, so torch refuses to build extensions"
        yield predicted("nvcc-differs-from-torch", "nvcc", summary)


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


def cudnn_against_torch(cudnn: str, torch: str, compiled: str | None, pinned: str | None) -> Problems:
    """Yields a problem if torch would refuse this cuDNN, and a gap where that is not known for sure."""
    loaded, floor = versions.parts(cudnn)[:2], versions.parts(compiled or pinned or "")[:2]
    if not loaded:
        return
    if not floor:
        yield gap(f"the cuDNN that torch {torch} was compiled against is not known")
    elif not compatibility.torch_accepts_cudnn(str(compiled or pinned), cudnn):
        certain = bool(compiled) or loaded[0] != floor[0] or floor[1] - loaded[-1] > _WIDEST_PIN_GAP
        against = f"was compiled against {compiled}" if compiled else f"pins {pinned}"
        summary = f"torch {torch} {against}, and this cell loads cuDNN {cudnn}"
        fix = f"use cuDNN {floor[0]}.{floor[1]} or a later {floor[0]}.x, such as the bundled one"
        yield predicted("cudnn-version-incompatible", "cudnn-load", summary, fix, certain)
        if not certain:
            yield gap("this torch may have been compiled against an older cuDNN than it pins")
