"""The JSON Schema of a matrix file, for editors. It knows each key's main spelling; the reader knows the others too."""

from dataclasses import fields
from typing import Any

from validator.matrix import settings
from validator.matrix.model import AXES, LARGEST_SEED, MOST_CASES, Cluster, Slurm
from validator.probe.checks import features
from validator.probe.registry import SUITES

Schema = dict[str, Any]

# An editor reads 12.8 as a number, though validator reads every scalar as text.
_TEXT: Schema = {"type": ["string", "number"], "minLength": 1}
_FLAG: Schema = {"enum": [True, False, "true", "false", "yes", "no", "on", "off"]}
_WHOLE_NUMBER: Schema = {"type": ["integer", "string"], "minimum": 0, "pattern": r"^\d+$"}
_SECONDS: Schema = {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": r"^\d*\.?\d+ ?s?$"}

_ABOUT = {
    "matrix": "The axes, whose product gives the cells. They may also stand at the top level.",
    "cuda": "The base image's CUDA toolkit, which also picks torch's build: 12.8, 12.8.1 or cu128.",
    "cudnn": "The cuDNN that torch loads: bundled, latest, image, or a version such as 9.24.",
    "torch": "A release, a prefix, latest, nightly, a build such as 2.8.0+cu126, a wheel's path or an index's URL.",
    "versions": "Packages as axes, each with its releases: a prefix, latest or a range.",
    "python": "A Python version, such as 3.12.",
    "os": "The system in the base image's tag, such as ubuntu24.04.",
    "flavor": "The base image's flavor: base, runtime or devel.",
    "image": "An existing image, tested as it is.",
    "dockerfile": "Your own Dockerfile, which is built once for each combination of the axes.",
    "include": "Cells to add or extend, as in GitHub Actions.",
    "exclude": "Cells to leave out.",
    "expect": "Known results, which do not fail the run.",
    "require": "Features whose lack fails a cell.",
    "ignore": "Distributions and paths, as globs, whose faults are noted and do not lower a verdict.",
    "suite": "Which checks run.",
    "sweep": "How many random cuDNN cases are held against float64, the same in every cell.",
    "seed": "Picks the cases of the sweep.",
    "speed": "Whether production-size workloads are timed.",
    "timeout": "The deadline for each check, in seconds.",
    "targets": "The kinds of host that the chosen cell must work on.",
    "kubernetes": "Where and how the kubernetes backend runs its Jobs.",
    "slurm": "Where and how --slurm runs its jobs.",
    "overrides": "Packages, variables and checks for the cells that match some axes.",
    "packages": "Requirements, dependency files, extra indexes, wheels or local projects to install in the cell.",
    "system_packages": "Packages to install in the cell's image.",
    "env": "Variables for builds and checks.",
    "checks": "Your own checks.",
    "settings": "Mirrors, proxies and certificates. They may also stand at the top level.",
}


def _several(item: Schema, least: int = 0) -> Schema:
    """Returns the schema of a list of such items.

    A single value stands for a list of one. Null stands for an empty list, unless `least` asks for items.
    """
    forms = [item, {"type": "array", "items": item, "minItems": least}]
    return {"anyOf": forms if least else [*forms, {"type": "null"}]}


def _mapping(properties: dict[str, Schema], **rules: Any) -> Schema:
    described = {key: {"description": _ABOUT[key], **of} if key in _ABOUT else of for key, of in properties.items()}
    return {"type": "object", "properties": described, "additionalProperties": False, **rules}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _definitions(extras: dict[str, Schema]) -> dict[str, Schema]:
    kinds = ("run", "script", "pytest")
    selector = {**dict.fromkeys(AXES, _TEXT), "versions": {"type": "object", "additionalProperties": _TEXT}}
    names_an_axis = [{"required": [axis]} for axis in selector]
    expectation = {"verdict": {"enum": ["fail", "limited", "skip", "pass"]}, "cause": _TEXT, "reason": _TEXT}
    expectation["check"] = _several(_TEXT)
    check = dict.fromkeys(("name", *kinds, "feature"), _TEXT)
    check |= {"files": _several(_TEXT), "timeout": _SECONDS, "network": _FLAG, "optional": _FLAG}
    by_type = {"bool": _FLAG, "tuple": _several(_TEXT)}
    return {
        "row": _mapping(selector, minProperties=1),
        "expectation": _mapping(selector | expectation, anyOf=names_an_axis),
        "override": _mapping(selector | extras, anyOf=names_an_axis, minProperties=2),
        "check": _mapping(check, required=["name"], oneOf=[{"required": [kind]} for kind in kinds]),
        "target": _mapping(dict.fromkeys(("name", "driver", "gpu", "arch"), _TEXT), required=["driver", "gpu"]),
        "cluster": _mapping({f.name: by_type.get(type(f.default).__name__, _TEXT) for f in fields(Cluster)}),
        "slurm": _mapping({f.name: by_type.get(type(f.default).__name__, _TEXT) for f in fields(Slurm)}),
    }


def schema() -> Schema:
    matrix = dict.fromkeys(AXES, _several(_TEXT, least=1))
    matrix["versions"] = {"type": ["object", "null"], "additionalProperties": _several(_TEXT, least=1)}
    matrix |= {"include": _several(_ref("row")), "exclude": _several(_ref("row"))}
    matrix["expect"] = _several(_ref("expectation"))
    by_name = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
    build = {**dict.fromkeys(("path", "context", "target"), _TEXT), "args": by_name, "secrets": by_name}
    matrix["dockerfile"] = {"anyOf": [_TEXT, _mapping(build)]}
    site: dict[str, Schema] = {key: {"type": "string", "minLength": 1} for key in settings.KEYS}
    extras: dict[str, Schema] = {
        "packages": _several(_TEXT),
        "system_packages": _several(_TEXT),
        "env": {"type": ["object", "null"], "additionalProperties": {"type": ["string", "number", "boolean", "null"]}},
        "checks": _several(_ref("check")),
    }
    top = {
        "matrix": _mapping(matrix),
        **matrix,
        "require": _several({"type": "string", "examples": list(features())}),
        "ignore": _several(_TEXT),
        "suite": {"enum": list(SUITES)},
        "sweep": {**_WHOLE_NUMBER, "maximum": MOST_CASES},
        "seed": {**_WHOLE_NUMBER, "maximum": LARGEST_SEED},
        "speed": _FLAG,
        "timeout": _SECONDS,
        **extras,
        "overrides": _several(_ref("override")),
        "targets": _several(_ref("target")),
        "kubernetes": _ref("cluster"),
        "slurm": _ref("slurm"),
        "settings": _mapping(site),
        **site,
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "validator matrix",
        **_mapping(top),
        "$defs": _definitions(extras),
    }
