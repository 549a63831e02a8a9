"""One watch on all of a run's pods, so that waiting costs no requests."""

import threading
from collections.abc import Iterable

from validator.backends.kubernetes import pods
from validator.backends.kubernetes.api import Api, Object
from validator.backends.kubernetes.manifests import JOB_LABEL, RUN_LABEL
from validator.errors import Cancelled, CellProblem
from validator.tasks import Task

_PAUSE_SECONDS = 1


class Watch:
    def __init__(self, api: Api, run: str) -> None:
        self._api, self._selector = api, f"{RUN_LABEL}={run}"
        self._pods: dict[str, tuple[Object, bool]] = {}
        """By Job: its pod, and whether that has been deleted."""
        self._stopped = threading.Event()
        self.fault: CellProblem | None = None
        """Set while the pods cannot be seen."""

    def start(self) -> None:
        """Raises CellProblem if the pods cannot be listed."""
        _, version = self._api.items(self._api.path("pods"), None, labelSelector=self._selector)
        threading.Thread(target=self._keep_up, args=(version,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def state(self, job: str) -> pods.State:
        return pods.state(*self._pods.get(job, (None, False)))

    def any_placed(self, jobs: Iterable[str]) -> bool:
        return any(self.state(job).step in (pods.Step.STARTING, pods.Step.RUNNING) for job in jobs)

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
        """Gives the version to go on from, or None if the server no longer has it."""
        for event in self._api.watch(self._api.path("pods"), version, labelSelector=self._selector):
            if event["type"] == "ERROR" or self._stopped.is_set():
                return None
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._note(event["object"], deleted=event["type"] == "DELETED")
        return version

    def _note(self, pod: Object, deleted: bool) -> None:
        """Keeps only what is read later, since a run may have thousands of pods."""
        about = pod["metadata"]
        metadata = {key: about.get(key) for key in ("name", "uid", "labels", "deletionTimestamp")}
        kept = {"metadata": metadata, "spec": {"nodeName": pod["spec"].get("nodeName")}, "status": pod.get("status")}
        self._pods[about["labels"][JOB_LABEL]] = (kept, deleted)

    def pod_name(self, job: str) -> str:
        return str(self._pods[job][0]["metadata"]["name"])
