"""Runs the probes of the local or the Apptainer backend in Slurm jobs, with one job for each class of nodes."""

from validator.util.errors import UsageError


def backend_under(name: str) -> str:
    """Returns the name of the backend that `--backend` means together with `--slurm`."""
    if name not in ("auto", "local", "apptainer"):
        raise UsageError(f"--slurm works with --backend local or --backend apptainer, and not with {name}")
    return "local" if name == "auto" else name
