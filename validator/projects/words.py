"""Expands quotes and variables as Docker and the shell do, and runs nothing."""

import fnmatch
import re
from collections.abc import Mapping

UNKNOWN = "\ufffc"
"""Stands for what only a build can tell: a command's output, or a variable that the file does not set."""
_LONGEST = 20_000
_MOST_NESTING = 20
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?!$-]")
_MODIFIED = re.compile(r"(\w+)(:?[-+?=]|##?|%%?|//?|,,|\^\^|:|)(.*)", re.DOTALL)
_SEPARATOR = "\0"


def expand(text: str, variables: Mapping[str, str], escape: str = "\\") -> str:
    return _expand(text, variables, escape, 0).replace(_SEPARATOR, " ")


def split(text: str, variables: Mapping[str, str]) -> list[str]:
    """As the shell does, which splits what an unquoted variable holds."""
    return [word for word in _expand(text, variables, "\\", 0).split(_SEPARATOR) if word]


def _expand(text: str, variables: Mapping[str, str], escape: str, depth: int) -> str:
    parts, place, quote, length = [], 0, "", 0
    while place < len(text):
        char, place = text[place], place + 1
        if char == quote or (char in "'\"" and not quote):
            quote, part = "" if quote else char, ""
        elif quote == "'":
            part = char
        elif char == escape and (not quote or text[place : place + 1] in ('"', "$", "\n", escape)):
            part, place = text[place : place + 1].strip("\n"), place + 1
        elif char == "`":
            part, place = UNKNOWN, text.find("`", place) + 1 or len(text)
        elif char == "$":
            part, place = _variable(text, place, variables, escape, depth)
            part = part if quote else re.sub(r"\s+", _SEPARATOR, part)
        else:
            part = char
        parts.append(part)
        if (length := length + len(part)) > _LONGEST or depth > _MOST_NESTING:
            return UNKNOWN
    return "".join(parts)


def _variable(text: str, start: int, variables: Mapping[str, str], escape: str, depth: int) -> tuple[str, int]:
    """What follows a dollar sign, and where it ends."""
    if name := _NAME.match(text, start):
        return variables.get(name[0], UNKNOWN), name.end()
    if not (closer := {"{": "}", "(": ")"}.get(text[start : start + 1])):
        return "$", start
    end, open_brackets = start + 1, 1
    while end < len(text) and open_brackets:
        open_brackets += (text[end] == text[start]) - (text[end] == closer)
        end += 1
    if closer == "}" and (counted := re.fullmatch(r"#(\w+)", text[start + 1 : end - 1])):
        value = variables.get(counted[1], UNKNOWN)
        return UNKNOWN if UNKNOWN in value else str(len(value)), end
    found = _MODIFIED.fullmatch(text[start + 1 : end - 1])
    if closer == ")" or not found:
        return UNKNOWN, end
    return _modify(variables.get(found[1]), found[2], _expand(found[3], variables, escape, depth + 1)), end


def _modify(value: str | None, sign: str, word: str) -> str:
    is_set = bool(value) if sign.startswith(":") else value is not None
    if sign.endswith(("-", "=")):
        return str(value) if is_set else word
    if sign.endswith("+"):
        return word if is_set else ""
    if value is None or (UNKNOWN in value + word and sign) or (sign.startswith(("#", "%")) and len(value) > 500):
        return UNKNOWN
    if sign.startswith(("#", "%")):
        cuts = range(len(value) + 1)
        cuts = cuts if sign in ("#", "%%") else cuts[::-1]
        pairs = ((value[:cut], value[cut:]) if sign[0] == "#" else (value[cut:], value[:cut]) for cut in cuts)
        return next((kept for removed, kept in pairs if fnmatch.fnmatchcase(removed, word)), value)
    if sign.startswith("/"):
        old, _, new = word.partition("/")
        return UNKNOWN if re.search(r"[*?\[]", old) else value.replace(old, new, -1 if sign == "//" else 1)
    if sign == ":":
        span = re.fullmatch(r"(\d+)(?::(\d+))?", word)
        return value[int(span[1]) :][: int(span[2]) if span[2] else None] if span else UNKNOWN
    return value.lower() if sign == ",," else value.upper() if sign == "^^" else value
