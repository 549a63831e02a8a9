"""Finds the versions that a project spells out in files that are not read as commands, such as guides and Makefiles.

They decide nothing. They show where the project may have another stack than the one that was taken.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from validator.projects import files
from validator.projects.needs import Statement
from validator.util.errors import UsageError

_GUIDES = re.compile(r"readme(\.\w+)?|(docs?/([\w-]+/)*)?(install|setup)[\w-]*\.(mdx?|rst)")
_INSTALLERS = re.compile(
    r"((scripts?|tools|bin|docker|envs?)/)?"
    r"([\w.-]*(install|setup|launch|env|bootstrap)[\w.-]*\.(sh|py|cfg)|.*\.def|.*dockerfile.*\.(j2|jinja2?|template))"
    r"|[\w.-]+\.sh|makefile|justfile|pipfile|(pdm|pixi)\.lock|conda-lock\.ya?ml"
)
_IN_COMMANDS = {
    "torch": r"""(?<![\w-])(?:py)?torch(?:["']?\s*=\s*["']==|\s*==\s*|=)([12])\.(\d+(?:\.\d+)?)""",
    "cuda": r"(?:/whl/(?:nightly/)?cu|\d\+cu|pytorch-cuda=+|cudatoolkit=+|nvidia/cuda:)(1\d)\.?(\d)",
}
_NO_LOWER_BOUND = r"(?![\d+]|\.\d| (?:or|and) (?:later|newer|above|higher))"
_IN_PROSE = {
    "torch": rf"(?i)\b(?:py)?torch ([12])\.(\d+(?:\.\d+)?){_NO_LOWER_BOUND}",
    "python": rf"(?i)\bpython (3)\.(\d+)(?:\.\d+)?{_NO_LOWER_BOUND}",
}


def may_name_a_stack(name: str) -> bool:
    """Tells whether a path from the project's top, in lower case, is that of a guide or of a way to install."""
    return bool(_GUIDES.fullmatch(name) or _INSTALLERS.fullmatch(name))


def lines_of(path: Path) -> list[str]:
    try:
        return files.text_of(path).split("\n")
    except UsageError:  # A file that cannot be read is not needed.
        return []


def in_lines(lines: Sequence[str], file: str, axis: str, in_prose: bool) -> Iterator[Statement]:
    """Yields each version for an axis that a file gives an installer and, if `in_prose`, that its sentences name."""
    patterns = [table[axis] for table in (_IN_COMMANDS, _IN_PROSE if in_prose else {}) if axis in table]
    for number, line in enumerate(lines, 1):
        found = [parts for pattern in patterns for parts in re.findall(pattern, line)]
        if found and not re.search(r"rocm|xpu|[+/]cpu", line):
            yield from (Statement(axis, ".".join(parts), f"{file}:{number}") for parts in found)
