"""Finds an image in a file, in the engine or in its registry, and reads what is in it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from validator.backends.docker import engine as engines
from validator.backends.docker import transfers
from validator.matrix.image_names import Reference, is_image_name
from validator.sources.images import cache, remote, saved
from validator.sources.images.model import BadImage, Image, ImageContents
from validator.sources.registries import Registries
from validator.sources.site_settings import Sources
from validator.store.client import store_lease
from validator.util.disk import home
from validator.util.errors import CellProblem, HostError, UsageError, ValidatorError
from validator.util.tasks import Task

Where = Literal["auto", "engine", "registry"]


def is_in_engine(name: str) -> bool:
    if not engines.configured():
        return False
    with suppress(HostError, CellProblem), closing(engines.Engine()) as engine, engines.engine_faults():
        return bool(engine.inspect(name))
    return False


def read_saved(path: Path, task: Task, arch: str | None = None) -> list[ImageContents]:
    """Reads each image in an archive from `docker save`, or in an OCI layout."""
    with _explained(str(path), UsageError):
        return [cache.read(image, task) for image in saved.find(path, arch, task)]


def read_image(
    name: str, sources: Sources, task: Task, arch: str | None = None, where: Where = "auto"
) -> ImageContents:
    """Reads an image from the engine or from its registry. Nothing is pulled into the engine.

    By default it reads the engine's copy, unless there is none or the tag has moved since its pull.
    """
    if not is_image_name(name):
        raise UsageError(f"there is no such file or folder as {name}, and it is not the name of an image")
    registries = Registries(sources)
    with _explained(name, ValidatorError), ExitStack() as stack:
        if where == "registry" or (where == "auto" and not engines.configured()):
            return cache.read(_in_registry(name, registries, arch, ""), task)
        try:
            engine = stack.enter_context(closing(engines.Engine()))
        except HostError:
            if where == "engine":
                raise
            return cache.read(_in_registry(name, registries, arch, "no Docker engine answers, and "), task)
        with engines.engine_faults():
            details = engine.inspect(name)
        if not details and where == "engine":
            raise UsageError(f"the Docker engine has no image {name}")
        if not details:
            return cache.read(_in_registry(name, registries, arch, "the Docker engine does not have it, and "), task)
        pinned = transfers.pinned(engine, name, details, registries if where == "auto" else None)
        compared = transfers.compare(name, pinned, details, registries) if where == "auto" else transfers.Comparison()
        if compared.moved_to:
            return replace(cache.read(_in_registry(name, registries, arch, ""), task), notes=compared.notes)
        image = transfers.describe(name, pinned.rpartition("@")[2], details)
        wrong_cpu = arch and arch != image.configuration.arch and where == "auto"
        sibling = _for_other_cpu(pinned, registries, arch) if wrong_cpu else None
        if sibling:
            return cache.read(replace(sibling, name=name), task)
        transfers.read_into_cache(engine, image, details, task)
        return replace(cache.read(image, task), notes=compared.notes)


def _in_registry(name: str, registries: Registries, arch: str | None, about_engine: str) -> Image:
    registry = Reference.parse(name).registry
    try:
        image = remote.find(name, registries, arch)
    except CellProblem as problem:
        # Docker Hub also refuses a name that does not exist.
        advice = ""
        if problem.cause == "registry-auth-failed":
            advice = f"; check the name, or run `docker login {registry}`"
        raise CellProblem(problem.cause, f"{about_engine}{problem}{advice}") from None
    if not image:
        raise UsageError(f"cannot find {name}: {about_engine}{registry} has no such image")
    return image


def _for_other_cpu(pinned: str, registries: Registries, arch: str | None) -> Image | None:
    """Returns the registry's build of the same image for `arch`, if there is one.

    A laptop's engine pulls the image for its own CPU. The index that it came from may have the GPU host's too.
    """
    with suppress(CellProblem):
        image = remote.find(pinned, registries, arch) if "@" in pinned else None
        return image if image and image.configuration.arch == arch else None
    return None


@contextmanager
def _explained(name: str, refusal: type[ValidatorError]) -> Iterator[None]:
    try:
        with store_lease():
            yield
    except BadImage as error:
        raise refusal(f"cannot read {name}: {error}") from None
    except CellProblem as problem:
        raise ValidatorError(f"cannot read {name}: {problem} [{problem.cause}]") from None
    except TimeoutError:
        raise ValidatorError(f"cannot read {name}: no more of it arrived for too long") from None
    except OSError as error:
        place = error.filename or f"the cache in {home()}, which VALIDATOR_HOME can move"
        raise ValidatorError(f"cannot read {name}: {error.strerror or error} ({place})") from None
