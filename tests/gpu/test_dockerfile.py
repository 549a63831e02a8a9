"""A cell from a project's own Dockerfile, on a real GPU."""

import os
import shutil

import pytest

from tests.support import projects
from validator.resolving.locks import find_uv

pytestmark = pytest.mark.gpu

DOCKERFILE = """
    FROM nvidia/cuda:12.8.1-runtime-ubuntu24.04
    RUN command -v python3 || (apt-get update && apt-get install -y --no-install-recommends python3 ca-certificates)
    ARG PYTORCH_VERSION=2.10.0
    ARG SOURCE
    COPY uv /usr/local/bin/uv
    RUN uv venv --python python3 /env && uv pip install --no-cache --python /env $SOURCE numpy torch==$PYTORCH_VERSION
    ENV PATH=/env/bin:$PATH
"""


def test_a_dockerfile_cell_passes_and_an_axis_that_it_ignores_does_not(host, wheel_source):
    folder = projects.write(host.folder / "service", {"Dockerfile": DOCKERFILE})
    shutil.copy(os.path.realpath(find_uv()), folder / "uv")
    build = {"path": "service/Dockerfile", "args": {"SOURCE": wheel_source}}
    rows = [{"cuda": "13.0", "torch": "2.11.0"}, {"cuda": "13.0", "torch": "2.11.0", "cudnn": "9.29"}]
    axes = {"cuda": None, "cudnn": None, "torch": None}
    outcome = host.run("dockerfile", dockerfile=build, include=rows, network="host", **axes)
    assert outcome.verdicts == ["pass", "fail axis-not-in-image"], outcome
    loaded = outcome.cells[0]["loaded"]
    assert (loaded["torch"], loaded["nvrtc"], outcome.cells[0]["ran_on_gpu"]) == ("2.11.0+cu130", "13.0", True)
    assert "+ARG PYTORCH_VERSION=2.11.0" in host.cli("recommend", "dockerfile").stdout
