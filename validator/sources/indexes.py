"""Which wheels an index, or a folder, offers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from validator.caching import Once
from validator.cause_ids import CauseId
from validator.errors import CellProblem
from validator.sources import pages
from validator.sources.site_settings import TORCH_INDEX, Sources, pypi

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


@dataclass(frozen=True)
class Wheel:
    name: str
    version: Version
    tags: frozenset[Tag]
    url: str
    yanked: bool = False
    sha256: str | None = None

    def runs_on(self, arch: str) -> bool:
        return any(tag.platform == "any" or re.fullmatch(f"(many)?linux.*_{arch}", tag.platform) for tag in self.tags)

    @property
    def pythons(self) -> set[str]:
        """From 3.8, which the probe needs."""
        return {f"3.{found[1]}" for tag in self.tags if (found := re.fullmatch(r"cp3([89]|\d\d)", tag.abi))}


def _wheels(project: str, files: Iterable[tuple[str, str, bool, str | None]]) -> list[Wheel]:
    found = []
    for filename, url, yanked, sha256 in files:
        try:
            name, version, _, tags = parse_wheel_filename(filename)
        except (InvalidWheelFilename, ValueError):
            continue
        if name == canonicalize_name(project):
            found.append(Wheel(name, version, tags, url, yanked, sha256))
    return found


def in_folder(folder: Path, project: str) -> list[Wheel]:
    return _wheels(project, ((path.name, path.as_uri(), False, None) for path in sorted(folder.glob("*.whl"))))


Service = Literal["index", "registry"]
_REFUSED: dict[Service, CauseId] = {"index": "index-auth-failed", "registry": "registry-auth-failed"}
_RATE_LIMITED: dict[Service, CauseId] = {"index": "index-rate-limit", "registry": "registry-rate-limit"}
_UNREACHABLE: dict[Service, CauseId] = {"index": "index-unreachable", "registry": "registry-unreachable"}


def http_problem(kind: Service, url: str, status: int) -> CellProblem:
    causes = _REFUSED if status in (401, 403, 407) else _RATE_LIMITED if status == 429 else _UNREACHABLE
    return CellProblem(causes[kind], f"{url} answered HTTP {status}")


def network_problem(kind: Service, url: str, error: Exception) -> CellProblem:
    reasons = {
        "CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted; set ca_bundle",
        "ProxyError": "the proxy refused",
        "NameResolution": "its name does not resolve",
        "refused": "connection refused",
        "timed out": "timed out",
    }
    reason = next((text for sign, text in reasons.items() if sign in repr(error)), type(error).__name__)
    return CellProblem(_UNREACHABLE[kind], f"{urlsplit(url).netloc} did not answer: {reason}")


class Indexes:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._once = Once()
        self._silent: dict[str, CellProblem] = {}

    @property
    def main_is_pypi(self) -> bool:
        return self.sources.index == pypi()

    @property
    def main_name(self) -> str:
        return "PyPI" if self.main_is_pypi else self.sources.index or f"the folder {self.sources.wheelhouse}"

    def main(self, project: str) -> list[Wheel]:
        """From the folder of wheels and the main index."""
        return self.folder(project) + (self.page(self.sources.index, project) if self.sources.index else [])

    def folder(self, project: str) -> list[Wheel]:
        return in_folder(self.sources.wheelhouse, project) if self.sources.wheelhouse else []

    def torch_index(self, build: str, channel: str = "") -> str | None:
        base = self.sources.torch_index
        return "/".join(filter(None, [base, channel, build])) if base else None

    def page(self, index: str, project: str) -> list[Wheel]:
        """Empty only on a definite answer. Silence and refusals raise CellProblem."""
        listed = (
            (file.filename, file.url, file.is_yanked, file.digests.get("sha256")) for file in self.files(index, project)
        )
        return self._once((index, project), lambda: _wheels(project, listed))

    def files(self, index: str, project: str) -> "list[DistributionPackage]":
        """Source archives too."""
        url = f"{index}/{canonicalize_name(project)}/"
        return self._once(url, lambda: self._fetch(url, project))

    def _fetch(self, url: str, project: str) -> "list[DistributionPackage]":
        address = urlsplit(url)
        if address.scheme == "file":
            return pages.from_folder(Path(url2pathname(address.path)), project)
        if address.netloc in self._silent:
            raise self._silent[address.netloc]
        try:
            response = self.sources.get(url, pages.ACCEPT)
        except requests.RequestException as error:
            self._silent[address.netloc] = network_problem("index", url, error)
            raise self._silent[address.netloc] from None
        # The PyTorch index is a storage bucket, which says AccessDenied for what it does not hold. A proxy does not.
        denied = response.status_code == 403 and url.startswith(TORCH_INDEX) and "AccessDenied" in response.text
        if response.status_code == 404 or denied:
            return []
        if not response.ok:
            raise http_problem("index", url, response.status_code)
        return pages.from_response(response, url, project)
