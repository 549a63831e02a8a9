"""The flags for Slurm, which several commands share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from validator.util.errors import UsageError

if TYPE_CHECKING:
    from validator.matrix.model import Matrix

Switch = Annotated[
    bool,
    Option("--slurm", help="Install the cells here, and test them in a Slurm job for each partition and GPU type."),
]
Partitions = Annotated[
    list[str] | None,
    Option("--partition", metavar="NAME", help="Use only these Slurm partitions.  [default: all with GPUs]"),
]
GpuTypes = Annotated[
    list[str] | None, Option("--gpu-type", metavar="TYPE", help="Use only these Slurm types of GPU, such as a100.")
]
Account = Annotated[str | None, Option(metavar="NAME", help="The Slurm account that the jobs are charged to.")]
SrunOptions = Annotated[
    list[str] | None,
    Option("--srun-option", metavar="OPTION", help="One more option for srun, such as --time=30."),
]


def with_flags(
    matrix: "Matrix",
    is_on: bool,
    partitions: Sequence[str] | None,
    gpu_types: Sequence[str] | None,
    account: str | None = None,
    srun_options: Sequence[str] | None = None,
    every_node: bool = False,
) -> "Matrix":
    """Returns the matrix with Slurm's flags applied.

    A flag replaces the file's key. Options of srun are added to the file's, and the later of two wins.
    """
    flags = {"--partition": partitions, "--gpu-type": gpu_types, "--account": account, "--srun-option": srun_options}
    for flag, value in flags.items():
        if value is None:
            continue
        if not is_on:  # Otherwise the cells would run on the login node.
            raise UsageError(f"{flag} is for Slurm; add --slurm")
        texts = [value] if isinstance(value, str) else value
        if not all(text.strip(", ") for text in texts):
            raise UsageError(f"{flag} has no value")
    changes: dict[str, Any] = {
        "partitions": tuple(partitions or ()),
        "gpu_types": tuple(gpu_types or ()),
        "account": account,
        "srun_options": (*matrix.slurm.srun_options, *(srun_options or ())),
        "every_node": every_node,
    }
    return replace(matrix, slurm=replace(matrix.slurm, **{key: value for key, value in changes.items() if value}))
