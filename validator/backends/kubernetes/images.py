"""Makes a cell into an image of its own, and pushes it to where the nodes can pull it.

The Docker backend installs into its store, so each wheel is fetched once and no login comes near an image. The files
are then copied out in layers. An environment's usual path holds a hash of its whole lock, which would make every
cell's layers differ, so the files go to a fixed folder and the usual path is a link to it.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.backends.docker import containers, transfers
from validator.backends.docker.backend import DockerBackend
from validator.backends.docker.containers import Spec
from validator.backends.docker.engine import ENGINE_ERRORS, engine_faults, problem
from validator.backends.interface import PYTHON, STORE, TOOLS, BackendOptions, Base
from validator.matrix.image_names import Reference
from validator.model import Pin
from validator.projects.dockerfile_cells import Recipe
from validator.sources.registries import environment
from validator.sources.site_settings import Sources
from validator.store.client import INSTALL_SECONDS, Environment, Inventory, package_key
from validator.util.caching import Once, fingerprint
from validator.util.errors import CellProblem, HostError
from validator.util.tasks import Task

LARGE_BYTES = 30 << 20
MOST_LAYERS = 40
_MOUNT = "/.validator-store"
_ASSEMBLE = Path(__file__).with_name("assemble.py")


@dataclass(frozen=True)
class Pushed:
    """An image of ours that is in the registry."""

    image: str
    """Its name, with its digest."""
    links: Mapping[str, str] = field(default_factory=dict)
    """For each environment's usual path, the folder that it leads to."""


def layered(pins: Sequence[Pin]) -> list[Pin]:
    """Returns the wheels that get a layer each, in the order of the layers.

    Those that a matrix varies come last, since cells share only the layers at their start.
    """

    def order(pin: Pin) -> tuple[bool, ...]:
        return "cudnn" in pin.name, not pin.name.startswith("nvidia-"), pin.name == "torch"

    def large(pin: Pin) -> bool:
        return pin.size >= LARGE_BYTES if pin.size else pin.name.startswith(("nvidia-", "torch", "triton"))

    return sorted(filter(large, pins), key=lambda pin: (order(pin), pin.name))[:MOST_LAYERS]


class Builder:
    """The maker of the images that the nodes pull. It touches Docker only when a cell needs building."""

    def __init__(self, registry: str | None, sources: Sources, options: BackendOptions) -> None:
        self.registry, self._sources = registry, sources
        self._options = replace(options, gpus="none")
        self._once = Once()
        self._docker: DockerBackend | None = None
        self._installed: dict[str, Environment] = {}
        self._pushing = threading.Lock()

    def docker(self) -> DockerBackend:
        return self._once("docker", self._connect)

    def _connect(self) -> DockerBackend:
        try:
            self._docker = DockerBackend(self._sources, self._options)
            self._docker.open()
        except HostError as error:  # Cells that name an image can still run.
            found = error.problem
            raise CellProblem(found.cause, f"this cell must be built with Docker: {found.summary}", found.fix) from None
        return self._docker

    def inventory(self, wanted: Sequence[Pin]) -> Inventory:
        """Returns what the store holds, and looks only once for each set of wanted wheels.

        Classes mostly want the same wheels, and each look at the store costs a container.
        """
        return self._once(frozenset(map(package_key, wanted)), lambda: self.docker().inventory(wanted))

    def bare(self, base: Base, task: Task) -> Pushed:
        """Pushes the base with its Python, and returns it. Every cell on that base starts with these layers."""
        return self._once(base.handle, lambda: Pushed(self._push(self._image_id(base.handle), "base", task)))

    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        """Returns the user's image, as the nodes can pull it. It is built and pushed once, for all classes."""

        def build_and_push() -> Base:
            built = self.docker().from_dockerfile(recipe, task)
            pushed = self._push(built.handle, "cell", task)
            return replace(built, handle=pushed, image=pushed, pinned=pushed, digest=Reference.parse(pushed).digest)

        return self._once(fingerprint(recipe.text, recipe.arguments), build_and_push)

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        """Installs into the store and makes no image, since an environment may serve just to build a wheel in."""
        self.docker().install(base, environments, task)
        self._installed.update({f"{found.path(STORE)}/bin/python": found for found in environments})

    def cell(self, base: Base, pythons: Mapping[str, str], task: Task) -> Pushed:
        """Returns the image that has these interpreters. It is built and pushed once, for all classes."""
        wanted = tuple(dict.fromkeys(pythons.values()))
        return self._once((base.handle, wanted), lambda: self._build(base, [self._installed[p] for p in wanted], task))

    def _build(self, base: Base, environments: Sequence[Environment], task: Task) -> Pushed:
        image, rest, links = self._image_id(base.handle), [], {}
        for number, found in enumerate(environments):
            source, target = found.path(_MOUNT), f"{TOOLS}/cell/{number}"
            for pin in layered(found.pins):
                task.stage(f"adding {pin.name} to the image", passing=True)
                package = f"{_MOUNT}/packages/{package_key(pin)}"
                image = self._layer(image, (package, target), ["wheel", package, source, target], task)
            rest += [source, target, found.path(STORE)]
            links[found.path(STORE)] = target
        task.stage("finishing the image")
        return Pushed(self._push(self._layer(image, rest, ["rest", *rest], task), "cell", task), links)

    def _image_id(self, image: str) -> str:
        with engine_faults():
            return str(self.docker().engine.api.inspect_image(image)["Id"])

    def _layer(self, parent: str, content: Sequence[str], arguments: Sequence[str], task: Task) -> str:
        """Returns the id of `parent` with one more layer. The engine keeps it under a tag, for later cells and runs."""
        engine, script = self.docker().engine, _ASSEMBLE.read_text("utf-8")
        tag = f"{engine.repository}:layer-{fingerprint(parent, content, script)}"

        def make() -> str:
            with engine_faults():
                if not engine.inspect(tag):
                    self._commit(parent, [PYTHON, "-I", "-B", "-c", script, *arguments], tag, task)
            return self._image_id(tag)

        return self._once(tag, make)

    def _commit(self, parent: str, command: Sequence[str], tag: str, task: Task) -> None:
        """Runs the command on the parent image with the store mounted, and commits the result under the tag."""
        engine = self.docker().engine
        config = engine.api.inspect_image(parent)["Config"]
        # A commit keeps the container's variables, except those that it is given other values for.
        env = {name: value for name, value in containers.NO_GPU_ENV.items() if name in environment(config)}
        volume = {"binds": {engine.store: {"bind": _MOUNT, "mode": "ro"}}}
        kept = {"Env": config.get("Env"), "Entrypoint": [PYTHON], "Cmd": [], "Labels": engine.labels("cell")}

        with containers.created(engine, Spec(parent, command, env=env, host_config=volume), task) as container:

            def commit() -> Iterator[object]:
                url = engine.api._url("/commit")  # The SDK's own call gives up after its usual time of silence.
                repository, _, name = tag.partition(":")
                where = {"container": container, "repo": repository, "tag": name}
                yield engine.api._result(engine.api._post_json(url, data=kept, params=where, timeout=None))

            containers.start(engine, container)
            output = b"".join(task.follow(engine.api.logs(container, stream=True, follow=True), INSTALL_SECONDS))
            said = output.decode("utf-8", "replace").strip()
            if not said.endswith("assembled"):
                raise problem(f"copying the cell's files into its image failed: {said}", "image-build-failed")
            list(task.follow(commit(), INSTALL_SECONDS))

    def _push(self, image_id: str, kind: str, task: Task) -> str:
        """Pushes an image to the registry, and returns its name there, with its digest.

        Images go one at a time, so that a layer that two cells share is uploaded once.
        """
        engine, repository = self.docker().engine, str(self.registry)
        tag = f"{kind}-{fingerprint(image_id)}"
        task.stage("waiting to push", passing=True)
        with self._pushing, engine_faults():
            engine.api.tag(transfers.unmixed(engine, image_id, task), repository, tag)
            try:
                return transfers.push(engine, f"{repository}:{tag}", task)
            finally:  # `clean` knows our images by our own name, and this one would keep the layers alive.
                with suppress(*ENGINE_ERRORS):
                    engine.api.remove_image(f"{repository}:{tag}", noprune=True)

    def close(self) -> None:
        if self._docker:
            self._docker.close()
