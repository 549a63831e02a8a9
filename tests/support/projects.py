"""Projects on disk, and bases that a project's Dockerfile can install into."""

import json
import shutil
import textwrap
from pathlib import Path

import pip

from tests.support import services, standins


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
    return Path(folder)


def with_pip(client, base, tag, more_steps="", more_files=None):
    """This Python's own pip, which spares the wait for the system's."""
    package = Path(pip.__file__).parent
    sources = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    files = {f"pip/{path.relative_to(package)}": path for path in sources}
    files["launcher"] = b'#!/bin/sh\nexec python3 -m pip "$@"\n'
    steps = f"""
        FROM {base}
        COPY pip /usr/lib/python3/dist-packages/pip
        RUN python3 -m compileall -qq /usr/lib/python3/dist-packages/pip
        COPY launcher /usr/local/bin/pip
        ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PIP_NO_COMPILE=0
        {more_steps}
    """
    return standins.build(client, tag, steps, files | (more_files or {}))


def with_buildx(folder):
    """The variables under which the command finds buildx as Docker's plugin."""
    program = shutil.which("docker-buildx", path=services.SEARCH_PATH)
    if not program:
        raise services.Unavailable("docker-buildx is not installed")
    write(folder, {"config.json": json.dumps({"cliPluginsExtraDirs": [str(Path(program).parent)]})})
    return {"DOCKER_CONFIG": str(folder)}


def as_measured(outcome):
    """Saves the report as a GPU host would have written it, so that `recommend` has something to choose from."""
    for cell in outcome.cells:
        cell |= {"gpu": "H100", "ran_on_gpu": True, "verdict": cell["verdict"].replace("unverified", "pass")}
    (outcome.out / "report.json").write_text(json.dumps(outcome.report))
