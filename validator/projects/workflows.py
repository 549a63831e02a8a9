"""Reads the jobs of a GitHub workflow and what their steps install, and turns their matrices into cells."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from validator.catalog import images, wheels
from validator.matrix import spellings
from validator.matrix.document import Node, suggest
from validator.matrix.expand import MAX_CELLS
from validator.matrix.model import AXES, Matrix, WorkflowRow
from validator.projects import clues
from validator.projects.clues import axis_of
from validator.projects.files import entries, plain
from validator.projects.installs import Installs
from validator.projects.needs import Needs, Statement
from validator.projects.shell import UNKNOWN
from validator.util import versions
from validator.util.errors import UsageError
from validator.util.wording import counted

Combination = dict[str, Any]
"""Values by key. A value is a text, or a list or a mapping of values."""
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_MOST_COMPARISONS = 5_000_000


@dataclass(frozen=True)
class Job:
    name: str
    fields: dict[str, Node]
    env: dict[str, Node]
    """The workflow's variables, and its own."""

    @property
    def matrix(self) -> Node | None:
        return entries(self.fields.get("strategy")).get("matrix") or self.fields.get("matrix")

    @property
    def builds_images(self) -> bool:
        steps = plain(self.fields["steps"]) if "steps" in self.fields else ""
        return bool(re.search(r"(docker|podman)( buildx)? (build|bake)|build-push-action", str(steps)))

    @property
    def computed(self) -> dict[str, Node]:
        """Returns the parts of the job's matrix that only GitHub can fill in, such as `fromJSON(...)`."""
        parts = entries(self.matrix) if self.matrix and self.matrix.kind == "mapping" else {"matrix": self.matrix}
        return {
            key: node for key, node in parts.items() if node and isinstance(node.value, str) and "${{" in node.value
        }

    def combinations(self) -> list[Combination]:
        """Returns the combinations of the job's matrix as GitHub expands them, without the computed parts."""
        given = {key: node for key, node in entries(self.matrix).items() if key not in self.computed}
        axes = {key: [plain(item) for item in node.items()] for key, node in given.items()}
        include, exclude = ([r for r in axes.pop(key, ()) if isinstance(r, dict)] for key in ("include", "exclude"))
        count = math.prod(map(len, axes.values()))
        if self.matrix and (count > MAX_CELLS or count * len(include + exclude) > _MOST_COMPARISONS):
            raise self.matrix.error("this matrix has far more than the 256 jobs that GitHub allows")
        product = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()) if axes)
        kept = [found for found in product if not any(_covers(row, found) for row in exclude)]
        added = []
        for row in include:
            fitting = [found for found in kept if _covers({key: row[key] for key in row.keys() & axes}, found)]
            for found in fitting:
                found.update({key: value for key, value in row.items() if key not in axes})
            if not fitting:
                added.append(row)
        return kept + added


def _covers(wanted: Any, actual: Any) -> bool:
    """Tells whether a value matches the wanted one. A mapping matches another that has more keys."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(key in actual and _covers(value, actual[key]) for key, value in wanted.items())
    return bool(wanted == actual)


def jobs(root: Node) -> list[Job]:
    """Returns the jobs of a whole workflow, or of a block of one: jobs by name, one job, its `strategy` or `matrix`."""
    top = entries(root)
    if "jobs" not in top and top.keys() & {"strategy", "matrix"}:
        return [Job("", top, {})]
    named = {name: entries(node) for name, node in entries(top.get("jobs", root)).items()}
    found = [Job(name, own, entries(top.get("env")) | entries(own.get("env"))) for name, own in named.items()]
    return found if "jobs" in top else [job for job in found if "strategy" in job.fields]


def leaf_values(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yields each text in a value, with the way to it, as in `card.runner`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaf_values(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        yield from (leaf for inner in value for leaf in leaf_values(inner, path))
    else:
        yield path, value


def filled(text: str, job: Job, combination: Combination) -> str:
    """Returns the text with `${{ matrix.KEY }}` and `${{ env.NAME }}` replaced, and other expressions as UNKNOWN."""
    values = {f"env.{name}": node.value for name, node in job.env.items() if isinstance(node.value, str)}
    for path, value in leaf_values(combination, "matrix"):
        values[path] = f"{values[path]} {value}" if path in values else value
    for _ in range(2):  # A variable may in turn hold a value of the matrix.
        text = _EXPRESSION.sub(lambda found: values.get(found[1], UNKNOWN), text)
    return text


RUNNER = re.compile(r"ubuntu-(latest|\d\d\.\d\d-\w)|windows|macos|self-hosted", re.IGNORECASE)
"""Names that cannot be an image's system."""
_RUNNER_KEYS = re.compile(r"(.*[._-])?(os|runner|runs[-_]on|platform|arch|machine|host|labels?)", re.IGNORECASE)
_IMAGE_KEYS = re.compile(r"(.*[._-])?(image|container|base)", re.IGNORECASE)
_OTHER_SYSTEM = re.compile(r"\b(windows|win(32|64|_amd64)?|macos|osx|darwin)\b", re.IGNORECASE)
_NO_CUDA = re.compile(r"(.*\+)?(cpu(only)?|(rocm|xpu|hip|mps|metal|vulkan)[\w.-]*)", re.IGNORECASE)
_ARCHS = {"aarch64": r"\b(arm(64)?|aarch64|graviton)\b", "x86_64": r"\b(x64|x86[_-]64|amd64)\b|^ubuntu-(latest|\d)"}


@dataclass
class Projection:
    """One job's matrix, as far as it concerns cells."""

    rows: list[tuple[WorkflowRow, Combination]] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    foreign: dict[str, None] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)

    def notes(self) -> Iterator[str]:
        if foreign := [key for key in self.foreign if key not in self.used]:
            yield f"left out the keys that are not axes of a cell: {', '.join(foreign)}"
        for reason, count in self.dropped.items():
            yield f"left out {counted(count, 'row')} {reason}"
        if on_arm := sum(given.arch == "aarch64" for given, _ in self.rows):
            yield f"{counted(on_arm, 'row')} on Arm runners will be tested on aarch64 hosts only"


def matrix(root: Node, path: Path, job_name: str | None, given: Collection[str] = ()) -> Matrix:
    """Returns a matrix with the rows of one of the workflow's jobs. `given` are the axes that flags replace."""
    job, notes = choose(jobs(root), str(path), job_name, given)
    found, rows = project(job), []
    projected = found.rows
    if not projected and not found.dropped:
        projected = [(WorkflowRow({}, None), {})]
    for row, combination in projected:
        more, assumed = _completed(dict(row.row), job, combination, path, given)
        rows.append(WorkflowRow(more, row.arch))
        notes += assumed
    notes += [*found.notes(), *(f"left out {key}, which only GitHub can compute" for key in job.computed)]
    if not rows:
        raise UsageError(f"{path}: the matrix has no row for CUDA on Linux; {'; '.join(notes)}")
    return Matrix(str(path), str(path.parent.absolute()), rows=tuple(rows), notes=tuple(dict.fromkeys(notes)))


def choose(jobs: Sequence[Job], source: str, name: str | None, given: Collection[str] = ()) -> tuple[Job, list[str]]:
    """Returns the named job, or else the only one whose matrix can be read and has CUDA or torch, and notes."""
    with_matrix = [job for job in jobs if job.matrix]
    names = [job.name for job in with_matrix]
    if name and any(names) and name not in names:
        raise UsageError(f"{source} has no job {name!r} with a matrix; {suggest(name, names)}")
    named = [job for job in with_matrix if not name or job.name in (name, "")]
    relevant = [job for job in named if project(job).used or _blocking(job, ())]
    if not relevant:
        which = f"the matrix of the job {name!r} has no" if name else "no job has a matrix with a"
        raise UsageError(f"{source}: {which} CUDA or torch axis; try `validator init --from {source}`")
    readable = [job for job in relevant if not _blocking(job, given)]
    if not readable:
        key, node = next(iter(_blocking(relevant[0], given).items()))
        fix = f"pass its values with --{axis_of(key)}" if axis_of(key) else "write its values out in a matrix file"
        raise node.error(f"`{key}` is computed while the workflow runs, so it cannot be read here; {fix}")
    if readable[1:]:
        listed = ", ".join(job.name for job in readable)
        raise UsageError(f"{source} has several jobs with a matrix; choose one with --job: {listed}")
    others = [job.name for job in relevant if job is not readable[0]]
    note = (
        f"took the job {readable[0].name}, since the matrix of {', '.join(others)} is computed while the workflow runs"
    )
    return readable[0], [note] if others else []


def _blocking(job: Job, given: Collection[str]) -> dict[str, Node]:
    """Returns the computed parts without which the cells would be other than the workflow's."""
    needed = {"cuda", "cudnn", "torch", "python"} - set(given)
    whole = ("matrix", "include", "exclude")
    return {key: node for key, node in job.computed.items() if key in whole or axis_of(key) in needed}


def project(job: Job) -> Projection:
    """Reduces a job's matrix to the rows and the keys that concern cells."""
    found = Projection(used={key for key in job.computed if axis_of(key) in ("cuda", "torch")})
    runs_on = [text for _, text in leaf_values(plain(job.fields["runs-on"]))] if "runs-on" in job.fields else []
    read = []
    for combination in job.combinations():
        leaves = [(path, filled(text, job, {})) for path, text in leaf_values(combination)]
        runner = [filled(text, job, combination) for text in runs_on]
        runner += [text for path, text in leaves if _RUNNER_KEYS.fullmatch(path)]
        values, keys, problem = _values(leaves)
        found.foreign.update(dict.fromkeys(combination))
        found.used |= keys
        if any(map(_OTHER_SYSTEM.search, runner)):
            problem = "for Windows or macOS"
        arch = next((arch for arch, sign in _ARCHS.items() if any(re.search(sign, t, re.I) for t in runner)), None)
        is_both = any(re.search(r"amd64.*arm64|arm64.*amd64", text) for _, text in leaves)  # As buildx takes them.
        read.append((WorkflowRow(values, None if is_both else arch), combination, problem))
    has_cuda = any("cuda" in row.row for row, _, _ in read)
    for row, combination, problem in read:
        if problem or (has_cuda and not row.row.keys() & {"cuda", "image"}):
            found.dropped[problem or "without CUDA"] += 1
        else:
            found.rows.append((row, combination))
    if not any(row.row.keys() & {"cuda", "torch", "image"} for row, _, _ in read):
        found.used = {key for key in found.used if key in job.computed}
    return found


def _values(leaves: Sequence[tuple[str, str]]) -> tuple[dict[str, str], set[str], str | None]:
    """Returns the row's values by axis, the keys that gave them, and why the row is no cell if it is none."""
    values: dict[str, str] = {}
    of_image: dict[str, str] = {}
    keys, problem = set(), None
    for path, text in leaves:
        key = path.partition(".")[0]
        axis = axis_of(path.rpartition(".")[2]) or axis_of(path)
        if axis == "torch" and not re.search(r"(?i)\d|latest|stable|nightly|pre|" + UNKNOWN, text):
            axis = None  # As in `torch_base: small`.
        if not axis and re.fullmatch(r"cu(da)?-?1\d\.?\d(\.\d)?", text):
            axis = "cuda"
        names_a_runner = re.search(r"(?i)runner|runs.on|machine|host|label", path)  # It may build for CUDA.
        is_switched_off = axis == "cuda" and text.lower() in ("none", "false", "no", "off")
        if (_NO_CUDA.fullmatch(text) and not names_a_runner) or is_switched_off:
            problem = "without CUDA"
        elif _IMAGE_KEYS.fullmatch(path) and re.search("[:/]", text) and UNKNOWN not in text:
            of_image = _of_image(text)
            keys.add(key)
        elif axis in AXES and text and not (axis == "os" and images.glibc(text) is None):
            if value := _value(str(axis), text):
                values[str(axis)] = max(value, values.get(str(axis), ""), key=len)  # The more exact of two spellings.
                keys.add(key)
            elif axis in ("cuda", "torch", "python") and text.lower() not in ("true", "yes", "on"):
                problem = problem or f"with {path} {text.replace(UNKNOWN, '...')!r}, which is not a version"
    if "image" in of_image:
        return (values if values.keys() & {"cuda", "torch"} else of_image), keys, problem
    return of_image | values, keys, problem


def _value(axis: str, text: str) -> str | None:
    if axis == "cuda":
        text = re.sub(r"(?<=\d)[-_](?=\d)", ".", re.sub(r"-(cudnn|base|runtime|devel).*", "", text))
    elif axis == "torch":
        text = {"stable": "latest", "pre": "nightly"}.get(text.lower(), text.removesuffix(".*"))
    with suppress(spellings.BadValue):
        value = spellings.value(axis, text)
        return None if spellings.is_range(value) else value
    return None


def _of_image(image: str) -> dict[str, str]:
    base = clues.of_image(image)
    if base.family == "cuda":
        values = {"cuda": base.cuda, "os": base.os, "flavor": base.flavor}
        return {axis: value for axis, value in values.items() if value}
    return {"image": image} if base.brings_torch or base.cuda else {}


def installs_of(job: Job, combination: Combination, folder: Path) -> Needs:
    """Returns what the job's steps install."""
    found = Installs(folder)
    variables = {name: filled(str(node.value), job, combination) for name, node in job.env.items()}
    container = job.fields.get("container")
    if image := container and entries(container).get("image", container):
        found.base(filled(str(image.value), job, combination), image.where)
    for step in map(entries, job.fields["steps"].items() if "steps" in job.fields else ()):
        action = str(step["uses"].value) if "uses" in step else ""
        for key, node in entries(step.get("with")).items():
            if key == "python-version":
                axis = "python"
            elif key == "cuda" and "cuda" in action:
                axis = "cuda"
            else:
                continue
            if value := _value(axis, filled(str(node.value), job, combination)):
                found.needs.statements.append(Statement(axis, value, node.where))
        if script := step.get("run"):
            own = {name: str(node.value) for name, node in entries(step.get("env")).items()}
            own = {name: filled(text, job, combination) for name, text in own.items()}
            found.script(filled(str(script.value), job, combination), variables | own, "/", script.where)
    return found.needs


def _completed(
    row: dict[str, str], job: Job, combination: Combination, path: Path, given: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Returns the row with its missing CUDA or torch filled in, and notes on where they came from.

    A cell needs both, where a matrix may vary just one.
    """
    missing = {"cuda", "torch"} - row.keys() - set(given)
    if "image" in row or not missing:
        return row, []
    installed, notes = installs_of(job, combination, repository_of(path)), []
    for statement in (*installed.statements, *clues.statements(installed.packages)):
        axis, value = statement.about, statement.value
        if axis == "build":
            axis, value = "cuda", versions.cuda_of(value)
        if axis in missing and axis not in row:
            row[axis] = value
            notes.append(f"the matrix has no {axis} axis, so {axis} is taken from {statement.where}")
    if "torch" in missing and "torch" not in row:
        row["torch"] = _newest_torch(row["cuda"]) if "cuda" in row else "latest"
        notes.append("the job names no torch, so each row gets the newest for its CUDA; --torch chooses another")
    if "cuda" in missing and "cuda" not in row:
        row["cuda"] = wheels.usual_cuda(row.get("torch", "latest"))
        notes.append("the job names no CUDA, so each row gets that of its torch on PyPI; --cuda chooses another")
    return row, notes


def _newest_torch(cuda: str) -> str:
    major = f"cu{versions.trim(cuda, 1)}"
    fitting = [v for v in wheels.torch_releases() if any(b.startswith(major) for b in wheels.torch_builds(v, "x86_64"))]
    return versions.trim(versions.newest(fitting), 2) if fitting else "latest"


def repository_of(workflow: Path) -> Path:
    folder = workflow.absolute().parent
    return folder.parent.parent if folder.parent.name == ".github" else folder
