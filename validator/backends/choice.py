"""Turns `--backend` into backends: one, or for a cluster one for each class of nodes."""

from validator.backends.apptainer.program import find_program
from validator.backends.docker.backend import DockerBackend
from validator.backends.docker.engine import configured
from validator.backends.interface import Backend, BackendOptions
from validator.backends.local import LocalBackend
from validator.matrix.model import Cluster
from validator.sources.site_settings import Sources
from validator.util.errors import UsageError
from validator.util.tasks import Progress


def choose(
    name: str, sources: Sources, options: BackendOptions, cluster: Cluster, jobs: int, progress: Progress
) -> list[Backend]:
    """Returns the backends that the value of `--backend` stands for.

    `auto` never falls back from an engine that is configured but fails.
    """
    if name == "auto":
        name = "docker" if configured() else "local"
        if name == "local":
            progress.say("No Docker engine is configured, so this run uses the local backend, which tests no image.")
            if program := find_program():
                progress.say(f"To test images with {program}, pass --backend apptainer.")
    if name == "apptainer":
        from validator.backends.apptainer.backend import ApptainerBackend

        return [ApptainerBackend(sources, options)]
    if name == "kubernetes":
        from validator.backends import kubernetes

        return kubernetes.connect(cluster, sources, options, jobs, progress)
    if name not in ("docker", "local"):
        raise UsageError(f"there is no backend {name!r}; use auto, docker, local, apptainer or kubernetes")
    return [DockerBackend(sources, options) if name == "docker" else LocalBackend(sources, options)]
