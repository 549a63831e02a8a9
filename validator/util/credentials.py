"""Decides whether a value is a secret, from what it is, what it is called and where it came from."""

import os
import re

from validator.util import redact

_SECRET_WORD = re.compile(
    r"\w*(token|passw(or)?d|passphrase|secrets?|credentials?|(api|access|secret|private|license)key)"
    r"|(ssh|db)?pass|pwd?|pat|auth|authorization|creds|entitlement|cookie|jwt|bearer|sas"
)
_MAYBE_SECRET_WORD = re.compile(r"keys?|tokens|login|signature|sig")
_ORDINARY_BEFORE = re.compile(
    r"max|min|num|per|eos|bos|pad|unk|mask|sep|cls|stop|start|end|special|image|forward|backward|first|second|single"
    r"|multi|cache|gpg|apt|public|pub|sort|primary|partition|missing|metric|label|text|input|output|data|dataset"
)
"""Before a word such as TOKEN, PASS or KEY, these give it another sense."""
_SETTING_WORD = re.compile(
    r"version|ver|release|tag|branch|sha\d*|commit|rev|revision|ref|sum|checksum|digest|date|arch|archs|list|platform|os"
    r"|distro|model|image|base|flavou?r|variant|stage|target|profile|region|mode|type|level|env|backend|device|precision"
    r"|dtype|conf|flags|packages?|extras|path|dir|file|home|root|size|length|limit|count|timeout|enabled|python|torch"
    r"|prefix|suffix|method|format|protocol|provider|engine|registry|lang|workdir"
)
"""A name that ends in one of these is that of a setting."""
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|none|null|auto|")
_PLAIN = re.compile(
    r"v?\d[\d.,;+ _-]*([a-z]{1,4}\d*|\+PTX)?([,; ].*\d(\+PTX|[a-z])?)?"  # Numbers, versions and lists of them.
    r"|[a-z]+-?\d+(\.\d+)+|[\w.\[\],-]+[=<>~]=[\w.*+,<>=!-]+"  # A system with its version, or a requirement.
    r"|[\w.+-]+\.(deb|rpm|whl|txt|toml|ya?ml|json|sh|py|tar\.\w+|tgz|zip)|[\w./:-]+@sha256:\w+"
    r"|(?i:debug|release|runtime|production|development|staging|testing|default|stable|nightly|latest|master|enabled"
    r"|disabled|warning|offline|online|noninteractive)"
)
_PATH_OR_URL = re.compile(r"(~|\.{1,2}|[a-z+]+:/)?/[\w.+~/:@%?&=#-]*")


def is_secret(value: str, *names: str, from_environment: bool = False) -> bool:
    """Judges a value whose variables are filled in. `names` are its own, and those of the variables that gave it.

    What a matrix takes from the environment was kept out of the file, so it is a secret unless it is plainly ordinary.
    """
    if redact.holds_a_login(value) or redact.redact_name(value) != value or redact.KNOWN_TOKEN.search(value):
        return True
    if _SWITCH.fullmatch(value) or _is_only_paths(value):
        return False
    senses = {_sense(name) for name in names}
    if "secret" in senses:
        return not (value.startswith("/") and _is_plain(value))
    if "about a secret" in senses and (len(value) >= 32 or redact.looks_random(value)):
        return not _is_plain(value)
    if "doubtful" in senses:
        return not (_is_plain(value) or (value.isalpha() and len(value) < 12))
    is_setting = bool(senses & {"setting", "about a secret"}) and "://" not in value
    return from_environment and not (is_setting or _is_plain(value))


def names_a_secret(name: str) -> bool:
    """Tells whether the name says that its value is a secret, as HF_TOKEN does."""
    return _sense(name) == "secret"


def _sense(name: str) -> str | None:
    """Returns `secret`, `doubtful`, `about a secret` or `setting`, if the words of the name say so."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*", name)] or [""]
    telling = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if _SECRET_WORD.fullmatch(word.rstrip("0123456789")) or _MAYBE_SECRET_WORD.fullmatch(word)
        if not (_ORDINARY_BEFORE.fullmatch(before) and word in ("token", "tokens", "pass", "key", "keys"))
    ]
    if _SETTING_WORD.fullmatch(words[-1]):
        return "about a secret" if telling else "setting"
    if words == ["pwd"] or not telling:
        return None
    ending = "".join(words[-2:]) if words[-1] == "key" else words[-1].rstrip("0123456789")
    return "secret" if _SECRET_WORD.fullmatch(ending) else "doubtful"


def _is_plain(value: str) -> bool:
    if _PATH_OR_URL.fullmatch(value):
        return not any(map(redact.looks_random, re.split(r"[/:?&=.]", value)))
    return len(value) < redact.SHORTEST or bool(len(value) < 200 and _PLAIN.fullmatch(value))


def _is_only_paths(value: str) -> bool:
    return all(os.path.exists(path) for path in value.split(os.pathsep) if path)
