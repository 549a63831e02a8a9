"""A run on hosts that wait in a queue: all is installed beforehand, and each host's cells then share one job."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from validator.backends.bundle import ProbePlan
from validator.backends.interface import Queued, Workload
from validator.running import cell_inputs
from validator.running.cell_run import CellRun
from validator.running.host_run import HostRun
from validator.running.stages import BuiltCell, OnBase, Provisioned
from validator.util.tasks import Task

MOST_AT_ONCE = 32
"""Each job that is pending or running keeps a few processes on the login node, which everybody shares."""
_BUILD_SECONDS = 3600


def prepare(host_run: HostRun, cell: CellRun) -> None:
    """Does all that needs no GPU, so that no job holds one during a download."""
    subject = cell.reach(OnBase).subject
    # A build from source compiles for the GPU, which only the job will show, unless the matrix says what to build for.
    if (
        not (
            isinstance(subject, BuiltCell)
            and any(build.package or build.source.has_cuda_code for build in subject.unbuilt)
        )
        or "TORCH_CUDA_ARCH_LIST" in cell.requested.env
    ):
        cell.reach(Provisioned)
    cell.task.stage("waiting for its job", passing=True)


def is_needed(host_run: HostRun) -> bool:
    """Tells whether the host needs a job.

    Results from an earlier run need a job too, to see that the driver and the GPU are still the same.
    """
    return bool(host_run.remaining or host_run.measured_earlier)


def run(host_run: HostRun, task: Task, started: Callable[[], None], finish: Callable[[CellRun], None]) -> None:
    """Waits for the host's job, calls `started`, and then calls `finish` for each remaining cell.

    Raises CellProblem if the job does not start, or finds no GPU that it can use.
    """
    assert isinstance(host_run.backend, Queued)
    with host_run.backend.job(_workload(host_run.remaining), task) as at_once:
        started()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(finish, host_run.remaining))


def _workload(cells: Sequence[CellRun]) -> Workload:
    ready = [cell.reached(Provisioned) for cell in cells]
    seconds = sum(stage.plan.deadline if stage else _BUILD_SECONDS + ProbePlan().deadline for stage in ready)
    names = {check.name for cell in cells for check in cell_inputs.checks_for(cell.record)}
    return Workload(len(cells), seconds, names)
