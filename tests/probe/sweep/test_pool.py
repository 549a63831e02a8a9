"""Real processes that crash and hang. They need torch only to set it up, so a stand-in does."""

import multiprocessing
import os
import signal
import sys
import time
from types import SimpleNamespace

import pytest

from validator.probe.sweep import pool
from validator.probe.sweep.pool import Job, Pool

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
NO_DEADLINE = float("inf")


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    torch = SimpleNamespace(set_num_threads=lambda _: None, cuda=SimpleNamespace(is_initialized=lambda: False))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(pool, "_START_SECONDS", 0)
    yield
    for process in multiprocessing.active_children():
        process.kill()


def test_a_crash_or_a_hang_costs_one_case():
    faults = [Job(os._exit, (3,)), Job(time.sleep, (600,)), Job(signal.raise_signal, (signal.SIGKILL,))]
    jobs = [Job(abs, (-1,)), *faults, *(Job(abs, (-number,)) for number in range(5))]
    first, crash, hang, killed, *rest = Pool(2, patience=1).run(jobs, NO_DEADLINE)
    assert (first, rest) == (1, [0, 1, 2, 3, 4])
    assert (crash.kind, crash.message, hang.kind) == ("crash", "the process exited with status 3", "hang")
    assert killed.kind == "unjudged"  # The host ran out of memory, which is no finding.


def test_no_process_meets_one_shape_with_two_histories():
    def job(history, **more):
        return Job(os.getpid, (), sizes=(2, 2), history=history, **more)

    jobs = [job("a"), job("a"), job("b"), job("b", fresh=True), job("b")]
    first, same, *others = Pool(1, patience=30).run(jobs, NO_DEADLINE)
    assert first == same and len({first, *others}) == 4


def test_cases_that_are_left_at_the_deadline_are_not_called_right():
    (outcome,) = Pool(1, patience=30).run([Job(abs, (1,))], time.monotonic() - 1)
    assert outcome.kind == "unjudged"
