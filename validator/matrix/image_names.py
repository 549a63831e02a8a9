"""Takes the names of images apart: those in a registry, and those that only Apptainer understands."""

import re
from dataclasses import dataclass
from pathlib import Path

from validator.util.errors import CellProblem

IN_ENGINE = "docker-daemon:"
"""Before a name, it means that the image is taken from a Docker engine."""
HUB, HUB_API = "docker.io", "registry-1.docker.io"
_HUB_NAMES = (HUB, HUB_API, "index.docker.io")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?/)?{_PART}(?:/{_PART})*(?::\w[\w.-]*)?(?:@sha\d+:[0-9a-f]+)?", re.ASCII
)
_FILE_NAME = re.compile(r"^\.|\.(tar|tgz|gz|zst|xz|bz2|whl|so|json)$")
_DIGEST = re.compile(r"(.*)@(sha256:[0-9a-f]{64})", re.DOTALL)


def is_path(name: str) -> bool:
    """Tells whether the name is that of a SIF file or a sandbox folder.

    What is on the disk plays no part, so that a mistyped path is not pulled from a registry.
    """
    return name.startswith(("/", "./", "../", "~/")) or bool(re.fullmatch(r"[^:]+\.sif", name))


def in_registry(name: str) -> bool:
    return not (is_path(name) or name.startswith(IN_ENGINE))


def is_image_name(text: str) -> bool:
    """Tells whether the text can be the name of an image in a registry, and does not look like a file's.

    A mistyped path must not be sent to Docker Hub as the name of an image.
    """
    looks_like_a_file = _FILE_NAME.search(text.rpartition(":")[0] or text)
    return len(text) <= 512 and bool(_REFERENCE.fullmatch(text)) and not looks_like_a_file


def without_digest(name: str) -> tuple[str, str | None]:
    """Splits a name into the part before its digest and the digest, which is None if it has none."""
    found = _DIGEST.fullmatch(name)
    return (found[1], found[2]) if found else (name, None)


def located(name: str, folder: str | Path) -> str:
    """Makes a path absolute, starting at `folder`. Any other name stays as it is."""
    return str(Path(folder).absolute() / Path(name).expanduser()) if is_path(name) else name


def require_registry(name: str) -> None:
    """Raises CellProblem unless the image is in a registry, for the backends that take no other images."""
    if not in_registry(name):
        raise CellProblem("needs-apptainer", f"{name} is not in a registry, and only Apptainer runs such an image")


@dataclass(frozen=True)
class Reference:
    """The name of an image in a registry, split into its parts."""

    repository: str
    """As written, with its registry."""
    written_tag: str = ""
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        name, _, digest = text.partition("@")
        repository, _, tag = name.rpartition(":") if ":" in name.rpartition("/")[2] else (name, "", "")
        return cls(repository, tag, digest or None)

    @property
    def tag(self) -> str:
        """Returns what a registry is asked for: the digest, or else the tag, or else `latest`."""
        return self.digest or self.written_tag or "latest"

    def at(self, digest: str) -> str:
        """Returns the name of the image with this digest in the same repository."""
        return f"{self.repository}@{digest}"

    @property
    def registry(self) -> str:
        first, slash, _ = self.repository.partition("/")
        named = slash and (re.search(r"[.:]", first) or first == "localhost")
        return first if named and first not in _HUB_NAMES else HUB

    @property
    def path(self) -> str:
        first, _, rest = self.repository.partition("/")
        path = rest if rest and first in (self.registry, *_HUB_NAMES) else self.repository
        return f"library/{path}" if self.registry == HUB and "/" not in path else path

    def same_repository(self, other: "Reference") -> bool:
        return (self.registry, self.path) == (other.registry, other.path)
