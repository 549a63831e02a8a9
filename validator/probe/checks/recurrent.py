"""cuDNN's recurrent networks."""

from __future__ import annotations

import warnings
from typing import Any

from .. import needs
from ..context import Context
from ..registry import check
from .compare import DEVICE, compare, random, require_cudnn

STEPS, BATCH, WIDTH = 12, 4, 32
LENGTHS = (12, 9, 5, 1)


def _recur(ctx: Context, kind: str, precision: str, packed: bool) -> None:
    torch, rows = ctx.torch, {"gru": 3, "lstm": 4}[kind] * WIDTH

    def run(x: Any, *weights: Any) -> Any:
        state = x.new_zeros(1, BATCH, WIDTH)
        hidden = (state, state) if kind == "lstm" else state
        options = (list(weights), True, 1, 0.0, True, False)  # biases, one layer, no dropout, training, one way
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
            if packed:
                sequences = torch.nn.utils.rnn.pack_padded_sequence(x, list(LENGTHS))
                output = getattr(torch, kind)(sequences.data, sequences.batch_sizes, hidden, *options)[0]
            else:
                output = getattr(torch, kind)(x, hidden, *options, False)[0]
        if x.device.type == DEVICE:
            require_cudnn(output, "CudnnRnn")
        return output

    shapes = {"weight_ih": (rows, WIDTH), "weight_hh": (rows, WIDTH), "bias_ih": (rows,), "bias_hh": (rows,)}
    weights = {name: random(ctx, *shape) * 0.1 for name, shape in shapes.items()}
    inputs = {"the input": random(ctx, STEPS, BATCH, WIDTH), **weights}
    compare(ctx, run, inputs, terms=STEPS * (rows + WIDTH), precision=precision)


def _register(
    name: str,
    precision: str = "float32",
    suite: str = "standard",
    feature: str | None = None,
    need: needs.Need | None = None,
) -> None:
    @check(name, suite=suite, feature=feature, needs=need, uses="cudnn", cause="cudnn-wrong-results")
    def body(ctx: Context) -> None:
        _recur(ctx, name.split("-")[0], precision, packed=name.endswith("packed"))


_register("gru", suite="quick")
_register("lstm", suite="quick")
_register("gru-tf32", "tf32", feature="tf32", need=needs.ampere)
_register("lstm-fp16", "float16", feature="fp16")
_register("gru-packed")
_register("lstm-packed")
