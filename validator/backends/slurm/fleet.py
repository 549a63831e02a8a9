"""Finds the classes of nodes in a cluster's partitions, and makes a backend for each."""

from collections.abc import Sequence

from validator.backends import fleets
from validator.backends.interface import BackendOptions, Relocatable, Workload
from validator.backends.launch.machine import NoGpu
from validator.backends.slurm import client, nodes, request
from validator.backends.slurm.backend import Shared, SlurmBackend
from validator.backends.slurm.nodes import Node, NodeClass
from validator.matrix.document import suggest
from validator.matrix.model import Slurm
from validator.util.disk import home
from validator.util.errors import CellProblem, HostError, UsageError
from validator.util.tasks import Progress
from validator.util.wording import brief

_QUEUE_SECONDS = 4 * 3600
_SELDOM_SHARED = ("/tmp", "/var/tmp", "/dev/shm")


def backends(
    login: Relocatable, settings: Slurm, options: BackendOptions, jobs: int, progress: Progress
) -> list[SlurmBackend]:
    shared = Shared(login, settings, options, jobs, fleets.longest_wait() or _QUEUE_SECONDS, progress)
    found = classes(settings, options, progress)
    progress.say("The cells are installed here first. Then each of these classes of nodes gets one Slurm job:")
    for node_class in found:
        outage = node_class.outage
        progress.say(f"  {node_class.name}: {outage.summary if outage else brief(node_class.nodes)}")
    # One node stands for its partition and type, since these trials load the controller.
    samples = {(each.partition, each.model): each for each in found if not each.outage}
    for node_class in samples.values():
        if refusal := trial(node_class, settings):
            progress.say(f"warning: {node_class.name} will probably get no job. {refusal.summary}")
    if doubt := doubt_about_store():
        progress.say(f"warning: {doubt}; if so, set VALIDATOR_HOME to a folder that they do see")
    return [SlurmBackend(node_class, shared) for node_class in found]


def trial(node_class: NodeClass, settings: Slurm) -> CellProblem | None:
    """Returns the reason why Slurm would refuse a small job, or None if it would not.

    It submits no job, and a request that passes may still never start.
    """
    options = request.options(node_class, settings, Workload(1, 0, frozenset()), 1)
    try:
        done = client.call("srun", "--test-only", *options, "true")
    except CellProblem as problem:
        return problem
    return client.refusal(done.stderr) if done.returncode else None


def doubt_about_store() -> str | None:
    """Returns a warning if the store lies where compute nodes seldom see it.

    Only a job can tell for sure, but by then the wheels are downloaded and the wait is over.
    """
    if any(home().is_relative_to(folder) for folder in _SELDOM_SHARED):
        return f"the store is in {home()}, which the compute nodes probably do not see"
    return None


def classes(settings: Slurm, options: BackendOptions, progress: Progress) -> list[NodeClass]:
    """Returns the classes that the user has asked for. There is at least one."""
    if options.gpus not in (None, "all", "none"):
        raise UsageError("Slurm picks the GPU, so --gpus can only be all or none; choose among types with --gpu-type")
    request.own_options(settings)
    partitions, gpu_types = _names(settings.partitions), _names(settings.gpu_types)
    listed = _nodes(partitions)
    found = [] if options.gpus == "none" else _of_types(nodes.classes(listed, settings.every_node), gpu_types)
    unused = [name for name in partitions if name not in {node_class.partition.name for node_class in found}]
    if options.gpus != "none" and not options.allow_no_gpu and not found:
        raise NoGpu(f"no node of {', '.join(unused) or 'any partition that you can see'} offers a GPU")
    if partitions:
        if unused and options.gpus != "none" and (gpu_types or not options.allow_no_gpu):
            wanted = "GPU of the chosen types" if gpu_types else "GPU"
            raise UsageError(f"the partition {unused[0]} has no {wanted}; leave it out")
        return found + nodes.without_gpus([node for node in listed if node.partition.name in unused])
    if not found:
        return [min(nodes.without_gpus(listed), key=nodes.preference)]
    kept, stand_ins = nodes.without_repeats(found)
    for name, stand_in in stand_ins.items():
        progress.say(f"{name} gets no job, because it has the same nodes as {stand_in}. --partition picks another.")
    return kept


def _names(given: Sequence[str]) -> list[str]:
    """Splits the given names at commas, as Slurm does, and drops the star that marks sinfo's default partition."""
    return [name.strip().removesuffix("*") for text in given for name in text.split(",") if name.strip()]


def _nodes(partitions: Sequence[str]) -> list[Node]:
    try:
        client.require_programs()
        listed = nodes.listing(with_hidden=bool(partitions))
    except CellProblem as problem:
        raise fleets.as_host_error(problem) from None
    if not listed:
        raise HostError("sinfo lists no node in any partition that you may use; ask the administrators for access")
    known = sorted({node.partition.name for node in listed})
    for name in partitions:
        if name not in known:
            raise UsageError(f"Slurm has no partition {name!r} with nodes; {suggest(name, known)}")
    return [node for node in listed if not partitions or node.partition.name in partitions]


def _of_types(found: Sequence[NodeClass], wanted: Sequence[str]) -> list[NodeClass]:
    known = sorted({str(node_class.model).lower() for node_class in found})
    names = [name.lower() for name in wanted]
    for name in names:
        if name not in known:
            hint = suggest(name, known) if known else "they have no GPU at all"
            raise UsageError(f"these partitions have no GPU of the type {name!r}; {hint}")
    return [node_class for node_class in found if not names or str(node_class.model).lower() in names]
