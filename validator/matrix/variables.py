"""Fills in a matrix's `${NAME}` from the environment, and keeps what it stands for out of reports."""

import os
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from urllib.parse import quote

from validator.util import credentials, redact
from validator.util.errors import UsageError


def _value(name: str, user: str) -> str:
    if name not in os.environ:
        raise UsageError(f"{user} uses ${{{name}}}, which is not set; set it in the environment")
    return os.environ[name]


def fill_setting(key: str, text: str) -> str:
    """Fills in an address, in which an empty variable can only be a mistake."""

    def filled(found: re.Match[str]) -> str:
        value = _value(found[1], key)
        if not value:
            raise UsageError(f"{key} uses {found[0]}, which is not set to anything; give it a value")
        in_login = re.search(r"://[^/]*$", text[: found.start()]) and re.match(r"[^/]*@", text[found.end() :])
        if credentials.names_a_secret(found[1]):
            redact.remember(value, in_address=not in_login)
        return quote(value.strip(), safe=":%") if in_login else value

    return redact.VARIABLE.sub(filled, text)


@dataclass(frozen=True)
class Filled:
    """Named values with their variables filled in."""

    values: dict[str, str]
    secret: list[str]
    """The names of those that are secrets, or hold one."""


def fill(written: Mapping[str, str], user: str) -> Filled:
    """Fills in the variables of each value, and finds which values are secret.

    From now on, the secrets among them are hidden from all output.
    """
    values, secrets = {}, set()
    for name, text in written.items():
        taken = {source: _value(source, f"{user}: {name}") for source in redact.VARIABLE.findall(text)}
        values[name] = value = redact.VARIABLE.sub(lambda found: os.environ[found[1]], text)
        secrets |= {
            part for source, part in taken.items() if credentials.is_secret(part, source, name, from_environment=True)
        }
        if credentials.is_secret(value, name):
            secrets.add(value)
    for secret in secrets:
        redact.remember(secret)
        redact.remember_parts_of(secret)
    return Filled(values, [name for name, value in values.items() if _holds_any(value, secrets)])


def remember_inherited() -> None:
    """Hides the secrets among this machine's variables, for programs that run here and see them."""
    for name, value in os.environ.items():
        is_a_common_word = value.isalpha() and len(value) < 16
        if credentials.is_secret(value, name) and not is_a_common_word:
            redact.remember(value)
            redact.remember_parts_of(value)


def public_env(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables as a report holds them. A written-out secret becomes a reference to its own name."""
    secrets = {text for name, text in env.items() if is_written_secret(name, text)}
    return {
        name: f"${{{name}}}" if text in secrets or _holds_any(redact.VARIABLE.sub("", text), secrets) else text
        for name, text in env.items()
    }


def is_written_secret(name: str, text: str) -> bool:
    """Tells whether the text itself has a secret in it, whatever its variables stand for."""
    if redact.VARIABLE.search(text):
        return redact.holds_a_login(text) or bool(redact.QUERY_SECRET.search(text))
    return credentials.is_secret(text, name)


def _holds_any(value: str, secrets: Set[str]) -> bool:
    return value in secrets or any(secret in value for secret in secrets if len(secret) >= redact.SHORTEST)
