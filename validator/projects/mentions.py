"""Finds the versions that a project spells out in files that are not read as commands, such as guides and Makefiles.

They decide nothing. They show where the project may have another stack than the one that was taken.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from validator.projects import files
from validator.projects.needs import Statement

_GUIDES = re.compile(r"readme(\.\w+)?|(docs?/([\w-]+/)*)?(install|setup)[\w-]*\.(mdx?|rst)")
_INSTALLERS = re.compile(
    r"((scripts?|tools|bin|docker|envs?)/)?"
    r"([\w.-]*(install|setup|launch|env|bootstrap)[\w.-]*\.(sh|py|cfg)|.*\.def|.*dockerfile.*\.(j2|jinja2?|template))"
    r"|[\w.-]+\.sh|makefile|justfile|pipfile|(pdm|pixi)\.lock|conda-lock\.ya?ml"
)
_TORCH = re.compile(r"""(?<![\w-])(?:py)?torch(?:["']?\s*=\s*["']==|\s*==\s*|=)([12]\.\d+(?:\.\d+)?)""")
_CUDA = re.compile(r"(?:/whl/(?:nightly/)?cu|\d\+cu|pytorch-cuda=+|cudatoolkit=+|nvidia/cuda:)(1\d)\.?(\d)")


def may_name_a_stack(name: str) -> bool:
    """Tells whether a path from the project's top, in lower case, is that of a guide or of a way to install."""
    return bool(_GUIDES.fullmatch(name) or _INSTALLERS.fullmatch(name))


def in_file(path: Path) -> Iterator[Statement]:
    """Yields each release of torch and each CUDA that the file asks an installer for."""
    for number, line in enumerate(files.text_of(path).split("\n"), 1):
        where = f"{files.shown(path)}:{number}"
        if not re.search(r"rocm|xpu|[+/]cpu", line):
            yield from (Statement("torch", release, where) for release in _TORCH.findall(line))
            yield from (Statement("cuda", ".".join(parts), where) for parts in _CUDA.findall(line))
