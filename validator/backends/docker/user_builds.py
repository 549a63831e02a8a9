"""Builds the user's own Dockerfile: with BuildKit through buildx, or else with Docker's classic builder or Podman's."""

import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import docker
from docker.utils.build import tar
from docker.utils.config import load_general_config

from validator.backends import processes
from validator.backends.docker import builds
from validator.backends.docker.engine import Engine, context_name, message
from validator.backends.docker.images import Images
from validator.backends.interface import Base
from validator.judging import build_logs
from validator.projects import dockerfile_cells
from validator.projects.dockerfile_cells import Recipe
from validator.sources.site_settings import Sources
from validator.util import redact
from validator.util.caching import Once, fingerprint
from validator.util.errors import CellProblem, DoesNotExist
from validator.util.tasks import Task

BUILD_SECONDS = 6 * 3600
_PLUGIN_FOLDERS = [f"/usr/{place}/docker/cli-plugins" for place in ("local/lib", "local/libexec", "lib", "libexec")]
_STABLE_FRONTEND = re.compile(r"#\s*syntax\s*=\s*((?:\S+/)?docker/dockerfile:1[\d.]*)[ \t\r]*(?=\n)", re.IGNORECASE)
"""The line that has BuildKit fetch a newer parser than the one inside it, which a site without Docker Hub cannot."""
_UNKNOWN_TO_PODMAN = re.compile(r"only supports the|Unknown instruction|(?:invalid|unsupported) .*(?:mount|option)")
_NOT_PODMAN = "build with Docker and buildx, or build the image yourself and test it as an `image:` cell"
_MOST_LINES = 5000
_BUILT = "the image is built"
"""Ends the output of a build that succeeded. It is told from a step's own words by its identity."""


@dataclass(frozen=True)
class _Request:
    recipe: Recipe
    tag: str
    arguments: Mapping[str, str]
    proxies: Mapping[str, str]
    labels: Mapping[str, str]
    network: str | None

    @property
    def ignored(self) -> list[str]:
        return dockerfile_cells.ignored(self.recipe.file.path, self.recipe.context, list(self.recipe.secrets.values()))


def find_buildx() -> str | None:
    """Returns the path of buildx, from where the docker command looks for it or from PATH.

    It runs without that command.
    """
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "cli-plugins"
    folders = [*load_general_config().get("cliPluginsExtraDirs", ()), str(own), *_PLUGIN_FOLDERS]
    return shutil.which("docker-buildx", path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


class OwnBuilds:
    """The builds of the user's own Dockerfiles in one run."""

    def __init__(self, engine: Engine, images: Images, sources: Sources) -> None:
        self._engine, self._images, self._sources = engine, images, sources
        self._once = Once()

    def image(self, recipe: Recipe, task: Task) -> Base:
        """Builds the recipe, and returns its image. Cells that come to the same build share it."""
        return self._once(fingerprint(recipe.text, recipe.arguments), lambda: self._image(recipe, task))

    def _image(self, recipe: Recipe, task: Task) -> Base:
        # Pulled here, so that --pull counts, and a registry's refusal is not taken for the Dockerfile's fault.
        for named, image in recipe.bases.items():
            try:
                if image not in ("scratch", ""):
                    self._images.existing(image, task)
            except CellProblem as problem:
                if problem.cause != "image-tag-not-found" or image == named:
                    raise
                raise DoesNotExist(problem.cause, f"there is no image {image}", "choose other versions") from None
        notes: tuple[str, ...] = ()
        frontend = None if self._engine.is_podman else _STABLE_FRONTEND.match(recipe.text)
        if frontend:
            try:
                self._images.existing(frontend[1], task)
            except CellProblem:
                recipe = replace(recipe, text=recipe.text[frontend.end() :])
                notes = (f"{frontend[1]} could not be pulled, so the engine's own copy of it read the Dockerfile",)
        return replace(self._images.built(_build(self._engine, recipe, self._sources, task)), notes=notes)


def _build(engine: Engine, recipe: Recipe, sources: Sources, task: Task) -> str:
    """Builds the recipe, and returns the image's tag. The builder's cache decides what has to be done again."""
    buildx = None if engine.is_podman else find_buildx()
    feature = next(recipe.file.buildkit_features(), None)
    if engine.is_podman and recipe.secrets:
        raise CellProblem("buildkit-missing", "Podman's Docker API cannot be given a build's secrets", _NOT_PODMAN)
    if feature and not (buildx or engine.is_podman):  # Podman knows most such features, and refuses the others.
        raise CellProblem("buildkit-missing", f"{feature}, which needs BuildKit, and buildx is not installed")
    about = (recipe.file.path, recipe.context, recipe.target, recipe.arguments, recipe.bases)
    tag = f"validator/{engine.store}:dockerfile-{fingerprint(*about)}"
    arguments = {name: redact.VARIABLE.sub(lambda v: os.environ[v[1]], text) for name, text in recipe.arguments.items()}
    network = engine.install_network(sources.network)
    task.stage(f"building {recipe.file.name}")
    assignments = [f"{name}={value}" for name, value in recipe.arguments.items()]
    task.log(" ".join(["with", *assignments, "on", *recipe.bases.values()]))
    request = _Request(recipe, tag, arguments, sources.proxy_env(), engine.labels("dockerfile"), network)
    said: deque[str] = deque(maxlen=_MOST_LINES)
    with closing(_with_buildx(buildx, request, task) if buildx else _classic(engine, request, task)) as output:
        for line in output:
            if line is _BUILT:
                return tag
            task.log(line)
            said.append(line)
            if step := build_logs.step_begun(line):
                task.stage(f"building: {step[:70]}", passing=True)
    last_word = said[-1] if said else ""
    if feature and engine.is_podman and _UNKNOWN_TO_PODMAN.search(last_word):
        raise CellProblem("buildkit-missing", f"{feature}, and Podman says: {last_word[:300]}", _NOT_PODMAN)
    raise build_logs.failure(list(said), recipe.file.name)


def _with_buildx(buildx: str, request: _Request, task: Task) -> Generator[str, None, None]:
    """Builds with buildx and yields its output, which ends with `_BUILT` if the build succeeded.

    A secret reaches buildx by the name of its variable or file, and so is on no command line.
    """
    recipe = request.recipe
    with tempfile.TemporaryDirectory(prefix="validator-") as name:
        folder = Path(name)
        (folder / "Dockerfile").write_text(recipe.text, "utf-8", newline="")
        (folder / "Dockerfile.dockerignore").write_text("\n".join(request.ignored), "utf-8")
        # The builder inside the engine, whichever one the user has selected: another would not see the engine's images.
        builder = "default" if os.environ.get("DOCKER_HOST") else context_name() or "default"
        command = [buildx, "build", "--builder", builder, "--progress", "plain", "--provenance=false", "--load"]
        command += ["--file", f"{folder}/Dockerfile", "--iidfile", f"{folder}/id", "--tag", request.tag]
        if recipe.target:
            command += ["--target", recipe.target]
        if request.network in ("host", "none"):
            command += ["--network", request.network]
        command += [f"--label={key}={value}" for key, value in request.labels.items()]
        command += [f"--build-arg={key}" for key in request.proxies]  # Without a value, it takes the variable's.
        command += [f"--build-arg={key}={value}" for key, value in request.arguments.items()]
        for key, source in recipe.secrets.items():
            variable = redact.VARIABLE.fullmatch(source)
            command.append(f"--secret=id={key}," + (f"env={variable[1]}" if variable else f'"src={source}"'))
        env = {**os.environ, **request.proxies, "BUILDX_GIT_INFO": "0", "NO_COLOR": "1"}
        yield from processes.lines([*command, str(recipe.context)], env, BUILD_SECONDS, task)
        if (folder / "id").exists():
            yield _BUILT


def _classic(engine: Engine, request: _Request, task: Task) -> Generator[str, None, None]:
    """Builds through the engine's API and yields the output, which ends with `_BUILT` if the build succeeded."""
    recipe, name = request.recipe, ".validator.Dockerfile"

    def events() -> Iterator[dict[str, Any]]:
        with tempfile.TemporaryFile() as context:
            tar(recipe.context, request.ignored, dockerfile=(name, recipe.text), fileobj=context)
            yield from engine.api.build(
                fileobj=context,
                custom_context=True,
                dockerfile=name,
                tag=request.tag,
                target=recipe.target,
                buildargs={**request.proxies, **request.arguments},
                labels=request.labels,
                network_mode=request.network,
                rm=True,
                forcerm=True,
                decode=True,
            )

    try:
        for line, is_failure in builds.output(task.follow(events(), BUILD_SECONDS)):
            yield line
            if is_failure:
                return
    except docker.errors.APIError as refusal:  # As for a mistake in the file's syntax.
        yield message(refusal)
    except TimeoutError:
        yield f"timed out after {BUILD_SECONDS} s"
    else:
        yield _BUILT
