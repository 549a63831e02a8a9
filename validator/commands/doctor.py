"""`validator doctor`: checks this machine, its backend, and the indexes and registries that a matrix needs."""

import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import requests

from validator.backends import processes
from validator.backends.apptainer.backend import ApptainerBackend
from validator.backends.apptainer.program import find_program
from validator.backends.docker import engine, routes
from validator.backends.docker.backend import DockerBackend
from validator.backends.interface import BackendOptions
from validator.backends.machine import Machine, hardware_present, survey_fault, this_machine
from validator.backends.slurm import backend_under, fleet
from validator.catalog.compatibility import Driver
from validator.causes import CauseId
from validator.judging.causes import describe
from validator.judging.facts import Facts
from validator.matrix import image_names
from validator.matrix.image_names import Reference
from validator.matrix.model import Cell, Slurm
from validator.probe import toolkit
from validator.probe.events import Survey
from validator.resolving import base_images
from validator.resolving.resolver import Resolver
from validator.sources.indexes import path_of
from validator.sources.registries import Registries
from validator.sources.remote_files import http_problem, network_problem
from validator.sources.site_settings import Sources
from validator.util.disk import home
from validator.util.errors import CellProblem, DoesNotExist, HostError
from validator.util.tasks import Silence, Task
from validator.util.wording import brief, size_text


@dataclass(frozen=True)
class Observation:
    """One line of what `doctor` prints."""

    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    cause: str | None = None
    fix: str | None = None


def trouble(name: str, cause: CauseId, facts: Facts, detail: str | None = None, fix: str | None = None) -> Observation:
    finding = describe(cause, facts, detail, fix)
    return Observation(name, "problem", finding.summary, cause, finding.fix)


def of_problem(name: str, problem: CellProblem) -> Observation:
    return trouble(name, problem.cause, Facts(), problem.summary, problem.fix)


ONE_CELL_BYTES = 8e9
A_MATRIX_BYTES = 25e9


def observe_driver(survey: Survey, machine: Machine, facts: Facts) -> Iterator[Observation]:
    if not survey.usable:
        if survey.gpus or hardware_present():
            fault = survey_fault(survey, "gpu-not-attached" if survey.driver else "driver-not-loaded")
            yield Observation("driver", "problem", fault.summary, fault.id, fault.fix)
        else:
            yield trouble("driver", "no-gpu", facts)
        return
    yield Observation("driver", "ok", f"{facts.driver}, which implements CUDA {facts.driver_cuda}")
    for device in machine.devices:
        detail = f"{device.name}, compute capability {device.compute_capability}, {size_text(device.memory_bytes or 0)}"
        seen = Observation(f"gpu {device.index}", "ok", detail)
        if device.busy and device.exclusive_mode:
            seen = trouble(seen.name, "gpu-busy-exclusive", facts)
        elif device.busy:
            fix = "wait for it, or pick another GPU with --gpus; timings taken now do not count"
            seen = replace(seen, status="warning", detail=f"{detail}; another process is using it", fix=fix)
        yield seen


def observe_nvcc(facts: Facts, machine: Machine) -> Observation:
    path = toolkit.find_nvcc()
    if not path:
        return Observation("nvcc", "ok", "none on PATH; cells need none")
    try:
        said = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    found = re.search(r"release (\d+\.\d+)", said)
    if not found:
        return Observation("nvcc", "warning", f"{path} does not tell its version", fix="reinstall that toolkit")
    driver = Driver.of(facts.driver, facts.driver_cuda, facts.wsl)
    too_old = driver.is_too_old_for(found[1])
    if too_old or driver.rejects_ptx_of(found[1]):
        cause: CauseId = "driver-too-old" if too_old else "ptx-unsupported-toolchain"
        capability = machine.devices[0].compute_capability if machine.devices else None
        seen = trouble("nvcc", cause, replace(facts, cuda=found[1], capability=capability))
        return replace(seen, status="warning", detail=f"{path}: {seen.detail}")
    detail = f"{found[1]} at {path}"
    if not driver.cuda:
        detail += "; there is no driver to compare with"
    return Observation("nvcc", "ok", detail)


def observe_disk(free: int, where: str) -> Observation:
    seen = Observation("disk", "ok", f"{size_text(free)} free for {where}")
    if free < A_MATRIX_BYTES:
        seen = trouble(
            "disk", "disk-full", Facts(), f"{seen.detail}; one torch needs about {size_text(ONE_CELL_BYTES)}"
        )
    return replace(seen, status="warning") if ONE_CELL_BYTES <= free < A_MATRIX_BYTES else seen


def observe_home_disk() -> Observation:
    nearest = next(folder for folder in (home(), *home().parents) if folder.exists())
    return observe_disk(shutil.disk_usage(nearest).free, str(home()))


@dataclass(frozen=True)
class ImageSource:
    """Where a backend's images come from."""

    has: Callable[[str], bool]
    registries: Registries
    holder: str
    """The name of what keeps the images that it has, such as "the engine", for a message."""


def observe_network(
    sources: Sources, cells: list[Cell], machine: Machine, images: ImageSource | None
) -> list[Observation]:
    """Asks each index, registry and mirror for what these cells need from it."""
    resolver = Resolver(sources, machine.host.arch)
    found, stacks = [], []
    for cell in (cell for cell in cells if cell.torch and not cell.torch.endswith(".whl")):
        try:
            stacks.append(resolver.stack(cell))
            torch = stacks[-1].torch
            found.append(Observation("index", "ok", f"{(torch and torch.index) or resolver.indexes.main_name} answers"))
        except DoesNotExist:
            continue
        except CellProblem as problem:
            found.append(of_problem("index", problem))
    if images:
        wanted = [base_images.possible(sources.base_image, stack) for stack in stacks]
        wanted += [[cell.image] for cell in cells if cell.image]
        found += [_observe_registry(options, images) for options in wanted]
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


def _observe_registry(options: list[str], images: ImageSource) -> Observation:
    if present := next(filter(images.has, options), None):
        return Observation("registry", "ok", f"{images.holder} already has {present}")
    if not image_names.in_registry(options[0]):
        return trouble(
            "registry", "image-tag-not-found", Facts(), f"there is no image {options[-1]}", "correct its name"
        )
    reference = Reference.parse(options[0])
    return _attempt("registry", f"{reference.registry} answers", lambda: images.registries.tags(reference.repository))


def _reach(sources: Sources, url: str) -> None:
    """Raises CellProblem if the mirror cannot be reached.

    A mirror need not list its top folder, so only silence, a refused login and a server's fault count.
    """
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


def examine(sources: Sources, cells: list[Cell], backend: str) -> list[Observation]:
    """Checks this machine's driver and nvcc, the backend, the disk, and the network as far as the cells need it."""
    survey = processes.survey()
    machine = this_machine().with_survey(survey)
    facts = Facts(driver=machine.host.driver, driver_cuda=machine.host.driver_cuda, wsl=machine.host.wsl)
    found = [*observe_driver(survey, machine, facts), observe_nvcc(facts, machine)]
    if backend == "apptainer":
        return [*found, *_observe_apptainer(sources, cells, machine)]
    if backend == "local" or (backend == "auto" and not engine.configured()):
        detail = "none is used: the local backend runs cells in virtual environments"
        if backend == "auto" and (program := find_program()):
            detail += f". To test images with {program}, pass --backend apptainer"
        return [
            *found,
            Observation("engine", "ok", detail),
            observe_home_disk(),
            *observe_network(sources, cells, machine, None),
        ]
    try:
        docker = DockerBackend(sources, BackendOptions())
    except HostError as error:
        return [*found, of_problem("engine", error.problem), *observe_network(sources, cells, machine, None)]
    with closing(docker):
        if not docker.engine.is_local:
            found = [Observation("driver", "ok", "the engine is remote, so this machine's driver plays no part")]
        found += [_observe_engine(docker.engine)]
        images = ImageSource(lambda name: bool(docker.engine.inspect(name)), Registries(sources), "the engine")
        return [
            *found,
            _observe_route(docker),
            _observe_engine_disk(docker),
            *observe_network(sources, cells, docker.machine, images),
        ]


def examine_slurm(sources: Sources, cells: list[Cell], backend: str, settings: Slurm) -> list[Observation]:
    """Checks Slurm, the store, the backend and the network from a login node.

    A login node needs no driver. No job is submitted, so nothing is learned of the compute nodes' GPUs.
    """
    machine, found = this_machine(), [*_observe_node_classes(settings)]
    if doubt := fleet.doubt_about_store():
        found.append(replace(trouble("store", "not-visible-on-node", Facts(), doubt), status="warning"))
    if backend_under(backend) == "apptainer":
        return [*found, *_observe_apptainer(sources, cells, machine)]
    return [*found, observe_home_disk(), *observe_network(sources, cells, machine, None)]


def _observe_node_classes(settings: Slurm) -> Iterator[Observation]:
    try:
        classes = fleet.classes(settings, BackendOptions(), Silence())
    except HostError as error:
        yield of_problem("slurm", error.problem)
        return
    for node_class in classes:
        problem = node_class.outage or fleet.trial(node_class, settings)
        detail = f"Slurm would take a job for {brief(node_class.nodes)}"
        yield of_problem(node_class.name, problem) if problem else Observation(node_class.name, "ok", detail)


def _observe_apptainer(sources: Sources, cells: list[Cell], machine: Machine) -> Iterator[Observation]:
    images = None
    try:
        backend = ApptainerBackend(sources, BackendOptions(gpus="none"))
        images = ImageSource(backend.images.has, backend.images.registries, "this machine")
        yield Observation("engine", "ok", f"{backend.open().host.engine} at {backend.apptainer.path}")
        backend.apptainer.try_out(gpu=bool(machine.devices))
        found_driver = ", and --nv finds the driver" if machine.devices else ""
        yield Observation("container", "ok", f"this user can start one{found_driver}")
    except HostError as error:
        yield of_problem("engine", error.problem)
    except CellProblem as problem:
        yield of_problem("container", problem)
    yield observe_home_disk()
    yield from observe_network(sources, cells, machine, images)


def _observe_engine(connected: engine.Engine) -> Observation:
    seen = Observation("engine", "ok", connected.description)
    with suppress(*engine.ENGINE_ERRORS):  # The look at the attach route reports those.
        if routes.drops_requests(connected):
            detail = f"{seen.detail}; {routes.DROPS_REQUESTS}"
            return replace(seen, status="warning", detail=detail, fix=routes.DROPS_REQUESTS_FIX)
    return seen


def _observe_route(docker: DockerBackend) -> Observation:
    try:
        docker.open()
        thin = docker.engine.thin_images()
        if not thin:
            return Observation(
                "attach route", "ok", f"{docker.routes[0]}; the first run proves it from inside a container"
            )
        machine = docker.prove_gpus(docker.existing(thin[0], Task()), Task())
    except (HostError, CellProblem) as error:
        return of_problem("attach route", error.problem if isinstance(error, HostError) else error)
    return Observation(
        "attach route", "ok", f"{machine.host.gpu_route}: a container used {', '.join(machine.models())}"
    )


def _observe_engine_disk(docker: DockerBackend) -> Observation:
    root = docker.engine.info.get("DockerRootDir", "")
    try:
        free = shutil.disk_usage(root).free if docker.engine.is_local else None
    except OSError:
        free = None
    if free is None and docker.engine.thin_images():
        free = docker.inventory().free_bytes
    if free is None:
        fix = f"see that {root} on the engine's machine has {size_text(A_MATRIX_BYTES)} free"
        return Observation("disk", "warning", "the engine's free space cannot be read before the first run", fix=fix)
    return observe_disk(free, root)
