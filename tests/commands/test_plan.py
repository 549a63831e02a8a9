"""`list` and `plan` refuse what `run` refuses, and the Python API sees the cells that the command line sees."""

import json

import pytest

from tests.support import fakes
from validator import api

HOST = ("--driver", "580", "--gpu", "H100", "--backend", "local")


@pytest.mark.parametrize(
    "keys",
    [
        {"packages": ["-r absent.txt"]},
        {"packages": ["./absent"]},
        {"checks": [{"name": "mine", "script": "absent.py"}]},
        {"overrides": [{"cuda": "13.0", "checks": [{"name": "mine", "run": "true", "files": ["absent"]}]}]},
    ],
    ids=str,
)
def test_a_missing_file_is_refused_by_every_command(local_site, keys):
    refusal = local_site.run(**keys).stderr
    for command in (["list"], ["plan", "--offline", *HOST]):
        done = local_site.cli(*command)
        assert (done.returncode, done.stderr) == (2, refusal)


@pytest.mark.parametrize("keys", [{"variables": {"A": "${NOT_SET}"}}, {"wheelhouse": "absent"}], ids=str)
def test_only_a_gate_needs_the_variables_and_settings_of_a_run(local_site, keys):
    local_site.matrix(**keys)
    assert [local_site.cli("plan", "--offline", *HOST, *gate).returncode for gate in ([], ["--gate"])] == [0, 2]


@pytest.mark.parametrize(
    ("package", "code", "cause"),
    [
        ("needs-old-torch", 1, "dependency-conflict"),
        ("served/needs_old_torch-*.whl", 1, "dependency-conflict"),
        ("dist/*.whl", 3, "wheel-not-found"),
        ("not-on-the-mirror", 3, "mirror-incomplete"),
    ],
)
def test_a_plan_resolves_the_users_packages_as_a_run_does(local_site, tmp_path, package, code, cause):
    folder = local_site.index.folders["simple"] = fakes.stack(tmp_path / "served")
    fakes.wheel(folder, "needs-old-torch", "1", requires=["torch==2.11.0"])
    ran = local_site.run(packages=[package])
    planned = local_site.cli("plan", *HOST, "--gate", "--format", "json")
    assert (ran.code, ran.cell["causes"][0]["id"]) == (code, cause)
    assert (planned.returncode, json.loads(planned.stdout)["cells"][0]["causes"][0]["id"]) == (code, cause)


def test_a_range_gives_the_api_and_the_command_line_the_same_cells(local_site):
    matrix = api.load_matrix(local_site.matrix(torch=">=2.10"))
    planned = [cell["id"] for cell in json.loads(local_site.cli("plan", *HOST, "--format", "json").stdout)["cells"]]
    assert planned == ["cuda13.0-torch2.11", "cuda13.0-torch2.14"]
    assert [cell.id for cell in api.cells(matrix)] == planned
    assert [cell.id for cell in api.plan(matrix, driver="580", gpu="H100", backend="local").cells] == planned
    assert [cell.id for cell in api.run(matrix, backend="local", gpus="none").cells] == planned


def test_a_run_does_not_guess_at_a_range_that_the_index_would_not_list(local_site):
    local_site.index.fail("/torch/$", status=401, times=1)
    refused = local_site.run(torch=">=2.10")
    assert (refused.code, refused.cells) == (3, [])
    assert "the versions in the torch range could not be listed" in refused.stderr
