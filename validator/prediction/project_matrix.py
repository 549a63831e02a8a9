"""Writes the matrix for a project, with a comment on where each value was found."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from validator import redact
from validator.caching import fingerprint
from validator.matrix.model import Package, in_brackets
from validator.prediction.moves import Step
from validator.prediction.starter_matrix import NEXT_STEPS
from validator.projects import needs
from validator.projects.stack_today import Project
from validator.projects.words import UNKNOWN
from validator.resolving import giving_way
from validator.sources import private_urls

_OPTIONS = {"index": "--extra-index-url ", "links": "--find-links ", "constraints": "-c "}


def render(project: Project, steps: Sequence[Step], suits: str, folder: Path) -> list[str]:
    """Paths start at `folder`."""
    first, *others = steps
    lines = [
        *_comment(f"The project's stack today, and what it could move to on {suits}."),
        NEXT_STEPS,
        *(line for note in project.notes for line in _comment(f"Note: {note}.")),
        "include:",
        "  # Today",
        *(line for reason in first.reasons for line in _comment(reason, "  #   ")),
        _row(first),
    ]
    for step in others:
        lines += [*_comment(f"Candidate: {step.reasons[0]}", "  # "), _row(step)]
    if packages := list(dict.fromkeys(_packages(project, folder))):
        lines += ["", "# Pins of torch, its companions and NVIDIA's libraries give way to each cell's own versions."]
        lines += ["packages:", *packages]
    if system := {name: where for source in project.installed for name, where in source.system_packages.items()}:
        lines += ["", "system_packages:", *(_entry(name, where) for name, where in system.items())]
    if project.dockerfile:
        lines += ["", "# To build the Dockerfile itself for each cell, put this in place of the packages above:"]
        lines += [f"# dockerfile: {json.dumps(_relative(project.dockerfile.path, folder))}"]
    return lines


def _comment(text: str, start: str = "# ") -> list[str]:
    plain = redact.redact(text)
    return textwrap.wrap(plain, 118, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _row(step: Step) -> str:
    values = (f"{axis}: {json.dumps(value)}" for axis, value in step.cell.requested.items() if axis != "cudnn")
    return f"  - {{{', '.join(values)}}}"


def _entry(text: str, where: str) -> str:
    return f"  - {json.dumps(text)}  # {' '.join(where.split())}"


def _relative(path: str | Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _packages(project: Project, folder: Path) -> Iterator[str]:
    listed = {(package.kind, package.text): package for source in project.installed for package in source.listed}
    packages = [package for package in listed.values() if not _is_left_to_the_axes(package)]
    defaults = {_default_index(package) for package in packages if package.kind not in ("index", "links")}
    for package in packages:
        package = giving_way.loosened(package) if giving_way.follows_torch(needs.name_of(package) or "") else package
        if package.text and (not package.is_index_url or defaults == {package.text}):
            text = _text(package, folder)
            # Where commands install from different indexes, each entry names its own.
            text += f" --index-url {own}" if len(defaults) > 1 and (own := _default_index(package)) else ""
            yield from _without_secrets(text, package.where)


def _is_left_to_the_axes(package: Package) -> bool:
    name = needs.name_of(package) or ""
    if package.kind in ("index", "links"):
        return giving_way.is_torch_index(package.text)
    return name == "torch" or (giving_way.is_of_the_stack(name) and not re.fullmatch(r"[\w.-]+", package.text))


def _default_index(package: Package) -> str | None:
    url = package.default_index
    return url if url and not giving_way.is_torch_index(url) else None


def _without_secrets(text: str, where: str) -> Iterator[str]:
    public = re.sub(r"\S+://\S+", lambda url: private_urls.with_references(url[0]), text)
    if redact.holds_a_login(text):
        yield "  # The login in this address was left out. Put it in ~/.netrc, or write ${VARIABLE} here."
    for name in redact.VARIABLE.findall(public):
        if name not in text:
            yield f"  # The token in this address was left out. Set {name} to it in the environment."
    if unknown := re.search(rf"\S*{UNKNOWN}\S*", public):
        # Leaving the address out would take its packages from the main index, under whoever has their names there.
        name, pattern = f"INDEX_{fingerprint(where, unknown[0])[:6].upper()}", unknown[0].replace(UNKNOWN, "...")
        yield from _comment(
            f"The address {pattern} is known only during the build. Write it here, or set {name}.", "  # "
        )
        public = public.replace(unknown[0], f"${{{name}}}")
    yield _entry(public, where)


def _text(package: Package, folder: Path) -> str:
    text = package.text
    is_a_folder = package.kind == "links" and "://" not in text and UNKNOWN not in text
    if package.kind in ("requirements", "constraints", "wheel", "project") or is_a_folder:
        text = _relative(text, folder) + in_brackets(package.extras)
        text = f"-r {text}" if package.kind == "requirements" else f"./{text}" if package.kind == "project" else text
    option = "--index-url " if package.is_index_url else _OPTIONS.get(package.kind, "")
    return option + text + "".join(f" --hash={digest}" for digest in package.hashes)
