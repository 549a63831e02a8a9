"""A whole report, as report.json holds it."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from validator import __version__
from validator.results.audits import Audit, TargetOutlook
from validator.results.cells import CellResult
from validator.results.fleets import FleetAnswer
from validator.results.hosts import Host, TargetHost
from validator.results.record import Record


class Scope(Record):
    """Which matrix a run stands for, and which of its cells. The shards of one matrix have the same scope."""

    id: str = Field(description="A hash of what the matrix asks of these cells, which is the same on every machine.")
    cells: list[str] = Field(description="The ids of the cells that a complete result has.")
    left_out: list[str] = Field(default=[], description="The ids of the matrix's cells that --only left out.")


class KeptPins(Record):
    """Records of an earlier run, kept only for their digests and pins."""

    hosts: list[Host] = []
    cells: list[CellResult] = []


class Report(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    tool: str = f"validator {__version__}"
    started: str | None = None
    interrupted: bool = False
    command: list[str] = Field(default=[], description="Runs these cells again; add --only ID for one of them.")
    settings: dict[str, str] = Field(default={}, description="The matrix's site settings, without logins.")
    targets: list[TargetHost] = []
    shards: list[str] = Field(default=[], description="The I/N of each run in it that was one share of a matrix.")
    scopes: list[Scope] = Field(default=[], description="One for each matrix that went into the report.")
    unconfirmed: list[str] = Field(default=[], description="Why these results may not be the current ones.")
    regressions: list[str] = Field(default=[], description="From the run's --baseline.")
    uncompared: list[str] = Field(default=[], description="What could not be held against the run's --baseline.")
    audits: list[Audit] = Field(default=[], description="Only in an audit: one for each thing that was read.")
    outlook: list[TargetOutlook] = Field(default=[], description="Predictions for the targets that were not measured.")
    fleet: FleetAnswer | None = Field(default=None, description="Only in a plan for several hosts.")
    hosts: list[Host] = []
    cells: list[CellResult] = []
    kept_pins: KeptPins | None = Field(
        default=None,
        description="For a --locked run that replaced its own lock: the pins of the cells that did not run.",
    )

    def regressed_ids(self) -> set[str]:
        """A line of `regressions` starts with its cell's id, which holds no space."""
        return {line.partition(": ")[0] for line in self.regressions}

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True, indent=1) + "\n"

    def json_parts(self) -> Iterator[str]:
        """The text of `to_json`, a cell at a time, since a large report's text outweighs the report."""
        head, mark, tail = self.model_copy(update={"cells": []}).to_json().partition('\n "cells": [')
        yield head + mark
        for number, cell in enumerate(self.cells):
            text = f"\n{cell.model_dump_json(by_alias=True, indent=1)}".replace("\n", "\n  ")
            yield f",{text}" if number else text
        yield f"\n {tail}" if self.cells else tail
