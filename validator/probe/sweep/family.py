"""What a family of cases is made of, how its cases are drawn, and how a case is written as Python.

The sweep runs that very text, so the script of a finding cannot differ from what was found. A family's lines stand
in `run(dtype, cudnn)`, and get their tensors from `random`, which gives the same rounded values in every dtype.
"""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass
from typing import Any, Callable, Dict, Literal, Mapping, Sequence, Union

USUAL_SHARE = 0.5

Case = Dict[str, Any]
"""A value for each trait of a family. The trial of a workaround may add a `path` that takes it off cuDNN."""


def _always(case: Case) -> bool:
    return True


@dataclass(frozen=True)
class Choice:
    name: str
    weights: Mapping[Any, float]
    """How often each value is drawn. The most ordinary one is first, and shrinking moves towards it."""
    phrase: str = "{}"
    """Words a value, or several that are joined by "or"."""
    applies: Callable[[Case], bool] = _always

    @property
    def values(self) -> list[Any]:
        return list(self.weights)

    def draw(self, share: float) -> Any:
        point = share * sum(self.weights.values())
        return next(v for v, end in zip(self.weights, itertools.accumulate(self.weights.values())) if point < end)


@dataclass(frozen=True)
class Size:
    name: str
    values: Sequence[int]
    """In rising order. A value that stands twice is drawn twice as often."""
    noun: str
    applies: Callable[[Case], bool] = _always

    def draw(self, share: float) -> int:
        return self.values[int(share * len(self.values))]


Trait = Union[Choice, Size]


@dataclass(frozen=True)
class Workaround:
    advice: str
    changes: Case


@dataclass(frozen=True)
class Target:
    """The device and the attention kernel that the cases run on.

    Tests put the CPU, or another attention kernel, in the place of the real thing.
    """

    device: str = "cuda"
    attention: str = "CUDNN_ATTENTION"


@dataclass(frozen=True)
class Family:
    name: str
    share: float
    """Its part of a sweep's cases."""
    traits: Sequence[Trait]
    is_valid: Callable[[Case], bool]
    """Whether torch accepts these arguments, and the case is small enough to be quick."""
    terms: Callable[[Case], int]
    """The length of the longest sum behind any value."""
    body: Callable[[Case, Target], list[str]]
    """Lines of Python that end by returning the results. `definition` says what they can use."""
    workarounds: Sequence[Workaround]
    """The cheapest first."""
    history: Sequence[str] = ()
    """The traits that a cache of torch's may remember from an earlier case of the same sizes."""
    imports: Sequence[str] = ()
    backend: Callable[[Case], str] | None = None
    """An expression for the name of the backend that torch picks, where the autograd graph does not tell."""
    usual: Callable[[Case], Case] | None = None
    """Makes a case like those of real models. With each trait drawn alone, nearly every case would have an oddity."""
    forces_cudnn: bool = False
    """Its cases ask for cuDNN, where torch by itself might pick another kernel."""

    def traits_of(self, case: Case) -> list[Trait]:
        return [trait for trait in self.traits if trait.applies(case)]

    def case(self, seed: int, number: int) -> Case:
        """Draws the valid case that has this number under this seed.

        It is the same in every cell, whatever its Python and however many cases there are.
        """
        source = random.Random(f"{seed}/{self.name}/{number}")  # Only random() is promised never to change.
        choices = {trait.name: trait.draw(source.random()) for trait in self.traits if isinstance(trait, Choice)}
        usual = self.usual if source.random() < USUAL_SHARE else None
        for attempt in itertools.count(1):
            # Only the sizes are drawn again at first, or the choices that suit few sizes would become rare.
            redrawn = [trait for trait in self.traits if isinstance(trait, Size) or attempt > 200]
            case = {**choices, **{trait.name: trait.draw(source.random()) for trait in redrawn}}
            case = self.tidy(usual(case) if usual else case)
            if self.is_valid(case):
                break
        return case

    def tidy(self, case: Case) -> Case:
        """Resets the traits that have no effect, so that cases which do the same are equal."""
        return {**case, **{trait.name: trait.values[0] for trait in self.traits if not trait.applies(case)}}

    def sizes(self, case: Case) -> tuple[int, ...]:
        return tuple(case[trait.name] for trait in self.traits if isinstance(trait, Size))


FLOAT32, TF32 = "float32 with TF32 off", "float32 with TF32 on"
PASSES = Choice("passes", {"forward and backward": 9, "forward only": 1}, "{}")
WITHOUT_CUDNN = Workaround("run it under torch.backends.cudnn.flags(enabled=False)", {"path": "without cuDNN"})


def precision(case: Case) -> str:
    """Returns the case's precision, as `tolerance` names it."""
    return str({FLOAT32: "float32", TF32: "tf32"}.get(case["dtype"], case["dtype"]))


def has_backward(case: Case) -> bool:
    return bool(case["passes"] == "forward and backward")


Kind = Literal["right", "declined", "unjudged", "non-finite", "wrong", "imprecise", "error", "crash", "hang"]
"""`declined` means that torch does not send the case to cuDNN, and `unjudged` that it gave nothing to compare."""


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    results: tuple[str, ...] = ()
    """The names of the results that are at fault. The numbers below are those of the first."""
    error: float | None = None
    own_error: float | None = None
    """That of torch's own kernel."""
    limit: float | None = None
    message: str = ""
    seconds: float = 0

    @property
    def is_fault(self) -> bool:
        return self.kind not in ("right", "declined", "unjudged")

    @property
    def excess(self) -> float:
        """Returns how many times its limit the error is, or infinity if either is unknown."""
        return self.error / self.limit if self.error is not None and self.limit else float("inf")

    @property
    def symptom(self) -> tuple[str, ...]:
        return (self.kind, *self.results)

    def resembles(self, other: Outcome) -> bool:
        """Tells whether the outcomes are of one kind, and share a faulty result if the other has any.

        One fault can spoil more results in one case than in another.
        """
        return self.kind == other.kind and (not other.results or bool(set(other.results) & set(self.results)))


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
