"""The families of cases: convolution, attention, normalisation and recurrent networks."""

from __future__ import annotations

import math

from .family import (
    FLOAT32,
    PASSES,
    TF32,
    WITHOUT_CUDNN,
    Case,
    Choice,
    Family,
    Size,
    Target,
    Workaround,
    call,
    has_backward,
    returning,
)

MOST_ELEMENTS = 1 << 20
MOST_PRODUCTS = 1 << 30
_CHANNELS = (1, 2, 3, 4, 7, 8, 12, 16, 16, 24, 32, 32, 33, 48, 64, 64, 96, 128, 128, 256)
_CONVOLUTION_EXTENTS = (1, 2, 3, 5, 7, 8, 9, 12, 14, 16, 17, 24, 28, 31, 32, 40, 56, 64, 65, 112)
_CONVOLUTION_VALUES = {
    "ordinary": "",
    "large": ", std=30",
    "small": ", std=0.01",
    "off-centre": ", mean=3",
}

_CONVOLUTION_TRAITS = (
    Choice("dtype", {FLOAT32: 4, "float16": 2.5, "bfloat16": 2, TF32: 1.5}),
    Choice("dimensions", {2: 7, 1: 1.5, 3: 1.5}, "a {}D input"),
    Choice("direction", {"plain": 3, "transposed": 1}, "a {} convolution"),
    Choice("kernel", {1: 2, 3: 5, 2: 0.7, 4: 0.7, 5: 3, 7: 1.5, 11: 0.4}, "a kernel size of {}"),
    Choice(
        "kernel_shape",
        {"square": 6, "row": 1, "column": 1},
        "a {} kernel",
        lambda case: case["dimensions"] > 1 and case["kernel"] > 1,
    ),
    Choice("stride", {1: 7, 2: 2.5, 3: 0.5}, "a stride of {}"),
    Choice("dilation", {1: 5, 2: 1.3, 3: 0.5}, "a dilation of {}", lambda case: case["kernel"] > 1),
    Choice("padding", {"no": 2, "half": 3}, "{} padding", lambda case: case["kernel"] > 1),
    Choice("groups", {"no": 7, 2: 1.5, 4: 1.5, "depthwise": 2}, "{} groups"),
    Choice("bias", {"no": 3, "a": 1}, "{} bias"),
    Choice("layout", {"contiguous": 5, "channels-last": 3, "sliced": 1}, "a {} input"),
    Choice("algorithm", {"heuristic": 8, "deterministic": 1.2, "autotuned": 0.5}, "the {} choice of algorithm"),
    Choice("values", dict(zip(_CONVOLUTION_VALUES, (6, 1, 1, 1))), "{} values"),
    PASSES,
    Size("batch", (1, 2, 3, 4, 8, 8, 16, 17, 32), "a batch"),
    Size("in_channels", _CHANNELS, "a number of input channels"),
    Size("out_channels", _CHANNELS, "a number of output channels", lambda case: case["groups"] != "depthwise"),
    Size("depth", _CONVOLUTION_EXTENTS[:11], "a depth", lambda case: case["dimensions"] == 3),
    Size("height", _CONVOLUTION_EXTENTS, "a height", lambda case: case["dimensions"] > 1),
    Size("width", (*_CONVOLUTION_EXTENTS, 255, 1000), "a width"),
)


class _ConvolutionShapes:
    def __init__(self, case: Case) -> None:
        dims, size, depthwise = case["dimensions"], case["kernel"], case["groups"] == "depthwise"
        self.transposed = case["direction"] == "transposed"
        ones = [1] * (dims - 1)
        self.kernel = {"square": [size] * dims, "row": [*ones, size], "column": [size, *ones]}[case["kernel_shape"]]
        self.padding = [case["dilation"] * (k // 2) if case["padding"] == "half" else 0 for k in self.kernel]
        self.groups = case["in_channels"] if depthwise else 1 if case["groups"] == "no" else case["groups"]
        self.inputs, self.outputs = case["in_channels"], case["in_channels" if depthwise else "out_channels"]
        self.x = [case["batch"], self.inputs, *[case["depth"], case["height"], case["width"]][-dims:]]
        first, second = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        self.w = [first, second // self.groups, *self.kernel]
        self.out = [case["batch"], self.outputs]
        for extent, k, padding in zip(self.x[2:], self.kernel, self.padding):
            reach, stride = case["dilation"] * (k - 1) + 1 - 2 * padding, case["stride"]
            self.out.append((extent - 1) * stride + reach if self.transposed else (extent - reach) // stride + 1)
        self.positions = case["batch"] * math.prod((self.x if self.transposed else self.out)[2:])


def _convolution_is_valid(case: Case) -> bool:
    shapes = _ConvolutionShapes(case)
    if shapes.inputs % shapes.groups or shapes.outputs % shapes.groups or min(shapes.out) < 1:
        return False
    largest = max(math.prod(shape) for shape in (shapes.x, shapes.w, shapes.out))
    # torch's own kernel launches once for each group of each sample, and unfolds its input.
    launches = case["batch"] * shapes.groups
    unfolded = shapes.positions // case["batch"] * max(shapes.inputs, shapes.outputs) * math.prod(shapes.kernel)
    products = shapes.positions * math.prod(shapes.w)
    return largest <= MOST_ELEMENTS and products <= MOST_PRODUCTS and launches <= 256 and unfolded <= 16 * MOST_ELEMENTS


def _usual_convolution(case: Case) -> Case:
    """Returns the case with a dense, square kernel on a square image."""
    side = min(max(case["height"], case["width"]), _CONVOLUTION_EXTENTS[-1])
    plain = {"direction": "plain", "kernel_shape": "square", "dilation": 1, "groups": "no"}
    return {**case, **plain, "height": side, "width": side}


def _convolution_terms(case: Case) -> int:
    shapes = _ConvolutionShapes(case)
    return int(max(shapes.positions, math.prod(shapes.kernel) * max(shapes.inputs, shapes.outputs) // shapes.groups))


def _laid_out(case: Case, tensor: str) -> str:
    if case["layout"] == "channels-last":
        return f"{tensor}.movedim(1, -1).contiguous().movedim(-1, 1)"
    return tensor


def _convolution_body(case: Case, target: Target) -> list[str]:
    shapes, lines = _ConvolutionShapes(case), []
    if case["algorithm"] != "heuristic":
        lines.append(
            f"torch.backends.cudnn.{'benchmark' if case['algorithm'] == 'autotuned' else 'deterministic'} = True"
        )
    sliced = case["layout"] == "sliced"
    sizes = ", ".join(map(str, [*shapes.x[:-1], shapes.x[-1] + sliced]))
    x = _laid_out(case, f"random({sizes}{_CONVOLUTION_VALUES[case['values']]})")
    lines.append(f"x = {x}[..., 1:]" if sliced else f"x = {x}")
    lines.append("w = " + _laid_out(case, call("random", *shapes.w, std=f"{math.prod(shapes.w[1:]) ** -0.5:.2g}")))
    leaves = ["x", "w", "b"] if case["bias"] == "a" else ["x", "w"]
    if "b" in leaves:
        lines.append(f"b = random({shapes.outputs})")
    options = {name: case[name] if case[name] > 1 else None for name in ("stride", "dilation")}
    options.update(padding=tuple(shapes.padding) if any(shapes.padding) else None)
    options.update(groups=shapes.groups if shapes.groups > 1 else None)
    function = f"F.{'conv_transpose' if shapes.transposed else 'conv'}{case['dimensions']}d"
    lines.append(f"out = {call(function, *leaves, **options)}")
    return lines + returning(case, leaves)


def _convolution_backend(case: Case) -> str:
    shapes, dims = _ConvolutionShapes(case), case["dimensions"]
    options = f"dtype=dtype, device=device, requires_grad={has_backward(case)}"
    x, w = (_laid_out(case, f"torch.empty({shape}, {options})") for shape in (shapes.x, shapes.w))
    geometry = [case["stride"]] * dims, shapes.padding, [case["dilation"]] * dims, shapes.transposed, [0] * dims
    return call("torch._C._select_conv_backend", x, w, None, *geometry, shapes.groups) + ".name"


CONVOLUTION = Family(
    "convolution",
    0.55,
    _CONVOLUTION_TRAITS,
    _convolution_is_valid,
    _convolution_terms,
    _convolution_body,
    workarounds=(
        Workaround("keep the input and the weight in channels-last layout", {"layout": "channels-last"}),
        Workaround("make the input and the weight contiguous", {"layout": "contiguous"}),
        Workaround("set torch.backends.cudnn.deterministic = True", {"algorithm": "deterministic"}),
        Workaround("leave cudnn.benchmark and cudnn.deterministic off", {"algorithm": "heuristic"}),
        WITHOUT_CUDNN,
    ),
    history=("algorithm",),
    imports=("import torch.nn.functional as F",),
    backend=_convolution_backend,
    usual=_usual_convolution,
)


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

_ATTENTION_TRAITS = (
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


def _attention_is_valid(case: Case) -> bool:
    rows = case["batch"] * case["heads"]
    if case["key_heads"] == "half as many key heads" and case["heads"] % 2:
        return False
    longest = max(case["queries"], case["keys"])
    return bool(rows * case["queries"] * case["keys"] <= MOST_SCORES and rows * longest * case["width"] <= 1 << 20)


def _attention_inputs(case: Case, key_heads: int, layout: str) -> list[str]:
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


def _attention_body(case: Case, target: Target) -> list[str]:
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
        return [
            *_attention_inputs(case, key_heads, case["layout"]),
            *mask,
            f"return {choice} == int(SDPBackend.CUDNN_ATTENTION)",
        ]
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
    lines = [
        *attend,
        *_attention_inputs(case, key_heads, other_layout if earlier == _OTHER_INPUTS else case["layout"]),
        *mask,
    ]
    if earlier != "no earlier call":
        lines.append("out = attend(q, k, v)")
        if has_backward(case):
            lines.append(f"torch.autograd.grad(out, [q, k, v], {upstream(transposed != (earlier == OTHER_GRADIENT))})")
        lines += ["", "# The second call is the one that is checked."]
        lines += _attention_inputs(case, key_heads, case["layout"]) if earlier == _OTHER_INPUTS else []
    return [*lines, "out = attend(q, k, v)", *returning(case, "qkv", upstream(transposed))]


ATTENTION = Family(
    "attention",
    0.25,
    _ATTENTION_TRAITS,
    _attention_is_valid,
    lambda case: int(max(case["queries"] * case["heads"], case["keys"], case["width"])),
    _attention_body,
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


_NORMALISATION_EXTENTS = (1, 2, 3, 7, 8, 14, 16, 17, 28, 32, 56, 65)
_NORMALISATION_VALUES = {"ordinary": "", "large": ", std=100", "small": ", std=0.01", "off-centre": ", mean=5"}

_NORMALISATION_TRAITS = (
    Choice("dtype", {FLOAT32: 5, "float16": 4, "bfloat16": 0.5}),
    Choice("kind", {"batch norm in training": 6, "batch norm in evaluation": 2, "instance norm": 2}),
    Choice("dimensions", {2: 6, 1: 2, 3: 2}, "a {}D input"),
    Choice("layout", {"contiguous": 1, "channels-last": 1}, "a {} input"),
    Choice("values", dict(zip(_NORMALISATION_VALUES, (4, 1, 1, 2))), "{} values"),
    PASSES,
    Size("batch", (1, 2, 3, 8, 16, 33, 64, 256), "a batch"),
    Size("channels", (1, 2, 3, 4, 8, 13, 16, 32, 64, 96, 256, 1000), "a number of channels"),
    Size("depth", _NORMALISATION_EXTENTS[:7], "a depth", lambda case: case["dimensions"] == 3),
    Size("height", _NORMALISATION_EXTENTS, "a height", lambda case: case["dimensions"] > 1),
    Size("width", (*_NORMALISATION_EXTENTS, 224, 1000), "a width"),
)


def _normalisation_shape(case: Case) -> list[int]:
    return [case["batch"], case["channels"], *[case["depth"], case["height"], case["width"]][-case["dimensions"] :]]


def _normalisation_terms(case: Case) -> int:
    return math.prod(_normalisation_shape(case)) // int(case["channels"])


def _normalisation_is_valid(case: Case) -> bool:
    """Tells whether the case averages over enough values, and is small enough to be quick.

    Very few values can lie so close together that their variance is mostly rounding.
    """
    averaged = _normalisation_terms(case) // (case["batch"] if case["kind"] == "instance norm" else 1)
    return averaged >= 8 and math.prod(_normalisation_shape(case)) <= 1 << 20


def _normalisation_body(case: Case, target: Target) -> list[str]:
    x = f"random({', '.join(map(str, _normalisation_shape(case)))}{_NORMALISATION_VALUES[case['values']]})"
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


NORMALISATION = Family(
    "normalisation",
    0.1,
    _NORMALISATION_TRAITS,
    _normalisation_is_valid,
    _normalisation_terms,
    _normalisation_body,
    workarounds=(
        Workaround("make the input contiguous", {"layout": "contiguous"}),
        Workaround("keep the input in channels-last layout", {"layout": "channels-last"}),
        WITHOUT_CUDNN,
    ),
    imports=("import torch.nn.functional as F",),
)


_WIDTHS = (1, 2, 3, 8, 16, 17, 32, 50, 64, 128, 256)
_RECURRENT_VALUES = {"ordinary": None, "large": 5, "small": 0.05}

_RECURRENT_TRAITS = (
    Choice("dtype", {FLOAT32: 4, "float16": 3, TF32: 2, "bfloat16": 1}),
    Choice("cell", {"an LSTM": 4, "a GRU": 4, "an LSTM with a projection": 1, "a tanh RNN": 1, "a ReLU RNN": 1}),
    Choice("layers", {1: 3, 2: 2, 3: 0.5}, "a number of layers of {}"),
    Choice("directions", {1: 2, 2: 1}, "a number of directions of {}"),
    Choice("bias", {"a": 4, "no": 1}, "{} bias"),
    Choice("layout", {"time-first": 3, "batch-first": 2, "packed": 2}, "a {} input"),
    Choice("state", {"no": 2, "an": 1}, "{} initial state"),
    Choice("values", dict(zip(_RECURRENT_VALUES, (4, 1, 1))), "{} values"),
    PASSES,
    Size("batch", (1, 2, 3, 8, 16, 33, 64), "a batch"),
    Size("steps", (1, 2, 3, 5, 8, 16, 33), "a number of steps"),
    Size("inputs", _WIDTHS, "an input size"),
    Size("hidden", _WIDTHS, "a hidden size"),
)


def _recurrent_is_valid(case: Case) -> bool:
    if case["cell"] == "a ReLU RNN" and has_backward(case):
        return False  # A value that rounds across zero switches a gradient on or off, in any kernel.
    if case["cell"] == "an LSTM with a projection" and case["hidden"] < 2:
        return False
    return bool(case["steps"] * case["layers"] * case["directions"] <= 66)  # torch's own kernel goes step by step.


def _recurrent_body(case: Case, target: Target) -> list[str]:
    kind = next(name for name in ("LSTM", "GRU", "RNN") if name in case["cell"])
    projection = case["hidden"] // 2 if "projection" in case["cell"] else None
    module = call(
        f"torch.nn.{kind}",
        case["inputs"],
        case["hidden"],
        num_layers=case["layers"] if case["layers"] > 1 else None,
        nonlinearity='"relu"' if "ReLU" in case["cell"] else None,
        bias=False if case["bias"] == "no" else None,
        batch_first=True if case["layout"] == "batch-first" else None,
        bidirectional=True if case["directions"] == 2 else None,
        proj_size=projection,
    )
    leading = (case["batch"], case["steps"]) if case["layout"] == "batch-first" else (case["steps"], case["batch"])
    rounded = "" if case["dtype"] in (FLOAT32, TF32) else f".to(torch.{case['dtype']})"
    lines = [
        f"x = {call('random', *leading, case['inputs'], std=_RECURRENT_VALUES[case['values']])}",
        f"rnn = {module}{rounded}.to(x.device, dtype).requires_grad_({'' if has_backward(case) else False})",
    ]
    arguments = ["x"]
    if case["layout"] == "packed":
        lines.append(f"lengths = torch.randint({case['steps']}, ({case['batch']},)) + 1")
        arguments = ["torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)"]
    if case["state"] == "an":
        rows = case["layers"] * case["directions"]
        hidden, cell = (call("random", rows, case["batch"], n) for n in (projection or case["hidden"], case["hidden"]))
        lines.append(f"state = {hidden}, {cell}" if kind == "LSTM" else f"state = {hidden}")
        arguments.append("state")
    lines.append(f"out, last = {call('rnn', *arguments)}")
    lines += ["out = out.data"] if case["layout"] == "packed" else []
    results = f'"output": out, "last state": {"last[0]" if kind == "LSTM" else "last"}'
    if has_backward(case):
        lines.append("x_grad, *grads = torch.autograd.grad(out, [x, *rnn.parameters()], random(*out.shape))")
        results += ', "x.grad": x_grad, "weights.grad": torch.cat([grad.flatten() for grad in grads])'
    return [*lines, f"return {{{results}}}"]


RECURRENT = Family(
    "rnn",
    0.1,
    _RECURRENT_TRAITS,
    _recurrent_is_valid,
    lambda case: int(case["steps"] * case["layers"] * max(case["batch"], case["inputs"] + case["hidden"])),
    _recurrent_body,
    workarounds=(Workaround("run it in float32 with TF32 off", {"dtype": FLOAT32}), WITHOUT_CUDNN),
)


FAMILIES = {family.name: family for family in (CONVOLUTION, ATTENTION, NORMALISATION, RECURRENT)}


def shares(cases: int) -> dict[str, int]:
    """Returns how many of a sweep's cases each family gets. The first takes what rounding leaves over."""
    first, *others = FAMILIES.values()
    counts = {family.name: int(cases * family.share) for family in others}
    return {first.name: cases - sum(counts.values()), **counts}
