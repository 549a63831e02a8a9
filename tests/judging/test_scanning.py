"""A long log gets the answer of a short one, wherever its blocks happen to end."""

import json
import re
import tracemalloc
from pathlib import Path

import pytest

from validator.causes import CAUSES, cleaning, sieve
from validator.judging.facts import Facts
from validator.judging.logs import explain

LOGS = [json.loads(line)["log"] for line in Path(__file__).with_name("error_messages.jsonl").read_text().splitlines()]
NOISE = "epoch 1 step 7 loss 0.25 \U0001f680\n"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(cleaning, "BLOCK", 10_000)


def cut_within(log, share):
    """The log amid noise, so that the first block would end at this share of its length."""
    before = cleaning.BLOCK - int(len(log) * share)
    return f"{NOISE * (before // len(NOISE))}{' ' * (before % len(NOISE))}{log}\n{NOISE * 400}"


def test_every_report_gets_the_same_findings_across_the_end_of_a_block(small_blocks):
    assert [log for log in LOGS if explain(cut_within(log, 0.6), Facts()) != explain(log, Facts())] == []


@pytest.mark.parametrize(
    "log",
    [
        '    raise AssertionError(\n        "Torch not compiled with CUDA enabled"\n    )',
        '"OOMKilled"\n: false',
        "Tip: if you see CUDA out of memory, lower the batch size",
    ],
)
def test_the_end_of_a_block_does_not_turn_a_mention_into_an_error(small_blocks, log):
    assert [explain(cut_within(log, tenths / 10), Facts()) for tenths in range(11)] == [[]] * 11


def test_facts_and_order_hold_across_many_blocks(small_blocks):
    parts = [
        "Nvidia driver version: 550.54.15",
        "PyTorch version: 2.8.0+cu128",
        "the provided PTX was compiled with an unsupported toolchain",
        "Nvidia driver version: 535.104.05",
        "CUDA out of memory.",
    ]
    assert explain(f"\n{NOISE * 900}".join([*parts, ""]), Facts()) == explain("\n".join(parts), Facts())


def test_memory_does_not_grow_with_the_log(small_blocks):
    def peak(count):
        tracemalloc.start()
        explain((NOISE * 300 for _ in range(count)), Facts())
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(60) < 1.5 * peak(6)


@pytest.mark.parametrize(
    ("pattern", "needs"),
    [
        ("out of memory", [("outofmemory",)]),
        (r"lib(?:torch|c10)_cuda\.so", [("_cuda.so",), ("lib",), ("torch", "c10")]),
        (r"errors? \d+ (?:code)? [:(]x{2} (?!fine)", [("error",)]),
        ("abc (?:de|f*) g", [("abc",), ("g",)]),
        ("ab|cd", [("ab", "cd")]),
    ],
)
def test_what_a_pattern_needs(pattern, needs):
    assert sieve.needs(pattern) == needs


def test_the_sieve_keeps_every_pattern_that_matches():
    patterns = {pattern for cause in CAUSES.values() for sign in cause.signs for pattern in sign.patterns}
    compiled, sifter = {pattern: re.compile(pattern, re.VERBOSE) for pattern in patterns}, sieve.Sieve(patterns)
    for text in map(cleaning.squeeze, LOGS):
        matching = [pattern for pattern in patterns if compiled[pattern].search(text)]
        assert sifter.possible(matching, text) == matching
