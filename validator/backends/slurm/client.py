"""Calls Slurm's own commands, with only those of the user's variables that are safe to hand to a job."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from validator.util import credentials, redact
from validator.util.errors import CellProblem

_PROGRAMS = ("srun", "sinfo", "squeue", "scancel")
_ANSWER_SECONDS = 120
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TZ|LANG|LC_\w+|KRB5CCNAME|CC|CXX|CPATH|LIBRARY_PATH|LD_\w+"
    r"|(CUDA|CUDNN|CUBLAS|NVIDIA|NCCL|TORCH|PYTORCH|TRITON|OMP)_\w+|(?i:(https?|no)_proxy)"
    r"|SLURM_(CONF|CONF_SERVER|CLUSTERS|ACCOUNT|QOS)"
)
"""Any other SLURM_ variable would change the request unseen, or make the job a step of an allocation that we are in."""
_UNREACHABLE = re.compile(r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted")


def environment() -> dict[str, str]:
    """Returns the variables for Slurm's commands, and so for a job.

    Slurm stores a job's variables, and shows them to administrators, so none may hold a credential.
    """

    def is_safe(name: str, value: str) -> bool:
        # A password can be an ordinary word, such as `nvidia`, and a path that has that word in it is still needed.
        return not (credentials.is_secret(value, name) or redact.redact(value) == "***")

    kept = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name) and is_safe(name, value)}
    # The login node's choice of GPUs means nothing on a compute node, and Slurm numbers GPUs in the order of the bus.
    kept = {name: value for name, value in kept.items() if not name.endswith("_VISIBLE_DEVICES")}
    return {**kept, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def program(name: str) -> str:
    if found := shutil.which(name):
        return os.path.abspath(found)
    raise CellProblem("slurm-missing", f"--slurm needs {name}, which is not on PATH")


def require_programs() -> None:
    for name in _PROGRAMS:
        program(name)


def call(name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [program(name), *arguments],
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise unreachable(f"{name} gave no answer in {_ANSWER_SECONDS} s") from None


def rows(name: str, fields: str, *arguments: str) -> list[list[str]]:
    """Returns the table that sinfo or squeue prints.

    `fields` has their format's letters, and the last field may hold any text.
    """
    done = call(name, "--noheader", f"--format={'|'.join(f'%{letter}' for letter in fields)}", *arguments)
    if done.returncode:
        raise unreachable(f"{name} failed: {complaint(done.stderr)}")
    table = [line.strip().split("|", len(fields) - 1) for line in done.stdout.splitlines()]
    return [row for row in table if len(row) == len(fields)]


def complaint(said: str) -> str:
    """Returns the end of what a command of Slurm's printed, on one line."""
    lines = [
        re.sub(r"^(\S*s(run|info|queue): )?(error: |fatal: |allocation failure: )?", "", line).strip()
        for line in said.splitlines()
    ]
    return "; ".join([*dict.fromkeys(filter(None, lines))][-4:])[-600:] or "it gave no reason"


def unreachable(summary: str) -> CellProblem:
    return CellProblem("cluster-unreachable", summary, "check that `sinfo` works on this machine, then run again")


def refusal(said: str) -> CellProblem:
    """Returns the reason why srun got no job, from what it said."""
    if _UNREACHABLE.search(said):
        return unreachable(f"srun could not reach Slurm: {complaint(said)}")
    fix = "check --account and each --srun-option; name the partitions that you may use with --partition"
    return CellProblem("job-refused", f"Slurm refused the job: {complaint(said)}", fix)


@dataclass(frozen=True)
class Status:
    """One row of squeue: a job's state, and why it is in it."""

    id: str
    state: str
    expected_start: str
    reason: str


def owned(job_name: str) -> list[str]:
    """Returns the arguments that pick one of this user's jobs, for squeue and scancel.

    They go by the job's name, which is known before its id is.
    """
    return [f"--name={job_name}", f"--user={os.getuid()}"]


def status(job_name: str) -> Status | None:
    """Returns the job's status, or None if Slurm does not know the job or does not answer now.

    It asks squeue, since sacct needs accounting.
    """
    try:
        found = rows("squeue", "iTSr", "--all", "--states=all", *owned(job_name))
    except CellProblem:
        return None
    return Status(*found[0]) if found else None
