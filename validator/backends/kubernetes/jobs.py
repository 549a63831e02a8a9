"""A Job's whole life: its turn, its creation, the watch on its pod, its log and its removal."""

import json
import re
import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from validator.backends.kubernetes import manifests
from validator.backends.kubernetes.api import Api, Object, Refused, Unreachable
from validator.backends.kubernetes.manifests import CONTAINER, JOB_LABEL, RUN_LABEL, Request
from validator.backends.launch import ENTRYPOINT_SECONDS
from validator.backends.machine import StartRefused
from validator.causes import CauseId
from validator.matrix.model import Cluster
from validator.sources.registries import transfer_cause
from validator.util.errors import Cancelled, CellProblem
from validator.util.tasks import POLL_SECONDS, Deadline, Task

Pod = Mapping[str, Any]

_PULLING = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NOT_STARTED = ("StartError", "ContainerCannotRun")
_NOT_SET_UP = ("FailedCreatePodSandBox", "NetworkNotReady", "FailedPrepareDynamicResources")
_DEFINITE = ("registry-auth-failed", "image-tag-not-found")


class Step(IntEnum):
    """How far a Job's pod has come."""

    NO_POD = 0
    QUEUED = 1
    STARTING = 2
    RUNNING = 3
    ENDED = 4


def _refused(words: str) -> StartRefused:
    return StartRefused(words, "pod-start-refused")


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
        return State(Step.ENDED, _refused(_words(ended)), True, node)
    if status.get("phase") == "Failed" and (not ended or ended.get("reason") == "ContainerStatusUnknown"):
        return State(Step.ENDED, _refused(_words(status) or _words(ended or {}) or "no reason given"), True, node)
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
        return State(Step.STARTING, _refused(words), node=node)
    if reason not in (*_PULLING, *_NEVER_PULLED):
        return State(Step.STARTING, node=node)
    otherwise: CauseId = "image-tag-not-found" if reason in _NEVER_PULLED else "image-pull-failed"
    cause = transfer_cause(words, otherwise)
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
        return State(found.step, _refused(words), node=found.node)
    cause: CauseId = "quota-exceeded" if " quota" in words else "job-refused"
    passing = re.search(r"exceeded quota|status unknown for quota|failed calling webhook|serviceaccount", words)
    return State(found.step, CellProblem(cause, f"the Job got no pod: {words[:600]}"), final=not passing)


_PAUSE_SECONDS = 1


class Watch:
    """A view of this run's pods, which a thread keeps up to date."""

    def __init__(self, api: Api, run: str) -> None:
        self._api, self._selector = api, f"{RUN_LABEL}={run}"
        self._pods: dict[str, tuple[Object, bool]] = {}
        """By Job: its pod, and whether that has been deleted."""
        self._stopped = threading.Event()
        self.fault: CellProblem | None = None
        """Set while the pods cannot be seen."""

    def start(self) -> None:
        """Starts to watch the pods. Raises CellProblem if they cannot be listed."""
        _, version = self._api.items(self._api.path("pods"), None, labelSelector=self._selector)
        threading.Thread(target=self._keep_up, args=(version,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def state(self, job: str) -> State:
        return state(*self._pods.get(job, (None, False)))

    def any_placed(self, jobs: Iterable[str]) -> bool:
        return any(self.state(job).step in (Step.STARTING, Step.RUNNING) for job in jobs)

    def _keep_up(self, version: str | None) -> None:
        task = Task(cancelled=self._stopped)
        while not self._stopped.is_set():
            try:
                version = self._follow(version or self._list(task))
            except Cancelled:
                return
            except CellProblem as problem:
                # A broken watch is no fault yet: the list that follows it rides out a short outage.
                if not version or problem.cause == "cluster-access-denied":
                    self.fault = problem
                version = None
            except Exception as error:  # Nobody would hear of it in this thread, and every Job would wait in vain.
                self.fault, version = CellProblem("internal-error", f"watching pods: {error!r}"), None
            self._stopped.wait(_PAUSE_SECONDS)

    def _list(self, task: Task) -> str:
        listed, version = self._api.items(self._api.path("pods"), task, labelSelector=self._selector)
        present = {pod["metadata"]["uid"] for pod in listed}
        for pod in listed:
            self._note(pod, deleted=False)
        for pod, _ in list(self._pods.values()):
            self._note(pod, deleted=pod["metadata"]["uid"] not in present)
        self.fault = None
        return version

    def _follow(self, version: str) -> str | None:
        """Notes events until the watch ends, and returns the version to go on from.

        It returns None if the server no longer has the version, or if the watch was stopped.
        """
        for event in self._api.watch(self._api.path("pods"), version, labelSelector=self._selector):
            if event["type"] == "ERROR" or self._stopped.is_set():
                return None
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._note(event["object"], deleted=event["type"] == "DELETED")
        return version

    def _note(self, pod: Object, deleted: bool) -> None:
        """Records a pod. It keeps only what is read later, since a run may have thousands of pods."""
        about = pod["metadata"]
        metadata = {key: about.get(key) for key in ("name", "uid", "labels", "deletionTimestamp")}
        kept = {"metadata": metadata, "spec": {"nodeName": pod["spec"].get("nodeName")}, "status": pod.get("status")}
        self._pods[about["labels"][JOB_LABEL]] = (kept, deleted)

    def pod_name(self, job: str) -> str:
        return str(self._pods[job][0]["metadata"]["name"])


MOST_LOG_BYTES = 32 << 20
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 3, 60
_CONFLICTS = 5


class Jobs:
    """The Jobs of one run, of which only a limited number are in flight at once."""

    def __init__(self, api: Api, cluster: Cluster, limit: int) -> None:
        self._api, self._cluster, self._limit, self._time_limits = api, cluster, limit, api.time_limits
        self._run = secrets.token_hex(6)
        self._watch = Watch(api, self._run)
        self._turns: list[Request] = []
        self._changed = threading.Condition()
        self._existing: dict[str, str] = {}
        """The class of each Job that may exist."""
        self._stuck: set[str] = set()
        """The classes whose last Job waited in vain."""

    def open(self, sample: Request) -> None:
        """Has the server check a Job without creating it, so that a refusal comes before any image is built."""
        name = manifests.job_name("", self._run)
        job = manifests.job(name, self._run, sample, self._cluster, self._time_limits)
        try:
            self._api.once("POST", self._api.path("jobs"), job, dryRun="All")
            for path, template in self._claim(name, sample, "none-yet"):
                self._api.once("POST", path, template, dryRun="All")
        except Refused as refused:
            if refused.cause != "quota-exceeded":
                raise
        self._watch.start()

    def close(self) -> list[str]:
        """Stops the watch, removes the remaining Jobs, and returns the names of those that could not be removed."""
        self._watch.stop()
        for name in list(self._existing):
            if not self._remove(name):
                break
        return list(self._existing)

    def run(self, request: Request, task: Task) -> tuple[State, list[str]]:
        """Runs one Job, removes it, and returns the last state of its pod and its log.

        An image's own entrypoint is given up on if the launch's sign of life is not soon in the log.
        """
        manifests.check_size(request)
        with self._turn(request, task):
            name = self._create(request, task)
            try:
                task.log(f"Job {self._api.namespace}/{name} runs {request.image}")
                node = self._await_start(name, request, task).node
                task.stage(f"running on {node}")
                if request.launch.sign_of_life:
                    state = self._await_end(name, ENTRYPOINT_SECONDS, task)
                    if state.step < Step.ENDED:
                        lines = self._log(name, task)
                        if not any(request.launch.sign_of_life in line for line in lines):
                            return state, [*lines, "the pod timed out"]
                state = self._await_end(name, request.launch.seconds, task)
                lines = self._log(name, task)
                if state.step < Step.ENDED:
                    lines.append("the pod timed out")
                elif state.exit_code:
                    lines.append(f"the container ended with status {state.exit_code}")
                return state, lines
            finally:
                self._remove(name)

    @contextmanager
    def _turn(self, request: Request, task: Task) -> Iterator[None]:
        """Waits until another Job may be in flight, and holds that turn while the block runs.

        A class gets no more turns than it has GPUs, which leaves the rest to classes that can use them.
        """

        def free() -> bool:
            held = sum(other.gpus for other in self._turns if other.node_class is request.node_class)
            return len(self._turns) < self._limit and (not held or held + request.gpus <= request.node_class.gpus)

        with self._changed:
            while not free():
                task.check()
                self._changed.wait(POLL_SECONDS)
            self._turns.append(request)
        try:
            yield
        finally:
            with self._changed:
                self._turns.remove(request)
                self._changed.notify_all()

    def _queue_seconds(self, request: Request) -> float:
        return self._time_limits.queue_again if request.node_class.name in self._stuck else self._time_limits.queue

    def _create(self, request: Request, task: Task) -> str:
        """Creates the Job with its files and its claim, and returns its name. It waits while a quota is full."""
        limit, pause, conflicts = Deadline(self._queue_seconds(request)), 0.5, 0
        while True:
            task.check()
            name = manifests.job_name(request.cell, secrets.token_hex(5))
            self._existing[name] = request.node_class.name
            try:
                job = manifests.job(name, self._run, request, self._cluster, self._time_limits)
                uid = json.loads(self._api.call("POST", self._api.path("jobs"), task, job))["metadata"]["uid"]
                for path, template in self._claim(name, request, uid):
                    self._api.call("POST", path, task, template)
                self._api.call(
                    "POST", self._api.path(request.files_kind), task, manifests.files(name, self._run, request, uid)
                )
                return name
            except BaseException as error:
                self._remove(name)
                if not isinstance(error, Refused):
                    raise
                # A conflict is most often our own request, sent again because its answer was lost.
                if error.status == 409:
                    conflicts += 1
                if not ("exceeded quota" in error.summary or error.status == 409) or conflicts > _CONFLICTS:
                    raise
                if self._watch.any_placed(list(self._existing)):
                    limit.reset(self._queue_seconds(request))
                elif limit.passed:
                    self._stuck.add(request.node_class.name)
                    raise
            pause = min(2 * pause, self._time_limits.queue_again)
            task.sleep(pause)

    def _claim(self, name: str, request: Request, job_uid: str) -> Iterator[tuple[str, Object]]:
        """Yields a path and the template to send there, from which the pod's claim is made, if it needs a claim."""
        if kind := request.claim:
            path = self._api.path("resourceclaimtemplates", api_version=kind.api_version)
            yield path, manifests.claim_template(name, self._run, kind, request.gpus, job_uid)

    def _state(self, name: str) -> State:
        if fault := self._watch.fault:
            raise CellProblem(fault.cause, fault.summary)
        state = self._watch.state(name)
        if state.trouble and state.final:
            raise state.trouble
        return state

    def _await_start(self, name: str, request: Request, task: Task) -> State:
        """Waits until the Job's pod has a node and its container runs. Raises what keeps it from that."""
        ours, look = request.node_class.name, _FIRST_LOOK_SECONDS
        queue, next_look = Deadline(self._queue_seconds(request)), Deadline(look)
        trouble: CellProblem | None = None
        task.stage("waiting for a node", passing=True)
        while (state := self._state(name)).step < Step.STARTING:
            if state.step is Step.NO_POD and (next_look.passed or queue.passed):
                state = explained(state, self._warnings(name, task))
                look = min(2 * look, _LONGEST_LOOK_SECONDS)
                next_look.reset(look)
            trouble = state.trouble or trouble
            if trouble and state.final:
                raise trouble
            # Time behind our own Jobs does not count: any of them may fill a quota, and this class's fill its GPUs.
            rivals = [job for job, owner in self._existing.copy().items() if owner == ours or state.step is Step.NO_POD]
            if self._watch.any_placed(rivals):
                queue.reset(self._queue_seconds(request))
            elif queue.passed and (trouble or state.step is Step.NO_POD):
                self._stuck.add(ours)
                raise trouble or CellProblem("job-refused", "the Job got no pod; a queueing system may be holding it")
            task.sleep(POLL_SECONDS)
        self._stuck.discard(ours)
        return self._await_container(name, task)

    def _await_container(self, name: str, task: Task) -> State:
        """Waits for the container of a pod that has a node. A fault gets a while to pass by itself."""
        look, troubled_since = _FIRST_LOOK_SECONDS, None
        limit, next_look = Deadline(self._time_limits.start), Deadline(look)
        while (state := self._state(name)).step < Step.RUNNING:
            task.stage(f"starting on {state.node}", passing=True)
            if not state.trouble and next_look.passed:
                state = explained(state, self._warnings(self._watch.pod_name(name), task))
                look = min(2 * look, _LONGEST_LOOK_SECONDS)
                next_look.reset(look)
            if state.trouble:
                troubled_since = troubled_since or time.monotonic()
                if time.monotonic() - troubled_since > self._time_limits.retry:
                    raise state.trouble
            if limit.passed:
                raise _refused(f"it was still being set up on {state.node} after {self._time_limits.start:.0f} s")
            task.sleep(POLL_SECONDS)
        return state

    def _await_end(self, name: str, seconds: float, task: Task) -> State:
        limit = Deadline(seconds)
        while (state := self._state(name)).step < Step.ENDED and not limit.passed:
            task.sleep(POLL_SECONDS)
        return state

    def _warnings(self, name: str, task: Task) -> list[Pod]:
        found, _ = self._api.items(self._api.path("events"), task, fieldSelector=f"involvedObject.name={name}")
        return [*found]

    def _log(self, name: str, task: Task) -> list[str]:
        path = self._api.path("pods", f"{self._watch.pod_name(name)}/log")
        try:
            text = self._api.call("GET", path, task, container=manifests.CONTAINER, limitBytes=MOST_LOG_BYTES)
        except Refused as refused:
            if refused.cause == "cluster-access-denied":
                raise
            raise CellProblem("probe-incomplete", f"the pod's log could not be read. {refused.summary}") from None
        return text.decode("utf-8", "replace").split("\n")

    def _remove(self, name: str) -> bool:
        """Deletes a Job, and returns whether it is gone.

        It makes one attempt, so that Ctrl-C stays quick. What is left is tried again at the end.
        """
        try:
            self._api.once("DELETE", self._api.path("jobs", name), propagationPolicy="Background")
        except Unreachable:
            return False
        except Refused as refused:
            if refused.status != 404:
                return False
        self._existing.pop(name, None)
        return True
