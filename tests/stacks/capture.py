"""Installs stacks of the scorecard, and stores what validator reads from their files."""

import argparse
import json
import os
import posixpath
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from tests.stacks import listings
from tests.stacks.cases import stacks
from validator.binaries import names
from validator.binaries.trees import Folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, the stacks that have not been captured yet")
    parser.add_argument("--keep", type=Path, help="a folder to leave the installed stacks in, for the next capture")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(stacks()):
        parser.error(f"tests/stacks/cases has no stack called {', '.join(sorted(unknown))}")
    for name in arguments.names or [name for name in stacks() if not listings.file_of(name).exists()]:
        print(f"capturing {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            capture(stacks()[name], (arguments.keep or Path(scratch)).resolve())
    for file in listings.unused_files(stacks()):
        file.unlink()


def capture(stack, folder):
    root = build(stack, folder)
    whole = read(root)
    listing = with_fewer_symbols(with_shorter_records(whole))
    if listings.subject(stack, listing).inventory != listings.subject(stack, whole).inventory:
        sys.exit(f"{stack.name}: the reader now needs something that capture.py drops")
    if listing.unread:
        sys.exit(f"{stack.name}: {listing.unread[0]} could not be read")
    if str(folder) in json.dumps(listing.to_json()):
        sys.exit(f"{stack.name}: a link or a binary names {folder}, which no other machine has")
    listings.save(stack.name, listing)


def build(stack, folder):
    """Returns the stack's root below `folder`, and installs it there unless that was done before."""
    root, finished = folder / stack.name, folder / f"{stack.name}.built"
    if finished.exists() and finished.read_text() == stack.build:
        return root
    finished.unlink(missing_ok=True)
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    script = f"{Path(__file__).with_name('build.sh').read_text()}\n{stack.build}"
    with tempfile.TemporaryDirectory(dir=folder) as work:
        env = {**os.environ, "ROOT": str(root), "WORK": work, "UV": find_uv_bin(), "HOST_PYTHON": sys.executable}
        if subprocess.run(["bash", "-c", script], env=env, cwd=work).returncode:
            sys.exit(f"{stack.name}: its build failed")
    finished.write_text(stack.build)
    return root


def read(root):
    """Returns the listing of a root, with the hash of each binary that several wheels claim."""
    tree = Folder(str(root))
    listing = tree.list()
    contested = _contested(listing)
    binaries = (replace(b, sha256=tree.sha256(b)) if b.path in contested else b for b in listing.binaries)
    return replace(listing, binaries=tuple(binaries))


def with_fewer_symbols(listing):
    """Returns the listing with only the symbols that lead from one folder to another, or that nothing exports."""
    exported = defaultdict(set)
    for binary in listing.binaries:
        exported[posixpath.dirname(binary.path)].update(binary.exports)

    def imports(binary):
        return tuple(symbol for symbol in binary.imports if symbol not in exported[posixpath.dirname(binary.path)])

    def exports(binary):
        # The first one stays, so that it is still known to export some.
        return (*binary.exports[:1], *(symbol for symbol in binary.exports[1:] if symbol in imported))

    imported = {symbol for binary in listing.binaries for symbol in imports(binary)}
    return replace(
        listing, binaries=tuple(replace(b, imports=imports(b), exports=exports(b)) for b in listing.binaries)
    )


def with_shorter_records(listing):
    """Returns the listing without the lines of package records that tell nothing about a binary."""
    contested = _contested(listing)
    present = {binary.path for binary in listing.binaries} | {path for path, _ in listing.links}
    file_names = set(map(posixpath.basename, present))

    def is_needed(path):
        return posixpath.basename(path) in file_names or ".egg-info" in path or ".dist-info/METADATA" in path

    def record(path, text):
        rows, modules = [], set()
        for file, place, sha256, size in _rows(path, text):
            module = file.partition("/")[0] if file.endswith(".py") else None
            if place in contested:
                rows.append(f"{file},{sha256},{size}")
            elif place in present or names.is_shared_library(file) or (module and module not in modules):
                rows.append(f"{file},,{size if place in present else 1}")
            modules.add(module)
        return "\n".join(rows)

    def shorter(path, text):
        if path.endswith("/RECORD"):
            return record(path, text)
        if "/conda-meta/" in path and text:
            package = json.loads(text)
            return json.dumps({**package, "files": [*filter(is_needed, package["files"])]})
        return "\n".join(filter(is_needed, text.splitlines())) if path.endswith(".list") else text

    return replace(listing, texts=tuple((path, shorter(path, text)) for path, text in listing.texts))


def _contested(listing):
    """Returns the paths that several wheels claim."""
    records = ((path, text) for path, text in listing.texts if path.endswith("/RECORD"))
    claims = Counter(place for path, text in records for _, place, _, _ in _rows(path, text))
    return {place for place, count in claims.items() if count > 1}


def _rows(path, text):
    site = posixpath.dirname(posixpath.dirname(path))
    for line in text.splitlines():
        file, sha256, size = line.rsplit(",", 2)
        yield file, posixpath.normpath(f"{site}/{file}"), sha256, size


if __name__ == "__main__":
    main()
