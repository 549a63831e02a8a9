"""Defects that depend on versions alone. A range with no upper end has no known fix."""

from dataclasses import dataclass
from functools import cache

from validator import versions
from validator.cause_ids import CauseId


@dataclass(frozen=True)
class Defect:
    cause: CauseId
    summary: str
    fix: str
    source: str
    check: str | None = None
    """The check that shows it. Some defects need more memory or time than a check may take."""
    torch: str = ">=0"
    cudnn: str = ">=0"
    sms: tuple[int, ...] = ()
    """Empty for every GPU."""
    oldest_sm: int = 0


_WRONG: CauseId = "cudnn-wrong-results"
_SLOW: CauseId = "cudnn-performance-regression"
_NO_CUDNN_ATTENTION = "call torch.backends.cuda.enable_cudnn_sdp(False)"

DEFECTS = (
    Defect(
        _WRONG,
        "cuDNN attention gives non-finite gradients with a boolean mask and very negative logits",
        f"use is_causal in place of the mask, or {_NO_CUDNN_ATTENTION}",
        "pytorch/pytorch#196678",
        check="defect-attention-mask",
        torch=">=2.11",
        cudnn=">=9.19",
        sms=(90,),
    ),
    Defect(
        _WRONG,
        "cuDNN attention gives non-finite gradients for one query with very negative logits",
        _NO_CUDNN_ATTENTION,
        "NVIDIA/cudnn-frontend#1072",
        check="defect-attention-one-query",
        cudnn=">=9.12",
        sms=(90,),
    ),
    Defect(
        _WRONG,
        "cuDNN attention, this release's default, gives wrong gradients when its output is transposed",
        "use torch 2.5.1 or later",
        "huggingface/diffusers#9768",
        check="defect-attention-strides",
        torch="==2.5.0",
    ),
    Defect(
        _WRONG,
        "cuDNN attention gives wrong gradients when one shape is used with two gradient layouts",
        _NO_CUDNN_ATTENTION,
        "measured on an H100",
        check="defect-attention-plan-reuse",
        torch="==2.11",
        sms=(90,),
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
    """`torch` and `cudnn` are plain numbers."""
    return tuple(
        defect
        for defect in DEFECTS
        if sm >= defect.oldest_sm and sm in (defect.sms or [sm])
        if versions.within(defect.torch, torch) and versions.within(defect.cudnn, cudnn)
    )
