"""Finds the step and the cause in the output of a failed build, from BuildKit or from the classic builder."""

import re
from collections.abc import Sequence

from validator.diagnosis import logs, text
from validator.diagnosis.causes import describe, named
from validator.diagnosis.facts import Facts
from validator.errors import CellProblem, CombinationFault

_STEP = re.compile(r"#\d+ \[(?:\S+ +)? ?\d+/\d+\] (.+)|Step \d+/\d+ : (.+)")
_FAILED = re.compile(r"(#\d+) ERROR:")
_MARKED_LINE = re.compile(r"\s*(\d+) \| >>> ")
_OF_THE_BUILDER = re.compile(r"#\d+ (ERROR|DONE|CACHED|\.\.\.)|\s*--->|Removing intermediate|The command '")
_SAYS_ERROR = re.compile(r"(?i)\berror\b|^E: |not found|no such|failed|fatal|\u00d7")


def step_begun(line: str) -> str | None:
    found = _STEP.match(line)
    return (found[1] or found[2]) if found else None


def failure(lines: Sequence[str], name: str) -> CellProblem:
    """`name` is the Dockerfile's. A fault of the network or the disk is an error, and any other fails the cell."""
    failed = next((found[1] for line in lines if (found := _FAILED.match(line))), None)
    own = [line for line in lines if line.startswith(f"{failed} ")] if failed else list(lines)
    start = max((number for number, line in enumerate(own) if step_begun(line)), default=None)
    step = step_begun(own[start]) if start is not None else None
    printed = (
        [line for line in own if not _OF_THE_BUILDER.match(line) and not step_begun(line)]
        if failed
        else [line for line in own[(start or 0) + 1 :] if not _OF_THE_BUILDER.match(line)]
    )
    said = logs.clean("\n".join(printed)).splitlines() if step else []
    telling = [line for line in said if _SAYS_ERROR.search(line)][-2:] or said[-2:]
    verdict = next(
        (line for line in reversed(lines) if line.startswith(("ERROR: ", "The command '"))), "".join(lines[-1:])
    )
    status = re.search(r"(?:exit|non-zero) code: (\d+)", verdict)
    words = " ".join(telling if status else [re.sub(r"^ERROR: (failed to (build|solve): )*", "", verdict)])
    number = next((found[1] for line in lines if (found := _MARKED_LINE.match(line))), None)
    summary = f"{name}{f':{number}' if number else ''} failed to build"
    summary += f" at `{_shortened(step, 100)}`" if step else ""
    summary += (f", with exit status {status[1]}" if status else "") + (f": {_shortened(words, 400)}" if words else "")
    causes = [
        named(found) for found in text.match("\n".join([*said, *([] if status else [verdict])]), Facts(), guesses=False)
    ]
    if causes and causes[0].blames_surroundings:
        return CellProblem(causes[0].id, summary)
    if not (status or number or step or re.search("parse error|no such file|not found", verdict)):
        return CellProblem("image-build-failed", summary, "read the builder's output in the cell's log")
    if causes and not causes[0].catch_all:
        return CombinationFault(causes[0].id, summary, describe(causes[0].id, Facts()).fix)
    return CombinationFault("dockerfile-step-failed", summary)


def _shortened(words: str, length: int) -> str:
    words = " ".join(words.split())
    return words if len(words) <= length else f"{words[:length]}..."
