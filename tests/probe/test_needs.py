"""For which GPUs and releases each built-in check applies."""

import pytest

from validator.catalog import compatibility, gpus, wheels
from validator.probe.checks import CHECKS
from validator.probe.needs import Setup
from validator.util import versions

RELEASES = ["1.13.1", *wheels.torch_releases()]
NEVER = "99"
AMPERE = ("matmul-tf32", "matmul-bf16", "conv-tf32", "gru-tf32")
CUDNN_ATTENTION = (
    *("attention", "attention-fp16"),
    *("defect-attention-mask", "defect-attention-strides", "defect-attention-plan-reuse", "speed-attention-cudnn"),
)
SINGLE_QUERY = ("defect-attention-one-query", "defect-attention-decode")
TORCH_2 = (
    *("attention-default", "attention-odd-length", "autocast", "cuda-graph", "compile"),
    *(f"speed-{name}" for name in ("conv", "conv-3d", "matmul", "lstm", "resnet", "transformer")),
)
CHOSEN_ATTENTION = ("attention-efficient", "speed-attention-efficient", "speed-attention-math")
FLASH = ("attention-flash", "speed-attention-flash")
COLUMNS = (
    *(AMPERE, ("conv-bf16",), CUDNN_ATTENTION, SINGLE_QUERY, TORCH_2),
    *(CHOSEN_ATTENTION, FLASH, ("attention-decode",), ("matmul-fp8",)),
)
# The first torch for which each column's checks apply. Every other check applies everywhere.
FIRST_RELEASE = {
    "V100": (NEVER, NEVER, NEVER, NEVER, "2.0", "2.3", NEVER, "2.5", NEVER),
    "T4": (NEVER, NEVER, NEVER, NEVER, "2.0", "2.3", NEVER, "2.5", NEVER),
    "A100": ("1.13", "2.0", "2.5", "2.6", "2.0", "2.3", "2.3", "2.5", NEVER),
    "L4": ("1.13", "2.0", "2.5", "2.6", "2.0", "2.3", "2.3", "2.5", "2.5"),
    "RTX 4090": ("1.13", "2.0", "2.5", "2.6", "2.0", "2.3", "2.3", "2.5", "2.5"),
    "Jetson Orin": ("1.13", "2.0", "2.5", "2.6", "2.0", "2.3", "2.3", "2.5", NEVER),
    "H100": ("1.13", "2.0", "2.5", "2.6", "2.0", "2.3", "2.3", "2.5", "2.5"),
    "B200": ("1.13", "2.0", "2.8", "2.8", "2.0", "2.3", "2.3", "2.5", "2.5"),
    "RTX 5090": ("1.13", "2.0", "2.8", "2.8", "2.0", "2.3", "2.3", "2.5", "2.5"),
}


def ruled_out(gpu, release, python=(3, 10)):
    setup = Setup(versions.parts(gpus.identify(gpu).capability), versions.parts(release), python)
    return {name for name, check in CHECKS.items() if check.needs and check.needs(setup)}


@pytest.mark.parametrize("gpu", FIRST_RELEASE)
def test_each_check_applies_from_its_first_release(gpu):
    for release in RELEASES:
        too_old = [versions.parts(release) < versions.parts(first) for first in FIRST_RELEASE[gpu]]
        expected = {name for column, early in zip(COLUMNS, too_old, strict=True) if early for name in column}
        assert ruled_out(gpu, release) == expected, release


@pytest.mark.parametrize(
    ("release", "python", "compiles"),
    [("2.0.1", (3, 11), False), ("2.3.1", (3, 11), True), ("2.9.1", (3, 14), False), ("2.10.0", (3, 14), True)],
)
def test_torch_compile_needs_a_python_that_it_knows(release, python, compiles):
    assert ("compile" not in ruled_out("A100", release, python)) is compiles


@pytest.mark.parametrize("gpu", FIRST_RELEASE)
def test_where_torch_picks_cudnn_attention_by_itself(gpu):
    """For PyPI's builds, with the cuDNN that each of them pins."""
    builds = {release: wheels.pypi_torch(release, "x86_64") for release in wheels.torch_releases()}
    capability = gpus.identify(gpu).capability
    picking = {
        release
        for release, wheel in builds.items()
        if compatibility.prefers_cudnn_attention(release, versions.cuda_of(wheel.build), wheel.cudnn, capability)
    }
    recent = {release for release in builds if versions.parts(release) >= (2, 11)}
    expected = {"V100": set(), "T4": set(), "RTX 5090": set(), "B200": recent, "H100": {"2.5.0", *recent}}
    assert picking == expected.get(gpu, {"2.5.0"})
