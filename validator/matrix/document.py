"""Turns a file's bytes into a tree of text values that know their line."""

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from validator.matrix import spellings
from validator.matrix.spellings import BadValue
from validator.util.disk import encoding_of, read_limited
from validator.util.errors import UsageError
from validator.util.redact import redact

MAX_BYTES = 2 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CURLY_QUOTED = re.compile("[\u201c\u201d\u201e\u2018\u2019](.*)[\u201c\u201d\u2018\u2019]")
_NULLS = ("~", "null", "Null", "NULL")
_ODD_SPACES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | list[tuple[Node, Node]]"
    kind: str
    where: str

    def error(self, message: str) -> UsageError:
        return UsageError(redact(f"{self.where}: {message}"))

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            hint = "; quote it if it starts with a brace" if self.kind == "mapping" else ""
            raise self.error(f"{what} must be a single value, not a {self.kind}{hint}")
        if not self.value:
            raise self.error(f"{what} is empty; give it a value or remove it")
        return self.value

    def flag(self, what: str) -> bool:
        word = self.text(what).lower()
        if word not in ("true", "yes", "on", "false", "no", "off"):
            raise self.error(f"{what} must be true or false")
        return word in ("true", "yes", "on")

    def seconds(self, what: str) -> float:
        text = self.text(what).removesuffix("s").strip()
        if not re.fullmatch(r"\d{1,7}(\.\d+)?", text) or not float(text):
            raise self.error(f"{what} must be a number of seconds above 0")
        return float(text)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turns a BadValue from the block into a UsageError that names this node's line."""
        try:
            yield
        except BadValue as error:
            raise self.error(str(error)) from None

    def items(self) -> "list[Node]":
        """Returns a list's entries. A single value stands for a list of one."""
        if self.kind == "list":
            return [item for item in self.value if isinstance(item, Node)]
        return [self] if self.value != "" else []

    def pairs(self, what: str) -> "list[tuple[Node, Node]]":
        if self.kind != "mapping":
            raise self.error(f"{what} must be `key: value` pairs, not a {self.kind}")
        return [pair for pair in self.value if isinstance(pair, tuple)]

    def fields(self, what: str, known: Collection[str], spell: Callable[[str], str]) -> "dict[str, Node]":
        """Returns a mapping's values under the proper spellings of their keys.

        A key that is unknown, or given twice, is an error.
        """
        found: dict[str, Node] = {}
        for key, value in self.pairs(what):
            name = spell(key.text("a key"))
            if name not in known:
                raise key.error(f"unknown key {key.value!r} in {what}; {suggest(name, known)}")
            if name in found:
                raise key.error(f"{name!r} is given twice in {what}; merge it with {found[name].where}")
            found[name] = Node(value.value, value.kind, key.where)
        return found


def suggest(word: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of: {', '.join(known) or 'none'}"


def load(path: Path) -> Node:
    return parse(_decode(read_limited(path, "matrix file", MAX_BYTES), str(path)), str(path))


def _decode(data: bytes, name: str) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: this is neither UTF-8 nor UTF-16; save the file as UTF-8") from None


def parse(text: str, name: str, foreign: bool = False) -> Node:
    """Parses YAML text into a tree of nodes.

    A `foreign` file belongs to another tool, so `[1,2]` in it is two numbers and no cause for doubt.
    """
    text = text.translate(_ODD_SPACES)
    try:
        _check_depth(text, name)
        documents = [d for d in yaml.compose_all(text, _LOADER) if d.value != ""]
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, name) from None
    if not documents:
        raise UsageError(f"{name}:1: the file is empty" + ("" if foreign else "; give it `cuda:` and `torch:` values"))
    if len(documents) > 1:
        raise UsageError(f"{name}:{documents[1].start_mark.line + 1}: a second YAML document; remove the `---`")
    return _Builder(name, foreign).build(documents[0], 0)


def _check_depth(text: str, name: str) -> None:
    """Raises UsageError if the text is nested too deeply.

    It must be called before the document is composed, because composing recurses.
    """
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise UsageError(
                f"{name}:{getattr(event.start_mark, 'line', 0) + 1}: nested more than {MAX_DEPTH} levels deep"
            )


def _syntax_error(error: yaml.YAMLError, text: str, name: str) -> UsageError:
    mark, lines = getattr(error, "problem_mark", None), text.splitlines() or [""]
    number = min(mark.line if mark else text.count("\n", 0, getattr(error, "position", 0)), len(lines) - 1)
    line = lines[number]
    problem = str(getattr(error, "problem", None) or getattr(error, "reason", ""))
    if "nesting" in problem:  # The scanner reads ahead, and can meet a limit of its own first.
        fix = f"nothing may be nested more than {MAX_DEPTH} levels deep"
    elif "\t" in line:
        fix = "YAML allows no tabs here; use spaces"
    elif line.lstrip().startswith("```"):
        fix = "remove the Markdown fences around the text"
    elif re.search(r"[\[,:-]\s*[>!]=?\s*\d", line):
        fix = 'put the range in quotes, as in ">=2.8"'
    elif re.search("[\u201c\u201d\u2018\u2019]", line):
        fix = "use straight quotes"
    else:
        fix = "check the brackets, quotes and indentation on this line and the one before"
    return UsageError(redact(f"{name}:{number + 1}: not valid YAML ({problem}); {fix}"))


def _is_bare_number(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and bool(re.fullmatch(r"\d\d?", node.value))


class _Builder:
    def __init__(self, name: str, foreign: bool) -> None:
        self._name, self._foreign, self._count = name, foreign, 0

    def build(self, node: Any, depth: int) -> Node:
        where = f"{self._name}:{node.start_mark.line + 1}"
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise UsageError(
                f"{where}: more than {MAX_VALUES:,} values or {MAX_DEPTH} levels, aliases included; split it"
            )
        if node.tag.startswith("!"):
            raise UsageError(f"{where}: YAML reads a leading `!` as a tag; put the value in quotes")
        if isinstance(node, yaml.ScalarNode):
            if not node.style and node.value in _NULLS:
                return Node("", "single value", where)
            quoted = _CURLY_QUOTED.fullmatch(node.value) if not node.style else None
            return Node((quoted[1] if quoted else node.value).strip(), "single value", where)
        if isinstance(node, yaml.SequenceNode):
            self._refuse_decimal_commas(node.value, where)
            return Node([self.build(item, depth + 1) for item in node.value], "list", where)
        self._refuse_decimal_commas([part for pair in node.value for part in pair], where)
        pairs = [(self.build(key, depth + 1), self.build(value, depth + 1)) for key, value in node.value]
        own = [pair for pair in pairs if pair[0].value != "<<"]
        taken = {spellings.key(str(key.value)) for key, _ in own} if len(own) < len(pairs) else set()
        for parent in (parent for key, value in pairs if key.value == "<<" for parent in value.items()):
            inherited = [pair for pair in parent.pairs("`<<`") if spellings.key(pair[0].text("a key")) not in taken]
            taken.update(spellings.key(key.text("a key")) for key, _ in inherited)
            own += inherited
        return Node(own, "mapping", where)

    def _refuse_decimal_commas(self, items: list[Any], where: str) -> None:
        """Raises UsageError for what looks like a version with a comma in place of its dot.

        YAML reads `[9,10]` as two numbers, and `{cuda: 12,8}` as a value and a key.
        """
        if self._foreign:
            return
        for left, right in itertools.pairwise(items):
            touching = left.end_mark.index + 1 == right.start_mark.index
            if touching and all(_is_bare_number(item) for item in (left, right)):
                a, b = left.value, right.value
                raise UsageError(f"{where}: {a},{b} is ambiguous; write {a}.{b} for one version or `{a}, {b}` for two")
