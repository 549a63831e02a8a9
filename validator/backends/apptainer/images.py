"""Turns the name of an image into a folder or a file that Apptainer can start.

An image may come from a registry, from the Docker engine or from disk. Those that are unpacked are kept in a cache.
"""

import hashlib
import json
import os
import platform
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from validator.backends import processes
from validator.backends.apptainer import program
from validator.backends.apptainer.program import Apptainer, Container
from validator.backends.docker.engine import Engine, engine_faults
from validator.backends.interface import Base
from validator.backends.launch import for_another_cpu
from validator.causes import CauseId
from validator.matrix import image_names
from validator.matrix.image_names import IN_ENGINE, Reference
from validator.resolving import base_images, user_files
from validator.resolving.stacks import Stack
from validator.sources.images import remote
from validator.sources.images.model import BadImage
from validator.sources.registries import Registries, is_loopback, saved_login
from validator.sources.site_settings import Login, Sources
from validator.util import caches, redact
from validator.util.caching import Once, fingerprint
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Deadline, Task
from validator.util.wording import size_text

BUILD_SECONDS = 4 * 3600
_LINKED_FROM_BYTES = 1 << 20


def place_of(key: str) -> Path:
    return caches.folder("images") / key


def cached(key: str, make: Callable[[Path], None], task: Task) -> Path:
    """Returns the cache's sandbox for `key`, and has `make` create it first if it is not there."""
    try:
        return caches.made("images", key, make, task)
    except OSError as error:
        raise program.problem(f"writing an image to {caches.folder('images')} failed", [str(error)]) from None


def unpack_sandbox(
    apptainer: Apptainer,
    source: str,
    draft: Path,
    task: Task,
    options: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> list[str] | None:
    """Makes a sandbox from anything that Apptainer can read. Returns None, or what Apptainer said if it failed."""
    if _confuses_apptainer(draft, source) and not _confuses_apptainer(Path(tempfile.gettempdir()), source):
        with tempfile.TemporaryDirectory(prefix="validator-") as folder:
            failure = unpack_sandbox(apptainer, source, Path(folder, "root"), task, options, env)
            if failure is None:
                shutil.move(Path(folder, "root"), draft)
            return failure
    # The layers pass through the draft's folder, since a login node's /tmp is often too small for them.
    own = program.own_variables({"_TMPDIR": str(draft.parent), "_CACHEDIR": str(draft.parent)})
    command = [apptainer.path, "build", "--sandbox", "--fix-perms", "--disable-cache", *options, str(draft), source]
    variables, said = {**program.inherited(os.environ), **own, **(env or {})}, []
    try:
        for line in processes.lines(command, variables, Deadline(BUILD_SECONDS), task, check=True):
            task.log(line)
            said.append(line)
    except subprocess.CalledProcessError:
        return said
    return None


def _confuses_apptainer(folder: Path, source: str) -> bool:
    """Returns whether the folder's path has a character that Apptainer would misread.

    It pastes the path into a shell script, and for a SIF file also into a list of binds.
    """
    signs = "'\",:" if os.path.isabs(source) else "'\""
    return any(sign in str(folder) for sign in signs)


def copy(sandbox: Path, draft: Path) -> None:
    """Copies a sandbox, with hard links for the large files of the system and of CUDA.

    A package manager replaces those, and never edits them.
    """
    folders = ("usr/local", f"usr/lib/{platform.machine()}-linux-gnu", "usr/lib64", "opt")
    shared = tuple(f"{sandbox}/{folder}/" for folder in folders)

    def copy_file(source: str, target: str) -> None:
        status = os.stat(source)
        if status.st_size >= _LINKED_FROM_BYTES and source.startswith(shared):
            with suppress(OSError):  # The file is another user's, or on another file system.
                return os.link(source, target)
        if stat.S_ISREG(status.st_mode):
            shutil.copy2(source, target)

    shutil.copytree(sandbox, draft, symlinks=True, copy_function=copy_file)


@dataclass(frozen=True)
class Pulled:
    """The record of an image that has been pulled."""

    digest: str
    working_dir: str
    """The image's working folder, which a sandbox does not record."""


def login_for(registry: str) -> Login | None:
    """Returns the login for a registry, if there is one.

    As for Apptainer itself, a login in its variables is for every registry, and wins over a saved one.
    """
    for prefix in ("APPTAINER", "SINGULARITY"):
        user, password = (os.environ.get(f"{prefix}_DOCKER_{part}") for part in ("USERNAME", "PASSWORD"))
        if user and password:
            redact.remember(password)
            return user, password
    return saved_login(registry)


class Pulls:
    """The images that are pulled from registries into the cache."""

    def __init__(self, apptainer: Apptainer, sources: Sources, arch: str) -> None:
        self._apptainer, self._sources, self._arch = apptainer, sources, arch
        self.registries = Registries(sources, login_for)

    def root(self, digest: str) -> Path:
        return place_of(self._key(digest))

    def _key(self, digest: str) -> str:
        return f"{digest.partition(':')[2][:32]}-{self._arch}"  # One digest may stand for the images of several CPUs.

    def _note(self, name: str) -> Path:
        return place_of(f"{fingerprint(name, self._arch)}.json")

    def earlier(self, name: str) -> Pulled | None:
        """Returns what an earlier run pulled under this name, if it is still in the cache."""
        try:
            pulled = Pulled(**json.loads(self._note(name).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return pulled if self.root(pulled.digest).exists() else None

    def pull(self, name: str, task: Task) -> Pulled:
        """Asks the registry what the name stands for, and pulls that image unless the cache has it."""
        try:
            image = remote.find(name, self.registries, self._arch)
        except BadImage as error:
            raise CellProblem("download-corrupt", f"{name} cannot be used: {error}") from None
        except CellProblem as problem:
            if problem.cause != "registry-auth-failed":
                raise
            fix = f"check the name, or run `apptainer registry login -u USER docker://{Reference.parse(name).registry}`"
            raise CellProblem(problem.cause, problem.summary, fix) from None
        if not image or image.configuration.arch != self._arch:
            raise CellProblem("image-tag-not-found", f"the registry has no image {name} for {self._arch}")
        pinned = Reference.parse(name).at(image.digest)

        def download(draft: Path) -> None:
            task.stage(f"pulling {name} ({size_text(sum(layer.size for layer in image.layers))})")
            self._download(pinned, draft, task)

        cached(self._key(image.digest), download, task)
        folder = image.configuration.working_dir
        hidden = f"{folder}/".startswith(("/tmp/", "/var/tmp/"))  # A container has empty ones of its own.
        pulled = Pulled(image.digest, "/" if hidden else folder)
        for known_as in (name, pinned):
            write_atomically(self._note(known_as), json.dumps(asdict(pulled)))
        return pulled

    def _download(self, pinned: str, draft: Path, task: Task) -> None:
        registry, sources = Reference.parse(pinned).registry, self._sources
        env = dict(sources.proxy_env())
        if sources.ca_bundle:
            env["SSL_CERT_FILE"] = str(sources.ca_bundle)
        if login := login_for(registry):
            env |= program.own_variables({"_DOCKER_USERNAME": login[0], "_DOCKER_PASSWORD": login[1]})
        options = ["--no-https"] if is_loopback(registry) else []
        said = unpack_sandbox(self._apptainer, f"docker://{pinned}", draft, task, options, env)
        if said is not None:
            failure = program.problem(f"pulling {pinned} failed", said)
            # The registry has just listed this image, so a part that it lacks is its fault, and no reason for a skip.
            instead: dict[CauseId, CauseId] = {
                "image-tag-not-found": "mirror-incomplete",
                "engine-error": "registry-unreachable",
            }
            raise CellProblem(instead.get(failure.cause, failure.cause), failure.summary)


_CANNOT_MOUNT = re.compile(r"fuse|loop device|squashfs|image driver", re.IGNORECASE)
_OTHER_CPU = re.compile(r"exec format error|image targets '\w+', cannot run|architecture \(\w+\) could not run")


@dataclass(frozen=True, kw_only=True)
class Image(Base):
    """A base that Apptainer can start. Its `handle` changes with its content, which its path does not."""

    container: Container


class Images:
    """The images of one run. Each is fetched and tried out once."""

    def __init__(self, apptainer: Apptainer, sources: Sources, arch: str, always_pull: bool) -> None:
        self._apptainer, self._sources, self._always_pull = apptainer, sources, always_pull
        self._pulls = Pulls(apptainer, sources, arch)
        self.registries = self._pulls.registries
        self._once = Once()

    def has(self, name: str) -> bool:
        """Returns whether the image can be used without a registry."""
        if image_names.is_path(name):
            return os.path.exists(image_names.without_digest(name)[0])
        return bool(_id_in_engine(name) if name.startswith(IN_ENGINE) else self._pulls.earlier(name))

    def base(self, stack: Stack, task: Task) -> Image:
        template = stack.base_image or self._sources.base_image
        options = base_images.possible(template, stack)
        at_hand = self._once(tuple(options), lambda: [option for option in options if self.has(option)])
        if not image_names.in_registry(template):
            return self.named((at_hand or base_images.known(template, stack) or options)[0], task)
        registries = None if at_hand and not self._sources.index else self.registries
        return base_images.first_found(template, stack, registries, at_hand, lambda name: self.named(name, task))

    def named(self, name: str, task: Task) -> Image:
        return self._once(name, lambda: self._started(self._fetch(name, task), task))

    def current(self, name: str, task: Task) -> Image:
        """Returns the image that the name stands for now, or the earlier copy if its registry does not tell."""
        is_a_tag = image_names.in_registry(name) and not (Reference.parse(name).digest or name.startswith("sha256:"))
        if is_a_tag and not self._always_pull and self._pulls.earlier(name):
            try:
                self._pulls.pull(name, task)
            except CellProblem as problem:
                image = self.named(name, task)
                note = f"this is the copy from an earlier run, {image.digest}, which may be outdated: {problem.summary}"
                return replace(image, notes=(*image.notes, note))
        return self.named(name, task)

    def _fetch(self, name: str, task: Task) -> Image:
        """Returns the image from a registry, from the Docker engine or from disk, whichever its name says."""
        if name.startswith("sha256:"):  # The Docker backend pins an image that is in no registry by its id.
            name = f"{IN_ENGINE}{name}"
        if image_names.in_registry(name):
            earlier = None if self._always_pull else self._pulls.earlier(name)
            pulled = earlier or self._pulls.pull(name, task)
            pinned = name if Reference.parse(name).digest else Reference.parse(name).at(pulled.digest)
            container = Container(self._pulls.root(pulled.digest), working_dir=pulled.working_dir)
            return Image(pulled.digest, image=name, digest=pulled.digest, pinned=pinned, container=container)
        bare, expected = image_names.without_digest(name)
        digest = _id_in_engine(bare) if bare.startswith(IN_ENGINE) else _digest_on_disk(Path(bare), task)
        if not digest:
            place = "the Docker engine has no image" if bare.startswith(IN_ENGINE) else "there is no file or folder"
            raise CellProblem("image-tag-not-found", f"{place} {bare.removeprefix(IN_ENGINE)}", "correct its name")
        if expected not in (None, digest):
            fix = "put the earlier image back, or run without --locked"
            raise CellProblem("not-locked", f"{bare} has changed since its digest was taken", fix)
        root = self.unpacked(bare, digest, task) if bare.startswith(IN_ENGINE) else Path(bare)
        return Image(digest, image=bare, digest=digest, pinned=f"{bare}@{digest}", container=Container(root))

    def unpacked(self, source: str, digest: str, task: Task) -> Path:
        def unpack(draft: Path) -> None:
            task.stage(f"unpacking {source}")
            name = source
            if source.startswith(IN_ENGINE) and not Reference.parse(source.removeprefix(IN_ENGINE)).written_tag:
                name += ":latest"  # Apptainer does not take that for granted.
            said = unpack_sandbox(self._apptainer, name, draft, task)
            if said is not None:
                raise program.problem(f"unpacking {source} failed", said)

        return cached(digest.partition(":")[2][:32], unpack, task)

    def _started(self, image: Image, task: Task) -> Image:
        """Proves that the image starts, and returns it with the variables that it sets.

        Apptainer keeps those only as shell scripts.
        """
        root = image.container.root
        said = self._apptainer.ask(Container(root), ["env"], task)
        reason = program.complaint(said) or ""
        if root.is_file() and _CANNOT_MOUNT.search(reason):
            task.log(f"{root} cannot be mounted here: {reason}")
            container = Container(self.unpacked(str(root), image.handle, task))
            return self._started(replace(image, container=container), task)
        if _OTHER_CPU.search(reason):
            raise for_another_cpu(image)
        assignments = (re.fullmatch(r"(\w+)=(.*)", line) for line in said)
        env = {found[1]: found[2] for found in assignments if found}
        if "PATH" not in env and "executable file not found" not in reason:  # A distroless image has no `env`.
            task.log("\n".join(said))
            raise program.problem(f"{image.image} does not start", said)
        return replace(image, env=env, size=root.stat().st_size if root.is_file() else None)


def _id_in_engine(name: str) -> str | None:
    try:
        with engine_faults(), closing(Engine()) as engine:
            return (engine.inspect(image_names.without_digest(name)[0].removeprefix(IN_ENGINE)) or {}).get("Id")
    except HostError as error:  # Only the cells that need the engine end.
        raise error.problem from None


def _digest_on_disk(path: Path, task: Task) -> str | None:
    """Returns the digest of a SIF file or a sandbox, or None if it does not exist.

    A file's is of its bytes. A sandbox's is of its files' names, sizes, modes and times, which is far quicker.
    """
    if not os.path.exists(path):
        return None
    task.stage(f"reading {path}", passing=True)
    try:
        if path.is_file():
            return f"sha256:{user_files.digest(path)}"
        if not (path / "etc").is_dir():
            fix = "name a SIF file, or a folder from `apptainer build --sandbox`"
            raise CellProblem("engine-error", f"{path} is not a sandbox, since it has no etc folder", fix)
        hashed = hashlib.sha256()
        for folder, folders, files in os.walk(path):
            task.check()
            folders.sort()
            for entry in (os.path.join(folder, name) for name in sorted([*files, *folders])):
                status = os.lstat(entry)
                about = os.readlink(entry) if os.path.islink(entry) else (status.st_size, status.st_mtime_ns)
                hashed.update(ascii((entry.removeprefix(str(path)), status.st_mode, about)).encode())
        return f"sha256:{hashed.hexdigest()}"
    except OSError as error:
        summary = f"cannot read {error.filename or path}: {error.strerror}"
        raise CellProblem("engine-error", summary, "make the image readable for this user") from None
