"""The commands that a shell script would run, found with tree-sitter's grammar for Bash.

A branch is left out where the script's own variables rule it out. Where they do not decide, every branch counts.
"""

from __future__ import annotations

import fnmatch
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from validator.projects import words
from validator.projects.words import UNKNOWN

if TYPE_CHECKING:
    from tree_sitter import Node

_ORDERS = {"-gt": operator.gt, "-ge": operator.ge, "-lt": operator.lt, "-le": operator.le}


@dataclass(frozen=True)
class Command:
    words: list[str]
    variables: dict[str, str]


def commands(script: str, inherited: dict[str, str]) -> Iterator[Command]:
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
            yield Command([word for part in parts for word in words.split(_text(part), variables)], variables | own)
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
    return _text(node.child_by_field_name("name")), words.expand(_text(node.child_by_field_name("value")), variables)


def _taken_branches(node: Node, variables: dict[str, str]) -> list[Node]:
    clauses = [child for child in node.named_children if child.type in ("elif_clause", "else_clause")]
    taken = []
    for clause in (node, *clauses):
        parts = [child for child in clause.named_children if child not in clauses]
        holds = True if clause.type == "else_clause" else _holds(parts[0], variables) if parts else None
        taken += parts if holds is not False else []
        if holds:
            break
    return taken


def _taken_cases(node: Node, variables: dict[str, str]) -> list[Node]:
    value = words.expand(_text(node.child_by_field_name("value")), variables)
    cases = [child for child in node.named_children if child.type == "case_item"]

    def fits(case: Node) -> bool:
        patterns = (words.expand(_text(pattern), variables) for pattern in case.children_by_field_name("value"))
        return any(fnmatch.fnmatchcase(value, pattern) for pattern in patterns)

    return cases if UNKNOWN in value else list(filter(fits, cases))[:1]


def _holds(test: Node, variables: dict[str, str]) -> bool | None:
    """None unless it compares texts that are known."""
    if test.type == "list" and len(test.named_children) == 2 and test.descendant_count < 500:
        both, decisive = [_holds(side, variables) for side in test.named_children], test.children[1].type == "||"
        return decisive if decisive in both else None if None in both else not decisive
    if test.type == "variable_assignment":
        return True
    if test.type != "test_command" or not test.named_children:
        return None
    parts = [words.expand(_text(part), variables) for part in test.named_children[0].children]
    if UNKNOWN in "".join(parts):
        return None
    if len(parts) == 2 and parts[0] in ("-n", "-z"):
        return bool(parts[1]) == (parts[0] == "-n")
    if len(parts) == 3 and parts[1] in _ORDERS and parts[0].isdecimal() and parts[2].isdecimal():
        return bool(_ORDERS[parts[1]](int(parts[0][:18]), int(parts[2][:18])))
    if len(parts) == 3 and parts[1] in ("=", "==", "-eq", "!=", "-ne"):
        return fnmatch.fnmatchcase(parts[0], parts[2]) == (parts[1] not in ("!=", "-ne"))
    return None
