"""What a probe said, and what the cell was supposed to be."""

import collections
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import ValidationError

from validator.catalog import compatibility
from validator.model import CheckResult, Loaded, PytestResult
from validator.probe import events
from validator.probe.checks import CHECKS


@dataclass(frozen=True)
class Wanted:
    """What a cell asks for, to be compared with what the probe really loaded.

    For an existing image or environment nothing is prescribed but the GPU.
    """

    gpu: str | None = None
    environment: str | None = None
    """The folder that torch, and a cuDNN from a wheel, must come from."""
    torch: str | None = None
    cudnn: str | None = None
    cudnn_place: str | None = None
    """`wheel` or `image`."""
    cuda: str | None = None
    python: str | None = None
    gpu_uuids: tuple[str, ...] = ()
    """One for each GPU of the host, of which the image must let its users see some. Empty text where it is unknown."""
    cudnn_named: bool = False
    """The cell's axis names its cuDNN, so something must load it."""


class Transcript:
    """The record of a probe's output, in which events stand among banners and warnings."""

    def __init__(self, token: str) -> None:
        self._token = token
        self.begun = self.ended = False
        self.running: str | None = None
        self.visible_devices: str | None = None
        self.image_cuda_devices: str | None = None
        self.survey: events.Survey | None = None
        self.results: dict[str, CheckResult] = {}
        self.libraries: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self._text: collections.deque[str] = collections.deque(maxlen=400)

    def feed(self, line: str) -> str:
        """Takes in a line, and gives it as it should stand in the cell's log."""
        text, event = events.split(self._token, line.rstrip("\r"))
        if text.strip():
            self._text.append(text[:2000])
        said = self._take(event) if event else ""
        return "\n".join(filter(None, [text, said]))

    def _take(self, event: events.Event) -> str:
        match event:
            case events.Begin():
                self.begun, self.visible_devices = True, event.visible_devices
                self.image_cuda_devices = event.image_cuda_devices
                return f"probe started with Python {event.python} at {event.executable}"
            case events.Start():
                self.running = event.check
                return f"{event.check}: started"
            case events.Result():
                return self._result(event)
            case events.PytestCases():
                if event.check in self.results:
                    self.results[event.check].tests += [PytestResult(**asdict(case)) for case in event.cases]
                return ""
            case events.Survey():
                self.survey = event
                return f"driver {event.driver}, GPUs: {', '.join(gpu.name for gpu in event.gpus)} {event.error}"
            case events.Note():
                self.notes.append(event.text)
                return ""
            case events.End():
                self.ended = True
                return "probe ended"

    def _result(self, event: events.Result) -> str:
        fields = asdict(event)
        name, mapped = fields.pop("check"), fields.pop("libraries")
        check = CHECKS.get(name)
        if check:
            fields.update(feature=check.feature, optional=check.optional)
        try:
            result = self.results[name] = CheckResult(name=name, **fields)
        except ValidationError:
            return f"{name}: an unreadable result"
        process = check.group if check else name
        known = self.libraries.setdefault(process, []) if check or mapped else []
        new = [path for path in mapped if path not in known]
        known += new
        lines = [f"{name}: {result.status} {result.detail}".rstrip(), *(f"    mapped {path}" for path in new)]
        return "\n".join(lines)

    def absorb(self, other: "Transcript") -> None:
        """Takes in a further probe of the same cell."""
        self.results.update(other.results)
        self.notes += [note for note in other.notes if note not in self.notes]
        self.ended &= other.ended

    def tail(self, count: int) -> str:
        """Returns the last lines of output that were not events."""
        return "\n".join(list(self._text)[-count:])

    def fact(self, name: str, of_packages: bool = True) -> Any:
        """Returns the first value that any check reported under this name, or None. A package's comes last."""
        results = [result for result in self.results.values() if not result.is_of_a_package]
        results += self.package_checks() if of_packages else []
        return next((result.facts[name] for result in results if result.facts.get(name) is not None), None)

    def package_checks(self) -> list[CheckResult]:
        return [result for result in self.results.values() if result.is_of_a_package]

    def mapped(self, group: str, prefix: str) -> list[str]:
        """Returns the paths of the libraries whose names start with `prefix`, as one process mapped them.

        `group` is `torch`, `kernel`, or the name of a package's check.
        """
        return [path for path in self.libraries.get(group, []) if path.rpartition("/")[2].startswith(prefix)]

    def loaded(self) -> Loaded:
        libcuda = next(iter(self.mapped("torch", "libcuda.") + self.mapped("kernel", "libcuda.")), None)
        reported = {name: self.fact(name) for name in Loaded.model_fields}
        facts = {name: value for name, value in reported.items() if value is not None}
        compat = compatibility.is_forward_compat(libcuda, self.fact("kernel_driver")) if libcuda else None
        return Loaded(**facts, libcuda=libcuda, forward_compat=compat, libraries=self.libraries)
