"""Downloads the source archive of a requirement that has no wheel."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

import requests
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from validator.disk import home, write_atomically
from validator.errors import CellProblem, UsageError
from validator.sources.indexes import Indexes, http_problem, network_problem
from validator.sources.site_settings import Sources


def fetch(wanted: Requirement, where: str, indexes: Indexes) -> Path | None:
    """None if there is a wheel for Linux, or no archive either."""
    if wanted.url and not re.match(r"https?://.*\.(whl|tar\.gz)(#|$)", wanted.url):
        raise UsageError(f"{where}: a URL must name a wheel or a .tar.gz; check the project out, and give its path")
    if wanted.url:
        return None if ".whl" in wanted.url else _download(wanted.url, None, indexes.sources)
    index = indexes.sources.index
    usable = [wheel for wheel in indexes.main(wanted.name) if wheel.runs_on("x86_64") or wheel.runs_on("aarch64")]
    if not index or wanted.marker or any(wanted.specifier.filter(wheel.version for wheel in usable)):
        return None
    archives = {}
    for file in indexes.files(index, wanted.name):
        if file.filename.endswith(".tar.gz") and not file.is_yanked:
            with suppress(InvalidVersion):
                archives[Version(file.version or "")] = (file.url, file.digests.get("sha256"))
    newest = max(wanted.specifier.filter(archives), default=None)
    return _download(*archives[newest], indexes.sources) if newest else None


def _download(url: str, sha256: str | None, sources: Sources) -> Path:
    name = re.sub(r"[^\w.+-]", "_", url.partition("#")[0].rpartition("/")[2])
    folder = home() / "cache" / "sources"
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
