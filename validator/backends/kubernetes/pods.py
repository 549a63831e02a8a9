"""Reads from a pod, and from the events about it, how far it has come and what is holding it up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from validator.backends.kubernetes.manifests import CONTAINER
from validator.util.cause_ids import CauseId
from validator.util.errors import CellProblem

Pod = Mapping[str, Any]

_PULLING = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NOT_STARTED = ("StartError", "ContainerCannotRun")
_NOT_SET_UP = ("FailedCreatePodSandBox", "NetworkNotReady", "FailedPrepareDynamicResources")
_PULL_CAUSES: dict[CauseId, str] = {
    "disk-full": r"no space left on device",
    "registry-rate-limit": r"toomanyrequests|\b429 too many",
    "registry-auth-failed": r"unauthorized|access denied|denied:|authorization failed|no basic auth|\b403 forbidden",
    "image-tag-not-found": r": not found|manifest unknown|name unknown|no match for platform|no matching manifest",
}
_DEFINITE = ("registry-auth-failed", "image-tag-not-found")


class Step(IntEnum):
    """How far a Job's pod has come."""

    NO_POD = 0
    QUEUED = 1
    STARTING = 2
    RUNNING = 3
    ENDED = 4


class StartRefused(CellProblem):
    """The problem that the kubelet, the runtime or NVIDIA's hook would not start the container."""

    def __init__(self, words: str) -> None:
        super().__init__("pod-start-refused", f"the container did not start: {words[-600:]}")
        self.words = words


@dataclass(frozen=True)
class State:
    """A pod's step, what is holding it up, and how it ended."""

    step: Step
    trouble: CellProblem | None = None
    final: bool = False
    """Waiting will not mend the trouble."""
    node: str | None = None
    image_id: str | None = None
    exit_code: int | None = None
    out_of_memory: bool = False


def state(pod: Pod | None, deleted: bool = False) -> State:
    if pod is None:
        return State(Step.NO_POD)
    status, node = pod.get("status") or {}, pod["spec"].get("nodeName")
    container: Pod = next((c for c in status.get("containerStatuses") or [] if c["name"] == CONTAINER), {})
    now = container.get("state") or {}
    ended, image_id = now.get("terminated"), container.get("imageID")
    conditions = {condition["type"]: condition for condition in status.get("conditions") or []}
    # A probe that was stopped from outside may have reported its dying checks as crashes, so its log does not count.
    may_be_disrupted = deleted or not ended or ended["exitCode"]
    why = _disruption(pod, conditions, deleted) if may_be_disrupted else None
    if why:
        where = f"on {node}" if node else "before it got a node"
        return State(Step.ENDED, CellProblem("pod-evicted", f"the pod was stopped {where}: {why}"), True, node)
    if ended and ended.get("reason") in _NOT_STARTED:
        return State(Step.ENDED, StartRefused(_words(ended)), True, node)
    if status.get("phase") == "Failed" and (not ended or ended.get("reason") == "ContainerStatusUnknown"):
        return State(Step.ENDED, StartRefused(_words(status) or _words(ended or {}) or "no reason given"), True, node)
    if ended:
        return State(Step.ENDED, None, False, node, image_id, ended["exitCode"], ended.get("reason") == "OOMKilled")
    if "running" in now:
        return State(Step.RUNNING, node=node, image_id=image_id)
    if node:
        return _starting(now.get("waiting") or {}, node)
    why = re.split(r" no new claims| preemption:", _words(conditions.get("PodScheduled", {})))[0]
    why = why or "no scheduler has looked at it"
    no_class = re.search(r"device class \S+ does not exist", why)
    fix = "install NVIDIA's DRA driver from its Helm chart, which brings the device classes" if no_class else None
    return State(Step.QUEUED, CellProblem("pod-unschedulable", f"no node took the pod: {why}", fix), bool(no_class))


def _words(part: Pod) -> str:
    return ": ".join(filter(None, [part.get("reason"), part.get("message")]))


def _disruption(pod: Pod, conditions: Mapping[str, Pod], deleted: bool) -> str | None:
    status = pod.get("status") or {}
    if conditions.get("DisruptionTarget", {}).get("status") == "True":
        return _words(conditions["DisruptionTarget"])
    if status.get("reason") in ("Evicted", "Preempting", "Terminated", "NodeShutdown", "NodeLost"):
        return _words(status)
    return "it was deleted" if deleted or pod["metadata"].get("deletionTimestamp") else None


def _starting(waiting: Pod, node: str) -> State:
    reason, words = waiting.get("reason"), _words(waiting)
    if reason in _NOT_CREATED:
        return State(Step.STARTING, StartRefused(words), node=node)
    if reason not in (*_PULLING, *_NEVER_PULLED):
        return State(Step.STARTING, node=node)
    otherwise: CauseId = "image-tag-not-found" if reason in _NEVER_PULLED else "image-pull-failed"
    cause: CauseId = next((cause for cause, sign in _PULL_CAUSES.items() if re.search(sign, words, re.I)), otherwise)
    fix = "name a Secret that holds the registry's login with --pull-secret" if "auth" in cause else None
    trouble = CellProblem(cause, f"{node} could not pull the image: {words[-600:]}", fix)
    return State(Step.STARTING, trouble, cause in _DEFINITE, node)


def explained(found: State, warnings: Sequence[Pod]) -> State:
    """Returns the state with the trouble that the latest warning tells of, if there is one.

    Only events tell why a Job has no pod, or why a pod lacks its sandbox or the GPU that it claimed.
    """
    wanted = ("FailedCreate",) if found.step is Step.NO_POD else _NOT_SET_UP
    ours = sorted((e for e in warnings if e.get("reason") in wanted), key=lambda e: e.get("lastTimestamp") or "")
    if not ours:
        return found
    words = ours[-1].get("message", "")
    if found.step is not Step.NO_POD:
        return State(found.step, StartRefused(words), node=found.node)
    cause: CauseId = "quota-exceeded" if " quota" in words else "job-refused"
    passing = re.search(r"exceeded quota|status unknown for quota|failed calling webhook|serviceaccount", words)
    return State(found.step, CellProblem(cause, f"the Job got no pod: {words[:600]}"), final=not passing)
