"""Cases, shrinking and grouping, with a rule in the place of the GPU."""

import ast
import hashlib

import pytest

from validator.probe.sweep import grouping
from validator.probe.sweep.families import FAMILIES, OTHER_GRADIENT, shares
from validator.probe.sweep.family import Outcome, Target, has_backward, script

ATTENTION, CONVOLUTION = FAMILIES["attention"], FAMILIES["convolution"]
RIGHT = Outcome("right")
WRONG = Outcome("wrong", ("output",), error=1.0, own_error=1e-3, limit=1e-2)


def problems(family, gpu, count, seed=0, at_first=None):
    def run(cases, again):
        return [RIGHT if case.get("path") in ("other attention", "without cuDNN") else gpu(case) for case in cases]

    cases = [family.case(seed, number) for number in range(count)]
    outcomes = map(at_first or gpu, cases)
    failures = [grouping.FailedCase(n, cases[n], outcome) for n, outcome in enumerate(outcomes) if outcome.is_fault]
    return grouping.problems(family, failures, run), failures


def hopper(case):
    """The three defects of attention, as an H200 shows them. Some cases have two of them."""
    if not has_backward(case):
        return RIGHT
    if case["values"] == "very negative logits" and case["mask"] != "is_causal":
        broken = ("q.grad",) if case["keys"] % 128 == 64 else ()
        if (case["batch"], case["queries"], case["keys"] % 64) == (1, 1, 0):
            broken += ("k.grad", "v.grad")
        if broken:
            return Outcome("non-finite", broken)
    if case["earlier"] == OTHER_GRADIENT and min(case["heads"], case["queries"]) > 1:
        spoilt = ("v.grad",) if case["mask"] == "a padding mask" else ("q.grad", "k.grad", "v.grad")
        return Outcome("wrong", spoilt, error=1.5, own_error=1e-3, limit=3e-2)
    return RIGHT


@pytest.mark.parametrize("seed", range(4))
def test_hundreds_of_failing_cases_read_as_three_problems(seed):
    found, failures = problems(ATTENTION, hopper, 4000, seed)
    assert sum(len(problem.failures) for problem in found) == len(failures) > 300
    plan_cache, modulo, one_query = (problem.conditions() for problem in found)
    assert plan_cache == [OTHER_GRADIENT, "a number of heads of 2 or more", "a query length of 2 or more"]
    assert modulo == ["anything but is_causal", "very negative logits", "a key length of 64 modulo 128"]
    assert {"a batch of 1", "a query length of 1"} <= set(one_query)
    assert all(problem.workarounds == ["call torch.backends.cuda.enable_cudnn_sdp(False)"] for problem in found)


def test_two_faults_with_one_symptom_stay_apart():
    def gpu(case):
        return WRONG if case["batch"] == 17 or (case["in_channels"] == 33 and case["stride"] == 2) else RIGHT

    found, _ = problems(CONVOLUTION, gpu, 1500)
    assert [problem.conditions() for problem in found] == [
        ["a batch of 17"],
        ["a stride of 2", "a number of input channels of 33"],
    ]
    assert CONVOLUTION.sizes(found[1].case) == (1, 33, 1, 1, 1, 1)


@pytest.mark.parametrize(
    ("once", "reported"),
    [(Outcome("hang"), False), (Outcome("imprecise", ("output",), 2e-4, 1e-7, 1e-4), False), (WRONG, True)],
    ids=["slow", "barely-wrong", "grossly-wrong"],
)
def test_what_fails_only_once_is_reported_only_if_it_is_gross(once, reported):
    odd = CONVOLUTION.case(0, 7)
    found, _ = problems(CONVOLUTION, lambda case: RIGHT, 20, at_first=lambda case: once if case == odd else RIGHT)
    assert [(problem.case, problem.needs) for problem in found] == ([(odd, None)] if reported else [])


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_cases_cover_every_choice_and_each_is_a_short_program_for_torch_alone(family):
    cases = [family.case(0, number) for number in range(600)]
    for trait in family.traits:
        assert not hasattr(trait, "weights") or {case[trait.name] for case in cases} == set(trait.values), trait.name
    for case in cases[:100]:
        text = script(family, case, Target(), WRONG)
        imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
        assert all(ast.unparse(node).split()[1].startswith("torch") for node in imports)
        assert len(text.splitlines()) < 60


def test_a_seed_means_the_same_cases_in_every_release():
    """`diff` takes a case's number to mean one case. If this must change, say so in docs/checks.md."""
    cases = [sorted(family.case(0, number).items()) for family in FAMILIES.values() for number in range(50)]
    assert hashlib.sha256(repr(cases).encode()).hexdigest()[:12] == "7bcc2fb74352"
    assert ATTENTION.case(0, 1) != ATTENTION.case(1, 1)
    assert [sum(shares(count).values()) for count in (1, 7, 2001)] == [1, 7, 2001]
