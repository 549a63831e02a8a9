"""The other ways to build a Dockerfile than by its defaults, among which the one for a GPU is looked for."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator.projects import dependencies, files, shell
from validator.projects.dockerfiles import Dockerfile
from validator.projects.shell import UNKNOWN

_SWITCHED_ON = {"false": "true", "False": "True", "0": "1", "no": "yes", "off": "on", "OFF": "ON"}
_HCL_BLOCK = re.compile(r'(?ms)^(variable|target)\s+"?([\w-]+)"?\s*\{(.*?)(?=^(?:variable|target|group|function)\s|\Z)')
_HCL_VALUE = re.compile(r'(?m)(?:^[^#/\n]*?\b|,\s*)(\w+)"?\s*=\s*("[^"\n]*"|\w+$)')
"""A key and its value, at the start of a line or after a comma, as twice in `args = { A = "1", B = "2" }`."""


@dataclass(frozen=True)
class Variant:
    path: Path
    arguments: Mapping[str, str]
    target: str | None
    origin: str
    """What speaks for it, as the end of a sentence."""


def declared_in(path: Path) -> list[Variant]:
    """Returns the builds of a compose file or a bake file, with each variable at its default."""
    found = []
    with dependencies.well_formed(path):
        for name, build in _builds(path):
            given = build.get("args") or {}
            pairs = given.items() if isinstance(given, dict) else (text.partition("=")[::2] for text in given)
            arguments = {key: value for key, text in pairs if (value := _expanded(text)) and UNKNOWN not in value}
            file = path.parent / _expanded(build.get("context", ".")) / _expanded(build.get("dockerfile", "Dockerfile"))
            origin = f"as {name} in {files.shown(path)} does"
            found.append(Variant(file.resolve(), arguments, _expanded(build.get("target", "")) or None, origin))
    return found


def _expanded(text: str, variables: Mapping[str, str] | None = None) -> str:
    return shell.expand(text, variables or {})


def _builds(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if path.suffix == ".hcl":
        yield from _of_hcl(files.text_of(path)).items()
        return
    data = files.plain(files.yaml_of(path))  # JSON is YAML too.
    yield from (data.get("target") or {}).items()
    for name, service in (data.get("services") or {}).items():
        if service and (build := service.get("build")):
            yield name, build if isinstance(build, dict) else {"context": build}


def _of_hcl(text: str) -> dict[str, dict[str, Any]]:
    """Returns a bake file's targets. Only plain values, variables and `inherits` are understood."""
    variables: dict[str, str] = {}
    targets: dict[str, dict[str, str]] = {}
    for kind, name, body in sorted(_HCL_BLOCK.findall(text), key=lambda block: block[0] == "target"):
        written = dict(_HCL_VALUE.findall(body))
        values = {key: variables.get(value) or _expanded(value, variables) for key, value in written.items()}
        if kind == "variable":
            variables[name] = values.get("default", UNKNOWN)
            continue
        parents = re.findall(r'"([\w-]+)"', "".join(re.findall(r"inherits\s*=\s*\[(.*?)\]", body, re.DOTALL)))
        targets[name] = {key: value for parent in parents for key, value in targets.get(parent, {}).items()} | values
    return {name: {**values, "args": values} for name, values in targets.items()}


def guessed(file: Dockerfile) -> Iterator[Variant]:
    """Yields the builds that the file's own names suggest: another final stage, or an argument that turns GPUs on."""
    origin = "since the default is not for NVIDIA's GPUs"
    ends = [s.name for s in reversed(file.stages) if s.name and not any(s is other.parent for other in file.stages)]
    for_gpus = [name for name in ends if re.search(r"gpu|cuda|nvidia", name)]
    unused = [name for name in ends if name not in (*for_gpus, *(stage.name for stage in file.used))]
    yield from (Variant(file.path, {}, name, origin) for name in (*for_gpus, *unused))
    builds = sorted(set(re.findall(r"\bcu\d{3}\b", file.text)), reverse=True)
    for name, value in {argument.name: argument.value for argument in file.arguments}.items():
        if "cpu" in value:
            for word in ("gpu", "cuda", "nvidia", *builds[:4]):
                yield Variant(file.path, {name: value.replace("cpu", word)}, None, origin)
        elif re.search(r"(?i)cuda|gpu|nvidia", name) and value in _SWITCHED_ON:
            yield Variant(file.path, {name: _SWITCHED_ON[value]}, None, origin)
