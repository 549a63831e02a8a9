"""The sweep and the timings on a real GPU. Most use the Python that VALIDATOR_TEST_PYTHON names.

The sweep's tests expect the defects of torch 2.11 with cuDNN 9.19 on Hopper. The timings need the GPU to themselves.
"""

import itertools
import os
import subprocess

import pytest

from tests.gpu.conftest import SABOTAGE, UNCHANGED_RUNS
from tests.support.sites import COMMAND, child_env
from validator import api
from validator.backends.bundle import ProbePlan
from validator.backends.local import run_probe
from validator.util.tasks import Task

PYTHON = os.environ.get("VALIDATOR_TEST_PYTHON")
pytestmark = pytest.mark.gpu
needs_python = pytest.mark.skipif(not PYTHON, reason="VALIDATOR_TEST_PYTHON names no Python with torch")


@pytest.fixture(scope="module")
def saboteur(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saboteur")
    (folder / "sitecustomize.py").write_bytes(SABOTAGE["sabotage.py"])
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return lambda fault: {"PYTHONPATH": paths, "SABOTAGE": fault}


def check(folder, *flags, env=None):
    command = [*COMMAND, "check", "--python", PYTHON, "--out", folder, *flags]
    process = subprocess.run(command, env=child_env(env), capture_output=True, text=True)
    print(process.stdout, process.stderr[-1500:])
    return api.load_report(folder)


def seconds(report, prefix):
    return sum(check.seconds or 0 for check in report.cells[0].checks if check.name.startswith(prefix))


def alone(name, **fields):
    """One check of the sweep, without the rest of a cell."""
    return run_probe(PYTHON, ProbePlan((name,), gpu=True, **fields), Task()).results[name]


@pytest.mark.long
def test_a_sweep_in_a_container_judges_cases_of_every_family(host, stocked):
    outcome = host.run("swept", "--sweep", "100")
    swept = {name: check for name, check in outcome.checks().items() if name.startswith("sweep-")}
    assert len(swept) == 4 and all(check["facts"]["judged"] for check in swept.values())
    assert all(finding["known_defect"] for check in swept.values() for finding in check.get("findings", ()))
    assert outcome.code == 0


@needs_python
@pytest.mark.long
def test_a_sweep_finds_each_known_defect_once_and_its_script_shows_it(tmp_path):
    report = check(tmp_path, "--sweep", "2000")
    found = [finding for check in report.cells[0].checks for finding in check.findings]
    scripts = [subprocess.Popen([PYTHON, "-I", tmp_path / f.script_file], stderr=subprocess.PIPE) for f in found]
    assert all(b"AssertionError" in script.communicate()[1] for script in scripts)
    known = [finding.known_defect for finding in found]
    assert None not in known and len(set(known)) == len(known)
    assert {"pytorch/pytorch#196678", "measured on an H100", "measured on an H200 with cuDNN 9.19"} <= set(known)
    assert all(finding.workarounds and finding.reproduced for finding in found)
    print(f"the sweep took {seconds(report, 'sweep-'):.0f} s")


@needs_python
@pytest.mark.long
def test_a_fault_on_a_rare_shape_is_found_and_shrunk(saboteur, tmp_path):
    result = alone("sweep-convolution", sweep=2000, seed=1, env=saboteur("rare-convolution"))
    (tmp_path / "result.json").write_text(result.model_dump_json())
    (planted,) = (finding for finding in result.findings if finding.kind == "wrong")
    assert {"a stride of 2", "a number of input channels that is a multiple of 24"} <= set(planted.needs)
    assert [planted.example[name] for name in ("in_channels", "batch", "height", "width")] == [24, 1, 1, 1]


@needs_python
@pytest.mark.long
def test_flash_attention_in_cudnns_place_gives_no_finding(tmp_path):
    result = alone("sweep-attention", sweep=10_000, seed=2, stand_ins={"attention": "FLASH_ATTENTION"})
    (tmp_path / "result.json").write_text(result.model_dump_json())
    assert (result.status, result.findings) == ("pass", [])
    assert result.facts["judged"] >= 1000


@needs_python
@pytest.mark.long
@pytest.mark.alone
def test_diff_flags_planted_slowdowns_and_nothing_between_unchanged_runs(saboteur, tmp_path):
    flags = ("--suite", "quick", "--speed")
    slowed = check(tmp_path / "slowed", *flags, env=saboteur("slow-workloads"))
    unchanged = [check(tmp_path / f"unchanged-{number}", *flags) for number in range(UNCHANGED_RUNS)]
    print(f"the workloads took {max(seconds(report, 'speed-') for report in unchanged):.0f} s at most")
    for old, new in itertools.permutations(unchanged, 2):
        assert [change.text for change in api.compare(old, new).changes] == []
    for old in unchanged:
        regressed = {change.check for change in api.compare(old, slowed).changes if change.effect == "regression"}
        assert regressed == {"speed-matmul", "speed-conv-3d"}
