"""What a Dockerfile stands on and installs, and which folder it is built from."""

import posixpath
import re
import shlex
from functools import partial
from pathlib import Path

from validator.matrix import spellings
from validator.projects import shell
from validator.projects.axis_names import axis_of
from validator.projects.dockerfiles import Dockerfile, Instruction, Stage
from validator.projects.installs import Installs
from validator.projects.needs import Statement
from validator.projects.shell import UNKNOWN

_MOST_FOLDERS_UP = 3


def installs_of(file: Dockerfile, context: Path) -> Installs:
    """Returns what the final stage, and the stages that it needs, install.

    System packages count only where they are shipped.
    """
    found, folders = Installs(context), dict[Stage | None, str]()
    shipped = file.final.lineage
    for stage in file.used:
        if not stage.parent:
            found.base(stage.image, file.where(stage.start), is_final=stage in shipped)
        found.keeps_system_packages, folders[stage] = stage in shipped, folders.get(stage.parent, "/")
        for step in stage.steps:
            texts = [shell.expand(text, step.variables) for text in step.arguments]
            if step.keyword == "WORKDIR" and texts:
                folders[stage] = posixpath.join(folders[stage], texts[0])
            elif step.keyword in ("COPY", "ADD") and len(texts) > 1 and not step.flag("from"):
                target = posixpath.join(folders[stage], texts[-1])
                if not step.heredocs:
                    into_folder = texts[-1].endswith(("/", ".")) or len(texts) > 2
                    for source in texts[:-1]:
                        found.files.copy(source, target, into_folder)
                for content in step.heredocs:
                    found.files.written[posixpath.basename(target)] = content, file.where(step)
            elif step.keyword == "RUN":
                for source, target in _bind_mounts(step):
                    found.files.copy(source, posixpath.join(folders[stage], target), into_folder=False)
                found.script(_script(step), step.variables, folders[stage], partial(file.where, step))
    found.needs.statements += _of_variables(file)
    for argument in file.arguments:
        if re.fullmatch(r"(PIP|UV)_\w*(INDEX|FIND_LINKS)(_URL)?", argument.name) and argument.value in ("", UNKNOWN):
            place = file.where(argument.instruction, argument.name)
            found.needs.notes.append(f"{place} may be given an index in {argument.name}; if so, list it under packages")
    return found


def _bind_mounts(step: Instruction) -> list[tuple[str, str]]:
    """Returns what a RUN mounts from the context, and where."""
    binds = [mount for mount in step.mounts if mount.get("type", "bind") == "bind" and "from" not in mount]
    return [(m.get("source") or m.get("src") or ".", m.get("target") or m.get("dst") or ".") for m in binds]


def _script(step: Instruction) -> str:
    """Returns the shell script that a RUN runs."""
    line = shlex.join(step.arguments) if step.is_json else " ".join(step.arguments)
    if not step.heredocs:
        return line
    if re.fullmatch(r"\s*(\S*sh(\s+-\w+)*\s*)?<<-?\S+(\s+\S*sh(\s+-\w+)*)?\s*", line):
        return "" if re.match(r"#!.*(python|perl|node)", step.heredocs[0]) else step.heredocs[0]
    return re.sub(r"<<-?\S+", "", line)


def _of_variables(file: Dockerfile) -> list[Statement]:
    """Returns the versions that variables such as PYTHON_VERSION hint at.

    They serve where a script that is not read here does the installing.
    """
    found = []
    named = [(a.name, a.value, a.instruction) for a in file.arguments]
    steps = (step for stage in file.used for step in stage.steps if step.keyword == "ENV")
    named += [(name, step.variables[name], step) for step in steps for name in step.arguments[::2]]
    for name, value, step in named:
        axis = axis_of(name)
        if axis in ("python", "torch") and re.fullmatch(r"\d\.\d+(\.\d+)?", value):
            found.append(Statement(str(axis), spellings.value(str(axis), value), file.where(step, name), indirect=True))
    return found


def context_of(file: Dockerfile, top: Path) -> Path:
    """Guesses the folder that the file is built from.

    That is the file's own folder or one above it, up to `top`: the nearest that has the most of what the file copies.
    """
    steps = [step for stage in file.used for step in stage.steps]
    copies = (s for s in steps if s.keyword in ("COPY", "ADD") and not (s.flag("from") or s.heredocs))
    sources = [shell.expand(text, step.variables) for step in copies for text in step.arguments[:-1]]
    sources += [source for step in steps for source, _ in _bind_mounts(step)]
    names = [posixpath.normpath(s.lstrip("/") or ".") for s in sources if "://" not in s and UNKNOWN not in s]
    own = file.path.absolute().parent
    folders = [own, *(above for above in own.parents[:_MOST_FOLDERS_UP] if above.is_relative_to(top.absolute()))]

    def merit(folder: Path) -> tuple[int, bool]:
        there = sum(name == "." or "**" in name or any(folder.glob(name)) for name in names)
        marks = ("pyproject.toml", "setup.py", "requirements.txt", ".dockerignore", ".git")
        return there, any((folder / mark).exists() for mark in marks)

    return max(folders, key=merit)
