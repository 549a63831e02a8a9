"""The connection to Docker, or to Podman through its Docker API, and the labels on all that we make there."""

import json
import os
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.utils.config import load_general_config

from validator.causes import CauseId
from validator.judging import logs
from validator.judging.causes import describe
from validator.judging.facts import Facts
from validator.matrix.image_names import Reference
from validator.util.errors import CellProblem, HostError, UsageError

STORE_LABEL = "validator.store"
RUN_LABEL = "validator.run"
OWNER_LABEL = "validator.owner"
KIND_LABEL = "validator.kind"
DEFAULT_SOCKET = "/var/run/docker.sock"
ENGINE_ERRORS = (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError, OSError)
_SILENCE_SECONDS = 300


def context_name() -> str | None:
    name = os.environ.get("DOCKER_CONTEXT") or load_general_config().get("currentContext")
    return name if name and name != "default" else None


def configured() -> bool:
    """Returns whether this machine is set up to reach an engine. A client alone is not an engine."""
    return bool(os.environ.get("DOCKER_HOST") or context_name() or Path(DEFAULT_SOCKET).exists() or os.name == "nt")


def endpoint() -> str:
    if os.environ.get("DOCKER_HOST"):
        return os.environ["DOCKER_HOST"]
    name = context_name()
    if not name:
        return "npipe:////./pipe/docker_engine" if os.name == "nt" else f"unix://{DEFAULT_SOCKET}"
    # The SDK would take an unknown context for the local socket, and test the wrong machine.
    context = ContextAPI.get_context(name)
    if not context:
        raise HostError(f"there is no Docker context {name!r}; `docker context ls` lists them")
    return str(context.Host)


def message(error: BaseException) -> str:
    """Returns the engine's own words for an error, without the SDK's wrapping."""
    return " ".join(str(getattr(error, "explanation", None) or error).split())


def stream_error(event: dict[str, Any]) -> str | None:
    """Returns the failure that an event reports, if any.

    Once an answer has begun, a failure arrives as an event inside an HTTP 200.
    """
    found = (event.get("errorDetail") or {}).get("message") or event.get("error")
    return str(found) if found else None


def problem(words: str, otherwise: CauseId) -> CellProblem:
    """Returns the problem for a failure in the engine. Its cause is a full disk if the words say so."""
    disk_full = "disk-full" in logs.match(words, Facts(), guesses=False)
    return CellProblem("disk-full" if disk_full else otherwise, words[-600:])


@contextmanager
def engine_faults() -> Iterator[None]:
    """Turns the engine's errors into a CellProblem that does not blame the cell."""
    try:
        yield
    except docker.errors.APIError as error:
        raise problem(f"the engine refused: {message(error)}", "engine-error") from None
    except ENGINE_ERRORS as error:
        raise problem(f"lost the connection to the engine: {message(error)}", "docker-daemon-unreachable") from None


class Engine:
    """A connection to the engine, with what is known about it and the name of our store there."""

    def __init__(self) -> None:
        self.endpoint = endpoint()
        self.store = os.environ.get("VALIDATOR_STORE") or "validator-store"
        if not re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", self.store):
            raise UsageError("VALIDATOR_STORE names a Docker volume: use lower-case letters, digits and dashes")
        self.run_id = secrets.token_hex(6)
        self._local = threading.local()
        self._clients: list[Any] = []
        self._version: str | None = None
        try:
            self.info: dict[str, Any] = self._connect(timeout=20).info()
        except ENGINE_ERRORS as error:
            raise self._unreachable(error) from None
        if self.info.get("OSType", "linux") != "linux":
            raise HostError(f"the engine at {self.endpoint} runs Windows containers; switch it to Linux containers")

    def _connect(self, timeout: int) -> Any:
        api: Any = docker.from_env(timeout=timeout, version=self._version).api
        # A build asks every credential helper, and one broken helper aborts it. Our bases are pulled beforehand.
        api._set_auth_headers = lambda headers: None
        self._version = api.api_version
        self._clients.append(api)
        return api

    def _unreachable(self, error: BaseException) -> HostError:
        words = message(error)
        if "Permission denied" in words:
            why, fix = "permission denied", "join the `docker` group and log in again, or use sudo"
        else:
            known = re.search(r"No such file or directory|Connection refused|timed out", words)
            why = known[0].lower() if known else words
            fix = describe("docker-daemon-unreachable", Facts()).fix
        found = CellProblem(
            "docker-daemon-unreachable", f"cannot reach the Docker engine at {self.endpoint}: {why}", fix
        )
        return HostError(f"{found} [{found.cause}]\n  fix: {fix}\n  To do without Docker, pass --backend local.", found)

    @property
    def api(self) -> Any:
        """Returns this thread's client. The SDK makes no promise about sharing one."""
        if not hasattr(self._local, "api"):
            self._local.api = self._connect(_SILENCE_SECONDS)
        return self._local.api

    @property
    def is_local(self) -> bool:
        return self.endpoint.startswith(("unix:", "npipe:"))

    @cached_property
    def is_podman(self) -> bool:
        return "podman" in json.dumps(self.api.version().get("Components")).lower()

    @property
    def has_containerd_store(self) -> bool:
        return any(row[0] == "driver-type" for row in self.info.get("DriverStatus") or [])

    @property
    def has_selinux(self) -> bool:
        return "name=selinux" in (self.info.get("SecurityOptions") or [])

    @property
    def can_limit_processes(self) -> bool:
        """Returns whether the engine can limit the number of a container's processes.

        Without root that takes a cgroup from systemd. Podman refuses to start a container that it cannot limit.
        """
        is_rootless = "name=rootless" in (self.info.get("SecurityOptions") or [])
        return not is_rootless or (self.info.get("CgroupDriver"), self.info.get("CgroupVersion")) == ("systemd", "2")

    @property
    def release(self) -> str:
        """Returns the engine's version as a report records it. A bare number is Docker's."""
        return f"{'Podman ' if self.is_podman else ''}{self.info['ServerVersion']}"

    @property
    def description(self) -> str:
        store = " with the containerd image store" if self.has_containerd_store else ""
        return f"{'' if self.is_podman else 'Docker '}{self.release}{store} at {self.endpoint}"

    @property
    def repository(self) -> str:
        """Returns the repository of the store's own images."""
        return f"validator/{self.store}"

    def owns(self, image: str) -> bool:
        """Returns whether this names one of the store's own images. Podman puts a registry before each name."""
        named = Reference.parse(image)
        return named.registry in ("docker.io", "localhost") and named.path == self.repository

    def labels(self, kind: str) -> dict[str, str]:
        return {STORE_LABEL: self.store, KIND_LABEL: kind}

    def filters(self, kind: str | None = None) -> dict[str, list[str]]:
        labels = [f"{STORE_LABEL}={self.store}"]
        if kind:
            labels.append(f"{KIND_LABEL}={kind}")
        return {"label": labels}

    def is_labelled(self, listed: dict[str, Any], kind: str) -> bool:
        """Returns whether a listed image or volume has all of our labels for this kind.

        Podman 4 lists those that have any one of a filter's labels, so each is checked again.
        """
        return self.labels(kind).items() <= (listed.get("Labels") or {}).items()

    def thin_images(self) -> list[str]:
        """Returns the ids of the store's thin images. Any of them has the Python that the installer needs."""
        thin = [image for image in self.api.images(filters=self.filters("thin")) if self.is_labelled(image, "thin")]
        # A user's image may inherit the labels, but not the name.
        return [image["Id"] for image in thin if any(map(self.owns, image.get("RepoTags") or []))]

    def inspect(self, image: str) -> dict[str, Any] | None:
        try:
            return dict(self.api.inspect_image(image))
        except docker.errors.NotFound:
            return None

    def install_network(self, chosen: str | None) -> str | None:
        """Returns the network for containers that download, or None for the engine's default.

        An engine that was started without its bridge can only reach an index through the host's network.
        """
        names = {network["Name"] for network in self.api.networks()}
        if self.is_podman:  # It lists neither of the first two, and calls the third `bridge`.
            names |= {"host", "none", "podman"}
        if chosen and chosen not in names:
            raise UsageError(f"network: the engine has no network {chosen!r}; it has {', '.join(sorted(names))}")
        return chosen or (None if "bridge" in names else "host")

    def close(self) -> None:
        for client in self._clients:
            client.close()
