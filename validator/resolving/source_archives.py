"""Downloads the source archive of a requirement that has no wheel."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from validator import caches
from validator.disk import write_atomically
from validator.errors import CellProblem, UsageError
from validator.resolving import checkouts
from validator.resolving.extra_indexes import ExtraIndexes
from validator.sources.indexes import WHEELHOUSE, Indexes
from validator.sources.refusals import http_problem, network_problem
from validator.sources.site_settings import Sources


def fetch(wanted: Requirement, where: str, indexes: Indexes, extras: ExtraIndexes) -> Path | None:
    """An archive or a folder. None if there is a wheel for Linux, or no archive either."""
    if wanted.url:
        return _at_address(wanted.url, where, indexes.sources)
    name, of_the_site = canonicalize_name(wanted.name), [indexes.sources.index] if indexes.sources.index else []
    places = [place for place in (*of_the_site, *extras.places) if extras.allows(place, name, place in of_the_site)]
    offered = [wheel for place in (WHEELHOUSE, *places) for wheel in indexes.offered(place, name)[0]]
    usable = [wheel for wheel in offered if wheel.runs_on("x86_64") or wheel.runs_on("aarch64")]
    if wanted.marker or any(wanted.specifier.filter(wheel.version for wheel in usable)):
        return None
    archives: dict[Version, tuple[str, str | None]] = {}
    for file in (file for place in places if indexes.offered(place, name)[1] for file in indexes.files(place, name)):
        if file.filename.endswith(".tar.gz") and not file.is_yanked and canonicalize_name(file.project or "") == name:
            with suppress(InvalidVersion):
                archives.setdefault(Version(file.version or ""), (file.url, file.digests.get("sha256")))
    newest = max(wanted.specifier.filter(archives), default=None)
    return _download(*archives[newest], indexes.sources) if newest else None


def _at_address(url: str, where: str, sources: Sources) -> Path | None:
    if url.startswith("git+"):
        return checkouts.fetch(url, where, sources)
    if not (found := re.match(r"https?://[^#?]*\.(whl|tar\.gz|zip)([#?]|$)", url)):
        raise UsageError(f"{where}: a URL must name a wheel, a .tar.gz, a .zip or, after git+, a repository")
    if found[1] != "zip":
        return None if found[1] == "whl" else _download(url, None, sources)
    archive = _download(url, None, sources)
    try:
        shutil.unpack_archive(archive, folder := archive.with_name("unpacked"), "zip")
    except shutil.ReadError:
        raise CellProblem("download-corrupt", f"{url} is not a zip archive") from None
    first, *others = sorted(folder.iterdir()) or [folder]
    return folder if others or first.is_file() else first


def _download(url: str, sha256: str | None, sources: Sources) -> Path:
    name = re.sub(r"[^\w.+-]", "_", re.split("[#?]", url)[0].rpartition("/")[2])
    folder = caches.folder("sources")
    if sha256 and (folder / sha256 / name).exists():
        return folder / sha256 / name
    try:
        response = sources.get(url)
    except requests.RequestException as error:
        raise network_problem("index", url, error) from None
    if not response.ok:
        raise http_problem("index", url, response.status_code)
    actual = hashlib.sha256(response.content).hexdigest()
    if sha256 not in (None, actual):
        raise CellProblem("download-corrupt", f"{url} does not match its hash")
    write_atomically(folder / actual / name, response.content)
    return folder / actual / name
