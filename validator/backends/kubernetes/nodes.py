"""Groups nodes into classes by their labels or their DRA devices, and checks a class against what a probe saw.

NVIDIA's DRA driver describes each GPU in a ResourceSlice, and such a node has no `nvidia.com/gpu` to count.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from validator.backends.machine import Device, Machine, normal_arch
from validator.catalog import toolkits
from validator.model import Gpu, Host
from validator.util import versions
from validator.util.groups import grouped

DRIVER = "gpu.nvidia.com"
API_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")
"""From Kubernetes 1.34, 1.33 and 1.32."""
NAME = "gpu"
"""What a pod calls its claim."""


@dataclass(frozen=True)
class Kind:
    """A kind of GPU, as the DRA driver describes it."""

    api_version: str
    product: str | None = None
    driver: str | None = None
    capability: str | None = None
    profile: str | None = None
    """Set for MIG slices."""

    @property
    def label(self) -> str | None:
        """Returns the product as GPU Feature Discovery would spell it, so that a class has one name either way."""
        slice_of = f"-MIG-{self.profile}" if self.profile else ""
        return self.product and re.sub(r"[^\w.-]+", "-", self.product + slice_of)

    def request(self, count: int) -> dict[str, Any]:
        """Returns a claim's request for `count` such GPUs. It names the model, since a node may have several."""
        wanted = {"productName": self.product, "profile": self.profile}
        tests = [f'device.attributes["{DRIVER}"].{key} == {json.dumps(text)}' for key, text in wanted.items() if text]
        exactly = {
            "deviceClassName": "mig.nvidia.com" if self.profile else DRIVER,
            "allocationMode": "ExactCount",
            "count": count,
            "selectors": [{"cel": {"expression": test}} for test in tests],
        }
        if self.api_version.endswith("v1beta1"):
            return {"name": NAME, **exactly}
        return {"name": NAME, "exactly": exactly}


Offers = Mapping[str, Mapping[Kind, int]]
"""For each node that the driver describes, how many of each kind of the wanted GPUs it has."""


def offers(slices: Sequence[Mapping[str, Any]], api_version: str, resource: str) -> Offers:
    """Counts the wanted GPUs of each node, from the newest ResourceSlices of each pool.

    `resource` says what is wanted, in the device plugin's words: whole GPUs, or MIG slices of one profile.
    """
    specs = [found["spec"] for found in slices]
    newest: dict[str, int] = defaultdict(int)
    for spec in specs:
        newest[spec["pool"]["name"]] = max(newest[spec["pool"]["name"]], spec["pool"]["generation"])
    offered: dict[str, Counter[Kind]] = defaultdict(Counter)
    for spec in specs:
        if spec.get("nodeName") and spec["pool"]["generation"] == newest[spec["pool"]["name"]]:
            described = [_attributes(device) for device in spec.get("devices") or []]
            offered[spec["nodeName"]].update(_kind(it, api_version) for it in described if _resource(it) == resource)
    return dict(offered)


def _attributes(device: Mapping[str, Any]) -> dict[str, str]:
    given = (device.get("basic") or device).get("attributes") or {}
    return {key.removeprefix(f"{DRIVER}/"): value.get("string") or value.get("version") for key, value in given.items()}


def _resource(attributes: Mapping[str, str]) -> str:
    kind = attributes.get("type") or "gpu"
    return f"nvidia.com/mig-{attributes.get('profile')}" if kind == "mig" else f"nvidia.com/{kind}"


def _kind(attributes: Mapping[str, str], api_version: str) -> Kind:
    capability = versions.trim(attributes.get("cudaComputeCapability") or "", 2)
    driver = _as_nvidia_writes_it(attributes.get("driverVersion") or "")
    return Kind(api_version, attributes.get("productName"), driver, capability or None, attributes.get("profile"))


def _as_nvidia_writes_it(driver: str) -> str | None:
    """Returns a slice's driver version as NVIDIA writes it.

    A slice holds a semantic version, in which 580.65.06 has become 580.65.6, and 570.26 has become 570.26.0.
    """
    numbers = versions.parts(driver)
    return ".".join(f"{number:02}" for number in (*numbers[:2], *filter(None, numbers[2:]))) or None


Node = Mapping[str, Any]

_PREFIX = "nvidia.com/"
_OLD_DRIVER = ("cuda.driver.major", "cuda.driver.minor", "cuda.driver.rev")
_CAPABILITY = ("gpu.compute.major", "gpu.compute.minor")
_LONGEST_LABEL = 63


@dataclass(frozen=True)
class NodeClass:
    """A group of nodes that are alike, so that a cell need run on only one of them."""

    name: str
    arch: str
    nodes: tuple[str, ...]
    product: str | None = None
    """As the label spells it. It is None for an unlabelled node, and so are the driver and the capability."""
    driver: str | None = None
    capability: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """Those that make a node one of this class."""
    gpus: int = 0
    """How many its nodes offer in all. With 0, it is a class of nodes that have none."""
    gpus_per_node: int = 1
    shared: bool = False
    """Other pods may use a GPU at the same time."""
    claim: Kind | None = None
    """What its pods claim, if its nodes offer their GPUs through DRA."""

    def machine(self, with_gpus: bool) -> Machine:
        """Returns the machine as the labels alone describe it."""
        host = Host(id=self.name, arch=self.arch, nodes=list(self.nodes))
        if not (with_gpus and self.product and self.driver and self.capability):
            return Machine(host)
        host.driver, host.driver_cuda = self.driver, toolkits.driver_cuda(self.driver)
        return self.with_device(Machine(host), Device(0, "", self.product, self.capability))

    def with_device(self, machine: Machine, device: Device) -> Machine:
        """Returns the machine with as many copies of the device as a node has GPUs.

        Kubernetes picks the GPU, so a device stands for any of the class's and has no UUID.
        """
        devices = [replace(device, index=i, uuid="", busy=self.shared) for i in range(self.gpus_per_node)]
        facts = {name: getattr(device, name) for name in ("name", "compute_capability", "memory_bytes", "brand")}
        return Machine(machine.host.model_copy(update={"gpus": [Gpu(count=len(devices), **facts)]}), tuple(devices))

    def contradiction(self, gpu: str | None, capability: str | None, driver: str | None) -> str | None:
        """Returns how what a probe saw differs from the labels, or None if it does not.

        What either side does not know is not compared.
        """
        if gpu and self.product and not same_product(self.product, gpu):
            return f"its GPU is {gpu}, not {self.product}"
        if capability and self.capability and capability != self.capability:
            return f"its GPU's compute capability is {capability}, not {self.capability}"
        if driver and self.driver and versions.parts(driver) != versions.parts(self.driver):
            return f"its driver is {driver}, not {self.driver}"
        return None


@dataclass(frozen=True)
class Census:
    """The classes that a cluster's GPU nodes fall into, and the GPU nodes that are left out."""

    classes: list[NodeClass]
    not_offering: list[str]
    """Nodes that are known to have a GPU, but do not offer the resource."""


def same_product(label: str, name: str) -> bool:
    """Returns whether a node's label and a GPU's name stand for the same model.

    A label has dashes for spaces, may gain a MIG profile or `-SHARED`, and may be cut short to make room.
    """

    def model(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", re.split(r"[- ]MIG[- ]|-SHARED$", text)[0].lower())

    return model(name) == model(label) or (len(label) >= _LONGEST_LABEL - 1 and model(name).startswith(model(label)))


def census(nodes: Sequence[Node], resource: str, every_node: bool, offers: Offers | None = None) -> Census:
    """Groups the nodes that offer GPUs into classes.

    A node's GPUs are taken from the device plugin where it has one, and otherwise from DRA's `offers`.
    """
    groups: dict[Any, list[NodeClass]] = {}
    not_offering, offers = [], offers or {}
    for node in sorted(nodes, key=_name):
        name, labelled = _name(node), _class_of(node, resource)
        if labelled.gpus:
            singles = [labelled]
        else:
            singles = [_claimed(labelled, kind, count) for kind, count in offers.get(name, {}).items()]
        if not singles and (labelled.product or name in offers):
            not_offering.append(name)
        for single in singles:
            if every_node or not single.product:  # Nothing says which other nodes an unlabelled one is like.
                own_name = f"{name}-{single.product}" if len(singles) > 1 else name
                groups[name, single.claim] = [replace(single, name=own_name)]
            else:
                key = (single.product, single.driver, single.capability, single.arch, single.claim)
                groups.setdefault(key, []).append(single)
    classes = [_merged(same) for same in groups.values()]
    by_plugin = {found.name for found in classes if not found.claim}
    classes = [replace(c, name=f"{c.name}-dra") if c.claim and c.name in by_plugin else c for c in classes]
    names = Counter(found.name for found in classes)
    classes = [replace(c, name=f"{c.name}-cc{c.capability}") if names[c.name] > 1 else c for c in classes]
    return Census(sorted(classes, key=lambda found: found.name), not_offering)


def all_offer(nodes: Sequence[Node], resource: str) -> bool:
    return all(_class_of(node, resource).gpus for node in nodes)


def without_gpus(nodes: Sequence[Node]) -> list[NodeClass]:
    """Returns a class with no GPUs for each CPU architecture. Windows nodes are left out."""
    on_linux = (node for node in nodes if node["status"].get("nodeInfo", {}).get("operatingSystem") != "windows")
    groups = grouped(on_linux, _arch)
    return [NodeClass(f"no-gpu-{arch}", arch, tuple(sorted(map(_name, groups[arch])))) for arch in sorted(groups)]


def _name(node: Node) -> str:
    return str(node["metadata"]["name"])


def _arch(node: Node) -> str:
    label = (node["metadata"].get("labels") or {}).get("kubernetes.io/arch")
    return normal_arch(label or node["status"].get("nodeInfo", {}).get("architecture") or "amd64")


def _count(quantity: str | None) -> int:
    found = re.fullmatch(r"(\d+)(k?)", quantity or "")
    if not found:
        return 0
    return int(found[1]) * (1000 if found[2] else 1)


def _class_of(node: Node, resource: str) -> NodeClass:
    """Returns the class that would hold this node alone."""
    given = node["metadata"].get("labels") or {}
    labels = {key.removeprefix(_PREFIX): value for key, value in given.items() if key.startswith(_PREFIX) and value}
    offered, arch = _count(node["status"].get("capacity", {}).get(resource)), _arch(node)
    # Under MIG's mixed strategy, each profile is a resource with labels of its own.
    kind = resource.removeprefix(_PREFIX).removesuffix(".shared")
    kind = kind if f"{kind}.product" in labels else "gpu"
    product = labels.get(f"{kind}.product", "")
    shared = _count(labels.get(f"{kind}.replicas")) > 1 or product.endswith("-SHARED") or resource.endswith(".shared")
    per_node = 1 if shared or "MIG" in product else max(1, offered)
    plain = NodeClass(_name(node), arch, (_name(node),), gpus=offered, gpus_per_node=per_node, shared=shared)
    full = "cuda.driver-version.full"
    driver_keys = [full] if full in labels else [key for key in _OLD_DRIVER if key in labels]
    if not (product and (full in labels or len(driver_keys) > 1) and all(key in labels for key in _CAPABILITY)):
        return plain
    driver = ".".join(labels[key] for key in driver_keys)
    return replace(
        plain,
        name=_class_name(product, driver, arch),
        product=product,
        driver=driver,
        capability=".".join(labels[key] for key in _CAPABILITY),
        labels={_PREFIX + key: labels[key] for key in (f"{kind}.product", *driver_keys, *_CAPABILITY)},
    )


def _claimed(labelled: NodeClass, kind: Kind, count: int) -> NodeClass:
    """Returns a node's class for one kind of its DRA devices.

    What the DRA driver says of its own devices comes before the node's labels.
    """
    found = replace(labelled, gpus=count, gpus_per_node=1 if kind.profile else count, shared=False, claim=kind)
    if not (kind.label and kind.driver and kind.capability):
        return found
    name = _class_name(kind.label, kind.driver, found.arch)
    return replace(found, name=name, product=kind.label, driver=kind.driver, capability=kind.capability, labels={})


def _class_name(product: str, driver: str, arch: str) -> str:
    return f"{product}-{driver}" + ("" if arch == "x86_64" else f"-{arch}")


def _merged(same: Sequence[NodeClass]) -> NodeClass:
    return replace(
        same[0],
        nodes=tuple(name for single in same for name in single.nodes),
        labels={key: value for key, value in same[0].labels.items() if all(key in single.labels for single in same)},
        gpus=sum(single.gpus for single in same),
        gpus_per_node=max(single.gpus_per_node for single in same),
        shared=any(single.shared for single in same),
    )
