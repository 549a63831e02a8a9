"""Apptainer itself: finding it, starting one container with it, and reading its complaints."""

import csv
import io
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from validator.backends.processes import HERE, Place
from validator.judging import logs
from validator.judging.causes import CAUSES
from validator.judging.facts import Facts
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task

FOLDER = "/.validator"
"""Where a container finds the files that it is given."""
DRIVER_FOLDER = "/.singularity.d/libs"
"""Where `--nv` puts the host's driver libraries."""
START_SECONDS = 300
"""For a container that does next to nothing. A cluster's shared file system can be very slow."""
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
    """A description of a container to start."""

    root: Path
    """A sandbox folder or a SIF file."""
    command: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    """They appear in FOLDER."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These never stand on a command line, which every user of the host can read."""
    gpu: bool = False
    network: bool = False
    entrypoint: bool = False
    """Whether the image's run script gets the command."""
    working_dir: str = "/"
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
            raise HostError(f"{summary} [needs-apptainer]\n  fix: {fix}", CellProblem("needs-apptainer", summary, fix))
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

    def prepare(
        self, container: Container, folder: Path, environ: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Returns the command line that starts the container, and its whole environment.

        What the container needs is written into the empty `folder`.
        """
        command = [self.path, "--quiet", "run" if container.entrypoint else "exec", *_ISOLATION]
        command += ["--pwd", container.working_dir]
        if container.privileges is not None:
            command += container.privileges
        elif os.geteuid() == 0:  # Root inside another container lacks some capabilities, and Apptainer asks for all.
            command.append("--no-privs")
        if container.gpu:
            command.append("--nv")
        if not container.network and can_cut_network():
            command += ["--net", "--network", "none"]
        for mount in (*_lay_out(container, folder), *container.mounts):
            command += ["--mount", mount.option]
        if not container.network:  # The host's own name must lead to loopback too, on whichever node this runs.
            command += ["--hostname", "localhost"]
        given = own_variables({f"ENV_{name}": value for name, value in container.env.items()})
        return [*command, str(container.root), *container.command], inherited(environ) | given

    def lines(self, container: Container, seconds: float, task: Task, place: Place = HERE) -> Iterator[str]:
        with place.folder() as folder:
            yield from place.lines(*self.prepare(container, folder, place.environ), seconds, task)

    def ask(self, container: Container, task: Task) -> list[str]:
        """Runs a container whose command takes no time, and returns its output."""
        return list(self.lines(container, START_SECONDS, task))

    def try_out(self, gpu: bool) -> None:
        """Raises CellProblem unless a container starts and, with `gpu`, gets the driver. It needs no image."""
        with HERE.folder() as root:
            for name in ("dev", "etc", "proc", "sys", "tmp", "var/tmp"):
                (root / name).mkdir(parents=True)
            system = [Mount(folder, folder) for folder in ("/usr", "/bin", "/lib", "/lib64") if os.path.isdir(folder)]
            command = ["/bin/sh", "-c", f"echo started; echo {DRIVER_FOLDER}/libcuda.so*"]
            said = self.ask(Container(root, command, system, gpu=gpu), Task())
        if "started" not in said:
            raise problem("a container does not start", said)
        if gpu and f"{DRIVER_FOLDER}/libcuda.so.1" not in " ".join(said).split():
            raise CellProblem("gpu-not-attached", "--nv does not bring the driver into a container", NOT_ATTACHED)

    def interact(self, container: Container) -> int:
        """Runs the container on this terminal, and returns its exit status."""
        with HERE.folder() as folder:
            command, env = self.prepare(container, folder, os.environ)
            return subprocess.run(command, env=env).returncode


def _lay_out(container: Container, folder: Path) -> list[Mount]:
    """Writes the container's files, temporary folders and hosts file into `folder`, and returns their mounts.

    Apptainer's own /tmp holds only 64 MiB, and without a hosts file `localhost` has no address.
    """
    for name in ("given", "tmp/home", "var"):
        (folder / name).mkdir(parents=True)
    for name, content in container.files.items():
        path = folder / "given" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
        path.chmod(0o700)
    hosts = Path("/etc/hosts")
    if not (container.network and hosts.exists()):
        hosts = folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n::1 localhost\n", "utf-8")
    return [
        Mount(folder / "given", FOLDER),
        Mount(folder / "tmp", "/tmp", writable=True),
        Mount(folder / "var", "/var/tmp", writable=True),
        Mount(hosts, "/etc/hosts"),
    ]
