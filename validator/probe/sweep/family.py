"""What a family of cases is made of, and how its cases are drawn."""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass
from typing import Any, Callable, Dict, Mapping, Sequence, Union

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
    """Lines of Python that end by returning the results. `programs.py` says what they can use."""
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
    """Returns the case's precision, as `tolerances.py` names it."""
    return str({FLOAT32: "float32", TF32: "tf32"}.get(case["dtype"], case["dtype"]))


def has_backward(case: Case) -> bool:
    return bool(case["passes"] == "forward and backward")
