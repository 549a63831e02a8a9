"""Keeps credentials out of everything that is printed or saved."""

import json
import re
from urllib.parse import quote, unquote

VARIABLE = re.compile(r"\$\{(\w+)\}")
"""How a matrix refers to a value that it should not hold itself."""
_USERINFO = re.compile(r"(?<=://)(?!(?<=ssh://)[^/:]*@)[^/\s\"]+@")
_LOGIN = re.compile(r"(?<=://)(?!(?<=ssh://)[^/:]*@)[^/\s]*@|(?:^|(?<==))[^/=\s]*:[^/\s]*@(?!sha\d+:)")
_HEADER = re.compile(r"(?i)(authorization['\"]?: ?['\"]?(?:basic|bearer) )[\w+/=.~-]+")
QUERY_SECRET = re.compile(
    r"(?i)([?&][\w-]*(?:token|signature|sig|credential|password|secret|auth|key)=)(?!\$\{\w+\})([^&#\s\"'\\]+)"
)
KNOWN_TOKEN = re.compile(
    r"\b(gh[pousr]_|github_pat_|gl(pat|dt|rt|cbt)-|hf_|npm_|pypi-|nvapi-|dckr_pat_|xox[abprs]-|sk-|AKIA|ASIA|AIza|eyJ)"
    r"(?=[\w-]*[A-Z\d])(?![a-z]+[_-][a-z]+[_-])[\w-]{16,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY|\b(Bearer|Basic) [\w+/=.~-]{16,}"
)
_HASH = re.compile(r"[0-9a-f]{32,}")
_WEB_PATH = re.compile(r"(https?://[^/\s]+)(/[^\s\"']*/)")
SHORTEST = 6
"""A shorter secret is hidden only as a whole word, and never if it is a number or a version."""
_secrets: set[str] = set()
_secrets_in_addresses: set[str] = set()


def without_login(address: str) -> str:
    """Removes the user and the password from a URL, or from a proxy's address that has no scheme."""
    return _LOGIN.sub("", address) if "@" in address else address


def has_login_part(text: str) -> bool:
    """Tells whether a URL in the text has a login, written out or as a variable."""
    return "://" in text and bool(_LOGIN.search(text))


def holds_a_login(address: str) -> bool:
    """Tells whether a login is written out in it. A password that is a reference to a variable is not."""
    return any(not VARIABLE.search(login.split(":", 1)[-1]) for login in _LOGIN.findall(address))


def looks_random(word: str) -> bool:
    """Tells a generated token from a word, a version or a commit's hash, by how often the kind of character changes."""
    if not re.fullmatch(r"[\w=-]{16,}", word) or _HASH.fullmatch(word):
        return False
    runs = (re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+", part) for part in re.findall(r"[^\W_]{12,}", word))
    return any(len(run) * 2.6 >= len("".join(run)) for run in runs)


def remember(secret: str, in_address: bool = False) -> None:
    """Makes `redact` hide this value from now on. Logs come line by line, so each line counts.

    `in_address` says that it is part of a URL or of an image's name, so that `redact_name` must hide it too.
    """
    for part in {secret, *map(str.strip, secret.splitlines())}:
        if len(part) >= SHORTEST:
            spellings = {part, quote(part, safe=""), json.dumps(part)[1:-1]}
            _secrets.update(spellings)
            if in_address:
                _secrets_in_addresses.update(spellings)
        elif part == secret and len(part) > 3 and re.search(r"[A-Za-z]", part):
            _secrets.add(part)


def remember_parts_of(text: str) -> None:
    """Makes `redact` hide the passwords and tokens in a connection string, since a program may print one by itself."""
    for login in _LOGIN.findall(text):
        user, _, password = login.removesuffix("@").partition(":")
        remember(unquote(password or user))
    for _, token in QUERY_SECRET.findall(text):
        remember(unquote(token))


def redact(text: str) -> str:
    """Hides the credentials in free text: messages, logs and whatever a program printed."""
    return KNOWN_TOKEN.sub("***", _WEB_PATH.sub(_without_tokens, _hide(text, _secrets)))


def _without_tokens(url: re.Match[str]) -> str:
    return url[1] + "/".join("***" if looks_random(folder) else folder for folder in url[2].split("/"))


def redact_name(text: str) -> str:
    """Hides the credentials in an id, a version, a verdict or an address.

    It hides less than `redact`: a password that happens to be `nvidia` must not rewrite them.
    """
    return _hide(text, _secrets_in_addresses)


def _hide(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if secret in text:
            as_word = len(secret) < SHORTEST
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text) if as_word else text.replace(secret, "***")
    return _HEADER.sub(r"\1***", QUERY_SECRET.sub(r"\1***", _USERINFO.sub("***@", text)))
