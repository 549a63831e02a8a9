"""The torch checks, shared among several processes."""

import sys

import pytest

from validator.backends.bundle import ProbePlan
from validator.backends.local import run_probe
from validator.probe import checks, resources, supervisor
from validator.util.tasks import Task

STANDARD = tuple(check.name for check in checks.select("standard"))
TORCH = """
import os, sys, types
if "torch-import" in sys.argv and os.environ["BROKEN"]:
    raise ImportError("broken in the first process only")
__version__ = "1.13.1"
version = types.SimpleNamespace(cuda="11.7")
cuda = types.SimpleNamespace(is_initialized=lambda: False, get_device_capability=lambda: (7, 0))
_C = types.SimpleNamespace(_cuda_getArchFlags=lambda: "sm_70")
print("imported for", *sys.argv[2:])
"""


@pytest.mark.parametrize(("processes", "cores", "expected"), [(1, 16, 1), (4, 16, 4), (4, 2, 2), (4, 1, 1)])
def test_every_check_is_in_one_share_in_its_usual_order(monkeypatch, processes, cores, expected):
    monkeypatch.setattr(resources, "room_for_processes", lambda: cores)
    plan = ProbePlan(STANDARD, gpu=True, processes=processes)
    found, everything = supervisor.torch_shares(plan), supervisor.planned(plan, "torch")
    assert len(found) == expected
    assert sorted(name for share in found for name in share) == sorted(everything)
    assert all(share == [name for name in everything if name in share] for share in found)
    assert (found[0][0], found[0][-1]) == ("torch-import", "cudnn-parts")


@pytest.mark.parametrize("fields", [{"gpu": False}, {"gpu": True, "serial": True}])
def test_one_process_has_them_all_without_a_gpu_that_can_be_shared(fields):
    assert len(supervisor.torch_shares(ProbePlan(STANDARD, processes=8, **fields))) == 1


@pytest.mark.skipif(resources.room_for_processes() < 2, reason="this machine has room for only one process")
@pytest.mark.parametrize(
    ("broken", "outcome"), [("", ("unsupported", "needs torch 2.0")), ("1", ("not-run", "torch-import failed"))]
)
def test_a_further_process_counts_only_if_the_first_passed_its_gates(tmp_path, broken, outcome):
    (tmp_path / "torch.py").write_text(TORCH)
    env = {"PYTHONPATH": str(tmp_path), "BROKEN": broken}
    plan = ProbePlan(("torch-import", "attention-default"), gpu=True, processes=2, env=env)
    transcript = run_probe(sys.executable, plan, Task())
    result = transcript.results["attention-default"]
    assert ((result.status, result.detail), transcript.ended) == (outcome, True)
    assert ("imported for attention-default" in transcript.tail(20)) is not bool(broken)
