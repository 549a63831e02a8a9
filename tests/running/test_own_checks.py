"""A check of the user's runs on what the probe judged, and what it found is all in the report."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml

from tests.support import drivers, fakes
from validator.probe.user_checks import CheckWatch


@pytest.fixture
def with_pytest(local_site, tmp_path):
    """The index's pytest leads to the one that runs this test."""
    folder = local_site.index.folders["simple"] = fakes.stack(tmp_path / "served")
    fakes.wheel(folder, "pytest", "99", {"real_pytest.pth": str(Path(pytest.__file__).parents[1])})
    local_site.settings["env"] = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return local_site


def test_a_check_never_runs_on_another_python_unnoticed(local_site, tmp_path):
    local_site.write("tests/test_a.py", "def test_a(): pass")
    local_site.write("direct", f"#!{sys.executable}\npass")
    local_site.write("tools/tool", f"#!{sys.executable}\nimport os; exit(os.system('{sys.executable} -c pass'))").chmod(
        0o755
    )
    commands = {
        "pytest": "pytest tests",
        "by path": f"{sys.executable} -m pytest tests",
        "first line": "./direct",
        "own path": "PYTHONPATH=. pytest tests",
        "tool": "tool",
        "cell": "python -c 'import torch'",
    }
    checks = [{"name": name, "run": run, "files": ["tests", "direct"]} for name, run in commands.items()]
    path = f"{Path(sys.executable).parent}:{tmp_path / 'tools'}:/usr/bin:/bin"
    outcome = local_site.run(checks=checks, env={"PATH": path})
    found = outcome.checks()
    assert [found[name]["status"] for name in commands] == ["fail"] * 4 + ["pass"] * 2, outcome
    assert "No module named pytest" in found["pytest"]["output"]
    assert "which is not the cell's Python" in found["first line"]["detail"]
    assert any("tool, which runs on a Python outside the cell" in note for note in outcome.cell["notes"])


def test_the_hosts_python_variables_stay_out_of_a_cell(local_site):
    local_site.write("test_a.py", "")
    checks = [{"name": "assert", "run": "python -c 'assert 0'"}, {"name": "unset", "run": 'test -z "$PYTHONWARNINGS"'}]
    found = local_site.run(checks=checks, env={"PYTHONOPTIMIZE": "1", "PYTHONWARNINGS": "ignore"}).checks()
    assert (found["assert"]["status"], found["unset"]["status"]) == ("fail", "pass")


def test_another_torch_on_the_python_path_is_caught(local_site, tmp_path):
    first = local_site.run(torch="2.11.0")
    library = next(path for path in first.cell["loaded"]["libraries"]["torch"] if "libtorch" in path)
    other = shutil.copytree(Path(library).parents[2], tmp_path / "other")
    from_matrix = local_site.run(variables={"PYTHONPATH": str(other)})
    assert from_matrix.verdicts == ["fail wrong-library-loaded"], from_matrix

    local_site.write("torch/__init__.py", "")
    beside = local_site.run(checks=[{"name": "mine", "run": "python -c 'import torch'", "files": ["torch"]}])
    assert (beside.code, "which is not the cell's torch" in beside.cell["causes"][0]["summary"]) == (1, True), beside


def test_in_an_existing_environment_a_torch_among_the_checks_files_is_caught(tmp_path):
    folder = tmp_path / "check"
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").touch()
    watch = CheckWatch(sys.executable, False, str(folder), str(tmp_path))
    subprocess.run([sys.executable, "-c", "import torch"], cwd=folder, env=watch.variables({}), check=True)
    assert "which is not the cell's torch" in watch.stray()


def test_each_pytest_test_is_reported_and_a_lost_one_is_a_regression(with_pytest):
    site, tests = with_pytest, "import pytest\ndef test_a(): pass\ndef test_b(): {}\ndef test_c(): pytest.skip('never')"
    site.write("tests/test_x.py", tests.format("pass"))
    first = site.run("--save", "junit", checks=[{"name": "suite", "pytest": "tests --junitxml=/dev/null"}])
    assert [(test["test"], test["status"]) for test in first.checks()["suite"]["tests"]] == [
        ("tests.test_x::test_a", "pass"),
        ("tests.test_x::test_b", "pass"),
        ("tests.test_x::test_c", "skip"),
    ]
    (suite,) = JUnitXml.fromfile(str(site.out / "report.xml"))
    assert [(case.name.split()[1], case.is_passed) for case in list(suite)[1:]] == [
        ("tests.test_x::test_a", True),
        ("tests.test_x::test_b", True),
        ("tests.test_x::test_c", False),
    ]
    site.write("tests/test_x.py", tests.format("pytest.skip()"))
    second = site.again("--baseline", site.write("old.json", json.dumps(first.report)))
    assert second.code == 1
    assert second.report["regressed"] == [second.cell["id"]]
    assert second.report["regressions"] == [
        f"{first.cell['id']}: suite: these tests are now skipped: tests.test_x::test_b"
    ]


def test_pytest_is_seen_in_a_shell_command_too(with_pytest):
    with_pytest.write("test_idle.py", "import pytest\ndef test_idle(): pytest.skip()")
    with_pytest.write("test_many.py", "import pytest\n@pytest.mark.parametrize('n', range(99))\ndef test_n(n): pass")
    commands = {
        "idle": "python -m pytest test_idle.py",
        "own file": "pytest test_idle.py --junitxml=mine.xml",
        "twice": "pytest test_many.py; pytest test_idle.py",
    }
    checks = [{"name": name, "run": run, "files": ["test_*.py"]} for name, run in commands.items()]
    outcome = with_pytest.run(checks=checks, packages=["pytest"])
    found = outcome.checks()
    assert [(found[name]["status"], len(found[name]["tests"])) for name in commands] == [
        ("not-run", 1),
        ("not-run", 1),
        ("pass", 100),
    ]
    assert "of the tests in your check 'twice', 99 passed, 1 were skipped and 0 failed" in outcome.cell["notes"]


def test_a_suite_with_workers_and_child_processes_passes_under_the_same_names_on_every_run(with_pytest):
    tests = """
import multiprocessing, os, subprocess, sys, pytest
@pytest.mark.parametrize("path", [__file__])
def test_file(path):
    subprocess.run([sys.executable, "-c", "import mine"], env={**os.environ, "PYTHONPATH": "src"}, check=True)
def test_spawn():
    with multiprocessing.get_context("spawn").Pool(1) as pool: assert pool.apply(abs, [-1]) == 1
"""
    with_pytest.write("tests/test_x.py", tests)
    with_pytest.write("src/mine.py", "")
    outcome = with_pytest.run(checks=[{"name": "suite", "pytest": "tests -p xdist.plugin -n 2", "files": ["src"]}])
    assert {test["test"]: test["status"] for test in outcome.checks()["suite"]["tests"]} == {
        "tests.test_x::test_file[./tests/test_x.py]": "pass",
        "tests.test_x::test_spawn": "pass",
    }
    assert outcome.code == 0, outcome


def test_an_expectation_names_its_check_and_an_override_says_what_it_replaces(local_site):
    checks = [{"name": "known", "run": "false"}, {"name": "new", "run": "false"}]
    expect = [{"cuda": "13.0", "check": "known"}]
    overrides = [{"cudnn": "9.29", "checks": [{"name": "new", "run": "true"}]}]
    outcome = local_site.run(cudnn=["9.24", "9.29"], checks=checks, expect=expect, overrides=overrides)
    assert (outcome.code, [cell["expected"] for cell in outcome.cells]) == (1, [False, True])
    assert "the matrix expects fail in known" in outcome.stdout
    assert [any("replaces the check 'new'" in note for note in cell["notes"]) for cell in outcome.cells] == [
        False,
        True,
    ]
    mistyped = local_site.run(checks=checks, expect=[{"cuda": "13.0", "check": "knwon"}])
    assert (mistyped.code, "did you mean 'known'" in mistyped.stderr) == (2, True)


NO_DRIVER = "Found no NVIDIA driver on your system"


def test_without_a_gpu_a_check_is_excused_only_if_it_died_for_the_lack_of_one(local_site):
    scripts = {
        "warns, then breaks": f"import warnings; warnings.warn('{NO_DRIVER}'); import absent",
        "prints, then breaks": f"print('{NO_DRIVER}'); raise KeyError('typo')",
        "recovers, then breaks": f"try: raise RuntimeError('{NO_DRIVER}')\nexcept RuntimeError: import absent",
        "needs one": f"raise RuntimeError('{NO_DRIVER}')",
        "wraps it": f"try: raise RuntimeError('{NO_DRIVER}')\nexcept RuntimeError as e: raise OSError from e",
    }
    checks = [
        {"name": name, "script": local_site.write(f"{n}.py", text).name}
        for n, (name, text) in enumerate(scripts.items())
    ]
    outcome = local_site.run(checks=checks)
    assert [outcome.checks()[name]["status"] for name in scripts] == ["fail"] * 3 + ["not-run"] * 2
    assert (outcome.code, "warns, then breaks" in outcome.stdout) == (1, True), outcome


@pytest.mark.parametrize(("names", "shown"), [(["T4", "A100"], ["0", "1"]), (["T4"], ["unset"])])
def test_a_check_sees_its_gpu_by_number_or_by_no_variable(local_site, tmp_path, names, shown):
    driver = drivers.stand_in(tmp_path / "driver", [(name, "8.0") for name in names], "580.65.06")
    local_site.flags = ["--backend", "local"]
    checks = [{"name": "which", "run": "echo ${CUDA_VISIBLE_DEVICES-unset}"}]
    outcome = local_site.run(checks=checks, env={"LD_LIBRARY_PATH": driver})
    assert re.findall(r"\[which\] (\S+)", outcome.log()) == shown, outcome
