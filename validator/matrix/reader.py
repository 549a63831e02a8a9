"""Reads a document's tree into a Matrix, with its targets and its settings for Kubernetes and Slurm."""

import re
from collections.abc import Collection
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from validator.causes import CAUSES
from validator.matrix import dockerfile, document, extras, settings, spellings
from validator.matrix.document import Node
from validator.matrix.model import (
    AXES,
    LARGEST_SEED,
    MOST_CASES,
    Cluster,
    Expectation,
    Extras,
    Include,
    Matrix,
    Row,
    Site,
    Slurm,
    Target,
)
from validator.probe.checks import CHECKS, features
from validator.probe.registry import SUITES


def target(node: Node) -> Target:
    given = node.fields("a target", ("name", "driver", "gpu", "arch"), spellings.key)
    if "driver" not in given or "gpu" not in given:
        raise node.error("a target needs a driver and a gpu, as in {driver: 535.104.05, gpu: A100}")
    with given["driver"].located():
        driver = spellings.driver(given["driver"].text("driver"))
    with given.get("arch", node).located():
        arch = spellings.arch(given["arch"].text("arch")) if "arch" in given else None
    gpu = given["gpu"].text("gpu")
    name = given["name"].text("name") if "name" in given else f"{gpu} on {driver}"
    return Target(name, driver, gpu, arch)


def cluster(node: Node) -> Cluster:
    return Cluster(**_settings(node, "`kubernetes`", Cluster))


def slurm(node: Node) -> Slurm:
    return Slurm(**_settings(node, "`slurm`", Slurm))


def _settings(node: Node, section: str, kind: type[Cluster | Slurm]) -> dict[str, Any]:
    """Reads a section into the arguments for `kind`.

    A setting is a switch, a list or a text, as its default is.
    """
    defaults = {field.name: field.default for field in fields(kind)}

    def read(key: str, value: Node) -> object:
        if isinstance(defaults[key], tuple):
            return tuple(item.text(key) for item in value.items())
        return value.flag(key) if isinstance(defaults[key], bool) else value.text(key)

    return {key: read(key, value) for key, value in node.fields(section, list(defaults), spellings.key).items()}


_MATRIX_KEYS = (*AXES, "versions", "include", "exclude")
_RUN_KEYS = (
    "dockerfile",
    "expect",
    "require",
    "ignore",
    "suite",
    "sweep",
    "seed",
    "speed",
    "timeout",
    "targets",
    "kubernetes",
    "slurm",
    "overrides",
    *extras.KEYS,
)
KEYS = ("matrix", *_MATRIX_KEYS, *_RUN_KEYS, "settings", *settings.KEYS)
_EXPECTABLE = ("fail", "limited", "skip", "pass")


def read(path: Path) -> Matrix:
    return from_tree(document.load(path), str(path), path.parent)


def from_tree(root: Node, source: str, folder: Path) -> Matrix:
    top = root.fields("the file", KEYS, spellings.key)
    _lift(top, "matrix", (*_MATRIX_KEYS, "expect", "dockerfile"))
    _lift(top, "settings", settings.KEYS)

    def entries(key: str) -> list[Node]:
        return top[key].items() if key in top else []

    rows = _Rows()
    axes = {axis: _axis(axis, top[axis]) for axis in AXES if axis in top}
    axes |= {axis: _axis(axis, node) for axis, node in rows.declare(top.get("versions")).items()}
    matrix = Matrix(
        source=source,
        folder=str(folder.absolute()),
        axes=axes,
        include=tuple(Include(rows.included(node), node.where) for node in entries("include")),
        exclude=tuple(rows.excluded(node) for node in entries("exclude")),
        axis_extras={axis: brackets for axis, brackets in rows.packages.items() if brackets},
        ignore=tuple(node.text("a package or a path to ignore") for node in entries("ignore")),
        suite=_choice(top["suite"], "suite", SUITES) if "suite" in top else None,
        sweep=_whole_number(top["sweep"], "sweep", MOST_CASES) if "sweep" in top else 0,
        seed=_whole_number(top["seed"], "seed", LARGEST_SEED) if "seed" in top else 0,
        speed=top["speed"].flag("speed") if "speed" in top else False,
        timeout=top["timeout"].seconds("timeout") if "timeout" in top else None,
        site=Site(**{key: _setting(key, top[key], folder) for key in settings.KEYS if key in top}),
        extras=(extras.read(top, {}, folder), *(_override(node, rows, folder) for node in entries("overrides"))),
        targets=tuple(target(node) for node in entries("targets")),
        cluster=cluster(top["kubernetes"]) if entries("kubernetes") else Cluster(),
        slurm=slurm(top["slurm"]) if entries("slurm") else Slurm(),
        dockerfile=dockerfile.read(top["dockerfile"], folder) if "dockerfile" in top else None,
    )
    if matrix.dockerfile and (rows.packages or any(added.packages or added.system_packages for added in matrix.extras)):
        raise top["dockerfile"].error(
            "a Dockerfile decides what is in its image, so packages, versions and system_packages would have no "
            "effect; remove them, or remove `dockerfile`"
        )
    own = [check.name for added in matrix.extras for check in added.checks]
    matrix = replace(matrix, expect=tuple(_expectation(node, rows, own) for node in entries("expect")))
    known = [*features(), *matrix.own_features]
    return replace(matrix, require=tuple(_choice(node, "feature", known) for node in entries("require")))


def _lift(top: dict[str, Node], section: str, keys: Collection[str]) -> None:
    """Moves a section's keys up into `top`.

    They may also be written at the top level, but not in both places.
    """
    given = top.pop(section, None)
    if not given or not given.items():
        return
    for key, node in given.fields(f"`{section}`", keys, spellings.key).items():
        if key in top:
            raise node.error(f"{key!r} is given twice; merge it with {top[key].where}")
        top[key] = node


def _value(axis: str, node: Node, selector: bool = False) -> str:
    with node.located():
        return spellings.value(axis, node.text(axis), selector=selector)


def _axis(axis: str, node: Node) -> tuple[str, ...]:
    if not node.items():
        raise node.error(f"{axis} has no values, which leaves no cells; give it one or remove it")
    return tuple(dict.fromkeys(_value(axis, item) for item in node.items()))


class _Rows:
    """Reads the rows that name cells, and keeps track of the packages that are axes."""

    def __init__(self) -> None:
        self.packages: dict[str, str] = {}
        """The extras of each."""

    def declare(self, versions: Node | None) -> dict[str, Node]:
        """Makes an axis of each package in a `versions` mapping, and returns their values by axis."""
        found: dict[str, Node] = {}
        for key, value in versions.pairs("`versions`") if versions and versions.items() else []:
            with key.located():
                axis, brackets = spellings.package(key.text("a package"))
            known = self.packages.setdefault(axis, brackets)
            if axis in found or brackets not in ("", known):
                raise key.error(f"{axis} is given twice, or with other extras than before")
            found[axis] = value
        return found

    def read(
        self, node: Node, what: str, others: Collection[str] = (), selector: bool = True
    ) -> tuple[Row, dict[str, Node]]:
        """Returns a row's values by axis, and its fields among `others`.

        A package stands in it by its name, or under `versions`. Only there can an include row bring a new one.
        """
        spell = partial(spellings.axis, packages=self.packages)
        fields = node.fields(what, (*AXES, "versions", *self.packages, *others), spell)
        if versions := fields.pop("versions", None):
            fields |= versions.fields("`versions`", self.packages, spell) if selector else self.declare(versions)
        row = {axis: _value(axis, value, selector) for axis, value in fields.items() if axis not in others}
        for axis, value in row.items():
            if spellings.is_range(value):
                raise fields[axis].error(f"a range can stand on the {axis} axis only; write a version or a prefix here")
        return row, {key: value for key, value in fields.items() if key in others}

    def included(self, node: Node) -> Row:
        return self._whole(node, "an include row", selector=False)

    def excluded(self, node: Node) -> Row:
        return self._whole(node, "an exclude row", selector=True)

    def _whole(self, node: Node, what: str, selector: bool) -> Row:
        row, _ = self.read(node, what, selector=selector)
        if not row:
            raise node.error(f"{what} is empty; name at least one axis")
        if "image" in row and len(row) > 1:
            raise node.error("an existing image is tested as it is; remove the other keys from its row")
        return row


def _expectation(node: Node, rows: _Rows, own: Collection[str]) -> Expectation:
    selector, fields = rows.read(node, "an expect row", ("verdict", "cause", "check", "reason"))
    if not selector:
        raise node.error("an expect row must say which cells it is about; name at least one axis")
    verdict = _choice(fields["verdict"], "verdict to expect", _EXPECTABLE) if "verdict" in fields else "fail"
    cause = _choice(fields["cause"], "cause", CAUSES) if "cause" in fields else None
    reason = fields["reason"].text("reason") if "reason" in fields else None
    checks = [_check_name(item, own) for item in fields["check"].items()] if "check" in fields else []
    return Expectation(selector, verdict=verdict, cause=cause, reason=reason, check=", ".join(checks) or None)


def _check_name(node: Node, own: Collection[str]) -> str:
    name, known = " ".join(node.text("check").split()), [*own, *CHECKS, "identity"]
    if name not in known and not name.startswith(("import ", "package ")):  # Those depend on what is installed.
        raise node.error(f"there is no check named {name!r}; {document.suggest(name, known)}")
    return name


def _override(node: Node, rows: _Rows, folder: Path) -> Extras:
    selector, fields = rows.read(node, "an override", extras.KEYS)
    if not (selector and fields):
        raise node.error(f"an override needs an axis to pick its cells, and one of {', '.join(extras.KEYS)}")
    return extras.read(fields, selector, folder)


def _whole_number(node: Node, what: str, most: int) -> int:
    text = node.text(what)
    if not re.fullmatch("[0-9]{1,10}", text) or int(text) > most:
        raise node.error(f"{what} must be a whole number from 0 to {most}, and not {text!r}")
    return int(text)


def _choice(node: Node, what: str, known: Collection[str]) -> str:
    word = node.text(what).lower()
    if word not in known:
        raise node.error(f"unknown {what} {word!r}; {document.suggest(word, known)}")
    return word


def _setting(key: str, node: Node, folder: Path) -> str:
    with node.located():
        return settings.value(key, node.text(key), folder)
