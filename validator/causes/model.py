"""What an entry of the table of causes is made of."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, Mapping, Tuple, Union

CauseId = str
"""The id of an entry in the table. `tests/judging/test_causes.py` checks each one that the source spells out."""
Blame = Literal["combination", "image", "host", "infrastructure", "nobody", "unknown"]
Wording = Union[str, Tuple[str, ...]]
"""One template, or several, of which the first whose placeholders are all known is used. The last needs only
`_PHRASES`. `placeholders` in judging/causes.py gives the values."""

_PHRASES = {
    "the_driver": "the driver",
    "the_gpu": "this GPU",
    "the_torch": "torch",
    "the_cudnn": "cuDNN",
    "the_package": "the package",
    "drivers_cuda": "the CUDA version that nvidia-smi shows",
    "torchs_cuda": "torch's CUDA",
    "cudnn_package": "cuDNN",
    "nvrtc_package": "NVRTC",
    "update_driver": "update the driver",
    "update_for_toolkit": "update the driver",
    "update_for_runtime": "update the driver",
    "update_for_bindings": "update the driver",
}
"""What these placeholders read as where the versions are not known."""


def fill(wording: Wording, values: Mapping[str, str]) -> str:
    """Fills in the first template whose placeholders are all known."""
    known = {**_PHRASES, **values}
    *detailed, plain = (wording,) if isinstance(wording, str) else wording
    for template in detailed:
        try:
            return template.format_map(known)
        except KeyError:
            continue
    return plain.format_map(known)


class Certainty(IntEnum):
    """How surely the evidence points to a cause."""

    NONE = 0
    POSSIBLE = 1
    """The text has other causes too, and nothing singles this one out."""
    LIKELY = 2
    """The usual cause of the text, or a real fault that may be only a warning."""
    CERTAIN = 3


@dataclass(frozen=True)
class Sign:
    """Text that shows a cause.

    Patterns are lower-case regular expressions. White space is removed from both them and the log, so a wrapped line
    still matches and `\\b` means nothing. Start each with plain text and bound every gap, to keep the search fast.
    """

    certainty: Certainty
    """Short of `CERTAIN`, it gives way to what the versions say about the cause."""
    patterns: tuple[str, ...]
    beside: tuple[str, ...] = ()
    """One of these must be somewhere in the log too."""
    without: tuple[str, ...] = ()
    """None of these may be anywhere in the log."""
    warning: bool = False
    """The tool goes on after printing it, so an error that is as certain comes first."""
    claim: str = ""
    """What to ask the versions, if the sign makes a narrower claim than its cause does."""
    summary: Wording = ""
    fix: Wording = ""

    def worded(self, summary: Wording, fix: Wording) -> Sign:
        """Returns the sign with a summary and a fix of its own, for text that tells more than the cause's wording."""
        return replace(self, summary=summary, fix=fix)

    def claiming(self, claim: str) -> Sign:
        return replace(self, claim=claim)


def certain(*patterns: str, beside: tuple[str, ...] = (), without: tuple[str, ...] = ()) -> Sign:
    return Sign(Certainty.CERTAIN, patterns, beside, without)


def likely(*patterns: str, beside: tuple[str, ...] = (), without: tuple[str, ...] = ()) -> Sign:
    return Sign(Certainty.LIKELY, patterns, beside, without)


def warned(*patterns: str, without: tuple[str, ...] = ()) -> Sign:
    return Sign(Certainty.LIKELY, patterns, (), without, warning=True)


def possible(*patterns: str, beside: tuple[str, ...] = (), without: tuple[str, ...] = ()) -> Sign:
    return Sign(Certainty.POSSIBLE, patterns, beside, without)


def if_versions_agree(*patterns: str) -> Sign:
    """Returns a sign that counts only where the versions point to its cause too."""
    return Sign(Certainty.NONE, patterns)


@dataclass(frozen=True)
class Cause:
    """One reason for a failure, with its blame, its wording and its signs in a log."""

    id: CauseId
    blame: Blame
    summary: Wording
    fix: Wording
    signs: tuple[Sign, ...] = ()
    explains: tuple[CauseId, ...] = ()
    """Causes whose text this one also brings about, and which are not reported beside it."""
    catch_all: bool = False
    """It says only which step failed, so any other guess comes first."""
    vague: bool = False
    """It says how a check ended and not why, so a cell's other causes are listed before it."""
    from_contention: bool = False
    """Probes that run side by side can bring it about, so the cell is probed again alone."""
    worded_by_evidence: bool = False
    """What the failed check said is more use than the stock summary, and takes its place."""
    quotes_error: bool = False
    """The error names the file at fault, so it is quoted after the stock summary."""
    spares_other_checks: bool = False
    """The host is at fault, but only for one feature, so the results of the other checks stand."""

    @property
    def blames_surroundings(self) -> bool:
        """Tells whether the host or a service is at fault, which says nothing about the cell."""
        return self.blame in ("host", "infrastructure")
