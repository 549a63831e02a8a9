import pytest

from tests.support.builders import A100, cause, cell, check, host, lock, report
from validator import api
from validator.model import Loaded, Resolved, TargetHost
from validator.reports.ranking import NothingWorks, Unmeasured, best, ranked
from validator.util.errors import UsageError

OLD, NEW = {"cuda": "12.6", "torch": "2.7.1+cu126"}, {"cuda": "13.0", "torch": "2.11.0+cu130"}
OTHER = host("other", A100, "535.104.05")


def test_each_preference():
    sizes = {"12.6": 3, "12.8": 1, "13.0": 2}
    stacks = [OLD, {"cuda": "12.8", "torch": "2.10.0+cu128"}, NEW]
    run = report(*(cell(axes=axes, resolved=Resolved(image_bytes=sizes[axes["cuda"]])) for axes in stacks))
    chosen = [best([run], prefer).requested["cuda"] for prefer in ("newest", "smallest", "oldest-driver")]
    assert chosen == ["13.0", "12.8", "12.6"]
    assert [candidate.oldest_driver for candidate in ranked([run])] == ["580.65.06", "570.26", "560.28.03"]
    with pytest.raises(UsageError, match="choose from newest"):
        best([run], "cheapest")


def test_limited_counts_ranks_below_pass_and_shows_its_limit():
    limited = cell("limited", axes=NEW, causes=[cause("ptx-unsupported-toolchain", "PTX is too new")])
    assert best([report(limited, cell(axes=OLD))]).verdict == "pass"
    assert "PTX is too new" in " ".join(api.recommend([report(limited)]).lines())


def test_between_equals_the_hosts_libcuda_then_torchs_cudnn():
    compat = cell(loaded=Loaded(forward_compat=True))
    swapped, own = cell(axes={"cudnn": "9.29"}), cell(axes={"python": "3.12"})
    assert [found.cell.id for found in ranked([report(compat, swapped, own)])] == [own.id, swapped.id, compat.id]


@pytest.mark.parametrize(
    "newer",
    [cell("unverified"), cell("error"), cell("skip"), cell(predicted=True), cell(ran_on_gpu=False), cell("fail")],
    ids=["unverified", "error", "skip", "predicted", "off-the-gpu", "fail"],
)
def test_only_what_was_measured_to_work_everywhere_counts(newer):
    old = cell(axes=OLD)
    assert best([report(cell(), old), report(newer, old, on=OTHER)]).id == old.id


def test_hosts_of_one_name_are_told_apart():
    with pytest.raises(NothingWorks, match="not measured on node"):
        best([report(cell(axes=OLD)), report(cell(axes=NEW), on=host(driver="535.104.05"))])


def test_a_pass_does_not_outvote_a_failure_on_the_same_host():
    with pytest.raises(NothingWorks, match="fails on node"):
        best([report(cell()), report(cell("fail"))])


@pytest.mark.parametrize(
    "there",
    [lock(version="9.20.0.48"), lock(sha256="b" * 64), lock(image="cuda:13", digest="sha256:2")],
    ids=["version", "hash", "image"],
)
def test_one_id_with_two_stacks_is_not_one_cell(there):
    with pytest.raises(NothingWorks, match="another image or other wheels"):
        best([report(cell(resolved=lock())), report(cell(resolved=there), on=OTHER)])


def test_across_cpu_architectures_only_versions_compare():
    arm = report(cell(resolved=lock(sha256="b" * 64)), on=host("grace", arch="aarch64"))
    assert best([report(cell(resolved=lock())), arm]).id == cell().id


@pytest.mark.parametrize(("gpu", "driver"), [("H100", "580"), ("9.0", "580.178.04")])
def test_a_measured_target(gpu, driver):
    assert best([report(cell(), targets=[TargetHost(name="t", gpu=gpu, driver=driver)])]).id == cell().id


@pytest.mark.parametrize("change", [{"gpu": "H200"}, {"gpu": "8.0"}, {"driver": "580.65.06"}, {"arch": "aarch64"}])
def test_refuses_while_a_target_is_unmeasured(change):
    target = TargetHost(**{"name": "fleet", "gpu": "H100", "driver": "580", **change})
    with pytest.raises(Unmeasured, match="'fleet'"):
        best([report(cell(), targets=[target])])


@pytest.mark.parametrize(
    "second",
    [
        report(cell("unverified"), on=host("laptop", None, None)),
        report(cell(predicted=True), on=OTHER),
        report(on=OTHER),
    ],
    ids=["no-gpu", "plan", "no-cells"],
)
def test_refuses_while_a_given_host_is_unmeasured(second):
    with pytest.raises(Unmeasured, match="leave its report out"):
        best([report(cell()), second])


@pytest.mark.parametrize(
    ("features", "step"),
    [({}, "--require ptx"), ({"ptx": "unsupported"}, "stop requiring it"), ({"ptx": "fail"}, "or use a newer one")],
)
def test_a_required_feature_must_have_passed(features, step):
    failed = check("kernel-ptx", "fail", feature="ptx", cause=cause().id)
    lacking = cell("limited", features=features, checks=[failed], causes=[cause()])
    with pytest.raises(NothingWorks, match=step):
        best([report(lacking)], require=["ptx"])
    able = cell("limited", axes=OLD, features={"ptx": "pass"})
    assert best([report(lacking, able)], require=["ptx"]).id == able.id


def test_the_smallest_change_is_to_the_cell_that_fails_on_fewest_hosts():
    here = report(cell("fail", axes=NEW, causes=[cause()]), cell(axes=OLD))
    there = report(
        cell("fail", axes=NEW, causes=[cause()]), cell("fail", axes=OLD, causes=[cause(fix="do this")]), on=OTHER
    )
    with pytest.raises(NothingWorks, match=r"(?s)change is to cuda12\.6.*fails on other.*do this"):
        best([here, there])


def test_the_record_that_is_shipped_is_the_one_that_had_the_compiler():
    plain, able = cell(), cell(features={"compile": "pass"}, resolved=Resolved(compiler=True))
    assert best([report(plain), report(able)], require=["compile"]).resolved.compiler


def test_a_check_of_your_own_must_have_run_on_every_host():
    with_check = report(cell(checks=[check("mine", facts={"kind": "run"})]))
    with pytest.raises(NothingWorks, match="'mine' did not run on other"):
        best([with_check, report(cell(), on=OTHER)])
