"""An image before and after its layers are read."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from validator.binaries.model import Listing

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
