"""Which digest another machine can pull an engine's image by.

Docker's classic image store lists a digest only after a pull or a push. The containerd store and Podman list one for
every name of every image, even for an image that was built here and that no registry holds.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator import caches
from validator.backends.docker.engine import Engine
from validator.caching import fingerprint
from validator.disk import write_atomically
from validator.errors import CellProblem
from validator.sources.images import documents
from validator.sources.registries import Reference, Registries


def pinned(
    engine: Engine, image: str, details: dict[str, Any], registries: Registries | None, just_pulled: bool = False
) -> str:
    """The name with a digest that its registry is known to hold, or else the image's id.

    `details` is the engine's answer to an inspection. Without `registries`, no registry is asked.
    """
    if "@" in image:
        return image
    reference = Reference.parse(image)
    named = map(Reference.parse, details.get("RepoDigests") or [])
    listed = list(dict.fromkeys(other.tag for other in named if other.same_repository(reference)))
    if listed and (engine.is_podman or engine.has_containerd_store):
        listed = [] if engine.owns(image) else _published(reference, listed, registries, just_pulled)
    return f"{reference.repository}@{listed[0]}" if listed else str(details["Id"])


@dataclass(frozen=True)
class Comparison:
    """How the engine's copy of a tag stands to the registry's."""

    moved_to: str | None = None
    """The name and the digest of the image that the tag now stands for, if the engine holds another."""
    notes: tuple[str, ...] = ()


def compare(image: str, held: str, details: dict[str, Any], registries: Registries) -> Comparison:
    """`held` is what `pinned` gave. An image that was built here, or is named by its digest, is compared with none."""
    if "@" in image or "@" not in held:
        return Comparison()
    reference, digest = Reference.parse(image), held.rpartition("@")[2]
    try:
        answer = registries.fetch(reference, f"manifests/{reference.tag}")
    except CellProblem as problem:
        return Comparison(notes=(f"this is the engine's copy, {digest}, which may be outdated: {problem.summary}",))
    if answer is None:
        return Comparison(notes=(f"this is the engine's copy, {digest}; its registry does not have this tag",))
    current = answer.headers.get("Docker-Content-Digest") or documents.digest_of(answer.content)
    if any(name.endswith(f"@{current}") for name in details.get("RepoDigests") or ()):
        return Comparison()
    note = f"the tag has moved, so this is the registry's image, and not the engine's older copy, {digest}"
    return Comparison(f"{reference.repository}@{current}", (note,))


def remember(reference: Reference, digest: str) -> None:
    """Notes that the registry holds it, so that later runs need not ask."""
    write_atomically(_note(reference, digest), "")


def _note(reference: Reference, digest: str) -> Path:
    return caches.folder("published") / fingerprint(reference.registry, reference.path, digest)


def _published(reference: Reference, listed: list[str], registries: Registries | None, just_pulled: bool) -> list[str]:
    if known := [digest for digest in listed if _note(reference, digest).exists()]:
        return known
    held = None
    # `localhost` is Podman's word for no registry. A pull that left one digest needs no confirming.
    if registries and reference.registry != "localhost" and not (just_pulled and len(listed) == 1):
        with suppress(CellProblem):
            held = _held(reference, listed, registries)
    if not held and just_pulled:
        held = listed[0]
    if held:
        remember(reference, held)
    return [held] if held else []


def _held(reference: Reference, listed: list[str], registries: Registries) -> str | None:
    """Podman lists an index beside this CPU's manifest. The tag leads to the index, which Docker would record."""
    for name in (reference.tag, *listed):
        if (answer := registries.fetch(reference, f"manifests/{name}")) is not None:
            digest = answer.headers.get("Docker-Content-Digest", name)
            if digest in listed:
                return digest
    return None
