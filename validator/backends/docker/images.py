"""From a stack to the thin image that its cell runs in."""

from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from validator import versions
from validator.backends.docker import builds, containers, digests, pulls, routes, templates
from validator.backends.docker.containers import Spec
from validator.backends.docker.engine import Engine
from validator.backends.interface import Base
from validator.caching import Once, fingerprint
from validator.catalog.images import SYSTEMS, System
from validator.disk import home, write_atomically
from validator.errors import CellProblem
from validator.resolving import base_images
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack, SystemNeeds
from validator.sources.registries import Registries, environment
from validator.sources.site_settings import Sources
from validator.tasks import Task

TOOLS = "/opt/validator"
PYTHON = f"{TOOLS}/python"
_PYTHON_TO_ADD = "3.12"
_THIN = "thin.Dockerfile.jinja"
_DESCRIBE = (
    "import os, platform, sys; "
    "print('python', platform.python_version(), platform.libc_ver()[1] or 0, os.path.realpath(sys.executable))"
)


class Images:
    def __init__(self, engine: Engine, sources: Sources, arch: str, always_pull: bool) -> None:
        self._engine, self._sources, self._arch, self._always_pull = engine, sources, arch, always_pull
        self._registries = Registries(sources)
        self._once = Once()

    def _remembered(self, stack: Stack) -> Path:
        about = (
            base_images.possible(stack.base_image or self._sources.base_image, stack),
            stack.python,
            stack.torch.pythons,
        )
        return home() / "cache" / "platforms" / fingerprint(about, self._arch)

    def expected_platform(self, stack: Stack) -> Platform:
        """What this base had last time, else what its system's name suggests."""
        if self._remembered(stack).exists():
            return Platform(*self._remembered(stack).read_text("utf-8").split())
        system = SYSTEMS.get(stack.os, System(stack.best_python, "2.28"))
        return Platform(system.python if stack.fits(system.python) else stack.best_python, self._arch, system.glibc)

    def existing(self, image: str, task: Task) -> Base:
        return self._once(image, lambda: self._fetch(image, task))

    def built(self, tag: str) -> Base:
        """One that was just built, and so is never pulled."""
        details = self._engine.api.inspect_image(tag)
        return self._described(tag, details, details["Id"])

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
        if pulled := not details:
            pulls.pull(self._engine, image, task)
            details = self._engine.inspect(image)
        if not details:
            raise CellProblem("registry-unreachable", f"the pull of {image} ended without an image")
        return self._described(image, details, digests.pinned(self._engine, image, details, self._registries, pulled))

    def base(self, stack: Stack | base_images.WantedBase, task: Task) -> Base:
        template = stack.base_image or self._sources.base_image
        options = base_images.possible(template, stack)
        local = self._once(tuple(options), lambda: [option for option in options if self._engine.inspect(option)])
        offline = local and not self._sources.index
        for image in base_images.candidates(template, stack, None if offline else self._registries, local):
            try:
                return self.existing(image, task)
            except CellProblem as problem:
                if problem.cause != "image-tag-not-found" or "@" in image:
                    raise
        raise base_images.missing(template, stack)

    def thin(self, stack: Stack, task: Task) -> Base:
        base = self.base(stack, task)
        # What a system's name says about its Python is only a guess for a site's own base, so look before choosing.
        wanted = stack.python or ""
        thin = self._once((base.handle, wanted, stack.system), lambda: self._build(base, wanted, stack.system, task))
        if thin.platform and not stack.fits(thin.platform.python):
            wanted = stack.best_python
            thin = self._once(
                (base.handle, wanted, stack.system), lambda: self._build(base, wanted, stack.system, task)
            )
        if thin.platform and thin.platform != self.expected_platform(stack):
            write_atomically(self._remembered(stack), " ".join(astuple(thin.platform)))
        return replace(base, handle=thin.handle, platform=thin.platform, python=thin.python)

    def with_python(self, base: Base, task: Task) -> str:
        """For an existing image that has no Python that the probe can use. The system's own is tried first."""

        def derive() -> str:
            with suppress(CellProblem):
                derived = self._build(base, "", SystemNeeds(), task, "derived")
                if derived.platform and versions.parts(derived.platform.python) >= (3, 8):
                    return derived.handle
            try:
                return self._build(base, _PYTHON_TO_ADD, SystemNeeds(), task, "derived").handle
            except CellProblem as problem:
                summary = f"{base.image} has no Python 3.8 or later, and none could be added: {problem.summary}"
                fix = "add a Python to the image, set a mirror for its package manager, or use `validator audit`"
                raise CellProblem("python-unavailable", summary, fix) from None

        return self._once((base.handle, "derived"), derive)

    def _build(self, base: Base, python: str, system: SystemNeeds, task: Task, kind: str = "thin") -> Base:
        """Only images of the kind `thin` are used for work on the store."""
        uv = self._once("uv", lambda: builds.uv_binary(self._sources, self._arch))
        tools = builds.tools(self._sources, uv)
        recipes = [templates.read(_THIN), *(content for content in tools.values() if isinstance(content, bytes))]
        arguments = {"PYTHON": python, **system.arguments()}
        tag = f"validator/{self._engine.store}:{fingerprint(recipes, base.handle, arguments, uv.stat().st_size)}"
        tag += "" if kind == "thin" else f"-{kind}"
        if not self._engine.inspect(tag):
            task.stage(f"adding Python {python} to {base.image}".replace("  ", " "))
            variables = [
                f"{name}={value}" for name, value in (arguments | builds.mirror_arguments(self._sources)).items()
            ]
            labels = self._engine.labels(kind)
            dockerfile = templates.render(_THIN, base=base.handle, user=base.user, variables=variables, labels=labels)
            builds.build(
                self._engine,
                {"Dockerfile": dockerfile, **tools},
                tag,
                builds.private_arguments(self._sources),
                self._engine.install_network(self._sources.network),
                task,
            )
        version, glibc, path = self._describe(tag, task)
        return Base(tag, Platform(version, self._arch, glibc), f"{path} {versions.trim(version, 2)}")

    def _describe(self, tag: str, task: Task) -> list[str]:
        """Kept by the image's id, which never changes its meaning, to save each run a container."""
        saved = home() / "cache" / "platforms" / fingerprint((self._engine.inspect(tag) or {}).get("Id"))
        if not saved.exists():
            spec = Spec(tag, [PYTHON, "-I", "-c", _DESCRIBE], env=routes.NO_GPU_ENV)
            said = list(containers.lines(self._engine, spec, 120, task))
            described = next((line for line in said if line.startswith("python ")), None)
            if not described:
                raise CellProblem("image-build-failed", f"the Python in {tag} does not start: {' '.join(said)[-300:]}")
            write_atomically(saved, described)
        return saved.read_text("utf-8").split(" ", 3)[1:]
