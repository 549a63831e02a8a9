"""Provides the images that cells run in: existing ones, the user's builds, bases, and bases with a Python added."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from validator.backends import pythons
from validator.backends.docker import builds, containers, transfers
from validator.backends.docker.containers import NO_GPU_ENV, Spec
from validator.backends.docker.engine import Engine, engine_faults
from validator.backends.interface import PYTHON, Base
from validator.backends.launch import Files
from validator.backends.pythons import ExpectedPlatforms
from validator.projects.dockerfile_cells import Recipe
from validator.resolving import base_images
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack, SystemNeeds
from validator.sources.registries import Registries, environment
from validator.sources.site_settings import Sources
from validator.util import caches, versions
from validator.util.caching import Once, fingerprint
from validator.util.errors import CellProblem, DoesNotExist
from validator.util.tasks import Task

_PYTHON_TO_ADD = "3.12"
_THIN = "thin.Dockerfile.jinja"
_STABLE_FRONTEND = re.compile(r"#\s*syntax\s*=\s*((?:\S+/)?docker/dockerfile:1[\d.]*)[ \t\r]*(?=\n)", re.IGNORECASE)
"""The line that has BuildKit fetch a newer parser than the one inside it, which a site without Docker Hub cannot."""
_DESCRIBE = (
    "import os, platform, sys; "
    "print('python', platform.python_version(), platform.libc_ver()[1] or 0, os.path.realpath(sys.executable))"
)


class _Promised(NamedTuple):
    """What it takes to finish an image that has been given its name already."""

    parent: str
    python: str
    system: SystemNeeds


class Images:
    """The images of one run. Each is pulled or built once."""

    def __init__(self, engine: Engine, sources: Sources, arch: str, always_pull: bool) -> None:
        self._engine, self._sources, self._arch, self._always_pull = engine, sources, arch, always_pull
        self._registries = Registries(sources)
        self.platforms = ExpectedPlatforms(sources, arch, "docker")
        self._once = Once()
        self._promised: dict[str, _Promised] = {}

    def existing(self, image: str, task: Task) -> Base:
        """Returns the image as the engine has it, and pulls it first if it has none."""
        return self._once(image, lambda: self._fetch(image, task))

    def current(self, image: str, task: Task) -> Base:
        """Returns the image that the name stands for now. A moved tag is pulled by digest, so the engine's stays."""

        def compared() -> Base:
            was_here = self._engine.inspect(image)
            base = self.existing(image, task)
            if self._always_pull or not was_here:
                return base
            found = transfers.compare(image, str(base.pinned), was_here, self._registries)
            newest = self.existing(found.moved_to, task) if found.moved_to else base
            return replace(newest, image=image, notes=found.notes)

        return self._once(("current", image), compared)

    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        """Builds the user's Dockerfile, and returns its image. Cells that come to the same build share it."""
        return self._once(fingerprint(recipe.text, recipe.arguments), lambda: self._build_users(recipe, task))

    def _build_users(self, recipe: Recipe, task: Task) -> Base:
        # Pulled here, so that --pull counts, and a registry's refusal is not taken for the Dockerfile's fault.
        for named, image in recipe.bases.items():
            try:
                if image not in ("scratch", ""):
                    self.existing(image, task)
            except CellProblem as problem:
                if problem.cause != "image-tag-not-found" or image == named:
                    raise
                raise DoesNotExist(problem.cause, f"there is no image {image}", "choose other versions") from None
        notes: tuple[str, ...] = ()
        frontend = None if self._engine.is_podman else _STABLE_FRONTEND.match(recipe.text)
        if frontend:
            try:
                self.existing(frontend[1], task)
            except CellProblem:
                recipe = replace(recipe, text=recipe.text[frontend.end() :])
                notes = (f"{frontend[1]} could not be pulled, so the engine's own copy of it read the Dockerfile",)
        tag = builds.build_users(self._engine, recipe, self._sources, task)
        details = self._engine.api.inspect_image(tag)
        return replace(self._described(tag, details, details["Id"]), notes=notes)

    def _described(self, image: str, details: dict[str, Any], pinned: str) -> Base:
        return Base(
            details["Id"],
            image=image,
            digest=pinned.rpartition("@")[2],
            pinned=pinned,
            size=details.get("Size"),
            user=(details.get("Config") or {}).get("User") or None,
            env=environment(details.get("Config")),
        )

    def _fetch(self, image: str, task: Task) -> Base:
        details = None if self._always_pull else self._engine.inspect(image)
        pulled = not details
        if pulled:
            transfers.pull(self._engine, image, task)
            details = self._engine.inspect(image)
        if not details:
            raise CellProblem("registry-unreachable", f"the pull of {image} ended without an image")
        return self._described(image, details, transfers.pinned(self._engine, image, details, self._registries, pulled))

    def base(self, stack: Stack | base_images.WantedBase, task: Task) -> Base:
        """Returns the newest of the stack's possible base images that the engine or the registry has."""
        template = stack.base_image or self._sources.base_image
        options = base_images.possible(template, stack)
        local = self._once(tuple(options), lambda: [option for option in options if self._engine.inspect(option)])
        offline = local and not self._sources.index
        registries = None if offline else self._registries
        return base_images.first_found(template, stack, registries, local, lambda name: self.existing(name, task))

    def thin(self, stack: Stack, task: Task) -> Base:
        """Returns the stack's base image with a Python added.

        If the stack needs more from the system, the image exists only after `complete`.
        """
        base = self.base(stack, task)

        def with_python(wanted: str) -> Base:
            return self._once((base.handle, wanted), lambda: self._add_python(base, wanted, task))

        # What a system's name says about its Python is only a guess for a site's own base, so look before choosing.
        wanted = stack.python or ""
        thin = with_python(wanted)
        if thin.platform and not stack.fits(thin.platform.python):
            wanted = stack.best_python
            thin = with_python(wanted)
        if thin.platform:
            self.platforms.remember(stack, thin.platform)
        handle = thin.handle
        if stack.system != SystemNeeds():
            handle += f"-{fingerprint(stack.system)}"
            self._promised[handle] = _Promised(thin.handle, wanted, stack.system)
        return replace(base, handle=handle, platform=thin.platform, python=thin.python)

    def so_far(self, base: Base) -> Base:
        """Returns the part of a thin image that exists already, which is enough to find GPUs and fill the store."""
        return replace(base, handle=self._promised[base.handle].parent) if base.handle in self._promised else base

    @engine_faults()
    def complete(self, base: Base, task: Task) -> None:
        """Adds the compiler and the system packages, which can take as long as all the wheels."""

        def add(promised: _Promised) -> None:
            if not self._engine.inspect(base.handle):
                task.stage(f"adding {pythons.additions(None, promised.system)} to {base.image}")
                self._build(Base(promised.parent), promised.python, promised.system, base.handle, "thin", {}, task)

        if base.handle in self._promised:
            self._once((base.handle, "complete"), lambda: add(self._promised[base.handle]))

    @engine_faults()
    def with_python(self, base: Base, task: Task) -> Base:
        """Returns a copy of an existing image with a Python added, for one that has none that the probe can use.

        The system's own Python is tried first.
        """

        def derive() -> str:
            with suppress(CellProblem):
                derived = self._add_python(base, "", task, "derived")
                if derived.platform and versions.parts(derived.platform.python) >= (3, 8):
                    return derived.handle
            try:
                return self._add_python(base, _PYTHON_TO_ADD, task, "derived").handle
            except CellProblem as problem:
                summary = f"{base.image} has no Python 3.8 or later, and none could be added: {problem.summary}"
                fix = "add a Python to the image, set a mirror for its package manager, or use `validator audit`"
                raise CellProblem("python-unavailable", summary, fix) from None

        return replace(base, handle=self._once((base.handle, "derived"), derive))

    def _add_python(self, base: Base, python: str, task: Task, kind: str = "thin") -> Base:
        """Returns the base with a Python added, and builds that image if the engine lacks it.

        Only images of the kind `thin` are used for work on the store.
        """
        uv = self._once("uv", lambda: pythons.uv_binary(self._sources, self._arch))
        tools = pythons.script_files(self._sources, uv)
        recipes = [pythons.shipped_file(_THIN), *(content for content in tools.values() if isinstance(content, bytes))]
        tag = f"{self._engine.repository}:{fingerprint(recipes, base.handle, python, uv.stat().st_size)}"
        if kind != "thin":
            tag += f"-{kind}"
        if not self._engine.inspect(tag):
            task.stage(f"adding {pythons.additions(python, SystemNeeds())} to {base.image}")
            self._build(base, python, SystemNeeds(), tag, kind, tools, task)
        version, glibc, path = self._describe(tag, task)
        return Base(tag, Platform(version, self._arch, glibc), f"{path} {versions.trim(version, 2)}")

    def _build(
        self, base: Base, python: str, system: SystemNeeds, tag: str, kind: str, tools: Files, task: Task
    ) -> None:
        """Builds the thin Dockerfile on the base. Without `tools`, the base must have them already."""
        arguments = pythons.script_variables(self._sources, python, system)
        dockerfile = builds.render(
            _THIN,
            base=base.handle,
            user=base.user,
            brings_tools=bool(tools),
            variables=[f"{name}={value}" for name, value in arguments.items()],
            labels=self._engine.labels(kind),
        )
        network = self._engine.install_network(self._sources.network)
        private = pythons.private_variables(self._sources)
        builds.build(self._engine, {"Dockerfile": dockerfile, **tools}, tag, private, network, task)

    def _describe(self, tag: str, task: Task) -> list[str]:
        """Returns the version of the image's Python, the version of its glibc, and the Python's path.

        The answer is kept by the image's id, which never changes its meaning, to save each run a container.
        """

        def ask() -> str:
            spec = Spec(tag, [PYTHON, "-I", "-c", _DESCRIBE], env=NO_GPU_ENV)
            said = list(containers.lines(self._engine, spec, 120, task))
            for line in said:
                if line.startswith("python "):
                    return line
            raise CellProblem("image-build-failed", f"the Python in {tag} does not start: {' '.join(said)[-300:]}")

        return caches.remembered("platforms", (self._engine.inspect(tag) or {}).get("Id"), ask).split(" ", 3)[1:]
