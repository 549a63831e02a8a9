"""Pulls and pushes, with progress, a limit on silence, and the errors that the SDK's own calls throw away."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import docker
import requests

from validator.backends.docker import digests
from validator.backends.docker.engine import Engine, message, problem, stream_error
from validator.cause_ids import CauseId
from validator.errors import CellProblem
from validator.sources.registries import Reference
from validator.tasks import Task
from validator.wording import size_text

STALL_SECONDS = 300
ATTEMPTS = 3
_CAUSES: dict[CauseId, str] = {
    "registry-rate-limit": r"toomanyrequests|\b429 |too many requests",
    "registry-auth-failed": r"unauthorized|denied|authentication required|no basic auth|\b40[13] |Credentials store",
    "download-corrupt": r"verification failed|unexpected commit digest",
    "image-tag-not-found": r"manifest unknown|name unknown|manifest for \S+ not found|no matching manifest|: not found",
}
_PUSHED = re.compile(r"digest: (sha256:[0-9a-f]{64})")
_TRANSIENT = re.compile(r"\b50[0234] |unexpected EOF|connection reset|TLS handshake timeout")


def pull(engine: Engine, image: str, task: Task) -> None:
    reference = Reference.parse(image)
    task.stage(f"pulling {image}")
    _transfer(lambda: engine.api.pull(reference.repository, reference.tag, stream=True, decode=True), image, task)


def push(engine: Engine, image: str, task: Task) -> str:
    """Gives the name with the digest that the registry now holds. Podman's own record of the image has another."""
    reference, said = Reference.parse(image), []

    def request() -> Iterator[dict[str, Any]]:
        for event in engine.api.push(reference.repository, reference.tag, stream=True, decode=True):
            said.extend(_PUSHED.findall(event.get("status") or ""))
            yield event

    task.stage(f"pushing {image}")
    _transfer(request, image, task)
    if not said:
        raise CellProblem("registry-unreachable", f"the push of {image} ended without a digest")
    digests.remember(reference, said[-1])
    return f"{reference.repository}@{said[-1]}"


def _transfer(request: Callable[[], Iterable[dict[str, Any]]], image: str, task: Task) -> None:
    for attempt in range(1, ATTEMPTS + 1):
        failure = _attempt(request, image, task)
        if not failure:
            return
        task.log(failure)
        if attempt == ATTEMPTS or not _TRANSIENT.search(failure):
            cause: CauseId = next(
                (c for c, sign in _CAUSES.items() if re.search(sign, failure, re.I)), "registry-unreachable"
            )
            raise problem(f"{image}: {failure}", cause)
        task.sleep(2 * attempt)


def _attempt(request: Callable[[], Iterable[dict[str, Any]]], image: str, task: Task) -> str | None:
    def events() -> Iterator[dict[str, Any]]:  # The request itself can hang too.
        yield from request()

    layers: dict[str, tuple[int, int]] = {}
    try:
        for event in task.follow(events(), STALL_SECONDS, renewed=True):
            if failure := stream_error(event):
                return failure
            detail = event.get("progressDetail") or {}
            if event.get("status") in ("Downloading", "Pushing") and detail.get("total"):
                layers[event["id"]] = (detail.get("current", 0), detail["total"])
                done, total = map(sum, zip(*layers.values(), strict=True))
                task.stage(f"{event['status'].lower()} {size_text(done)} of {size_text(total)}", passing=True)
    except TimeoutError:
        raise CellProblem("registry-unreachable", f"{image}: no progress for {STALL_SECONDS} s") from None
    except docker.errors.DockerException as error:
        return message(error)
    except KeyError as error:  # The SDK stumbles over a refusal that Podman words like an event of the stream.
        if not isinstance(refusal := error.__context__, requests.HTTPError):
            raise
        return stream_error(refusal.response.json()) or message(refusal)
    return None
