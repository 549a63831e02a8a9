import json
from dataclasses import replace
from pathlib import Path

import pytest

from validator.judging import hosts
from validator.matrix.model import Cell, Matrix
from validator.model import CellResult, Pin, Resolved
from validator.plan import plans
from validator.plan.forecast import foresee
from validator.reports.formats import layout
from validator.resolving import tables
from validator.resolving.stacks import SystemNeeds

REPORTS = json.loads(Path(__file__).with_name("failure_reports.json").read_text())
PTX, DEFECT = "ptx-unsupported-toolchain", "cudnn-wrong-results"


def predict(
    driver, gpu, cuda=None, torch=None, suite="standard", require=(), route=None, images=True, arch=None, **axes
):
    host, cell = hosts.described("host", driver, gpu, arch), Cell(cuda=cuda, torch=torch, **axes)
    host.gpu_route = route
    blank = CellResult(id=cell.id, requested=cell.requested, suite=suite, required=list(require))
    return plans.plan(Matrix("test", require=require), [(cell, blank)], [host], images, None).cells[0]


def outcome(*args, **options):
    cell = predict(*args, **options)
    return " ".join([cell.verdict, *(cause.id for cause in cell.causes)])


def source(report):
    return report["url"].partition(".com/")[2]


@pytest.mark.parametrize("report", REPORTS["reports"], ids=source)
def test_names_the_cause_of_a_public_report(report):
    cell = predict(**report["given"], **report["assumed"])
    assert report["cause"] in [cause.id for cause in cell.causes]
    if "verdict" in report:
        assert cell.verdict == report["verdict"]


@pytest.mark.parametrize("report", REPORTS["working"], ids=source)
def test_a_stack_that_is_reported_to_work_does_not_fail(report):
    cell = predict(**report["given"], **report["assumed"])
    if "depends_on" in report:
        assert f"depends on {report['depends_on']}" in " ".join(cell.notes)
    else:
        assert cell.verdict in ("pass", "limited")


@pytest.mark.parametrize(
    ("cuda", "torch", "options", "measured"),
    [
        ("13.0", "2.11.0", {"suite": "quick"}, "pass"),
        ("13.1", "2.11.0", {"suite": "quick"}, f"limited {PTX}"),
        ("13.0", "2.11.0", {}, f"limited {DEFECT}"),
        ("13.0", "2.11.0", {"suite": "full"}, f"limited {DEFECT} triton-no-c-compiler"),
        ("13.0", "2.11.0", {"suite": "full", "images": False}, f"limited {DEFECT}"),
        ("13.0", "2.14.1", {"suite": "quick", "cudnn": "9.20"}, "fail cudnn-version-incompatible"),
    ],
)
def test_agrees_with_what_was_measured_on_an_h100(cuda, torch, options, measured):
    assert outcome("580.178.04", "NVIDIA H100 80GB HBM3", cuda, torch, route="cdi", **options) == measured


@pytest.mark.parametrize(
    ("driver", "gpu", "cuda", "torch", "options", "expected"),
    [
        ("580", "RTX 4090", "13.0", "2.14", {}, "pass"),
        ("620", "B300", "13.5", "2.16", {}, "pass"),
        ("580", "GH200", "13.0", "2.11", {"suite": "quick"}, "pass"),
        ("580", "GTX 1080", "12.6", "2.7", {}, "pass"),
        ("470", "K80", "11.4", "2.0", {}, "pass"),
        ("555", "A100", "12.6", "2.7", {"route": "cdi"}, "pass"),
        ("535.104.05", "8.6", "12.6", "2.7", {}, f"limited {PTX}"),
        ("535.104.05", "A100", "12.6", "2.7", {"require": ("ptx",), "route": "nv"}, f"fail {PTX}"),
        ("535.104.05", "A100", "12.6", "2.7", {"flavor": "base"}, "pass"),
        ("535.104.05", "A100", "13.0", "2.11", {}, "limited needs-forward-compat"),
        ("550", "L4", "13.0", "2.11", {}, "limited needs-forward-compat"),
        ("570", "T4", "13.0", "2.11", {}, "limited needs-forward-compat arch-not-in-wheel"),
        ("535", "A100", "13.0", "2.11", {"route": "nv"}, "fail driver-too-old"),
        ("535", "A100", "13.0", "2.11", {"images": False}, "fail driver-too-old"),
        ("545", "A100", "13.0", "2.11", {"route": "cdi"}, "fail driver-too-old"),
        ("580", "A100", "13.0", "2.7+cu126", {"flavor": "devel", "require": ("nvcc",)}, "fail nvcc-differs-from-torch"),
        ("525.50", "A100", "12.1", "2.5.1", {"images": False}, "fail driver-too-old"),
        ("418", "T4", "11.8", "2.0", {"images": False}, "fail driver-too-old"),
        ("560", "RTX 5090", "12.8", "2.11", {"images": False}, f"fail driver-too-old {PTX}"),
        ("545", "A100", "12.6", "2.7", {"route": "hook"}, f"fail image-requires-newer-driver {PTX}"),
        ("545", "A100", "12.6", "2.7", {}, f"limited {PTX} image-requires-newer-driver"),
        ("545", "A100", "12.6", "2.7", {"route": "cdi"}, f"limited {PTX}"),
        ("550", "RTX 4090", "12.6", "2.7", {"route": "cdi"}, f"fail forward-compat-unsupported-gpu {PTX}"),
        ("550", "RTX 4090", "12.6", "2.7", {"images": False}, f"limited {PTX}"),
        ("551.86", "RTX 4090", "12.6", "2.7", {"route": "cdi"}, f"limited {PTX}"),
        ("560.94", "RTX 3060", "12.8", "2.7", {}, f"fail image-requires-newer-driver {PTX}"),
        ("535", "Quadro P2000", "12.6", "2.7", {}, f"limited {PTX} forward-compat-unsupported-gpu"),
        ("550", "A100", "13.2", "2.15", {"route": "hook"}, "fail driver-too-old image-requires-newer-driver"),
        ("580", "A100", "13.2", "2.15", {"route": "hook"}, f"limited {PTX}"),
        ("580.00", "NVIDIA Thor", "13.0", "2.15", {}, "pass"),
        ("575", "V100", "12.8", "2.10", {}, "pass"),
        ("575", "A100", "12.9", "2.10+cu128", {"suite": "quick"}, "unverified cublas-library-mix"),
        ("575", "A100", "12.9", "2.10+cu128", {"suite": "quick", "flavor": "base"}, "pass"),
        ("575", "A100", "12.9", "2.9.1+cu128", {"suite": "quick"}, "pass"),
        ("560", "A100", "12.6", "2.10+cu128", {"suite": "quick"}, "pass"),
        ("590", "A100", "13.1", "2.10+cu130", {"suite": "quick"}, "unverified cublas-library-mix"),
        ("580", "A100", "12.4", "2.5.1", {"flavor": "base"}, "limited cudnn-needs-nvrtc"),
        ("580", "A100", "12.4", "2.5.1", {"images": False}, "limited cudnn-needs-nvrtc"),
        ("580", "H100", "13.0", "2.5.1+cu124", {}, "limited cudnn-needs-nvrtc"),
        ("580", "H100", "12.4", "2.5.0", {"flavor": "base", "suite": "quick"}, "fail cudnn-needs-nvrtc"),
        ("580", "T4", "12.4", "2.5.1", {"flavor": "base"}, "pass"),
        ("580", "A100", "12.4", "2.6", {"flavor": "base"}, "pass"),
        ("575", "B200", "12.9", "2.13", {"suite": "quick"}, "fail triton-ptxas-newer-than-driver"),
        ("575", "V100", "12.9", "2.12", {}, "fail arch-not-in-wheel cudnn-arch-dropped"),
        ("580", "B300", "12.9", "2.13", {"suite": "quick"}, "pass"),
        (
            "575",
            "B200",
            "12.9",
            "2.12",
            {"suite": "quick", "require": ("compile",)},
            "fail triton-ptxas-newer-than-driver",
        ),
        ("575", "L4", "12.9", "2.12", {"require": ("compile",)}, "pass"),
        ("470", "A100", "11.4", "2.1", {"require": ("compile",)}, "unverified triton-ptxas-newer-than-driver"),
        ("535", "A100", "12.1.0", "2.1", {"cudnn": "image"}, "pass"),
        ("535", "A100", "11.8", "2.2", {"cudnn": "image"}, "pass"),
        ("535", "A100", "11.8", "2.2", {"cudnn": "image", "os": "ubuntu18.04"}, "fail cudnn-version-incompatible"),
        ("550", "A100", "12.4", "2.5.1", {"os": "centos7"}, "unverified"),
        ("572.83", "RTX 5080", "12.8", "2.7", {}, "pass"),
        ("580", "V100", "12.8", "2.7", {}, "fail arch-not-in-wheel"),
        ("580", "V100", "12.8", "2.10", {"suite": "quick"}, "pass"),
        ("580", "V100", "13.0", "2.7+cu126", {}, "fail nvrtc-arch-unsupported"),
        ("580", "H100", "11.7", "2.0", {"suite": "quick"}, "fail arch-not-in-wheel nvrtc-arch-unsupported"),
        ("580", "GB10", "13.0", "2.11+cu128", {}, "fail nvrtc-arch-unsupported"),
        ("595", "Jetson Orin", "13.0", "2.14", {}, "fail arch-not-in-wheel"),
        ("595", "Jetson Orin", "13.2", "2.15", {}, "pass"),
        ("580", "A100", "12.8", "2.8", {"cudnn": "9.8", "suite": "quick"}, "pass"),
        ("580", "A100", "12.8", "2.8", {"cudnn": "9.7"}, "fail cudnn-version-incompatible"),
        ("580", "A100", "12.1", "2.3", {"cudnn": "9.1"}, "fail cudnn-version-incompatible"),
        ("580", "A100", "12.6", "2.14", {"cudnn": "9.1"}, "fail cudnn-version-incompatible"),
        ("580", "A100", "12.8", "2.10", {"cudnn": "image", "suite": "quick"}, "fail cudnn-version-incompatible"),
        ("580", "A100", "11.8", "2.7", {"os": "ubuntu18.04"}, "fail glibc-too-old"),
        ("470", "A100", "11.4", "2.2", {"require": ("compile",)}, "fail triton-ptxas-newer-than-driver"),
        ("580", "B300", "13.0", "2.9.1", {"cudnn": "9.15", "require": ("compile",)}, "fail triton-ptxas-too-old"),
        ("580", "T4", "12.8", "2.10", {"require": ("attention",)}, "fail feature-unsupported"),
        ("580", "T4", "12.4", "2.5.0", {}, "pass"),
        ("580", "L4", "13.0", "2.11", {"suite": "full", "flavor": "devel"}, "limited triton-no-python-headers"),
        ("580", "A10G", "12.4", "2.5.0", {}, f"limited {DEFECT}"),
        ("580", "L4", "13.0", "2.11", {"suite": "full", "require": ("compile",)}, "pass"),
        ("580", "L4", "13.0", "2.5", {}, "skip no-matching-wheel"),
        ("580", "L4", "12.8", "2.8.1", {}, "skip no-matching-wheel"),
        ("580", "L4", "13.0", "2.15", {"python": "3.10"}, "skip no-matching-wheel"),
        ("580", "L4", "13.0", "2.11", {"cudnn": "9.5"}, "skip no-matching-wheel cudnn-version-incompatible"),
        ("580", "L4", "11.8", "2.1", {"cudnn": "8"}, "skip no-matching-wheel"),
        ("580", "L4", "12.6", "2.15+cu126", {}, "skip no-matching-wheel"),
        ("580", "L4", "13.2", "2.9+cu132", {}, "skip no-matching-wheel"),
        ("580", "L4", "12.7", "2.7", {}, "skip image-tag-not-found"),
        ("580", "GH200", "12.1", "2.3", {}, "skip no-matching-wheel"),
        ("580", "L4", "cpu", "2.7", {}, "skip not-a-cuda-cell"),
    ],
)
def test_rules(driver, gpu, cuda, torch, options, expected):
    assert outcome(driver, gpu, cuda, torch, **options) == expected


@pytest.mark.parametrize(
    "case",
    [
        {"torch": "2.40"},
        {"torch": "nightly"},
        {"torch": "2.12.0.dev20260101"},
        {"torch": "dist/torch-2.11.0-cp312-cp312-linux_x86_64.whl"},
        {"torch": "2.14+cu129"},
        {"torch": "2.15+cu130"},
        {"torch": "2.15+cu134", "gpu": "GH200"},
        {"cudnn": "image"},
        {"cudnn": "9.99"},
        {"cuda": "13.9", "driver": "700"},
        {"cuda": "12.6", "torch": "2.14", "cudnn": "9.9"},
        {"driver": None},
        {"gpu": None},
        {"driver": "590", "gpu": "V100", "cuda": "12.6", "torch": "2.7"},
        {"require": ("my-own",)},
        {"cuda": None, "torch": None, "image": "example.test/some/image:1"},
    ],
    ids=str,
)
def test_a_missing_fact_is_unverified_with_its_reason(case):
    cell = predict(**{"driver": "580", "gpu": "A100", "cuda": "13.0", "torch": "2.11", **case})
    assert (cell.verdict, cell.predicted, cell.ran_on_gpu) == ("unverified", True, False)
    assert cell.notes


def test_the_default_system_is_one_that_has_a_cudnn_image():
    assert predict("580", "A100", "12.5", "2.5.1").resolved.image.endswith("12.5.1-runtime-ubuntu24.04")
    assert predict("580", "A100", "12.5", "2.5.1", cudnn="image").resolved.image.endswith("cudnn-runtime-ubuntu22.04")
    assert outcome("580", "A100", "12.5", "2.5.1", cudnn="image") == "pass"
    assert outcome("580", "A100", "12.5", "2.5.1", cudnn="image", os="ubuntu24.04") == "skip image-tag-not-found"


def test_an_unknown_torch_still_fails_on_an_old_driver():
    assert outcome("535", "A100", "13.0", "2.40", images=False) == "fail driver-too-old"


def test_pytorchs_images_are_read_by_their_tag():
    assert predict("580", "RTX 5090", image="pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime").verdict == "fail"
    assert predict("580", "A100", image="pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime").verdict == "unverified"


def test_says_what_the_outcome_depends_on():
    assert "depends on forward compatibility" in " ".join(predict("535", "8.6", "13.0", "2.11").notes)
    assert "depends on the attach route" in " ".join(predict("545", "A100", "12.6", "2.7").notes)
    assert "depends on" not in " ".join(predict("580", "A100", "13.0", "2.11").notes)


def test_foresee_takes_the_records_own_facts():
    host = hosts.described("host", "580.178.04", "H100", None)
    host.gpu_route = "hook"
    stack = tables.stack(Cell(cuda="13.0", torch="2.14.1", cudnn="image"), host.arch)

    def causes(requested=None, **resolved):
        record = CellResult(id="cell", suite="quick", requested=requested or {}, resolved=Resolved(**resolved))
        prediction = foresee(record, stack, host, host.gpus[0], True)
        return [prediction.verdict, *prediction.causes]

    assert causes(cudnn="9.24.0") == ["pass"]
    assert causes(cudnn="9.20.0") == ["fail", "cudnn-version-incompatible"]
    assert causes(cudnn="9.24.0", image_requirement=["cuda>=13.2"]) == ["fail", "image-requires-newer-driver"]
    assert causes({"torch": "torch-2.14.1-cp312-cp312-linux_x86_64.whl"}, cudnn="9.24.0") == ["unverified"]


def said(cell):
    return " ".join([*cell.notes, *(f"{cause.summary} {cause.fix}" for cause in cell.causes)])


@pytest.mark.parametrize("torch", ["2.11", "2.12", "2.13"])
@pytest.mark.parametrize("gpu", ["A100", "A10G", "L4", "RTX 4090", "RTX 5090", "H100", "B200"])
def test_a_defect_limits_a_cell_only_where_torch_takes_its_path(gpu, torch):
    cell = predict("580", gpu, "13.0", torch)
    assert cell.verdict == ("limited" if gpu in ("H100", "B200") else "pass")
    assert "two gradient layouts" in said(cell)


@pytest.mark.parametrize(
    ("gpu", "torch", "cudnn", "affected"),
    [
        ("B200", "2.11", "bundled", True),
        ("B300", "2.13", "9.24.0", True),
        ("B200", "2.13", "9.24.1", False),
        ("B200", "2.13", "9.25.1", False),
        ("B200", "2.14", "bundled", False),
        ("H100", "2.11", "bundled", False),
    ],
)
def test_wrong_decoding_on_blackwell_is_a_known_defect(gpu, torch, cudnn, affected):
    assert ("key-value heads" in said(predict("580", gpu, "13.0", torch, cudnn=cudnn))) is affected


def test_a_risk_that_the_suite_does_not_test_is_shown_as_that():
    cell = predict("580", "H100", "12.8", "2.10")
    assert (cell.verdict, [(cause.id, cause.untested) for cause in cell.causes]) == (
        "pass",
        [(DEFECT, True)],
    )
    assert cell.causes[0].summary.startswith("not tested by this suite")
    assert layout.finding_lines(cell.causes[0])[0].startswith("risk:")
    assert not predict("580", "H100", "13.0", "2.11").causes[0].untested


@pytest.mark.parametrize(("torch", "needs_one"), [("2.12", False), ("2.13", True), ("2.14", True), ("2.15", False)])
def test_a_torch_that_needs_a_c_compiler_gets_one_and_says_so(torch, needs_one):
    cuda = "13.2" if torch == "2.15" else "13.0"
    in_image, local = (predict("595", "A100", cuda, torch, images=images) for images in (True, False))
    assert (in_image.verdict, in_image.resolved.compiler, local.resolved.compiler) == ("pass", needs_one, False)
    assert ["C compiler" in said(cell) for cell in (in_image, local)] == [needs_one] * 2


def test_such_a_torch_is_predicted_to_fail_in_an_image_that_was_pinned_without_a_compiler():
    host = hosts.described("host", "580", "A100", None)
    stack = replace(tables.stack(Cell(cuda="13.0", torch="2.14"), host.arch), system=SystemNeeds())
    prediction = foresee(CellResult(id="cell", suite="quick"), stack, host, host.gpus[0], True)
    assert (prediction.verdict, prediction.causes) == ("fail", ["triton-no-c-compiler"])


@pytest.mark.parametrize(("tag", "expected"), [("", ["fail", "cublas-library-mix"]), ("-3", ["pass"])])
def test_the_locked_wheel_of_torch_2_10_settles_whether_cublas_is_mixed(tag, expected):
    host = hosts.described("host", "575", "A100", None)
    stack = tables.stack(Cell(cuda="12.9", torch="2.10.0+cu128"), host.arch)
    pin = Pin(name="torch", version="2.10.0", url=f"https://wheels.example/torch-2.10.0{tag}-cp312-cp312-linux.whl")
    record = CellResult(id="cell", suite="quick", resolved=Resolved(lock=[pin]))
    prediction = foresee(record, stack, host, host.gpus[0], True)
    assert [prediction.verdict, *prediction.causes] == expected
