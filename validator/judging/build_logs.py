"""Finds the step and the cause in the output of a failed build, from BuildKit, Docker's classic builder or Podman."""

import re
from collections.abc import Sequence

from validator.causes import named
from validator.causes.cleaning import clean
from validator.judging import logs
from validator.judging.facts import Facts
from validator.util.errors import CellProblem, CombinationFault
from validator.util.wording import shortened

_STEP = re.compile(r"#\d+ \[(?:\S+ +)? ?\d+/\d+\] (.+)|(?:Step \d+/\d+ |(?:\[\d+/\d+\] )?STEP \d+/\d+): (.+)")
_FAILED = re.compile(r"(#\d+) ERROR:")
_MARKED_LINE = re.compile(r"\s*(\d+) \| >>> ")
_OF_THE_BUILDER = re.compile(
    r"#\d+ (ERROR|DONE|CACHED|\.\.\.)|\s*---?>|Removing intermediate|The command '|building at STEP |"
    r'time="\S+" level=\w+ msg='
)
_NOT_STARTED = "error running container: "
"""Podman's words when its runtime cannot start a step. It then reports an exit status, as if the command had run."""
_LAST_WORDS = ("ERROR: ", "The command '", "building at STEP ")
_PREAMBLE = re.compile(
    r'^ERROR: (failed to (build|solve|compute cache key|calculate checksum of ref \S+): )*|^building at STEP ".*?": '
)
_NOT_GIVEN = {
    r"secret (\S+): not found": "pass it with --secret id={0},env=VARIABLE, or under `secrets` in the matrix",
    r"base name \(\W*(\w+)\W*\) should not be blank": "pass --build-arg {0}=IMAGE, or set it under `args`",
}
"""What the build needed from the user. That says nothing about the cell."""
_SAYS_ERROR = re.compile(r"(?i)error\b|^E: |not found|no such|failed|fatal|\u00d7")


def step_begun(line: str) -> str | None:
    """Returns the instruction of the step that this line begins, if it begins one."""
    found = _STEP.match(line)
    return (found[1] or found[2]) if found else None


def is_a_steps_output(line: str) -> bool:
    return not _OF_THE_BUILDER.match(line) and not step_begun(line)


def exit_status(last_word: str) -> str | None:
    """Returns the exit status of the command that failed, if the builder's last word is about one."""
    found = re.search(r"(?:(?:exit|non-zero) code:|while running runtime: exit status) (\d+)", last_word)
    return found[1] if found else None


def failure(lines: Sequence[str], name: str) -> CellProblem:
    """Returns the problem that a failed build's output shows.

    `name` is the Dockerfile's. A fault of the network or the disk is an error, and any other fails the cell.
    """
    step, said = _failed_step(lines)
    last_word = next((line for line in reversed(lines) if line.startswith(_LAST_WORDS)), "".join(lines[-1:]))
    status = exit_status(last_word)
    number = _first_match(_MARKED_LINE, lines)
    if not status:  # No command failed, so the builder itself has the reason.
        said = [_PREAMBLE.sub("", last_word)]
    telling = [line for line in said if _SAYS_ERROR.search(line)][-2:] or said[-2:]
    summary = f"{name}:{number} failed to build" if number else f"{name} failed to build"
    if step:
        summary += f" at `{shortened(step, 100)}`"
    if status:
        summary += f", with exit status {status}"
    if telling:
        summary += f": {shortened(' '.join(telling), 400)}"
    for sign, fix in _NOT_GIVEN.items():
        if not status and (found := re.search(sign, last_word)):
            return CellProblem("image-build-failed", summary, fix.format(found[1]))
    cause = next(map(named, logs.match("\n".join(said), Facts(), guesses=False)), None)
    if cause and cause.blames_surroundings:
        return CellProblem(cause.id, summary)
    if any(line.startswith(_NOT_STARTED) for line in said):
        return CellProblem("image-build-failed", summary, "Podman could not start the step; `podman build` says why")
    if not (status or number or step or re.search("parse error|no such file|not found", last_word)):
        return CellProblem("image-build-failed", summary, "read the builder's output in the cell's log")
    return CombinationFault(cause.id if cause and not cause.catch_all else "dockerfile-step-failed", summary)


def _first_match(pattern: re.Pattern[str], lines: Sequence[str]) -> str | None:
    """Returns the pattern's first group, from the first line that it matches."""
    return next((found[1] for found in map(pattern.match, lines) if found), None)


def _failed_step(lines: Sequence[str]) -> tuple[str | None, list[str]]:
    """Returns the step that failed, and what it printed.

    BuildKit numbers its lines by step, since it runs several at once.
    """
    failed = _first_match(_FAILED, lines)
    if failed:
        lines = [line for line in lines if line.startswith(f"{failed} ")]
    starts = [number for number, line in enumerate(lines) if step_begun(line)]
    if not starts or (not failed and lines[starts[-1]].startswith("#")):
        return None, []
    own = lines[starts[0] if failed else starts[-1] :]
    printed = [line for line in own if is_a_steps_output(line)]
    return step_begun(own[0]), clean("\n".join(printed)).splitlines()
