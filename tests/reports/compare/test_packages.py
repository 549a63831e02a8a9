import pytest

from tests.support.builders import cause, cell, check, of_packages, report
from validator.model import GpuPackage
from validator.reports.diff import compare


def with_packages(*packages, verdict="pass", **fields):
    checks = [check("binaries"), *(check(f"package {p.name}", facts={"package": p.name}) for p in packages)]
    return cell(verdict, packages=list(packages), checks=checks, **fields)


def cupy(name="cupy-cuda13x", version="14.2.0", verified="ran", **fields):
    return GpuPackage(name=name, version=version, verified=verified, **fields)


def found(old, new):
    return [(change.effect, change.text) for change in compare(report(old), report(new)).changes]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([cupy()], []),
        ([cupy("cupy-cuda12x")], []),
        ([cupy(version="14.3.0")], [("change", "cupy-cuda13x 14.2.0 -> 14.3.0")]),
        ([], [("regression", "cupy-cuda13x is no longer among the GPU packages")]),
        ([cupy(verified="loaded")], [("regression", "cupy-cuda13x was run on the GPU, and is now loaded")]),
        ([cupy(broken=True)], [("regression", "cupy-cuda13x 14.2.0 is now broken")]),
        ([cupy(), cupy("ops", "1")], [("change", "ops 1 is a new GPU package")]),
        ([cupy(), cupy("ops", "1", broken=True)], [("regression", "ops 1 is new, and is broken")]),
    ],
)
def test_what_changed_in_the_packages(after, expected):
    assert found(with_packages(cupy()), with_packages(*after)) == expected


def test_ignoring_a_broken_package_is_no_improvement():
    changes = found(with_packages(cupy(broken=True)), with_packages(cupy(verified="read", ignored=True)))
    assert changes == [("change", "cupy-cuda13x is now ignored")]


def test_a_baseline_from_before_these_checks_shows_no_regression():
    assert [effect for effect, _ in found(cell(), with_packages(cupy()))] == ["change"]


def test_one_broken_file_does_not_hide_the_next():
    def limited_by(*files):
        causes = [cause("arch-not-in-wheel", f"{file} has no code").model_copy(update={"file": file}) for file in files]
        return with_packages(verdict="limited", causes=causes)

    assert found(limited_by("/a"), limited_by("/a", "/b")) == [("regression", "/b has no code")]


def test_a_package_is_an_axis_to_compare_across():
    newest = of_packages("12.8", "latest", "1.32.0", "fail")
    run = report(newest, of_packages("12.8", "1.26"), of_packages("12.8", "1.9"))
    changes = compare(run, run, across="ONNXRuntime_GPU").changes
    assert [(c.old_cell, c.cell) for c in changes if c.effect == "regression"] == [(run.cells[1].id, run.cells[0].id)]
