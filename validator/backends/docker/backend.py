"""The Docker backend: a thin image for each base, and environments in one shared volume."""

import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.backends import refusals
from validator.backends.bundle import ProbePlan
from validator.backends.docker import containers, images, installs, probes, routes, user_builds
from validator.backends.docker.access import GpuAccess
from validator.backends.docker.containers import FOLDER, Spec, StartRefused
from validator.backends.docker.engine import Engine, engine_faults, problem
from validator.backends.interface import BackendOptions, Base
from validator.backends.machine import Device, Machine
from validator.judging.evidence import Transcript
from validator.model import Pin
from validator.projects.dockerfile_cells import Recipe
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform, filename, local_path
from validator.resolving.stacks import Stack
from validator.sources.site_settings import Sources
from validator.store import source_builds
from validator.store.client import Environment, Inventory, Store, package_key
from validator.store.source_builds import WheelJob
from validator.util.tasks import Task


class DockerBackend:
    """The backend that runs cells in the containers of a Docker or Podman engine."""

    name = "docker"
    has_images = True
    schedules_probes = False
    store_path = probes.STORE

    def __init__(self, sources: Sources, options: BackendOptions) -> None:
        self._sources, self._options = sources, options
        self.engine = Engine()
        self._access = GpuAccess(self.engine, options, lambda base, task: self.images.with_python(base, task))
        self.images = images.Images(self.engine, sources, self.machine.host.arch, options.pull)
        self._store = Store(sources)
        self._own_builds = user_builds.OwnBuilds(self.engine, self.images, sources)
        self._held = ExitStack()

    @property
    def machine(self) -> Machine:
        return self._access.machine

    @property
    def routes(self) -> list[str]:
        return self._access.routes

    def open(self) -> Machine:
        with engine_faults():
            containers.sweep(self.engine)
            self.network = self.engine.install_network(self._sources.network)
        if self._options.gpus != "none":
            self._access.find()
        return self.machine

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        self._access.prove(self.images.so_far(base), task)
        return self.machine

    def expected_platform(self, stack: Stack) -> Platform:
        return self.images.expected_platform(stack)

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        with engine_faults():
            # Made here, or the first container would make it without our label.
            self.engine.api.create_volume(self.engine.store, labels=self.engine.labels("store"))
            # Never started. While it exists, `clean` on any machine sees that the store is in use.
            self._held.enter_context(
                containers.created(self.engine, Spec(routes.empty_image(self.engine), ["/lease"]), Task())
            )
            for thin in installs.thin_images(self.engine)[:3]:
                lines = installs.run(self.engine, thin, {"inventory": [*map(package_key, wanted)]}, Task())
                for line in self._held.enter_context(closing(lines)):  # Its removal can wait until the run's end.
                    if line.startswith("{"):
                        self._store.inventory = Inventory.of(json.loads(line))
                        return self._store.inventory
        return self._store.inventory

    def base(self, stack: Stack, task: Task) -> Base:
        """Returns the thin image for the stack.

        The image may exist only after `install`, which adds the system's packages while the wheels arrive.
        """
        with engine_faults():
            return self.images.thin(stack, task)

    def whole_base(self, stack: Stack, task: Task) -> Base:
        """Returns the thin image for the stack, with the system's packages added already."""
        base = self.base(stack, task)
        with engine_faults():
            self.images.complete(base, task)
        return base

    def existing(self, image: str | None, task: Task) -> Base:
        with engine_faults():
            return self.images.current(str(image), task)

    def find_base(self, wanted: WantedBase, task: Task) -> str:
        with engine_faults():
            return str(self.images.base(wanted, task).image)

    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        with engine_faults():
            return self._own_builds.image(recipe, task)

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        def run(job: dict[str, Any], missing: list[Pin]) -> Iterator[str]:
            uploads = {}
            for pin in missing:
                if path := local_path(pin):
                    uploads[package_key(pin)] = (f"wheels/{package_key(pin)}/{filename(pin.url)}", path)
            places = {key: Path(FOLDER, name).as_uri() for key, (name, _) in uploads.items()}
            job = {**job, "uv": f"{images.TOOLS}/uv", "uploads": places}
            image = self.images.so_far(base).handle
            return installs.run(self.engine, image, job, task, self._sources, self.network, dict(uploads.values()))

        with engine_faults(), ThreadPoolExecutor(1) as beside:
            completing = beside.submit(self.images.complete, base, task)
            self._store.install(environments, run, task)
            completing.result()

    def cell_container(self, base: Base, plan: ProbePlan, devices: Sequence[Device]) -> Spec:
        named = self.machine.to_name(devices)
        attachment = routes.attach(self.engine, self.routes[0], named) if devices else ({}, routes.NO_GPU_ENV)
        if not plan.network:
            return probes.specification(self.engine, base, plan, *attachment)
        plan = replace(plan, env={**self._sources.proxy_env(), **plan.env})
        return replace(probes.specification(self.engine, base, plan, *attachment), network=self.network)

    def probe(self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task) -> Transcript:
        with engine_faults():
            try:
                spec = self.cell_container(base, plan, devices)
                return probes.run(self.engine, base, plan, spec, self.images.with_python, task)
            except StartRefused as refused:
                task.log(str(refused))
                named = refusals.of_start(str(refused), self.machine.host, base)
                raise named or problem(f"the container did not start: {refused}", "engine-error") from None

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        def build(out: Path) -> Iterator[str]:
            env = {**routes.NO_GPU_ENV, "PATH": _path(base, f"{job.environment}/bin")}
            spec = Spec(
                base.handle,
                job.command(f"{images.TOOLS}/uv", f"{FOLDER}/source", f"{FOLDER}/built"),
                files={f"source/{name}": path for name, path in job.source.files.items()},
                env=env,
                private_env={**self._sources.proxy_env(), **job.env},
                network=self.network,
                host_config={"binds": {self.engine.store: {"bind": probes.STORE, "mode": "ro"}}},
                results=(f"{FOLDER}/built", out),
            )
            return containers.lines(self.engine, spec, source_builds.BUILD_SECONDS, task)

        with engine_faults():
            return source_builds.cached(job, base.handle, build, task)

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        spec, env = self.cell_container(base, plan, devices), dict(plan.env)
        if folder := plan.pythons.get("torch", "").removesuffix("/bin/python"):
            env |= {"VIRTUAL_ENV": folder, "PATH": _path(base, f"{folder}/bin")}
        spec = replace(
            spec,
            command=command or ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"],
            private_env=env,
            interactive=True,
            terminal=sys.stdin.isatty() and sys.stdout.isatty(),
        )
        with engine_faults():
            return containers.interact(self.engine, spec, task)

    def close(self) -> None:
        self._access.close()
        self._held.close()
        containers.sweep(self.engine)
        self.engine.close()


def _path(base: Base, first: str) -> str:
    return f"{first}:{base.env.get('PATH', '/usr/local/bin:/usr/bin:/bin')}"
