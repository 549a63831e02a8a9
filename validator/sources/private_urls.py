"""Hides and restores the tokens that URLs have in their path or their query.

Everywhere inside validator, such a token is a reference like `${NAME}`. Only a request has the token itself, so no
lock, cache, report or image can hold it.
"""

import os
import re
from collections.abc import Iterator

from validator.matrix import variables
from validator.util import credentials, redact
from validator.util.caching import fingerprint

_WEB_ADDRESS = re.compile(r"(.*?https?://(?:[^/]*@)?([^/?#]*))(.*)", re.DOTALL)
_FILE_NAME = re.compile(r"(/[^/?#]*\.(?:whl|tar\.gz|zip)(?=[?#]|$))")
_tokens: dict[str, dict[str, str]] = {}
"""For each host, the token behind each reference. A reference is filled in only for its own host."""


def filled(where: str, url: str) -> str:
    """Fills in the variables of a URL that the user wrote, and gives it back with references for its tokens."""
    written = revealed(url)
    real = variables.fill_setting(where, written)
    if not (parts := _WEB_ADDRESS.fullmatch(real)):
        return real
    taken = {name: os.environ[name] for name in redact.VARIABLE.findall(written)}
    named = {
        f"${{{name}}}": value
        for name, value in taken.items()
        if value in parts[3] and credentials.is_secret(value, name, from_environment=True)
    }
    known = _tokens.setdefault(parts[2], {})
    known |= named
    known |= _unnamed(concealed(real))
    for token in known.values():
        redact.remember(token)
    return concealed(real)


def with_references(text: str) -> str:
    """Makes a URL fit to be saved: leaves out a written login, and puts references for written tokens."""
    for reference, token in _unnamed(text):
        text = text.replace(token, reference)
    return redact.without_login(text) if redact.holds_a_login(text) else text


def concealed(url: str) -> str:
    """Returns the URL with references in place of the known tokens.

    A file's name stays, since it says which wheel the file is.
    """
    parts = _WEB_ADDRESS.fullmatch(url) if _tokens else None
    references = {token: reference for reference, token in _tokens.get(parts[2], {}).items()} if parts else {}
    if not (parts and references):
        return url
    any_token = re.compile("|".join([r"\$\{\w+\}", *map(re.escape, sorted(references, key=len, reverse=True))]))
    pieces = _FILE_NAME.split(parts[3])
    pieces[::2] = [any_token.sub(lambda found: references.get(found[0], found[0]), piece) for piece in pieces[::2]]
    return parts[1] + "".join(pieces)


def revealed(url: str) -> str:
    """Returns the URL to request, with the tokens in place of their references."""
    if "${" not in url or not (parts := _WEB_ADDRESS.fullmatch(url)):
        return url
    tokens = _tokens.get(parts[2], {})
    return parts[1] + redact.VARIABLE.sub(lambda found: tokens.get(found[0], found[0]), parts[3])


def is_private(url: str) -> bool:
    """Tells whether a URL needs a token, or has one that its index gave it."""
    return bool(redact.VARIABLE.search(url) or redact.QUERY_SECRET.search(url))


def _unnamed(url: str) -> Iterator[tuple[str, str]]:
    """Yields a reference and the token for each token that is written out in a URL.

    The reference's name depends on the address, and not on the token.
    """
    if not (parts := _WEB_ADDRESS.fullmatch(url)):
        return
    path = re.split(r"[?#\s]", parts[3])[0]
    found = [("token", folder) for folder in path.split("/") if redact.looks_random(folder)]
    found += redact.QUERY_SECRET.findall(parts[3])
    rest = [folder for folder in path.split("/") if folder and not redact.looks_random(folder)]
    for number, (name, token) in enumerate(found):
        word = re.sub(r"\W", "_", name.strip("?&="))
        yield f"${{{word}_{fingerprint(parts[2], rest, number)[:6]}}}".upper(), token
