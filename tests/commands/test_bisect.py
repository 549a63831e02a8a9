import json
import math
import shutil
import zipfile

import pytest

from tests.support import fakes
from validator.commands import bisect
from validator.model import CellResult
from validator.util.errors import UsageError

VERSIONS = [f"9.{minor}" for minor in range(40)]


def search(verdict_of):
    return bisect.bisect(
        VERSIONS, lambda version: [CellResult(id=version, verdict=verdict_of(VERSIONS.index(version)))]
    )


@pytest.mark.parametrize("first_bad", range(1, 40))
def test_it_finds_any_boundary_in_log_n_steps(first_bad):
    found = search(lambda index: "limited" if index >= first_bad else "pass")
    assert (found.last_good, found.first_bad) == (VERSIONS[first_bad - 1], VERSIONS[first_bad])
    assert len(found.steps) <= 2 + math.ceil(math.log2(len(VERSIONS)))


def test_it_steps_over_what_does_not_exist():
    found = search(lambda index: "skip" if 18 <= index <= 22 else "fail" if index > 20 else "pass")
    assert (found.last_good, found.first_bad, sorted(found.skipped)) == ("9.17", "9.23", VERSIONS[18:23])


def test_an_error_is_tried_again_and_is_never_a_result():
    flaky = ["error"]
    assert search(lambda i: flaky.pop() if i == 20 and flaky else "fail" if i >= 25 else "pass").first_bad == "9.25"
    stuck = search(lambda index: "error" if index == 20 else "fail" if index >= 25 else "pass")
    assert (stuck.stuck_at, stuck.last_good, stuck.first_bad) == ("9.20", "9.0", "9.39")


@pytest.mark.parametrize(("good", "bad"), [("pass", "pass"), ("fail", "pass"), ("pass", "skip"), ("skip", "fail")])
def test_ends_that_are_not_what_they_claim_are_refused(good, bad):
    with pytest.raises(UsageError, match="nothing to bisect"):
        search(lambda index: bad if index else good)


@pytest.mark.long
def test_the_command_searches_downwards_too(local_site):
    local_site.matrix(cudnn=["9.24", "9.29"])
    ends = ["--axis", "cudnn", "--good", "9.26", "--bad", "9.22"]
    done = local_site.cli("bisect", *ends, *local_site.flags, "--format", "json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["last_good"], found["first_bad"]) == (0, "9.24.0.43", "9.23.2.1")
    local_site.index.fail("cudnn-cu13/", status=401)
    refused = local_site.cli("bisect", *ends, *local_site.flags)
    assert (refused.returncode, "index-auth-failed" in refused.stderr) == (3, True)


def test_a_local_torch_is_looked_for_beside_the_matrix(local_site):
    for path in fakes.torch_wheels(local_site.folder / "project", "2.17.0a0+cu130", "9.29.0.40"):
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("torch/version.py", "cuda = '13.0'\n")
    local_site.matrix(torch="torch-*.whl").rename(local_site.folder / "project/matrix.yaml")
    done = local_site.cli("bisect", "project/matrix.yaml", "--axis", "cudnn", "--good", "9.24", "--bad", "9.99")
    assert "--bad 9.99 is not a published version; they run from 9.19" in done.stderr


def test_a_package_is_an_axis_in_a_cell_without_torch(local_site, wheel_folder, tmp_path):
    folder = local_site.index.folders["simple"] = shutil.copytree(wheel_folder, tmp_path / "index")
    for minor in range(4):
        fakes.wheel(folder, "plain", f"1.{minor}.0", {"plain.py": "raise ImportError('no')" if minor >= 2 else ""})
    local_site.matrix(torch=None, checks=[{"name": "import", "run": "python -c 'import plain'"}])
    ends = ["--axis", "Plain", "--good", "1.0", "--bad", "1.3"]
    done = local_site.cli("bisect", *ends, *local_site.flags, "--format", "json")
    found = json.loads(done.stdout)
    assert (found["axis"], found["last_good"], found["first_bad"]) == ("plain", "1.1.0", "1.2.0"), done.stderr
    mistyped = local_site.cli("bisect", "--axis", "cudn", *ends[2:], *local_site.flags)
    assert (mistyped.returncode, "no release of cudn" in mistyped.stderr) == (2, True)
