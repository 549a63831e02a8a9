"""Reads the dependencies in a pyproject.toml (the standard tables, uv, Poetry and pixi), a pixi.toml or a setup.py."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from validator.matrix.document import suggest
from validator.matrix.model import Package, as_one_install, in_brackets
from validator.projects import conda, files, needs
from validator.projects.needs import Needs, Statement
from validator.util import versions
from validator.util.errors import UsageError

Table = dict[str, Any]
_MAIN_REQUIREMENTS = re.compile(r"(\./)?requirements(/(base|common|main|runtime|requirements))?\.txt")


class Pyproject:
    def __init__(self, path: Path) -> None:
        self.path, self._lines = path, files.text_of(path).splitlines()
        data = files.toml_of(path)
        self._project: Table = data.get("project", {})
        self._tools: Table = {"pixi": data} if files.kind_of(path) == "pixi manifest" else data.get("tool", {})
        self._pixi: Table = self._tools.get("pixi", {})
        self._features = _by_name(self._pixi.get("feature", {}))
        uv_file = path.with_name("uv.toml")
        uv_settings = self._tools.get("uv", {}) | (files.toml_of(uv_file) if uv_file.is_file() else {})
        self._uv: Table = self._pixi.get("pypi-options", {}) | uv_settings.get("pip", {}) | uv_settings
        self._poetry: Table = self._tools.get("poetry", {})
        self._pdm_sources: list[Table] = self._tools.get("pdm", {}).get("source", [])
        self._extras = _by_name(self._project.get("optional-dependencies", {}))
        self._groups = _by_name(data.get("dependency-groups", {}))
        self.dynamic: list[str] = self._project.get("dynamic", [])
        self.name = canonicalize_name(self._project.get("name") or self._poetry.get("name") or "")

    @property
    def extras(self) -> list[str]:
        return list(self._extras | _by_name(self._poetry.get("extras", {})))

    @property
    def choices(self) -> list[str]:
        """Returns the names of the extras, the groups and pixi's features."""
        groups = self._groups | _by_name(self._poetry.get("group", {})) | self._features
        return list(dict.fromkeys((*self.extras, *groups)))

    def read(self, chosen: Sequence[str] = ()) -> Needs:
        """Returns the main dependencies, and those of the chosen extras and groups."""
        extras = tuple(map(str, map(canonicalize_name, chosen)))
        if name := next((extra for extra in extras if extra not in self.choices), None):
            hint = suggest(name, self.choices) if self.choices else "it has none"
            raise UsageError(f"{files.shown(self.path)} has no extra or group {name!r}; {hint}")
        of_conda = self._of_pixi("dependencies", extras).items()
        found = conda.of_specs((_conda_spec(name, value), self._where(name, name)) for name, value in of_conda)
        for entry in (*self._standard(extras), *self._in_tables(extras)):
            if entry.kind == "requirement":
                found.packages += self._placed(entry, extras)
            else:
                found.packages.append(entry)
        dynamic = self._tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
        for name in _several(dynamic):
            found.add(needs.read_requirements(self.path.parent / name))
        if "dependencies" in self.dynamic and not (dynamic or self._poetry):
            setup = self.path.with_name("setup.py")
            found.add(of_setup(setup) if setup.is_file() else Needs(notes=[_computed(self.path)]))
        for kind in ("constraint", "override"):
            for text in self._uv.get(f"{kind}-dependencies", ()):
                if limit := needs.package(text, self._where(text), self.path.parent):
                    found.packages.append(replace(limit, kind=kind))
        found.packages = as_one_install([*found.packages, *self._open_indexes()])
        poetry_python = self._poetry.get("dependencies", {}).get("python")
        if pythons := self._project.get("requires-python") or _pep_440(poetry_python or ""):
            found.statements.append(Statement("pythons", pythons, self._where(poetry_python or pythons)))
        return found

    def _where(self, text: str, section: str = "") -> str:
        """Returns `FILE:LINE` for the first line that has the text, from the line on which `section` is a key."""
        key = re.compile(rf"""\s*["']?{re.escape(section)}["']?\s*=""")
        start = next((n for n, line in enumerate(self._lines, 1) if section and key.match(line)), 1)
        number = files.line_with(text, self._lines, range(start, len(self._lines) + 1))
        return files.shown(self.path) + (f":{number}" if number else "")

    def _of_pixi(self, key: str, features: tuple[str, ...]) -> Table:
        """Returns one of pixi's tables, with what the chosen features and the targets for Linux add to it."""
        merged: Table = {}
        for feature in (self._pixi, *(self._features.get(name, {}) for name in features)):
            targets = (feature.get("target", {}).get(name, {}) for name in ("unix", "linux", "linux-64"))
            for table in (feature, *targets):
                merged |= table.get(key, {})
        return merged

    def _standard(self, extras: tuple[str, ...]) -> Iterator[Package]:
        sections = ["dependencies", *extras]
        for section in sections:  # It grows as extras and groups include others.
            listed = [*self._extras.get(section, ()), *self._groups.get(section, ())]
            items = self._project.get("dependencies", ()) if section == "dependencies" else listed
            for item in items:
                included = [item["include-group"]] if isinstance(item, dict) else []
                entry = not included and needs.package(item, self._where(item, section), self.path.parent, extras)
                if entry and needs.name_of(entry) == self.name:
                    included = sorted(Requirement(entry.text).extras)
                elif entry:
                    yield entry
                sections += [name for name in map(canonicalize_name, included) if name not in sections]

    def _in_tables(self, extras: tuple[str, ...]) -> Iterator[Package]:
        """Yields the dependencies in Poetry's tables, and those that pixi takes from an index.

        Beside `project.dependencies`, Poetry's main table only says where those come from.
        """
        listed, groups = _by_name(self._poetry.get("extras", {})), _by_name(self._poetry.get("group", {}))
        switched_on = {canonicalize_name(name) for extra in extras for name in listed.get(extra, ())}
        tables = [] if "dependencies" in self._project else [self._poetry.get("dependencies", {})]
        tables += [groups[name].get("dependencies", {}) for name in extras if name in groups]
        for table in (*tables, self._of_pixi("pypi-dependencies", extras)):
            for name, value in table.items():
                if canonicalize_name(name) in ("python", self.name):
                    continue
                for option in _several(value):
                    details = option if isinstance(option, dict) else {"version": option}
                    if not details.get("optional") or canonicalize_name(name) in switched_on:
                        text = _poetry_requirement(name, details)
                        entry = needs.package(text, self._where(name, name), self.path.parent, extras)
                        if entry:
                            yield entry

    def _placed(self, entry: Package, extras: tuple[str, ...]) -> Iterator[Package]:
        """Yields the requirement as it is when taken from each source that the project names for it."""
        name, wanted = str(needs.name_of(entry)), Requirement(entry.text)
        tables = self._poetry.get("dependencies", {}) | self._of_pixi("pypi-dependencies", extras)
        sources = _by_name(tables | self._uv.get("sources", {})).get(name, [])
        left = needs.platforms_where(str(wanted.marker or ""), entry.where)
        plain = entry.text.partition(" ; ")[0]
        for source in (source for source in _several(sources) if isinstance(source, dict)):
            condition = source.get("extra") or source.get("group")
            holds = left & needs.platforms_where(source.get("marker") or source.get("markers"), entry.where, extras)
            if not holds or (condition and canonicalize_name(condition) not in extras):
                continue
            left -= holds
            if index := source.get("index") or source.get("source"):
                yield replace(entry, text=plain + needs.marker_suffix(holds), index=self.index_url(index))
                continue
            place = self._member(name) if source.get("workspace") else _place(source)
            if not place:
                text = plain
            elif "://" in place:
                text = f"{wanted.name}{in_brackets(wanted.extras)} @ {place}"
            else:
                text = place + in_brackets(wanted.extras)
            if placed := needs.package(text + needs.marker_suffix(holds), entry.where, self.path.parent):
                yield placed
        if left:
            yield replace(entry, text=plain + needs.marker_suffix(left))

    def _member(self, name: str) -> str | None:
        patterns = self._uv.get("workspace", {}).get("members", ())
        manifests = (path for pattern in patterns for path in self.path.parent.glob(f"{pattern}/pyproject.toml"))
        return next((str(path.parent.absolute()) for path in manifests if Pyproject(path).name == name), None)

    def _indexes(self) -> list[Table]:
        named = (*self._uv.get("index", ()), *self._poetry.get("source", ()), *self._pdm_sources)
        return [index for index in named if "url" in index]

    def index_url(self, name_or_url: str) -> str | None:
        """Returns an index's URL, or None for a name that the project does not define.

        The URL has the variables in which uv and Poetry look for the index's login, where they are set.
        """
        for index in self._indexes():
            if name_or_url.rstrip("/") in (index.get("name"), index["url"].rstrip("/")):
                key = re.sub(r"\W", "_", index.get("name", "")).upper()
                for prefix in (f"UV_INDEX_{key}", f"POETRY_HTTP_BASIC_{key}"):
                    if os.environ.get(f"{prefix}_PASSWORD"):
                        user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
                        return str(index["url"]).replace("://", f"://{user}:${{{prefix}_PASSWORD}}@", 1)
                return str(index["url"])
        return name_or_url if "://" in name_or_url else None

    def _default_index(self) -> str | None:
        """Returns the index that takes PyPI's place. With Poetry, any primary source does, unless PyPI is named too."""
        sources = self._poetry.get("source", ())
        primary = [
            s for s in sources if s.get("priority", "primary") in ("primary", "default") and not s.get("secondary")
        ]
        of_poetry = [source["url"] for source in primary[-1:]] if all("url" in source for source in sources) else []
        of_uv = [index["url"] for index in self._uv.get("index", ()) if index.get("default")]
        of_pdm = [source["url"] for source in self._pdm_sources if source.get("name") == "pypi"]
        return next(iter((*of_uv, *_several(self._uv.get("index-url", [])), *of_poetry, *of_pdm)), None)

    def _open_indexes(self) -> Iterator[Package]:
        """Yields the indexes and the links that any package may come from."""
        urls = [i["url"] for i in self._indexes() if not i.get("explicit") and i.get("priority") != "explicit"]
        default = self._default_index()
        for url in (*urls, *self._uv.get("extra-index-url", ()), *self._uv.get("extra-index-urls", ())):
            if url != default:
                yield Package("index", self.index_url(url) or url, self._where(url))
        if default:
            yield Package.index_url(self.index_url(default) or default, self._where(default))
        for link in self._uv.get("find-links", ()):
            place = link if isinstance(link, str) else link.get("url") or link["path"]  # pixi's are tables.
            yield Package("links", place if "://" in place else str(self.path.parent / place), self._where(place))


def _by_name(table: Mapping[str, Any]) -> Table:
    return {canonicalize_name(name): value for name, value in table.items()}


def _several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _conda_spec(name: str, value: str | Table) -> str:
    details = value if isinstance(value, dict) else {"version": value}
    return f"{details.get('channel', 'any')}::{name} {details.get('version', '*')} {details.get('build', '')}"


def _place(source: Table) -> str | None:
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        return needs.git_url(source["git"], revision, source.get("subdirectory"))
    return source.get("url") or (os.path.join(".", source["path"]) if "path" in source else None)


def _poetry_requirement(name: str, details: Table) -> str:
    bounds = re.findall(r"([<>=!~]+)([^,]+)", _pep_440(details.get("python", "")))
    conditions = [f'python_full_version {sign} "{version}"' for sign, version in bounds]
    if "platform" in details:
        conditions.append(f'sys_platform == "{details["platform"]}"')
    if "markers" in details:
        conditions.append(f"({details['markers']})")
    extras = f"[{','.join(details['extras'])}]" if details.get("extras") else ""
    marker = " ; " + " and ".join(conditions) if conditions else ""
    return name + extras + _pep_440(details.get("version", "")) + marker


def _pep_440(constraint: str) -> str:
    """Returns Poetry's `^1.2`, `~1.2` or bare `1.2` as a standard specifier.

    A choice with `|` has none, and stays open.
    """
    bounds = []
    for sign, version in re.findall(r"([<>=!~^]*)\s*(\d[^\s,]*)", "" if "|" in constraint else constraint):
        numbers = versions.parts(version)
        if sign in ("^", "~"):
            first = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
            place = first if sign == "^" else min(1, len(numbers) - 1)
            bounds += [f">={version}", "<" + ".".join(map(str, (*numbers[:place], numbers[place] + 1)))]
        else:
            bounds.append(("==" if sign in ("", "=") else sign) + version)
    return ",".join(bounds)


def _computed(path: Path) -> str:
    return (
        f"{files.shown(path)} works its dependencies out when it is built, so they were not read; "
        "if they pin torch, write that release in the first cell"
    )


def of_setup(path: Path) -> Needs:
    """Returns the dependencies that a setup.py writes out. It is not run, so those that it computes are missed."""
    text, name, found = files.text_of(path), files.shown(path), Needs()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return Needs(notes=[f"{name} cannot be read as Python 3, so only a run can tell what it needs"])
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for given in (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "install_requires"):
        lists = (node for node in ast.walk(assigned.get(ast.unparse(given), given)) if isinstance(node, ast.List))
        for item in (item for listed in lists for item in listed.elts if isinstance(item, ast.Constant)):
            with suppress(UsageError):
                found.packages += filter(None, [needs.package(str(item.value), f"{name}:{item.lineno}", path.parent)])
    if "install_requires" in text and not found.packages:  # It is likely to read them from a file that it names.
        texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        for listed in {path.parent / text for text in texts if _MAIN_REQUIREMENTS.fullmatch(text)}:
            found.add(needs.read_requirements(listed) if listed.is_file() else Needs())
        found.notes += [] if found.packages else [_computed(path)]
    for node in (node for node in nodes if isinstance(node, ast.Constant)):  # As in a table that extras draw on.
        if pin := re.fullmatch(r"torch==(\d\.\d+\.\d+)", str(node.value)):
            found.statements.append(Statement("torch", pin[1], f"{name}:{node.lineno}", indirect=True))
    if re.search(r"(?m)^\s*(from|import) torch\b", text):
        found.packages.append(Package("requirement", "torch", name))
    elif "torch" not in map(needs.name_of, found.packages) and (aside := re.search(r"""["']torch[<>=~]""", text)):
        line = text.count("\n", 0, aside.start()) + 1
        found.notes.append(f"{name}:{line} names a torch that may belong to an extra; add yours as in `.[NAME]`")
    return found
