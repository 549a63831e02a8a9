"""Asks a web server about one file, reads parts of it or all of it, and names the cause when the server refuses."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import requests

from validator.causes import CauseId
from validator.sources.site_settings import UNCACHED, Sources
from validator.util.errors import CellProblem

Service = Literal["index", "registry"]
_REFUSED: dict[Service, CauseId] = {"index": "index-auth-failed", "registry": "registry-auth-failed"}
_RATE_LIMITED: dict[Service, CauseId] = {"index": "index-rate-limit", "registry": "registry-rate-limit"}
_UNREACHABLE: dict[Service, CauseId] = {"index": "index-unreachable", "registry": "registry-unreachable"}


class HttpProblem(CellProblem):
    """A server has answered with an error."""

    def __init__(self, cause: CauseId, url: str, status: int) -> None:
        super().__init__(cause, f"{url} answered HTTP {status}")
        self.status = status


def http_problem(kind: Service, url: str, status: int) -> CellProblem:
    if status in (401, 403, 407):
        causes = _REFUSED
    elif status == 429:
        causes = _RATE_LIMITED
    else:
        causes = _UNREACHABLE
    return HttpProblem(causes[kind], url, status)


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


_AS_STORED = {"Accept-Encoding": "identity", **UNCACHED}
_SMALLEST_RANGE, _LARGEST_RANGE, _CHUNK = 64 << 10, 256 << 20, 1 << 20


class NoRanges(Exception):
    """The error for a server that cannot send a part of a file, or began to send all of it when asked for a part."""


@dataclass(frozen=True)
class Description:
    """What a server's headers say about a file."""

    size: int | None
    has_ranges: bool
    etag: str | None
    modified: str | None


@contextmanager
def fetching(
    sources: Sources, url: str, headers: Mapping[str, str] | None = None, method: str = "GET"
) -> Iterator[requests.Response]:
    """Yields a response whose body has not been read yet.

    A broken connection becomes a CellProblem, also half way.
    """
    try:
        with sources.get(url, {**_AS_STORED, **(headers or {})}, method=method, stream=True) as response:
            yield response
    except requests.RequestException as error:
        raise network_problem("index", url, error) from None


def succeeded(response: requests.Response, url: str) -> requests.Response:
    """Returns the response if it is a success, and raises CellProblem otherwise."""
    if response.status_code in (404, 410):
        raise CellProblem("mirror-incomplete", f"there is no {url}: HTTP {response.status_code}")
    if not response.ok:
        raise http_problem("index", url, response.status_code)
    return response


def describe(sources: Sources, url: str) -> Description:
    with fetching(sources, url, method="HEAD") as response:
        if response.ok and not response.content:  # Reading the empty body frees the connection for the next request.
            return _description(response)
    # Some servers know no HEAD, and a signed address is valid for GET alone.
    with fetching(sources, url, {"Range": "bytes=0-0"}) as response:
        return _description(succeeded(response, url))


def _description(response: requests.Response) -> Description:
    headers, partial = response.headers, response.status_code == 206
    size = headers.get("Content-Range", "").rpartition("/")[2] if partial else headers.get("Content-Length", "")
    return Description(
        size=(int(size) or None) if size.isdecimal() else None,
        has_ranges=partial or headers.get("Accept-Ranges") == "bytes",
        etag=headers.get("ETag"),
        modified=headers.get("Last-Modified"),
    )


class RangeReader(io.BytesIO):
    """A file on a server, for zipfile to seek in. Only the parts that are read are fetched, and one is kept."""

    def __init__(self, sources: Sources, url: str, size: int) -> None:
        self._sources, self._url, self._size = sources, url, size
        self._position = self._start = 0
        self._part = b""
        self._chunks = _chunks(sources, url, 0, size, 0)
        """The rest of the file, from the end of the part that is kept."""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = min(self._position, self._size)
        self._position = end = self._size if size is None or size < 0 else min(start + size, self._size)
        if not self._start <= start <= self._start + len(self._part):
            self._start, self._part = max(0, min(start, self._size - _SMALLEST_RANGE)), b""
            self._chunks = _chunks(self._sources, self._url, self._start, self._size, end - self._start)
        held_end = self._start + len(self._part)
        if end > held_end:
            keep_from = max(self._start, start - _SMALLEST_RANGE)
            pieces = [self._part[keep_from - self._start :]]
            while held_end < end and (chunk := next(self._chunks, b"")):
                pieces.append(chunk)
                held_end += len(chunk)
            self._start, self._part = keep_from, b"".join(pieces)
        return self._part[start - self._start : end - self._start]


def _chunks(sources: Sources, url: str, start: int, size: int, at_least: int) -> Iterator[bytes]:
    """Yields a file's bytes from `start` on. Each request asks for more than the last, so a large member takes few."""
    length = max(at_least, _SMALLEST_RANGE)
    while start < size:
        end = min(start + length, size)
        with fetching(sources, url, {"Range": f"bytes={start}-{end - 1}"}) as response:
            if succeeded(response, url).status_code != 206:
                raise NoRanges
            for chunk in response.iter_content(_CHUNK):
                start += len(chunk)
                yield chunk
        if start != end:
            raise NoRanges
        length = min(16 * length, _LARGEST_RANGE)
