"""The result of one check."""

import hashlib
import re
from typing import Any, Literal

from pydantic import Field

from validator.results.record import Record

Status = Literal["pass", "fail", "unsupported", "not-run"]
Origin = Literal["built-in", "matrix", "import"]
"""Whose check it is: validator's, one from the matrix's `checks`, or the import of one of the user's packages."""


class PytestResult(Record):
    test: str
    status: Literal["pass", "fail", "skip"]
    seconds: float | None = None
    detail: str = ""


class SweepFinding(Record):
    """One problem that a sweep found, which stands for all the cases that failed because of it."""

    id: str
    kind: Literal["non-finite", "wrong", "imprecise", "error", "crash", "hang"]
    results: list[str] = Field(default=[], description="The outputs and gradients that are at fault.")
    error: float | None = Field(default=None, description="Of the first of them, in the example.")
    own_error: float | None = Field(default=None, description="The same for torch's own kernel.")
    message: str = Field(default="", description="What an error, a crash or a hang said.")
    count: int = Field(default=1, description="How many cases failed.")
    cases: list[int] = Field(default=[], description="The numbers of the first hundred, within their check.")
    shrunk: bool = True
    needs: list[str] = Field(default=[], description="The conditions without which the example does not fail.")
    example: dict[str, str | int] = Field(default={}, description="The smallest failing case that was found.")
    by_default: bool = Field(default=True, description="torch sends such a case to cuDNN without being told to.")
    known_defect: str | None = Field(default=None, description="Where it was reported or measured before.")
    workarounds: list[str] = Field(default=[], description="Those that mended the cases on which they were tried.")
    script: str = Field(default="", description="Python that runs the example with torch alone.")
    reproduced: bool = Field(default=False, description="The script failed in a new process.")

    @property
    def lowers_verdict(self) -> bool:
        return self.by_default or not self.known_defect

    @property
    def symptom(self) -> str:
        if not self.results:
            return self.message
        subject = f"{', '.join(self.results)} {'is' if len(self.results) == 1 else 'are'}"
        if self.error is None:
            return f"{subject} not finite"
        return f"{subject} off by {self.error:.1e}, where torch's own kernel is off by {self.own_error or 0:.1e}"

    @property
    def script_file(self) -> str:
        """Relative to the report. Cells share the file only if their scripts are the same."""
        digest = hashlib.sha256(self.script.encode(errors="replace")).hexdigest()
        return f"findings/{re.sub('[^a-z0-9-]', '_', self.id[:60])}.{digest[:6]}.py"


class CheckResult(Record):
    name: str
    status: Status
    feature: str | None = None
    optional: bool = Field(default=False, description="Its failure limits the cell, and fails it only if required.")
    detail: str = ""
    ended: Literal["mismatch", "exception", "crash", "timeout"] | None = Field(
        default=None, description="How it failed."
    )
    cause: str | None = None
    error: float | None = Field(
        default=None, description="The largest error over the float64 reference's largest value."
    )
    tolerance: float | None = None
    first_seconds: float | None = None
    steady_seconds: float | None = Field(default=None, description="The median of the calls after the first.")
    steady_spread: float | None = Field(default=None, description="The interquartile range of those calls, in seconds.")
    peak_memory_bytes: int | None = None
    seconds: float | None = Field(default=None, description="The whole check, its reference included.")
    facts: dict[str, Any] = {}
    output: str = Field(default="", description="The end of what a failed check printed.")
    tests: list[PytestResult] = Field(default=[], description="For a check of the user's that ran pytest.")
    findings: list[SweepFinding] = Field(default=[], description="For a check of the sweep.")

    @property
    def origin(self) -> Origin:
        kind = self.facts.get("kind")
        return "built-in" if kind is None else "import" if kind == "import" else "matrix"

    @property
    def is_of_a_package(self) -> bool:
        """It is one of the `package NAME` checks."""
        return "package" in self.facts

    @property
    def is_own(self) -> bool:
        """It runs the user's code, and not validator's."""
        return self.origin != "built-in"
