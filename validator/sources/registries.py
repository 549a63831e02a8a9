"""Asks an image registry for its tags, an image's configuration and its blobs, with the user's saved login."""

import ipaddress
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from validator.causes import CauseId
from validator.matrix.image_names import HUB, HUB_API, Reference
from validator.sources.remote_files import http_problem, network_problem
from validator.sources.site_settings import Login, Sources, basic_authorization
from validator.util import redact
from validator.util.caching import Once
from validator.util.errors import CellProblem

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
)
_SIGNS: dict[CauseId, str] = {
    "disk-full": r"no space left on device",
    "registry-rate-limit": r"toomanyrequests|\b429 |too many requests",
    "registry-auth-failed": r"unauthorized|access denied|denied:|is denied|authentication required|authorization failed"
    r"|no basic auth|\b40[13] |Credentials store",
    "download-corrupt": r"verification failed|unexpected commit digest",
    "image-tag-not-found": r"manifest unknown|name unknown|manifest for \S+ not found|no matching manifest|: not found"
    r"|no match for platform",
}
_MOST_PAGES = 1000
DOCKER_ARCHS = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class RemoteImage:
    digest: str | None
    env: dict[str, str]
    download_bytes: int


class Registries:
    def __init__(self, sources: Sources, login_for: Callable[[str], Login | None] | None = None) -> None:
        self._sources, self._login_for = sources, login_for or saved_login
        self._once = Once()
        self._authorization: dict[str, str] = {}

    def tags(self, repository: str) -> list[str]:
        """Returns a repository's tags. Raises CellProblem unless the registry gives a definite answer."""
        return self._once(repository, lambda: self._list(Reference(repository)))

    def image(self, text: str, arch: str) -> RemoteImage | None:
        """Returns what the registry says about an image, or None if it has no such image for this CPU."""
        try:
            return self._once((text, arch), lambda: self._inspect(Reference.parse(text), DOCKER_ARCHS.get(arch, arch)))
        except (KeyError, TypeError, AttributeError):
            raise _incomplete() from None

    def _list(self, image: Reference) -> list[str]:
        response = self.fetch(image, "tags/list")
        if response is None:
            return []
        found: list[str] = []
        for _ in range(_MOST_PAGES):
            tags = _json(response).get("tags", "absent")
            if response is None or not isinstance(tags, list | None):
                break
            found += tags or []
            if "next" not in response.links:
                return found
            following = urlsplit(response.links["next"]["url"])  # Its host is ignored: the token is for this one.
            response = self.fetch(image, f"{following.path or 'tags/list'}?{following.query}")
        raise _incomplete()

    def _inspect(self, image: Reference, arch: str) -> RemoteImage | None:
        response = self.fetch(image, f"manifests/{image.tag}")
        if response is None:
            return None
        digest, manifest = response.headers.get("Docker-Content-Digest"), _json(response)
        if "manifests" in manifest:
            ours = [m["digest"] for m in manifest["manifests"] if _is_for(m.get("platform", {}), arch)]
            if not ours:
                return None
            manifest = _json(self.fetch(image, f"manifests/{ours[0]}"))
        config = _json(self.fetch(image, f"blobs/{manifest.get('config', {}).get('digest')}"))
        if not _is_for({"os": config.get("os"), "architecture": config["architecture"]}, arch):
            return None
        size = sum(layer["size"] for layer in manifest["layers"])
        return RemoteImage(digest, environment(config.get("config")), size)

    def fetch(
        self, image: Reference, path: str, headers: Mapping[str, str] | None = None, stream: bool = False
    ) -> requests.Response | None:
        """Returns the registry's response for a path, or None if it says that there is no such thing.

        `path` is relative to the repository.
        """
        host = HUB_API if image.registry == HUB else image.registry
        schemes = ("http", "https") if is_loopback(host) else ("https",)
        for scheme in schemes:
            url = urljoin(f"{scheme}://{host}/v2/{image.path}/", path)
            try:
                response = self._authorized(image, url, {"Accept": _MANIFESTS, **(headers or {})}, stream)
            except requests.RequestException as error:
                raise network_problem("registry", url, error) from None
            if response.status_code != 400:  # A TLS port's answer to plain HTTP
                break
        if response.status_code == 404 and re.search("(NAME|MANIFEST|BLOB)_UNKNOWN|NOT_FOUND", response.text):
            return None
        if not response.ok:
            raise http_problem("registry", url, response.status_code)
        return response

    def _authorized(self, image: Reference, url: str, headers: dict[str, str], stream: bool) -> requests.Response:
        """Sends a request, and sends it again with a login or a token if the registry asks for one."""

        def ask() -> requests.Response:
            known = self._authorization.get(image.repository)
            return self._sources.get(url, headers | ({"Authorization": known} if known else {}), 1, stream=stream)

        had_token = self._authorization.get(image.repository, "").startswith("Bearer")
        response = ask()
        if response.status_code == 401 and had_token:
            # When a token has expired, nvcr.io names a token service that refuses. Asked without one, it names its own.
            response = self._sources.get(url, headers, 1, stream=stream)
        if response.status_code != 401:
            return response
        scheme, _, rest = response.headers.get("WWW-Authenticate", "").partition(" ")
        challenge, login = dict(re.findall(r'(\w+)="([^"]*)"', rest)), self._login_for(image.registry)
        basic = login and basic_authorization(*login)
        if scheme.lower() == "bearer" and "realm" in challenge:
            query = urlencode({"service": challenge.get("service", ""), "scope": f"repository:{image.path}:pull"})
            realm = challenge["realm"]
            asking = f"{realm}{'&' if '?' in realm else '?'}{query}"
            granted = self._sources.get(asking, {"Authorization": basic} if basic else {}, 1)
            if not granted.ok:  # Its 404 would say nothing about the image.
                raise http_problem("registry", realm, granted.status_code)
            token = _json(granted).get("token") or _json(granted).get("access_token")
            self._authorization[image.repository] = f"Bearer {token}"
        elif basic:
            self._authorization[image.repository] = basic
        return ask()


def transfer_cause(words: str, otherwise: CauseId) -> CauseId:
    """Returns the cause of a failed pull or push, from the words of the engine or the kubelet that tried it."""
    return next((cause for cause, sign in _SIGNS.items() if re.search(sign, words, re.IGNORECASE)), otherwise)


def environment(config: dict[str, Any] | None) -> dict[str, str]:
    """Returns the variables in an image's `Config`."""
    return {name: value for name, _, value in (entry.partition("=") for entry in (config or {}).get("Env") or [])}


def _json(response: requests.Response | None) -> dict[str, Any]:
    try:
        if response is not None:
            return dict(response.json())
    except (ValueError, TypeError):
        pass
    raise _incomplete()


def _incomplete() -> CellProblem:
    return CellProblem("registry-unreachable", "the registry's answer was incomplete or not JSON")


def _is_for(platform: dict[str, Any], arch: str) -> bool:
    return platform.get("architecture") == arch and platform.get("os") in ("linux", None)


def is_loopback(host: str) -> bool:
    name = re.sub(r":\d+$", "", host).strip("[]")
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def saved_login(registry: str) -> Login | None:
    """Returns what `docker login`, or else `apptainer registry login`, saved for this registry."""
    from docker import auth, errors

    folders = (os.environ.get("APPTAINER_CONFIGDIR") or "~/.apptainer", "~/.singularity")
    files = [Path(folder, "docker-config.json").expanduser() for folder in folders]
    for path in (None, *map(str, filter(os.path.exists, files))):
        try:
            saved = auth.load_config(path).resolve_authconfig(registry) or {}
        except errors.DockerException:
            continue
        user, password = (saved.get(key) or saved.get(key.title()) for key in ("username", "password"))
        if user and password:
            redact.remember(password)
            return user, password
    return None
