"""Reads shell scripts without running them: their words, their commands, and an installer's options.

A branch is left out where the script's own variables rule it out. Where they do not decide, every branch counts.
"""

from __future__ import annotations

import fnmatch
import operator
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

UNKNOWN = "\ufffc"
"""Stands for what only a build can tell: a command's output, or a variable that the file does not set."""
_LONGEST = 20_000
_MOST_NESTING = 20
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?!$-]")
_MODIFIED = re.compile(r"(\w+)(:?[-+?=]|##?|%%?|//?|,,|\^\^|:|)(.*)", re.DOTALL)
_SEPARATOR = "\0"


def expand(text: str, variables: Mapping[str, str], escape: str = "\\") -> str:
    """Returns the text with its variables filled in and its quotes removed."""
    return _expand(text, variables, escape, 0).replace(_SEPARATOR, " ")


def split(text: str, variables: Mapping[str, str]) -> list[str]:
    """Returns the words that a text expands to. As in the shell, what an unquoted variable holds is split."""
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
        length += len(part)
        if length > _LONGEST or depth > _MOST_NESTING:
            return UNKNOWN
    return "".join(parts)


def _variable(text: str, start: int, variables: Mapping[str, str], escape: str, depth: int) -> tuple[str, int]:
    """Returns the value of what follows a dollar sign, and where it ends."""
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
    """Returns the value of `${NAME<sign><word>}`, as in `${NAME:-default}`. `value` is None if NAME is not set."""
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
    if sign == ",,":
        return value.lower()
    return value.upper() if sign == "^^" else value


_ORDERS = {"-gt": operator.gt, "-ge": operator.ge, "-lt": operator.lt, "-le": operator.le}


@dataclass(frozen=True)
class Command:
    words: list[str]
    variables: dict[str, str]


def commands(script: str, inherited: dict[str, str]) -> Iterator[Command]:
    """Yields the commands that a script may run, each with the variables that it sees."""
    import tree_sitter_bash  # On first use, as most runs read no script.
    from tree_sitter import Language, Parser

    variables = dict(inherited)
    waiting = [Parser(Language(tree_sitter_bash.language())).parse(script.encode()).root_node]
    stray: dict[int, list[Node]] = {}
    while waiting:
        node = waiting.pop()
        children = node.named_children
        if node.type == "command":
            own = dict(_assignment(child, variables) for child in children if child.type == "variable_assignment")
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            parts += stray.get(node.end_byte, ())
            yield Command([word for part in parts for word in split(_text(part), variables)], variables | own)
            continue
        if node.type == "variable_assignment":
            variables.update([_assignment(node, variables)])
            continue
        if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            # In `pip install a>=1 b`, the shell takes =1 for a file's name, and still passes b on.
            redirects = node.children_by_field_name("redirect")
            stray[body.end_byte] = [word for r in redirects for word in r.children_by_field_name("destination")[1:]]
        elif node.type == "if_statement":
            children = _taken_branches(node, variables)
        elif node.type == "case_statement":
            children = _taken_cases(node, variables)
        elif node.type == "list" and len(children) == 2:
            skipped_by = node.children[1].type == "||"
            children = children[:1] if _holds(children[0], variables) is skipped_by else children
        waiting += reversed(children)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def _assignment(node: Node, variables: dict[str, str]) -> tuple[str, str]:
    return _text(node.child_by_field_name("name")), expand(_text(node.child_by_field_name("value")), variables)


def _taken_branches(node: Node, variables: dict[str, str]) -> list[Node]:
    clauses = [child for child in node.named_children if child.type in ("elif_clause", "else_clause")]
    taken = []
    for clause in (node, *clauses):
        parts = [child for child in clause.named_children if child not in clauses]
        holds: bool | None = None
        if clause.type == "else_clause":
            holds = True
        elif parts:
            holds = _holds(parts[0], variables)
        if holds is not False:
            taken += parts
        if holds:
            break
    return taken


def _taken_cases(node: Node, variables: dict[str, str]) -> list[Node]:
    value = expand(_text(node.child_by_field_name("value")), variables)
    cases = [child for child in node.named_children if child.type == "case_item"]

    def fits(case: Node) -> bool:
        patterns = (expand(_text(pattern), variables) for pattern in case.children_by_field_name("value"))
        return any(fnmatch.fnmatchcase(value, pattern) for pattern in patterns)

    return cases if UNKNOWN in value else list(filter(fits, cases))[:1]


def _holds(test: Node, variables: dict[str, str]) -> bool | None:
    """Tells whether a condition holds. Returns None unless it compares texts that are known."""
    if test.type == "list" and len(test.named_children) == 2 and test.descendant_count < 500:
        both = [_holds(side, variables) for side in test.named_children]
        decisive = test.children[1].type == "||"  # One true side decides `||`, and one false side `&&`.
        if decisive in both:
            return decisive
        return None if None in both else not decisive
    if test.type == "variable_assignment":
        return True
    if test.type != "test_command" or not test.named_children:
        return None
    parts = [expand(_text(part), variables) for part in test.named_children[0].children]
    if UNKNOWN in "".join(parts):
        return None
    if len(parts) == 2 and parts[0] in ("-n", "-z"):
        return bool(parts[1]) == (parts[0] == "-n")
    if len(parts) == 3 and parts[1] in _ORDERS and parts[0].isdecimal() and parts[2].isdecimal():
        return bool(_ORDERS[parts[1]](int(parts[0][:18]), int(parts[2][:18])))
    if len(parts) == 3 and parts[1] in ("=", "==", "-eq", "!=", "-ne"):
        return fnmatch.fnmatchcase(parts[0], parts[2]) == (parts[1] not in ("!=", "-ne"))
    return None


CONDAS = ("conda", "mamba", "micromamba")
_TAKE_A_VALUE = re.compile(
    r"-[rceiftpCEnPo]|--(requirements?|constraints?|editable|(extra-)?index(-url|-strategy)?|default-index|find-links"
    r"|target|prefix|root|src|python(-version|-platform|-preference)?|platform|(no-|only-)binary|trusted-host|cert|proxy"
    r"|(default-)?timeout|(resume-)?retries|cache-dir|upgrade-(strategy|package)|progress-bar|root-user-action|log"
    r"|config-settings?|(global|build|install)-option|use-(feature|deprecated)|exists-action|report|wheel-dir|dest"
    r"|torch-backend|(no-)?extras?|(no-|only-)?group|overrides?|link-mode|prerelease|resolution|exclude-newer|package"
    r"|(reinstall|no-install|no-build-isolation|refresh)-package|directory|project|with(out)?|only|file|name|channel"
    r"|format|output(-file)?|keyring-provider|allow-insecure-host|solver|enablerepo|setopt)"
)
_WRAPPERS = ("sudo", "env", "time", "exec", "nice", "command", "xargs", "retry")
_WRAPPER_OPTIONS_WITH_A_VALUE = ("-n", "--name", "-p", "--prefix", "-u")


def unwrapped(words: Sequence[str]) -> list[str]:
    """Returns a command's words without what merely starts the real command, such as `sudo` or `conda run -n NAME`."""
    rest = list(words)
    while rest:
        program = posixpath.basename(rest[0])
        runs_in_environment = program in (*CONDAS, "uv", "poetry") and rest[1:2] == ["run"]
        if runs_in_environment or rest[0] in _WRAPPER_OPTIONS_WITH_A_VALUE:
            rest = rest[2:]
        elif program in _WRAPPERS or re.match(r"-|\w+=", rest[0]):
            rest = rest[1:]
        else:
            break
    return rest


def arguments(words: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns a command's options with their values, and its other words."""
    options, plain = defaultdict(list), []
    remaining: Iterator[str] = iter(words)
    while (word := next(remaining, None)) is not None:
        name, has_value, value = word.partition("=")
        if not word.startswith("-"):
            plain.append(word)
        elif has_value and word.startswith("--"):
            options[name].append(value)
        elif bundle := re.fullmatch(r"-[qUvIy]*([ren])(.*)", word):
            options[f"-{bundle[1]}"].append(bundle[2] or next(remaining, ""))
        elif word in ("--index-url", "--extra-index-url", "--index", "--default-index"):
            # A build argument that has no default leaves no word, so the next one is not the option's address.
            value = next(remaining, "")
            is_address = bool(re.search(f"://|^/|{UNKNOWN}", value))
            options[word].append(value if is_address else UNKNOWN)
            remaining = remaining if is_address else chain(filter(None, [value]), remaining)
        else:
            options[word].append(next(remaining, "") if _TAKE_A_VALUE.fullmatch(word) else "")
    return options, plain
