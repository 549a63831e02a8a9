"""Which build arguments carry a cell's axes into a Dockerfile, and with what values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from validator import versions
from validator.matrix.dockerfile import PLACEHOLDER
from validator.projects.axis_names import axis_of
from validator.projects.dockerfiles import Dockerfile

_BUILD = re.compile(r"(?:(?<=/)|(?<=\+)|^)cu\d{3}(?=/?$)")


@dataclass(frozen=True)
class Goal:
    """What one cell asks of a Dockerfile. None leaves that part as the file has it."""

    cuda: str | None = None
    torch: str | None = None
    """A whole release, without its build."""
    build: str | None = None
    """The build of torch that goes with this CUDA."""
    cudnn: str | None = None
    python: str | None = None
    os: str | None = None
    flavor: str | None = None

    @property
    def placeholders(self) -> dict[str, str]:
        values = {**vars(self), "cuda_short": self.cuda and versions.trim(self.cuda, 2)}
        if (release := versions.parts(self.torch or ""))[:1] == (2,):
            values["torchvision"] = ".".join(map(str, (0, release[1] + 15, *release[2:])))
        return {name: value for name, value in values.items() if value}


def chosen(file: Dockerfile, written: Mapping[str, str], goal: Goal) -> dict[str, str]:
    """The matrix's own arguments, and those of the file that an axis is recognised in."""
    found: dict[str, str] = {}
    has_default = {argument.name for argument in file.arguments if argument.default is not None}
    for argument in file.arguments:
        is_derived = "$" in (argument.default or "") or (argument.default is None and argument.name in has_default)
        if not is_derived and (value := _in_its_spelling(argument.name, argument.value, goal)):
            found.setdefault(argument.name, value)
    values = goal.placeholders
    return found | {name: PLACEHOLDER.sub(lambda word: values.get(word[1], ""), text) for name, text in written.items()}


def _in_its_spelling(name: str, default: str, goal: Goal) -> str | None:
    """The cell's value, spelled as the argument's default is."""
    axis, values = axis_of(name), goal.placeholders
    if goal.torch == "nightly" and (axis or "").startswith("torch"):
        return None  # No version stands for it.
    if axis in ("torch", "torchvision", "torchaudio") and re.fullmatch(r"(\d\.\d+(\.\d+)?(\+cu\d+)?)?", default):
        release, plus, build = default.partition("+")
        release = values.get("torch" if axis == "torchaudio" else str(axis), release)
        return release + plus + (goal.build or build if plus else "") if goal.torch or (plus and goal.build) else None
    if _BUILD.search(default):
        return goal.build and _BUILD.sub(goal.build, default)
    if axis == "cuda" and goal.cuda:
        minor = versions.trim(goal.cuda, 2)
        spellings = {
            r"(\d+\.\d+\.\d+)?": goal.cuda,
            r"\d+\.\d+": minor,
            r"\d+-\d+": minor.replace(".", "-"),
            r"\d{3}": (goal.build or "").removeprefix("cu"),
            r"\d\d": versions.trim(minor, 1),
        }
        return next((value for shape, value in spellings.items() if re.fullmatch(shape, default)), None)
    if axis == "python" and goal.python and (found := re.fullmatch(r"(python)?3(\.?)\d+(\.\d+)?|", default)):
        return (found[1] or "") + (goal.python if found[2] != "" else versions.trim(goal.python, 2).replace(".", ""))
    if axis == "os" and goal.os:
        return goal.os.removeprefix("ubuntu") if re.fullmatch(r"\d\d\.\d\d", default) else goal.os
    if axis == "cudnn" and versions.parts(goal.cudnn or "") and re.fullmatch(r"(\d+(\.\d+){2,3})?", default):
        return goal.cudnn
    return goal.flavor if axis == "flavor" else None
