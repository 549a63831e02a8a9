"""Works out which image references could be a stack's base, and finds the first that exists."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from validator.catalog import images
from validator.matrix.image_names import Reference
from validator.resolving.stacks import Stack
from validator.sources.registries import Registries
from validator.util import versions
from validator.util.errors import CellProblem, DoesNotExist

T = TypeVar("T")

_MOST_PATCHES = 12


@dataclass(frozen=True)
class WantedBase:
    """The part of a stack that chooses its base, for a cell that has no stack of wheels."""

    cuda: str
    cudnn: str
    """`image` for a base with cuDNN."""
    os: str
    flavor: str
    base_image: str
    """The template."""


def reference(template: str, stack: Stack | WantedBase, patch: str) -> str:
    """Returns the template filled in for the stack, with `patch` as its full CUDA version."""
    flavor = f"{images.cudnn_token(patch)}-{stack.flavor}" if stack.cudnn == "image" else stack.flavor
    return template.format(cuda=patch, cuda_short=versions.trim(patch, 2), flavor=flavor, os=stack.os)


def possible(template: str, stack: Stack | WantedBase) -> list[str]:
    """Returns every reference that would do, newest patch first."""
    exact = len(versions.parts(stack.cuda)) == 3
    patches = [stack.cuda] if exact else [f"{stack.cuda}.{patch}" for patch in reversed(range(_MOST_PATCHES))]
    return list(dict.fromkeys(reference(template, stack, patch) for patch in patches))


def known(template: str, stack: Stack | WantedBase) -> list[str]:
    """Returns the references that NVIDIA is known to have published, newest first."""
    return list(dict.fromkeys(reference(template, stack, patch) for patch in known_patches(stack)))


def known_patches(stack: Stack | WantedBase) -> list[str]:
    patches = images.patches(stack.cuda, stack.os)
    if stack.cudnn != "image":
        return patches
    if stack.flavor == "base":
        return []
    return [patch for patch in patches if images.image_cudnn(patch, stack.os) or versions.parts(patch) > (13,)]


def candidates(
    template: str, stack: Stack | WantedBase, registries: Registries | None, local: Collection[str] = ()
) -> list[str]:
    """Returns the references to try, in order.

    The engine may reach a registry that this machine cannot, so a registry that does not answer is no error.
    """
    options = possible(template, stack)
    if len(options) == 1:
        return options
    listed = _listed(options, registries)
    found = [option for option in options if option in local or option in (listed or ())]
    if found:
        return found[:1]
    if listed is not None:
        repository = Reference.parse(options[0]).repository
        if registries and not registries.tags(repository):
            summary = f"the registry has no images in {repository}"
            raise CellProblem("mirror-incomplete", summary, "push the image to the mirror, or correct base_image")
        raise missing(template, stack)
    expected = known(template, stack)
    return expected + [option for option in options[-4:] if option not in expected]


def first_found(
    template: str,
    stack: Stack | WantedBase,
    registries: Registries | None,
    local: Collection[str],
    fetch: Callable[[str], T],
) -> T:
    """Returns what `fetch` gives for the first of the candidates that exists."""
    for image in candidates(template, stack, registries, local):
        try:
            return fetch(image)
        except CellProblem as problem:
            if problem.cause != "image-tag-not-found" or "@" in image:
                raise
    raise missing(template, stack)


def _listed(options: list[str], registries: Registries | None) -> list[str] | None:
    """Returns the options that the registry has, or None if it cannot be asked."""
    parsed = [Reference.parse(option) for option in options]
    if not registries or len({image.repository for image in parsed}) > 1:
        return None
    try:
        tags = set(registries.tags(parsed[0].repository))
    except CellProblem:
        return None
    return [option for option, image in zip(options, parsed, strict=True) if image.tag in tags]


def missing(template: str, stack: Stack | WantedBase) -> CellProblem:
    """Returns the problem to raise when the registry has said that it has none of the candidates."""
    if template != images.DEFAULT_TEMPLATE and (published := known(template, stack)):
        summary = f"NVIDIA publishes this base, but the registry has no {published[0]}"
        return CellProblem("mirror-incomplete", summary, "push the image to the mirror, or correct base_image")
    wanted = reference(template, stack, stack.cuda if len(versions.parts(stack.cuda)) == 3 else f"{stack.cuda}.*")
    return DoesNotExist("image-tag-not-found", f"there is no image {wanted}", "choose another cuda, os or flavor")
