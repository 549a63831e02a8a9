"""Writes a case as Python that needs only torch.

The sweep runs this very text, so the script of a finding cannot differ from what was found. A family's lines stand
in `run(dtype, cudnn)`, and get their tensors from `random`, which gives the same rounded values in every dtype.
"""

from __future__ import annotations

from typing import Sequence

from .family import TF32, Case, Family, Target, has_backward, precision
from .outcome import Outcome


def dtype_of(case: Case) -> str:
    return "float32" if precision(case) == "tf32" else precision(case)


def call(function: str, *arguments: object, **options: object) -> str:
    """Returns the source text of a call. An option that is None is left out."""
    named = [f"{name}={value}" for name, value in options.items() if value is not None]
    return f"{function}({', '.join([*map(str, arguments), *named])})"


def returning(case: Case, leaves: Sequence[str], upstream: str = "random(*out.shape)") -> list[str]:
    """Returns the last lines of a body whose output is `out`."""
    if not has_backward(case):
        return ['return {"output": out}']
    gradients = ", ".join(f'"{leaf}.grad": grads[{index}]' for index, leaf in enumerate(leaves))
    return [
        f"grads = torch.autograd.grad(out, [{', '.join(leaves)}], {upstream})",
        f'return {{"output": out, {gradients}}}',
    ]


def definition(family: Family, case: Case, target: Target) -> str:
    lines = [
        "torch.manual_seed(seed)",
        "torch.backends.cudnn.enabled = cudnn",
        f"torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = {case['dtype'] == TF32}",
        "",
        "def random(*shape, std=1.0, mean=0.0):",
        f"    rounded = (torch.randn(shape) * std + mean).to(torch.{dtype_of(case)})",
        f'    return rounded.to("{target.device}", dtype).requires_grad_({"" if has_backward(case) else False})',
        "",
        *family.body(case, target),
    ]
    body = [f"    {line}".rstrip() for line in lines]
    return "\n".join(["import torch", *family.imports, "", "", "def run(dtype, cudnn, seed=0):", *body, ""])


def script(family: Family, case: Case, target: Target, outcome: Outcome) -> str:
    """Returns a program that fails as long as the fault is there, and exits with 0 once it is gone."""
    dtype = f"torch.{dtype_of(case)}"
    lines = ['print("torch", torch.__version__, "cuDNN", torch.backends.cudnn.version())']
    if target.device == "cuda":
        lines.append("print(torch.cuda.get_device_name())")
    if not outcome.results:
        lines.append(f"print({{name: value.norm().item() for name, value in run({dtype}, cudnn=True).items()}})")
    else:
        name = outcome.results[0]
        lines += [
            f'got = run({dtype}, cudnn=True)["{name}"]',
            f'own = run({dtype}, cudnn=False)["{name}"]',
            f'exact = run(torch.float64, cudnn=False)["{name}"]',
            "errors = [((value - exact).abs().max() / exact.abs().max()).item() for value in (got, own)]",
            f'print("error of {name} against float64: %.1e with cuDNN, %.1e without" % tuple(errors))',
            f'assert got.isfinite().all(), "{name} is not finite"'
            if outcome.kind == "non-finite"
            else f'assert errors[0] <= {outcome.limit:.1e}, "{name} is wrong"',
        ]
    return "\n".join([definition(family, case, target), "", *lines, ""])
