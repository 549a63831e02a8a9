import pytest

from tests.support.builders import cause, cell, check, host, report
from validator.reports.gates import exit_code, meets_expectation, missing_shards


def expecting(verdict, expectation, **fields):
    record = cell(verdict, expectation=expectation, **fields)
    record.expected = meets_expectation(record)
    return record


@pytest.mark.parametrize(
    ("verdicts", "usual", "strict"),
    [
        ("pass", 0, 0),
        ("pass limited", 0, 1),
        ("unverified", 3, 1),
        ("pass skip", 0, 1),
        ("pass fail", 1, 1),
        ("pass error", 3, 3),
        ("fail error", 1, 1),
        ("skip", 3, 1),
        ("", 3, 3),
    ],
)
def test_exit_codes(verdicts, usual, strict):
    result = report(*map(cell, verdicts.split()))
    assert (exit_code(result), exit_code(result, strict=True)) == (usual, strict)


def test_unverified_is_all_that_a_run_without_a_gpu_can_be():
    result = report(cell("unverified"), on=host(gpu=None))
    assert (exit_code(result), exit_code(result, strict=True)) == (0, 1)


def test_an_interrupt_wins():
    assert exit_code(report(cell("fail"), interrupted=True)) == 130


def test_an_included_cell_must_exist():
    assert exit_code(report(cell(), cell("skip", included=True))) == 1


@pytest.mark.parametrize(("expected_cause", "code"), [("old-cudnn", 0), ("another", 1), ("no-compiler", 1)])
def test_only_the_deciding_cause_excuses_a_failure(expected_cause, code):
    checks = [check("load", "fail", cause="old-cudnn"), check("compile", "fail", cause="no-compiler", optional=True)]
    causes = [cause("old-cudnn"), cause("no-compiler")]
    record = expecting("fail", {"verdict": "fail", "cause": expected_cause}, checks=checks, causes=causes)
    assert exit_code(report(record)) == code


def test_an_expected_failure_that_passes_matters_only_when_strict():
    result = report(expecting("pass", {"verdict": "fail"}))
    assert (exit_code(result), exit_code(result, strict=True)) == (0, 1)


def test_expecting_a_failure_does_not_excuse_an_error():
    assert exit_code(report(expecting("error", {"verdict": "fail"}))) == 3


def test_expecting_a_pass_refuses_a_limited_cell():
    assert exit_code(report(expecting("limited", {"verdict": "pass"}))) == 1


@pytest.mark.parametrize(
    ("expected", "other", "code"),
    [
        ({}, {"ended": "exception"}, 0),
        ({}, {"facts": {"kind": "run"}}, 0),
        ({}, {"ended": "mismatch"}, 1),
        ({"facts": {"kind": "run"}}, {"ended": "crash"}, 1),
    ],
    ids=["a consequence", "a consequence in your check", "wrong numbers", "beside your check"],
)
def test_an_expected_failure_excuses_only_what_can_follow_from_it(expected, other, code):
    checks = [check("first", "fail", cause="known", **expected), check("second", "fail", cause="new", **other)]
    causes = [cause("known"), cause("new")]
    assert (
        exit_code(report(expecting("fail", {"verdict": "fail", "cause": "known"}, checks=checks, causes=causes)))
        == code
    )


@pytest.mark.parametrize(
    ("shards", "missing"),
    [("", []), ("2/2 1/2", []), ("2/3", ["1/3", "3/3"]), ("1/2 2/2 1/2", ["2/2"]), ("nonsense 1/0", [])],
)
def test_missing_shards(shards, missing):
    assert missing_shards(shards.split()) == missing


@pytest.mark.parametrize(
    ("failing", "row", "code"),
    [
        ("known", {"cause": "own-check-failed"}, 0),
        ("known new", {"cause": "own-check-failed"}, 1),
        ("known", {"check": "known"}, 0),
        ("new", {"check": "known"}, 1),
        ("known new", {"check": "known"}, 1),
        ("known new", {"check": "known, new", "cause": "own-check-failed"}, 0),
        ("known", {"check": "known", "cause": "check-timeout"}, 1),
    ],
)
@pytest.mark.parametrize("verdict", ["fail", "limited"])
def test_one_known_failure_of_your_checks_does_not_excuse_another(verdict, failing, row, code):
    own = {"cause": "own-check-failed", "facts": {"kind": "run"}, "optional": verdict == "limited"}
    checks = [check(name, "fail", **own) for name in failing.split()]
    record = expecting(verdict, {"verdict": verdict, **row}, checks=checks, causes=[cause("own-check-failed")])
    assert exit_code(report(record), strict=True) == code
