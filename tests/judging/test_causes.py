import ast
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from validator.causes import CAUSES, TOPICS
from validator.judging.causes import describe, placeholders, torch_code
from validator.judging.facts import Facts

ROOT = Path(__file__).parents[2]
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
    known = {*placeholders(EVERYTHING, "vllm"), *placeholders(replace(EVERYTHING, capability="9.0"))}
    for cause in CAUSES.values():
        assert set(re.findall(r"\{(\w+)\}", f"{cause.summary} {cause.fix}")) <= known, cause.id


def test_no_id_is_registered_twice():
    assert sum(len(topic.CAUSES) for topic in TOPICS) == len(CAUSES)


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


def test_the_page_of_causes_is_current():
    page = runpy.run_path(ROOT / "scripts/document_causes.py")["page"]()
    assert (ROOT / "docs/causes.md").read_text("utf-8") == page, "run `make docs`"


def test_ptx_fix_has_the_hosts_numbers():
    fix = describe("ptx-unsupported-toolchain", Facts(driver="535.104.05", capability="8.6", cuda="12.6.3")).fix
    assert fix == (
        "driver 535 compiles PTX up to CUDA 12.2: use CUDA 12.2, compile with -arch=sm_86, "
        "or move to driver 560 or later"
    )


def test_wsl_is_sent_to_windows_without_a_linux_driver_number():
    fix = describe("ptx-unsupported-toolchain", Facts(driver="537.13", cuda="12.6", wsl=True)).fix
    assert "in Windows" in fix
    assert "CUDA 12.6 or later" in fix
    assert "560" not in fix


def test_a_driver_between_toolkits_is_offered_an_image_that_exists():
    assert "use CUDA 12.6" in describe("ptx-unsupported-toolchain", Facts(driver_cuda="12.7", cuda="12.8")).fix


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
    assert (torch_code(Facts(capability=f"{gpu // 10}.{gpu % 10}", torch_archs=(arch,))) == "cubin") is runs


def test_given_wording_replaces_the_stock_one_and_is_not_a_template():
    finding = describe("disk-full", Facts(), summary="no room in\n{store}")
    assert finding.summary == "no room in {store}"
    assert finding.fix == describe("disk-full", Facts()).fix
    assert describe("disk-full", Facts(), fix="buy a disk").fix == "buy a disk"


def is_of_causes(annotation):
    return annotation is not None and "CauseId" in ast.unparse(annotation)


def takers_of_causes(nodes):
    """The names of the functions and classes that take a cause's id, each with the position of that argument."""
    takers = {("Failure", 1), ("Mismatch", 1)}
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            taken = [argument for argument in node.args.args if argument.arg not in ("self", "cls")]
        elif isinstance(node, ast.ClassDef):
            made = [item.args.args[1:] for item in node.body if getattr(item, "name", "") == "__init__"]
            taken = made[0] if made else [item for item in node.body if isinstance(item, ast.AnnAssign)]
        else:
            continue
        takers |= {(node.name, at) for at, argument in enumerate(taken) if is_of_causes(argument.annotation)}
    for node in [node for node in nodes if isinstance(node, ast.ClassDef)] * 2:  # Twice, for the heirs of heirs.
        takers |= {(node.name, at) for name, at in takers if name in map(ast.unparse, node.bases)}
    return takers


def places_for_a_cause(node, takers):
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        yield from (argument for at, argument in enumerate(node.args) if (name, at) in takers)
    elif isinstance(node, ast.FunctionDef) and is_of_causes(node.returns):
        yield from (item.value for item in ast.walk(node) if isinstance(item, ast.Return))
    elif isinstance(node, ast.AnnAssign) and is_of_causes(node.annotation):
        by_cause = "dict[CauseId" in ast.unparse(node.annotation)
        yield from getattr(node.value, "keys" if by_cause else "values", [node.value])
    elif (isinstance(node, ast.keyword) and node.arg == "cause") or (
        isinstance(node, ast.Assign) and re.search(r"\bcause('\])?$", ast.unparse(node.targets[0]))
    ):
        yield node.value
    elif isinstance(node, ast.Compare) and re.search(r"\bcause$|(cause|fault|finding)\.id$", ast.unparse(node.left)):
        yield from node.comparators


def texts_of(node):
    """The texts that an expression may stand for."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.IfExp):
        yield from (*texts_of(node.body), *texts_of(node.orelse))
    elif isinstance(node, ast.BoolOp | ast.Tuple | ast.Set | ast.List):
        yield from (text for item in getattr(node, "elts", getattr(node, "values", ())) for text in texts_of(item))


def test_every_id_that_the_source_spells_out_is_in_the_table():
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "validator").rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    takers = takers_of_causes(nodes)
    texts = {text for node in nodes for place in places_for_a_cause(node, takers) for text in texts_of(place)}
    used = {text for text in texts if re.fullmatch(r"\w+(-\w+)+", text)}
    assert {"tf32-tolerance", "cudnn-sublibrary-not-found", "gpu-not-attached", "image-build-failed"} <= used
    assert used - CAUSES.keys() == set()
