"""The answer of `solve`, as data and as a view."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from pydantic import Field

from validator.model import DriverMove, Finding, Record, Upgrade, Verdict
from validator.reports import wording
from validator.reports.blocks import Block, Code, Heading, Items
from validator.util.errors import Exit
from validator.util.wording import counted, listed


class RuledOut(Record):
    """A release that was judged and passed over."""

    package: str | None
    version: str | None
    verdict: Verdict
    cause: str
    host: str | None = None
    summary: str


class HeldBack(Record):
    """Why a package is not at its newest release."""

    package: str
    newest: str
    verdict: Verdict = "fail"
    cause: str
    host: str | None = None
    summary: str
    drivers: list[DriverMove] = Field(default=[], description="The driver upgrade that lifts this, if one does.")


class Change(Record):
    package: str
    old: str | None
    new: str | None


class Solution(Record):
    """One stack, and the hosts that it serves."""

    verdict: Verdict
    predicted: bool = Field(default=True, description="It has not been run on each of its hosts.")
    hosts: list[str]
    cuda: str
    python: str
    image: str
    system_packages: list[str]
    torch: str | None = Field(default=None, description="The release with its build: 2.10.0+cu128.")
    options: list[str] = Field(default=[], description="An installer's options for the indexes beside the main one.")
    install: list[str] = Field(description="The requirements that decide the GPU code. An installer finds the rest.")
    added: list[str] = Field(default=[], description="The packages among those that are needed but not declared.")
    library_path: list[str] = Field(default=[], description="Folders below site-packages, for LD_LIBRARY_PATH.")
    pins: dict[str, str] = Field(description="The version of every package of the lock.")
    held_back: list[HeldBack] = []
    causes: list[Finding] = Field(default=[], description="What limits it.")
    known_defects: list[Finding] = []
    notes: list[str] = []
    changes: list[Change] | None = Field(default=None, description="With --from, the packages that change.")
    diff: list[str] = Field(default=[], description="With --from, the lines of a patch for the project's files.")
    verified: Verdict | None = Field(default=None, description="With --verify, its verdict on this host.")


class Answer(Record):
    """What `solve` has found."""

    solutions: list[Solution] = Field(description="One stack for every host, or else the fewest that serve them.")
    unserved: list[str] = Field(default=[], description="The hosts on which nothing was found to work.")
    causes: list[Finding] = Field(default=[], description="If no stack serves every host, why the newest does not.")
    upgrade: Upgrade | None = Field(default=None, description="The smallest one after which one stack serves all.")
    gave_up: bool = Field(default=False, description="The search reached its limit, so there may be a stack still.")
    ruled_out: list[RuledOut] = []
    notes: list[str] = []

    @property
    def exit_code(self) -> Exit:
        if self.unserved or len(self.solutions) > 1:
            return Exit.UNKNOWN if self.gave_up else Exit.FAILED
        verdicts = {self.solutions[0].verdict, self.solutions[0].verified or "pass"}
        if "fail" in verdicts:
            return Exit.FAILED
        return Exit.OK if verdicts <= {"pass", "limited"} else Exit.UNKNOWN


def blocks(answer: Answer) -> Iterator[Block]:
    """Yields the answer for people."""
    if answer.unserved or len(answer.solutions) > 1:
        where = "every host" if answer.solutions or answer.unserved[1:] else answer.unserved[0]
        found = "The search reached its limit before it found a stack that runs" if answer.gave_up else "No stack runs"
        yield Items([row for cause in answer.causes for row in wording.cause_items(cause)[:1]], f"{found} on {where}.")
        if answer.upgrade:
            yield Heading(f"The smallest upgrade: {_moves(answer.upgrade.moves)}, and take {answer.upgrade.cell}.")
        if answer.solutions:
            lost = f", and none runs on {listed(answer.unserved)}" if answer.unserved else ""
            yield Heading(f"As the drivers are, it takes {counted(len(answer.solutions), 'stack')}{lost}.")
    for solution in answer.solutions:
        yield from _solution(solution)
    if answer.notes:
        yield Items([("note", note) for note in answer.notes])


def _solution(solution: Solution) -> Iterator[Block]:
    evidence = "predicted from the wheels; nothing was run" if solution.verified is None else "run here"
    if solution.verified and solution.predicted:
        evidence = f"predicted; run on this host: {solution.verified}"
    yield Heading(f"For {listed(solution.hosts)}: {solution.verdict} ({evidence})")
    if solution.changes == [] and not solution.diff:
        yield Heading("No package has to change.")
    elif solution.changes:
        changed = [line for one in solution.changes for line in _lines_of(one)]
        yield Heading(f"Change {counted(len(solution.changes), 'package')}:")
        yield from [Code("\n".join(solution.diff))] if solution.diff else map(Code, changed)
    if solution.changes != []:
        yield Heading("Install:")
        yield Code(shlex.join(["pip", "install", *solution.options, *solution.install]))
    if solution.library_path:
        site = "$(python -c \"import sysconfig; print(sysconfig.get_path('purelib'))\")"
        folders = ":".join(f"$site/{folder}" for folder in solution.library_path)
        yield Code(f"site={site}")
        yield Code(f'export LD_LIBRARY_PATH="{folders}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    rows = [("image", solution.image), ("python", solution.python), ("system", " ".join(solution.system_packages))]
    rows += [("held back", _held_back([*same])) for _, same in groupby(solution.held_back, lambda held: held.summary)]
    rows += [row for cause in solution.causes for row in wording.cause_items(cause)]
    rows += [("defect", f"{defect.summary}. Fix: {defect.fix}") for defect in solution.known_defects]
    rows += [("note", note) for note in solution.notes]
    yield Items([(label, text) for label, text in rows if text])


def _lines_of(change: Change) -> list[str]:
    return [f"{sign}{change.package}=={version}" for sign, version in (("-", change.old), ("+", change.new)) if version]


def _held_back(same: list[HeldBack]) -> str:
    """Returns the sentence on some packages that are held back for one reason."""
    held, newest = same[0], listed(f"{one.package} {one.newest}" for one in same)
    outcome = "would be limited" if held.verdict == "limited" else "would fail"
    why = f"{outcome} on {held.host}: {held.summary}" if held.host else held.summary
    words = f"the newest, {newest}, {why}."
    return f"{words} To allow it, {_moves(held.drivers)}." if held.drivers else words


def _moves(moves: list[DriverMove]) -> str:
    return "move " + listed([f"{move.host} to driver {move.driver}" for move in moves])
