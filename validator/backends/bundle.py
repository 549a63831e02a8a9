"""Packs the probe and its plan into one archive that any Python can run."""

import io
import json
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from validator import probe
from validator.diagnosis.evidence import Transcript
from validator.probe.supervisor import SLOW_FACTOR
from validator.tasks import Task

_FOLDER = Path(probe.__file__).parent
_PACKAGE = "validator_probe"
GRACE_SECONDS = 30


@dataclass(frozen=True)
class ProbePlan:
    checks: tuple[str, ...] = ()
    survey: bool = False
    """List the GPUs instead of running checks."""
    gpu: bool = False
    pythons: Mapping[str, str] = field(default_factory=dict)
    """The interpreter for each group of checks. Empty means the one that starts the probe."""
    env: Mapping[str, str] = field(default_factory=dict)
    nvrtc_sources: tuple[str, ...] = ("system", "wheel")
    nvrtc_promised: bool = False
    """A missing NVRTC is a fault, not a property of the image."""
    check_timeout: float = 120
    serial: bool = False
    scratch: str | None = None
    token: str = field(default_factory=lambda: secrets.token_hex(6))

    @property
    def deadline(self) -> float:
        """For the whole probe: room for a slow check and two others to hang, and for the rest to run."""
        return self.check_timeout * (SLOW_FACTOR + 2) + 60

    def archive(self) -> bytes:
        buffer = io.BytesIO(_code())
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.writestr("plan.json", json.dumps({**asdict(self), "deadline": self.deadline}))
        return buffer.getvalue()

    def transcribe(self, lines: Iterator[str], task: Task) -> Transcript:
        transcript = Transcript(self.token)
        for line in lines:
            task.log(transcript.feed(line))
            if transcript.running:
                task.stage(f"checking {transcript.running}", passing=True)
        return transcript


@cache
def _code() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", f"from {_PACKAGE}.main import main\nmain()\n")
        for path in sorted(_FOLDER.rglob("*.py")):
            archive.writestr(f"{_PACKAGE}/{path.relative_to(_FOLDER).as_posix()}", path.read_bytes())
    return buffer.getvalue()


def launcher() -> bytes:
    """The shell script that finds an existing image's Python."""
    return (_FOLDER / "launch.sh").read_bytes().replace(b"\r\n", b"\n")
