"""`validator plan`: predicts each cell's verdict on each host."""

from collections.abc import Sequence
from dataclasses import replace

from validator.audit.subject import Subject
from validator.catalog import gpus
from validator.commands import audit, cells
from validator.commands.hosts import HostChoice
from validator.judging.hosts import described
from validator.matrix import expand, image_names
from validator.matrix.model import Matrix
from validator.model import APPTAINER_ROUTE, Host, Report
from validator.plan import plans
from validator.plan.lookups import Readers
from validator.running import cell_inputs, records
from validator.running.options import DEFAULT_SUITE
from validator.sources import site_settings
from validator.util.errors import UsageError
from validator.util.tasks import Progress, Task
from validator.util.wording import brief


def plan(
    matrix: Matrix,
    choice: HostChoice,
    progress: Progress,
    *,
    only: Sequence[str] = (),
    backend: str = "auto",
    attach: str | None = None,
    offline: bool = False,
    gate: bool = False,
    slurm: bool = False,
) -> Report:
    """Returns a report with each cell's predicted verdict on each host.

    With `gate`, it also refuses the settings and the variables that a run on this machine would refuse.
    """
    if slurm:
        from validator.backends.slurm import backend_under

        backend = backend_under(backend)
    if backend == "kubernetes" and not (choice.describes_a_host or (offline and matrix.targets)):
        from validator.backends.kubernetes.fleet import node_targets

        matrix = replace(matrix, targets=(*matrix.targets, *node_targets(matrix.cluster, progress)))
    attach = APPTAINER_ROUTE if backend == "apptainer" else attach
    found = _slurm_hosts(matrix, choice, progress) if slurm else choice.hosts(progress, matrix)
    hosts = [host.model_copy(update={"gpu_route": attach}) for host in found]
    has_images = backend != "local"
    if backend == "auto" and not (choice.describes_a_host or matrix.targets) and hosts[0].gpus:
        from validator.backends.docker.engine import configured

        has_images = configured()
    chosen = expand.select(cells.expanded(matrix, offline, hosts[0].arch), only)
    cells.check_inputs(matrix, chosen, with_variables=gate)
    sources = None if offline else cell_inputs.site_for(matrix, chosen)
    if gate and offline:
        site_settings.prepare(matrix.site)
    blanks = [(cell, records.blank(cell, matrix)) for cell in chosen]
    for _, record in blanks:
        record.suite = matrix.suite or DEFAULT_SUITE
    return plans.plan(matrix, blanks, hosts, has_images, sources, _readers(matrix, progress))


def _slurm_hosts(matrix: Matrix, choice: HostChoice, progress: Progress) -> list[Host]:
    """Returns a host for each class of the cluster's nodes.

    Slurm names the GPUs' types, and knows nothing of drivers.
    """
    from validator.backends.interface import BackendOptions
    from validator.backends.slurm import fleet

    if choice.gpus or len(choice.drivers) > 1:
        raise UsageError("--slurm takes the GPUs from the cluster, so give it no --gpu, and at most one --driver")
    classes = fleet.classes(matrix.slurm, BackendOptions(), progress)
    if unknown := [each.name for each in classes if not gpus.identify(str(each.model))]:
        raise UsageError(
            f"Slurm does not tell which GPU model {brief(unknown)} has; leave it out with --gpu-type or --partition, "
            "or describe the hosts with --gpu and --driver in place of --slurm"
        )
    if not choice.drivers:
        progress.say("Slurm does not know the nodes' driver. Name it for a full prediction, as in: --driver 580.65.06")
    return [described(each.name, next(iter(choice.drivers), None), each.model, choice.arch) for each in classes]


def _readers(matrix: Matrix, progress: Progress) -> Readers:
    def image(name: str, arch: str, in_registry: bool) -> Subject:
        if image_names.is_path(name):
            return audit.sandbox(name, Task(name, progress))
        name = name.removeprefix(image_names.IN_ENGINE)
        return audit.image(name, arch, matrix, Task(name, progress), "auto" if in_registry else "engine")

    return Readers(image, lambda path: audit.wheel(path.name, path, Task(path.name, progress)), progress)
