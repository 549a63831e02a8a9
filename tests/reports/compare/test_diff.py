import itertools
import math

import pytest

from tests.support.builders import A100, cause, cell, check, host, lock, real_runs, report
from validator.model import Resolved
from validator.reports.diff import Thresholds, compare, view
from validator.reports.formats.layout import render
from validator.reports.merge import merge
from validator.util.errors import UsageError


def found(diff):
    return {(change.effect, change.kind) for change in diff.changes}


def between(old, new, **limits):
    return compare(report(old), report(new), Thresholds(**limits))


def planted(name, change, **fields):
    """Two real runs, the second with one check altered."""
    old, new = real_runs()[:2]
    old = [each for each in old if each.name in {other.name for other in new}]
    new = [each.model_copy(update=change(each)) if each.name == name else each for each in new]
    return cell(checks=old), cell(checks=new, **fields)


def fleet(*reports):
    return merge([(each, None) for each in reports]).report


def cudnn(version, verdict="pass", error=6e-6, torch="2.11.0", **fields):
    return cell(verdict, axes={"cudnn": version, "torch": torch}, checks=[check(error=error)], **fields)


def test_five_real_runs_of_one_stack_do_not_differ():
    for old, new in itertools.permutations(real_runs(), 2):
        shared = {c.name for c in old} & {c.name for c in new}
        diff = between(*(cell(checks=[c for c in run if c.name in shared]) for run in (old, new)))
        assert len(shared) >= 8
        assert (diff.changes, diff.exit_code) == ([], 0)


def test_checks_that_were_shared_among_processes_differ_only_where_a_fault_was_planted():
    """Standard runs on H200s: one in eleven processes, and four in up to eight on another host."""
    *unchanged, drifted, slowed = (cell(checks=run) for run in real_runs("h200_shared_runs.json"))
    assert [between(old, new).changes for old, new in itertools.permutations(unchanged, 2)] == [[]] * 6
    assert ("drift", "matmul") in [(c.kind, c.check) for c in between(unchanged[1], drifted).changes]
    assert {(c.kind, c.check.partition("-")[0]) for c in between(unchanged[1], slowed).changes} == {("time", "gru")}


@pytest.mark.parametrize(("name", "error"), [("gru", 5e-5), ("gru-tf32", 2e-3), ("nccl", 2e-6), ("gru", math.nan)])
def test_drift_inside_the_tolerance_regresses(name, error):
    diff = between(*planted(name, lambda _: {"error": error}))
    assert [(c.kind, c.check) for c in diff.changes] == [("drift", name)]
    assert diff.exit_code == 1


def test_drift_follows_its_threshold_and_ignores_rounding():
    assert between(*planted("gru", lambda _: {"error": 5e-5}), max_drift=10).exit_code == 0
    assert between(*planted("training", lambda _: {"error": 2e-7})).exit_code == 0


@pytest.mark.parametrize("name", ["kernel-cubin", "conv", "gru", "gru-packed", "training"])
def test_ten_milliseconds_more_regress(name):
    diff = between(*planted(name, lambda c: {"steady_seconds": c.steady_seconds + 0.01}))
    assert [(c.effect, c.kind, c.check) for c in diff.changes] == [("regression", "time", name)]


def test_a_short_call_may_triple_but_not_grow_twentyfold():
    assert between(*planted("gru-packed", lambda c: {"steady_seconds": c.steady_seconds * 3})).exit_code == 0
    assert between(*planted("conv", lambda c: {"steady_seconds": c.steady_seconds * 20})).exit_code == 1


def test_times_need_a_gpu_of_their_own_and_a_narrow_spread():
    shared = between(*planted("gru", lambda _: {"steady_seconds": 0.05}, exclusive=False))
    assert shared.exit_code == 0 and "GPU was shared" in render(view(shared))
    assert between(*planted("gru", lambda _: {"steady_seconds": 0.05, "steady_spread": 0.03})).exit_code == 0


def test_memory():
    cells = planted("matmul", lambda c: {"peak_memory_bytes": c.peak_memory_bytes * 3})
    assert found(between(*cells)) == {("regression", "memory")}
    assert between(*cells, max_memory=math.inf).exit_code == 0


def test_a_users_check_that_ran_once_is_shown_slower_but_does_not_gate():
    diff = between(cell(checks=[check("ours", seconds=2)]), cell(checks=[check("ours", seconds=20)]))
    assert found(diff) == {("change", "time")}


@pytest.mark.parametrize(
    ("old", "new", "effect", "code"),
    [
        ("pass", "limited", "regression", 1),
        ("pass", "unverified", "regression", 1),
        ("limited", "skip", "regression", 1),
        ("skip", "fail", "regression", 1),
        ("fail", "pass", "improvement", 0),
        ("fail", "unverified", "change", 0),
        ("pass", "error", "unknown", 3),
        ("error", "pass", "unknown", 3),
        ("error", "error", "unknown", 3),
        (None, None, "unknown", 3),
    ],
)
def test_verdicts(old, new, effect, code):
    diff = between(cell(old), cell(new))
    assert (found(diff), diff.exit_code) == ({(effect, "verdict")}, code)


def test_a_prediction_proves_nothing():
    assert between(cell(), cell(predicted=True)).exit_code == 3


def test_nothing_to_compare_is_not_a_pass():
    assert compare(report(), report(cell())).exit_code == 3
    assert between(cell("skip"), cell("skip")).exit_code == 3


def test_a_new_failure_hides_behind_no_old_one():
    old = cell("limited", checks=[check("compile", "fail"), check("ptx")])
    new = cell("limited", checks=[check("compile"), check("ptx", "fail")])
    assert found(between(old, new)) == {("regression", "check"), ("improvement", "check")}


@pytest.mark.parametrize("now", [[], [check("compile", "unsupported")], [check("compile", "not-run")]])
def test_dropping_a_failed_check_is_no_fix(now):
    diff = between(cell("limited", checks=[check("compile", "fail")]), cell(checks=now))
    assert found(diff) == {("regression", "lost-check"), ("change", "verdict")}


def test_another_cause_is_shown():
    diff = between(cell("fail", causes=[cause("one")]), cell("fail", causes=[cause("two")]))
    assert (diff.changes[0].text, diff.exit_code) == ("fail [one] -> fail [two]", 0)


def test_added_and_missing_cells():
    one, two = report(cell()), report(cell(), cudnn("9.20"))
    assert found(compare(one, two)) == {("change", "added")}
    assert found(compare(two, one)) == {("regression", "missing")}
    assert compare(two, report(cell(), interrupted=True)).exit_code == 3
    assert compare(one, report(cell(), cudnn("9.20", "error"))).exit_code == 3


def test_pins_compare_by_name_version_and_hash():
    def texts(**pin):
        return [change.text for change in between(cell(resolved=lock()), cell(resolved=lock(**pin))).changes]

    assert texts(url="http://mirror.example:8080/cudnn.whl") == []
    assert texts(version="9.20") == ["nvidia-cudnn-cu13 9.19.0.56 -> 9.20"]
    assert texts(sha256="b" * 64) == ["nvidia-cudnn-cu13 9.19.0.56 hash aaaaaaaa -> bbbbbbbb"]


def test_a_changed_host_and_backends_are_shown_and_do_not_gate():
    old = cell(checks=[check("attention", facts={"backend": "cudnn"}, steady_seconds=0.001)])
    new = cell(checks=[check("attention", facts={"backend": "flash"}, steady_seconds=1.0)], backend="local")
    diff = compare(report(old), report(new, on=host("other", A100, "590.1")))
    assert found(diff) == {("change", "host"), ("change", "backend"), ("change", "torch-backend")}
    assert "driver 580.178.04 -> 590.1" in diff.changes[0].text


def test_hosts_pair_by_hardware_though_their_names_swap():
    old = fleet(report(cell(), on=host("a")), report(cell("fail"), on=host("b", A100)))
    new = fleet(report(cell("fail"), on=host("a", A100)), report(cell(), on=host("b")))
    assert found(compare(old, new)) == {("change", "host")}


def test_another_gpu_does_not_stand_in_for_a_lost_one():
    old = fleet(report(cell(), on=host("a")), report(cell(), on=host("b", A100)))
    new = fleet(report(cell(), on=host("a")), report(cell(), on=host("b", "NVIDIA L4")))
    assert "cuda13.0-torch2.11.0 on b\n    regression: missing" in render(view(compare(old, new)))


def test_across_two_reports():
    old, new = (
        report(cudnn("9.19"), cudnn("9.19", torch="2.10")),
        report(cudnn("9.20", torch="2.10"), cudnn("9.20", error=5e-5)),
    )
    [change] = compare(old, new, across="cudnn").changes
    assert (change.old_cell, change.cell, change.kind) == (old.cells[0].id, new.cells[1].id, "drift")


def test_across_holds_every_new_value_against_an_old_one():
    diff = compare(report(cudnn("9.19")), report(cudnn("9.19"), cudnn("9.20"), cudnn("9.24", "fail")), across="cudnn")
    assert (diff.compared, diff.exit_code) == (3, 1)


def test_across_holds_a_new_value_against_its_neighbour_too():
    old, new = report(cudnn("9.20", "fail"), cudnn("9.24")), report(cudnn("9.24"), cudnn("9.26", "fail"))
    regressions = [c for c in compare(old, new, across="cudnn").changes if c.effect == "regression"]
    assert {(change.old_cell, change.cell) for change in regressions} == {(old.cells[1].id, new.cells[1].id)}


@pytest.mark.parametrize("driver", ["580.178.04", "580.65.06"])
def test_across_one_report_reaches_over_shards(driver):
    second = report(cudnn("9.26", "fail"), cudnn("9.29", "fail"), on=host("another", driver=driver))
    run = fleet(report(cudnn("9.20"), cudnn("9.24")), second)
    diff = compare(run, run, across="cudnn")
    assert (diff.compared, diff.exit_code) == (3, 1)


def test_across_one_report_keeps_to_a_host_that_ran_both():
    broken = report(cudnn("9.20", "fail"), cudnn("9.24", "fail"), on=host("another"))
    run = fleet(broken, report(cudnn("9.20"), cudnn("9.24")))
    diff = compare(run, run, across="cudnn")
    assert (diff.compared, diff.changes) == (2, [])


def test_across_one_report_goes_by_version_and_steps_over_skips():
    bundled = cudnn("bundled", resolved=Resolved(cudnn="9.10.2"))
    run = report(cudnn("9.20", error=5e-5), bundled, cudnn("9.15", "skip"), cudnn("9.9"))
    diff = compare(run, run, across="cudnn")
    assert [(c.old_cell, c.kind) for c in diff.changes] == [(bundled.id, "drift")]
    assert diff.compared == 2


@pytest.mark.parametrize("limits", [{"max_drift": 0.5}, {"max_slowdown": math.nan}, {"time_noise_ms": -1}])
def test_bad_thresholds(limits):
    with pytest.raises(UsageError, match="must be at least"):
        Thresholds(**limits)
