"""From the name of an image to a folder or a file that Apptainer can start."""

import hashlib
import os
import re
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from validator.backends.apptainer import program, sandboxes
from validator.backends.apptainer.program import Apptainer, Container
from validator.backends.apptainer.pulls import Pulls
from validator.backends.docker.engine import Engine, engine_faults
from validator.backends.interface import Base
from validator.caching import Once
from validator.errors import CellProblem, CombinationFault, HostError
from validator.matrix import image_names
from validator.matrix.image_names import IN_ENGINE
from validator.resolving import base_images, own_files
from validator.resolving.stacks import Stack
from validator.sources.registries import Reference
from validator.sources.site_settings import Sources
from validator.tasks import Task

_CANNOT_MOUNT = re.compile(r"fuse|loop device|squashfs|image driver", re.IGNORECASE)
_OTHER_CPU = re.compile(r"exec format error|image targets '\w+', cannot run|architecture \(\w+\) could not run")


@dataclass(frozen=True, kw_only=True)
class Image(Base):
    """Its `handle` changes with its content, which its path does not."""

    container: Container
    """How it is started, without a command. For an existing image it has the command that starts the probe."""


class Images:
    def __init__(self, apptainer: Apptainer, sources: Sources, arch: str, always_pull: bool) -> None:
        self._apptainer, self._sources, self._always_pull = apptainer, sources, always_pull
        self._pulls = Pulls(apptainer, sources, arch)
        self.registries = self._pulls.registries
        self._once = Once()

    def has(self, name: str) -> bool:
        """Whether it can be used without a registry."""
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
        is_a_tag = image_names.in_registry(name) and "@" not in name and not name.startswith("sha256:")
        if is_a_tag and not self._always_pull and self._pulls.earlier(name):
            try:
                self._pulls.pull(name, task)
            except CellProblem as problem:
                image = self.named(name, task)
                note = f"this is the copy from an earlier run, {image.digest}, which may be outdated: {problem.summary}"
                return replace(image, notes=(*image.notes, note))
        return self.named(name, task)

    def _fetch(self, name: str, task: Task) -> Image:
        if name.startswith("sha256:"):  # The Docker backend pins an image that is in no registry by its id.
            name = f"{IN_ENGINE}{name}"
        if image_names.in_registry(name):
            pulled = (not self._always_pull and self._pulls.earlier(name)) or self._pulls.pull(name, task)
            pinned = name if "@" in name else f"{Reference.parse(name).repository}@{pulled.digest}"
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
            name = _tagged(source) if source.startswith(IN_ENGINE) else source
            if (said := sandboxes.unpack(self._apptainer, name, draft, task)) is not None:
                raise program.problem(f"unpacking {source} failed", said)

        return sandboxes.cached(digest.partition(":")[2][:32], unpack, task)

    def _started(self, image: Image, task: Task) -> Image:
        """Proves that it starts, and adds the variables that it sets. Apptainer keeps those only as shell scripts."""
        root = image.container.root
        said = self._apptainer.ask(Container(root, ["env"]), task)
        if root.is_file() and _CANNOT_MOUNT.search(program.complaint(said) or ""):
            task.log(f"{root} cannot be mounted here: {program.complaint(said)}")
            container = Container(self.unpacked(str(root), image.handle, task))
            return self._started(replace(image, container=container), task)
        reason = program.complaint(said) or ""
        if _OTHER_CPU.search(reason):
            raise CombinationFault("python-missing", f"{image.image} is built for another CPU", "use this CPU's image")
        env = {found[1]: found[2] for line in said if (found := re.fullmatch(r"(\w+)=(.*)", line))}
        if "PATH" not in env and "executable file not found" not in reason:  # A distroless image has no `env`.
            task.log("\n".join(said))
            raise program.problem(f"{image.image} does not start", said)
        return replace(image, env=env, size=root.stat().st_size if root.is_file() else None)


def _tagged(name: str) -> str:
    """Apptainer does not take `latest` for granted."""
    bare = name.removeprefix(IN_ENGINE)
    return name if ":" in bare.rpartition("/")[2] else f"{name}:latest"


def _id_in_engine(name: str) -> str | None:
    try:
        with engine_faults(), closing(Engine()) as engine:
            return (engine.inspect(image_names.without_digest(name)[0].removeprefix(IN_ENGINE)) or {}).get("Id")
    except HostError as error:  # Only the cells that need the engine end.
        raise error.problem from None


def _digest_on_disk(path: Path, task: Task) -> str | None:
    """Of a file's bytes. For a sandbox it is of its files' names, sizes, modes and times, which is far quicker."""
    if not os.path.exists(path):
        return None
    task.stage(f"reading {path}", passing=True)
    try:
        if path.is_file():
            return f"sha256:{own_files.digest(path)}"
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
