"""Pulls a registry's image by its digest, and remembers which digest a name stood for."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from validator import redact
from validator.backends.apptainer import program, sandboxes
from validator.backends.apptainer.program import Apptainer
from validator.caching import fingerprint
from validator.cause_ids import CauseId
from validator.disk import write_atomically
from validator.errors import CellProblem
from validator.sources.images import remote
from validator.sources.images.model import BadImage
from validator.sources.registries import Reference, Registries, is_loopback, saved_login
from validator.sources.site_settings import Login, Sources
from validator.tasks import Task
from validator.wording import size_text


@dataclass(frozen=True)
class Pulled:
    digest: str
    working_dir: str
    """A sandbox does not record it."""


def login_for(registry: str) -> Login | None:
    """As for Apptainer itself, a login in its variables is for every registry, and wins over a saved one."""
    for prefix in ("APPTAINER", "SINGULARITY"):
        user, password = (os.environ.get(f"{prefix}_DOCKER_{part}") for part in ("USERNAME", "PASSWORD"))
        if user and password:
            redact.remember(password)
            return user, password
    return saved_login(registry)


class Pulls:
    def __init__(self, apptainer: Apptainer, sources: Sources, arch: str) -> None:
        self._apptainer, self._sources, self._arch = apptainer, sources, arch
        self.registries = Registries(sources, login_for)

    def root(self, digest: str) -> Path:
        return sandboxes.place_of(self._key(digest))

    def _key(self, digest: str) -> str:
        return f"{digest.partition(':')[2][:32]}-{self._arch}"  # One digest may stand for the images of several CPUs.

    def _note(self, name: str) -> Path:
        return sandboxes.place_of(f"{fingerprint(name, self._arch)}.json")

    def earlier(self, name: str) -> Pulled | None:
        """What an earlier run pulled under this name, if it is still in the cache."""
        try:
            pulled = Pulled(**json.loads(self._note(name).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return pulled if self.root(pulled.digest).exists() else None

    def pull(self, name: str, task: Task) -> Pulled:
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
        pinned = f"{Reference.parse(name).repository}@{image.digest}"

        def download(draft: Path) -> None:
            task.stage(f"pulling {name} ({size_text(sum(layer.size for layer in image.layers))})")
            self._download(pinned, draft, task)

        sandboxes.cached(self._key(image.digest), download, task)
        folder = image.configuration.working_dir
        hidden = f"{folder}/".startswith(("/tmp/", "/var/tmp/"))  # A container has empty ones of its own.
        pulled = Pulled(image.digest, "/" if hidden else folder)
        for known_as in (name, pinned):
            write_atomically(self._note(known_as), json.dumps(asdict(pulled)))
        return pulled

    def _download(self, pinned: str, draft: Path, task: Task) -> None:
        registry, sources = Reference.parse(pinned).registry, self._sources
        env = sources.proxy_env() | ({"SSL_CERT_FILE": str(sources.ca_bundle)} if sources.ca_bundle else {})
        if login := login_for(registry):
            env |= program.own_variables({"_DOCKER_USERNAME": login[0], "_DOCKER_PASSWORD": login[1]})
        options = ["--no-https"] if is_loopback(registry) else []
        said = sandboxes.unpack(self._apptainer, f"docker://{pinned}", draft, task, options, env)
        if said is not None:
            failure = program.problem(f"pulling {pinned} failed", said)
            # The registry has just listed this image, so a part that it lacks is its fault, and no reason for a skip.
            instead: dict[CauseId, CauseId] = {
                "image-tag-not-found": "mirror-incomplete",
                "engine-error": "registry-unreachable",
            }
            raise CellProblem(instead.get(failure.cause, failure.cause), failure.summary)
