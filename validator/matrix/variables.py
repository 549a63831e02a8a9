"""`${NAME}` in a matrix: filling it in from the environment, and keeping what it stands for out of reports."""

import os
import re
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote

from validator import redact
from validator.errors import UsageError


def _value(name: str, user: str) -> str:
    if name not in os.environ:
        raise UsageError(f"{user} uses ${{{name}}}, which is not set; set it in the environment")
    return os.environ[name]


def fill_setting(key: str, text: str) -> str:
    """A setting is an address, in which an empty variable can only be a mistake."""

    def filled(found: re.Match[str]) -> str:
        value = _value(found[1], key)
        if not value:
            raise UsageError(f"{key} uses {found[0]}, which is not set to anything; give it a value")
        in_login = re.search(r"://[^/]*$", text[: found.start()]) and re.match(r"[^/]*@", text[found.end() :])
        if redact.is_secret(found[1]):
            redact.remember(value, in_address=not in_login)
        return quote(value.strip(), safe=":%") if in_login else value

    return redact.VARIABLE.sub(filled, text)


def fill_env(env: Mapping[str, str]) -> dict[str, str]:
    """What a matrix keeps out of itself counts as a secret, whatever its name, unless it is only a path."""

    def filled(name: str, found: re.Match[str]) -> str:
        value = _value(found[1], f"env: {name}")
        if redact.is_secret(found[1]) or not _is_only_paths(value):
            redact.remember(value)
        return value

    values = {name: redact.VARIABLE.sub(partial(filled, name), text) for name, text in env.items()}
    for name, value in values.items():
        redact.remember_login_in(value)
        if redact.is_secret(name):
            redact.remember(value)
    return values


def remember_inherited() -> None:
    """For checks that run on this machine, where they see its variables. A plain word is too common to be hidden."""
    for name, value in os.environ.items():
        if redact.is_secret(name) and not (_is_only_paths(value) or (value.isalpha() and len(value) < 16)):
            redact.remember(value)


def _is_only_paths(value: str) -> bool:
    return all(os.path.exists(path) for path in value.split(os.pathsep) if path)


def public_env(env: Mapping[str, str]) -> dict[str, str]:
    """As a report holds it. A secret that is written out in the matrix becomes a reference to its own name."""
    written = [value for name, value in env.items() if redact.is_secret(name) and len(value) >= redact.SHORTEST]

    def is_secret(name: str, value: str) -> bool:
        by_name = redact.is_secret(name) and not redact.VARIABLE.search(value)
        rest = redact.VARIABLE.sub("", value)
        return by_name or redact.redact_name(value) != value or any(secret in rest for secret in written)

    return {name: f"${{{name}}}" if is_secret(name, value) else value for name, value in env.items()}
