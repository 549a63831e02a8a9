"""From a document's tree to a Matrix."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.diagnosis.causes import CAUSES
from validator.matrix import document, settings, spellings
from validator.matrix.document import Node
from validator.matrix.model import AXES, Expectation, Include, Matrix, Row, Site
from validator.probe.checks import features
from validator.probe.registry import SUITES

_MATRIX_KEYS = (*AXES, "include", "exclude")
_TOP_KEYS = ("matrix", *_MATRIX_KEYS, "expect", "require", "suite", "timeout", "settings", *settings.KEYS)
_EXPECTABLE = ("fail", "limited", "skip", "pass")


def read(path: Path) -> Matrix:
    return from_tree(document.load(path), str(path), path.parent)


def from_tree(root: Node, source: str, folder: Path) -> Matrix:
    top = root.fields("the file", _TOP_KEYS, spellings.key)
    _lift(top, "matrix", (*_MATRIX_KEYS, "expect"))
    _lift(top, "settings", settings.KEYS)

    def entries(key: str) -> list[Node]:
        return top[key].items() if key in top else []

    return Matrix(
        source=source,
        axes={axis: _axis(axis, top[axis]) for axis in AXES if axis in top},
        include=tuple(Include(_row(node, "an include row", selector=False), node.where) for node in entries("include")),
        exclude=tuple(_row(node, "an exclude row", selector=True) for node in entries("exclude")),
        expect=tuple(_expectation(node) for node in entries("expect")),
        require=tuple(_choice(node, "feature", features()) for node in entries("require")),
        suite=_choice(top["suite"], "suite", SUITES) if "suite" in top else None,
        timeout=_seconds(top["timeout"], "timeout") if "timeout" in top else None,
        site=Site(**{key: _setting(key, top[key], folder) for key in settings.KEYS if key in top}),
    )


@contextmanager
def _located(node: Node) -> Iterator[None]:
    try:
        yield
    except spellings.BadValue as error:
        raise node.error(str(error)) from None


def _lift(top: dict[str, Node], section: str, keys: Collection[str]) -> None:
    """A section's keys may also stand at the top level, but not in both places."""
    if section not in top:
        return
    for key, node in top.pop(section).fields(f"`{section}`", keys, spellings.key).items():
        if key in top:
            raise node.error(f"{key!r} is given twice; merge it with {top[key].where}")
        top[key] = node


def _value(axis: str, node: Node, selector: bool = False) -> str:
    with _located(node):
        return spellings.value(axis, node.text(axis), selector=selector)


def _axis(axis: str, node: Node) -> tuple[str, ...]:
    if not node.items():
        raise node.error(f"{axis} has no values, which leaves no cells; give it one or remove it")
    return tuple(dict.fromkeys(_value(axis, item) for item in node.items()))


def _values(fields: dict[str, Node], selector: bool) -> Row:
    row = {axis: _value(axis, node, selector) for axis, node in fields.items() if axis in AXES}
    for axis, value in row.items():
        if spellings.is_range(value):
            raise fields[axis].error(f"a range can stand on the {axis} axis only; write a version or a prefix here")
    return row


def _row(node: Node, what: str, selector: bool) -> Row:
    row = _values(node.fields(what, AXES, spellings.key), selector)
    if not row:
        raise node.error(f"{what} is empty; name at least one axis")
    if "image" in row and len(row) > 1:
        raise node.error("an existing image is tested as it is; remove the other keys from its row")
    return row


def _expectation(node: Node) -> Expectation:
    fields = node.fields("an expect row", (*AXES, "verdict", "cause", "reason"), spellings.key)
    selector = _values(fields, selector=True)
    if not selector:
        raise node.error("an expect row must say which cells it is about; name at least one axis")
    return Expectation(
        selector,
        verdict=_choice(fields["verdict"], "verdict to expect", _EXPECTABLE) if "verdict" in fields else "fail",
        cause=_choice(fields["cause"], "cause", CAUSES) if "cause" in fields else None,
        reason=fields["reason"].text("reason") if "reason" in fields else None,
    )


def _choice(node: Node, what: str, known: Collection[str]) -> str:
    word = node.text(what).lower()
    if word not in known:
        raise node.error(f"unknown {what} {word!r}; {document.suggest(word, known)}")
    return word


def _seconds(node: Node, what: str) -> float:
    text = node.text(what).removesuffix("s").strip()
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise node.error(f"{what} must be a number of seconds above 0")
    return float(text)


def _setting(key: str, node: Node, folder: Path) -> str:
    with _located(node):
        return settings.value(key, node.text(key), folder)
