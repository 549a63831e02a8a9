"""What a probe tells the controller. docs/architecture.md describes the order of the events.

They travel as prefixed JSON lines, which survive banners, warnings and a crash half way.
"""

from __future__ import annotations

import json
import sys
import threading
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Union, get_args

Status = Literal["pass", "fail", "unsupported", "not-run"]
Ending = Literal["mismatch", "exception", "crash", "timeout"]

NEEDS_A_GPU = "needs a GPU"
"""The detail of a check that was left out because the run has no GPU."""
ONE_GPU = "needs two GPUs"


@dataclass(frozen=True)
class Begin:
    python: str
    executable: str | None = None
    visible_devices: str | None = None
    """NVIDIA_VISIBLE_DEVICES, which shows how the GPU was attached."""
    image_cuda_devices: str | None = None
    """The CUDA_VISIBLE_DEVICES that the image or its entrypoint set."""


@dataclass(frozen=True)
class Start:
    check: str


@dataclass
class Result:
    """How one check ended. The report's `CheckResult` has these fields too, and describes them."""

    check: str
    status: Status
    feature: str | None = None
    optional: bool = False
    detail: str = ""
    ended: Ending | None = None
    cause: str | None = None
    error: float | None = None
    tolerance: float | None = None
    first_seconds: float | None = None
    steady_seconds: float | None = None
    steady_spread: float | None = None
    peak_memory_bytes: int | None = None
    seconds: float | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    findings: list[dict[str, Any]] = field(default_factory=list)
    output: str = ""
    libraries: list[str] = field(default_factory=list)
    """The GPU libraries that the process has mapped since its previous result."""

    def fail(self, ended: Ending, detail: str) -> Result:
        self.status, self.ended, self.detail = "fail", ended, detail
        return self


@dataclass
class PytestCase:
    test: str
    status: Literal["pass", "fail", "skip"]
    seconds: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class PytestCases:
    """Some of the tests of one of the user's checks. They follow its result, a few at a time to keep lines short."""

    check: str
    cases: tuple[PytestCase, ...]


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Device:
    index: int
    """As nvidia-smi counts."""
    uuid: str
    name: str
    compute_capability: str
    memory_bytes: int | None = None
    brand: str | None = None
    exclusive_mode: bool = False
    busy: bool = False
    free_bytes: int | None = None


@dataclass(frozen=True)
class Survey:
    """What the driver says of itself and its GPUs."""

    gpus: tuple[Device, ...] = ()
    driver: str | None = None
    driver_cuda: str | None = None
    libcuda: str | None = None
    """The path of the libcuda that answered."""
    wsl: bool = False
    error: str = ""
    """Why CUDA can use no GPU. `gpus` then lists those that NVML still sees."""
    driver_off_path: str | None = None
    """The folder that holds the driver, if the loader does not find it there."""

    @property
    def usable(self) -> bool:
        return bool(self.gpus) and not self.error


@dataclass(frozen=True)
class End:
    pass


Event = Union[Begin, Start, Result, PytestCases, Note, Survey, End]


_KINDS = {kind.__name__.lower(): kind for kind in get_args(Event)}
_lock = threading.Lock()


def prefix(token: str) -> str:
    """Returns the text that marks an event in a line.

    The token is new for each probe, so that no stray output can pass for an event.
    """
    return f"@@validator:{token} "


def line_of(token: str, event: Event) -> str:
    return prefix(token) + json.dumps({"event": type(event).__name__.lower(), **asdict(event)}, default=str)


def emit(token: str, event: Event) -> None:
    write(line_of(token, event))


def write(line: str) -> None:
    with _lock:
        sys.stdout.buffer.write(line.encode("utf-8", "replace") + b"\n")
        sys.stdout.flush()


def split(token: str, line: str) -> tuple[str, Event | None]:
    """Splits a line into its plain text and its event, if it has one.

    An event may follow text that was printed without a newline.
    """
    text, found, payload = line.partition(prefix(token))
    if found:
        try:
            return text, _parse(payload)
        except (ValueError, TypeError, KeyError):
            pass
    return line, None


def _parse(payload: str) -> Event:
    fields = dict(json.loads(payload))
    kind = _KINDS[fields.pop("event")]
    if kind is Survey:
        fields["gpus"] = tuple(Device(**gpu) for gpu in fields["gpus"])
    if kind is PytestCases:
        fields["cases"] = tuple(PytestCase(**case) for case in fields["cases"])
    event: Event = kind(**fields)
    return event
