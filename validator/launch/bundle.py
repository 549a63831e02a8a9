"""Packs the probe and its plan into one archive that any Python can run."""

import io
import json
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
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
class OwnRun:
    """One of the user's checks, or the import of a local package."""

    name: str
    kind: str
    command: str
    timeout: float
    files: Mapping[str, Path] = field(default_factory=dict)
    feature: str | None = None
    optional: bool = False
    network: bool = False


@dataclass(frozen=True)
class ProbePlan:
    checks: tuple[str, ...] = ()
    own: tuple[OwnRun, ...] = ()
    protect: str | None = None
    """The store's folder, where no container keeps the user's checks from writing to it."""
    has_secrets: bool = False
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
    def names(self) -> list[str]:
        return [*self.checks, *(own.name for own in self.own)]

    @property
    def network(self) -> bool:
        return any(own.network for own in self.own)

    @property
    def _built_in_deadline(self) -> float:
        """Room for a slow check and two others to hang, and for the rest to run."""
        return self.check_timeout * (SLOW_FACTOR + 2) + 60

    @property
    def deadline(self) -> float:
        return self._built_in_deadline + sum(own.timeout for own in self.own)

    def by_network(self) -> list["ProbePlan"]:
        """Checks that ask for the network get a probe of their own, so that no other has it."""
        offline = replace(self, own=tuple(own for own in self.own if not own.network))
        online = replace(self, checks=(), own=tuple(own for own in self.own if own.network))
        return [offline, online] if online.own else [offline]

    def archive(self) -> bytes:
        buffer, plan = io.BytesIO(_code()), {**asdict(self), "deadline": self._built_in_deadline}
        members = {path: f"own/{n}" for n, path in enumerate({p: None for own in self.own for p in own.files.values()})}
        for own in plan["own"]:
            own["files"] = {name: members[path] for name, path in own["files"].items()}
        with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("plan.json", json.dumps(plan))
            for path, member in members.items():
                archive.writestr(member, path.read_bytes())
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
