"""LSTMs, GRUs and plain RNNs."""

from __future__ import annotations

from ..family import FLOAT32, PASSES, TF32, WITHOUT_CUDNN, Case, Choice, Family, Size, Target, Workaround, has_backward
from ..programs import call

_WIDTHS = (1, 2, 3, 8, 16, 17, 32, 50, 64, 128, 256)
_VALUES = {"ordinary": None, "large": 5, "small": 0.05}

TRAITS = (
    Choice("dtype", {FLOAT32: 4, "float16": 3, TF32: 2, "bfloat16": 1}),
    Choice("cell", {"an LSTM": 4, "a GRU": 4, "an LSTM with a projection": 1, "a tanh RNN": 1, "a ReLU RNN": 1}),
    Choice("layers", {1: 3, 2: 2, 3: 0.5}, "a number of layers of {}"),
    Choice("directions", {1: 2, 2: 1}, "a number of directions of {}"),
    Choice("bias", {"a": 4, "no": 1}, "{} bias"),
    Choice("layout", {"time-first": 3, "batch-first": 2, "packed": 2}, "a {} input"),
    Choice("state", {"no": 2, "an": 1}, "{} initial state"),
    Choice("values", dict(zip(_VALUES, (4, 1, 1))), "{} values"),
    PASSES,
    Size("batch", (1, 2, 3, 8, 16, 33, 64), "a batch"),
    Size("steps", (1, 2, 3, 5, 8, 16, 33), "a number of steps"),
    Size("inputs", _WIDTHS, "an input size"),
    Size("hidden", _WIDTHS, "a hidden size"),
)


def _is_valid(case: Case) -> bool:
    if case["cell"] == "a ReLU RNN" and has_backward(case):
        return False  # A value that rounds across zero switches a gradient on or off, in any kernel.
    if case["cell"] == "an LSTM with a projection" and case["hidden"] < 2:
        return False
    return bool(case["steps"] * case["layers"] * case["directions"] <= 66)  # torch's own kernel goes step by step.


def _body(case: Case, target: Target) -> list[str]:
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
        f"x = {call('random', *leading, case['inputs'], std=_VALUES[case['values']])}",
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


FAMILY = Family(
    "rnn",
    0.1,
    TRAITS,
    _is_valid,
    lambda case: int(case["steps"] * case["layers"] * max(case["batch"], case["inputs"] + case["hidden"])),
    _body,
    workarounds=(Workaround("run it in float32 with TF32 off", {"dtype": FLOAT32}), WITHOUT_CUDNN),
)
