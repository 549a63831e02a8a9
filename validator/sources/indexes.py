"""Fetches and parses the pages of package indexes, and tells which wheels an index or a folder offers."""

import hashlib
import html
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

import requests
import zstandard
from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from validator.sources import private_urls
from validator.sources.remote_files import HttpProblem, http_problem, network_problem
from validator.sources.site_settings import TORCH_INDEX, UNCACHED, Sources, pypi
from validator.util import caches, redact
from validator.util.caching import Once, fingerprint
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem

T = TypeVar("T")

ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"}

_FOREIGN_WHEEL = re.compile(
    r"-(?:pp\d+-[^-]+-[^-]+|(?:win|macosx|musllinux|ios|android|pyodide)[^-]*|[^-]*_(?:i686|armv7l|s390x|riscv64))\.whl$"
)

Link = tuple[str, dict[str, Any]]
"""A file's address, and what the page says about it."""


class Page:
    """A project's page in an index. It is kept compressed, since the pages of one large lock have 70 MB."""

    def __init__(self, url: str, body: bytes, response: requests.Response | None = None) -> None:
        """There is no `response` for an index that is a folder."""
        self.url, self.sha256 = url, hashlib.sha256(body).hexdigest()
        self.is_from_server = response is not None
        self.is_json = response is not None and "json" in response.headers.get("Content-Type", "")
        self.base_url = url if response is None else response.url
        """The address at which a redirect has ended, and from which relative links start."""
        self._compressed = zstandard.compress(body, level=1)

    @property
    def body(self) -> bytes:
        return zstandard.decompress(self._compressed)


def page_in_folder(folder: Path) -> Page | None:
    file = folder / "index.html"
    return Page(f"{folder.as_uri()}/", file.read_bytes()) if file.is_file() else None


def listing(folder: Path, project: str) -> Page:
    """Returns a page that links to the project's files in a plain folder."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    own = (path for path in paths if canonicalize_name(re.split(r"-\d", path.name)[0]) == canonicalize_name(project))
    return linking_to([path.as_uri() for path in own], f"{folder.as_uri()}/")


def linking_to(urls: Sequence[str], address: str = "") -> Page:
    links = (f'<a href="{html.escape(url)}">{html.escape(filename(url))}</a>' for url in urls)
    return Page(address, "".join(links).encode())


def links_in(page: Page, project: str) -> list[Link]:
    """Returns the files that a project's page lists.

    A login page or a proxy's notice raises CellProblem, since it must not pass for an index that has nothing.
    """
    try:
        if page.is_json:
            return _links_in_json(page.body, page.base_url)
        return _remembered(page, project, lambda: _links_in_html(page, project))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CellProblem("index-unreachable", f"{page.url} answered with a page that is not a package index") from None


def _links_in_json(body: bytes, address: str) -> list[Link]:
    """Reads a page in the form of PEP 691. A large lock lists 150,000 files, too many to make a model of each."""
    page = json.loads(body)
    if not page["meta"]["api-version"].startswith("1."):
        raise ValueError("the page has a newer format")
    return [
        _link(
            file["url"] if file["url"].startswith("https://") else urljoin(address, file["url"]),
            file["hashes"],
            yanked=file.get("yanked", False) is not False,
            size=file.get("size"),
            requires_python=file.get("requires-python"),
            has_metadata=file.get("core-metadata") not in (None, False),
        )
        for file in _for_linux(page["files"], lambda file: file["filename"])
    ]


def _links_in_html(page: Page, project: str) -> list[Link]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        parsed = ProjectPage.from_html(project, page.body, page.base_url)
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from None
    files = parsed.packages
    is_index = parsed.repository_version or any(file.version or file.filename.endswith(".whl") for file in files)
    if page.is_from_server and not is_index:
        raise ValueError("the page links to no package")
    return [
        _link(
            private_urls.concealed(redact.without_login(file.url)),
            file.digests,
            yanked=file.is_yanked,
            size=file.size,
            requires_python=file.requires_python,
            has_metadata=bool(file.has_metadata),
        )
        for file in _for_linux(files, lambda file: file.filename)
    ]


def _link(url: str, hashes: Mapping[str, str], **details: Any) -> Link:
    return url, {"sha256": hashes.get("sha256", "").lower() or None, "listed": True, **details}


def _for_linux(files: Sequence[T], name_of: Callable[[T], str]) -> list[T]:
    """Leaves out the wheels that no cell can install, which are most of a page.

    A release that has no other wheel keeps one, so that a message can say what it was built for.
    """
    kept, foreign, served = [], {}, set()
    for file in files:
        name = name_of(file)
        release = tuple(name.split("-", 2)[:2])
        if _FOREIGN_WHEEL.search(name):
            foreign[release] = file
        else:
            kept.append(file)
            served.add(release)
    return kept + [file for release, file in foreign.items() if release not in served]


def _remembered(page: Page, project: str, read: Callable[[], list[Link]]) -> list[Link]:
    """Returns what `read` gave for these very bytes, in an earlier run or now.

    One version of each page is kept.
    """
    file = caches.folder("locks/pages") / fingerprint(page.url, project, "files")
    version = fingerprint(page.sha256, page.base_url)
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [(url, details) for url, details in json.loads(file.read_bytes())[version]]
    links = read()
    if any(redact.QUERY_SECRET.search(url) for url, _ in links):  # The index has signed them.
        return links
    with suppress(OSError):
        write_atomically(file, json.dumps({version: links}))
    return links


WHEELHOUSE = "the wheelhouse"
"""Stands for the site's folder of wheels, in a list of indexes."""
LINKS = "links to "
"""Marks the address of one page or folder that has the files of all projects, as pip's --find-links takes it.

It also marks the addresses of single files, with spaces between them.
"""


@dataclass(frozen=True, slots=True)
class Wheel:
    """A wheel, or the source archive that one can be built from."""

    name: str
    version: Version
    tags: frozenset[Tag]
    url: str
    yanked: bool = False
    sha256: str | None = None
    build: BuildTag = ()
    size: int | None = None
    requires_python: str | None = None
    has_metadata: bool = False
    """The index offers its METADATA as a file of its own."""
    listed: bool = False
    """It was found on an index's page."""

    @property
    def is_source(self) -> bool:
        return not self.tags

    def runs_on(self, arch: str) -> bool:
        return any(tag.platform == "any" or re.fullmatch(f"(many)?linux.*_{arch}", tag.platform) for tag in self.tags)

    @property
    def pythons(self) -> set[str]:
        """Returns the Pythons that the wheel is built for, from 3.8 on, which the probe needs."""
        matches = (re.fullmatch(r"cp3([89]|\d\d)", tag.abi) for tag in self.tags)
        return {f"3.{found[1]}" for found in matches if found}


def filename(url: str) -> str:
    return unquote(url.partition("#")[0].partition("?")[0].rpartition("/")[2])


def path_of(url: str) -> Path | None:
    """Returns the path behind a `file:` URL, or None for any other URL."""
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def file_at(url: str, **details: Any) -> Wheel | None:
    """Returns the wheel or the source archive that a URL names, or None if it names neither.

    A login in it is dropped, and a hash after `#` is taken over. `details` are further fields of the Wheel.
    """
    address, _, fragment = private_urls.concealed(redact.without_login(url)).partition("#")
    if fragment and (hashed := re.search(r"\bsha256=([0-9a-f]{64})", fragment.lower())):
        details = {"sha256": hashed[1], **details}
    file = filename(address)
    try:
        if not file.endswith(".whl"):
            return Wheel(*parse_sdist_filename(file), frozenset(), address, **details)
        name, version, build, tags = parse_wheel_filename(file)
    except ValueError:
        return None
    return Wheel(name, version, _shared(tags), address, build=build, **details)


@lru_cache(maxsize=4096)
def _shared(tags: frozenset[Tag]) -> frozenset[Tag]:
    """Returns one object for all equal sets of tags, which would otherwise take most of a large lock's memory."""
    return tags


def wheel_at(url: str) -> Wheel | None:
    found = file_at(url)
    return found if found and not found.is_source else None


def _of_project(project: str, wheels: Iterable[Wheel | None]) -> list[Wheel]:
    name = canonicalize_name(project)
    return [wheel for wheel in wheels if wheel and wheel.name == name]


def in_folder(folder: Path, project: str) -> list[Wheel]:
    return _of_project(project, (wheel_at(path.as_uri()) for path in sorted(folder.glob("*.whl"))))


class Indexes:
    """Asks indexes and folders what they offer, and fetches each page only once."""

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

    @property
    def site(self) -> list[str]:
        """Returns the site's own places: its folder of wheels and its main index, if it has them."""
        return [place for place in (self.sources.wheelhouse and WHEELHOUSE, self.sources.index) if place]

    def main(self, project: str) -> list[Wheel]:
        """Returns the project's wheels in the folder of wheels and in the main index."""
        return self.folder(project) + (self.page(self.sources.index, project) if self.sources.index else [])

    def folder(self, project: str) -> list[Wheel]:
        return in_folder(self.sources.wheelhouse, project) if self.sources.wheelhouse else []

    def torch_index(self, build: str, channel: str = "") -> str | None:
        base = self.sources.torch_index
        return "/".join(filter(None, [base, channel, build])) if base else None

    def page(self, index: str, project: str) -> list[Wheel]:
        """Returns the project's wheels in one index.

        The list is empty only on a definite answer. Silence and refusals raise CellProblem.
        """
        return [file for file in self._files(index, project) if not file.is_source]

    def _files(self, index: str, project: str) -> list[Wheel]:
        """Returns the project's wheels and source archives in one index."""

        def read() -> list[Wheel]:
            if not (page := self._unparsed(index, project)):
                return []
            return _of_project(project, (file_at(url, **details) for url, details in links_in(page, project)))

        return self._once((index, project), read)

    def offered(self, place: str, project: str, may_be_a_bucket: bool = False) -> list[Wheel]:
        """Returns the wheels and source archives that a lock may take from an index or from WHEELHOUSE.

        A refusal is an error, unless the index `may_be_a_bucket`: a lapsed login must not send a package elsewhere.
        """
        if place == WHEELHOUSE:
            return self.folder(project)
        return [] if may_be_a_bucket and self._withholds(place, project) else self._files(place, project)

    def has(self, place: str, project: str) -> bool:
        return bool(self.offered(place, project))

    def state(self, place: str, project: str) -> str:
        """Returns a text that changes whenever the answer of `offered` would.

        It is much quicker than that, since it does not parse the page.
        """
        if place == WHEELHOUSE:
            return fingerprint([wheel.url for wheel in self.folder(project)])
        page = None if self._withholds(place, project) else self._unparsed(place, project)
        return page.sha256 if page else "absent"

    def lists_hash(self, index: str, project: str, sha256: str) -> bool:
        page = None if self._withholds(index, project) else self._unparsed(index, project)
        return bool(page and sha256.encode() in page.body)

    def _withholds(self, index: str, project: str) -> bool:
        """Tells whether an index's HTTP 403 means only that it lacks the project.

        A storage bucket that holds torch builds forbids every name that it lacks, and so may a mirror of one.
        """
        try:
            self._unparsed(index, project)
        except HttpProblem as problem:
            if index == self.sources.index or project == "torch" or problem.status != 403:
                raise
            return True
        return False

    def _unparsed(self, index: str, project: str) -> Page | None:
        if index.startswith(LINKS):
            address = index.removeprefix(LINKS)
            if re.search(r"\.(whl|tar\.gz|zip)([?#]\S*)?$", address):
                return linking_to(address.split())
            folder = path_of(address)
            return listing(folder, project) if folder else self._once(address, lambda: self._fetch(address))
        root, mark, query = index.partition("?")
        url = f"{root.rstrip('/')}/{canonicalize_name(project)}/{mark}{query}"
        return self._once(url, lambda: self._fetch(url))

    def _fetch(self, url: str) -> Page | None:
        if folder := path_of(url):
            return page_in_folder(folder)
        host = urlsplit(url).netloc
        if host in self._silent:
            raise self._silent[host]
        try:
            response = self.sources.get(url, ACCEPT | UNCACHED)
        except requests.RequestException as error:
            self._silent[host] = network_problem("index", url, error)
            raise self._silent[host] from None
        # The PyTorch index is a storage bucket, which says AccessDenied for what it does not hold. A proxy does not.
        denied = response.status_code == 403 and url.startswith(TORCH_INDEX) and "AccessDenied" in response.text
        if response.status_code == 404 or denied:
            return None
        if not response.ok:
            raise http_problem("index", url, response.status_code)
        return Page(url, response.content, response)
