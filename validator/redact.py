"""Keeps credentials out of everything that is printed or saved."""

import json
import re
from urllib.parse import quote

VARIABLE = re.compile(r"\$\{(\w+)\}")
"""How a matrix refers to a value that it should not hold itself."""
_SECRET_NAME = re.compile("TOKEN(?!IZ)|SECRET|(?<!BY)PASS|KEY|CREDENTIAL", re.IGNORECASE)
_USERINFO = re.compile(r"(?<=://)[^/\s\"]+@")
_HEADER = re.compile(r"(?i)(authorization['\"]?: ?['\"]?(?:basic|bearer) )[\w+/=.~-]+")
_QUERY_SECRET = re.compile(r"(?i)([?&][\w-]*(?:token|signature|sig|credential|password|key)=)[^&\s\"'\\]+")
_SHORTEST = 6  # A shorter secret would blank out ordinary words and version numbers.
_secrets: set[str] = set()


def is_secret(name: str) -> bool:
    """Judged by a variable's name."""
    return bool(_SECRET_NAME.search(name))


def without_login(address: str) -> str:
    """A URL, or a proxy's address with no scheme, without the user and password in it."""
    return re.sub(r"(?<=://)[^/]*@|^[^/=]*:[^/]*@", "", address)


def holds_a_login(address: str) -> bool:
    """Whether a login is written out in it. A reference to a variable is not one."""
    return "${" not in address and without_login(address) != address


def remember(secret: str) -> None:
    """Have `redact` hide this value wherever it appears from now on. Logs come line by line, so each line counts."""
    for part in {secret, *map(str.strip, secret.splitlines())}:
        if len(part) >= _SHORTEST:
            _secrets.update({part, quote(part, safe=""), json.dumps(part)[1:-1]})


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _HEADER.sub(r"\1***", _QUERY_SECRET.sub(r"\1***", _USERINFO.sub("***@", text)))
