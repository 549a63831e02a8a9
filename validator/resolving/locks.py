"""Turns requirements into an exact list of wheels, with uv, downloading none of them."""

import hashlib
import html
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging import tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from validator import versions
from validator.caching import Once, fingerprint
from validator.cause_ids import CauseId
from validator.disk import home, tomllib, write_atomically
from validator.errors import CellProblem, CombinationFault, HostError
from validator.resolving import own_files
from validator.results import Pin
from validator.sources.site_settings import Sources

LOCK_LIFETIME = 24 * 3600
_MANYLINUX = (17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40)
_SECONDS = 600
_FOLDER_INDEX = "./wheelhouse"

Lists = dict[str, tuple[str, ...]]


class Unavailable(CellProblem):
    """The requirements cannot all be met. Whose fault that is depends on who asked for it."""


@dataclass(frozen=True)
class Platform:
    """What decides which wheels can be installed."""

    python: str
    arch: str
    glibc: str

    @property
    def manylinux(self) -> int:
        return max((minor for minor in _MANYLINUX if (2, minor) <= versions.parts(self.glibc)), default=17)

    def tags(self) -> list[tags.Tag]:
        """Best first."""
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


def filename(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def local_path(pin: Pin) -> Path | None:
    return Path(url2pathname(urlsplit(pin.url).path)) if pin.url.startswith("file:") else None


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
    lines = [re.sub(r"^[^\w`(]+", "", line) for line in text.splitlines() if not line.startswith(("warning", "Using"))]
    return " ".join(" ".join(lines).split())[:700]


class Locker:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._once = Once()
        self._cache = home() / "cache"

    def lock(
        self,
        requirements: list[str],
        platform: Platform,
        overrides: tuple[str, ...] = (),
        extra_index: str | None = None,
        constraints: tuple[str, ...] = (),
        excludes: tuple[str, ...] = (),
    ) -> list[Pin]:
        lists = {"overrides": overrides, "constraints": constraints, "excludes": excludes}
        options = self._options(platform, extra_index, requirements)
        files = [Path(url2pathname(url)) for line in requirements for url in re.findall(r"@ file://(\S+)", line)]
        key = fingerprint(
            requirements,
            lists,
            options,
            self._sources.wheelhouse,
            self._folder_state(),
            [own_files.digest(f) for f in files],
        )
        return self._once(key, lambda: self._cached(key, requirements, lists, options, platform))

    def _options(self, platform: Platform, extra_index: str | None, requirements: list[str]) -> list[str]:
        target = f"{platform.arch}-manylinux_2_{platform.manylinux}"
        options = ["--python-version", versions.trim(platform.python, 2), "--python-platform", target]
        indexes = [index for index in (self._sources.index, extra_index) if index]
        # The main index wins ties, unless only the index tells a torch from PyPI's CPU build of the same version.
        if any(re.fullmatch(r"torch===[^+]+", line) for line in requirements):
            indexes.reverse()
        *first, last = [_FOLDER_INDEX] * bool(self._sources.wheelhouse) + indexes
        options += [word for index in first for word in ("--index", index)]
        return [*options, "--default-index", last, *(["--index-strategy", "unsafe-best-match"] if first else [])]

    def _folder_state(self) -> list[Any]:
        folder = self._sources.wheelhouse
        return [(path.name, own_files.identity(path)) for path in sorted(folder.glob("*.whl"))] if folder else []

    def _cached(
        self, key: str, requirements: list[str], lists: Lists, options: list[str], platform: Platform
    ) -> list[Pin]:
        saved = self._cache / "locks" / f"{key}.json"
        try:
            if time.time() - saved.stat().st_mtime < LOCK_LIFETIME:
                return [Pin(**pin) for pin in json.loads(saved.read_text("utf-8"))]
        except (OSError, ValueError):
            pass
        ranks = {tag: rank for rank, tag in reversed(list(enumerate(platform.tags())))}
        pins = [self._pin(package, ranks) for package in self._compile(requirements, lists, options, platform.arch)]
        write_atomically(saved, json.dumps([pin.model_dump() for pin in pins]))
        return pins

    def _compile(self, requirements: list[str], lists: Lists, options: list[str], arch: str) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder, self._sources.netrc_env() as logins:
            Path(folder, "wanted.in").write_text("\n".join(requirements), "utf-8")
            if self._sources.wheelhouse:
                _write_index(self._sources.wheelhouse, Path(folder, _FOLDER_INDEX))
            command = [find_uv(), "pip", "compile", "wanted.in", "--quiet", "--format", "pylock.toml", *options]
            command += ["--only-binary", ":all:", "--python", sys.executable, "--no-python-downloads"]
            command += ["--cache-dir", str(self._cache / "uv")]
            for kind, lines in lists.items():
                Path(folder, f"{kind}.txt").write_text("\n".join(lines), "utf-8")
                command += [f"--{kind}", f"{kind}.txt"] if lines else []
            env = self._sources.uv_env() | logins
            try:
                done = subprocess.run(
                    command, cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise CellProblem("index-unreachable", f"resolving the wheels took over {_SECONDS} s") from None
            if done.returncode:
                raise _resolver_problem(done.stderr, arch)
            packages: list[dict[str, Any]] = tomllib.loads(done.stdout).get("packages", [])
            for entry in (e for package in packages for e in package.get("wheels", [package.get("archive")]) if e):
                if "url" not in entry:
                    entry["url"] = Path(folder, entry["path"]).resolve().as_uri()
            return packages

    def _pin(self, package: dict[str, Any], ranks: dict[tags.Tag, int]) -> Pin:
        def rank(entry: dict[str, Any]) -> int:
            return min(ranks.get(tag, len(ranks)) for tag in parse_wheel_filename(filename(entry["url"]))[3])

        entry = min(package.get("wheels") or [package["archive"]], key=rank)
        version = str(parse_wheel_filename(filename(entry["url"]))[1])
        url = re.sub(r"(?<=://)[^/]+@", "", entry["url"])
        pin = Pin(name=package["name"], version=version, url=url, size=entry.get("size"))
        pin.sha256 = entry.get("hashes", {}).get("sha256")
        if path := local_path(pin):
            pin.size, pin.sha256 = path.stat().st_size, self._once(path, lambda: own_files.digest(path))
        return pin


def _write_index(wheels: Path, index: Path) -> None:
    """Shown a folder, uv would unpack each wheel to hash it. Here each has a made-up hash, which `_pin` replaces.

    No two may be equal: uv takes wheels with one hash for one wheel, and gives them the same requirements.
    """
    index.mkdir()
    for wheel in sorted(wheels.glob("*.whl")):
        project = index / canonicalize_name(wheel.name.partition("-")[0])
        project.mkdir(exist_ok=True)
        stand_in = hashlib.sha256(repr((wheel, own_files.identity(wheel))).encode()).hexdigest()
        with (project / "index.html").open("a", encoding="utf-8") as page:
            page.write(f'<a href="{wheel.as_uri()}#sha256={stand_in}">{html.escape(wheel.name)}</a>\n')


def _resolver_problem(text: str, arch: str) -> CellProblem:
    problem = download_problem(text, "install-failed")
    if "No solution found" not in text or problem.cause == "index-auth-failed":
        return problem
    words = one_line(text)
    if "matching platform tag" in words and re.search(rf"manylinux\w+{arch}", text.partition("hint")[2]):
        return CombinationFault("glibc-too-old", words)
    return Unavailable("mirror-incomplete", words)
