"""A package index on this machine's loopback, which is all that uv sees while it resolves.

Left to itself, uv downloads a wheel whenever an index gives no hash for it, or no cheap way to its requirements, and
then throws the wheel away. The relay gives every wheel a made-up hash and a metadata file, so uv downloads nothing.
It also knows which pages and wheels the answer depended on, which tells later whether a saved lock is still true.
"""

import io
import json
import re
import secrets
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from typing import NamedTuple
from urllib.parse import quote

from packaging.tags import Tag
from packaging.version import Version

from validator.resolving import pin_overrides
from validator.resolving.extra_indexes import ExtraIndexes
from validator.resolving.wheel_files import NeedsDownload, WheelFiles
from validator.sources.indexes import Indexes, Wheel, filename, wheel_at
from validator.sources.site_settings import PARALLEL_REQUESTS
from validator.util.caching import fingerprint

_WHEEL_URL = re.compile(r"(?<=@)\s*((?:https?|file)://\S+\.whl(?:[?#]\S*)?)")
_PAGE_TYPE = "application/vnd.pypi.simple.v1+json"


class _Names(NamedTuple):
    key: str
    file: str
    quoted: str


@lru_cache(maxsize=1 << 15)
def _names(wheel: Wheel) -> _Names:
    """Returns a wheel's key and file name. They are cached, as every cell's lock lists the same thousands of wheels.

    uv would run a source archive's code to learn its requirements, so one goes by the name of a wheel for any Python.
    """
    file = (
        f"{wheel.name.replace('-', '_')}-{wheel.version}-py3-none-any.whl" if wheel.is_source else filename(wheel.url)
    )
    return _Names(fingerprint(wheel.url), file, quote(file))


@dataclass(frozen=True)
class UserChoices:
    """What the user's packages change about the files that uv is offered. With these, source archives count too."""

    indexes: ExtraIndexes
    wheels_only: tuple[str, ...] = ()
    """The packages that are never built from source, apart from those that follow torch."""
    no_deps: tuple[str, ...] = ()
    """The packages that are said to require nothing."""
    built: tuple[tuple[str, str], ...] = ()
    """The URL of each source archive that has been built, with that of the wheel that takes its place."""


class Relay:
    """Answers uv's requests from the real indexes, and records what it was asked."""

    def __init__(
        self,
        indexes: Indexes,
        files: WheelFiles,
        places: Sequence[str],
        user: UserChoices | None,
        tags: Sequence[Tag],
        root: str,
    ) -> None:
        """Sets up a relay whose address is `root`.

        `places` are the site's indexes, and `tags` those of the wheels that can be installed, the best first.

        Without `user`, none of the user's packages is asked for, and each of the places may serve any package.
        """
        self._indexes, self._files, self._root = indexes, files, root
        self._ranks = {tag: rank for rank, tag in reversed(list(enumerate(tags)))}
        extras = user.indexes if user else None
        self._site, self._user, self._extras = places, user, extras
        self._places = [*dict.fromkeys((*places, *(extras.places if extras else ())))]
        self._pinned_files = set(extras.pinned_files if extras else ())
        self._wheels: dict[str, Wheel] = {}
        self.urls = [f"{root}/index/{number}" for number in range(len(self._places))]
        self.pages_read: set[tuple[str, str]] = set()
        """Each as its index and its project."""
        self.wheels_read: set[Wheel] = set()
        self.unread: set[Wheel] = set()
        """These were said to require nothing, because reading them would take a large download."""
        self.withheld: dict[str, list[str]] = {}
        """The packages that were kept off the main index, each with the places that could serve it."""
        self.failure: Exception | None = None

    def redirect(self, requirement: str) -> str:
        """Returns the requirement with the wheel's address in `NAME @ URL` replaced by one of the relay's."""

        def relayed(found: re.Match[str]) -> str:
            wheel = wheel_at(found[1])
            return f" {self._url_of(wheel)}" if wheel else found[0]

        return _WHEEL_URL.sub(relayed, requirement)

    def wheel(self, url: str) -> Wheel:
        """Returns the real wheel behind one of the relay's addresses."""
        return self._wheels[url.split("/")[-2]]

    def restore(self, message: str) -> str:
        """Puts the real addresses into a message of uv's."""
        message = re.sub(rf"{re.escape(self._root)}/file/\w+/\S+\.whl", lambda found: self.wheel(found[0]).url, message)
        for url, place in reversed(list(zip(self.urls, self._places, strict=True))):
            message = message.replace(url, place)
        return message

    def answer(self, path: str) -> bytes | None:
        """Returns the page, metadata file or hollow wheel at a path, or None if there is none."""
        kind, key, name, *_ = path.split("/")
        if kind == "index":
            place = self._places[int(key)]
            return self._page(place, name) if place in self._places_for(name) else None
        metadata = self._metadata(self._wheels[key])
        return metadata.encode() if name.endswith(".metadata") else _hollow_wheel(self._wheels[key], metadata)

    def _places_for(self, project: str) -> Sequence[str]:
        if not self._extras:
            return self._site
        places = self._extras.places_for(project, self._site, lambda place: bool(self._offered(place, project)))
        if not set(self._site) <= set(places):
            self.withheld[project] = places
        return places

    def _offered(self, place: str, project: str) -> list[Wheel]:
        found = self._indexes.offered(place, project, may_be_a_bucket=place in self._site)
        self.pages_read.add((place, project))
        return found

    def _url_of(self, wheel: Wheel) -> str:
        names = _names(wheel)
        self._wheels[names.key] = wheel
        return f"{self._root}/file/{names.key}/{names.quoted}"

    def _page(self, place: str, project: str) -> bytes | None:
        offered, user = self._offered(place, project), self._user
        may_build = bool(user and project not in user.wheels_only and not pin_overrides.follows_torch(project))
        files = [
            {
                "filename": _names(wheel).file,
                "url": self._url_of(wheel),
                "hashes": {"sha256": _names(wheel).key.ljust(64, "0")},
                "core-metadata": True,
                "requires-python": wheel.requires_python,
                "yanked": wheel.yanked,
            }
            for wheel in map(
                self._built, self._best_of_each_release([f for f in offered if may_build or not f.is_source])
            )
        ]
        # uv never asks for these, but with them it can say that a release exists and has no wheel.
        archives = [filename(file.url) for file in offered if file.is_source and not may_build]
        files += [{"filename": name, "url": quote(name), "hashes": {}} for name in archives]
        return json.dumps({"meta": {"api-version": "1.0"}, "name": project, "files": files}).encode() if files else None

    def _built(self, file: Wheel) -> Wheel:
        """Returns the wheel that was built from this source archive, if there is one, and else the file itself."""
        built = dict(self._user.built).get(file.url) if self._user and file.is_source else None
        wheel = wheel_at(built) if built else None
        return replace(wheel, yanked=file.yanked) if wheel else file

    def _best_of_each_release(self, wheels: Sequence[Wheel]) -> Iterator[Wheel]:
        """Yields each release's best file as pip chooses it: by the closest tag and the build number, and source last.

        If none fits, it yields them all, so that uv can tell why.
        """
        releases: dict[Version, list[Wheel]] = {}
        for wheel in wheels:
            releases.setdefault(wheel.version, []).append(wheel)
        for release in releases.values():
            fitting = [wheel for wheel in release if wheel.is_source or not self._ranks.keys().isdisjoint(wheel.tags)]
            if fitting:
                yield max(fitting, key=self._merit)
            else:
                yield from release

    def _merit(self, wheel: Wheel) -> tuple[object, ...]:
        closeness = -min((self._ranks[tag] for tag in wheel.tags if tag in self._ranks), default=inf)
        return wheel.sha256 in self._pinned_files, not wheel.yanked, closeness, wheel.build

    def _metadata(self, wheel: Wheel) -> str:
        bare = f"Metadata-Version: 2.1\nName: {wheel.name}\nVersion: {wheel.version}\n"
        if self._user and wheel.name in self._user.no_deps:
            return bare
        try:
            text = self._files.metadata(wheel)
        except NeedsDownload:
            self.unread.add(wheel)
            return bare
        self.wheels_read.add(wheel)
        return re.sub(r"(?m)^Requires-Dist:.*", lambda line: self.redirect(line[0]), text)


def _hollow_wheel(wheel: Wheel, metadata: str) -> bytes:
    """Returns a wheel that holds only metadata, because for `NAME @ URL` uv asks for the wheel itself."""
    packed, folder = io.BytesIO(), "-".join(filename(wheel.url).split("-")[:2]) + ".dist-info"
    members = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(f"{folder}/{name}"), text)
    return packed.getvalue()


@contextmanager
def serving(make: Callable[[str], Relay]) -> Iterator[Relay]:
    """Serves a relay on loopback for as long as the block lasts.

    `make` is given the relay's address, which has a secret in it: the indexes behind it may be private.
    """
    prefix = f"/{secrets.token_hex(16)}/"
    turns = threading.Semaphore(PARALLEL_REQUESTS)  # uv asks for fifty things at once, and each would be a handshake.

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            try:
                with turns:
                    body = relay.answer(self.path.removeprefix(prefix)) if self.path.startswith(prefix) else None
                status = 200 if body else 404
            except Exception as error:  # The thread that waits for uv raises it.
                relay.failure, status, body = relay.failure or error, 502, None
            self.send_response(status)
            self.send_header("Content-Type", _PAGE_TYPE if self.path.endswith("/") else "application/octet-stream")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

        def handle(self) -> None:
            with suppress(ConnectionError):  # uv hangs up on requests that it no longer needs.
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        relay = make(f"http://127.0.0.1:{server.server_port}{prefix}".rstrip("/"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            server.shutdown()
