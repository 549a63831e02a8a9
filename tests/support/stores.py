"""Stores and locks that have the stand-in wheels already. Resolving and installing them is half of a small run."""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support import fakes, standins
from tests.support.sites import ROOT, Site, run_command
from validator.util.caching import fingerprint

_USUAL_CELLS = {"cudnn": ["9.20", "9.24", "9.29", "bundled"], "include": [{"cuda": "13.0", "torch": "2.11.0"}]}


@standins.cache_lock("store.lock")
def stocked_folder(command, wheels):
    """A local store with the cells that tests use most. It is kept until the wheels or the store's code change."""
    sources = sorted([*wheels.glob("*.whl"), *ROOT.glob("validator/store/*.py")])
    key = fingerprint(os.path.realpath(sys.executable), _USUAL_CELLS, [path.read_bytes() for path in sources])
    store = standins.CACHE / f"store-{key}"
    if not store.exists():
        with tempfile.TemporaryDirectory(dir=standins.CACHE) as home, fakes.Index(wheels) as index:
            site = Site(partial(run_command, command, cwd=home), Path(home), index, "local", {"VALIDATOR_HOME": home})
            for checks in ([], [{"name": "any", "run": "true"}]):  # A cell with checks gets another environment.
                outcome = site.run("--suite", "quick", checks=checks, **_USUAL_CELLS)
                assert outcome.verdicts[1:] == ["unverified"] * 4, outcome
            Path(home, "store").rename(store)
    return store


def saved_locks(command, index, store, home):
    """Resolves the usual cells against this index, and gives the files in which their locks are saved."""
    shutil.copytree(store, home / "store", symlinks=True)
    site = Site(partial(run_command, command, cwd=home), home, index, "local", {"VALIDATOR_HOME": home})
    site.run("--suite", "quick", **_USUAL_CELLS)
    return list(home.glob("cache/locks/*.json"))


def remove_from_engine(client, store, keep_layers):
    """The images and the volume of one store."""
    for image in client.images.list(f"validator/{store}"):
        for tag in image.tags:
            client.images.remove(tag, noprune=keep_layers)
    for volume in client.volumes.list(filters={"name": store}):
        volume.remove()
