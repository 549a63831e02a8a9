"""One real serving stack from nothing, on the local backend, against installing it with uv and importing it."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.stage import Stage, seconds
from validator.libraries.table import library_for
from validator.matrix.model import Site
from validator.reports import files
from validator.resolving.locks import find_uv
from validator.sources import site_settings

REQUIREMENT = "vllm==0.19.1"


def measure(stage: Stage) -> Iterator[str]:
    matrix = stage.matrix("serving", packages=[REQUIREMENT], suite="quick")
    ours = seconds(lambda: stage.cli("run", matrix, "--backend", "local", "--gpus", "none", "--out", "serving"))
    (cell,) = files.load(stage.folder / "serving").cells
    stage.cli("clean", "--backend", "local")
    loaded = [library_for(package.name) for package in cell.packages if package.verified != "read"]
    modules = ["torch", *(library.module for library in loaded if library)]

    venv, env = stage.folder / "venv", site_settings.prepare(Site()).uv_env()
    uv = [find_uv(), "--quiet", "--cache-dir", str(stage.folder / "uv-cache")]
    subprocess.run([*uv, "venv", "--python", sys.executable, str(venv)], env=env, check=True)
    command = [*uv, "pip", "install", "--python", str(venv), REQUIREMENT]
    installing = seconds(lambda: subprocess.run(command, env=env, check=True))
    command = [str(venv / "bin/python"), "-c", f"import {', '.join(modules)}"]
    importing = seconds(lambda: subprocess.run(command, capture_output=True, check=True))
    yield f"validator {ours:.0f} s for {len(cell.resolved.lock)} wheels and {len(cell.checks)} checks"
    yield f"uv pip install {installing:.0f} s, importing {', '.join(modules)} {importing:.0f} s"
    yield f"validator takes {ours / (installing + importing):.2f}x as long"
