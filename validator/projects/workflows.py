"""Reads the matrices of a GitHub workflow, and expands them by GitHub's rules with all their keys."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator.matrix import document
from validator.matrix.document import Node
from validator.matrix.expand import MAX_CELLS
from validator.projects import files
from validator.projects.words import UNKNOWN

Combination = dict[str, Any]
"""Values by key. A value is a text, or a list or a mapping of values."""
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_MOST_COMPARISONS = 5_000_000


@dataclass(frozen=True)
class Job:
    name: str
    fields: dict[str, Node]
    env: dict[str, Node]
    """The workflow's variables, and its own."""

    @property
    def matrix(self) -> Node | None:
        return entries(self.fields.get("strategy")).get("matrix") or self.fields.get("matrix")

    @property
    def computed(self) -> dict[str, Node]:
        """The parts of its matrix that only GitHub can fill in, such as `fromJSON(...)`."""
        parts = entries(self.matrix) if self.matrix and self.matrix.kind == "mapping" else {"matrix": self.matrix}
        return {
            key: node for key, node in parts.items() if node and isinstance(node.value, str) and "${{" in node.value
        }

    def combinations(self) -> list[Combination]:
        """Without the computed parts."""
        given = {key: node for key, node in entries(self.matrix).items() if key not in self.computed}
        axes = {key: [plain(item) for item in node.items()] for key, node in given.items()}
        include, exclude = ([r for r in axes.pop(key, ()) if isinstance(r, dict)] for key in ("include", "exclude"))
        count = math.prod(map(len, axes.values()))
        if self.matrix and (count > MAX_CELLS or count * len(include + exclude) > _MOST_COMPARISONS):
            raise self.matrix.error("this matrix has far more than the 256 jobs that GitHub allows")
        product = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()) if axes)
        kept = [found for found in product if not any(_covers(row, found) for row in exclude)]
        added = []
        for row in include:
            fitting = [found for found in kept if _covers({key: row[key] for key in row.keys() & axes}, found)]
            for found in fitting:
                found.update({key: value for key, value in row.items() if key not in axes})
            added += [] if fitting else [row]
        return kept + added


def _covers(wanted: Any, actual: Any) -> bool:
    """A mapping matches another that has more keys."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(key in actual and _covers(value, actual[key]) for key, value in wanted.items())
    return bool(wanted == actual)


def load(path: Path) -> Node:
    return document.parse(files.text_of(path), files.shown(path), foreign=True)


def jobs(root: Node) -> list[Job]:
    """From a whole workflow, or from a block of one: jobs by name, one job, its `strategy`, or its `matrix`."""
    top = entries(root)
    if "jobs" not in top and top.keys() & {"strategy", "matrix"}:
        return [Job("", top, {})]
    named = {name: entries(node) for name, node in entries(top.get("jobs", root)).items()}
    found = [Job(name, own, entries(top.get("env")) | entries(own.get("env"))) for name, own in named.items()]
    return found if "jobs" in top else [job for job in found if "strategy" in job.fields]


def entries(node: Node | None) -> dict[str, Node]:
    return {str(key.value): value for key, value in node.pairs("")} if node and node.kind == "mapping" else {}


def plain(node: Node) -> Any:
    if node.kind == "mapping":
        return {key: plain(value) for key, value in entries(node).items()}
    return [plain(item) for item in node.items()] if node.kind == "list" else node.value


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a value, with the way to it, as in `card.runner`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        yield from (leaf for inner in value for leaf in leaves(inner, path))
    else:
        yield path, value


def filled(text: str, job: Job, combination: Combination) -> str:
    """With `${{ matrix.KEY }}` and `${{ env.NAME }}` replaced."""
    values = {f"env.{name}": node.value for name, node in job.env.items() if isinstance(node.value, str)}
    for path, value in leaves(combination, "matrix"):
        values[path] = f"{values[path]} {value}" if path in values else value
    for _ in range(2):  # A variable may in turn hold a value of the matrix.
        text = _EXPRESSION.sub(lambda found: values.get(found[1], UNKNOWN), text)
    return text
