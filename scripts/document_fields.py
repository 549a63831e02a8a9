"""Rewrites the last section of docs/reports.md, from the model of a report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from validator.model import CellResult, Report

PAGE = Path(__file__).parents[1] / "docs/reports.md"
START = "<!-- `make docs` writes the rest of this page from the code. -->"


def page() -> str:
    written = PAGE.read_text("utf-8").partition(START)[0]
    paths = paths_of(CellResult, "cells[]", {Report: ""})  # Most readers look for a cell's fields, so those come first.
    lines = [START, ""]
    for model in paths_of(Report, "", paths):
        lines += [f"### `{paths[model]}`" if paths[model] else "### The report", ""]
        if model.__doc__ and model is not Report:
            lines += [model.__doc__.partition("\n")[0], ""]
        plain, rows = [], []
        for name, field in fields(model):
            words = [field.description, choices(field.annotation)]
            inner = next(filter(is_model, parts(field.annotation)), None)
            if inner and paths[inner] != f"{paths[model]}.{name}".lstrip("."):
                words.append(f"It is like `{paths[inner]}`.")
            if any(words):
                rows.append(f"| `{name}` | {' '.join(filter(None, words))} |")
            else:
                plain.append(f"`{name}`")
        if rows:
            lines += ["| Field | Meaning |", "|---|---|", *rows, ""]
        if plain:
            lines += [f"{'It also has' if rows else 'It has'} {', '.join(plain)}.", ""]
    return written + "\n".join(lines)


def paths_of(model: type[BaseModel], path: str, paths: dict[type[BaseModel], str]) -> dict[type[BaseModel], str]:
    """Adds to `paths` where the model and each one below it first stands in a report, and returns them."""
    paths[model] = path
    for name, field in fields(model):
        for inner in filter(is_model, parts(field.annotation)):
            if inner not in paths:
                paths_of(inner, f"{path}.{name}".lstrip("."), paths)
    return paths


def fields(model: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        is_list = list in map(get_origin, parts(field.annotation)) and get_origin(field.annotation) is not dict
        yield (field.alias or name) + ("[]" if is_list else ""), field


def parts(annotation: Any) -> Iterator[Any]:
    """Yields the annotation and all that it is made of."""
    yield annotation
    for inner in get_args(annotation):
        yield from parts(inner)


def is_model(part: Any) -> bool:
    return not get_origin(part) and isinstance(part, type) and issubclass(part, BaseModel)


def choices(annotation: Any) -> str:
    values = [f"`{value}`" for part in parts(annotation) if get_origin(part) is Literal for value in get_args(part)]
    return f"Values: {', '.join(values)}." if values else ""


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
