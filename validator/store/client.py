"""The controller's side of the store: its lease, what is in it, what is missing, and the job that adds that."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from validator.libraries.nvidia import wheel_part
from validator.libraries.table import library_for
from validator.model import Pin
from validator.resolving import wheel_files
from validator.resolving.locks import download_problem, in_parallel, local_path
from validator.resolving.wheel_files import WheelFiles
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.util.caching import fingerprint
from validator.util.disk import home, lock
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task
from validator.util.wording import counted, size_text

BUSY = "a run is using the store, so nothing was removed; try again when it has ended"
INSTALLER = Path(__file__).with_name("installer.py")
INSTALL_SECONDS = 4 * 3600


@contextmanager
def store_lease(exclusive: bool = False) -> Iterator[None]:
    """Holds the store's lease while the block runs.

    Runs share it, and wait for a `clean`. A `clean` needs it to itself, and does not wait.
    """
    try:
        home().mkdir(parents=True, exist_ok=True)
        file = (home() / "lease").open("a")
    except OSError as error:
        raise HostError(
            f"cannot write to {home()}: {error.strerror}; set VALIDATOR_HOME to a writable folder"
        ) from None
    with file:
        if not lock(file, exclusive):
            raise HostError(BUSY)
        yield


def store_folder() -> Path:
    """Returns the folder of this machine's store, as it will stand in a process's memory map."""
    return (home() / "store").resolve()


def package_key(pin: Pin) -> str:
    """Returns the name under which the store keeps a wheel.

    It goes by content where the index gives a hash, so that one wheel from two places is stored once.
    """
    return re.sub(r"[^\w.+-]", "_", f"{pin.name}-{pin.version}-{(pin.sha256 or fingerprint(pin.url))[:16]}")


@dataclass(frozen=True)
class Environment:
    """A virtual environment in the store: an interpreter and the wheels that are installed for it."""

    python: str
    """The interpreter's real path and minor version."""
    pins: Sequence[Pin]
    all_bytecode: bool = False
    """Compiling everything takes longer than the download, so it is done only where more than the probe runs."""
    modules: Sequence[str] = ()
    """What the probe will import, besides torch and the known libraries."""

    @property
    def imports(self) -> list[str] | None:
        """Returns the modules that get bytecode, with all that they import. None stands for every module."""
        known = [library.module for pin in self.pins if (library := library_for(pin.name))]
        return None if self.all_bytecode else ["torch", "numpy", *known, *self.modules]

    @property
    def key(self) -> str:
        return fingerprint(self.python, sorted(map(package_key, self.pins)), self.all_bytecode)

    def path(self, store: str) -> str:
        return f"{store}/envs/{self.key}"


@dataclass
class Inventory:
    """The keys of the packages and the environments that a store holds, and its free space."""

    packages: set[str] = field(default_factory=set)
    environments: set[str] = field(default_factory=set)
    free_bytes: int | None = None

    @classmethod
    def of(cls, found: dict[str, Any]) -> "Inventory":
        return cls(set(found["packages"]), set(found["environments"]), found["free_bytes"])

    def missing(self, pins: Iterable[Pin]) -> list[Pin]:
        """Returns the wheels that the store lacks, each of them once."""
        by_key = {package_key(pin): pin for pin in pins}
        return [pin for key, pin in by_key.items() if key not in self.packages]


def _described(pin: Pin) -> dict[str, Any]:
    """Returns a wheel as the installer's job lists it."""
    return {"key": package_key(pin), "is_library": bool(wheel_part(pin.name)), **pin.model_dump()}


RunInstaller = Callable[[dict[str, Any], dict[str, Path]], Iterable[str]]
"""Runs the installer on a job, with these local wheels beside the job's file, and gives its output."""


class Store:
    """The controller's handle on the store.

    It installs one job at a time, so that what two cells share is fetched, or uploaded, once.
    """

    def __init__(self, sources: Sources) -> None:
        self.inventory, self._files = Inventory(), WheelFiles(sources)
        self._turn = threading.Lock()

    def install(self, environments: Sequence[Environment], run: RunInstaller, task: Task) -> None:
        pins = [pin for environment in environments for pin in environment.pins]
        # uv writes a wheel's URL into the installed package, so it is given a file where the URL has a token.
        private = [pin for pin in self.inventory.missing(pins) if private_urls.is_private(pin.url)]
        in_parallel(lambda pin: self._files.on_disk(pin, task), private)
        with wheel_files.handing_over(pins) as places:
            if any(environment.key not in self.inventory.environments for environment in environments):
                task.stage("waiting to install", passing=True)
                with self._turn:
                    if todo := [e for e in environments if e.key not in self.inventory.environments]:
                        self._install(todo, places, run, task)

    def _install(self, todo: list[Environment], places: Mapping[str, str], run: RunInstaller, task: Task) -> None:
        """Runs the installer for the environments in `todo`, and adds them to the inventory.

        `places` has a local file's URL for each wheel that has been downloaded already.
        """

        def at_hand(pin: Pin) -> Pin:
            return pin.model_copy(update={"url": places[pin.url]}) if pin.url in places else pin

        missing = self.inventory.missing(at_hand(pin) for environment in todo for pin in environment.pins)
        size = size_text(sum(pin.size or 0 for pin in missing))
        task.stage(
            f"installing {counted(len(missing), 'new wheel')} ({size})" if missing else "linking the environment"
        )
        job = {e.key: [_described(pin) for pin in e.pins] for e in todo}
        local = {package_key(pin): path for pin in missing if (path := local_path(pin))}
        uploads = {key: f"wheels/{key}/{path.name}" for key, path in local.items()}
        lines = run(
            {"environments": job, "uploads": uploads, "imports": {e.key: e.imports for e in todo}},
            {uploads[key]: path for key, path in local.items()},
        )
        self._follow(lines, len(missing), task)
        self.inventory.environments.update(job)

    def _follow(self, lines: Iterable[str], total: int, task: Task) -> None:
        """Reads the installer's output, shows its progress, and raises CellProblem unless it completes."""
        said: list[str] = []
        complete, done = False, 0
        for line in lines:
            task.log(line)
            word, _, rest = line.partition(" ")
            if word == "stored":
                if rest not in self.inventory.packages and done < total:
                    done += 1
                    task.stage(f"installing: {done} of {counted(total, 'wheel')}", passing=True)
                self.inventory.packages.add(rest)
            elif word == "clash":
                task.stage(f"warning: {rest}")
            elif word == "complete":
                complete = True
            else:
                said = [*said[-20:], line]
        if complete:
            return
        if said:
            raise download_problem("\n".join(said), "install-failed")
        raise CellProblem("install-failed", "the installer ended before it had finished")
