"""The time of a preflight, beside that of importing torch and one attention. It needs a GPU, and torch in this Python.

Each is measured with the driver's cache of compiled kernels empty, as in a new container, and with it filled.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.stage import Stage, seconds
from tests.support.sites import child_env
from validator.commands.preflight import export

ROUNDS = 3
_ATTENTION = """
import torch
q, k, v = (torch.randn(2, 32, 4096, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True) for _ in "qkv")
torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).sum().backward()
torch.cuda.synchronize()
"""
_INSIDE = """
import time, torch
torch.zeros(1, device="cuda").item()  # A training process has its CUDA context in any case.
started = time.perf_counter()
from validator import api
imported = time.perf_counter()
api.preflight()
print(imported - started, time.perf_counter() - imported)
"""


def measure(stage: Stage) -> Iterator[str]:
    export(archive := stage.folder / "preflight.pyz")
    filled = tempfile.mkdtemp(dir=stage.folder)

    def run(cache: str | None, *arguments: str) -> str:
        env = child_env({"CUDA_CACHE_PATH": cache or tempfile.mkdtemp(dir=stage.folder)})
        done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"it ended with {done.returncode}:\n{done.stderr}")
        return done.stdout or done.stderr

    run(filled, "-c", _ATTENTION)
    yield run(filled, str(archive)).strip()
    for state, cache in (("empty", None), ("filled", filled)):
        ours, plain, inside = [], [], []
        for _ in range(ROUNDS):
            ours.append(seconds(partial(run, cache, str(archive))))
            plain.append(seconds(partial(run, cache, "-c", _ATTENTION)))
            inside.append([float(word) for word in run(cache, "-c", _INSIDE).split()])
        ratio = statistics.median(ours) / statistics.median(plain)
        yield f"cache {state}: the file {_spread(ours)}, torch and one attention {_spread(plain)}; {ratio:.2f} times"
        importing, calling = (_spread([times[column] for times in inside]) for column in (0, 1))
        yield f"cache {state}: api.preflight {calling}, after importing validator.api in {importing}"


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
