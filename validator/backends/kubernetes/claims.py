"""GPUs that nodes offer through Dynamic Resource Allocation (DRA), and the claim with which a pod asks for them.

NVIDIA's DRA driver describes each GPU in a ResourceSlice, and such a node has no `nvidia.com/gpu` to count.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from validator import versions

DRIVER = "gpu.nvidia.com"
API_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")
"""From Kubernetes 1.34, 1.33 and 1.32."""
NAME = "gpu"
"""What a pod calls its claim."""


@dataclass(frozen=True)
class Kind:
    """GPUs that are alike, as their driver describes them."""

    api_version: str
    product: str | None = None
    driver: str | None = None
    capability: str | None = None
    profile: str | None = None
    """Set for MIG slices."""

    @property
    def label(self) -> str | None:
        """The product as GPU Feature Discovery would spell it, so that a class has one name either way."""
        slice_of = f"-MIG-{self.profile}" if self.profile else ""
        return self.product and re.sub(r"[^\w.-]+", "-", self.product + slice_of)

    def request(self, count: int) -> dict[str, Any]:
        """It names the model, since a node may have several."""
        wanted = {"productName": self.product, "profile": self.profile}
        tests = [f'device.attributes["{DRIVER}"].{key} == {json.dumps(text)}' for key, text in wanted.items() if text]
        exactly = {
            "deviceClassName": "mig.nvidia.com" if self.profile else DRIVER,
            "allocationMode": "ExactCount",
            "count": count,
            "selectors": [{"cel": {"expression": test}} for test in tests],
        }
        return {"name": NAME, **(exactly if self.api_version.endswith("v1beta1") else {"exactly": exactly})}


Offers = Mapping[str, Mapping[Kind, int]]
"""For each node that the driver describes, how many of each kind of the wanted GPUs it has."""


def offers(slices: Sequence[Mapping[str, Any]], api_version: str, resource: str) -> Offers:
    """`resource` says what is wanted, in the device plugin's words: whole GPUs, or MIG slices of one profile."""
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
    """A slice holds a semantic version, in which 580.65.06 has become 580.65.6, and 570.26 has become 570.26.0."""
    numbers = versions.parts(driver)
    return ".".join(f"{number:02}" for number in (*numbers[:2], *filter(None, numbers[2:]))) or None
