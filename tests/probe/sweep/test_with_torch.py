"""The whole sweep on the CPU, with the real torch of the Python that VALIDATOR_TEST_PYTHON names."""

import os
import subprocess

import pytest

from tests.gpu.conftest import SABOTAGE
from validator.backends.bundle import ProbePlan
from validator.backends.local import run_probe
from validator.util.tasks import Task

PYTHON = os.environ.get("VALIDATOR_TEST_PYTHON")
pytestmark = [pytest.mark.long, pytest.mark.skipif(not PYTHON, reason="VALIDATOR_TEST_PYTHON names no Python")]


def test_a_crash_is_shrunk_and_its_script_crashes_only_while_the_fault_is_there(tmp_path):
    (tmp_path / "sitecustomize.py").write_bytes(SABOTAGE["sabotage.py"])
    env = {"PYTHONPATH": str(tmp_path), "SABOTAGE": "rare-crash"}
    names = ("sweep-normalisation", "sweep-rnn")
    plan = ProbePlan(names, gpu=True, sweep=300, stand_ins={"device": "cpu"}, env=env)
    crashing, healthy = run_probe(PYTHON, plan, Task()).results.values()
    assert (healthy.status, healthy.facts["judged"], crashing.facts["judged"]) == ("pass", 30, 30)
    (found,) = crashing.findings
    assert (found.kind, found.message, found.reproduced) == ("crash", "the process was killed by SIGSEGV", True)
    assert found.needs == ["a batch of 33 or more"]
    codes = [subprocess.run([PYTHON, "-c", found.script], env=variables).returncode for variables in (env, {})]
    assert codes == [-11, 0]
