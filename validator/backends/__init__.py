"""Where cells are provisioned and probed."""

from validator.backends.interface import Backend, BackendOptions
from validator.planning.sources import Sources
from validator.tasks import Progress


def choose(name: str, sources: Sources, options: BackendOptions, progress: Progress) -> Backend:
    """`auto` never falls back from an engine that is configured but fails."""
    from validator.backends.docker.backend import DockerBackend
    from validator.backends.docker.engine import configured
    from validator.backends.local import LocalBackend

    if name == "auto":
        name = "docker" if configured() else "local"
        if name == "local":
            progress.say("No Docker engine is configured, so this run uses the local backend, which tests no image.")
    return DockerBackend(sources, options) if name == "docker" else LocalBackend(sources, options)
