"""Puts together all that matters for the chosen backend, and looks at its engine or its cluster."""

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

from validator.backends.apptainer.backend import ApptainerBackend
from validator.backends.apptainer.program import find_program
from validator.backends.docker import engine, installs, routes
from validator.backends.docker.backend import DockerBackend
from validator.backends.interface import BackendOptions
from validator.backends.slurm import backend_under, fleet
from validator.commands.doctor.host import A_MATRIX_BYTES, observe_disk, observe_driver, observe_home_disk, observe_nvcc
from validator.commands.doctor.network import ImageSource, observe_network
from validator.commands.doctor.observations import Observation, of_problem, trouble
from validator.diagnosis.facts import Facts
from validator.errors import CellProblem, HostError
from validator.launch import local_probe
from validator.launch.machine import Machine, this_machine
from validator.matrix.model import Cell, Slurm
from validator.sources.registries import Registries
from validator.sources.site_settings import Sources
from validator.tasks import Silence, Task
from validator.wording import brief, size_text


def examine(sources: Sources, cells: list[Cell], backend: str) -> list[Observation]:
    survey = local_probe.survey()
    machine = this_machine().with_survey(survey)
    facts = Facts(driver=machine.host.driver, driver_cuda=machine.host.driver_cuda, wsl=machine.host.wsl)
    found = [*observe_driver(survey, machine, facts), observe_nvcc(facts, machine)]
    if backend == "apptainer":
        return [*found, *_apptainer(sources, cells, machine)]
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
        found += [_engine(docker.engine)]
        images = ImageSource(lambda name: bool(docker.engine.inspect(name)), Registries(sources), "the engine")
        return [*found, _route(docker), _engine_disk(docker), *observe_network(sources, cells, docker.machine, images)]


def examine_slurm(sources: Sources, cells: list[Cell], backend: str, settings: Slurm) -> list[Observation]:
    """A login node needs no driver. No job is submitted, so nothing is learned of the compute nodes' GPUs."""
    machine, found = this_machine(), [*_classes(settings)]
    if doubt := fleet.doubt_about_store():
        found.append(replace(trouble("store", "not-visible-on-node", Facts(), doubt), status="warning"))
    if backend_under(backend) == "apptainer":
        return [*found, *_apptainer(sources, cells, machine)]
    return [*found, observe_home_disk(), *observe_network(sources, cells, machine, None)]


def _classes(settings: Slurm) -> Iterator[Observation]:
    try:
        classes = fleet.classes(settings, BackendOptions(), Silence())
    except HostError as error:
        yield of_problem("slurm", error.problem)
        return
    for node_class in classes:
        problem = node_class.outage or fleet.trial(node_class, settings)
        detail = f"Slurm would take a job for {brief(node_class.nodes)}"
        yield of_problem(node_class.name, problem) if problem else Observation(node_class.name, "ok", detail)


def _apptainer(sources: Sources, cells: list[Cell], machine: Machine) -> Iterator[Observation]:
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


def _engine(connected: engine.Engine) -> Observation:
    seen = Observation("engine", "ok", connected.description)
    with suppress(*engine.ENGINE_ERRORS):  # The look at the attach route reports those.
        if routes.drops_requests(connected):
            detail = f"{seen.detail}; {routes.DROPS_REQUESTS}"
            return replace(seen, status="warning", detail=detail, fix=routes.DROPS_REQUESTS_FIX)
    return seen


def _route(docker: DockerBackend) -> Observation:
    try:
        docker.open()
        thin = installs.thin_images(docker.engine)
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


def _engine_disk(docker: DockerBackend) -> Observation:
    root = docker.engine.info.get("DockerRootDir", "")
    try:
        free = shutil.disk_usage(root).free if docker.engine.is_local else None
    except OSError:
        free = None
    if free is None and installs.thin_images(docker.engine):
        free = docker.inventory().free_bytes
    if free is None:
        fix = f"see that {root} on the engine's machine has {size_text(A_MATRIX_BYTES)} free"
        return Observation("disk", "warning", "the engine's free space cannot be read before the first run", fix=fix)
    return observe_disk(free, root)
