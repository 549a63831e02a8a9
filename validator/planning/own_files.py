"""The user's files: which of them a check or a build takes, and what they hash to."""

import glob
import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from validator.errors import UsageError
from validator.matrix.model import OwnCheck
from validator.support import fingerprint, home, size_text, write_atomically

MAX_CHECK_BYTES = 256 << 20
_LEFT_BY_TOOLS = re.compile(r"__pycache__|\.(git|hg|tox|nox|\w+_cache)|.*\.egg-info")
_LEFT_BY_BUILDS = re.compile(r".*\.(o|pyc|(cpython-[\w-]+|abi3)\.so)")


def identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def digest(path: Path) -> str:
    """Hashing gigabytes takes seconds, so a large file's answer is kept for as long as the file is untouched."""
    large = path.stat().st_size > 16 << 20
    saved = home() / "cache" / "digests" / fingerprint(path, identity(path))
    if large and saved.exists():
        return saved.read_text("utf-8")
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            hashed.update(chunk)
    if large:
        write_atomically(saved, hashed.hexdigest())
    return hashed.hexdigest()


def digest_of_all(files: Mapping[str, Path]) -> str:
    return fingerprint({name: digest(path) for name, path in files.items()})


def _walk(folder: Path, keep: str = "") -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name == keep or not _is_clutter(Path(parent, name)))
        yield from (path for name in sorted(names) if (path := Path(parent, name)).is_file())


def _is_clutter(folder: Path) -> bool:
    """Caches, virtual environments, our own home, and the output of an earlier run."""
    ours = folder.resolve() == home() or ((folder / "report.json").exists() and (folder / "logs").is_dir())
    return bool(_LEFT_BY_TOOLS.fullmatch(folder.name)) or ours or (folder / "pyvenv.cfg").exists()


def of_project(folder: Path) -> dict[str, Path]:
    """Without the products of earlier builds, which would carry another stack's extension in."""
    settings = "".join(
        p.read_text("utf-8", "replace") for n in ("pyproject.toml", "setup.py") if (p := folder / n).exists()
    )
    keep = ".git" if re.search(r"setuptools.scm|hatch-vcs|versioneer", settings) else ""
    files = {path.relative_to(folder).as_posix(): path for path in _walk(folder, keep)}
    return {n: p for n, p in files.items() if not (n.startswith(("build/", "dist/")) or _LEFT_BY_BUILDS.fullmatch(n))}


def of_check(check: OwnCheck) -> dict[str, Path]:
    """By their names in the check's folder: `files`, and the script or the tests that it names."""
    folder, files = Path(check.folder), {}
    for pattern in (*check.files, *_named(check)):
        found = (
            [folder / pattern]
            if (folder / pattern).exists()
            else [folder / n for n in glob.glob(pattern, root_dir=folder, recursive=True)]
        )
        if not found:
            raise UsageError(f"{check.where}: the check {check.name!r} needs {pattern}, which is not in {folder}")
        for top in (Path(os.path.normpath(path)) for path in found):
            root = folder if top.is_relative_to(folder) else top.parent
            files.update({p.relative_to(root).as_posix(): p for p in (_walk(top) if top.is_dir() else [top])})
    if sum(path.stat().st_size for path in files.values()) > MAX_CHECK_BYTES:
        raise UsageError(f"{check.where}: a check's files may have at most {size_text(MAX_CHECK_BYTES)}; name fewer")
    return files


def _named(check: OwnCheck) -> list[str]:
    if check.kind not in ("script", "pytest"):
        return []
    try:
        words = shlex.split(check.command)
    except ValueError as error:
        raise UsageError(f"{check.where}: {check.kind}: {str(error).lower()}") from None
    paths = words[:1] if check.kind == "script" else [w.partition("::")[0] for w in words if not w.startswith("-")]
    if check.kind == "pytest":
        paths = [path for path in paths if Path(check.folder, path).exists()]
        beside = [
            parent / name for path in paths for parent in Path(path).parents for name in ("conftest.py", "pytest.ini")
        ]
        paths += [str(path) for path in beside if Path(check.folder, path).exists()]
    for path in paths:
        if os.path.isabs(path) or ".." in Path(path).parts:
            raise UsageError(f"{check.where}: {path} must be a relative path inside the matrix file's folder")
    return paths
