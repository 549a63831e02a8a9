"""What is remembered about the wheel at each address, and the downloads that wait for the store to take them."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from validator import caches
from validator.caching import fingerprint
from validator.disk import write_atomically
from validator.errors import CellProblem
from validator.results import Pin
from validator.sources.indexes import filename


def folder(url: str) -> Path:
    return caches.folder("wheels") / fingerprint(url)


def recall(url: str, fact: str, stamp: str) -> str | None:
    """None unless the fact was learned from a wheel with this stamp."""
    with suppress(OSError, ValueError):
        value: str | None = json.loads((folder(url) / f"{fact}.json").read_text("utf-8")).get(stamp)
        return value
    return None


def remember(url: str, fact: str, stamp: str, value: str) -> None:
    write_atomically(folder(url) / f"{fact}.json", json.dumps({stamp: value}))


def download_of(url: str, sha256: str | None) -> Path:
    """Where a downloaded wheel waits."""
    return folder(url) / f"{sha256}.whl"


def is_waiting(pin: Pin) -> bool:
    return download_of(pin.url, pin.sha256).exists()


@contextmanager
def handing_over(pins: Sequence[Pin]) -> Iterator[dict[str, str]]:
    """For each of these wheels that is waiting, a file's URL to install from in place of the wheel's own URL.

    The downloads are deleted once the block has succeeded. Its files are links, which another run cannot take away.
    """
    waiting = {pin.url: download_of(pin.url, pin.sha256) for pin in pins if is_waiting(pin)}
    if not waiting:
        yield {}
        return
    with tempfile.TemporaryDirectory(dir=caches.folder("wheels"), prefix=".installing-") as links:
        places = {}
        for url, download in waiting.items():
            link = Path(links, Path(filename(url)).name)
            with suppress(OSError):  # The installer then fetches the wheel for itself.
                os.link(download, link)
                places[url] = link.as_uri()
        try:
            yield places
        except CellProblem as problem:
            if problem.cause == "download-corrupt":  # The remembered hash may be that of a damaged copy.
                for url in waiting:
                    shutil.rmtree(folder(url), ignore_errors=True)
            raise
    for download in waiting.values():
        download.unlink(missing_ok=True)
