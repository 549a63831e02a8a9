"""The controller's side of the store: its lease, what is in it, what is missing, and the job that adds that."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from validator.model import Pin
from validator.resolving import wheel_files
from validator.resolving.locks import download_problem, in_parallel
from validator.resolving.wheel_files import WheelFiles
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.util.caching import fingerprint
from validator.util.disk import home, lock
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task
from validator.util.wording import counted, size_text

BUSY = "a run is using the store, so nothing was removed; try again when it has ended"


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


INSTALLER = Path(__file__).with_name("installer.py")
INSTALL_SECONDS = 4 * 3600


def package_key(pin: Pin) -> str:
    """Returns the name under which the store keeps a wheel.

    It goes by content where the index gives a hash, so that one wheel from two places is stored once.
    """
    return re.sub(r"[^\w.+-]", "_", f"{pin.name}-{pin.version}-{(pin.sha256 or fingerprint(pin.url))[:16]}")


def installer_inputs(
    job: Mapping[str, Any], folder: str, sources: Sources | None
) -> tuple[dict[str, bytes | Path], dict[str, str]]:
    """Returns the files that the installer needs in a container's `folder`, and its variables apart from the proxies.

    Only a job that downloads needs `sources`.
    """
    files: dict[str, bytes | Path] = {"installer.py": INSTALLER, "job.json": json.dumps(job).encode()}
    env = {"UV_NO_WRAP": "1"}
    if sources:
        env |= {name: value for name, value in os.environ.items() if name.startswith("UV_HTTP_")}
        files["netrc"], env["NETRC"] = sources.netrc().encode(), f"{folder}/netrc"
        if sources.ca_bundle:
            files["ca.pem"], env["SSL_CERT_FILE"] = sources.ca_bundle, f"{folder}/ca.pem"
    return files, env


@dataclass(frozen=True)
class Environment:
    """A virtual environment in the store: an interpreter and the wheels that are installed for it."""

    python: str
    """The interpreter's real path and minor version."""
    pins: Sequence[Pin]
    all_bytecode: bool = False
    """Compiling everything takes longer than the download, so it is done only where more than the probe runs."""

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


RunInstaller = Callable[[dict[str, Any], list[Pin]], Iterable[str]]
"""Runs the installer on a job, given the wheels that the store lacks, and gives its output."""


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
        job = {e.key: [{"key": package_key(pin), **at_hand(pin).model_dump()} for pin in e.pins] for e in todo}
        lines = run({"environments": job, "all_bytecode": any(e.all_bytecode for e in todo)}, missing)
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
