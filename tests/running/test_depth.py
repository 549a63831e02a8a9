"""`sweep`, `seed` and `speed`, from the matrix to the report."""

import pytest

from tests.support import depth
from validator import api
from validator.backends.machine import Device
from validator.matrix.model import Cell
from validator.running import probing, scopes
from validator.running.cell_inputs import CellInputs
from validator.running.locked import locked_matrix
from validator.running.probing import GpuSlot

AXES = "cuda: 13.0\ntorch: 2.11.0\n"
CELL = Cell(cuda="13.0", torch="2.11.0")


def test_each_key_is_in_the_fingerprints_that_it_bears_on():
    keys = ("", "speed: true", "sweep: 100", "sweep: 200", "sweep: 100\nseed: 1")
    matrices = [api.parse_matrix(AXES + key) for key in keys]
    assert len({CellInputs(m, None).requested(CELL, "local", None).record.inputs for m in matrices}) == 5
    plain, timed, *swept = (scopes.of(matrix, [CELL], [CELL], None, False).id for matrix in matrices)
    assert plain == timed and len({plain, *swept}) == 4


def test_a_locked_run_repeats_the_sweep_and_never_a_smaller_one():
    lock = depth.report("sweep", seed=7, speed=True)
    for keys, cases in (("", 2000), ("sweep: 10\nseed: 1", 2000), ("sweep: 3000", 3000)):
        matrix, _ = locked_matrix(lock, api.parse_matrix(AXES + keys) if keys else None)
        assert (matrix.sweep_cases, matrix.seed, matrix.speed) == (cases, 7, True)


@pytest.mark.parametrize("key", ["sweep: true", "sweep: -1", "sweep: 1e3", "sweep: 100001", "seed: x", "speed: fast"])
def test_a_bad_value_names_its_key(key):
    with pytest.raises(api.UsageError, match=key.partition(":")[0]):
        api.parse_matrix(AXES + key)


@pytest.mark.parametrize(("asked", "words"), [({"sweep": -1}, "whole number"), ({"seed": 3}, "without a sweep")])
def test_the_api_refuses_bad_values_too(asked, words):
    with pytest.raises(api.UsageError, match=words):
        api.run(api.parse_matrix(AXES), **asked)


def test_requiring_the_sweep_adds_one():
    assert api.parse_matrix(AXES + "require: [sweep]").sweep_cases == 2000


def test_without_a_gpu_the_extras_are_listed_as_not_run(local_site):
    outcome = local_site.run("--speed", "--seed", "3", suite="quick", sweep=50)
    assert (outcome.cell["verdict"], outcome.cell["sweep"], outcome.cell["seed"]) == ("unverified", 50, 3)
    extras = [check for name, check in outcome.checks().items() if name.startswith(("sweep-", "speed-"))]
    assert [check["status"] for check in extras] == ["not-run"] * 14


def test_the_second_gpu_for_a_copy_is_one_that_can_take_another_process():
    own, busy, exclusive, free = (
        Device(index, f"GPU-{index}", "A100", "8.0", busy=index == 1, exclusive_mode=index == 2) for index in range(4)
    )
    assert probing._peer([own, busy, exclusive, free], GpuSlot([own], False)) == [free]
    assert probing._peer([own, busy, exclusive], GpuSlot([own], False)) == []


@pytest.mark.parametrize(
    ("keys", "gpu", "verdict"),
    [
        ("", "H100", "pass"),
        ("sweep: 2000", "H100", "limited"),
        ("require: sweep", "H100", "fail"),
        ("require: sweep", "A100", "pass"),
    ],
)
def test_a_plan_foresees_the_known_defects_that_a_sweep_will_meet(keys, gpu, verdict):
    report = api.plan(api.parse_matrix(AXES + keys), suite="quick", driver="580", gpu=gpu, offline=True)
    assert report.cells[0].verdict == verdict
