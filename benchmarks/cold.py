"""Six cells from nothing, three ways. Each way adds Python to the base, and ends by loading each cell's cuDNN.

Each also adds a compiler for the torch that cannot run a language model without one.
"""

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.stage import CUDNNS, TORCHES, Stage, seconds
from tests.support import standins
from validator.catalog.compatibility import eager_torch_needs_c_compiler
from validator.matrix.model import Site
from validator.model import Pin, Report
from validator.reports import files
from validator.resolving.locks import find_uv
from validator.sources import site_settings
from validator.store.client import package_key
from validator.util.wording import size_text

CELLS = list(itertools.product(TORCHES, CUDNNS))
CHECK = ["/venv/bin/python", "-c", "import torch; print(torch.backends.cudnn.version())"]
REPOSITORY = "validator-bench/cell"
_UNPACKED = """
import csv, glob
records = glob.glob("/store/packages/*/site/*.dist-info/RECORD")
print(sum(int(row[2] or 0) for record in records for row in csv.reader(open(record))))
"""


def received_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()[2:]
    return sum(int(line.split(":")[1].split()[0]) for line in lines if line.split(":")[0].strip() in _outward())


def _outward() -> set[str]:
    """The interfaces with a default route."""
    return {
        row[0] for line in Path("/proc/net/route").read_text().splitlines() if (row := line.split())[1] == "00000000"
    }


def measure(stage: Stage) -> Iterator[str]:
    matrix, before = stage.six_cells(), received_bytes()
    ours = seconds(lambda: stage.cli("run", matrix, "--gpus", "none", "--out", "cold"))
    fetched, report = received_bytes() - before, files.load(stage.folder / "cold")
    pins = {package_key(p): p for cell in report.cells for p in (*cell.resolved.lock, *cell.resolved.kernel_lock)}
    packed, (stored, unpacked) = sum(pin.size or 0 for pin in pins.values()), _disk(stage)
    yield f"validator {ours:.0f} s"
    yield f"fetched {size_text(fetched)} for {size_text(packed)} of distinct wheels: {fetched / packed:.2f}x"
    yield f"stored {size_text(stored)} for {size_text(unpacked)} unpacked: {stored / unpacked:.2f}x"
    layered = seconds(lambda: _layered(stage, report))
    _remove_images(stage)
    yield f"uv, shared layers, parallel builds {layered:.0f} s: validator is {layered / ours:.1f}x faster"


def against_pip(stage: Stage) -> Iterator[str]:
    looped = sum(_with_pip(stage, torch, cudnn) for torch, cudnn in CELLS)
    yield f"a pip Dockerfile per cell {looped:.0f} s"


def _disk(stage: Stage) -> tuple[int, int]:
    store = os.environ["VALIDATOR_STORE"]
    thin = stage.client.images.list(f"validator/{store}", filters={"label": "validator.kind=thin"})[0].id
    options = {"volumes": [f"{store}:/store:ro"], "remove": True, "network_mode": "none"}
    stored = stage.client.containers.run(thin, entrypoint=["du", "-sB1", "/store"], **options)
    unpacked = stage.client.containers.run(thin, entrypoint=["python3", "-c", _UNPACKED], **options)
    return int(stored.split()[0]), int(unpacked)


def start(stage: Stage, package: str) -> tuple[str, dict[str, Path]]:
    site = site_settings.prepare(Site())
    steps = f"FROM {stage.base}\nRUN apt-get -qq update && apt-get -qq install --no-install-recommends {package}\n"
    steps += f"ENV PIP_INDEX_URL={site.index}\n"
    steps += "COPY ca.pem /\nENV SSL_CERT_FILE=/ca.pem PIP_CERT=/ca.pem\n" if site.ca_bundle else ""
    return steps, {"ca.pem": site.ca_bundle} if site.ca_bundle else {}


def _compiler_for(torch: str) -> str:
    needed = eager_torch_needs_c_compiler(torch, {})
    return "RUN apt-get -qq install --no-install-recommends gcc g++ libc6-dev python3-dev\n" if needed else ""


def _check(stage: Stage, image: str) -> None:
    stage.client.containers.run(image, CHECK, remove=True, network_mode="none")


def _remove_images(stage: Stage) -> None:
    for image in stage.client.images.list(REPOSITORY):
        for tag in image.tags:
            stage.client.images.remove(tag)


def _with_pip(stage: Stage, torch: str, cudnn: str) -> float:
    """The image is removed afterwards, off the clock, so that the benchmark needs room for only one."""
    steps, context = start(stage, "python3-venv")
    tag = f"{REPOSITORY}:pip"
    pip = "/venv/bin/pip install --no-cache-dir"
    install = f"RUN python3 -m venv /venv && {pip} torch=={torch} numpy && {pip} --no-deps nvidia-cudnn-cu13=={cudnn}"
    steps += _compiler_for(torch)
    shared = seconds(lambda: standins.build(stage.client, f"{REPOSITORY}:python", steps, context))
    own = seconds(lambda: _check(stage, standins.build(stage.client, tag, steps + install, context)))
    stage.client.images.remove(tag)
    if (torch, cudnn) == CELLS[-1]:
        _remove_images(stage)
    return shared + own


def _layered(stage: Stage, report: Report) -> None:
    """Given the locks for free. Each wheel is fetched once: what both torches need, each torch, and each cuDNN."""
    locks = {
        cell.requested["torch"]: {p.url: p for p in cell.resolved.lock if "cudnn" not in p.name}
        for cell in report.cells
    }
    cudnns = {cell.requested["cudnn"]: [p for p in cell.resolved.lock if "cudnn" in p.name] for cell in report.cells}
    common = [pin for url, pin in locks[TORCHES[0]].items() if url in locks[TORCHES[1]]]
    steps, context = start(stage, "python3")

    def build(tag: str, steps: str) -> str:
        return str(standins.build(stage.client, f"{REPOSITORY}:{tag}", steps))

    def add(parent: str, tag: str, pins: list[Pin], before: str = "") -> str:
        install = "/uv pip install --no-cache --no-deps --link-mode hardlink --python /venv"
        return build(tag, f"FROM {parent}\n{before}RUN {install} {' '.join(pin.url for pin in pins)}")

    def cell(torch: str, cudnn: str) -> None:
        steps = f"FROM {torches[torch].result()}\nCOPY --from={parts[cudnn].result()} /venv/lib /venv/lib"
        _check(stage, build(f"{torch}-{cudnn}", steps))

    steps += "COPY uv /\nRUN /uv venv /venv"
    root = standins.build(stage.client, f"{REPOSITORY}:root", steps, {**context, "uv": Path(find_uv())})
    with ThreadPoolExecutor(16) as pool:
        parts = {cudnn: pool.submit(add, root, cudnn, pins) for cudnn, pins in cudnns.items()}
        shared = add(root, "common", common)
        own = {torch: [pin for pin in lock.values() if pin not in common] for torch, lock in locks.items()}
        torches = {torch: pool.submit(add, shared, torch, pins, _compiler_for(torch)) for torch, pins in own.items()}
        list(pool.map(cell, *zip(*CELLS, strict=True)))
