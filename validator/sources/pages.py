"""Reads an index's page for one project. pypi_simple is slow to import, so it is imported on first use."""

from pathlib import Path
from typing import TYPE_CHECKING

import requests

from validator.errors import CellProblem

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"}


def from_response(response: requests.Response, url: str, project: str) -> "list[DistributionPackage]":
    """A login page or a proxy's notice must not pass for an index that has nothing."""
    from pypi_simple import ProjectPage, UnsupportedContentTypeError, UnsupportedRepoVersionError

    try:
        page = ProjectPage.from_response(response, project)
    except (ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError):
        page = None
    if not page or not (page.repository_version or any(file.version for file in page.packages)):
        raise CellProblem("index-unreachable", f"{url} answered with a page that is not a package index")
    return page.packages


def from_folder(folder: Path, project: str) -> "list[DistributionPackage]":
    from pypi_simple import ProjectPage

    if not (folder / "index.html").is_file():
        return []
    return ProjectPage.from_html(project, (folder / "index.html").read_bytes(), f"{folder.as_uri()}/").packages
