"""What the user adds to cells: packages, variables, checks and a Dockerfile."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from validator.matrix.model.cell import Row


@dataclass(frozen=True)
class Package:
    """One entry of `packages`, or of a dependency file that stands there."""

    kind: Literal[
        "requirement",
        "indirect",  # A requirement from a lock, which only another package needs and which has to be built.
        "constraint",  # It limits a package's versions, if something else needs that package.
        "locked",  # A constraint from a lock.
        "override",  # It replaces what other packages ask of this one.
        "requirements",  # The path of a dependency file, perhaps with extras in brackets.
        "constraints",  # The path of a file of constraints.
        "wheel",
        "project",
        "index",  # The URL of an index. It is an extra one, unless it is its own `default_index`.
        "links",  # A page or a folder of wheels.
    ]
    text: str
    where: str
    index: str | None = None
    """The one index that this package may come from."""
    in_matrix: bool = False
    """It is written in the matrix itself, and not in a file that the matrix names."""
    default_index: str | None = None
    """The `--index-url` that takes the main index's place for it and for what it needs. `--no-index` makes it empty."""
    hashes: tuple[str, ...] = ()
    """Each as in `sha256:0123`. Its file must have one of them."""
    extras: tuple[str, ...] = ()
    """Those of a wheel or a project. A requirement has its own in its text."""

    @classmethod
    def index_url(cls, url: str, where: str) -> "Package":
        return cls("index", url, where, default_index=url)

    @property
    def is_index_url(self) -> bool:
        return self.kind == "index" and self.default_index is not None

    def from_index(self, default_index: str | None) -> "Package":
        """Gives it this default index, unless it has one."""
        has_one = self.default_index is not None or self.kind in ("index", "links")
        return self if has_one else replace(self, default_index=default_index)


def in_brackets(extras: Iterable[str]) -> str:
    """Returns extras as they follow a package's name, or nothing if there are none."""
    names = ",".join(sorted(extras))
    return f"[{names}]" if names else ""


def as_one_install(packages: Iterable[Package]) -> list[Package]:
    """Applies the last `--index-url` among them to all of them, as pip does with one command or one file."""
    packages = list(packages)
    urls = [package.text for package in packages if package.is_index_url]
    default = None if not urls else urls[-1] if all(urls) else ""
    kept = (package for package in packages if not package.is_index_url or package.text == default != "")
    return [package.from_index(default) for package in kept]


@dataclass(frozen=True)
class OwnDockerfile:
    name: str
    """The path as the user wrote it."""
    path: str
    context: str | None = None
    """None leaves it to be worked out from what the file copies."""
    target: str | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    """They may hold placeholders, such as `{torch}`, and `${VARIABLE}`."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """By id: `${VARIABLE}`, or the path of a file."""


@dataclass(frozen=True)
class OwnCheck:
    name: str
    kind: str
    """`run`, `script` or `pytest`."""
    command: str
    folder: str
    """Where its paths start."""
    files: tuple[str, ...] = ()
    timeout: float | None = None
    network: bool = False
    optional: bool = False
    feature: str | None = None
    where: str = ""
    env: tuple[tuple[str, str], ...] = ()
    """The secrets that the check had in its cell, when it runs in an image that must not hold them."""


@dataclass(frozen=True)
class Extras:
    """What the user adds to the cells that match the selector."""

    selector: Row = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    system_packages: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    checks: tuple[OwnCheck, ...] = ()
