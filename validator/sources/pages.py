"""Reads an index's page for one project. pypi_simple is slow to import, so it is imported on first use."""

import hashlib
import html
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import requests
from packaging.utils import canonicalize_name

from validator import caches, redact
from validator.caching import fingerprint
from validator.disk import write_atomically
from validator.errors import CellProblem

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"}

Link = tuple[str, dict[str, Any]]
"""A file's address, and what the page says about it."""


@dataclass(frozen=True)
class Page:
    url: str
    body: bytes
    response: requests.Response | None = None
    """None for an index that is a folder."""


def in_folder(folder: Path) -> Page | None:
    file = folder / "index.html"
    return Page(f"{folder.as_uri()}/", file.read_bytes()) if file.is_file() else None


def listing(folder: Path, project: str) -> Page:
    """A page that links to the project's files in a plain folder."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    own = (path for path in paths if canonicalize_name(re.split(r"-\d", path.name)[0]) == canonicalize_name(project))
    return linking_to([path.as_uri() for path in own], f"{folder.as_uri()}/")


def linking_to(urls: Sequence[str], address: str = "") -> Page:
    names = (unquote(urlsplit(url).path.rpartition("/")[2]) for url in urls)
    links = (f'<a href="{html.escape(url)}">{html.escape(name)}</a>' for url, name in zip(urls, names, strict=True))
    return Page(address, "".join(links).encode())


def parse(page: Page, project: str) -> "list[DistributionPackage]":
    """A login page or a proxy's notice must not pass for an index that has nothing."""
    from pypi_simple import ProjectPage, UnsupportedContentTypeError, UnsupportedRepoVersionError

    if page.response is None:
        return ProjectPage.from_html(project, page.body, page.url).packages
    with suppress(ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError):
        parsed = ProjectPage.from_response(page.response, project)
        if parsed.repository_version or any(file.version or file.filename.endswith(".whl") for file in parsed.packages):
            return parsed.packages
    raise CellProblem("index-unreachable", f"{page.url} answered with a page that is not a package index")


def remembered(page: Page, project: str, read: Callable[[], list[Link]]) -> list[Link]:
    """What `read` gave for these very bytes, in an earlier run or now. One version of each page is kept."""
    file = caches.folder("locks/pages") / fingerprint(page.url, project)
    # Relative links depend on where a redirect ended.
    version = fingerprint(hashlib.sha256(page.body).hexdigest(), page.response and page.response.url)
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [(url, details) for url, details in json.loads(file.read_bytes())[version]]
    links = read()
    if any(redact.QUERY_SECRET.search(url) for url, _ in links):  # The index has signed them.
        return links
    with suppress(OSError):
        write_atomically(file, json.dumps({version: links}))
    return links
