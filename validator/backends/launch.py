"""What backends share: they say only how a command is started in a cell, and this module says which commands.

Those are the store's installer, a build from source, the probe and the user's shell.
"""

import json
import os
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from validator.backends import bundle
from validator.backends.bundle import GRACE_SECONDS, ProbePlan
from validator.backends.interface import STORE, UV, Backend, BackendOptions, Base
from validator.backends.machine import Device, StartRefused
from validator.backends.processes import HERE, Place
from validator.judging.evidence import Transcript
from validator.model import Pin
from validator.sources.site_settings import Sources
from validator.store import installer, source_builds
from validator.store.client import INSTALL_SECONDS, INSTALLER, Environment, Inventory, Store, package_key, store_folder
from validator.store.source_builds import BUILD_SECONDS, WheelJob
from validator.util.errors import CombinationFault
from validator.util.tasks import Deadline, Task

FOLDER = "/.validator"
"""Where a command finds the files that it is given."""
RESULTS = f"{FOLDER}/results"
LAUNCHER = f"{FOLDER}/launch.sh"
START_SECONDS = 300
"""For a command that does next to nothing. A cluster's shared file system can be very slow."""
ENTRYPOINT_SECONDS = 45
_NO_WAY_IN = (
    "no python",
    "no such file or directory",
    "executable file not found",
    "exec format error",
    "permission denied",
    "library is likely missing",
)

Files = Mapping[str, bytes | Path]


@dataclass(frozen=True)
class Launch:
    """A command to start in a cell, with all that it needs there."""

    command: Sequence[str]
    seconds: float = START_SECONDS
    files: Files = field(default_factory=dict)
    """They are copied into FOLDER."""
    large_files: Mapping[str, Path] = field(default_factory=dict)
    """They appear in FOLDER too, but are only read, and so need not be copied."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These may hold credentials, so they never stand on a command line or in a container's description."""
    venv: str | None = None
    """The virtual environment to activate."""
    network: bool = False
    writes_store: bool = False
    results: Path | None = None
    """The folder on this machine that gets the files which the command leaves in RESULTS."""
    sign_of_life: str | None = None
    """If set, the image's entrypoint gets the command, and is stopped unless the output soon has this word."""

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables to set, given those that the command would have otherwise."""
        if not self.venv:
            return dict(self.env)
        path = self.env.get("PATH") or inherited.get("PATH") or "/usr/local/bin:/usr/bin:/bin"
        return {**self.env, "VIRTUAL_ENV": self.venv, "PATH": f"{self.venv}/bin:{path}"}

    def timed(self, run: Callable[[Deadline], Iterable[str]]) -> Iterator[str]:
        """Calls `run` with this launch's deadline, and yields its output."""
        awaited = self.sign_of_life
        deadline = Deadline(ENTRYPOINT_SECONDS if awaited else self.seconds)
        for line in run(deadline):
            if awaited and awaited in line:
                awaited = None
                deadline.reset(self.seconds)
            yield line

    @contextmanager
    def laid_out(self, folder: Path) -> Iterator[None]:
        """Writes the files into a folder that stands for FOLDER, and takes the results from it after the block."""
        for name, content in self.files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copy(content, path)
            else:
                path.write_bytes(content)
                path.chmod(0o700)
        for name in self.large_files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        yield
        if self.results:
            for path in folder.glob("results/*"):
                if path.is_file() and not path.is_symlink():
                    shutil.move(path, self.results / path.name)


def installer_launch(python: str, job: Mapping[str, Any], store: str = STORE) -> Launch:
    """Returns the launch that runs the store's installer on a job."""
    command = [python, "-I", "-S", f"{FOLDER}/installer.py", store, f"{FOLDER}/job.json"]
    files: Files = {"installer.py": INSTALLER, "job.json": json.dumps(job).encode()}
    return Launch(command, INSTALL_SECONDS, files, writes_store=True)


class Launcher(Backend):
    """A backend that starts commands itself, on this machine or in an engine, and shares all that is done with them."""

    uv = UV
    """Where a command finds uv."""

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        self._sources, self._options, self._store = sources, options, Store(sources)

    @abstractmethod
    def start(self, base: Base, launch: Launch, task: Task) -> Iterator[str]:
        """Runs a command on the base, with no GPU, and yields its output."""

    @abstractmethod
    def interact(self, base: Base, launch: Launch, devices: Sequence[Device], task: Task) -> int:
        """Runs a command on the base and on this terminal, and returns its exit status. No command means a shell."""

    @abstractmethod
    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = HERE
    ) -> Transcript:
        """Runs the probe in the cell. Under Slurm, `place` is the compute node."""

    def compilers(self, base: Base, launch: Launch) -> object:
        """Returns a value that changes whenever the compilers that this build would use do."""
        return base.handle

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        self._store.inventory = Inventory.of(installer.inventory(store_folder(), [*map(package_key, wanted)]))
        return self._store.inventory

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        def run(job: dict[str, Any], wheels: dict[str, Path]) -> Iterator[str]:
            launch = installer_launch(base.interpreter, {**job, "uv": self.uv}, self.store_path)
            sources, files = self._sources, dict(launch.files)
            env = {name: value for name, value in os.environ.items() if name.startswith("UV_HTTP_")}
            env |= {"UV_NO_WRAP": "1", **sources.proxy_env()}
            if sources.logins:
                files["netrc"], env["NETRC"] = sources.netrc().encode(), f"{FOLDER}/netrc"
            if sources.ca_bundle:
                files["ca.pem"], env["SSL_CERT_FILE"] = sources.ca_bundle, f"{FOLDER}/ca.pem"
            return self.start(base, replace(launch, files=files, large_files=wheels, env=env, network=True), task)

        self._store.install(environments, run, task)

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        launch = Launch(
            job.command(self.uv, f"{FOLDER}/source", RESULTS),
            BUILD_SECONDS,
            {f"source/{name}": path for name, path in job.source.files.items()},
            env={**self._sources.proxy_env(), **job.env},
            venv=job.environment,
            network=True,
        )
        return source_builds.cached(
            job, self.compilers(base, launch), lambda out: self.start(base, replace(launch, results=out), task), task
        )

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        venv = plan.pythons.get("torch", "").removesuffix("/bin/python")
        return self.interact(base, Launch(command, env=plan.env, venv=venv), devices, task)

    def with_proxies(self, plan: ProbePlan) -> ProbePlan:
        """Returns the plan with the site's proxies, if its checks have the network. A container inherits none."""
        return replace(plan, env={**self._sources.proxy_env(), **plan.env}) if plan.network else plan


def probe_launch(base: Base, plan: ProbePlan, scratch: str, bytecode: bool = True) -> Launch:
    """Returns the launch that runs the probe in an image that validator has given a Python."""
    archive = replace(plan, scratch=scratch, in_image=True).archive()
    files = {"probe.pyz": bundle.with_bytecode(archive) if bytecode else archive, "launch.sh": bundle.launcher()}
    command = [base.interpreter, "-I", "-B", f"{FOLDER}/probe.pyz"]
    return Launch(command, plan.deadline + GRACE_SECONDS, files, network=plan.network)


@dataclass(frozen=True)
class ImageProbe:
    """One run of the probe in an image, by whichever way leads into that image."""

    plan: ProbePlan
    launch: Launch
    start: Callable[[Base, Launch], Iterator[str]]
    """Runs a container and gives its output, or raises StartRefused."""
    task: Task
    has_entrypoint: bool | None = None
    """None if the backend cannot tell."""
    with_python: Callable[[Base, Task], Base] | None = None
    """Adds a Python to an existing image, if the backend can."""

    def run(self, base: Base) -> Transcript:
        if base.platform:
            return self.plan.transcribe(self.start(base, self.launch), self.task)
        if transcript := self._with_the_images_python(base):
            return transcript
        if self.with_python and (transcript := self._with_the_images_python(self.with_python(base, self.task))):
            transcript.notes.append("the image has no Python 3.8 or later, so it was tested with Python added")
            return transcript
        raise CombinationFault("python-missing", f"{base.image} has no Python 3.8 or later that its user may run")

    def _with_the_images_python(self, base: Base) -> Transcript | None:
        """Runs the probe with an existing image's own Python, or returns None if it has none.

        An entrypoint may set the environment up (conda, NVIDIA's compat library), or be an application that ignores
        its arguments. A shell may be missing.
        """
        by_shell = replace(self.launch, command=[LAUNCHER])
        ways = [by_shell, replace(self.launch, command=["python3", "-B", f"{FOLDER}/probe.pyz"])]
        if self.has_entrypoint is not False:
            ways.insert(0, replace(by_shell, sign_of_life=self.plan.token))
        said = ""
        for way in ways:
            try:
                transcript = self.plan.transcribe(self.start(base, way), self.task)
            except StartRefused as refused:
                if "exec" not in refused.words or "nvidia-container" in refused.words or not _is_shut(refused.words):
                    raise
                said += refused.words
                continue
            if transcript.begun:
                # Where not even a shell starts, a failed first attempt does not show that there is an entrypoint.
                bypassed = way is by_shell if self.has_entrypoint is None else self.has_entrypoint
                if bypassed and not way.sign_of_life:
                    transcript.notes.append(
                        "the image's entrypoint does not run the command it is given, so it was bypassed"
                    )
                return transcript
            if not (way.sign_of_life or _is_shut(transcript.tail(5))):  # This says nothing of what the image holds.
                return transcript
            said += transcript.tail(5)
        if "exec format error" in said:
            raise for_another_cpu(base)
        return None


def _is_shut(words: str) -> bool:
    """Tells whether the words say that the command, or a Python for it, is missing or cannot be executed."""
    return any(sign in words.lower() for sign in _NO_WAY_IN)


def for_another_cpu(base: Base) -> CombinationFault:
    return CombinationFault("python-missing", f"{base.image} is built for another CPU", "use this CPU's image")
