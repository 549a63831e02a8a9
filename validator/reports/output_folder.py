"""The folder that a run writes to. One run owns it at a time, and an earlier run's report never stands for a later."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from validator.disk import lock
from validator.errors import UsageError
from validator.reports import files, formats


@contextmanager
def owned(folder: Path | None) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if folder:
                (folder / files.OUTPUT_LOCK).parent.mkdir(parents=True, exist_ok=True)
                if not lock(stack.enter_context((folder / files.OUTPUT_LOCK).open("a")), exclusive=True):
                    raise UsageError(f"another run is writing to {folder}; wait for it, or give this one its own --out")
        except OSError as error:
            # A full disk costs the report and not the table, and some network file systems have no locks.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise UsageError(f"--out {folder}: cannot write there: {error.strerror}") from None
        yield


def remove_renderings(folder: Path) -> None:
    """Those of an earlier report. Without one, files of these names are not ours."""
    if (folder / files.NAME).exists():
        for form in formats.FILE_NAMES.keys() - {"json", "table"}:
            with suppress(OSError):
                (folder / formats.FILE_NAMES[form]).unlink()


def set_aside(folder: Path) -> None:
    """For when the earlier report cannot be replaced. Renaming needs no free space."""
    with suppress(OSError):
        (folder / files.NAME).replace(folder / files.SET_ASIDE)


def mark_as_outdated(folder: Path, reason: str) -> None:
    """For a run that ends before it has results. The earlier ones are kept, but no longer open a gate."""
    try:
        earlier = files.load(folder)
    except UsageError:
        return
    remove_renderings(folder)
    try:
        files.save(earlier.model_copy(update={"unconfirmed": [reason]}), folder / files.NAME)
    except OSError:
        set_aside(folder)
