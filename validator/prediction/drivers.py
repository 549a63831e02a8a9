"""The driver against the GPU, the toolkit, torch's runtime and the image."""

from validator import versions
from validator.catalog import gpus
from validator.diagnosis import host_rules
from validator.diagnosis.problems import Problems, predicted
from validator.prediction.cell_on_host import CellOnHost


def _host(case: CellOnHost) -> Problems:
    return host_rules.host(case.place)


def _runtimes(case: CellOnHost) -> Problems:
    if case.place.cuda_driver.is_too_old_for(case.stack.torch.cuda):
        yield predicted("driver-too-old", "torch-gpu")


def _toolkit(case: CellOnHost) -> Problems:
    if case.has_nvrtc:
        yield from host_rules.toolkit_against_driver(case.stack.cuda, case.place)


def _forward_compatibility(case: CellOnHost) -> Problems:
    if case.has_images:
        yield from host_rules.forward_compatibility(
            case.place, versions.trim(case.stack.cuda, 2), case.stack.torch.cuda
        )


def _gate(case: CellOnHost) -> Problems:
    place, cuda = case.place, versions.trim(case.stack.cuda, 2)
    if case.requirement:
        yield from host_rules.gate(place, case.requirement)
    elif case.has_images and place.cuda_driver.is_older_than(cuda):
        if place.brand in gpus.CONSUMER_BRANDS:  # No image since 12.5 excuses them.
            yield from host_rules.gate(place, (f"cuda>={cuda}",))
        elif place.route not in host_rules.LENIENT_ROUTES:
            yield host_rules.depends_on_route(f"NVIDIA's hook may refuse an image that asks for cuda>={cuda}")


RULES = (_host, _runtimes, _forward_compatibility, _gate, _toolkit)
