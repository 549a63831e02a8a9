"""Puts a job's state into words: why it is pending, and why it has ended."""

import re

from validator.backends.fleets import WAIT_VARIABLE
from validator.backends.slurm import client
from validator.backends.slurm.client import Status
from validator.errors import CellProblem

UNDER_WAY = ("CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING")
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Down|Inactive|Config)|BadConstraints|Invalid(Account|QOS)|DependencyNeverSatisfied"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
_MEANINGS = {
    "Resources": "other jobs are using the nodes",
    "Priority": "other jobs are ahead of it",
    "PartitionTimeLimit": "it asks for more time than the partition allows",
    "PartitionDown": "the partition is down",
    "JobHeldUser": "it is held",
    "JobHeldAdmin": "an administrator holds it",
}
_RESUME = "the cells that had finished are kept; run the rest with --resume"


def is_hopeless(status: Status) -> bool:
    """Waiting will not help: the request, or the cluster's settings, must change."""
    return status.state == "PENDING" and bool(_HOPELESS.fullmatch(status.reason))


def why_pending(status: Status) -> str:
    if status.state != "PENDING":
        return "its node is getting ready"
    if status.reason in _MEANINGS:
        return f"{_MEANINGS[status.reason]} ({status.reason})"
    return "Slurm has not looked at it yet" if status.reason == "None" else f"Slurm's reason is {status.reason}"


def never_started(status: Status | None, seconds: float) -> CellProblem:
    if not status:
        return client.unreachable(f"after {seconds:.0f} s, squeue still does not list the job")
    if is_hopeless(status):
        fix = (
            "ask for less, as with --srun-option=--time=30, or change --partition or --account; then run with --resume"
        )
        return CellProblem("job-not-started", f"job {status.id} can never start: {why_pending(status)}", fix)
    fix = f"run with --resume later, or wait longer with {WAIT_VARIABLE}=SECONDS"
    summary = f"job {status.id} had not started after {seconds:.0f} s: {why_pending(status)}"
    return CellProblem("job-not-started", summary, fix)


def ended(status: Status | None, said: str, had_started: bool) -> CellProblem:
    """Why srun ended by itself. `said` is what it printed, which still tells when squeue has forgotten the job."""
    state, job = (status.state, f"job {status.id}") if status else ("", "the job")
    if state == "TIMEOUT" or "DUE TO TIME LIMIT" in said:
        fix = f"{_RESUME}, or ask for more time, as in --srun-option=--time=120"
        return CellProblem("job-timed-out", f"{job} reached its time limit", fix)
    if state == "PREEMPTED" or "DUE TO PREEMPTION" in said:
        return CellProblem("job-cancelled", f"{job} was preempted by another job", _RESUME)
    if state == "OUT_OF_MEMORY":
        return CellProblem("host-out-of-memory", f"{job} ran out of memory", "add --srun-option=--mem=32G, or more")
    if state in ("NODE_FAIL", "BOOT_FAIL") or "DUE TO NODE FAILURE" in said:
        return CellProblem("job-failed", f"the node of {job} failed", _RESUME)
    if state == "DEADLINE":
        return CellProblem("job-not-started", f"{job} could not start in time for its --deadline")
    if state == "CANCELLED" or re.search(r"CANCELLED AT|has been (revoked|cancelled)", said):
        return CellProblem("job-cancelled", f"{job} was cancelled", _RESUME)
    if not had_started and (not status or "Unable to allocate resources" in said):
        return client.refusal(said)
    return CellProblem("job-failed", f"{job} ended early: {client.complaint(said)}")
