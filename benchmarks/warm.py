"""Runs with everything in the store, against the very same probe containers started by a bare loop."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.stage import Stage, seconds
from tests.support.sites import ROOT
from validator.backends.docker import containers
from validator.backends.docker.backend import DockerBackend
from validator.backends.interface import BackendOptions
from validator.backends.launch import probe_launch
from validator.matrix import expand, reader
from validator.reports import files
from validator.running import runner
from validator.running.options import RunOptions, default_jobs
from validator.running.probing import GpuSlot, GpuSlots, on_devices
from validator.running.stages import Provisioned
from validator.util.tasks import Silence, Task

FIRST_RELEASE = "8d406df"


def _bare(path: Path, gpus: str, jobs: int) -> float:
    matrix = reader.read(path)
    with runner.opened(matrix, expand.expand(matrix), RunOptions("docker", BackendOptions(gpus)), Silence()) as run:
        host_run, specs = run.host_runs[0], []
        backend = host_run.backend
        assert isinstance(backend, DockerBackend)
        backend.inventory()
        slots = GpuSlots(jobs)
        slots.expected = len(host_run.cells)
        for cell in host_run.cells:
            ready, devices = cell.reach(Provisioned), backend.machine.devices[:1]
            plan = on_devices(ready.plan, devices, backend.machine)
            plan = replace(plan, processes=slots.processes_for(GpuSlot(devices, alone=False)))
            launch = probe_launch(ready.base, plan, containers.SCRATCH)
            specs.append(containers.spec_for(backend.engine, ready.base, launch, backend.attachment(devices)))

        def one(spec: containers.Spec) -> None:
            with containers.created(backend.engine, spec, Task()) as container:
                backend.engine.api.start(container)
                assert backend.engine.api.wait(container)["StatusCode"] == 0

        with ThreadPoolExecutor(jobs) as pool:
            return seconds(lambda: list(pool.map(one, specs)))


def _side_by_side(stage: Stage, path: Path, gpus: str, jobs: int, repeats: int) -> str:
    def command() -> None:
        stage.cli("run", path, "--gpus", gpus, "--jobs", jobs, "--out", "warm")

    pairs = [(seconds(command), _bare(path, gpus, jobs)) for _ in range(repeats)]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    assert not any("ran once" in note for cell in files.load(stage.folder / "warm").cells for note in cell.notes)
    return f"validator {ours:.1f} s, bare containers {bare:.1f} s, {jobs} at once: {ours / bare:.2f}x"


def _beside_first_release(stage: Stage, path: Path) -> str:
    """Its code comes from git, or from the folder that VALIDATOR_BENCH_FIRST_RELEASE names."""
    code = stage.folder / "first-release"
    if given := os.environ.get("VALIDATOR_BENCH_FIRST_RELEASE"):
        shutil.copytree(given, code)
    else:
        subprocess.run(["git", "archive", "--output", f"{code}.tar", FIRST_RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{code}.tar", code)
    start = f"import sys; sys.path.insert(0, {str(code)!r}); from validator.cli import main; main()"

    def now() -> None:
        stage.cli("run", path, "--out", "now")

    def then() -> None:
        stage.cli("run", path, "--out", "then", command=[sys.executable, "-c", start])

    stage.cli("run", path, "--suite", "quick", "--out", "then", command=[sys.executable, "-c", start])  # To warm it
    ours, earlier = map(statistics.median, zip(*[(seconds(now), seconds(then)) for _ in range(2)], strict=True))
    counts = [len(files.load(stage.folder / out).cells[0].checks) for out in ("now", "then")]
    return (
        f"validator {ours:.1f} s for {counts[0]} checks, "
        f"{FIRST_RELEASE} {earlier:.1f} s for {counts[1]}: {ours / earlier:.2f}x"
    )


def without_gpu(stage: Stage) -> Iterator[str]:
    stage.cli("run", stage.six_cells(), "--gpus", "none")
    yield f"6 cells: {_side_by_side(stage, stage.six_cells(), 'none', default_jobs(), 3)}"


def on_gpu(stage: Stage) -> Iterator[str]:
    """VALIDATOR_TEST_BASE and VALIDATOR_TEST_WHEELHOUSE work as for `make test-gpu`."""
    assert stage.client
    cell = {
        "cuda": "13.0",
        "torch": "2.11.0",
        "suite": "quick",
        "base_image": os.environ.get("VALIDATOR_TEST_BASE", "nvidia/cuda"),
    }
    cell |= {"wheelhouse": folder} if (folder := os.environ.get("VALIDATOR_TEST_WHEELHOUSE")) else {}
    stage.cli("run", stage.matrix("first", **cell), "--out", "first")
    yield f"one standard cell: {_beside_first_release(stage, stage.matrix('standard', **cell | {'suite': 'standard'}))}"
    # Cells of one stack would share a probe, so each gets a variable of its own.
    names = [f"copy{number}" for number in range(48)]
    exact = cell | {"base_image": str(files.load(stage.folder / "first").cells[0].resolved.image)}
    many = stage.matrix("many", **exact, os=names, overrides=[{"os": name, "env": {"COPY": name}} for name in names])
    yield f"48 quick cells: {_side_by_side(stage, many, '0', default_jobs(), 1)}"
    yield f"one quick cell: {_side_by_side(stage, stage.matrix('quick', **cell), '0', 1, 2)}"
