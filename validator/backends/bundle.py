"""Packs the probe, its plan and its bytecode into one archive that any Python can run."""

import io
import marshal
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

import validator
from validator.judging.evidence import Transcript
from validator.libraries.table import LIBRARIES
from validator.probe.plan import Plan
from validator.probe.plan import UserRun as UserRun
from validator.probe.registry import EXTRAS
from validator.probe.supervisor import group_seconds
from validator.util.tasks import Task

_FOLDER = Path(validator.__file__).parent
_BUNDLED = ("probe", "binaries", "libraries")
_PACKAGE = "validator_probe"
GRACE_SECONDS = 30


class ProbePlan(Plan):
    """A plan, with what only the controller does with it."""

    @classmethod
    def for_survey(cls, check_timeout: float = 6) -> "ProbePlan":
        """Returns a plan that only asks the driver for its GPUs."""
        return cls(survey=True, check_timeout=check_timeout)

    @property
    def names(self) -> list[str]:
        return [*self.checks, *(own.name for own in self.own)]

    @property
    def network(self) -> bool:
        return any(own.network for own in self.own)

    @property
    def deadline(self) -> float:
        extras = sum(group_seconds(self, extra) for extra in EXTRAS)
        return self.group_deadline + sum(own.timeout for own in self.own) + extras

    def by_network(self) -> list["ProbePlan"]:
        """Splits the plan, so that checks that ask for the network get a probe of their own and no other has it."""
        offline = replace(self, own=tuple(own for own in self.own if not own.network))
        online = replace(self, checks=(), own=tuple(own for own in self.own if own.network))
        return [offline, online] if online.own else [offline]

    def archive(self) -> bytes:
        """Returns a zip archive that Python can run, with the probe, this plan and the files of the user's checks."""
        paths = dict.fromkeys(path for own in self.own for path in own.files.values())
        members = {path: Path("own", str(number)) for number, path in enumerate(paths)}
        packed = [replace(own, files={name: members[path] for name, path in own.files.items()}) for own in self.own]
        buffer = io.BytesIO(code("main"))
        with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("plan.json", replace(self, own=tuple(packed)).to_json())
            for path, member in members.items():
                archive.writestr(member.as_posix(), path.read_bytes())
        return buffer.getvalue()

    def transcribe(self, lines: Iterator[str], task: Task) -> Transcript:
        """Reads the probe's output into a transcript, and meanwhile logs it and shows which check is running."""
        transcript = Transcript(self.token)
        for line in lines:
            task.log(transcript.feed(line))
            if transcript.running:
                task.stage(f"checking {transcript.running}", passing=True)
        return transcript


@cache
def code(entry: str, *more: str) -> bytes:
    """Returns a zip archive that starts the probe's module `entry`. `more` names further packages to bundle."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", f"from {_PACKAGE}.probe.{entry} import main\nmain()\n")
        archive.writestr(f"{_PACKAGE}/__init__.py", (_FOLDER / "__init__.py").read_bytes())
        for path in sorted(path for package in (*_BUNDLED, *more) for path in (_FOLDER / package).rglob("*.py")):
            archive.writestr(f"{_PACKAGE}/{path.relative_to(_FOLDER).as_posix()}", path.read_bytes())
    return buffer.getvalue()


def launcher() -> bytes:
    """Returns the shell script that finds an existing image's Python."""
    modules = " ".join(library.module.partition(".")[0] for library in LIBRARIES)
    return (_FOLDER / "probe/launch.sh").read_text("utf-8").replace("@KNOWN_LIBRARIES@", modules).encode()


_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""The flag 1 says that the file need not be checked against its source."""


def with_bytecode(archive: bytes) -> bytes:
    """Returns the archive with this Python's bytecode added for the probe's modules.

    Another version of Python ignores the bytecode, and uses the source beside it.
    """
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as files:
        for member in files.namelist():
            if member.endswith(".py") and "/" in member:
                files.writestr(f"{member}c", _compiled(member))
    return buffer.getvalue()


@cache
def _compiled(member: str) -> bytes:
    path = _FOLDER / member.partition("/")[2]
    code = SourceFileLoader("probe", str(path)).get_code("probe")  # It comes from this Python's own cache.
    assert code
    return _HEADER + marshal.dumps(_with_filename(code, member))


def _with_filename(code: CodeType, member: str) -> CodeType:
    """Returns the code with `member` as its file name, so that a traceback in a cell shows no controller's path."""
    constants = [_with_filename(value, member) if isinstance(value, CodeType) else value for value in code.co_consts]
    return code.replace(co_filename=member, co_consts=tuple(constants))
