"""Which Python and glibc a base is likely to have, so that its wheels can be chosen before it is pulled."""

from dataclasses import astuple
from pathlib import Path

from validator.catalog.images import SYSTEMS, System
from validator.resolving import base_images
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import write_atomically


class ExpectedPlatforms:
    """A memory of the platform that each base had in earlier runs."""

    def __init__(self, sources: Sources, arch: str, backend: str) -> None:
        self._sources, self._arch, self._backend = sources, arch, backend

    def _file(self, stack: Stack) -> Path:
        bases = base_images.possible(stack.base_image or self._sources.base_image, stack)
        key = fingerprint(bases, stack.python, stack.torch.pythons, self._arch, self._backend)
        return caches.folder("platforms") / key

    def of(self, stack: Stack) -> Platform:
        """Returns the platform that the stack's base had last time, or else what its system's name suggests."""
        if self._file(stack).exists():
            return Platform(*self._file(stack).read_text("utf-8").split())
        system = SYSTEMS.get(stack.os, System(stack.best_python, "2.28"))
        return Platform(system.python if stack.fits(system.python) else stack.best_python, self._arch, system.glibc)

    def remember(self, stack: Stack, platform: Platform) -> None:
        if platform != self.of(stack):
            write_atomically(self._file(stack), " ".join(astuple(platform)))
