"""`solve --verify` on this host, with the wheels that the other tests have."""

import json

import pytest

from tests.gpu.conftest import SETTINGS

pytestmark = pytest.mark.gpu


def test_the_answer_for_this_host_passes_when_it_is_run(host, stocked):
    settings = [word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}")]
    with host.beside_others():
        done = host.cli("solve", "torch==2.11.0", "--verify", "--format", "json", *settings)
    [found] = json.loads(done.stdout)["solutions"]
    assert (done.returncode, found["verified"], found["verdict"], found["predicted"]) == (0, "pass", "pass", False)
    assert (found["torch"], found["cuda"]) == ("2.11.0+cu130", "13.0")
