"""Stores that have the stand-in wheels already. Installing those is more than half of a small run's work."""

import fcntl
import shutil
from functools import partial

from tests.support import fakes
from tests.support.sites import Site, run_command


def stocked_folder(shared, command, wheels):
    """A local store with the cells that tests use most. The first test process to come fills it, under `shared`."""
    folder = shared / "stocked"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "store").exists():
            with fakes.Index(wheels) as index:
                cli = partial(run_command, command, cwd=folder)
                site = Site(cli, folder, index, "local", {"VALIDATOR_HOME": folder / "home"})
                cells = {"cudnn": ["9.20", "9.24", "9.29"], "include": [{"cuda": "13.0", "torch": "2.11.0"}]}
                for checks in ([], [{"name": "any", "run": "true"}]):  # A cell with checks gets another environment.
                    outcome = site.run("--suite", "quick", checks=checks, **cells)
                    assert outcome.code == 1, outcome
            shutil.move(folder / "home" / "store", folder / "store")
    return folder / "store"


def remove_from_engine(client, store, keep_layers):
    """The images and the volume of one store."""
    for image in client.images.list(f"validator/{store}"):
        for tag in image.tags:
            client.images.remove(tag, noprune=keep_layers)
    for volume in client.volumes.list(filters={"name": store}):
        volume.remove()
