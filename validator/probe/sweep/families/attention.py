"""Scaled dot-product attention."""

from __future__ import annotations

from ..family import PASSES, Case, Choice, Family, Size, Target, Workaround, has_backward
from ..programs import call, returning

MOST_SCORES = 1 << 22
FAR_LOGIT = 120
"""Beyond 88, exp() overflows float32 unless the kernel has subtracted the row's largest logit."""
_LENGTHS = (2, 3, 7, 16, 31, 32, 63, 64, 65, 77, 100, 127, 128, 129, 192, 197, 256, 320, 333, 384, 448, 512, 577, 1024)
_SWAPPED = ".transpose(1, 2).contiguous().transpose(1, 2)"
_MASKS = {
    "a boolean mask": "(torch.rand({queries}, {keys}) < 0.7).index_fill(1, torch.tensor(0), True).to(q.device)",
    "a padding mask": "(torch.arange({keys}) <= torch.randint({keys}, ({batch}, 1, 1, 1))).to(q.device)",
    "an additive mask": "random(1, {heads}, {queries}, {keys}).detach()",
}
OTHER_GRADIENT = "an earlier call with another layout of the output's gradient"
_OTHER_INPUTS = "an earlier call with another layout of the inputs"

TRAITS = (
    Choice("dtype", {"bfloat16": 1, "float16": 1}),
    Choice("mask", {"no mask": 4, "is_causal": 2.5, **dict.fromkeys(_MASKS, 1)}),
    Choice(
        "key_heads",
        {"as many key heads as query heads": 6, "half as many key heads": 1.5, "one key head": 1.5},
        applies=lambda case: case["heads"] > 1,
    ),
    Choice("layout", {"contiguous": 5, "transposed": 3, "sliced": 1}, "{} inputs"),
    Choice("gradient", {"contiguous": 1, "transposed": 1}, "a {} gradient of the output", has_backward),
    Choice("earlier", {"no earlier call": 15, "an earlier call alike": 1, OTHER_GRADIENT: 2.5, _OTHER_INPUTS: 1}),
    Choice(
        "values",
        {
            "ordinary logits": 5,
            "small logits": 1,
            "large logits": 1,
            "very negative logits": 2,
            "very positive logits": 1,
        },
    ),
    PASSES,
    Size("batch", (1, 1, 2, 3, 4), "a batch"),
    Size("heads", (1, 2, 3, 4, 8, 12, 28), "a number of heads"),
    Size("queries", (1, 1, 1, 1, *_LENGTHS), "a query length"),
    Size("keys", (*_LENGTHS, 2048, 4097), "a key length"),
    Size("width", (8, 16, 32, 40, 64, 64, 64, 80, 96, 128, 128, 128, 256), "a head size"),
)


def _is_valid(case: Case) -> bool:
    rows = case["batch"] * case["heads"]
    if case["key_heads"] == "half as many key heads" and case["heads"] % 2:
        return False
    longest = max(case["queries"], case["keys"])
    return bool(rows * case["queries"] * case["keys"] <= MOST_SCORES and rows * longest * case["width"] <= 1 << 20)


def _inputs(case: Case, key_heads: int, layout: str) -> list[str]:
    offset = round((FAR_LOGIT / case["width"] ** 0.5) ** 0.5, 2)
    std, q_mean, k_mean = {
        "ordinary logits": (None, None, None),
        "small logits": (0.1, None, None),
        "large logits": (3, None, None),
        "very negative logits": (0.2, -offset, offset),
        "very positive logits": (0.2, offset, offset),
    }[case["values"]]
    width = case["width"] * (2 if layout == "sliced" else 1)
    suffix = {"contiguous": "", "transposed": _SWAPPED, "sliced": f"[..., :{case['width']}]"}[layout]
    q_shape, k_shape = (
        (case["batch"], h, case[n], width) for h, n in ((case["heads"], "queries"), (key_heads, "keys"))
    )
    return [
        f"q = {call('random', *q_shape, std=std, mean=q_mean)}{suffix}",
        f"k = {call('random', *k_shape, std=std, mean=k_mean)}{suffix}",
        f"v = {call('random', *k_shape)}{suffix}",
    ]


def _body(case: Case, target: Target) -> list[str]:
    heads: int = case["heads"]
    key_heads = {"half as many key heads": heads // 2, "one key head": 1}.get(case["key_heads"], heads)
    grouped, path = key_heads != case["heads"], case.get("path")
    options = {
        "attn_mask": "mask" if case["mask"] in _MASKS else None,
        "is_causal": True if case["mask"] == "is_causal" else None,
        "enable_gqa": True if grouped else None,
    }
    mask = [f"mask = {_MASKS[case['mask']].format(**case)}"] if case["mask"] in _MASKS else []
    if path == "ask torch":
        choice = call("torch._fused_sdp_choice", "q, k, v", **options)
        return [*_inputs(case, key_heads, case["layout"]), *mask, f"return {choice} == int(SDPBackend.CUDNN_ATTENTION)"]
    own = "SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH"
    tested = f"SDPBackend.FLASH_ATTENTION, {own}" if path == "other attention" else f"SDPBackend.{target.attention}"
    attend = ["def attend(q, k, v):"]
    if grouped:  # torch's fused kernel, which rounds as any fused kernel must, takes no grouped heads.
        repeats = case["heads"] // key_heads
        attend += ["    if not cudnn:", f"        k, v = (t.repeat_interleave({repeats}, 1) for t in (k, v))"]
    attend += [
        f"    with sdpa_kernel([{tested}] if cudnn else [{own}]):",
        f"        return {call('F.scaled_dot_product_attention', 'q, k, v', **options)}",
        "",
    ]

    def upstream(transposed: bool) -> str:
        return "random(*out.shape)" + (_SWAPPED if transposed and path != "contiguous gradient" else "")

    transposed, earlier = case["gradient"] == "transposed", case["earlier"]
    other_layout = "transposed" if case["layout"] == "contiguous" else "contiguous"
    lines = [*attend, *_inputs(case, key_heads, other_layout if earlier == _OTHER_INPUTS else case["layout"]), *mask]
    if earlier != "no earlier call":
        lines.append("out = attend(q, k, v)")
        if has_backward(case):
            lines.append(f"torch.autograd.grad(out, [q, k, v], {upstream(transposed != (earlier == OTHER_GRADIENT))})")
        lines += ["", "# The second call is the one that is checked."]
        lines += _inputs(case, key_heads, case["layout"]) if earlier == _OTHER_INPUTS else []
    return [*lines, "out = attend(q, k, v)", *returning(case, "qkv", upstream(transposed))]


FAMILY = Family(
    "attention",
    0.25,
    TRAITS,
    _is_valid,
    lambda case: int(max(case["queries"] * case["heads"], case["keys"], case["width"])),
    _body,
    workarounds=(
        Workaround("call torch.backends.cuda.enable_cudnn_sdp(False)", {"path": "other attention"}),
        Workaround(
            "make the output's gradient contiguous, with out.register_hook(torch.Tensor.contiguous)",
            {"path": "contiguous gradient"},
        ),
        Workaround("make q, k and v contiguous", {"layout": "contiguous"}),
    ),
    history=("gradient", "earlier", "layout", "path"),
    imports=("import torch.nn.functional as F", "from torch.nn.attention import SDPBackend, sdpa_kernel"),
    forces_cudnn=True,
)
