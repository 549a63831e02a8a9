"""Describes the commands and the Python API. On a release, it prints the interface.json that later code must keep."""

import dataclasses
import inspect
import json
from typing import Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel

from validator import api
from validator.cli import app

SHOWN = {"Recommendation": ["cell", "reason", "runners_up", "to_data"]}
"""The members that the manual shows, of classes that are not a part of a report."""


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def commands():
    def described(command, parameter):
        return {
            "is_switch": bool(getattr(parameter, "is_flag", False)),
            "repeats": parameter.multiple or parameter.nargs == -1,
            "required": parameter.required,
            "choices": choices(get_type_hints(inspect.unwrap(command.callback))[parameter.name]),
        }

    def names(command):
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = {flag: p for p in command.params if p not in arguments for flag in p.opts}
        return {f"argument {number}": p for number, p in enumerate(arguments, 1)} | options

    found = typer.main.get_command(app).commands
    return {
        name: {flag: described(command, p) for flag, p in names(command).items()} for name, command in found.items()
    }


def parameters(function):
    def default(parameter):
        return "required" if parameter.default is parameter.empty else repr(parameter.default)

    return [[p.name, p.kind.name, default(p)] for p in inspect.signature(function).parameters.values()]


def describe(name, thing):
    if not inspect.isclass(thing) or name == "Thresholds":
        return {"parameters": parameters(thing), "members": []}
    if issubclass(thing, BaseModel):
        return {"parameters": [], "members": sorted(thing.model_fields)}
    present = {*dir(thing), *getattr(thing, "__dataclass_fields__", ())}
    return {"parameters": [], "members": [member for member in SHOWN.get(name, ()) if member in present]}


def python_names():
    return {name: describe(name, getattr(api, name)) for name in api.__all__}


def as_read(matrix_file):
    matrix = api.parse_matrix(matrix_file.read_text(), "/project")
    cells = api.cells(matrix, offline=True)
    return json.loads(json.dumps({"matrix": dataclasses.asdict(matrix), "cells": [cell.id for cell in cells]}))


if __name__ == "__main__":
    parts = {"commands": commands(), "python": python_names()}
    rows = {
        part: ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in of.items()) for part, of in parts.items()
    }
    print("{\n" + ",\n".join(f' "{part}": {{\n{text}\n }}' for part, text in rows.items()) + "\n}")
