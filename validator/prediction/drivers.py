"""The driver against the GPU, the toolkit, torch's runtime and the image."""

from functools import cache

from validator import versions
from validator.catalog import architectures, gpus, images, requirements, toolkits
from validator.prediction.cell_on_host import CellOnHost, Place
from validator.prediction.rule_results import Gap, Note, RuleResults, Trouble


@cache
def _minor(version: str | None) -> tuple[int, ...]:
    return versions.parts(version or "")[:2]


@cache
def _cannot_run(place: Place, cuda: str) -> bool:
    """Minor-version compatibility: any driver of a CUDA major runs the cubins of all its minors."""
    if not place.driver_cuda or _minor(cuda) <= _minor(place.driver_cuda):
        return False
    if _minor(cuda)[0] > _minor(place.driver_cuda)[0]:
        return True
    toolkit, numbers = toolkits.toolkit(cuda), versions.parts(place.driver or "")
    if not toolkit or place.wsl or (place.capability and architectures.is_jetson(place.capability)):
        return False  # Windows and JetPack number their drivers otherwise.
    return numbers < versions.parts(toolkit.minor_compat_driver)[: len(numbers)]


def host(place: Place) -> RuleResults:
    if not place.driver_cuda:
        yield Gap("the driver is not known")
    if not place.capability:
        yield Gap("the GPU is not known")
    elif architectures.is_jetson(place.capability):
        yield Note("a Jetson takes its driver from JetPack, which these rules know only by its number")
    elif place.driver:
        first, last = toolkits.first_driver(place.sm), toolkits.last_branch(place.sm)
        if first and place.branch < versions.parts(first)[0]:
            needed = versions.parts(first)[0]
            summary = f"driver {place.branch} is older than {place.gpu}, which needs {needed}, so nothing runs on it"
            yield Trouble("driver-too-old", "driver", summary, f"move to driver {needed} or later")
        if last and place.branch >= last + 10:
            yield Gap(f"driver {place.branch} does not support {place.gpu}: its last branch is {last}")


def _host(case: CellOnHost) -> RuleResults:
    return host(case.place)


def _runtimes(case: CellOnHost) -> RuleResults:
    if _cannot_run(case.place, case.stack.torch.cuda):
        yield Trouble("driver-too-old", "torch-gpu")
    if case.has_nvrtc and _cannot_run(case.place, case.stack.cuda):
        yield Trouble("driver-too-old", "kernel-cubin")


def _ptx(case: CellOnHost) -> RuleResults:
    limit, cuda = case.place.driver_cuda, case.stack.cuda
    if not (case.has_nvrtc and limit and _minor(cuda) > _minor(limit)) or _cannot_run(case.place, cuda):
        return
    writer, reader = toolkits.toolkit(cuda), toolkits.toolkit(limit)
    if writer and reader and writer.ptx == reader.ptx:
        return
    if writer or case.place.branch <= versions.parts(toolkits.newest().driver)[0]:
        yield Trouble("ptx-unsupported-toolchain", "kernel-ptx")


def _forward_compatibility(case: CellOnHost) -> RuleResults:
    """NVIDIA's images carry their toolkit's libcuda, and the container toolkit prefers it to an older host's."""
    place, cuda = case.place, versions.trim(case.stack.cuda, 2)
    if not (case.has_images and place.driver_cuda and _minor(cuda) > _minor(place.driver_cuda)) or place.wsl:
        return
    if place.brand in gpus.CONSUMER_BRANDS:
        summary = (
            f"the CUDA {cuda} image's cuda-compat libcuda is newer than driver {place.branch} and takes its place, "
            f"and {place.gpu} has no forward compatibility"
        )
        yield Trouble("forward-compat-unsupported-gpu", "driver", summary)
        if not (_cannot_run(place, cuda) or _cannot_run(place, case.stack.torch.cuda)):
            yield Note("hangs on forward compatibility: where cuda-compat is absent or off, only PTX fails", True)
        return
    if place.brand in gpus.WORKSTATION_BRANDS:
        summary = (
            f"the CUDA {cuda} image's cuda-compat libcuda may take the place of driver {place.branch}'s, "
            "and only a few workstation GPUs have forward compatibility"
        )
        yield Trouble("forward-compat-unsupported-gpu", "driver", summary, certain=False)
    branches = images.excused_branches(cuda)
    if branches is not None and place.branch not in branches:
        outcome = f"it does not support driver {place.branch}, and fails with error 803 if it is switched on"
    elif place.brand in gpus.DATA_CENTER_BRANDS:
        outcome = f"if the container toolkit switches it on, this GPU runs as on a CUDA {cuda} driver"
    elif place.brand in gpus.WORKSTATION_BRANDS:
        outcome = "if it is switched on, this GPU fails (804) unless NVIDIA lists it as NGC-Ready"
    else:
        outcome = f"if it is switched on, a data-center GPU runs as on a CUDA {cuda} driver, and a GeForce fails (804)"
    yield Note(
        f"hangs on forward compatibility: predicted for the host's libcuda, but NVIDIA's image has its own; {outcome}",
        hinges=True,
    )


@cache
def _meets(place: Place, expressions: tuple[str, ...]) -> bool | None:
    known = {"cuda": place.driver_cuda, "driver": place.driver, "arch": place.capability, "brand": place.brand}
    return requirements.met(list(expressions), known)


def gate(place: Place, expressions: tuple[str, ...]) -> RuleResults:
    """NVIDIA's hook enforces an image's NVIDIA_REQUIRE_*. CDI does not, nor does the nvidia runtime from 1.18."""
    if not (expressions and place.driver_cuda) or (met := _meets(place, expressions)):
        return
    asked = next(expression for expression in expressions if not _meets(place, (expression,))).split()[0]
    if place.route == "cdi":
        if met is False:
            yield Note(f"the image's declared driver requirement ({asked}) is not met, which CDI does not check")
    elif met is None:
        yield Note(f"hangs on the attach route: NVIDIA's hook waives the image's {asked} for some brands only", True)
    elif place.route == "hook":
        yield Trouble("image-requires-newer-driver", "driver")
    else:
        summary = f"the image asks for {asked}, which driver {place.branch} does not meet"
        # Docker Desktop attaches GPUs by the hook.
        yield Trouble("image-requires-newer-driver", "driver", summary, certain=place.wsl and not place.route)
        yield Note("hangs on the attach route: NVIDIA's hook refuses this image, and CDI does not check", True)


def _gate(case: CellOnHost) -> RuleResults:
    place, cuda = case.place, versions.trim(case.stack.cuda, 2)
    if case.requirement:
        yield from gate(place, case.requirement)
    elif case.has_images and place.driver_cuda and _minor(cuda) > _minor(place.driver_cuda):
        if place.brand in gpus.CONSUMER_BRANDS:  # No image since 12.5 excuses them.
            yield from gate(place, (f"cuda>={cuda}",))
        elif place.route != "cdi":
            yield Note(f"hangs on the attach route: NVIDIA's hook may refuse an image that asks for cuda>={cuda}", True)


RULES = (_host, _runtimes, _forward_compatibility, _gate, _ptx)
