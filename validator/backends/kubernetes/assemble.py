"""Copies from the store into a container, whose changes then become a layer. It runs under the cell's Python (3.8+).

assemble.py wheel PACKAGE ENVIRONMENT TARGET    one wheel's files, to where the environment has them
assemble.py rest (ENVIRONMENT TARGET LINK)...   all that the targets still lack, and a link to each
"""

import os
import shutil
import sys
from pathlib import Path

BYTECODE = f".{sys.implementation.cache_tag}.pyc"


def copy(source: Path, target: Path) -> None:
    """Copies a folder, but leaves alone what an earlier layer brought.

    Times are kept, since bytecode counts only while they match.
    """
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        there = target / entry.name
        if entry.is_symlink():
            there.symlink_to(os.readlink(entry))
        elif entry.is_dir():
            copy(entry, there)
        elif (source.name != "__pycache__" or entry.name.endswith(BYTECODE)) and not _same(entry, there):
            shutil.copy2(entry, there)
            there.chmod(entry.stat().st_mode | 0o444)  # Pods do not run as root.


def _same(first: Path, second: Path) -> bool:
    """Returns whether two files have the same size and time. A layer keeps only whole seconds."""
    if not second.exists():
        return False
    one, other = first.stat(), second.stat()
    return (one.st_size, int(one.st_mtime)) == (other.st_size, int(other.st_mtime))


def main(step: str, *words: str) -> None:
    os.umask(0o022)
    paths = [Path(word) for word in words]
    if step == "wheel":
        package, environment, target = paths
        site = next(environment.glob("lib/python*/site-packages")).relative_to(environment)
        copy(package / "site", target / site)
    else:
        for start in range(0, len(paths), 3):
            environment, target, link = paths[start : start + 3]
            copy(environment, target)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    print("assembled")


if __name__ == "__main__":
    main(*sys.argv[1:])
