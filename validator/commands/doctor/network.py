"""The indexes, registries and mirrors that a matrix needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import requests

from validator.commands.doctor.observations import Observation, of_problem, trouble
from validator.diagnosis.facts import Facts
from validator.errors import CellProblem, DoesNotExist
from validator.launch.machine import Machine
from validator.matrix import image_names
from validator.matrix.model import Cell
from validator.resolving import base_images
from validator.resolving.stacks import Resolver
from validator.sources.indexes import path_of
from validator.sources.refusals import http_problem, network_problem
from validator.sources.registries import Reference, Registries
from validator.sources.site_settings import Sources


@dataclass(frozen=True)
class ImageSource:
    """Where a backend's images come from."""

    has: Callable[[str], bool]
    registries: Registries
    holder: str
    """What keeps those that it has."""


def observe_network(
    sources: Sources, cells: list[Cell], machine: Machine, images: ImageSource | None
) -> list[Observation]:
    """Asks each index, registry and mirror for what these cells need from it."""
    resolver = Resolver(sources, machine.host.arch)
    found, stacks = [], []
    for cell in (cell for cell in cells if cell.torch and not cell.torch.endswith(".whl")):
        try:
            stacks.append(resolver.stack(cell))
            found.append(Observation("index", "ok", f"{stacks[-1].torch.index or resolver.indexes.main_name} answers"))
        except DoesNotExist:
            continue
        except CellProblem as problem:
            found.append(of_problem("index", problem))
    if images:
        wanted = [base_images.possible(sources.base_image, stack) for stack in stacks] + [
            [cell.image] for cell in cells if cell.image
        ]
        found += [_registry(options, images) for options in wanted]
    for name, url in (("apt mirror", sources.apt_mirror if images else None), ("Python mirror", sources.python_mirror)):
        if url and cells:
            found.append(_attempt(name, f"{url} answers", partial(_reach, sources, url)))
    return list(dict.fromkeys(found))


def _attempt(name: str, detail: str, ask: Callable[[], object]) -> Observation:
    try:
        ask()
    except CellProblem as problem:
        return of_problem(name, problem)
    return Observation(name, "ok", detail)


def _registry(options: list[str], images: ImageSource) -> Observation:
    if present := next(filter(images.has, options), None):
        return Observation("registry", "ok", f"{images.holder} already has {present}")
    if not image_names.in_registry(options[0]):
        return trouble(
            "registry", "image-tag-not-found", Facts(), f"there is no image {options[-1]}", "correct its name"
        )
    reference = Reference.parse(options[0])
    return _attempt("registry", f"{reference.registry} answers", lambda: images.registries.tags(reference.repository))


def _reach(sources: Sources, url: str) -> None:
    """A mirror need not list its top folder, so only silence, a refused login and a server's fault count."""
    if folder := path_of(url):
        if not folder.is_dir():
            raise CellProblem("mirror-incomplete", f"there is no folder {url}")
        return
    try:
        status = sources.get(f"{url}/", retries=1).status_code
    except requests.RequestException as error:
        raise network_problem("index", url, error) from None
    if status in (401, 407, 429) or status >= 500:
        raise http_problem("index", url, status)
