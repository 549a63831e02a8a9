"""Builds images: validator's own from the templates in `images/`, and the user's Dockerfile.

The user's goes through BuildKit where buildx is installed, and otherwise through Docker's classic builder or Podman's.
"""

import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.utils.build import tar
from docker.utils.config import load_general_config

from validator.backends import processes, pythons
from validator.backends.docker import containers
from validator.backends.docker.engine import Engine, context_name, message, problem, stream_error
from validator.backends.launch import Files
from validator.judging import build_logs
from validator.probe.child import LONGEST_LINE
from validator.projects import dockerfile_cells
from validator.projects.dockerfile_cells import Recipe
from validator.reports.scrub import plain
from validator.sources.site_settings import Sources
from validator.util import redact
from validator.util.caching import fingerprint
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Deadline, Task

STALL_SECONDS = 1800
BUILD_SECONDS = 6 * 3600
_PLUGIN_FOLDERS = [f"/usr/{place}/docker/cli-plugins" for place in ("local/lib", "local/libexec", "lib", "libexec")]
_UNKNOWN_TO_PODMAN = re.compile(r"only supports the|Unknown instruction|(?:invalid|unsupported) .*(?:mount|option)")
_NOT_PODMAN = "build with Docker and buildx, or build the image yourself and test it as an `image:` cell"
_MOST_LINES = 5000


def render(name: str, **values: object) -> bytes:
    """Returns a Dockerfile of `images/`, filled in so that a user's text stays text."""
    import jinja2  # Slow to import, and a run that has its images needs none of it.

    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, finalize=one_line)
    environment.filters |= {"quoted": _quoted, "assignments": _assignments}
    return environment.from_string(pythons.shipped_file(name).decode()).render(values).encode()


def one_line(text: object) -> str:
    return " ".join(str(text).splitlines())


def _quoted(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise UsageError(f"a Dockerfile cannot hold a value with a line break or a control character: {text!r}")
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'


def _assignments(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={_quoted(value)}" for name, value in values.items())


def _events(engine: Engine, context: object, **options: object) -> Iterator[dict[str, Any]]:
    """Yields the events of a build through the engine's API. Nothing is sent until the first is asked for."""
    yield from engine.api.build(fileobj=context, custom_context=True, rm=True, forcerm=True, decode=True, **options)


def build(
    engine: Engine, context: Files, tag: str, arguments: Mapping[str, str], network: str | None, task: Task
) -> None:
    """Builds one of validator's own Dockerfiles, and raises CellProblem if that fails."""
    events = _events(engine, containers.stream(context), tag=tag, buildargs=dict(arguments), network_mode=network)
    said: deque[str] = deque(maxlen=12)
    try:
        for line, is_failure in output(task.follow(events, STALL_SECONDS, renewed=True)):
            task.log(line)
            if is_failure:
                # A command that failed has said why. In any other case only the builder knows.
                words = " ".join(said) if said and build_logs.exit_status(line) else line
                raise problem(words, pythons.failure_cause(said))
            if build_logs.step_begun(line):
                said.clear()
            elif build_logs.is_a_steps_output(line):
                said.append(line.strip())
    except TimeoutError:
        raise CellProblem("image-build-failed", f"building {tag} printed nothing for {STALL_SECONDS} s") from None


def output(events: Iterable[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Yields each line of a build, and whether it is the builder's word that the build has failed.

    An event may hold a part of a line, and what a step prints to stderr is coloured.
    """
    rest, failure = "", None
    for event in events:
        *whole, rest = re.split(r"[\r\n]", rest[-LONGEST_LINE:] + plain(event.get("stream", "")))
        yield from ((line, False) for line in whole if line.strip())
        if failure := stream_error(event):
            break
    if rest.strip():
        yield rest, False
    if failure:
        yield " ".join(failure.split()), True


@dataclass(frozen=True)
class _Request:
    """A build of the user's Dockerfile."""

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


def build_users(engine: Engine, recipe: Recipe, sources: Sources, task: Task) -> str:
    """Builds the recipe, and returns the image's tag. The builder's cache decides what has to be done again."""
    buildx = None if engine.is_podman else find_buildx()
    feature = next(recipe.file.buildkit_features(), None)
    if engine.is_podman and recipe.secrets:
        raise CellProblem("buildkit-missing", "Podman's Docker API cannot be given a build's secrets", _NOT_PODMAN)
    if feature and not (buildx or engine.is_podman):  # Podman knows most such features, and refuses the others.
        raise CellProblem("buildkit-missing", f"{feature}, which needs BuildKit, and buildx is not installed")
    about = (recipe.file.path, recipe.context, recipe.target, recipe.arguments, recipe.bases)
    tag = f"{engine.repository}:dockerfile-{fingerprint(*about)}"
    arguments = {name: redact.VARIABLE.sub(lambda v: os.environ[v[1]], text) for name, text in recipe.arguments.items()}
    network = engine.install_network(sources.network)
    task.stage(f"building {recipe.file.name}")
    assignments = [f"{name}={value}" for name, value in recipe.arguments.items()]
    task.log(" ".join(["with", *assignments, "on", *recipe.bases.values()]))
    request = _Request(recipe, tag, arguments, sources.proxy_env(), engine.labels("dockerfile"), network)
    said: deque[str] = deque(maxlen=_MOST_LINES)

    def hear(line: str) -> None:
        task.log(line)
        said.append(line)
        if step := build_logs.step_begun(line):
            task.stage(f"building: {step[:70]}", passing=True)

    succeeded = _with_buildx(buildx, request, hear, task) if buildx else _classic(engine, request, hear, task)
    if succeeded:
        return tag
    last_word = said[-1] if said else ""
    if feature and engine.is_podman and _UNKNOWN_TO_PODMAN.search(last_word):
        raise CellProblem("buildkit-missing", f"{feature}, and Podman says: {last_word[:300]}", _NOT_PODMAN)
    raise build_logs.failure(list(said), recipe.file.name)


def _with_buildx(buildx: str, request: _Request, hear: Callable[[str], None], task: Task) -> bool:
    """Builds with buildx, hands each line of its output to `hear`, and returns whether the build succeeded.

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
        for line in processes.lines([*command, str(recipe.context)], env, Deadline(BUILD_SECONDS), task):
            hear(line)
        return (folder / "id").exists()


def _classic(engine: Engine, request: _Request, hear: Callable[[str], None], task: Task) -> bool:
    """Builds through the engine's API, hands each line of its output to `hear`, and returns whether it succeeded."""
    recipe, name = request.recipe, ".validator.Dockerfile"
    with tempfile.TemporaryFile() as context:
        tar(recipe.context, request.ignored, dockerfile=(name, recipe.text), fileobj=context)
        events = _events(
            engine,
            context,
            dockerfile=name,
            tag=request.tag,
            target=recipe.target,
            buildargs={**request.proxies, **request.arguments},
            labels=request.labels,
            network_mode=request.network,
        )
        try:
            for line, is_failure in output(task.follow(events, BUILD_SECONDS)):
                hear(line)
                if is_failure:
                    return False
            return True
        except docker.errors.APIError as refusal:  # As for a mistake in the file's syntax.
            hear(message(refusal))
        except TimeoutError:
            hear(f"timed out after {BUILD_SECONDS} s")
    return False
