"""What a sweep and the timings do to a verdict."""

import pytest

from tests.support import depth
from tests.support.depth import NAN, ONE_QUERY, PLAN_CACHE, PRECISION


def known(cell):
    return {finding.id: finding.known_defect for check in cell.checks for finding in check.findings}


def test_each_finding_is_a_cause_that_says_what_it_needs_and_what_helps():
    cell = depth.cell("sweep")
    assert (cell.verdict, [cause.id for cause in cell.causes]) == ("limited", ["cudnn-wrong-results"] * 4)
    assert known(cell) == {
        PRECISION: "measured on an H200 with cuDNN 9.19",
        PLAN_CACHE: "measured on an H100",
        NAN: "pytorch/pytorch#196678",
        ONE_QUERY: "NVIDIA/cudnn-frontend#1072",
    }
    (cause,) = (cause for cause in cell.causes if NAN in cause.summary)
    assert "a key length of 64 modulo 128" in cause.summary and "takes this path by default" in cause.summary
    assert "enable_cudnn_sdp(False)" in cause.fix and f"findings/{NAN}." in cause.fix


def test_requiring_the_sweep_makes_a_finding_fail():
    assert depth.cell("sweep", required=["sweep"]).verdict == "fail"
    mended = depth.without(depth.recorded("sweep"), NAN, ONE_QUERY, PLAN_CACHE, PRECISION)
    assert depth.cell(mended, required=["sweep"]).verdict == "pass"


def test_a_planted_fault_is_no_known_defect():
    assert known(depth.cell("planted")) == {
        "convolution-wrong-48d3": None,
        PRECISION: known(depth.cell("sweep"))[PRECISION],
    }


@pytest.mark.parametrize(("values", "verdict"), [("very negative logits", "pass"), ("small logits", "limited")])
def test_off_torchs_default_path_only_a_known_defect_is_a_note(values, verdict):
    results = depth.without(depth.recorded("sweep"), ONE_QUERY, PLAN_CACHE, PRECISION)
    (finding,) = results["sweep-attention"]["findings"]
    finding["by_default"], finding["example"]["values"] = False, values
    cell = depth.cell(results)
    told = cell.notes if verdict == "pass" else [cause.summary for cause in cell.causes]
    assert cell.verdict == verdict and any(NAN in text and "only when it is told to" in text for text in told)


@pytest.mark.parametrize("ended", ["exception", "crash", "timeout"])
def test_a_timing_never_changes_the_verdict(ended):
    results = depth.recorded("unchanged-0")
    results["speed-lstm"] = {"check": "speed-lstm", "status": "fail", "ended": ended, "detail": "CUDA out of memory"}
    cell = depth.cell(results)
    assert (cell.verdict, cell.causes) == ("pass", [])
    assert "unsupported: speed-lstm (it could not be timed: CUDA out of memory)" in cell.notes
    assert "the GPU was held back by its power limit during speed-transformer" in cell.notes


def test_a_broken_copy_between_gpus_limits_a_cell_and_blames_the_host():
    broken = {"peer-copy": {"check": "peer-copy", "status": "fail", "ended": "mismatch", "cause": "peer-copy-broken"}}
    cell = depth.cell(broken)
    assert (cell.verdict, [(cause.id, cause.blame) for cause in cell.causes]) == (
        "limited",
        [("peer-copy-broken", "host")],
    )
    assert depth.cell(broken, required=["peer-copy"]).verdict == "error"
