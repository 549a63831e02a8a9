"""Convolution in one to three dimensions."""

from __future__ import annotations

import math

from ..family import FLOAT32, PASSES, TF32, WITHOUT_CUDNN, Case, Choice, Family, Size, Target, Workaround, has_backward
from ..programs import call, returning

MOST_ELEMENTS = 1 << 20
MOST_PRODUCTS = 1 << 30
_CHANNELS = (1, 2, 3, 4, 7, 8, 12, 16, 16, 24, 32, 32, 33, 48, 64, 64, 96, 128, 128, 256)
_EXTENTS = (1, 2, 3, 5, 7, 8, 9, 12, 14, 16, 17, 24, 28, 31, 32, 40, 56, 64, 65, 112)
_VALUES = {
    "ordinary": "",
    "large": ", std=30",
    "small": ", std=0.01",
    "off-centre": ", mean=3",
}

TRAITS = (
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
    Choice("values", dict(zip(_VALUES, (6, 1, 1, 1))), "{} values"),
    PASSES,
    Size("batch", (1, 2, 3, 4, 8, 8, 16, 17, 32), "a batch"),
    Size("in_channels", _CHANNELS, "a number of input channels"),
    Size("out_channels", _CHANNELS, "a number of output channels", lambda case: case["groups"] != "depthwise"),
    Size("depth", _EXTENTS[:11], "a depth", lambda case: case["dimensions"] == 3),
    Size("height", _EXTENTS, "a height", lambda case: case["dimensions"] > 1),
    Size("width", (*_EXTENTS, 255, 1000), "a width"),
)


class _Shapes:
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


def _is_valid(case: Case) -> bool:
    shapes = _Shapes(case)
    if shapes.inputs % shapes.groups or shapes.outputs % shapes.groups or min(shapes.out) < 1:
        return False
    largest = max(math.prod(shape) for shape in (shapes.x, shapes.w, shapes.out))
    # torch's own kernel launches once for each group of each sample, and unfolds its input.
    launches = case["batch"] * shapes.groups
    unfolded = shapes.positions // case["batch"] * max(shapes.inputs, shapes.outputs) * math.prod(shapes.kernel)
    products = shapes.positions * math.prod(shapes.w)
    return largest <= MOST_ELEMENTS and products <= MOST_PRODUCTS and launches <= 256 and unfolded <= 16 * MOST_ELEMENTS


def _usual(case: Case) -> Case:
    """Returns the case with a dense, square kernel on a square image."""
    side = min(max(case["height"], case["width"]), _EXTENTS[-1])
    plain = {"direction": "plain", "kernel_shape": "square", "dilation": 1, "groups": "no"}
    return {**case, **plain, "height": side, "width": side}


def _terms(case: Case) -> int:
    shapes = _Shapes(case)
    return int(max(shapes.positions, math.prod(shapes.kernel) * max(shapes.inputs, shapes.outputs) // shapes.groups))


def _laid_out(case: Case, tensor: str) -> str:
    if case["layout"] == "channels-last":
        return f"{tensor}.movedim(1, -1).contiguous().movedim(-1, 1)"
    return tensor


def _body(case: Case, target: Target) -> list[str]:
    shapes, lines = _Shapes(case), []
    if case["algorithm"] != "heuristic":
        lines.append(
            f"torch.backends.cudnn.{'benchmark' if case['algorithm'] == 'autotuned' else 'deterministic'} = True"
        )
    sliced = case["layout"] == "sliced"
    sizes = ", ".join(map(str, [*shapes.x[:-1], shapes.x[-1] + sliced]))
    x = _laid_out(case, f"random({sizes}{_VALUES[case['values']]})")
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


def _backend(case: Case) -> str:
    shapes, dims = _Shapes(case), case["dimensions"]
    options = f"dtype=dtype, device=device, requires_grad={has_backward(case)}"
    x, w = (_laid_out(case, f"torch.empty({shape}, {options})") for shape in (shapes.x, shapes.w))
    geometry = [case["stride"]] * dims, shapes.padding, [case["dilation"]] * dims, shapes.transposed, [0] * dims
    return call("torch._C._select_conv_backend", x, w, None, *geometry, shapes.groups) + ".name"


FAMILY = Family(
    "convolution",
    0.55,
    TRAITS,
    _is_valid,
    _terms,
    _body,
    workarounds=(
        Workaround("keep the input and the weight in channels-last layout", {"layout": "channels-last"}),
        Workaround("make the input and the weight contiguous", {"layout": "contiguous"}),
        Workaround("set torch.backends.cudnn.deterministic = True", {"algorithm": "deterministic"}),
        Workaround("leave cudnn.benchmark and cudnn.deterministic off", {"algorithm": "heuristic"}),
        WITHOUT_CUDNN,
    ),
    history=("algorithm",),
    imports=("import torch.nn.functional as F",),
    backend=_backend,
    usual=_usual,
)
