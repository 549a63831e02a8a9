"""The user's files: which of them a check or a build takes, and what they hash to."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

from validator.matrix.model import UserCheck
from validator.reports.files import OUTPUT_LOCK
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import home, sha256_of, write_atomically
from validator.util.errors import UsageError
from validator.util.wording import size_text

MAX_CHECK_BYTES = 256 << 20
_PYTEST_SETTINGS = (
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_LEFT_BY_TOOLS = re.compile(r"__pycache__|\.(git|hg|tox|nox|\w+_cache)|.*\.egg-info")
_LEFT_BY_BUILDS = re.compile(r".*\.(o|pyc|(cpython-[\w-]+|abi3)\.so)")


def matching(pattern: Path) -> list[Path]:
    """Returns what a glob matches.

    A name that exists as it is written, such as `p [v2]`, stands for itself.
    """
    if os.path.exists(pattern):
        return [pattern]
    root = next(parent for parent in pattern.absolute().parents if os.path.isdir(parent))
    rest = str(pattern.absolute().relative_to(root))
    found = glob.glob(rest.replace("[", "[[]"), root_dir=root, recursive=True)
    return [root / name for name in sorted(found or glob.glob(rest, root_dir=root, recursive=True))]


def identity(path: Path) -> tuple[int, ...]:
    """Returns values that change whenever the file is changed or replaced."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def digest(path: Path) -> str:
    """Returns the file's SHA-256.

    Hashing gigabytes takes seconds, so a large file's answer is kept for as long as the file is untouched.
    """
    large = path.stat().st_size > 16 << 20
    saved = caches.folder("digests") / fingerprint(path, identity(path))
    if large and saved.exists():
        return saved.read_text("utf-8")
    found = sha256_of(path)
    if large:
        write_atomically(saved, found)
    return found


def digest_of_all(files: Mapping[str, Path]) -> str:
    return fingerprint({name: digest(path) for name, path in files.items()})


def _walk(folder: Path, follow: Callable[[Path], bool], keep: str = "", above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields the files under a folder, and leaves out the folders that are clutter unless they are named `keep`.

    `follow` decides on each link to a folder. One that leads back up is never followed.
    """
    above = (*above, folder.resolve())
    if not os.access(folder, os.R_OK | os.X_OK):
        return
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and (path.name == keep or not _is_clutter(path)):
            loops = any(parent.is_relative_to(path.resolve()) for parent in above)
            if not path.is_symlink() or (not loops and follow(path)):
                yield from _walk(path, follow, keep, above)


def _fits(paths: Iterable[Path]) -> bool:
    """Tells whether the files together stay within MAX_CHECK_BYTES. It stops counting at the limit."""
    return all(size <= MAX_CHECK_BYTES for size in accumulate(path.stat().st_size for path in paths))


def _everything(folder: Path) -> Iterator[Path]:
    return _walk(folder, lambda _: True)


def is_output(folder: Path) -> bool:
    """Tells whether a run wrote its report and logs in this folder."""
    return (folder / OUTPUT_LOCK).exists() or ((folder / "report.json").exists() and (folder / "logs").is_dir())


def _is_clutter(folder: Path) -> bool:
    """Tells whether a folder is a cache, a virtual environment, our own home, or the output of an earlier run."""
    ours = is_output(folder) or folder.resolve() == home()
    return bool(_LEFT_BY_TOOLS.fullmatch(folder.name)) or ours or (folder / "pyvenv.cfg").exists()


def of_project(folder: Path) -> dict[str, Path]:
    """Returns a project's files by their relative paths.

    The products of earlier builds are left out, since they would carry another stack's extension in.

    A link to a large folder is taken for a dataset, and left out too.
    """
    manifests = (folder / name for name in ("pyproject.toml", "setup.py"))
    settings = "".join(path.read_text("utf-8", "replace") for path in manifests if path.exists())
    keep = ".git" if re.search(r"setuptools.scm|hatch-vcs|versioneer", settings) else ""
    files = {
        path.relative_to(folder).as_posix(): path for path in _walk(folder, lambda link: _fits(_everything(link)), keep)
    }
    return {n: p for n, p in files.items() if not (n.startswith(("build/", "dist/")) or _LEFT_BY_BUILDS.fullmatch(n))}


def of_check(check: UserCheck) -> dict[str, Path]:
    """Returns a check's files by their names in its folder: `files`, and the script or the tests that it names."""
    folder, size = Path(check.folder), 0
    files: dict[str, Path] = {}
    for pattern in (*check.files, *_named_in_command(check)):
        found = matching(folder / pattern)
        if not found:
            raise UsageError(f"{check.where}: the check {check.name!r} needs {pattern}, which is not in {folder}")
        for top in (Path(os.path.normpath(path)) for path in found):
            root = folder if top.is_relative_to(folder) else top.parent
            paths = _everything(top) if top.is_dir() else [top]
            for path in paths:
                name = path.relative_to(root).as_posix()
                if name not in files:
                    size += path.stat().st_size
                files[name] = path
                if size > MAX_CHECK_BYTES:
                    limit = size_text(MAX_CHECK_BYTES)
                    raise UsageError(f"{check.where}: a check's files may have at most {limit}; name fewer")
    return files


def _named_in_command(check: UserCheck) -> list[str]:
    """Returns the paths that a check's command names, and for pytest the files of settings that apply to them."""
    if check.kind not in ("script", "pytest"):
        return []
    try:
        words = shlex.split(check.command)
    except ValueError as error:
        raise UsageError(f"{check.where}: {check.kind}: {str(error).lower()}") from None
    if check.kind == "script":
        paths = words[:1]
    else:
        paths = [word.partition("::")[0] for word in words if not word.startswith("-")]
        paths = [path for path in paths if Path(check.folder, path).exists()]
        parents = dict.fromkeys([Path(), *(parent for path in paths for parent in Path(path).parents)])
        beside = [parent / name for parent in parents for name in _PYTEST_SETTINGS]
        paths += [str(path) for path in beside if Path(check.folder, path).exists()]
    for path in paths:
        if os.path.isabs(path) or ".." in Path(path).parts:
            raise UsageError(f"{check.where}: {path} must be a relative path inside the matrix file's folder")
    return paths
