"""Reads uv.lock, poetry.lock and pylock.toml.

A lock covers every system and every extra, and so holds several torches. Only the entries for Linux and the chosen
extras are taken.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from validator.matrix.document import suggest
from validator.matrix.model import Package, in_brackets
from validator.projects import files, needs
from validator.projects.needs import Needs, Platforms, Statement
from validator.projects.pyprojects import Pyproject
from validator.resolving import pin_overrides
from validator.sources.indexes import LINKS
from validator.util.errors import UsageError

Table = dict[str, Any]


@dataclass(frozen=True)
class _Entry:
    """One locked package, in the same terms for every kind of lock."""

    name: str
    version: str | None
    platforms: Platforms
    index: str | None = None
    place: str | None = None
    """The URL or the path of a package that comes from no index."""
    hashes: tuple[str, ...] = ()


def read(path: Path, extras: Sequence[str] = ()) -> Needs:
    data, where = files.toml_of(path), files.shown(path)
    manifest = path.with_name("pyproject.toml")
    project = Pyproject(manifest) if manifest.is_file() else None
    if path.name == "uv.lock":
        direct, entries = _of_uv(data, where, extras)
    elif path.name != "poetry.lock":
        direct, entries = _of_pylock(data, where, extras)
    elif project:
        direct, entries = _of_poetry(data, where, extras, project)
    else:
        raise UsageError(f"{where} does not say what the project itself needs; put its pyproject.toml beside it")
    lines = _line_numbers(files.text_of(path))
    found, by_name = Needs(), defaultdict[str, Platforms](frozenset)
    for entry in entries:
        by_name[entry.name] |= entry.platforms
    for entry in entries:
        line = lines.get((entry.name, entry.version or ""))
        index = (entry.index and project and project.index_url(entry.index)) or entry.index
        if entry.index and "://" not in entry.index:  # uv locks a folder of wheels by its path.
            index = LINKS + (path.parent / entry.index).resolve().as_uri()
        at = f"{where}:{line}" if line else where
        if entry.name in direct and not entry.place:
            platforms = by_name.pop(entry.name, None)  # It is asked for once, for all its locked versions.
            if platforms:
                text = entry.name + direct[entry.name] + needs.marker_suffix(platforms)
                found.packages.append(Package("requirement", text, at, index))
        found.packages += _packages(replace(entry, index=index), direct, at, path)
    if project:
        found.packages += [package for package in project.read().packages if package.kind == "override"]
    if pythons := data.get("requires-python") or data.get("metadata", {}).get("python-versions"):
        found.statements.append(Statement("pythons", pythons, where))
    return found


def _packages(entry: _Entry, direct: dict[str, str], where: str, lock: Path) -> Iterator[Package]:
    """Yields a pin that holds the entry at its version.

    An entry with a URL or a path yields that in its place. `direct` has the extras of the project's own dependencies.
    """
    marker, wanted = needs.marker_suffix(entry.platforms), entry.name + direct.get(entry.name, "")
    if entry.place:
        if "://" in entry.place:
            text = f"{wanted} @ {entry.place}"
        else:
            text = str(lock.parent.absolute() / entry.place) + direct.get(entry.name, "")
        if found := needs.package(text + marker, where, lock.parent):
            yield replace(found, hashes=entry.hashes)
        return
    pin = f"=={entry.version}" if entry.version else ""
    yield Package("locked", entry.name + pin + marker, where, entry.index, hashes=entry.hashes)


def _line_numbers(text: str) -> dict[tuple[str, str], int]:
    lines = text.splitlines()
    pairs = (re.match(r'name = "(.+)"\nversion = "(.+)"', f"{a}\n{b}") for a, b in itertools.pairwise(lines))
    return {(canonicalize_name(found[1]), found[2]): number for number, found in enumerate(pairs, 2) if found}


def _of_uv(data: Table, where: str, extras: Sequence[str]) -> tuple[dict[str, str], list[_Entry]]:
    """Returns the project's own dependencies with their extras, and the entries that they lead to in a uv.lock."""
    packages: list[Table] = data.get("package", [])
    local = [p for p in packages if p.get("source", {}).keys() & {"virtual", "editable"}]
    roots = [p for p in local if "." in p["source"].values()] or local
    if not roots:
        raise UsageError(f"{where} has no entry for the project itself; run `uv lock` again")
    known = [
        name for root in roots for key in ("optional-dependencies", "dev-dependencies") for name in root.get(key, {})
    ]
    for name in set(map(canonicalize_name, extras)) - set(known):
        raise UsageError(f"{where} has no extra or group {name!r}; {suggest(name, known) if known else 'it has none'}")
    # Where extras conflict, markers speak of them as in extra-7-project-cu128.
    chosen = [
        f"{kind}-{len(r['name'])}-{r['name']}-{name}" for r in roots for kind in ("extra", "group") for name in extras
    ]
    numbers = defaultdict(list)
    for number, package in enumerate(packages):
        numbers[package["name"]].append(number)
    reached: dict[tuple[int, str], Platforms] = defaultdict(frozenset)
    direct: dict[str, set[str]] = defaultdict(set)
    parts = ("", *map(canonicalize_name, extras))
    waiting = [(packages.index(root), part, needs.ALL) for root in roots for part in parts]
    while waiting:
        number, part, platforms = waiting.pop()
        if platforms <= reached[number, part]:
            continue
        reached[number, part] |= platforms
        package = packages[number]
        optional = {**package.get("dev-dependencies", {}), **package.get("optional-dependencies", {})}
        edges = optional.get(part, ()) if part else package.get("dependencies", ())
        for edge in edges:
            holds = platforms & needs.platforms_where(edge.get("marker"), where, chosen)
            if holds and any(package is root for root in roots):
                direct[edge["name"]].update(edge.get("extra", ()))
            for other in numbers[edge["name"]]:
                if all(packages[other].get(key) == edge[key] for key in edge.keys() & {"version", "source"}):
                    waiting += [(other, its_part, holds) for its_part in ("", *edge.get("extra", ()))]
    entries = [
        _Entry(p["name"], p.get("version"), reached[number, ""], *_uv_source(p), _hashes(p))
        for number, p in enumerate(packages)
        if reached[number, ""] and not any(p is root for root in roots) and "virtual" not in p.get("source", {})
    ]
    return {name: in_brackets(its_extras) for name, its_extras in direct.items()}, entries


def _uv_source(package: Table) -> tuple[str | None, str | None]:
    """Returns the index that a package in a uv.lock comes from, and the URL or path of one that has no index."""
    source = package.get("source", {})
    if "git" in source:
        url, _, commit = source["git"].partition("#")
        inside = re.search(r"[?&]subdirectory=([^&]+)", url)
        return None, needs.git_url(url.partition("?")[0], commit, inside[1] if inside else None)
    index = source.get("registry", "")
    place = next((source[key] for key in ("url", "path", "directory", "editable") if key in source), None)
    return index or None, place


def _hashes(package: Table) -> tuple[str, ...]:
    """Returns the hashes of all the package's files, in whichever kind of lock."""
    single = (package[key] for key in ("sdist", "archive") if key in package)
    listed = [*package.get("wheels", ()), *package.get("files", ()), *single]
    found = [file["hash"] for file in listed if file.get("hash")]
    found += [f"{algorithm}:{digest}" for file in listed for algorithm, digest in file.get("hashes", {}).items()]
    return tuple(digest.lower() for digest in found)


def _of_pylock(data: Table, where: str, extras: Sequence[str]) -> tuple[dict[str, str], list[_Entry]]:
    """Returns the project's own dependencies, and the entries of a pylock.toml.

    Unless the file says what depends on what, every package counts as the project's own dependency.
    """
    entries, needed, chosen = [], set(), (*extras, *data.get("default-groups", ()))
    for package in data.get("packages", ()):
        platforms = needs.platforms_where(package.get("marker"), where, chosen)
        source = package.get("archive") or package.get("directory") or {}
        place = source.get("url") or source.get("path")
        if vcs := package.get("vcs"):
            inside = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
            place = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{inside}"
        if platforms and place not in (".", "./", ""):
            needed |= {str(canonicalize_name(other["name"])) for other in package.get("dependencies", ())}
            name, version = canonicalize_name(package["name"]), package.get("version")
            index = package.get("index") or _own_files(name, package)
            entries.append(_Entry(name, version, platforms, index, place, _hashes(package)))
    needed |= {entry.name for entry in entries if entry.name != "torch" and pin_overrides.is_of_the_stack(entry.name)}
    return {entry.name: "" for entry in entries if entry.name not in needed}, entries


def _own_files(name: str, package: Table) -> str | None:
    """Returns the addresses of a package's files as a place to take it from, or None.

    uv names no index in a pylock, so the files' addresses stand in for it, unless they are laid out as PyPI's.
    """
    urls = [file["url"] for file in (*package.get("wheels", ()), package.get("sdist", {})) if "url" in file]
    is_public = all(re.search(r"/packages/\w\w/\w\w/\w{60}/", url) for url in urls)
    return None if is_public or pin_overrides.follows_torch(name) else LINKS + " ".join(urls)


def _of_poetry(
    data: Table, where: str, extras: Sequence[str], project: Pyproject
) -> tuple[dict[str, str], list[_Entry]]:
    """Returns the project's own dependencies with their extras, and the entries that they lead to in a poetry.lock."""
    stated = [package for package in project.read(extras).packages if package.kind == "requirement"]
    direct = {str(needs.name_of(p)): "".join(re.findall(r"^[\w.\s-]+(\[.*?\])", p.text)) for p in stated}
    by_name = defaultdict(list)
    for package in data.get("package", ()):
        listed_apart = data.get("metadata", {}).get("files", {}).get(package["name"], ())  # Before Poetry 1.3.
        by_name[str(canonicalize_name(package["name"]))].append({"files": listed_apart, **package})
    from_no_index = [name for name, found in by_name.items() if _poetry_source(found[0])[1] and not _is_dev(found[0])]
    names = list(dict.fromkeys([*direct, *from_no_index]))
    entries = []
    for name in names:  # It grows as dependencies are found.
        taken: Platforms = frozenset()
        # An old lock has no markers to tell its torches apart, so a CUDA build gets the first pick.
        for package in sorted(by_name[name], key=lambda package: "+cu" not in package["version"]):
            marker = package.get("markers")
            if isinstance(marker, dict):
                marker = next((marker[group] for group in ("main", *extras) if group in marker), None)
            if platforms := needs.platforms_where(marker, where, extras) - taken:
                taken |= platforms
                entries.append(_Entry(name, package["version"], platforms, *_poetry_source(package), _hashes(package)))
                names += [
                    other for other in map(canonicalize_name, package.get("dependencies", ())) if other not in names
                ]
    return direct, entries


def _is_dev(package: Table) -> bool:
    return bool(package.get("optional")) or "main" not in package.get("groups", [package.get("category", "main")])


def _poetry_source(package: Table) -> tuple[str | None, str | None]:
    source = package.get("source", {})
    if source.get("type") == "git":
        return None, needs.git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
    return (source["url"], None) if source.get("type") == "legacy" else (None, source.get("url"))
