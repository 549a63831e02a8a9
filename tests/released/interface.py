"""Describes the commands and the Python API. On a release, it prints the interface.json that later code must keep."""

import dataclasses
import inspect
import json
from enum import EnumMeta
from typing import get_args, get_type_hints

import typer
from pydantic import BaseModel

from validator import api
from validator.cli import app

RETURNED = {
    "validator.matrix.model": "Cell Cluster Expectation Extras Include Matrix OwnCheck Package Site Target",
    "validator.reports.model": (
        "CellResult CheckResult Finding Gpu Host Loaded Pin Prediction Report Resolved TargetHost"
    ),
    "validator.reports.diff": "Change Diff compare",
    "validator.reports.thresholds": "Thresholds",
    "validator.reports.recommend": "NothingWorks Unmeasured best",
    "validator.reports.outcome": "exit_code measured_exit_code",
    "validator.errors": "Exit HostError UsageError ValidatorError",
}
"""What `validator.api` exports, returns or raises, under the module that defined it in the release."""


def choices(annotation):
    if isinstance(annotation, EnumMeta):
        return [member.value for member in annotation]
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


def describe(thing):
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing), "members": []}
    ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("validator")]
    members = {name for kind in ours for name in vars(kind) if not name.startswith(("_", "model_"))}
    members |= set(thing.model_fields) if issubclass(thing, BaseModel) else set()
    return {"parameters": parameters(thing) if dataclasses.is_dataclass(thing) else [], "members": sorted(members)}


def python_names():
    names = {f"validator.api.{name}": getattr(api, name) for name in api.__all__}
    for module, defined in RETURNED.items():
        names |= {f"{module}.{name}": getattr(__import__(module, fromlist=[name]), name) for name in defined.split()}
    return {name: describe(thing) for name, thing in names.items()}


if __name__ == "__main__":
    parts = {"commands": commands(), "python": python_names()}
    rows = {
        part: ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in of.items()) for part, of in parts.items()
    }
    print("{\n" + ",\n".join(f' "{part}": {{\n{text}\n }}' for part, text in rows.items()) + "\n}")
