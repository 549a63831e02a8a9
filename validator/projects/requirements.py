"""Reads pip's requirements files, with pip's own line parser. That is imported on first use, as most runs need none."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from validator.matrix import spellings
from validator.matrix.model import Package, as_one_install
from validator.projects import files, needs
from validator.projects.needs import Needs
from validator.util.errors import UsageError
from validator.util.redact import redact

_MOST_NESTING = 8


def read(path: Path, constraints: bool = False) -> Needs:
    return Needs(as_one_install(_of_file(path, constraints, (), set())))


def of_lines(lines: Iterable[tuple[str, str]], file: Path) -> Needs:
    """Reads requirements that stand inside another kind of file. Each line comes with where it stands."""
    return Needs(as_one_install(_entries(lines, file, False, (), set())))


def _of_file(path: Path, constraints: bool, above: tuple[Path, ...], seen: set[tuple[Path, bool]]) -> Iterator[Package]:
    import pip_requirements_parser as pip

    if path.resolve() in above or len(above) > _MOST_NESTING:
        raise UsageError(f"{files.shown(path)}: requirements files include each other without end")
    if (path.resolve(), constraints) not in seen:
        seen.add((path.resolve(), constraints))
        name, joined = files.shown(path), list(pip.preprocess(re.sub(r"[\t\u00a0]", " ", files.text_of(path))))
        lines = ((line.line, f"{name}:{line.line_number}") for line in joined if not isinstance(line, pip.CommentLine))
        entries = list(_entries(lines, path, constraints, (*above, path.resolve()), seen))
        indirect = _needed_by_others(joined, name, {needs.name_of(entry) for entry in entries})
        yield from (
            replace(e, kind="indirect") if e.kind == "requirement" and e.where in indirect else e for e in entries
        )


def _needed_by_others(lines: Iterable[Any], file: str, names: set[str | None]) -> set[str]:
    """Returns where the pins stand that only other packages ask for, by the `# via` comments of pip-compile and uv."""
    from pip_requirements_parser import CommentLine

    askers: dict[str, list[str]] = {}
    where = ""
    for line in lines:
        if not isinstance(line, CommentLine):
            where = f"{file}:{line.line_number}"
            continue
        found = re.fullmatch(r"\s*#( via\b|   )\s*(.*)", line.line)
        if found and (where in askers or "via" in found[1]):
            askers.setdefault(where, []).extend(re.findall(r"[^,\s][^,]*", found[2]))
    own = {where: [name for name in found if not name.startswith("-c ")] for where, found in askers.items()}
    return {where for where, found in own.items() if found and all(canonicalize_name(name) in names for name in found)}


def _entries(
    lines: Iterable[tuple[str, str]],
    path: Path,
    constraints: bool,
    above: tuple[Path, ...],
    seen: set[tuple[Path, bool]],
) -> Iterator[Package]:
    import pip_requirements_parser as pip

    parse = pip.get_line_parser()
    for line, where in lines:
        try:
            text, options, _ = parse(line.strip())
        except (pip.OptionParsingError, ValueError) as error:
            raise UsageError(redact(f"{where}: {str(error).partition('error: ')[2].strip() or error}")) from None
        for names, are_constraints in ((options.requirements, constraints), (options.constraints, True)):
            for name in names or ():
                nested = Path(spellings.path(name.removeprefix("file:"), path.parent))
                if not nested.is_file():
                    raise UsageError(redact(f"{where}: there is no file {name}; only local files can be read"))
                yield from _of_file(nested, are_constraints, above, seen)
        if options.index_url or options.no_index:
            yield Package.index_url("" if options.no_index else options.index_url.lstrip("="), where)
        for url in options.extra_index_urls or ():
            yield Package("index", url.lstrip("="), where)
        for place in options.find_links or ():
            yield Package("links", place if "://" in place else spellings.path(place, path.parent), where)
        on_this_line = [text] if text else options.editables
        for wanted in on_this_line or ():
            entry = needs.package(wanted, where, _start_of(wanted, path))
            hashes = tuple(digest.lower() for digest in options.hashes or ())
            if entry and not constraints:
                yield replace(entry, hashes=hashes)
            elif entry and entry.kind == "requirement":
                yield Package("constraint", entry.text, where, hashes=hashes)


def _start_of(text: str, file: Path) -> Path:
    """Returns the folder from which a relative path in a requirements file starts.

    pip takes a path from where it runs. For requirements/dev.txt, that is usually the folder above.
    """
    here, above = (os.path.join(folder, text.partition("[")[0]) for folder in (file.parent, file.parent.parent))
    is_there = os.path.isfile(here) or any(os.path.isfile(f"{here}/{name}") for name in ("pyproject.toml", "setup.py"))
    return file.parent.parent if not is_there and text.startswith(".") and os.path.exists(above) else file.parent
