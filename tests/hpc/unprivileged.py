"""Runs a command as a user who has no privileges, no subordinate ids and no Docker."""

import os
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.services import TOOLS
from tests.support.sites import ROOT

NOBODY = 65534
APPTAINER = (TOOLS.parent / "apptainer").resolve()
_NEEDED = sorted({Path(path).resolve() for path in (ROOT, sys.prefix, sys.base_prefix, TOOLS.parent)})


def _closed_parent(path):
    return next((parent for parent in reversed(path.parents) if not parent.stat().st_mode & 0o001), None)


def as_user(command, replaced=None):
    """`replaced` maps a file of this machine to the one that the command sees in its place.

    The checkout and its Python may lie in root's home. In a mount namespace of the command's own, that home is an empty
    folder that holds only them.
    """
    if os.geteuid():
        assert not replaced, "only root can replace a file for the command"
        return [*map(str, command)]
    hidden = {path: parent for path in _NEEDED if (parent := _closed_parent(path))}
    steps = [f"exec {number}<{shlex.quote(str(path))}" for number, path in enumerate(hidden, 3)]
    steps += [f"mount -t tmpfs -o mode=755 none {shlex.quote(str(parent))}" for parent in set(hidden.values())]
    for number, path in enumerate(map(shlex.quote, map(str, hidden)), 3):
        steps += [
            f"mkdir -p {path}",
            f"mount --no-canonicalize --bind /proc/self/fd/{number} {path}",
            f"exec {number}<&-",
        ]
    steps += [shlex.join(["mount", "--bind", str(new), old]) for old, new in (replaced or {}).items()]
    steps.append(f'exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-ec", "\n".join(steps), "sh", *map(str, command)]


@contextmanager
def users_folder():
    """Only root may enter pytest's own temporary folders. The name has what Apptainer's options split at."""
    folder = Path(tempfile.mkdtemp(prefix="hpc a,b:c-"))
    try:
        if not os.geteuid():
            os.chown(folder, NOBODY, NOBODY)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
