"""The objects that one probe needs: a Job, the ConfigMap or Secret that holds its files, and with DRA a claim."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from validator.backends.kubernetes import nodes
from validator.backends.kubernetes.api import TimeLimits
from validator.backends.kubernetes.nodes import NodeClass
from validator.backends.launch import FOLDER, Launch
from validator.matrix.image_names import Reference
from validator.matrix.model import Cluster
from validator.util.errors import CellProblem, UsageError
from validator.util.wording import size_text

CONTAINER = "probe"
SCRATCH = "/.validator-scratch"
USER = 65532
RUN_LABEL, JOB_LABEL, NETWORK_LABEL = "validator/run", "validator/job", "validator/network"
KEPT_SECONDS = 600
"""How long a finished Job stays if the controller has died."""
MOST_BYTES = 1 << 20
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


@dataclass(frozen=True)
class Request:
    """One start of the probe on a class of nodes."""

    cell: str
    node_class: NodeClass
    image: str
    launch: Launch
    gpus: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    """These stand in the Job itself, where NVIDIA's runtime sees them."""
    secret: bool = False

    @property
    def files(self) -> dict[str, bytes]:
        return {name: content for name, content in self.launch.files.items() if isinstance(content, bytes)}

    @property
    def files_kind(self) -> str:
        return "secrets" if self.secret else "configmaps"

    @property
    def claim(self) -> nodes.Kind | None:
        return self.node_class.claim if self.gpus else None


def job_name(cell: str, unique: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", cell.lower())[:36].strip("-")
    return f"validator-{slug or 'probe'}-{unique}"


def toleration(text: str) -> dict[str, str]:
    found = re.fullmatch(r"([\w./-]+)(?:=([\w.-]*))?(?::(\w+))?", text)
    if not found or found[3] not in (None, *_EFFECTS):
        raise UsageError(f"toleration {text!r}: write KEY[=VALUE][:EFFECT], with an effect of {', '.join(_EFFECTS)}")
    key, value, effect = found.groups()
    parsed = {"key": key, "operator": "Exists"}
    if value is not None:
        parsed |= {"operator": "Equal", "value": value}
    if effect:
        parsed["effect"] = effect
    return parsed


def job(name: str, run: str, request: Request, cluster: Cluster, time_limits: TimeLimits) -> dict[str, Any]:
    labels = {**_labels(name, run), NETWORK_LABEL: "allowed" if request.launch.network else "none"}
    about = {"validator/cell": request.cell, "validator/class": request.node_class.name}
    pod = {
        "labels": labels,
        "annotations": {**about, "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": about},
        "spec": {
            "backoffLimit": 0,
            # A backstop for a controller that has died. It allows for a wait behind another of our Jobs.
            "activeDeadlineSeconds": int(time_limits.queue + 2 * (time_limits.start + request.launch.seconds)),
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {"metadata": pod, "spec": _pod(name, request, cluster)},
        },
    }


def _labels(name: str, run: str) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "validator", RUN_LABEL: run, JOB_LABEL: name}


def _pod(name: str, request: Request, cluster: Cluster) -> dict[str, Any]:
    # A term can name only one node, and terms are alternatives.
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for node in request.node_class.nodes
    ]
    gpu_taints = dict.fromkeys(f"{key}:NoSchedule" for key in ("nvidia.com/gpu", cluster.resource))
    if request.secret:
        source = {"secret": {"secretName": name, "defaultMode": 0o555}}
    else:
        source = {"configMap": {"name": name, "defaultMode": 0o555}}
    optional: dict[str, Any] = {}
    if cluster.runtime_class:
        optional["runtimeClassName"] = cluster.runtime_class
    if request.claim:
        optional["resourceClaims"] = [{"name": nodes.NAME, "resourceClaimTemplateName": name}]
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": dict(request.node_class.labels),
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [toleration(text) for text in (*gpu_taints, *cluster.tolerations)],
        "imagePullSecrets": [{"name": secret} for secret in cluster.pull_secrets],
        **optional,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(request, cluster)],
        "volumes": [
            {"name": "probe", **source},
            {"name": "scratch", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
        ],
    }


def _container(request: Request, cluster: Cluster) -> dict[str, Any]:
    # Our user is in no image's /etc/passwd, and torch asks for a name and a home.
    env = {"USER": "validator", "HOME": SCRATCH, **request.env}
    if not request.gpus:  # CUDA images ask for every GPU, and would get those of other pods.
        env["NVIDIA_VISIBLE_DEVICES"] = "void"
    resources: dict[str, Any] = {"requests": {"cpu": "250m", "memory": "2Gi"}, "limits": {}}
    if request.claim:
        resources["claims"] = [{"name": nodes.NAME}]
    elif request.gpus:
        resources["limits"] = {cluster.resource: str(request.gpus)}
    return {
        "name": CONTAINER,
        "image": request.image,
        # A node may hold an older image under the same tag.
        "imagePullPolicy": "IfNotPresent" if Reference.parse(request.image).digest else "Always",
        "args" if request.launch.sign_of_life else "command": list(request.launch.command),
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            {"name": "probe", "mountPath": FOLDER, "readOnly": True},
            {"name": "scratch", "mountPath": SCRATCH},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def check_size(request: Request) -> None:
    size = sum(len(name) + len(content) for name, content in request.files.items())
    if size > MOST_BYTES:
        summary = f"the probe and your checks' files take {size_text(size)} packed, and Kubernetes delivers 1 MiB"
        raise CellProblem("probe-too-large", summary)


def files(name: str, run: str, request: Request, job_uid: str) -> dict[str, Any]:
    encoded = {file: base64.b64encode(content).decode() for file, content in request.files.items()}
    return {
        "apiVersion": "v1",
        "kind": "Secret" if request.secret else "ConfigMap",
        "metadata": _owned_by_job(name, run, job_uid),
        "immutable": True,
        "data" if request.secret else "binaryData": encoded,
    }


def claim_template(name: str, run: str, kind: nodes.Kind, count: int, job_uid: str) -> dict[str, Any]:
    return {
        "apiVersion": kind.api_version,
        "kind": "ResourceClaimTemplate",
        "metadata": _owned_by_job(name, run, job_uid),
        "spec": {"spec": {"devices": {"requests": [kind.request(count)]}}},
    }


def _owned_by_job(name: str, run: str, job_uid: str) -> dict[str, Any]:
    """Returns the metadata of an object that goes when the Job goes."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
    return {"name": name, "labels": _labels(name, run), "ownerReferences": [owner]}
