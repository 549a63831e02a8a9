"""Reads from the autograd graph which of torch's backends did the work."""

from __future__ import annotations

from typing import Any


def attention_backend(output: Any) -> str:
    """Returns the name of the attention kernel that gave this output, which must need a gradient."""
    node = type(output.grad_fn).__name__
    return next((name.lower() for name in ("Cudnn", "Flash", "Efficient") if name in node), "math")


def avoided_cudnn(output: Any) -> bool:
    """Tells whether the output was computed without cuDNN.

    It is False for an output that needs no gradient, since that has no graph to tell by.
    """
    nodes, seen = [output.grad_fn], set()
    for node in nodes:
        if node is not None and node not in seen:
            if "Cudnn" in type(node).__name__:
                return False
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
    return bool(seen)
