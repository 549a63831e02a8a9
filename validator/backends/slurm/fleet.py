"""Finds the classes of nodes in a cluster's partitions, and works out what each class's job asks of Slurm."""

import argparse
import math
import shlex
from collections.abc import Mapping, Sequence

from validator.backends.interface import BackendOptions, Workload, gpus_to_ask_for
from validator.backends.machine import NoGpu, as_host_error
from validator.backends.slurm import client, nodes
from validator.backends.slurm.nodes import Node, NodeClass
from validator.matrix.document import suggest
from validator.matrix.model import Slurm
from validator.util.disk import home
from validator.util.errors import CellProblem, HostError, UsageError
from validator.util.tasks import Progress

_SELDOM_SHARED = ("/tmp", "/var/tmp", "/dev/shm")


def trial(node_class: NodeClass, settings: Slurm) -> CellProblem | None:
    """Returns the reason why Slurm would refuse a small job, or None if it would not.

    It submits no job, and a request that passes may still never start.
    """
    options = srun_options(node_class, settings, Workload(1, 0, frozenset()), 1)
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
    own_options(settings)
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
        raise as_host_error(problem) from None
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


_CPUS_PER_PROBE = 2
_MEGABYTES_PER_PROBE = 4096
_LEAST_MEGABYTES = 8192
_SPARE_MINUTES = 10

_NOT_THE_USERS = {
    "-p --partition": "use validator's own --partition",
    "-G --gpus --gpus-per-node --gpus-per-task --gpus-per-socket --gres": (
        "validator asks for each class's GPU itself; choose among them with --gpu-type"
    ),
    "--export": "a job gets only a few safe variables; pass others through `env` in the matrix",
    "-i --input -o --output -e --error -l --label -u --unbuffered --pty": (
        "validator talks to the job through its input and output, and keeps each cell's log in --out"
    ),
    "-n --ntasks -N --nodes --ntasks-per-node --ntasks-per-gpu --multi-prog": "each job is one task on one node",
    "-J --job-name --jobid --test-only": "validator makes its own jobs, and finds them again by their names",
}


def own_options(settings: Slurm) -> list[str]:
    """Returns the user's srun options as words, and refuses those that validator must control.

    An entry is split as a shell would split it, and nothing in it is expanded.
    """
    words = []
    for text in settings.srun_options:
        try:
            words += shlex.split(text)
        except ValueError as error:
            raise UsageError(f"the srun option {text!r} cannot be read: {str(error).lower()}") from None
    for before, word in zip(["", *words], words, strict=False):
        is_value = before.startswith("-") and "=" not in before
        if word in ("-", "--") or not (word.startswith("-") or is_value):
            raise UsageError(f"{word!r} is not an option of srun; write one as in --srun-option=--qos=high")
        name = _name_of(word)
        for names, why in _NOT_THE_USERS.items():
            if name in names.split():
                raise UsageError(f"the srun option {name} cannot be used: {why}")
    return words


def _name_of(word: str) -> str:
    return word.partition("=")[0] if word.startswith("--") else word[:2]


def srun_options(node_class: NodeClass, settings: Slurm, workload: Workload, jobs: int) -> list[str]:
    """Returns the options of srun for a class's job.

    Of two options with one name srun takes the later, so the user's follow the defaults and precede the rest.
    """
    own = own_options(settings)
    gpus = gpus_to_ask_for(workload.checks, node_class.gpus_per_node)
    fixed = [f"--partition={node_class.partition.name}", "--nodes=1", "--ntasks=1", "--export=ALL"]
    if settings.account:
        fixed.append(f"--account={settings.account}")
    if gpus:
        fixed.append(f"--gres={':'.join(filter(None, ['gpu', node_class.gpu_type, str(gpus)]))}")
    if node_class.is_one_node:
        fixed.append(f"--nodelist={node_class.nodes[0]}")
    if node_class.others:
        fixed.append(f"--exclude={','.join([*_excluded(own), *node_class.others])}")
    # The folder that the run was started in need not exist on the node.
    return ["--chdir=/", *_resources(node_class, gpus, workload, jobs, own), *own, *fixed]


def _resources(node_class: NodeClass, gpus: int, workload: Workload, jobs: int, own: Sequence[str]) -> list[str]:
    """Returns the options that ask for time, CPUs and memory.

    They ask for no more than the GPUs' fair share of the class's smallest node, and for time for every check to hang.
    """
    shares = [(node, min(1, gpus / sum(node.gpus.values())) if gpus else 1) for node in node_class.members]
    most_cpus = max(1, min(int(node.cpus * share) for node, share in shares))
    # The system keeps some of a node's memory for itself.
    most_megabytes = min(int(node.megabytes * share * 0.9) for node, share in shares)
    probes = max(1, min(jobs, workload.cells, most_cpus // _CPUS_PER_PROBE))
    megabytes = min(most_megabytes, max(_LEAST_MEGABYTES, probes * _MEGABYTES_PER_PROBE))
    minutes = math.ceil(workload.seconds / probes / 60) + _SPARE_MINUTES
    asked = [f"--time={min(minutes, node_class.partition.minutes or minutes)}"]
    named = set(map(_name_of, own))
    # srun refuses two ways of asking for the same thing, and a site that does not count memory lists 1 MB.
    if "--cpus-per-gpu" not in named:
        asked.append(f"--cpus-per-task={min(most_cpus, probes * _CPUS_PER_PROBE)}")
    if megabytes and not named & {"--mem-per-cpu", "--mem-per-gpu"}:
        asked.append(f"--mem={megabytes}M")
    return asked


def _excluded(own: Sequence[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-x", "--exclude", nargs="?")
    nodes = parser.parse_known_args(own)[0].exclude
    return [nodes] if nodes else []


def probes_that_fit(environ: Mapping[str, str]) -> int:
    """Returns how many probes may run at once in what the job was really given.

    The user's options and the site can make that differ from what validator asked for.
    """

    def number(name: str) -> int:
        return int(environ[name]) if environ.get(name, "").isdigit() else 0

    cpus = number("SLURM_CPUS_ON_NODE")
    megabytes = number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * cpus
    by_cpus = cpus // _CPUS_PER_PROBE
    return max(1, min(by_cpus, megabytes // _MEGABYTES_PER_PROBE) if megabytes else by_cpus)
