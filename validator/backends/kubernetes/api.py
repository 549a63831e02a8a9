"""The connection to the API server. The official client logs in and carries requests; objects stay plain JSON."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3
import yaml

from validator.backends.interface import longest_wait
from validator.causes import CauseId
from validator.matrix.model import Cluster
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task

try:
    from kubernetes import client, config
except ImportError:
    raise HostError(
        "the Kubernetes client is not installed; install validator with its `kubernetes` extra, "
        "as in `pip install '.[kubernetes]'`"
    ) from None


@dataclass(frozen=True)
class TimeLimits:
    """The limits on each kind of wait, in seconds."""

    queue: float = 600
    """For a node, or for room in a quota."""
    queue_again: float = 10
    """The same, for a class whose last Job waited in vain."""
    retry: float = 60
    """For a fault that may pass by itself: a registry's, a pod network's, or the API server's silence."""
    start: float = 1800
    """From getting a node to running, which is mostly the image's pull."""

    @classmethod
    def from_environment(cls) -> "TimeLimits":
        wait = longest_wait()
        if not wait:
            return cls()
        return cls(wait, min(wait, cls.queue_again), min(wait, cls.retry), max(wait, cls.start))


Object = dict[str, Any]

WATCH_SECONDS = 60
_CONNECT_SECONDS, _READ_SECONDS = 10, 30
_PAGE = 500
_SERVER_FAULT_ATTEMPTS = 3
_BUSY = (429, 502, 503, 504)
_CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, OSError, client.ApiException)
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Unreachable(CellProblem):
    """The problem that the API server gave no usable answer."""

    def __init__(self, server: str, why: object) -> None:
        known = re.search(r"Connection refused|Connection reset|timed out|certificate verify failed[^(]*", str(why))
        if known:
            words = known[0]
        elif "EOF" in str(why):
            words = "the connection was closed"
        else:
            words = str(why)[-200:]
        super().__init__("cluster-unreachable", f"no answer from {server}: {words}")


class Refused(CellProblem):
    """The problem that the API server answered, and said no."""

    def __init__(self, status: int, body: bytes) -> None:
        words = body.decode("utf-8", "replace")
        with suppress(ValueError, KeyError, TypeError):
            words = json.loads(words)["message"]
        cause: CauseId
        if status == 401 or (status == 403 and " cannot " in words):
            cause = "cluster-access-denied"
        elif " quota: " in words:
            cause = "quota-exceeded"
        else:
            cause = "job-refused"
        super().__init__(cause, f"Kubernetes refused: {words[:600]}")
        self.status = status


class Api:
    """A connection to the API server, for one namespace."""

    def __init__(self, cluster: Cluster) -> None:
        self.time_limits = TimeLimits.from_environment()
        settings: Any = client.Configuration()
        own_namespace = _log_in(settings, cluster.context)
        settings.retries, settings.connection_pool_maxsize = False, 64
        self.namespace = cluster.namespace or own_namespace or "default"
        self.server: str = settings.host
        self._client: Any = client.ApiClient(settings)
        self._silent_since: float | None = None

    def path(self, kind: str, name: str = "", api_version: str | None = None) -> str:
        if api_version:
            group = f"/apis/{api_version}"
        elif kind == "jobs":
            group = "/apis/batch/v1"
        else:
            group = "/api/v1"
        return f"{group}/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    def once(self, method: str, path: str, body: Object | None = None, **query: Any) -> bytes:
        """Sends a request with no retry, and returns the answer's body. Raises Refused or Unreachable."""
        try:
            return bytes(self._open(method, path, body, query, _READ_SECONDS).data)
        except _CONNECTION_ERRORS as error:
            raise Unreachable(self.server, error) from None

    def call(self, method: str, path: str, task: Task, body: Object | None = None, **query: Any) -> bytes:
        """Sends a request, tries again through a short outage, and returns the answer's body.

        All callers share the outage's clock, so a lost cluster is waited for only once.
        """
        pause, attempts = 0.25, 0
        while True:
            task.check()
            attempts += 1
            try:
                return self.once(method, path, body, **query)
            except Refused as refused:
                if refused.status != 500 or attempts >= _SERVER_FAULT_ATTEMPTS:
                    raise
            except Unreachable:
                since = self._silent_since = self._silent_since or time.monotonic()
                if time.monotonic() - since > self.time_limits.retry or attempts > self.time_limits.retry + 5:
                    raise
            pause = min(2 * pause, 2)
            task.sleep(pause)

    def items(self, path: str, task: Task | None, **query: Any) -> tuple[list[Object], str]:
        """Returns a whole list, and the version to watch it from. With no task, nothing is retried."""
        found: list[Object] = []
        query["limit"] = _PAGE
        while True:
            text = self.call("GET", path, task, **query) if task else self.once("GET", path, **query)
            try:
                page = json.loads(text)
                found += page["items"] or []
            except (ValueError, KeyError, TypeError):
                raise Unreachable(self.server, "what answers there is not a Kubernetes API server") from None
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return found, page["metadata"]["resourceVersion"]

    def watch(self, path: str, version: str, **query: Any) -> Iterator[Object]:
        """Yields the events of a watch, from `version` on.

        The server ends a watch after a while, which is how a dead connection is told from a quiet one.
        """
        query.update(watch="true", resourceVersion=version, allowWatchBookmarks="true", timeoutSeconds=WATCH_SECONDS)
        try:
            rest = b""
            for chunk in self._open("GET", path, None, query, WATCH_SECONDS + _CONNECT_SECONDS).stream():
                *whole, rest = (rest + chunk).split(b"\n")
                yield from map(json.loads, filter(None, whole))
        except (*_CONNECTION_ERRORS, ValueError) as error:
            raise Unreachable(self.server, error) from None

    def _open(self, method: str, path: str, body: Object | None, query: Mapping[str, Any], silence: int) -> Any:
        request = self._client.param_serialize(
            method,
            path,
            query_params=[(name, value) for name, value in query.items() if value],
            header_params={"Accept": "application/json, */*", "Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(*request, _request_timeout=(_CONNECT_SECONDS, silence)).response
        if response.status in _BUSY:
            raise Unreachable(self.server, f"HTTP {response.status} {response.data[:150].decode('utf-8', 'replace')}")
        self._silent_since = None
        if response.status >= 300:
            raise Refused(response.status, response.data)
        return response

    def close(self) -> None:
        self._client.close()


def _log_in(settings: Any, context: str | None) -> str | None:
    """Puts a login into `settings`, and returns that login's own namespace.

    It logs in as kubectl does: by the kubeconfig, or else as the pod that we run in.
    """
    loaders: Any = config
    files = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    try:
        if not any(os.path.isfile(file) for file in files.split(os.pathsep)):
            if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise HostError(f"there is no kubeconfig at {files}; set KUBECONFIG to the cluster's")
            loaders.load_incluster_config(client_configuration=settings)
            return _POD_NAMESPACE.read_text("utf-8").strip()
        merged = loaders.kube_config.KubeConfigMerger(files).config
        loader = loaders.kube_config.KubeConfigLoader(merged, active_context=context)
        loader.load_and_set(settings)
        namespace: str | None = loader.current_context["context"].get("namespace")
        return namespace
    except (loaders.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError) as error:
        # A YAML error quotes the line, which may hold a token.
        why = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise HostError(f"cannot log in with {files}: {why}; `kubectl config get-contexts` lists contexts") from None
