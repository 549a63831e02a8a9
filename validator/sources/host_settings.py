"""What is taken over from the host's own pip and uv settings."""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from validator.disk import tomllib
from validator.errors import UsageError

PROXIES = ("http_proxy", "https_proxy", "no_proxy")
SYSTEM_FOLDER = Path("/etc")


def host_settings() -> dict[str, str]:
    """Returns the main index, the proxies and the certificates, by their keys among the site's settings."""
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
    return {key: value for key, values in choices.items() if (value := next(filter(None, values), None))}


def extra_indexes() -> list[str]:
    """Returns the extra indexes that are on a server. One that is a folder would be out of a container's reach."""
    lists = [os.environ.get(name, "") for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL")]
    lists += _uv_indexes(default=False)
    lists.append(os.environ.get("PIP_EXTRA_INDEX_URL", _pip_settings().get("extra-index-url", "")))
    urls = (re.sub(r"^[\w.-]+=", "", url) for text in lists for url in text.split())
    return list(dict.fromkeys(url for url in urls if re.match("https?://", url)))


def _config_folders() -> list[Path]:
    """The user's first."""
    user = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config"
    return [Path(user), SYSTEM_FOLDER]


def _pip_settings() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return {}
    user = _config_folders()[0] / "pip"
    files = [
        SYSTEM_FOLDER / "xdg/pip/pip.conf",
        SYSTEM_FOLDER / "pip.conf",
        Path.home() / ".pip/pip.conf",
        Path.home() / "Library/Application Support/pip/pip.conf",
        user / "pip.conf",
        user / "pip.ini",
    ]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([*files, Path(sys.prefix, "pip.conf"), *([chosen] if chosen else [])], encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        where = getattr(error, "source", "a pip.conf")
        raise UsageError(f"pip's settings in {where} cannot be read; mend them, or set PIP_CONFIG_FILE") from None
    sections = [parser[name] for name in ("global", "install") if parser.has_section(name)]
    return {key.replace("_", "-"): value for section in sections for key, value in section.items()}


def _uv_indexes(default: bool) -> Iterator[str]:
    chosen = os.environ.get("UV_CONFIG_FILE")
    if not chosen and os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    for path in [Path(chosen)] if chosen else [folder / "uv/uv.toml" for folder in _config_folders()]:
        try:
            config = tomllib.loads(path.read_text("utf-8-sig"))
            tables = [index for index in config.get("index", []) if index.get("default") or not index.get("explicit")]
            urls = [index.get("url") for index in tables if bool(index.get("default")) == default]
            for table in (config, config.get("pip", {})):
                urls += [table.get("index-url")] if default else table.get("extra-index-url", [])
        except OSError:
            continue
        except (ValueError, AttributeError, TypeError):
            raise UsageError(f"uv's settings in {path} cannot be read; mend them, or set UV_NO_CONFIG=1") from None
        yield from (url for url in urls if isinstance(url, str))
