"""Verdicts, their order, and the causes behind them."""

from typing import Literal

from pydantic import Field

from validator.results.record import Record

Verdict = Literal["pass", "limited", "fail", "skip", "error", "unverified"]
Blame = Literal["combination", "image", "host", "infrastructure", "nobody", "unknown"]

WORST_TO_BEST: tuple[Verdict, ...] = ("error", "fail", "skip", "unverified", "limited", "pass")
"""The order of verdicts. `limited` is above `unverified`, since it has worked on a GPU."""


def standing(verdict: Verdict | None) -> int:
    """Higher is better. A cell with no verdict is below all."""
    return WORST_TO_BEST.index(verdict) if verdict else -1


class Finding(Record):
    """A cause, worded for one cell."""

    id: str
    blame: Blame
    summary: str
    fix: str
    package: str | None = Field(default=None, description="The distribution at fault, if it is one.")
    file: str | None = Field(default=None, description="The binary at fault, if it is one.")
    more_packages: list[str] = Field(default=[], description="Further distributions that have this problem.")
    more_files: list[str] = Field(default=[], description="Further binaries that have this problem.")
    untested: bool = Field(default=False, description="A predicted risk that no check tests. It is not in the verdict.")

    @property
    def label(self) -> str:
        """For where only ids are listed."""
        return f"{self.id} (untested)" if self.untested else self.id


class Prediction(Record):
    """What `plan` would have said of a cell that was then measured."""

    verdict: Verdict
    causes: list[str] = []
