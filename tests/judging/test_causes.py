import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from validator.judging import causes
from validator.judging.causes import CAUSES, describe
from validator.judging.causes.conditions import torch_has_kernels
from validator.judging.causes.wording import placeholders
from validator.judging.facts import Facts
from validator.util.cause_ids import CauseId

DOCS = Path(__file__).parents[2] / "docs" / "causes.md"
EVERYTHING = Facts(
    driver="535.104.05",
    driver_cuda="12.2",
    gpu="RTX 3090",
    capability="8.6",
    arch="x86_64",
    cuda="12.6",
    cuda_python="13.0.3",
    libcuda="/usr/local/cuda/compat/libcuda.so.1",
    python="3.12.3",
    torch="2.14.1+cu130",
    torch_cuda="13.0",
    torch_archs=("sm_90",),
    cudnn="9.20.0",
    cudnn_compiled="9.24.0",
)
NONSENSE = Facts(driver="N/A", driver_cuda="?", capability="x", cuda="cpu", torch_cuda="cpu", arch="riscv64", python="")
FUTURE = Facts(driver="700.10", driver_cuda="15.1", capability="15.0", cuda="16.0", torch_cuda="16.0")


@pytest.mark.parametrize("facts", [Facts(), EVERYTHING, NONSENSE, FUTURE, Facts(wsl=True)])
def test_every_cause_is_worded_in_one_line(facts):
    for cause in CAUSES.values():
        finding = describe(cause.id, facts)
        assert (finding.id, finding.blame) == (cause.id, cause.blame)
        for line in (finding.summary, finding.fix):
            assert 10 < len(line) < 220
            assert not re.search(r"[\n{}]|None", line)


def test_every_template_uses_only_placeholders_that_exist():
    known = {*placeholders(EVERYTHING), *placeholders(replace(EVERYTHING, capability="9.0"))}
    for cause in CAUSES.values():
        assert set(re.findall(r"\{(\w+)\}", f"{cause.summary} {cause.fix}")) <= known, cause.id


def test_no_id_is_registered_twice():
    topics = [module for module in vars(causes).values() if isinstance(getattr(module, "CAUSES", None), tuple)]
    assert sum(len(topic.CAUSES) for topic in topics) == len(CAUSES)


def test_consequences_are_causes_and_never_lead_back_to_their_root():
    for cause in CAUSES.values():
        reached, todo = set(), set(cause.explains)
        while todo:
            reached |= todo
            todo = {later for found in todo for later in CAUSES[found].explains} - reached
        assert cause.id not in reached


def test_patterns_can_match_a_lower_case_log():
    for cause in CAUSES.values():
        for sign in cause.signs:
            for pattern in (*sign.patterns, *sign.beside, *sign.without):
                assert pattern == pattern.lower()
                assert not re.search(r"\\[bs]|#", pattern)
                assert not re.search(pattern, "", re.VERBOSE)


def test_docs_list_exactly_the_registry():
    rows = re.findall(r"^\| `([\w-]+)` \| (\w+) \|", DOCS.read_text("utf-8"), re.MULTILINE)
    assert sorted(rows) == sorted((cause.id, cause.blame) for cause in CAUSES.values())


def test_ptx_fix_has_the_hosts_numbers():
    fix = describe("ptx-unsupported-toolchain", Facts(driver="535.104.05", capability="8.6", cuda="12.6.3")).fix
    assert fix == (
        "driver 535 compiles PTX up to CUDA 12.2: use a 12.2 image, compile with -arch=sm_86, "
        "or move to driver 560 or later"
    )


def test_wsl_is_sent_to_windows_without_a_linux_driver_number():
    fix = describe("ptx-unsupported-toolchain", Facts(driver="537.13", cuda="12.6", wsl=True)).fix
    assert "in Windows" in fix
    assert "CUDA 12.6 or later" in fix
    assert "560" not in fix


def test_a_driver_between_toolkits_is_offered_an_image_that_exists():
    assert "a 12.6 image" in describe("ptx-unsupported-toolchain", Facts(driver_cuda="12.7", cuda="12.8")).fix


def test_a_newer_major_needs_only_that_majors_first_driver():
    assert "driver 580 or later" in describe("driver-too-old", Facts(driver="570.26", torch_cuda="13.2")).fix


@pytest.mark.parametrize("cause", ["ptx-unsupported-toolchain", "driver-too-old", "image-requires-newer-driver"])
def test_a_move_to_an_older_driver_is_never_advised(cause):
    assert "move to driver" not in describe(cause, Facts(driver="580.65.06", cuda="12.4", torch_cuda="12.4")).fix


@pytest.mark.parametrize(
    ("capability", "driver", "build"),
    [("6.1", "580.65.06", "2.7.1+cu126"), ("12.0", "570.26", "2.10.0+cu128"), ("7.0", "580.65.06", "2.10.0+cu128")],
)
def test_the_torch_that_is_advised_fits_both_gpu_and_driver(capability, driver, build):
    assert build in describe("arch-not-in-wheel", Facts(capability=capability, driver=driver)).fix


@pytest.mark.parametrize(
    ("arch", "gpu", "runs"),
    [
        ("sm_86", 89, True),
        ("sm_120", 121, True),
        ("sm_86", 80, False),
        ("sm_90", 120, False),
        ("sm_80", 87, False),
        ("sm_120a", 121, False),
        ("compute_37", 80, False),
    ],
)
def test_which_code_runs_on_which_gpu(arch, gpu, runs):
    assert torch_has_kernels(Facts(capability=f"{gpu // 10}.{gpu % 10}", torch_archs=(arch,))) is runs


def test_given_wording_replaces_the_stock_one_and_is_not_a_template():
    finding = describe("disk-full", Facts(), summary="no room in\n{store}")
    assert finding.summary == "no room in {store}"
    assert finding.fix == describe("disk-full", Facts()).fix
    assert describe("disk-full", Facts(), fix="buy a disk").fix == "buy a disk"


def test_the_type_of_cause_ids_names_exactly_the_causes():
    assert sorted(get_args(CauseId)) == sorted(CAUSES)


def test_no_cause_id_is_mistyped_where_mypy_sees_only_text():
    """The probe and the records of a report hold their causes as text."""

    def texts(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("Failure", "Mismatch"):
            yield from node.args[1:]
        elif isinstance(node, ast.keyword) and node.arg == "cause":
            yield node.value
        elif isinstance(node, ast.Assign) and re.search(r"\bcause('\])?$", ast.unparse(node.targets[0])):
            yield from [node.value.body, node.value.orelse] if isinstance(node.value, ast.IfExp) else [node.value]
        elif isinstance(node, ast.Compare) and re.search(
            r"\bcause$|(cause|fault|finding)\.id$", ast.unparse(node.left)
        ):
            yield from (item for right in node.comparators for item in getattr(right, "elts", [right]))

    trees = [ast.parse(path.read_text("utf-8")) for path in (DOCS.parents[1] / "validator").rglob("*.py")]
    found = [text for tree in trees for node in ast.walk(tree) for text in texts(node)]
    used = {text.value for text in found if isinstance(text, ast.Constant) and text.value}
    assert {"tf32-tolerance", "cudnn-sublibrary-not-found", "gpu-not-attached"} <= used <= CAUSES.keys()
