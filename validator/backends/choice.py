"""Turns `--backend` into backends: one, or for a cluster one for each class of nodes.

A backend is imported only once it is chosen, because some bring large libraries along.
"""

from dataclasses import replace

from validator.backends.interface import Backend, BackendOptions
from validator.backends.launch import Launcher
from validator.backends.slurm import backend_under
from validator.matrix.model import Matrix
from validator.sources.site_settings import Sources
from validator.util.errors import UsageError
from validator.util.tasks import Progress


def choose(
    name: str, on_slurm: bool, matrix: Matrix, sources: Sources, options: BackendOptions, jobs: int, progress: Progress
) -> list[Backend]:
    """Returns the backends that `--backend` and `--slurm` stand for."""
    if on_slurm:
        from validator.backends.slurm.backend import backends

        # This machine only installs, so its own GPUs and driver play no part.
        login = _on_one_host(backend_under(name), sources, replace(options, gpus="none"))
        found = backends(login, matrix.slurm, options, jobs, progress)
        if name == "auto":
            progress.say("This run uses the local backend, which tests no image. --backend apptainer does.")
        return found
    if name == "kubernetes":
        from validator.backends.kubernetes import fleet

        return fleet.backends(matrix.cluster, sources, options, jobs, progress)
    return [_on_one_host(_automatic(progress) if name == "auto" else name, sources, options)]


def _automatic(progress: Progress) -> str:
    """Returns the name of the backend that `auto` means. It never falls back from a configured engine that fails."""
    from validator.backends.apptainer.program import find_program
    from validator.backends.docker.engine import configured

    if configured():
        return "docker"
    progress.say("No Docker engine is configured, so this run uses the local backend, which tests no image.")
    if program := find_program():
        progress.say(f"To test images with {program}, pass --backend apptainer.")
    return "local"


def _on_one_host(name: str, sources: Sources, options: BackendOptions) -> Launcher:
    if name == "docker":
        from validator.backends.docker.backend import DockerBackend

        return DockerBackend(sources, options)
    if name == "apptainer":
        from validator.backends.apptainer.backend import ApptainerBackend

        return ApptainerBackend(sources, options)
    if name == "local":
        from validator.backends.local import LocalBackend

        return LocalBackend(sources, options)
    raise UsageError(f"there is no backend {name!r}; use auto, docker, local, apptainer or kubernetes")
