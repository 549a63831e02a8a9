"""How one case ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["right", "declined", "unjudged", "non-finite", "wrong", "imprecise", "error", "crash", "hang"]
"""`declined` means that torch does not send the case to cuDNN, and `unjudged` that it gave nothing to compare."""


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    results: tuple[str, ...] = ()
    """The names of the results that are at fault. The numbers below are those of the first."""
    error: float | None = None
    own_error: float | None = None
    """That of torch's own kernel."""
    limit: float | None = None
    message: str = ""
    seconds: float = 0

    @property
    def is_fault(self) -> bool:
        return self.kind not in ("right", "declined", "unjudged")

    @property
    def excess(self) -> float:
        """Returns how many times its limit the error is, or infinity if either is unknown."""
        return self.error / self.limit if self.error is not None and self.limit else float("inf")

    @property
    def symptom(self) -> tuple[str, ...]:
        return (self.kind, *self.results)

    def resembles(self, other: Outcome) -> bool:
        """Tells whether the outcomes are of one kind, and share a faulty result if the other has any.

        One fault can spoil more results in one case than in another.
        """
        return self.kind == other.kind and (not other.results or bool(set(other.results) & set(self.results)))
