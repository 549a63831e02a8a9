"""Whole runs against indexes that offer little, and against wheels that change between runs."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.plain_index import PlainIndex
from tests.support.sites import Site

CHECK = [{"name": "mine", "run": "python -c 'import mine, other'"}]


@pytest.fixture
def folder(tmp_path, wheel_folder):
    return Path(shutil.copytree(wheel_folder, tmp_path / "served"))


def publish(folder, name, version, works=True):
    return fakes.wheel(folder, name, version, {f"{name}.py": f"assert {int(works)}"})


@pytest.mark.parametrize(
    ("site", "ability"),
    [("local", "ranges"), ("local", "etags"), pytest.param("docker", "etags", marks=pytest.mark.engine)],
    indirect=["site"],
)
@pytest.mark.empty_store
@pytest.mark.long_on_docker
@pytest.mark.long_after_first
def test_each_wheel_is_fetched_once_from_an_index_without_hashes_or_sizes(site, folder, ability):
    with PlainIndex(folder, "head", ability) as index:
        site.settings["index_url"] = index.url
        runs = [site.run(cudnn=["9.24", "9.25"]), site.again()]
    assert [run.verdicts for run in runs] == [["unverified"] * 2] * 2, runs
    pins = [pin for cell in runs[0].cells for pin in (*cell["resolved"]["lock"], *cell["resolved"]["kernel_lock"])]
    assert all(pin["sha256"] and pin["size"] for pin in pins)
    assert len(index.downloads) == len(set(index.downloads))
    assert {pin["url"].rpartition("/")[2] for pin in pins} <= set(index.downloads)
    waiting = [path.stat().st_size for path in Path(os.environ["VALIDATOR_HOME"]).glob("cache/wheels/*/*.whl")]
    assert len(waiting) == len(index.downloads) - len({pin["url"] for pin in pins})


@pytest.mark.parametrize("flags", [(), ("--resume",)], ids=["again", "resumed"])
@pytest.mark.parametrize("broken", [("mine", "1.1"), ("other", "1.0")], ids=["new release", "replaced behind its URL"])
def test_what_was_published_since_the_last_run_is_tested(cli, tmp_path, stocked_store, folder, broken, flags):
    publish(folder, "mine", "1.0")
    with fakes.Index(folder) as index:
        site = Site(cli, tmp_path, index, "local")
        packages = ["mine", f"other @ {index.url}/files/{publish(folder, 'other', '1.0').name}"]
        assert site.run(packages=packages, checks=CHECK).code == 0
        publish(folder, *broken, works=False)
        second = site.again(*flags)
    assert (second.code, second.verdicts) == (1, ["fail own-check-failed"]), second


@pytest.mark.parametrize("wanted", ["other", "other @ {}"])
@pytest.mark.long_after_first
def test_locked_notices_a_replaced_wheel_that_the_store_still_has(cli, tmp_path, stocked_store, folder, wanted):
    with fakes.Index(folder) as index:
        site = Site(cli, tmp_path, index, "local")
        url = f"{index.url}/files/{publish(folder, 'other', '1.0').name}"
        assert site.run(packages=[wanted.format(url)]).code == 0
        locked = ("--locked", shutil.copy(site.out / "report.json", tmp_path / "old.json"))
        index.requests.clear()
        assert (site.again(*locked).code, index.downloads) == (0, [])
        publish(folder, "other", "1.0", works=False)
        replaced = site.again(*locked)
    assert (replaced.code, replaced.verdicts) == (3, ["error wheel-not-found"]), replaced
    assert f"{url} has been replaced" in replaced.cell["causes"][0]["summary"]


def test_wheels_in_a_folder_with_brackets_are_found_and_watched(local_site):
    folder = local_site.folder / "p [v2]"
    for works, flags in ((True, ()), (False, ("--resume",))):
        publish(folder, "mine", "1.0", works)
        assert local_site.run(*flags, packages=["p [v2]/mine-*.whl"]).code == int(not works)


@pytest.mark.empty_store
def test_two_local_wheels_of_one_name_stay_apart(site, wheel_folder, tmp_path):
    """The kernel checks have their own cuda-bindings, and the user's goes beside torch."""
    mine = fakes.wheel(tmp_path / "dist", "cuda-bindings", "13.0.3", {"mine.py": ""})
    checks = [{"name": "mine", "run": "python -c 'import mine'"}]
    outcome = site.run(packages=[str(mine)], wheelhouse=str(wheel_folder), checks=checks)
    assert (outcome.verdicts, outcome.checks()["nvrtc"]["facts"]["launcher"]) == (["unverified"], "cuda-python"), (
        outcome
    )
