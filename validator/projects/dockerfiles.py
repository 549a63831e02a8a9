"""Reads a Dockerfile as a build would: its stages and arguments, what it installs, and the folder that it needs."""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from validator.matrix.document import suggest
from validator.projects import clues, files, shell
from validator.projects.clues import axis_of
from validator.projects.installs import Installs
from validator.projects.needs import Needs, Statement
from validator.projects.shell import UNKNOWN
from validator.sources.registries import DOCKER_ARCHS
from validator.util.errors import UsageError

MAX_INSTRUCTIONS = 2000
_KEYWORDS = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL|STOPSIGNAL|USER|VOLUME|WORKDIR"
)
_CLASSIC_FLAGS = ("--from", "--chown", "--platform", "--interval", "--timeout", "--start-period", "--retries")
_PLATFORM_ARGUMENT = re.compile(r"\$\{?(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)\b")


@dataclass(frozen=True)
class Instruction:
    keyword: str
    arguments: tuple[str, ...]
    """As they are written. Those of ENV are names and values in turn."""
    flags: tuple[str, ...]
    is_json: bool
    heredocs: tuple[str, ...]
    lines: range
    """Counted from 1."""
    variables: dict[str, str] = field(default_factory=dict)

    def flag(self, name: str) -> list[str]:
        given = (flag.partition("=") for flag in self.flags)
        return [shell.expand(value, self.variables) for key, _, value in given if key == f"--{name}"]

    @property
    def mounts(self) -> list[dict[str, str]]:
        return [dict(option.partition("=")[::2] for option in mount.split(",")) for mount in self.flag("mount")]

    @property
    def sources(self) -> list[str]:
        """Returns the stages and images that the instruction takes files from."""
        return [*self.flag("from"), *(mount["from"] for mount in self.mounts if "from" in mount)]


@dataclass(frozen=True)
class Argument:
    name: str
    default: str | None
    """As it is written."""
    value: str
    instruction: Instruction


@dataclass(eq=False)
class Stage:
    name: str | None
    image: str
    """What FROM names, which may be an earlier stage."""
    start: Instruction
    parent: "Stage | None"
    env: dict[str, str]
    steps: list[Instruction] = field(default_factory=list)

    @property
    def lineage(self) -> "list[Stage]":
        """Returns the stages whose layers this one has, starting with the one that stands on an image."""
        stages = [self]
        while parent := stages[-1].parent:
            stages.append(parent)
        return stages[::-1]


class Dockerfile:
    """A Dockerfile as a build would read it, with the `given` arguments and for one target."""

    def __init__(
        self, path: Path, given: Mapping[str, str] | None = None, target: str | None = None, arch: str = "x86_64"
    ) -> None:
        self.path, self.name, self.text = path, files.shown(path), files.text_of(path)
        self.lines = self.text.split("\n")
        self.arguments: list[Argument] = []
        self.stages: list[Stage] = []
        self.given, self.target = given or {}, target
        self._escape = "`" if re.match(r"(#.*\n)*?#\s*escape\s*=\s*`", self.text) else "\\"
        cpu = DOCKER_ARCHS.get(arch, arch)
        automatic = {"PLATFORM": f"linux/{cpu}", "OS": "linux", "ARCH": cpu, "VARIANT": ""}
        self._globals = {side + key: value for side in ("TARGET", "BUILD") for key, value in automatic.items()}
        self._instructions = parse(self.text, self.name)
        self._walk()
        named = {stage.name: stage for stage in self.stages if stage.name}
        if target and target.lower() not in named:
            hint = suggest(target, named) if named else "none of its stages has a name"
            raise UsageError(f"{self.name} has no stage {target!r}; {hint}")
        self.final = named[target.lower()] if target else self.stages[-1]

    def _walk(self) -> None:
        variables = self._globals
        for step in self._instructions:
            if not _KEYWORDS.fullmatch(step.keyword):
                raise UsageError(f"{self.name}:{step.lines[0]}: {step.keyword[:40]!r} is not a Dockerfile instruction")
            if step.keyword == "FROM" and step.arguments:
                self.stages.append(self._stage(replace(step, variables=self._globals)))
                above = [earlier for stage in self.stages[-1].lineage for earlier in stage.steps]
                variables = dict(above[-1].variables if above else self.stages[-1].env)  # BuildKit hands ARGs down too.
            elif step.keyword == "ARG":
                for text in step.arguments:
                    self._declare(text, step, variables)
            elif step.keyword == "ENV" and self.stages:
                pairs = zip(step.arguments[::2], step.arguments[1::2], strict=True)
                values = {name: shell.expand(value, variables, self._escape) for name, value in pairs}
                self.stages[-1].env.update(values)
                variables.update(values)
            if self.stages and step.keyword != "FROM":
                self.stages[-1].steps.append(replace(step, variables=dict(variables)))
        if not self.stages:
            raise UsageError(f"{self.name} has no FROM line, so it is not a Dockerfile")

    def _declare(self, text: str, step: Instruction, variables: dict[str, str]) -> None:
        name, has_default, default = text.partition("=")
        inherited = self._globals.get(name) or variables.get(name, "")
        value = self.given.get(name, shell.expand(default, variables, self._escape) if has_default else inherited)
        variables[name] = value
        self.arguments.append(Argument(name, default if has_default else None, value, step))

    def _stage(self, step: Instruction) -> Stage:
        image = shell.expand(step.arguments[0], self._globals, self._escape).replace(UNKNOWN, "")
        name = step.arguments[2].lower() if len(step.arguments) > 2 and step.arguments[1].upper() == "AS" else None
        parent = next((stage for stage in self.stages if stage.name == image.lower()), None)
        base = clues.of_image(image)
        of_image = {"CUDA_VERSION": base.cuda} if base.family == "cuda" and base.cuda else {}
        return Stage(name, image, step, parent, dict(parent.env) if parent else of_image)

    @property
    def used(self) -> list[Stage]:
        """Returns the final stage and all that it needs, in the file's order."""
        by_name = {key: s for number, s in enumerate(self.stages) for key in (str(number), s.name) if key}
        found = [self.final]
        for stage in found:  # It grows as stages are found.
            needed = [stage.parent, *(by_name.get(name.lower()) for step in stage.steps for name in step.sources)]
            found += [other for other in dict.fromkeys(needed) if other and other not in found]
        return [stage for stage in self.stages if stage in found]

    def where(self, step: Instruction, text: str = "") -> str:
        """Returns `FILE:LINE` for the instruction's first line that has the text, or else for its first line."""
        return f"{self.name}:{files.line_with(text, self.lines, step.lines) or step.lines[0]}"

    def buildkit_features(self) -> Iterator[str]:
        """Yields each use of a feature that the classic builder would refuse or, worse, pass over in silence."""
        for step in self._instructions:
            flags = [flag.partition("=")[0] for flag in step.flags if not flag.startswith(_CLASSIC_FLAGS)]
            platform = _PLATFORM_ARGUMENT.search(" ".join((*step.flags, *step.arguments, *step.heredocs)))
            if step.heredocs:
                what = "a heredoc"
            elif flags:
                what = flags[0]
            elif platform:
                what = platform[0].strip("${")
            else:
                continue
            yield f"{self.where(step)} uses {what}"


def parse(text: str, name: str) -> list[Instruction]:
    parser = _parse_with_port if sys.version_info >= (3, 11) else _parse_with_go
    found = parser(text, name)
    if len(found) > MAX_INSTRUCTIONS:
        raise UsageError(f"{name}: a Dockerfile may have at most {MAX_INSTRUCTIONS:,} instructions")
    return found


def _parse_with_port(text: str, name: str) -> list[Instruction]:
    """Parses with a port of BuildKit's parser, which runs everywhere but needs Python 3.11."""
    from e2b_dockerfile_utils import parse_dockerfile_ast

    try:
        parsed = parse_dockerfile_ast(text).instructions
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    return [
        Instruction(
            step.name,
            tuple(word for n, word in enumerate(step.args) if step.name not in ("ENV", "LABEL") or n % 3 < 2),
            tuple(step.flags),
            step.json,
            tuple(heredoc.content for heredoc in step.heredocs),
            range(step.start_line, step.end_line + 1),
        )
        for step in parsed
    ]


def _parse_with_go(text: str, name: str) -> list[Instruction]:
    """Parses with BuildKit's own parser, which has no wheel for Linux on Arm."""
    try:
        import dockerfile
    except ImportError:
        raise UsageError(f"{name}: on this CPU, validator needs Python 3.11 or later to read a Dockerfile") from None
    try:
        parsed = dockerfile.parse_string(text)
    except dockerfile.GoParseError as error:
        raise UsageError(f"{name}: {error}") from None
    return [
        Instruction(
            step.cmd.upper(),
            step.value,
            step.flags,
            step.json,
            tuple(heredoc.content for heredoc in step.heredocs),
            range(step.start_line, step.end_line + 1),
        )
        for step in parsed
    ]


_MOST_FOLDERS_UP = 3


def installs_of(file: Dockerfile, context: Path) -> Needs:
    """Returns what the final stage, and the stages that it needs, install.

    System packages count only where they are shipped.
    """
    found, folders = Installs(context), dict[Stage | None, str]()
    shipped = file.final.lineage
    for stage in file.used:
        found.is_shipped, folders[stage] = stage in shipped, folders.get(stage.parent, "/")
        if not stage.parent:
            found.base(stage.image, file.where(stage.start))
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
    return found.needs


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
            found.append(Statement(str(axis), value, file.where(step, name), indirect=True))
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
