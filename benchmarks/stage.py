"""An engine, a base image and a scratch folder, shared by the parts."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from tests.support import services, standins
from tests.support.sites import COMMAND, child_env

TORCHES = ["2.11.0", "2.14.1"]
CUDNNS = ["9.24.0.43", "9.26.0.51", "9.29.0.40"]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    return statistics.median(seconds(work) for _ in range(repeats))


class Stage:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack

    @cached_property
    def client(self) -> Any:
        if not services.answering():
            os.environ["DOCKER_HOST"] = self._stack.enter_context(services.private_engine()).url
        self._stack.callback(self.cli, "clean")
        return services.answering()

    @cached_property
    def base(self) -> str:
        """Has no Python, like NVIDIA's."""
        tag = standins.cuda_base(self.client, "validator-bench/cuda:13.0.1", "13.0.1")
        self._stack.callback(self.client.images.remove, tag, force=True)
        return str(tag)

    def matrix(self, name: str, **keys: object) -> Path:
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(keys))
        return path

    def six_cells(self) -> Path:
        return self.matrix("six", cuda="13.0", torch=TORCHES, cudnn=CUDNNS, base_image=self.base)

    def cli(self, *args: object, command: Sequence[str] = COMMAND, may_fail: bool = False) -> str:
        done = subprocess.run(
            [*command, *map(str, args)], cwd=self.folder, env=child_env(), capture_output=True, text=True
        )
        if done.returncode not in ((0, 1) if may_fail else (0,)):
            raise RuntimeError(f"validator {args[0]} ended with {done.returncode}:\n{done.stderr}\n{done.stdout}")
        return done.stdout


@contextmanager
def stage() -> Iterator[Stage]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ.update(VALIDATOR_HOME=f"{folder}/home", VALIDATOR_STORE="validator-bench")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed validator does not compile itself on each start.
        yield Stage(Path(folder), stack)
