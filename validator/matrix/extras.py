"""Reads the user's own packages, variables and checks."""

import os
import re
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from validator.matrix import spellings
from validator.matrix.document import Node
from validator.matrix.model import CUDA_MAJOR, Extras, Package, Row, UserCheck, as_one_install
from validator.probe.checks import CHECKS
from validator.util import redact

KEYS = ("packages", "system_packages", "env", "checks")
_KINDS = ("run", "script", "pytest")
_CHECK_KEYS = ("name", *_KINDS, "files", "timeout", "network", "optional", "feature")
_DEPENDENCY_FILE = (
    r"(?!.*://)(?:[^\s@]+\.(?:txt|in|yml)|(?:[^\s@]*/)?(?:pyproject\.toml|pylock[\w.-]*\.toml|(?:uv|poetry)\.lock))"
    r"(?:\[[\w,. -]*\])?"
)
_ADDRESS = r"[\s=]+((?:https?|file)://\S+|\$\{\S+)"
_INDEX_URL = rf"(?:-i|--index-url|--default-index){_ADDRESS}"
_RESERVED = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")


def read(fields: dict[str, Node], selector: Row, folder: Path) -> Extras:
    def entries(key: str) -> list[Node]:
        return fields[key].items() if key in fields else []

    checks = [(_check(node, folder), node) for node in entries("checks")]
    for index, (check, node) in enumerate(checks):
        if check.name in (*CHECKS, "identity", *(earlier.name for earlier, _ in checks[:index])):
            raise node.error(f"there is already a check named {check.name!r}; choose another name")
    return Extras(
        selector,
        packages=tuple(as_one_install(_entry(node, folder) for node in entries("packages"))),
        system_packages=tuple(_system_package(node) for node in entries("system_packages")),
        env=_variables(fields["env"]) if entries("env") else {},
        checks=tuple(check for check, _ in checks),
    )


def _entry(node: Node, folder: Path) -> Package:
    """Reads one entry of `packages`, which may have `--no-deps`, and end in hashes and an `--index-url` of its own."""
    text, no_deps = re.subn(r"^--no-deps\s+|\s+--no-deps(?!\S)", "", node.text("a package"))
    if found := re.fullmatch(rf"(.*?\S)((?:\s+--hash[\s=]\w+:\w+)*)(?:\s+{_INDEX_URL})?", text):
        hashes = tuple(re.findall(r"\w+:\w+", found[2].lower()))
        return replace(_package(found[1], node, folder), hashes=hashes, no_deps=bool(no_deps)).from_index(found[3])
    return _package(text, node, folder)


def _package(text: str, node: Node, folder: Path) -> Package:
    if found := re.fullmatch(rf"(?:-r|--requirement)[\s=]*(.+)|({_DEPENDENCY_FILE})", text):
        return Package("requirements", spellings.path(found[1] or found[2], folder), node.where)
    if not text.endswith((".whl", ".tar.gz")) and os.path.isfile(spellings.path(text, folder)):
        return Package("requirements", spellings.path(text, folder), node.where)
    if found := re.fullmatch(r"(?:-c|--constraint)[\s=]*(.+)", text):
        return Package("constraints", spellings.path(found[1], folder), node.where)
    if found := re.fullmatch(_INDEX_URL, text):
        return Package.index_url(found[1], node.where)
    if found := re.fullmatch(rf"(?:--extra-index(?:-url)?|--index){_ADDRESS}", text):
        return Package("index", found[1], node.where)
    if found := re.fullmatch(r"(?:-f|--find-links)[\s=]+(.+)", text):
        is_address = re.match(r"\$\{|.*://", found[1])
        return Package("links", found[1] if is_address else spellings.path(found[1], folder), node.where)
    if "://" not in text and (re.match(r"[.~/]|[^\s@;]*[/\\]", text) or re.search(r"\.(whl|tar\.gz)(\[.*\])?$", text)):
        return at_path(text, node.where, folder)
    try:
        Requirement(text.replace(CUDA_MAJOR, "12"))
    except InvalidRequirement:
        hint = "write NAME>=VERSION, -r FILE, a path that ends in .whl, or a project's path that starts with ./"
        raise node.error(f"{text!r} is not a package; {hint}") from None
    if redact.has_login_part(text):
        raise node.error("a package's URL may hold no login; put the login in index_url or in ~/.netrc")
    return Package("requirement", text, node.where, in_matrix=True)


def at_path(text: str, where: str, folder: Path) -> Package:
    """Returns a wheel or a project. Its path may end in extras, as in `./app[gpu]`."""
    found = re.fullmatch(r"(.+)\[([\w\s,.-]*)\]", text)
    name, listed = text, ""
    if found and not os.path.exists(spellings.path(text, folder)):
        name, listed = found.groups()
    path, extras = spellings.path(name, folder), tuple(re.findall(r"[\w.-]+", listed))
    return Package("wheel" if path.endswith(".whl") else "project", path, where, extras=extras)


def _system_package(node: Node) -> str:
    name = node.text("a system package")
    if not re.fullmatch(r"[A-Za-z0-9][\w.+:=~-]*", name, re.ASCII):
        raise node.error(f"{name!r} is not a system package's name; write one for each entry, such as libgl1")
    return name


def _variables(node: Node) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in node.pairs("env"):
        name = key.text("a variable's name")
        if "=" in name:  # What follows it may be a secret.
            raise key.error(f"write {name.partition('=')[0]}: VALUE, with a colon and a space in place of =")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in found:
            raise key.error(f"{name!r} is not a variable's name, or is given twice")
        if name in _RESERVED:
            raise key.error(f"validator sets {name} itself; choose GPUs with --gpus")
        found[name] = value.text(name) if value.value != "" else ""
    return found


def _check(node: Node, folder: Path) -> UserCheck:
    fields = node.fields("a check", _CHECK_KEYS, lambda key: {"command": "run"}.get(key, spellings.key(key)))
    kinds = [kind for kind in _KINDS if kind in fields]
    if len(kinds) != 1 or "name" not in fields:
        raise node.error("a check needs a name, and exactly one of run, script and pytest")
    name = " ".join(fields["name"].text("name").split())
    optional = fields["optional"].flag("optional") if "optional" in fields else False
    feature = fields["feature"].text("feature").lower() if "feature" in fields else None
    return UserCheck(
        name=name,
        kind=kinds[0],
        command=fields[kinds[0]].text(kinds[0]),
        folder=str(folder.absolute()),
        files=tuple(item.text("a file") for item in fields["files"].items()) if "files" in fields else (),
        timeout=fields["timeout"].seconds("timeout") if "timeout" in fields else None,
        network=fields["network"].flag("network") if "network" in fields else False,
        optional=optional,
        feature=feature or (name.lower() if optional else None),
        where=node.where,
    )
