"""Reads the hosts that a matrix is meant for, and the settings of a Kubernetes cluster."""

from dataclasses import fields

from validator.matrix import spellings
from validator.matrix.document import Node
from validator.matrix.model import Cluster, Target

_LISTS = ("tolerations", "pull_secrets")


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
    given = node.fields("`kubernetes`", [field.name for field in fields(Cluster)], spellings.key)
    every_node = given.pop("every_node").flag("every_node") if "every_node" in given else False
    tolerations, pull_secrets = (
        tuple(item.text(key) for item in given.pop(key).items()) if key in given else () for key in _LISTS
    )
    words = {key: value.text(key) for key, value in given.items()}
    return Cluster(**words, tolerations=tolerations, pull_secrets=pull_secrets, every_node=every_node)
