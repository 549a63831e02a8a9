"""Reads the hosts that a matrix is meant for, and the settings of a Kubernetes or Slurm cluster."""

from dataclasses import fields
from typing import Any

from validator.matrix import spellings
from validator.matrix.document import Node
from validator.matrix.model import Cluster, Slurm, Target


def target(node: Node) -> Target:
    given = node.fields("a target", ("name", "driver", "gpu", "arch"), spellings.key)
    if "driver" not in given or "gpu" not in given:
        raise node.error("a target needs a driver and a gpu, as in {driver: 535.104.05, gpu: A100}")
    with given["driver"].located():
        driver = spellings.driver(given["driver"].text("driver"))
    with given.get("arch", node).located():
        arch = spellings.arch(given["arch"].text("arch")) if "arch" in given else None
    gpu = given["gpu"].text("gpu")
    return Target(given["name"].text("name") if "name" in given else f"{gpu} on {driver}", driver, gpu, arch)


def cluster(node: Node) -> Cluster:
    return Cluster(**_settings(node, "`kubernetes`", Cluster))


def slurm(node: Node) -> Slurm:
    return Slurm(**_settings(node, "`slurm`", Slurm))


def _settings(node: Node, section: str, kind: type[Cluster | Slurm]) -> dict[str, Any]:
    """A setting is a switch, a list or a text, as its default is."""
    defaults = {field.name: field.default for field in fields(kind)}

    def read(key: str, value: Node) -> object:
        if isinstance(defaults[key], tuple):
            return tuple(item.text(key) for item in value.items())
        return value.flag(key) if isinstance(defaults[key], bool) else value.text(key)

    return {key: read(key, value) for key, value in node.fields(section, list(defaults), spellings.key).items()}
