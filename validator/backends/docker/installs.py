"""Runs the store's installer in a container."""

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from validator.backends.docker import containers, images, routes
from validator.backends.docker.containers import FOLDER, Spec
from validator.backends.docker.engine import Engine
from validator.backends.docker.probes import STORE
from validator.sources.site_settings import Sources
from validator.store.client import INSTALL_SECONDS, installer_inputs
from validator.util.tasks import Task


def thin_images(engine: Engine) -> list[str]:
    """Returns the ids of the store's thin images. Any of them has the Python that the installer needs."""
    listed = engine.api.images(filters=engine.filters("thin"))
    thin = (image for image in listed if engine.is_labelled(image, "thin"))
    # A user's image may inherit the labels, but not the name.
    return [image["Id"] for image in thin if any(map(engine.owns, image.get("RepoTags") or []))]


def run(
    engine: Engine,
    image: str,
    job: Mapping[str, Any],
    task: Task,
    sources: Sources | None = None,
    network: str | None = "none",
    wheels: Mapping[str, Path] | None = None,
) -> Generator[str, None, None]:
    """Runs the installer on a job, and yields its output. Logins, certificates and wheels go with the container."""
    files, env = installer_inputs(job, FOLDER, sources)
    files, env = {**files, **(wheels or {})}, {**routes.NO_GPU_ENV, **env}
    command = [images.PYTHON, "-I", f"{FOLDER}/installer.py", STORE, f"{FOLDER}/job.json"]
    volume = {"binds": {engine.store: {"bind": STORE, "mode": "rw"}}}
    proxies = sources.proxy_env() if sources else {}
    spec = Spec(image, command, files=files, env=env, private_env=proxies, network=network, host_config=volume)
    return containers.lines(engine, spec, INSTALL_SECONDS, task)
