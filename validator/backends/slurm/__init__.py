"""Runs the probes of the local or the Apptainer backend in Slurm jobs, with one job for each class of nodes."""

from dataclasses import replace

from validator.backends.apptainer.backend import ApptainerBackend
from validator.backends.interface import Backend, BackendOptions
from validator.backends.local import LocalBackend
from validator.matrix.model import Slurm
from validator.sources.site_settings import Sources
from validator.util.errors import UsageError
from validator.util.tasks import Progress


def backend_under(name: str) -> str:
    """Returns the name of the backend that `--backend` means together with `--slurm`."""
    if name not in ("auto", "local", "apptainer"):
        raise UsageError(f"--slurm works with --backend local or --backend apptainer, and not with {name}")
    return "local" if name == "auto" else name


def connect(
    name: str, settings: Slurm, sources: Sources, options: BackendOptions, jobs: int, progress: Progress
) -> list[Backend]:
    """Returns a backend for each class of the cluster's nodes.

    They share one backend that installs on this machine, whose own GPUs and driver play no part.
    """
    from validator.backends.slurm.backend import backends

    without_gpus = replace(options, gpus="none")
    kind = LocalBackend if backend_under(name) == "local" else ApptainerBackend
    found = backends(kind(sources, without_gpus), settings, options, jobs, progress)
    if name == "auto":
        progress.say("This run uses the local backend, which tests no image. --backend apptainer does.")
    return found
