"""Apptainer itself: finding it, starting one container with it, and reading its complaints."""

import csv
import io
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from validator.backends.launch import FOLDER, START_SECONDS, Launch
from validator.backends.machine import as_host_error
from validator.backends.processes import HERE, Place
from validator.causes import CAUSES
from validator.judging import logs
from validator.judging.facts import Facts
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task

DRIVER_FOLDER = "/.singularity.d/libs"
"""Where `--nv` puts the host's driver libraries."""
NOT_ATTACHED = (
    "`apptainer exec --nv` finds the driver through the host's `ldconfig -p`; "
    "ask the administrator to see that it lists libcuda.so.1"
)

_NAMES = ("apptainer", "singularity")
_ITS_VARIABLES = ("APPTAINER", "SINGULARITY")
_HARMLESS = re.compile(r"(APPTAINER|SINGULARITY)_(TMPDIR|CONFIGDIR)")
_ISOLATION = ("--containall", "--no-eval", "--no-mount", "bind-paths,hostfs,home,cwd,tmp", "--home", "/tmp/home")
_NO_NAMESPACES = re.compile(r"user namespace|setgroups|[ug]id_map", re.IGNORECASE)


@dataclass(frozen=True)
class Mount:
    """A file or a folder of the host that is bound into a container."""

    source: str | Path
    destination: str
    writable: bool = False

    @property
    def option(self) -> str:
        """Returns the value for `--mount`.

        That option reads a row of CSV, and so takes the commas and colons at which `--bind` would split a path.
        """
        fields = ["type=bind", f"source={self.source}", f"destination={self.destination}"]
        row = io.StringIO()
        csv.writer(row).writerow(fields if self.writable else [*fields, "ro"])
        return row.getvalue().rstrip("\r\n")


@dataclass(frozen=True)
class Container:
    """The image and the mounts with which a launch is started."""

    root: Path
    """A sandbox folder or a SIF file."""
    mounts: Sequence[Mount] = ()
    working_dir: str = "/"
    gpu: bool = False
    privileges: Sequence[str] | None = None
    """Apptainer's options for a container that changes its image."""


def find_program() -> str | None:
    found = next(filter(None, map(shutil.which, _NAMES)), None)
    return found and os.path.abspath(found)


def can_cut_network() -> bool:
    """Returns whether this host allows the network namespaces that keep a container off the network.

    Apptainer's own guide advises administrators to switch them off.
    """
    with suppress(OSError):
        return Path("/proc/sys/user/max_net_namespaces").read_text("ascii").strip() != "0"
    return True


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that Apptainer may inherit.

    It leaves out what would reach into a container in spite of `--containall`, such as APPTAINER_BIND or a proxy.
    """
    return {
        name: value
        for name, value in environ.items()
        if _HARMLESS.fullmatch(name) or not (name.startswith(_ITS_VARIABLES) or name.lower().endswith("_proxy"))
    }


def own_variables(values: Mapping[str, str]) -> dict[str, str]:
    """Puts the prefix of each of the program's two names before every variable."""
    return {f"{prefix}{name}": value for name, value in values.items() for prefix in _ITS_VARIABLES}


def complaint(said: Sequence[str]) -> str | None:
    """Returns Apptainer's own reason for not going on, if its output has one."""
    found = (re.search(r"\b(?:FATAL|ERROR) *: +(.*)", line) for line in said)
    return next((match[1] for match in found if match), None)


def problem(what: str, said: Sequence[str]) -> CellProblem:
    """Returns the problem for a container that did not start, or for a command of Apptainer's that failed."""
    reason = complaint(said) or " ".join(" ".join(said[-3:]).split()) or "it printed nothing"
    summary = f"{what}: {reason[-400:]}"
    if _NO_NAMESPACES.search(reason):
        fix = (
            "ask the administrator to allow user namespaces (Ubuntu needs an AppArmor profile), or use --backend local"
        )
        return CellProblem("engine-error", summary, fix)
    named = next(iter(logs.match(reason, Facts(), guesses=False)), None)
    if named and CAUSES[named].blames_surroundings:
        return CellProblem(named, summary)
    return CellProblem("engine-error", summary, "read the cell's log, and run `validator doctor --backend apptainer`")


class Apptainer:
    """The installed Apptainer or Singularity program."""

    def __init__(self) -> None:
        """Finds the program, and raises HostError if it is not installed."""
        path = find_program()
        if not path:
            summary = "neither apptainer nor singularity is on PATH"
            fix = "load your site's module for it, as in `module load apptainer`, or install it from conda-forge"
            raise as_host_error(CellProblem("needs-apptainer", summary, fix))
        self.path = path

    def version(self) -> str:
        """Returns the version with the name that the program gives itself, as in `apptainer 1.4.5`."""
        try:
            done = subprocess.run([self.path, "--version"], capture_output=True, text=True, timeout=START_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise HostError(f"{self.path} does not start: {error}") from None
        if done.returncode:
            raise HostError(f"{self.path} does not start: {done.stderr.strip()[-300:]}")
        return done.stdout.strip().replace(" version ", " ")

    @contextmanager
    def _prepared(
        self, container: Container, launch: Launch, place: Place
    ) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Yields the command line that starts the container, and its whole environment."""
        command = [self.path, "--quiet", "run" if launch.sign_of_life else "exec", *_ISOLATION]
        command += ["--pwd", container.working_dir]
        if container.privileges is not None:
            command += container.privileges
        elif os.geteuid() == 0:  # Root inside another container lacks some capabilities, and Apptainer asks for all.
            command.append("--no-privs")
        if container.gpu:
            command.append("--nv")
        if not launch.network:  # The host's own name must lead to loopback too, on whichever node this runs.
            command += ["--hostname", "localhost"]
            if can_cut_network():
                command += ["--net", "--network", "none"]
        given = own_variables({f"ENV_{name}": value for name, value in launch.env.items()})
        with place.folder() as folder, launch.laid_out(folder / "given"):
            for mount in (*_own_mounts(launch, folder), *container.mounts):
                command += ["--mount", mount.option]
            yield [*command, str(container.root), *launch.command], inherited(place.environ) | given

    def lines(self, container: Container, launch: Launch, task: Task, place: Place = HERE) -> Iterator[str]:
        """Runs a container, and yields its output."""
        with self._prepared(container, launch, place) as (command, env):
            yield from launch.timed(lambda limit: place.lines(command, env, limit, task))

    def ask(self, container: Container, command: Sequence[str], task: Task) -> list[str]:
        """Runs a command that takes no time, and returns its output."""
        return list(self.lines(container, Launch(command), task))

    def try_out(self, gpu: bool) -> None:
        """Raises CellProblem unless a container starts and, with `gpu`, gets the driver. It needs no image."""
        with HERE.folder() as root:
            for name in ("dev", "etc", "proc", "sys", "tmp", "var/tmp"):
                (root / name).mkdir(parents=True)
            system = [Mount(folder, folder) for folder in ("/usr", "/bin", "/lib", "/lib64") if os.path.isdir(folder)]
            command = ["/bin/sh", "-c", f"echo started; echo {DRIVER_FOLDER}/libcuda.so*"]
            said = self.ask(Container(root, system, gpu=gpu), command, Task())
        if "started" not in said:
            raise problem("a container does not start", said)
        if gpu and f"{DRIVER_FOLDER}/libcuda.so.1" not in " ".join(said).split():
            raise CellProblem("gpu-not-attached", "--nv does not bring the driver into a container", NOT_ATTACHED)

    def interact(self, container: Container, launch: Launch) -> int:
        """Runs the container on this terminal, and returns its exit status."""
        with self._prepared(container, launch, HERE) as (command, env):
            return subprocess.run(command, env=env).returncode


def _own_mounts(launch: Launch, folder: Path) -> list[Mount]:
    """Makes a container's temporary folders and hosts file in `folder`, and returns their mounts and its files'.

    Apptainer's own /tmp holds only 64 MiB, and without a hosts file `localhost` has no address.
    """
    for name in ("given", "tmp/home", "var"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name in launch.large_files:
        (folder / "given" / name).touch()
    hosts = Path("/etc/hosts")
    if not (launch.network and hosts.exists()):
        hosts = folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n::1 localhost\n", "utf-8")
    return [
        Mount(folder / "given", FOLDER, writable=bool(launch.results)),
        *(Mount(path, f"{FOLDER}/{name}") for name, path in launch.large_files.items()),
        Mount(folder / "tmp", "/tmp", writable=True),
        Mount(folder / "var", "/var/tmp", writable=True),
        Mount(hosts, "/etc/hosts"),
    ]
