"""A cell through Apptainer, which must be on PATH. Its base is taken from the engine."""

import shutil

import pytest

from tests.gpu.conftest import BASE
from tests.support.services import Unavailable

pytestmark = pytest.mark.gpu


def test_a_cell_passes_through_apptainer_on_the_hosts_driver(host):
    if not shutil.which("apptainer"):
        raise Unavailable("apptainer is not on PATH; .ci/install-apptainer puts it into .tools/apptainer/bin")
    in_engine = any(":13.0." in tag for image in host.client.images.list(BASE) for tag in image.tags)
    base = f"{'docker-daemon:' * in_engine}{BASE}"
    outcome = host.run("apptainer", "--backend", "apptainer", base_image=base)
    assert (outcome.code, outcome.verdicts) == (0, ["pass"]), outcome.log()
    loaded = outcome.cell["loaded"]
    assert (outcome.cell["backend"], outcome.report["hosts"][0]["gpu_route"]) == ("apptainer", "nv")
    assert loaded["libcuda"].startswith("/.singularity.d/libs/") and not loaded["forward_compat"]
    assert outcome.cell["ran_on_gpu"] and loaded["cudnn"].startswith("9.19.")
