"""Keeps credentials out of everything that is printed or saved."""

import json
import re
from urllib.parse import quote, unquote

VARIABLE = re.compile(r"\$\{(\w+)\}")
"""How a matrix refers to a value that it should not hold itself."""
_SECRET_NAME = re.compile("TOKEN(?!IZ)|SECRET|(?<!BY)PASS|_PWD|KEY|CREDENTIAL|AUTH(?!OR\\b|OR_|ORS)", re.IGNORECASE)
_USERINFO = re.compile(r"(?<=://)[^/\s\"]+@")
_HEADER = re.compile(r"(?i)(authorization['\"]?: ?['\"]?(?:basic|bearer) )[\w+/=.~-]+")
_QUERY_SECRET = re.compile(r"(?i)([?&][\w-]*(?:token|signature|sig|credential|password|key)=)[^&\s\"'\\]+")
SHORTEST = 6  # A shorter secret would blank out ordinary words and version numbers.
_secrets: set[str] = set()
_secrets_in_addresses: set[str] = set()


def is_secret(name: str) -> bool:
    """Judged by a variable's name."""
    return bool(_SECRET_NAME.search(name))


def without_login(address: str) -> str:
    """A URL, or a proxy's address with no scheme, without the user and password in it."""
    return re.sub(r"(?<=://)[^/]*@|^[^/=]*:[^/]*@", "", address)


def has_login_part(text: str) -> bool:
    """Whether a URL in the text has a user or a password, written out or as a variable."""
    return bool(re.search(r"://[^/]*@", text))


def holds_a_login(address: str) -> bool:
    """Whether a login is written out in it. A reference to a variable is not one."""
    return "${" not in address and without_login(address) != address


def remember(secret: str, in_address: bool = False) -> None:
    """Have `redact` hide this value from now on. Logs come line by line, so each line counts.

    `in_address` says that it is part of a URL or of an image's name, so that `redact_name` must hide it too.
    """
    for part in {secret, *map(str.strip, secret.splitlines())}:
        if len(part) >= SHORTEST:
            spellings = {part, quote(part, safe=""), json.dumps(part)[1:-1]}
            _secrets.update(spellings)
            _secrets_in_addresses.update(spellings if in_address else ())


def remember_login_in(text: str) -> None:
    """A program may print the password of a connection string by itself."""
    for login in _USERINFO.findall(text):
        user, _, password = login.removesuffix("@").partition(":")
        remember(unquote(password or user))


def redact(text: str) -> str:
    """For free text: messages, logs and whatever a program printed."""
    return _hide(text, _secrets)


def redact_name(text: str) -> str:
    """For ids, versions, verdicts and addresses. A password that happens to be `nvidia` must not rewrite them."""
    return _hide(text, _secrets_in_addresses)


def _hide(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _HEADER.sub(r"\1***", _QUERY_SECRET.sub(r"\1***", _USERINFO.sub("***@", text)))
