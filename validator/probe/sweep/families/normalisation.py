"""Batch and instance normalisation, which are the kinds that torch sends to cuDNN."""

from __future__ import annotations

import math

from ..family import FLOAT32, PASSES, WITHOUT_CUDNN, Case, Choice, Family, Size, Target, Workaround
from ..programs import call, returning

_EXTENTS = (1, 2, 3, 7, 8, 14, 16, 17, 28, 32, 56, 65)
_VALUES = {"ordinary": "", "large": ", std=100", "small": ", std=0.01", "off-centre": ", mean=5"}

TRAITS = (
    Choice("dtype", {FLOAT32: 5, "float16": 4, "bfloat16": 0.5}),
    Choice("kind", {"batch norm in training": 6, "batch norm in evaluation": 2, "instance norm": 2}),
    Choice("dimensions", {2: 6, 1: 2, 3: 2}, "a {}D input"),
    Choice("layout", {"contiguous": 1, "channels-last": 1}, "a {} input"),
    Choice("values", dict(zip(_VALUES, (4, 1, 1, 2))), "{} values"),
    PASSES,
    Size("batch", (1, 2, 3, 8, 16, 33, 64, 256), "a batch"),
    Size("channels", (1, 2, 3, 4, 8, 13, 16, 32, 64, 96, 256, 1000), "a number of channels"),
    Size("depth", _EXTENTS[:7], "a depth", lambda case: case["dimensions"] == 3),
    Size("height", _EXTENTS, "a height", lambda case: case["dimensions"] > 1),
    Size("width", (*_EXTENTS, 224, 1000), "a width"),
)


def _shape(case: Case) -> list[int]:
    return [case["batch"], case["channels"], *[case["depth"], case["height"], case["width"]][-case["dimensions"] :]]


def _terms(case: Case) -> int:
    return math.prod(_shape(case)) // int(case["channels"])


def _is_valid(case: Case) -> bool:
    """Tells whether the case averages over enough values, and is small enough to be quick.

    Very few values can lie so close together that their variance is mostly rounding.
    """
    averaged = _terms(case) // (case["batch"] if case["kind"] == "instance norm" else 1)
    return averaged >= 8 and math.prod(_shape(case)) <= 1 << 20


def _body(case: Case, target: Target) -> list[str]:
    x = f"random({', '.join(map(str, _shape(case)))}{_VALUES[case['values']]})"
    if case["layout"] == "channels-last":
        x += ".movedim(1, -1).contiguous().movedim(-1, 1)"
    lines = [
        f"x = {x}",
        "wide = torch.promote_types(dtype, torch.float32)  # As under autocast, only the input is in half precision.",
        f"w, b = (random({case['channels']}).to(wide) for _ in range(2))",
    ]
    if case["kind"] == "instance norm":
        return [*lines, "out = F.instance_norm(x, weight=w, bias=b)", *returning(case, "xwb")]
    training = case["kind"] == "batch norm in training"
    lines.append(f"mean, variance = (random({case['channels']}).detach().to(wide).abs() + 0.5 for _ in range(2))")
    lines.append(f"out = {call('F.batch_norm', 'x, mean, variance, w, b', training=training)}")
    *before, last = returning(case, "xwb")
    statistics = ', "running mean": mean, "running variance": variance}' if training else "}"
    return [*lines, *before, last[:-1] + statistics]


FAMILY = Family(
    "normalisation",
    0.1,
    TRAITS,
    _is_valid,
    _terms,
    _body,
    workarounds=(
        Workaround("make the input contiguous", {"layout": "contiguous"}),
        Workaround("keep the input in channels-last layout", {"layout": "channels-last"}),
        WITHOUT_CUDNN,
    ),
    imports=("import torch.nn.functional as F",),
)
