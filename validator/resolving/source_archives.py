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

from validator import caches, redact
from validator.disk import write_atomically
from validator.errors import CellProblem, UsageError
from validator.matrix.model import Package
from validator.resolving import checkouts, giving_way, hashes
from validator.resolving.extra_indexes import ExtraIndexes
from validator.sources import private_urls
from validator.sources.indexes import WHEELHOUSE, Indexes
from validator.sources.refusals import http_problem, network_problem
from validator.sources.site_settings import Sources


def fetch(package: Package, indexes: Indexes, extras: ExtraIndexes) -> Path | None:
    """Returns an archive or a folder. Returns None if there is a wheel for Linux, or no archive either."""
    wanted, name = Requirement(package.text), giving_way.name_of(package)
    if wanted.url:
        return _at_address(wanted.url, package, indexes.sources)
    if wanted.marker:
        return None
    site = [place for place in (indexes.sources.wheelhouse and WHEELHOUSE, indexes.sources.index) if place]
    places = extras.places_for(name, site, lambda place: indexes.has(place, name))
    offered = [wheel for place in places for wheel in indexes.offered(place, name)[0]]
    usable = [wheel for wheel in offered if wheel.runs_on("x86_64") or wheel.runs_on("aarch64")]
    fitting = set(wanted.specifier.filter(wheel.version for wheel in usable))
    digests = {f"sha256:{wheel.sha256}" if wheel.sha256 else None for wheel in usable if wheel.version in fitting}
    if fitting and (not package.hashes or digests & {None, *package.hashes}):
        return None
    archives: dict[Version, tuple[str, str | None]] = {}
    for file in (file for place in places if indexes.offered(place, name)[1] for file in indexes.files(place, name)):
        if file.filename.endswith(".tar.gz") and not file.is_yanked and canonicalize_name(file.project or "") == name:
            with suppress(InvalidVersion):
                url = private_urls.concealed(redact.without_login(file.url))
                archives.setdefault(Version(file.version or ""), (url, file.digests.get("sha256")))
    newest = max(wanted.specifier.filter(archives), default=None)
    if not newest or (fitting and f"sha256:{archives[newest][1]}" not in package.hashes):
        return None
    archive = _download(*archives[newest], indexes.sources)
    hashes.check_file(archive, package.hashes, package.where)
    return archive


def _at_address(url: str, package: Package, sources: Sources) -> Path | None:
    if url.startswith("git+"):
        return checkouts.fetch(url, package.where, sources)
    if not (found := re.match(r"https?://[^#?]*\.(whl|tar\.gz|zip)([#?]|$)", url)):
        raise UsageError(f"{package.where}: a URL must name a wheel, a .tar.gz, a .zip or, after git+, a repository")
    if found[1] == "whl":
        return None
    archive = _download(url, None, sources)
    for pinned in (package.hashes, hashes.in_url(url)):
        hashes.check_file(archive, pinned, package.where)
    if found[1] != "zip":
        return archive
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
