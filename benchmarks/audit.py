"""`audit` of a real torch image in a loopback registry, against `docker pull` of the same image."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cold
from benchmarks.controller import WITH_PEAK
from benchmarks.stage import TORCHES, Stage, median_seconds, seconds
from tests.support import services, standins
from validator.matrix.model import Site
from validator.resolving.locks import find_uv
from validator.sources import site_settings
from validator.sources.images import cache
from validator.sources.registries import Registries
from validator.util.wording import size_text

PACKAGES = f"torch=={TORCHES[-1]} numpy"


def measure(stage: Stage) -> Iterator[str]:
    with services.registry() as address:
        name = f"{address}/validator-bench/torch:{TORCHES[-1]}"
        unpacked = _publish(stage, name)
        packed = Registries(site_settings.prepare(Site())).image(name, "x86_64").download_bytes
        yield f"the image is {size_text(packed)} in the registry and {size_text(unpacked)} unpacked"
        ours, memory = _cold(stage, name)
        yield f"from the registry, cold: {ours:.0f} s and {memory:.0f} MB of memory"
        yield f"the same again: {median_seconds(lambda: stage.cli('audit', name)):.2f} s"
        pull = seconds(lambda: stage.client.images.pull(name))
        try:
            yield f"docker pull {pull:.0f} s: the audit is {pull / ours:.1f}x faster"
            yield "from the engine, cold: {:.0f} s and {:.0f} MB of memory".format(*_cold(stage, name))
            folder = _environment(stage, name)
            warm = median_seconds(lambda: stage.cli("audit", folder))
            yield f"its environment as a folder, with the files in the page cache: {warm:.2f} s"
            shutil.rmtree(folder)
        finally:
            stage.client.images.remove(name)


def _publish(stage: Stage, name: str) -> int:
    """torch and all its libraries are one layer, as `pip install torch` makes them. Gives the image's size."""
    steps, context = cold.start(stage, "python3")
    install = f"/uv pip install --no-cache --python /venv --default-index $PIP_INDEX_URL {PACKAGES}"
    steps += f"COPY uv /\nRUN /uv venv /venv && {install}\n"
    standins.build(stage.client, name, steps, {**context, "uv": Path(find_uv())})
    size = stage.client.images.get(name).attrs["Size"]
    stage.client.images.push(name)
    stage.client.images.remove(name)
    return int(size)


def _environment(stage: Stage, name: str) -> Path:
    container = stage.client.containers.create(name)
    try:
        with subprocess.Popen(["tar", "-x", "-C", stage.folder], stdin=subprocess.PIPE) as tar:
            tar.stdin.writelines(container.get_archive("/venv")[0])
    finally:
        container.remove()
    return stage.folder / "venv"


def _cold(stage: Stage, name: str) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    shutil.rmtree(cache.scratch())
    said: list[str] = []
    took = seconds(lambda: said.append(stage.cli("audit", name, command=[sys.executable, "-c", WITH_PEAK])))
    return took, int(said[0].split()[-1]) / 1000
