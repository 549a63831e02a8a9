"""Reads a cluster's nodes from sinfo, and groups them into classes: one for each partition and GPU type."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from validator.backends.slurm import client
from validator.catalog import gpus
from validator.util.errors import CellProblem
from validator.util.groups import grouped
from validator.util.wording import brief

_FIELDS = "NPalGtcmf"
_OUT_OF_SERVICE = ("drain", "drng", "down", "fail", "inval", "futr")
_UNTYPED = "gpu"


@dataclass(frozen=True)
class Partition:
    name: str
    state: str = "up"
    is_default: bool = False
    minutes: int | None = None
    """The longest time that a job may ask for."""


@dataclass(frozen=True)
class Node:
    """One row of sinfo: a node, as a member of one partition."""

    name: str
    partition: Partition
    gpus: dict[str | None, int]
    """How many it has of each type. The key None is for GPUs without a type."""
    state: str
    cpus: int
    megabytes: int
    features: tuple[str, ...]


@dataclass(frozen=True)
class NodeClass:
    """The nodes of one partition that have the same type of GPU, or that are used without one."""

    name: str
    partition: Partition
    members: tuple[Node, ...]
    model: str | None = None
    """The GPU's type or, if it has none, a feature that names its model, or else `gpu`. None is for no GPU."""
    gpu_type: str | None = None
    others: tuple[str, ...] = ()
    """Nodes outside the class that Slurm might pick for the same request."""
    is_one_node: bool = False

    @property
    def nodes(self) -> list[str]:
        return [node.name for node in self.members]

    @property
    def gpus_per_node(self) -> int:
        """Returns the most GPUs of this class that a process can use on one node. It can use only one MIG instance."""
        most = max(node.gpus.get(self.gpu_type, 0) for node in self.members) if self.model else 0
        return min(most, 1) if re.search(r"\dg\.\d+gb", self.gpu_type or "") else most

    @property
    def outage(self) -> CellProblem | None:
        """Returns the reason why no job could start here, however long it waited, or None if one could."""
        if self.partition.state != "up":
            summary = f"the partition {self.partition.name} is not up; its state is {self.partition.state}"
        elif all(node.state.startswith(_OUT_OF_SERVICE) for node in self.members):
            summary = f"every node of this class is drained or down: {brief(self.nodes)}"
        else:
            return None
        fix = "see `sinfo -R`; run with --resume once they are back, or choose others with --partition or --gpu-type"
        return CellProblem("job-not-started", summary, fix)


def listing(with_hidden: bool) -> list[Node]:
    """Returns the nodes that sinfo lists, once for each partition that they are in.

    Slurm hides the partitions that this user's group may not use, and those that are marked as hidden.
    """
    return [_node(*row) for row in client.rows("sinfo", _FIELDS, "--Node", *(["--all"] if with_hidden else []))]


def _node(*row: str) -> Node:
    name, partition, availability, time_limit, gres, state, cpus, megabytes, features = row
    where = Partition(partition.removesuffix("*"), availability, partition.endswith("*"), _minutes(time_limit))
    return Node(name, where, offered_gpus(gres), state, _number(cpus), _number(megabytes), tuple(features.split(",")))


def _number(text: str) -> int:
    found = re.match(r"\d+", text)
    return int(found[0]) if found else 0


def _minutes(time_limit: str) -> int | None:
    """Returns the minutes in sinfo's [DAYS-][HOURS:]MINUTES:SECONDS, or None for any other text."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", time_limit)
    if not found:
        return None
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (days * 24 + hours) * 60 + minutes


def offered_gpus(gres: str) -> dict[str | None, int]:
    """Counts the GPUs of each type in a list such as `gpu:a100:4(S:0,1),gpu:t4:2,shard:16`.

    The count is 1 where none is written.
    """
    offered: dict[str | None, int] = {}
    for entry in re.sub(r"\(.*?\)|:no_consume", "", gres).split(","):
        kind, *parts = entry.split(":")
        count = int(parts.pop()) if parts and parts[-1].isdigit() else 1
        if kind == "gpu" and count:
            gpu_type = parts[0] if parts else None
            offered[gpu_type] = offered.get(gpu_type, 0) + count
    return offered


def classes(nodes: Sequence[Node], every_node: bool) -> list[NodeClass]:
    """Groups the nodes by partition and GPU model. With `every_node`, each node is a class of its own."""
    groups: dict[tuple[str, str | None, str, str], list[Node]] = {}
    for node in nodes:
        for gpu_type in node.gpus:
            model = gpu_type or _model_in(node.features) or _UNTYPED
            groups.setdefault((node.partition.name, gpu_type, model, node.name if every_node else ""), []).append(node)
    found = []
    for (partition, gpu_type, model, single), members in groups.items():
        # A request without a type fits any GPU, so the partition's other GPU nodes have to be ruled out by name.
        rivals: set[str] = set()
        if not gpu_type and not single:
            rivals = {node.name for node in nodes if node.gpus and node.partition.name == partition}
        others = tuple(sorted(rivals.difference(node.name for node in members)))
        untyped_twin = not gpu_type and (partition, model, model, single) in groups
        name = "-".join(filter(None, [partition, model, "untyped" if untyped_twin else "", single]))
        found.append(NodeClass(name, members[0].partition, tuple(members), model, gpu_type, others, bool(single)))
    return sorted(found, key=lambda node_class: node_class.name)


def _model_in(features: Iterable[str]) -> str | None:
    """Returns the first feature that names a GPU's model. Sites that give their GPUs no type often have one."""
    for word in features:
        model = gpus.identify(word)
        if model and model.name:
            return word
    return None


def without_gpus(nodes: Sequence[Node]) -> list[NodeClass]:
    """Returns a class with no GPUs for each partition of these nodes."""
    groups = grouped(nodes, lambda node: node.partition)
    return [NodeClass(f"{where.name}-no-gpu", where, tuple(members)) for where, members in groups.items()]


def preference(node_class: NodeClass) -> tuple[bool, bool, float, str]:
    """Returns a key that sorts first the partition in which a job is likeliest to run to its end."""
    partition = node_class.partition
    return bool(node_class.outage), not partition.is_default, -(partition.minutes or float("inf")), partition.name


def without_repeats(found: Sequence[NodeClass]) -> tuple[list[NodeClass], dict[str, str]]:
    """Keeps one of the classes that have the same GPUs in the very same nodes.

    Returns the kept classes and, by the name of each dropped one, the name of the class that stands in for it.
    """
    kept: dict[tuple[str | None, frozenset[str]], NodeClass] = {}
    stand_ins = {}
    for node_class in sorted(found, key=preference):
        first = kept.setdefault((node_class.model, frozenset(node_class.nodes)), node_class)
        if first is not node_class:
            stand_ins[node_class.name] = first.name
    return [node_class for node_class in found if node_class.name not in stand_ins], stand_ins
