"""Which device code serves which GPU. The mixes of fatbins are those of real libraries."""

import pytest

from validator.binaries.model import Binary, DeviceCode
from validator.judging.device_code import Cover, fit_of
from validator.judging.facts import Facts
from validator.judging.installation import cuda_needed

ONNX_RUNTIME = {"90a": 292, "75 80 86 89 90a 120a": 221, "80 90a 120a": 48, "80 86 89 90a 120a": 40, "120a": 9}
VLLM = {"75 80 86 89 90 100 120": 41, "100f": 13, "90a": 9, "80 90 p80 p90": 6, "80 p80": 5, "75": 5}


def library(kinds, ptx="9.2", **fields):
    def code(targets, count):
        cubins = tuple(f"sm_{target}" for target in targets if target[0] != "p")
        ptx_targets = tuple(f"compute_{target[1:]}" for target in targets if target[0] == "p")
        return DeviceCode(cubins, ptx_targets, ptx if ptx_targets else None, count)

    return Binary("/ops.so", device_code=tuple(code(text.split(), count) for text, count in kinds.items()), **fields)


def answer(binary, capability, driver="580.95.05", answers=None):
    found = fit_of(binary, Facts(driver=driver, capability=capability), answers)
    if found.cover_on_driver < found.cover:
        return "ptx too new"
    return {Cover.NONE: "none", Cover.PART: "part"}.get(found.cover, "native" if found.native else "ptx")


@pytest.mark.parametrize(
    ("kinds", "capability", "expected"),
    [
        (ONNX_RUNTIME, "7.5", "native"),
        (ONNX_RUNTIME, "9.0", "native"),
        (ONNX_RUNTIME, "10.0", "none"),
        (ONNX_RUNTIME, "12.1", "none"),
        (VLLM, "7.5", "native"),
        (VLLM, "10.0", "native"),
        ({"75 80 90a p80": 8}, "8.9", "native"),
        ({"75 80 90a p80": 8}, "10.0", "ptx too new"),
        ({"80": 40, "90a": 40}, "9.0", "native"),
        ({"100f p100f": 1}, "10.3", "native"),
        ({"100f p100f": 1}, "12.0", "none"),
        # A stray fatbin, as from a file that was compiled without the project's flags, serves nothing.
        ({"75 80 90": 400, "52 p52": 1}, "7.0", "none"),
        # A static library for every GPU does not make up for the program's own kernel.
        ({"80": 1, "75 80 90 100": 1}, "9.0", "part"),
    ],
)
def test_the_fatbins_that_count_decide(kinds, capability, expected):
    assert answer(library(kinds), capability) == expected


def test_ptx_is_held_against_the_driver_only_where_it_is_the_only_route():
    torchvision = library({"75 80 86 90 100 120 p120": 7, "80 p80": 1})
    assert answer(torchvision, "9.0") == "native"
    assert [answer(library({"80 p80": 1}), "9.0", driver) for driver in ("590", "595")] == ["ptx too new", "ptx"]


def test_the_drivers_own_answer_replaces_the_rule():
    assert answer(library({"80 p80": 1}), "9.0", answers={0: 0}) == "ptx"
    assert answer(library({"90": 1}), "9.0", answers={0: 209}) == "none"
    assert answer(library({"p80": 1}, ptx="9.0"), "9.0", answers={0: 222}) == "ptx too new"


@pytest.mark.parametrize(
    ("binary", "cuda"),
    [
        (library({"80": 1}, toolkit="12.4"), "12.4"),
        (library({"p80": 1}, ptx="9.0"), "13.0"),
        (library({"80": 1}, toolkit="11.8", needed=("libcublas.so.12", "libcufft.so.11")), "12"),
        (library({"100": 1}), None),
    ],
)
def test_the_runtime_is_told_by_links_cubins_or_ptx(binary, cuda):
    assert cuda_needed(binary) == cuda
