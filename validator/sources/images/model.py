"""An image before and after its layers are read, and the JSON documents that describe it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from validator.binaries.model import Listing
from validator.sources.registries import DOCKER_ARCHS, environment

Origin = Literal["engine", "registry", "file"]


class BadImage(Exception):
    """The error for an image that is damaged, past a limit or of a kind that cannot be read. Its text says which."""


@dataclass(frozen=True)
class Configuration:
    arch: str
    """The CPU architecture as `uname -m` spells it."""
    env: Mapping[str, str]
    labels: Mapping[str, str]
    command: tuple[str, ...]
    """The entrypoint, followed by its default arguments."""
    working_dir: str


@dataclass(frozen=True)
class Layer:
    diff_id: str
    """The digest of the uncompressed archive, which is the same in an engine, a registry and a saved image."""
    size: int = 0
    """The number of bytes that `chunks` gives."""
    chunks: Callable[[], Iterator[bytes]] | None = None
    """Fetches the layer as it is stored. It is None if the layer can only be found in the cache."""


@dataclass(frozen=True)
class Image:
    name: str
    origin: Origin
    digest: str
    configuration: Configuration
    layers: tuple[Layer, ...]
    """The lowest comes first."""
    other_archs: tuple[str, ...] = ()
    """The other CPU architectures that the same name is offered for."""


@dataclass(frozen=True)
class ImageContents:
    image: Image
    listing: Listing
    """The binaries, links and records that a container of this image would see."""
    notes: tuple[str, ...] = ()
    """Which copy was read, where the engine and the registry differ or could not be compared."""


LARGEST_DOCUMENT = 16 << 20
MOST_LAYERS = 1000
MOST_MANIFESTS = 1000
_UNAME_ARCHS = {docker: uname for uname, docker in DOCKER_ARCHS.items()}

Digest = Annotated[str, StringConstraints(pattern=r"^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$")]
M = TypeVar("M", bound=BaseModel)


class Platform(BaseModel):
    architecture: str = ""
    os: str = "linux"

    @property
    def arch(self) -> str:
        return _UNAME_ARCHS.get(self.architecture, self.architecture)


class Descriptor(BaseModel):
    digest: Digest
    size: int = Field(ge=0)
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(BaseModel):
    """Either an index, which has `manifests`, or the manifest of one image."""

    manifests: list[Descriptor] | None = Field(default=None, max_length=MOST_MANIFESTS)
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Settings(BaseModel):
    Env: list[str] | None = None
    Labels: dict[str, str] | None = None
    Entrypoint: list[str] | None = None
    Cmd: list[str] | None = None
    WorkingDir: str | None = None


class RootFileSystem(BaseModel):
    diff_ids: list[Digest] | None = Field(default=None, max_length=MOST_LAYERS)


class Config(Platform):
    config: Settings | None = None
    rootfs: RootFileSystem | None = None

    @property
    def is_linux_image(self) -> bool:
        """Tells whether it describes a Linux container image.

        It is false for a Windows image, and for a signature, a chart or an attestation that is stored like an image.
        """
        return self.os == "linux" and self.rootfs is not None

    @property
    def diff_ids(self) -> list[str]:
        return (self.rootfs and self.rootfs.diff_ids) or []

    @property
    def configuration(self) -> Configuration:
        settings = self.config or Settings()
        command = (*(settings.Entrypoint or ()), *(settings.Cmd or ()))
        env = environment({"Env": settings.Env})
        return Configuration(self.arch, env, settings.Labels or {}, command, settings.WorkingDir or "/")

    def layers(self, stored: Sequence[tuple[int, Callable[[], Iterator[bytes]] | None]]) -> tuple[Layer, ...]:
        """Returns the image's layers.

        `stored` has each layer's size and the way to fetch it, in the manifest's order.
        """
        if len(stored) != len(self.diff_ids):
            raise BadImage(f"its manifest lists {len(stored)} layers and its configuration {len(self.diff_ids)}")
        return tuple(Layer(diff_id, *layer) for diff_id, layer in zip(self.diff_ids, stored, strict=True))


def whole(chunks: Iterable[bytes], what: str) -> bytes:
    """Returns the chunks of a document joined, or raises BadImage if it is too large."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > LARGEST_DOCUMENT:
            raise BadImage(f"its {what} is larger than {LARGEST_DOCUMENT >> 20} MB")
    return bytes(data)


def digest_of(data: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"


def parse(model: type[M], data: bytes, what: str, digest: str | None = None) -> M:
    if digest and digest_of(data, "sha512" if digest.startswith("sha512:") else "sha256") != digest:
        raise BadImage(f"its {what} does not match its digest, {digest}")
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        first: Any = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise BadImage(f"its {what} is not valid: {place}{': ' if place else ''}{first['msg']}") from None


def choose_arch(offered: Iterable[str], wanted: str | None) -> tuple[str, tuple[str, ...]]:
    """Returns the architecture to read, and the others.

    This machine's own plays no part: a laptop is not the GPU host.

    An image that is not offered for the wanted one is still read, so that the audit can report the mismatch.
    """
    archs = list(dict.fromkeys(offered))
    if not archs:
        raise BadImage("it holds no Linux container image")
    chosen = next((arch for arch in (wanted, *DOCKER_ARCHS) if arch in archs), None) or archs[0]
    return chosen, tuple(arch for arch in archs if arch != chosen)
