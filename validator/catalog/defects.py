"""Defects that depend on versions alone. A range with no upper end has no known fix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from validator.causes import CauseId
from validator.model import SweepFinding
from validator.probe.sweep.families import OTHER_GRADIENT
from validator.probe.sweep.family import FLOAT32
from validator.util import versions


@dataclass(frozen=True)
class Signature:
    """How a defect looks as a finding of the sweep."""

    id_prefix: str
    result: str
    example: Mapping[str, str | int]
    """Traits that the shrunk case has."""

    def fits(self, finding: SweepFinding) -> bool:
        same_symptom = finding.id.startswith(self.id_prefix) and self.result in finding.results
        return same_symptom and self.example.items() <= finding.example.items()


@dataclass(frozen=True)
class Defect:
    """A known defect, with the releases and the GPUs that have it."""

    cause: CauseId
    summary: str
    fix: str | None
    """None where only the general advice for attention is known to help."""
    source: str
    check: str | None = None
    """The check that shows it. Some defects need more memory or time than a check may take."""
    torch: str = ">=0"
    cudnn: str = ">=0"
    sms: tuple[int, ...] = ()
    """Empty for every GPU."""
    oldest_sm: int = 0
    in_attention: bool = False
    """It is in cuDNN attention, which torch uses by default only on some GPUs."""
    check_may_miss: bool = False
    """Its check follows a report, and has never been seen to fail on the GPUs concerned."""
    in_sweep: Signature | None = None
    predictable: bool = True
    """False where it is not known which releases have it, so that only a sweep can name it."""

    @property
    def fixes(self) -> tuple[str, ...]:
        """Returns what can be done about it. Any one of them is enough."""
        return tuple(filter(None, [self.fix, _NO_CUDNN_ATTENTION if self.in_attention else None]))

    @property
    def description(self) -> str:
        return f"{self.summary} ({self.source})"


_WRONG: CauseId = "cudnn-wrong-results"
_SLOW: CauseId = "cudnn-performance-regression"
_NO_CUDNN_ATTENTION = (
    "call torch.backends.cuda.enable_cudnn_sdp(False), so that torch uses flash or efficient attention"
)

DEFECTS = (
    Defect(
        _WRONG,
        "cuDNN attention gives non-finite gradients with very negative logits and a key length of 64 modulo 128, "
        "with a mask or without, in bf16 and fp16",
        "keep the key length off 64 modulo 128, or use is_causal where the mask is causal",
        "pytorch/pytorch#196678",
        check="defect-attention-mask",
        in_sweep=Signature("attention-non-finite", "q.grad", {"values": "very negative logits", "keys": 64}),
        torch=">=2.11,<2.15",  # From 2.15, torch keeps such lengths off a cuDNN before 9.26.
        cudnn=">=9.19,<9.26",
        sms=(90,),
        in_attention=True,
    ),
    Defect(
        _WRONG,
        "cuDNN attention gives non-finite gradients for one query with very negative logits, "
        "in a batch of 1 whose key length is a multiple of 64",
        None,
        "NVIDIA/cudnn-frontend#1072",
        check="defect-attention-one-query",
        in_sweep=Signature("attention-non-finite", "k.grad", {"values": "very negative logits", "queries": 1}),
        cudnn=">=9.12",
        sms=(90,),
        in_attention=True,
    ),
    Defect(
        _WRONG,
        "cuDNN attention gives wrong values in text generation by models with fewer than 8 key-value heads",
        "use torch 2.14 or later, or cuDNN 9.24.1 or 9.25.1",
        "pytorch/pytorch#193893",
        check="defect-attention-decode",
        torch=">=2.11,<=2.13",
        cudnn=">=9.19,<=9.25.0,!=9.24.1",
        sms=(100, 103),
        in_attention=True,
        check_may_miss=True,
    ),
    Defect(
        _WRONG,
        "cuDNN attention, this release's default, gives wrong gradients when its output is transposed",
        "use torch 2.5.1 or later",
        "huggingface/diffusers#9768",
        check="defect-attention-strides",
        torch="==2.5.0",
        oldest_sm=80,
        in_attention=True,
    ),
    Defect(
        _WRONG,
        "torch's cache of cuDNN attention plans gives wrong gradients when one shape is used with two gradient layouts",
        "try torch 2.14 or later, since the plan cache is torch's and no other cuDNN release mends it, "
        "or make the gradient of attention's output contiguous with out.register_hook(torch.Tensor.contiguous)",
        "measured on an H100",
        check="defect-attention-plan-reuse",
        in_sweep=Signature("attention-wrong", "v.grad", {"earlier": OTHER_GRADIENT}),
        torch=">=2.7,<=2.13",
        oldest_sm=80,
        in_attention=True,
    ),
    Defect(
        _WRONG,
        "the weight gradient of a 5x5 convolution in float32 can be off by 3e-3 although TF32 is off",
        "run that layer under torch.backends.cudnn.flags(enabled=False)",
        "measured on an H200 with cuDNN 9.19",
        in_sweep=Signature("convolution-imprecise", "w.grad", {"dtype": FLOAT32, "kernel": 5, "stride": 1}),
        predictable=False,
    ),
    Defect(
        _WRONG,
        "bf16 Conv3d gives wrong values on inputs of several GB",
        "use cuDNN 9.15 or later, or run that convolution in fp32",
        "pytorch/pytorch#163539",
        torch="!=2.9",  # Those keep it off cuDNN, at the price of the next two entries.
        cudnn=">=9.8,<9.13",
        oldest_sm=80,  # cuDNN has no bf16 before it.
    ),
    Defect(
        _SLOW,
        "half-precision Conv3d is kept off cuDNN, so it takes several times the time and memory",
        "use torch 2.9.1 with cuDNN 9.15 or later, or torch 2.10",
        "pytorch/pytorch#166122",
        check="conv-default",
        torch="==2.9.0",
    ),
    Defect(
        _SLOW,
        "half-precision Conv3d is kept off cuDNN before 9.15, so it takes several times the time and memory",
        "use cuDNN 9.15 or later, or torch 2.10",
        "pytorch/pytorch#166643",
        check="conv-default",
        torch="==2.9.1",
        cudnn="<9.15",
    ),
    Defect(
        _SLOW,
        "the first depthwise convolution in each process takes over a second",
        "warm each worker up, or use another cuDNN",
        "NVIDIA/cudnn-frontend#1066",
        cudnn="==9.10.2",
        sms=(120,),
    ),
)


@cache
def matching(torch: str, cudnn: str, sm: int) -> tuple[Defect, ...]:
    """Returns the defects that these releases are known to have on a GPU. `torch` and `cudnn` are plain numbers."""
    return tuple(
        defect
        for defect in DEFECTS
        if defect.predictable and sm >= defect.oldest_sm and sm in (defect.sms or [sm])
        if versions.within(defect.torch, torch) and versions.within(defect.cudnn, cudnn)
    )


def behind(check: str) -> Defect | None:
    """Returns the defect that this check was written for, or None if it shows several or none."""
    found = [defect for defect in DEFECTS if defect.check == check]
    return found[0] if len(found) == 1 else None


def behind_finding(finding: SweepFinding) -> Defect | None:
    return next((defect for defect in DEFECTS if defect.in_sweep and defect.in_sweep.fits(finding)), None)


def advice(found: Sequence[Defect]) -> str:
    """Returns what to do about all of these defects."""
    if len(found) == 1:
        return ", or ".join(found[0].fixes)
    steps = [_NO_CUDNN_ATTENTION] if any(defect.in_attention for defect in found) else []
    steps += [f"for {defect.check or defect.source}, {defect.fix}" for defect in found if defect.fix]
    return "; ".join(steps)


def dormant_note(what: Sequence[str]) -> str:
    """Returns the note for defects on a path that torch does not take here."""
    return (
        "torch does not use cuDNN attention by default here, so this affects only code that asks for it: "
        + "; ".join(what)
    )
