"""The time and memory that `explain` takes on large logs of several kinds."""

import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.controller import WITH_PEAK
from benchmarks.stage import Stage

_PROSE = Path(__file__).parents[1].joinpath("docs", "running.md").read_text("utf-8").split()
_chance = random.Random(1)
KINDS: dict[str, Callable[[int], str]] = {
    "training": lambda n: f"2026-03-01T10:00:00.{n}Z [rank0]: step {n} loss {_chance.random():.4f} device cuda:0\n",
    "coloured JSON": lambda n: json.dumps({"log": f'\x1b[33mWARN\x1b[0m cuda: failed to load "shard {n}"\n'}) + "\n",
    "prose about GPUs": lambda n: " ".join(_chance.choices(_PROSE, k=14)) + "\n",
    "progress bars with an emoji": lambda n: f"\r{n % 100}%|████▌     | {n} [00:12, {_chance.random():.2f}it/s] 🚀",
}


def measure(stage: Stage) -> Iterator[str]:
    for kind, megabytes in (*((kind, 100) for kind in KINDS), ("progress bars with an emoji", 250)):
        log = stage.folder / "large.log"
        _write(log, KINDS[kind], megabytes)
        started, cpu = time.perf_counter(), _children_cpu()
        said = stage.cli("explain", log, "--driver", "580", command=[sys.executable, "-c", WITH_PEAK])
        seconds, cpu = time.perf_counter() - started, _children_cpu() - cpu
        log.unlink()
        if "gpu-out-of-memory" not in said:
            raise RuntimeError(f"explain missed the error at the end of the log:\n{said}")
        yield f"{megabytes} MB of {kind}: {seconds:.1f} s, {cpu:.1f} s of CPU, {int(said.split()[-1]) / 1000:.0f} MB"


def _write(path: Path, line: Callable[[int], str], megabytes: int) -> None:
    with path.open("wb") as file:
        number = 0
        while file.tell() < megabytes * 1_000_000:
            file.write("".join(map(line, range(number, number := number + 1000))).encode())
        file.write(b"\nRuntimeError: CUDA out of memory.\n")


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system
