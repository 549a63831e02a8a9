"""Turns requirements into an exact list of wheels, with uv. A lock is reused only while it is still true."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from packaging import tags
from packaging.markers import Marker

from validator.causes import CauseId
from validator.model import Pin
from validator.resolving import conflicts, relay
from validator.resolving.relay import Relay, UserChoices
from validator.resolving.wheel_files import NeedsDownload, WheelFiles
from validator.sources.indexes import WHEELHOUSE, Indexes, Wheel, file_at, path_of
from validator.sources.indexes import filename as filename
from validator.sources.site_settings import PARALLEL_REQUESTS, Sources
from validator.util import caches, versions
from validator.util.caching import Once, fingerprint
from validator.util.disk import tomllib, write_atomically
from validator.util.errors import CellProblem, CombinationFault, HostError
from validator.util.tasks import Task
from validator.util.wording import listed

T = TypeVar("T")
R = TypeVar("R")

_MANYLINUX = (17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40)
_SECONDS = 600

LINUX = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_release": "6.0",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
}
"""The values of environment markers that all cells share."""
Lists = dict[str, tuple[str, ...]]


class Unavailable(CellProblem):
    """The problem that the requirements cannot all be met.

    Whose fault that is depends on who asked for them.
    """

    def __init__(self, summary: str, proof: str, fix: str | None = None) -> None:
        super().__init__("mirror-incomplete", summary, fix)
        self.proof = proof
        """All that uv has said."""


@dataclass(frozen=True)
class Platform:
    """The Python, CPU architecture and glibc that decide which wheels can be installed."""

    python: str
    arch: str
    glibc: str

    @property
    def manylinux(self) -> int:
        return max((minor for minor in _MANYLINUX if (2, minor) <= versions.parts(self.glibc)), default=17)

    def meets(self, marker: Marker | None, extras: Iterable[str] = ()) -> bool:
        """Tells whether a requirement's marker holds here, without an extra or with one of these."""
        minor = versions.trim(self.python, 2)
        full = self.python if self.python != minor else f"{minor}.0"
        values = {"python_version": minor, "python_full_version": full, "implementation_version": full}
        values |= {**LINUX, "platform_machine": self.arch}
        return not marker or any(marker.evaluate({**values, "extra": extra}) for extra in ("", *extras))

    def tags(self) -> list[tags.Tag]:
        """Returns the tags of the wheels that can be installed here, the best first."""
        names = [f"manylinux_2_{minor}" for minor in range(self.manylinux, 4, -1)]
        platforms = [
            f"{name}_{self.arch}" for name in (*names, "manylinux2014", "manylinux2010", "manylinux1", "linux")
        ]
        python = versions.parts(self.python)[:2]
        abi = "cp{}{}".format(*python)
        return [*tags.cpython_tags(python, [abi], platforms), *tags.compatible_tags(python, abi, platforms)]


def find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        found = shutil.which("uv")
        if not found:
            raise HostError("uv is not installed; reinstall validator, or put uv on PATH") from None
        return found


def local_path(pin: Pin) -> Path | None:
    return path_of(pin.url)


def is_source(pin: Pin) -> bool:
    return not filename(pin.url).endswith(".whl")


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(work, items))


def download_problem(text: str, fallback: CauseId) -> CellProblem:
    """Names the cause of a uv failure that has to do with fetching or storing."""
    signs: dict[CauseId, str] = {
        "disk-full": r"No space left on device|Disk quota exceeded",
        "download-corrupt": r"Hash mismatch|CRC|[Ii]nvalid (zip|Zip)|end of central directory",
        "index-auth-failed": r"\b(401 Unauthorized|403 Forbidden|407 Proxy)|Missing credentials",
        "index-rate-limit": r"\b429 Too Many",
        "mirror-incomplete": r"\b404 Not Found",
        "index-unreachable": r"Failed to (fetch|download)|error sending request|timed out|server error",
    }
    cause = next((cause for cause, sign in signs.items() if re.search(sign, text)), fallback)
    return CellProblem(cause, one_line(text))


def one_line(text: str) -> str:
    """Returns uv's output as one line of limited length, without its warnings and decoration."""
    lines = [re.sub(r"^[^\w`(]+", "", line) for line in text.splitlines() if not line.startswith(("warning", "Using"))]
    return " ".join(" ".join(lines).split())[:700]


@dataclass(frozen=True)
class _Question:
    """Everything that one lock is asked for. A saved lock is found by it."""

    requirements: tuple[str, ...]
    lists: Lists
    platform: Platform
    places: tuple[str, ...]
    """The indexes, the one that wins a tie first."""
    unneeded: str | None
    user: UserChoices | None


class Locker:
    """Makes locks with uv, and saves them for later runs."""

    def __init__(self, sources: Sources, indexes: Indexes | None = None) -> None:
        self._sources, self._indexes = sources, indexes or Indexes(sources)
        self.files = WheelFiles(sources)
        self._once = Once()

    def lock(
        self,
        requirements: list[str],
        platform: Platform,
        overrides: tuple[str, ...] = (),
        extra_index: str | None = None,
        constraints: tuple[str, ...] = (),
        excludes: tuple[str, ...] = (),
        *,
        task: Task | None = None,
        unneeded: str | None = None,
        user: UserChoices | None = None,
        preferred: tuple[str, ...] = (),
    ) -> list[Pin]:
        """Returns a pin for each wheel that the requirements need on the platform.

        With `user`, a pin may be a source archive, whose own requirements are a guess until it has been built.

        A pin has no hash if its index gives none and the wheel has never been downloaded; see `with_hashes`.

        A large wheel whose requirements cannot be read otherwise is downloaded only for a `task` that will install it,
        and never if its name starts with `unneeded`. Without a task, such a wheel raises NeedsDownload.

        Each of `preferred`, as in `numpy==2.1.0`, is kept unless it stands in the way.
        """
        lists = {"overrides": overrides, "constraints": constraints, "excludes": excludes}
        lists |= {"preferred": preferred} if preferred else {}
        places = self._places(extra_index, requirements)
        question = _Question(tuple(requirements), lists, platform, places, unneeded, user)
        key = fingerprint(question, self._sources.wheelhouse)
        return self._once((key, bool(task)), lambda: self._saved(key) or self._resolve(key, question, task))

    def with_hashes(self, pins: Sequence[Pin], task: Task) -> list[Pin]:
        """Downloads each wheel that has no hash yet. The store takes that download, and does not fetch it again."""

        def hashed(pin: Pin) -> Pin:
            wheel = None if pin.sha256 else file_at(pin.url)
            return pin.model_copy(update={"sha256": self.files.sha256(wheel, task)}) if wheel else pin

        return list(pins) if all(pin.sha256 for pin in pins) else in_parallel(hashed, pins)

    def _places(self, extra_index: str | None, requirements: list[str]) -> tuple[str, ...]:
        indexes = [index for index in (self._sources.index, extra_index) if index]
        # The main index wins ties, unless only the index tells a torch from PyPI's CPU build of the same version.
        if any(re.fullmatch(r"torch===[^+]+", line) for line in requirements):
            indexes.reverse()
        return (WHEELHOUSE, *indexes) if self._sources.wheelhouse else tuple(indexes)

    def _saved(self, key: str) -> list[Pin] | None:
        """Returns an earlier lock, if every page and wheel that it was worked out from is still the same."""
        try:
            saved = json.loads(_saved_lock(key).read_text("utf-8"))
            pages, wheels = saved["pages"], saved["wheels"]
            if not all(in_parallel(lambda page: self._indexes.state(page[0], page[1]) == page[2], pages)):
                return None
            if not all(in_parallel(lambda entry: self._is_unchanged(*entry), wheels)):
                return None
            return in_parallel(self._pin_again, [Pin(**pin) for pin in saved["pins"]])
        except (OSError, ValueError, LookupError, TypeError, CellProblem):  # Resolving anew names what is wrong.
            return None

    def _is_unchanged(self, url: str, listed: bool, stamp: str | None) -> bool:
        wheel = file_at(url)
        return bool(wheel and stamp and stamp == self.files.stamp(replace(wheel, listed=listed)))

    def _pin_again(self, pin: Pin) -> Pin:
        wheel = None if pin.sha256 else file_at(pin.url)
        return pin.model_copy(update={"sha256": self.files.known_sha256(wheel)}) if wheel else pin

    def _resolve(self, key: str, question: _Question, task: Task | None) -> list[Pin]:
        """Makes a new lock, and saves it with the state of the pages and wheels that it depends on."""
        make = partial(Relay, self._indexes, self.files, question.places, question.user, question.platform.tags())
        while True:
            with relay.serving(make) as served:
                chosen = [served.wheel(url) for url in self._compile(question, served)]
            unread = [wheel for wheel in chosen if wheel in served.unread and (task or not wheel.is_source)]
            needed = [wheel for wheel in unread if not (question.unneeded and wheel.name.startswith(question.unneeded))]
            if not needed:
                break
            # One at a time, since each may rule out a release that was chosen for another. torch rules out the most.
            wheel = min(needed, key=lambda wheel: (wheel.name != "torch", wheel.name.startswith("nvidia-")))
            if not task:
                raise NeedsDownload(wheel)
            self.files.download(wheel, task)
        pins = in_parallel(self.pin, chosen)
        unhashed = [w for w in {*served.wheels_read, *chosen} if not w.sha256 or path_of(w.url)]
        saved = {
            "pins": [pin.model_dump() for pin in pins],
            "pages": [(*page, self._indexes.state(*page)) for page in [*served.pages_read]],
            "wheels": [(wheel.url, wheel.listed, self.files.stamp(wheel)) for wheel in unhashed],
        }
        write_atomically(_saved_lock(key), json.dumps(saved))
        return pins

    def _compile(self, question: _Question, served: Relay) -> list[str]:
        """Runs uv, and returns the relay's address for each wheel that it chooses."""
        platform, (*first, last) = question.platform, served.urls
        command = [find_uv(), "pip", "compile", "wanted.in", "--quiet", "--output-file", "pylock.toml", "--no-cache"]
        command += ["--only-binary", ":all:", "--python", sys.executable, "--no-python-downloads"]
        command += ["--python-version", versions.trim(platform.python, 2)]
        command += ["--python-platform", f"{platform.arch}-manylinux_2_{platform.manylinux}"]
        command += [word for url in first for word in ("--index", url)]
        command += ["--default-index", last, "--index-strategy", "unsafe-best-match"]
        # The relay does the waiting and the retrying, and no proxy can reach it.
        env = {name: value for name, value in self._sources.uv_env().items() if not name.lower().endswith("_proxy")}
        env |= {"NO_PROXY": "*", "UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": str(_SECONDS)}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "wanted.in").write_text("\n".join(map(served.redirect, question.requirements)), "utf-8")
            for kind, lines in question.lists.items():
                Path(folder, f"{kind}.txt").write_text("\n".join(map(served.redirect, lines)), "utf-8")
                if kind == "preferred":  # uv keeps what it can of the lock that it is about to replace.
                    Path(folder, "pylock.toml").write_text(_as_pylock(lines), "utf-8")
                elif lines:
                    command += [f"--{kind}", f"{kind}.txt"]
            try:
                done = subprocess.run(
                    command, cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise CellProblem("index-unreachable", f"resolving the wheels took over {_SECONDS} s") from None
            if done.returncode:
                raise served.failure or _resolver_problem(served.restore(done.stderr), platform, served.withheld)
            lock = tomllib.loads(Path(folder, "pylock.toml").read_text("utf-8"))
        packages: list[dict[str, Any]] = lock.get("packages", [])
        return [(package.get("wheels") or [package["archive"]])[0]["url"] for package in packages]

    def pin(self, wheel: Wheel) -> Pin:
        size, sha256 = self.files.size(wheel), self.files.known_sha256(wheel)
        return Pin(name=wheel.name, version=str(wheel.version), url=wheel.url, sha256=sha256, size=size)


def _as_pylock(pins: Sequence[str]) -> str:
    tables = ('[[packages]]\nname = "{}"\nversion = "{}"'.format(*pin.split("==")) for pin in pins)
    return "\n".join(['lock-version = "1.0"', 'created-by = "validator"', *tables])


def _saved_lock(key: str) -> Path:
    return caches.folder("locks") / f"{key}.json"


def _resolver_problem(text: str, platform: Platform, withheld: Mapping[str, list[str]]) -> CellProblem:
    problem = download_problem(text, "install-failed")
    if "No solution found" not in text or problem.cause == "index-auth-failed":
        return problem
    words, plain = " ".join(text.split()), conflicts.in_words(text, versions.trim(platform.python, 2))
    if "matching platform tag" in words and re.search(rf"manylinux\w+{platform.arch}", text.partition("hint")[2]):
        return CombinationFault("glibc-too-old", f"{plain}. This system has glibc {platform.glibc}")
    for name, places in withheld.items():
        is_absent = re.search(rf" {name} was not found in|no versions? of {name}[^\w-]", words)
        if is_absent or re.search(rf"only {name}[^\w-]\S* (is|are) available", words):
            summary = (
                f"{name} is taken only from {listed(places) if places else 'local files'}, and not from the main index"
            )
            fix = f"publish a fitting {name} there; if the public one is meant, list it apart from that index"
            return Unavailable(f"{summary}: {plain}", words, fix if is_absent else None)
    return Unavailable(plain, words)
