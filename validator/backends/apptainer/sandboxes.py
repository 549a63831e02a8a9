"""The cache of unpacked images. An entry appears by a rename, so it is whole or absent."""

import os
import platform
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from validator import caches
from validator.backends.apptainer import program
from validator.backends.apptainer.program import Apptainer
from validator.disk import lock, remove_tree
from validator.launch import processes
from validator.tasks import POLL_SECONDS, Task

BUILD_SECONDS = 4 * 3600
_BUILT = "validator: built"
_LINKED_FROM_BYTES = 1 << 20


def place_of(key: str) -> Path:
    return caches.folder("images") / key


def cached(key: str, make: Callable[[Path], None], task: Task) -> Path:
    """`make` fills a folder that does not exist yet, and may use that folder's parent for its own files."""
    entry = place_of(key)
    if entry.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_name(f".lock-{key}").open("w") as file:
        while not lock(file, exclusive=True):
            task.stage("waiting for another run that is making the same image", passing=True)
            task.sleep(POLL_SECONDS)
        if not entry.exists():
            # Each draft has a name of its own, because the Apptainer of a killed run may still be writing to its one.
            try:
                draft = Path(tempfile.mkdtemp(prefix=f".draft-{key}-", dir=entry.parent), "root")
                make(draft)
                draft.rename(entry)
            except OSError as error:
                raise program.problem(f"writing an image to {entry.parent} failed", [str(error)]) from None
            finally:
                for left in entry.parent.glob(f".draft-{key}-*"):
                    with suppress(OSError):
                        remove_tree(left)
    return entry


def unpack(
    apptainer: Apptainer,
    source: str,
    draft: Path,
    task: Task,
    options: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> list[str] | None:
    """Makes a sandbox from anything that Apptainer can read. If that fails, it gives what Apptainer said."""
    if _confuses_apptainer(draft, source) and not _confuses_apptainer(Path(tempfile.gettempdir()), source):
        with tempfile.TemporaryDirectory(prefix="validator-") as folder:
            if (failure := unpack(apptainer, source, Path(folder, "root"), task, options, env)) is None:
                shutil.move(Path(folder, "root"), draft)
            return failure
    # The layers pass through the draft's folder, since a login node's /tmp is often too small for them.
    own = program.own_variables({"_TMPDIR": str(draft.parent), "_CACHEDIR": str(draft.parent)})
    build = [apptainer.path, "build", "--sandbox", "--fix-perms", "--disable-cache", *options, str(draft), source]
    command = ["/bin/sh", "-c", f'"$@" && echo {_BUILT}', "sh", *build]
    said = []
    for line in processes.lines(command, {**program.inherited(os.environ), **own, **(env or {})}, BUILD_SECONDS, task):
        task.log(line)
        said.append(line)
    return None if _BUILT in said else said


def _confuses_apptainer(folder: Path, source: str) -> bool:
    """It pastes the folder's path into a shell script, and for a SIF file also into a list of binds."""
    return any(sign in str(folder) for sign in ("'\",:" if os.path.isabs(source) else "'\""))


def copy(sandbox: Path, draft: Path) -> None:
    """The large files of the system and of CUDA are shared. A package manager replaces those, and never edits them."""
    folders = ("usr/local", f"usr/lib/{platform.machine()}-linux-gnu", "usr/lib64", "opt")
    shared = tuple(f"{sandbox}/{folder}/" for folder in folders)

    def copy_file(source: str, target: str) -> None:
        status = os.stat(source)
        if status.st_size >= _LINKED_FROM_BYTES and source.startswith(shared):
            with suppress(OSError):  # The file is another user's, or on another file system.
                return os.link(source, target)
        if stat.S_ISREG(status.st_mode):
            shutil.copy2(source, target)

    shutil.copytree(sandbox, draft, symlinks=True, copy_function=copy_file)
