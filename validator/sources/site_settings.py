"""Makes the site's settings ready for use, and sends requests with them.

Variables are filled in, the host's pip, uv and proxy settings are inherited, and logins are set apart.
"""

import base64
import configparser
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from validator.catalog.images import DEFAULT_TEMPLATE
from validator.matrix import image_names, settings, variables
from validator.matrix.model import Site
from validator.matrix.spellings import BadValue
from validator.sources import private_urls
from validator.util import redact
from validator.util.caching import Once
from validator.util.disk import tomllib
from validator.util.errors import UsageError

PROXIES = ("http_proxy", "https_proxy", "no_proxy")
SYSTEM_FOLDER = Path("/etc")


def host_settings() -> dict[str, str]:
    """Returns this host's main index, proxies and certificates, by their keys among the site's settings."""
    pip, env = _pip_settings(), os.environ
    certificates = [
        *map(env.get, ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")),
        pip.get("cert"),
    ]
    indexes = [env.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")]
    indexes += [*_uv_indexes(default=True), pip.get("index-url")]
    choices: dict[str, list[str | None]] = {
        "index_url": [re.sub(r"^[\w.-]+=", "", url) for url in indexes if url and "://" in url],
        "ca_bundle": [path for path in certificates if path and os.path.isfile(path)],
        **{key: [env.get(key), env.get(key.upper())] for key in PROXIES},
    }
    for key in PROXIES[:2]:
        choices[key] = [
            *choices[key],
            env.get("all_proxy"),
            env.get("ALL_PROXY"),
            env.get("PIP_PROXY"),
            pip.get("proxy"),
        ]
    first = {key: next(filter(None, values), None) for key, values in choices.items()}
    return {key: value for key, value in first.items() if value}


def extra_indexes() -> list[str]:
    """Returns the extra indexes of this host's pip and uv that are on a server.

    One that is a folder would be out of a container's reach.
    """
    lists = [os.environ.get(name, "") for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL")]
    lists += _uv_indexes(default=False)
    lists.append(os.environ.get("PIP_EXTRA_INDEX_URL", _pip_settings().get("extra-index-url", "")))
    urls = (re.sub(r"^[\w.-]+=", "", url) for text in lists for url in text.split())
    return list(dict.fromkeys(url for url in urls if re.match("https?://", url)))


def _config_folders() -> list[Path]:
    """Returns the folders in which tools keep their settings, the user's first."""
    user = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config"
    return [Path(user), SYSTEM_FOLDER]


def _pip_settings() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return {}
    user = _config_folders()[0] / "pip"
    files: list[Path | str] = [
        SYSTEM_FOLDER / "xdg/pip/pip.conf",
        SYSTEM_FOLDER / "pip.conf",
        Path.home() / ".pip/pip.conf",
        Path.home() / "Library/Application Support/pip/pip.conf",
        user / "pip.conf",
        user / "pip.ini",
        Path(sys.prefix, "pip.conf"),
    ]
    if chosen:
        files.append(chosen)
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        where = getattr(error, "source", "a pip.conf")
        raise UsageError(f"pip's settings in {where} cannot be read; mend them, or set PIP_CONFIG_FILE") from None
    return pip_install_settings(parser)


def pip_install_settings(parser: configparser.RawConfigParser) -> dict[str, str]:
    """Returns the settings in pip's files that apply to `pip install`, by names such as `index-url`."""
    sections = [parser[name] for name in ("global", "install") if parser.has_section(name)]
    return {key.replace("_", "-"): value for section in sections for key, value in section.items()}


def _uv_indexes(default: bool) -> Iterator[str]:
    """Yields the default indexes in uv's files of settings, or the extra ones if `default` is false."""
    chosen = os.environ.get("UV_CONFIG_FILE")
    if not chosen and os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    paths = [Path(chosen)] if chosen else [folder / "uv/uv.toml" for folder in _config_folders()]
    for path in paths:
        try:
            config = tomllib.loads(path.read_text("utf-8-sig"))
            tables = [index for index in config.get("index", []) if index.get("default") or not index.get("explicit")]
            urls = [index.get("url") for index in tables if bool(index.get("default")) == default]
            for table in (config, config.get("pip", {})):
                if default:
                    urls.append(table.get("index-url"))
                else:
                    urls += table.get("extra-index-url", [])
        except OSError:
            continue
        except (ValueError, AttributeError, TypeError):
            raise UsageError(f"uv's settings in {path} cannot be read; mend them, or set UV_NO_CONFIG=1") from None
        yield from (url for url in urls if isinstance(url, str))


TORCH_INDEX = "https://download.pytorch.org/whl"
TIMEOUT = (10, 30)
"""Seconds to connect, and seconds of silence."""

UNCACHED = {"Cache-Control": "max-age=0"}
"""Makes a caching proxy ask the server whether its copy is still good."""
PARALLEL_REQUESTS = 8

Login = tuple[str, str]


def pypi() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # Slow to import, and an offline plan needs none of it.

    return PYPI_SIMPLE_ENDPOINT.rstrip("/")


@dataclass(frozen=True)
class Sources:
    """The site's settings, ready for use: where wheels and images come from, and how they are reached.

    No URL here holds a login or a token, so none can reach a lock, a log or an image. Logins travel as a netrc.
    """

    base_image: str = DEFAULT_TEMPLATE
    index: str | None = field(default_factory=pypi)
    """None when a folder of wheels stands alone."""
    torch_index: str | None = TORCH_INDEX
    apt_mirror: str | None = None
    python_mirror: str | None = None
    wheelhouse: Path | None = None
    ca_bundle: Path | None = None
    network: str | None = None
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    logins: Mapping[str, Login] = field(default_factory=dict, repr=False)
    extra_indexes: tuple[str, ...] = ()
    """Those of the host's pip and uv, where the site names no index of its own. They serve only the user's packages."""

    def netrc(self) -> str:
        def word(text: str) -> str:
            plain = re.fullmatch(r'[^\s"\\#]+', text)
            return text if plain else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'

        return "".join(f"machine {h} login {word(u)} password {word(p)}\n" for h, (u, p) in self.logins.items())

    @contextmanager
    def netrc_env(self) -> Iterator[dict[str, str]]:
        """Yields the variable that hands the logins to uv, for as long as the block lasts."""
        with tempfile.TemporaryDirectory(prefix="validator-") as folder:
            Path(folder, "netrc").write_text(self.netrc(), "utf-8")
            yield {"NETRC": str(Path(folder, "netrc"))} if self.logins else {}

    def proxy_env(self) -> dict[str, str]:
        return {name: value for key, value in self.proxies.items() for name in (key, key.upper())}

    def uv_env(self) -> dict[str, str]:
        """Returns the whole environment for a uv on this machine.

        Most of the host's UV_* variables are left out, since they could add a CPU wheel's index.
        """
        kept = ("UV_HTTP_TIMEOUT", "UV_HTTP_RETRIES", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
        env = {k: v for k, v in os.environ.items() if k in kept or not k.startswith(("UV_", "VIRTUAL_ENV", "CONDA_"))}
        env.update(self.proxy_env(), UV_NO_CONFIG="1", UV_NO_PROGRESS="1", NO_COLOR="1", UV_NO_WRAP="1")
        if self.ca_bundle:
            env["SSL_CERT_FILE"] = str(self.ca_bundle)
        return env

    def get(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        retries: int = 3,
        method: str = "GET",
        stream: bool = False,
    ) -> requests.Response:
        session = requests.Session()  # It is not closed, since that would close the adapter that all requests share.
        session.trust_env = False  # Or a ~/.netrc entry would replace a registry's token.
        adapter = self._adapters(retries, lambda: _SiteAdapter(self, retries))
        for scheme in ("http://", "https://"):
            session.mount(scheme, adapter)
        verify = str(self.ca_bundle) if self.ca_bundle else True
        url = private_urls.revealed(url)
        return session.request(method, url, headers=headers, verify=verify, timeout=TIMEOUT, stream=stream)

    @cached_property
    def _adapters(self) -> Once:
        """Holds the adapters that all requests share.

        They keep connections open, which spares a lock's many small requests a TLS handshake each.
        """
        return Once()


class _SiteAdapter(HTTPAdapter):
    """Picks the proxy and the login for each request anew, since a redirect may lead to another host."""

    def __init__(self, sources: Sources, retries: int) -> None:
        """Retries only what may pass by itself: a rate limit, a server's fault, a dropped connection."""
        retry = Retry(
            total=retries,
            connect=min(retries, 1),
            read=min(retries, 1),
            backoff_factor=0.5,
            status_forcelist=(429, 500, 502, 503, 504),
            respect_retry_after_header=False,  # It can ask for hours.
            raise_on_status=False,
        )
        super().__init__(max_retries=retry, pool_maxsize=PARALLEL_REQUESTS)
        self._sources = sources

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        url, proxies = str(request.url), self._sources.proxies
        login = self._sources.logins.get(urlsplit(url).hostname or "") or requests.utils.get_netrc_auth(url)
        if login:
            request.headers.setdefault("Authorization", basic_authorization(*login))
        direct = requests.utils.should_bypass_proxies(url, proxies.get("no_proxy"))
        options["proxies"] = {} if direct else {s: proxies.get(f"{s}_proxy", "") for s in ("http", "https")}
        return super().send(request, *args, **options)


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def prepare(site: Site) -> Sources:
    """Returns the site's settings ready for use, with this host's in place of those that it leaves out."""
    own = {key: value for key, value in asdict(site).items() if value}
    given = {key: _fill(key, value) for key, value in own.items()}
    inherited = host_settings()
    if "wheelhouse" in given:
        inherited.pop("index_url", None)
    else:
        index = given.get("index_url") or inherited.get("index_url") or pypi()
        inherited = {"torch_index_url": TORCH_INDEX, **inherited, "index_url": index}
    values = {**inherited, **given}
    for key in values.keys() & PROXIES[:2]:
        values[key] = values[key] if "://" in values[key] else f"http://{values[key]}"
        _split_login(key, values[key])
    written = {**inherited, **own}
    urls = {key: address(key, written[key]) for key in settings.URL_KEYS if key in values}
    extras = {} if given.keys() & {"index_url", "wheelhouse"} else _extra_indexes()
    values.update({key: bare for key, (bare, _) in urls.items()})
    return Sources(
        base_image=_template(values.get("base_image", DEFAULT_TEMPLATE)),
        index=values.get("index_url"),
        torch_index=values.get("torch_index_url"),
        apt_mirror=values.get("apt_mirror"),
        python_mirror=values.get("python_mirror"),
        wheelhouse=_existing(values, "wheelhouse", folder=True),
        ca_bundle=_existing(values, "ca_bundle", folder=False),
        network=values.get("network"),
        proxies={key: values[key] for key in PROXIES if key in values},
        logins=logins_for(extras) | logins_for(urls),
        extra_indexes=tuple(url for url, _ in extras.values()),
    )


def _extra_indexes() -> dict[str, tuple[str, Login | None]]:
    urls = {f"this host's extra index {number}": url for number, url in enumerate(extra_indexes(), 1)}
    return {where: address(where, url) for where, url in urls.items()}


def address(where: str, url: str) -> tuple[str, Login | None]:
    """Returns a URL with its variables filled in, and its login set apart. Its tokens stay references."""
    return _split_login(where, private_urls.filled(where, url))


def logins_for(urls: Mapping[str, tuple[str, Login | None]]) -> dict[str, Login]:
    """Returns the logins for these URLs by host, as a netrc has them. One in a URL wins over the user's own netrc."""
    logins: dict[str, Login] = {}
    for key, (url, login) in sorted(urls.items(), key=lambda item: not item[1][1]):
        host = urlsplit(url).hostname or ""
        if login and logins.setdefault(host, login) != login:
            raise UsageError(f"{key} has another login for {host} than a setting before it; use one login for a host")
        if host not in logins and (saved := requests.utils.get_netrc_auth(url)):
            logins[host] = saved
            redact.remember(saved[1] or saved[0])
    return logins


def _fill(key: str, value: str) -> str:
    try:
        return settings.value(key, variables.fill_setting(key, value), Path.cwd())
    except BadValue as error:
        raise UsageError(str(error)) from None


def _split_login(key: str, url: str) -> tuple[str, Login | None]:
    """Returns a URL without its login, and the login, which from now on is hidden from all output."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise UsageError(f"{key} is not a valid URL; percent-encode any / ? # or [ in its password") from None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
    if "@" not in parts.netloc:
        return bare, None
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    redact.remember(password or user)
    return bare, (user, password)


def _template(text: str) -> str:
    """Returns the `base_image` setting as a whole template. A repository alone takes NVIDIA's tags."""
    tagged = image_names.is_path(text) or re.search(r"[:@{]", text.rpartition("/")[2])
    return text if tagged else f"{text}:{DEFAULT_TEMPLATE.partition(':')[2]}"


def _existing(values: Mapping[str, str], key: str, folder: bool) -> Path | None:
    if key not in values:
        return None
    path = Path(values[key]).expanduser().absolute()
    if not (path.is_dir() if folder else path.is_file()):
        raise UsageError(f"{key}: there is no such {'folder' if folder else 'file'} as {path}")
    return path
