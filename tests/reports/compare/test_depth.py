"""`diff`, `bisect` and `recommend` on real sweeps and timings."""

import itertools

import pytest

from tests.support import builders, depth
from tests.support.depth import NAN, ONE_QUERY, PLAN_CACHE, UNCHANGED
from validator import api
from validator.commands.bisect import follow
from validator.reports.ranking import Unmeasured
from validator.util.errors import UsageError


def changes(old, new, kind=None, **limits):
    found = api.compare(old, new, api.Thresholds(**limits)).changes
    return [(change.effect, change.check) for change in found if kind in (None, change.kind)]


def altered(run="unchanged-0", factor=1.0, spread=None, only="speed-", **facts):
    results = depth.recorded(run)
    for result in (result for name, result in results.items() if name.startswith(only)):
        result["steady_seconds"] *= factor
        result["steady_spread"] = result["steady_seconds"] * spread if spread else result["steady_spread"]
        result["facts"] |= facts
    return results


def test_unchanged_runs_do_not_differ():
    for old, new in itertools.permutations(map(depth.report, UNCHANGED), 2):
        assert changes(old, new) == []


@pytest.mark.parametrize("run", UNCHANGED)
def test_a_planted_slowdown_and_a_conv3d_off_cudnn_are_regressions(run):
    old, slowed = depth.report(run), depth.report("slowed")
    assert changes(old, slowed, "speed") == [("regression", "speed-conv-3d"), ("regression", "speed-matmul")]
    assert changes(slowed, old, "speed") == [("improvement", "speed-conv-3d"), ("improvement", "speed-matmul")]
    assert changes(old, slowed, "speed", max_workload_slowdown=1.5) == [("regression", "speed-conv-3d")]
    assert changes(old, slowed, "speed", max_slowdown=float("inf")) == []


@pytest.mark.parametrize(
    ("how", "effects"),
    [
        ({"factor": 1.25}, ["regression"]),
        ({"factor": 1.25, "spread": 0.1}, []),
        ({"factor": 1.25, "shared": True}, ["unknown"]),
        ({"factor": 1.25, "throttled_by": ["its temperature"]}, ["unknown"]),
        ({"factor": 1.25, "shape": "another"}, ["change"]),
        ({"backend": "slowdilated3d"}, ["regression"]),
    ],
    ids=str,
)
def test_a_slowdown_counts_only_beyond_noise_and_on_equal_terms(how, effects):
    new = depth.report(altered(only="speed-conv-3d", **how))
    assert [effect for effect, _ in changes(depth.report("unchanged-1"), new)] == effects


def test_findings_that_came_and_went_show_although_the_verdict_stays():
    whole, mended = depth.report("sweep"), depth.report(depth.without(depth.recorded("sweep"), NAN))
    assert changes(whole, whole) == []
    assert changes(mended, whole) == [("regression", "sweep-attention")]
    (gone,) = api.compare(whole, mended).changes
    assert (gone.effect, gone.text) == ("improvement", f"the finding {NAN} is gone: q.grad is not finite")


def test_a_finding_counts_only_if_both_sweeps_had_its_cases():
    whole, results = depth.report("sweep"), depth.without(depth.recorded("sweep"), NAN)
    assert changes(whole, depth.report(results, seed=1), "finding") == [("change", "sweep-attention")]
    results["sweep-attention"]["facts"]["cases"] = 100
    assert changes(depth.report(results), whole, "finding") == [("change", "sweep-attention")]


def test_a_finding_whose_id_has_shifted_is_known_by_its_cases():
    results = depth.recorded("sweep")
    results["sweep-attention"]["findings"][0]["id"] = "attention-wrong-0000"
    assert changes(depth.report("sweep"), depth.report(results)) == []


def test_bisect_follows_one_finding_past_the_others_and_past_a_release_that_cannot_sweep():
    def measure(version):
        if version == "4":
            return [builders.cell("fail")]
        mended = [NAN] if version < "6" else [PLAN_CACHE]
        return [depth.cell(depth.without(depth.recorded("sweep"), *mended))]

    found = follow(list("1234567"), measure, NAN)
    assert (found.last_good, found.first_bad, found.skipped) == ("5", "6", ["4"])
    with pytest.raises(UsageError, match=f"--good 1 shows {ONE_QUERY} too"):
        follow(list("1234567"), measure, ONE_QUERY)
    with pytest.raises(UsageError, match=f"does not show {PLAN_CACHE}; its findings are .*{NAN}"):
        follow(list("1234567"), measure, PLAN_CACHE)


def test_the_fastest_cell_is_recommended_and_noise_does_not_beat_a_newer_one():
    def fastest(older, newer):
        cells = [depth.cell(older, axes={"torch": "2.10.0"}), depth.cell(newer)]
        return api.best([builders.report(*cells)], "fastest").requested["torch"]

    assert fastest("unchanged-0", "slowed") == "2.10.0"
    assert {fastest(*pair) for pair in itertools.permutations(UNCHANGED, 2)} == {"2.11.0"}
    assert fastest("slowed", altered(factor=0.5, shared=True)) == "2.10.0"
    assert fastest("unchanged-0", altered(factor=3, only="speed-attention-math")) == "2.11.0"
    with pytest.raises(Unmeasured, match="run the matrix with --speed"):
        api.best([builders.report(builders.cell())], "fastest")
