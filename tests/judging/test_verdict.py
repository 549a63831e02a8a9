"""Verdicts from real probe output (H100, driver 580, torch 2.11.0), altered into faults that no test host has."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.model import CellResult, Gpu, Host
from validator.probe import checks
from validator.probe.events import prefix
from validator.reports.gates import meets_expectation

H100 = "NVIDIA H100 80GB HBM3"
WANTED = Wanted(H100, "/env", "2.11.0+cu130", "9.19.0.56", "wheel", "13.0")
COMPAT = "/usr/local/cuda/compat/libcuda.so.580.65.06"


def events(recording):
    return [json.loads(line) for line in Path(__file__).with_name(f"{recording}.jsonl").read_text().splitlines()]


def judged(changes=None, suite="quick", recording="full", required=(), wanted=WANTED, capability="9.0", end=True):
    """`changes` has, for a check, the fields to replace, or None to lose its result."""
    planned, transcript = [check.name for check in checks.select(suite, required)], Transcript("token")
    recorded = events(f"h100_{recording}")
    later = [event for event in events("h200_later_checks") if event["check"] not in {e["check"] for e in recorded}]
    for event in (*recorded, *later, {"check": "binaries", "status": "pass"}):
        if event["check"] in planned and (change := (changes or {}).get(event["check"], {})) is not None:
            event |= {**change, "facts": event.get("facts", {}) | change.get("facts", {}), "event": "result"}
            transcript.feed("a warning without a newline" + prefix("token") + json.dumps(event))
    transcript.feed(prefix("token" if end else "another") + '{"event": "end"}')
    gpus = [Gpu(name=H100, compute_capability=capability)]
    cell = CellResult(id="cell", gpu=H100, required=list(required))
    host = Host(id="h", arch="x86_64", driver="580.178.04", driver_cuda="13.0", gpus=gpus)
    untouched = cell.model_copy(deep=True)
    result = verdict.judged(cell, host, transcript, planned, wanted)
    assert cell == untouched
    return result


def outcome(*args, **options):
    cell = judged(*args, **options)
    return " ".join([cell.verdict, *(cause.id for cause in cell.causes[:1])])


def raised(detail, **more):
    return {"status": "fail", "ended": "exception", "detail": detail, **more}


def test_the_recordings_as_they_were():
    assert outcome() == "pass"
    assert [cause.id for cause in judged(suite="full").causes] == ["cudnn-wrong-results", "triton-no-c-compiler"]
    assert outcome(suite="standard") == "limited cudnn-wrong-results"
    assert outcome(required=["no-defects"]) == "fail cudnn-wrong-results"
    assert outcome(required=["nvcc"]) == "fail feature-unsupported"
    assert outcome(recording="no_nvrtc") == "fail cudnn-needs-nvrtc"


@pytest.mark.parametrize("name", [check.name for check in checks.select("quick")])
def test_a_pass_needs_every_check(name):
    assert outcome({name: None}) == "error probe-incomplete"
    assert (
        outcome({name: {"status": "not-run", "detail": "the cell's deadline had passed"}}) == "error probe-incomplete"
    )
    assert outcome({name: raised("something new")}) == (
        "limited unknown" if name in ("kernel-ptx", "binaries") else "fail unknown"
    )


def test_a_pass_needs_the_end_marker():
    assert outcome(end=False) == "error probe-incomplete"


@pytest.mark.parametrize(
    "other",
    [
        {"torch": "2.11.0+cu128"},
        {"cudnn": "9.20.0.48"},
        {"cuda": "13.1"},
        {"environment": "/other"},
        {"cudnn_place": "image"},
        {"python": "3.11"},
    ],
    ids=str,
)
def test_a_pass_needs_what_was_asked_for(other):
    assert outcome(wanted=replace(WANTED, **other)) == "fail wrong-library-loaded"


@pytest.mark.parametrize(
    ("changes", "options", "expected"),
    [
        ({}, {"wanted": replace(WANTED, gpu="Tesla T4")}, "error wrong-gpu"),
        ({"conv": {"libraries": ["/usr/lib/libcudnn_cnn.so.9"]}}, {}, "fail cudnn-sublibrary-mismatch"),
        ({"torch-gpu": raised("RuntimeError")}, {"capability": "7.0"}, "fail arch-not-in-wheel"),
        (
            {"torch-gpu": raised("RuntimeError"), "driver": {"facts": {"driver_cuda": "12.2"}}},
            {},
            "fail driver-too-old",
        ),
        ({"conv": raised("RuntimeError")}, {"capability": "7.0"}, "fail cudnn-arch-dropped"),
        ({"kernel-cubin": raised("", facts={"target": "sm_130"})}, {}, "fail nvrtc-arch-unsupported"),
        ({"kernel-ptx": raised("cuModuleLoadData: (222)")}, {}, "limited ptx-unsupported-toolchain"),
        ({"driver": raised("cuInit: (803)")}, {}, "error nvml-version-mismatch"),
        (
            {"driver": raised("cuInit: (803)"), "torch-import": {"libraries": [COMPAT]}},
            {"wanted": Wanted()},
            "fail compat-libcuda-shadows-driver",
        ),
        (
            {"driver": raised("cuInit: CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE (804)")},
            {},
            "fail forward-compat-unsupported-gpu",
        ),
        (
            {"driver": raised("cuInit: CUDA_ERROR_SYSTEM_NOT_READY (802)"), "conv": raised("")},
            {},
            "error fabric-manager-not-running",
        ),
        (
            {"attention": raised("No execution plans support the graph", facts={"nvrtc_trouble": None})},
            {},
            "fail cudnn-no-execution-plan",
        ),
        (
            {"matmul": raised("CUBLAS_STATUS_INVALID_VALUE", libraries=["/usr/lib/libcublasLt.so.13"])},
            {},
            "fail cublas-library-mix",
        ),
        ({"matmul": raised("CUBLAS_STATUS_NOT_INITIALIZED")}, {}, "fail unknown"),
        (
            {"matmul": raised("CUBLAS_STATUS_NOT_INITIALIZED"), "torch-gpu": {"facts": {"free_memory_bytes": 1e8}}},
            {},
            "error gpu-out-of-memory",
        ),
        ({"gru": raised("", ended="crash", facts={"exit": -9})}, {}, "error host-out-of-memory"),
        (
            {"defect-attention-mask": {"facts": {"control_failed": True}}},
            {"suite": "standard"},
            "fail cudnn-wrong-results",
        ),
        ({"gru-tf32": {"cause": "tf32-tolerance"}}, {"required": ["tf32"]}, "pass tf32-tolerance"),
        ({"attention": {"status": "unsupported", "detail": "needs sm_80"}}, {}, "pass"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_gets_its_cause(changes, options, expected):
    assert outcome(changes, **options) == expected


def test_an_unknown_failure_shows_the_end_of_its_log():
    (cause,) = judged({"gru": raised("ValueError: odd", output="first\nlast words\nValueError: odd")}).causes
    assert "unknown reason" in cause.summary and "last words" in cause.summary


def test_notes_stand_beside_a_pass():
    changes = {"torch-import": {"libraries": [COMPAT]}, "cudnn-load": {"facts": {"cudnn_compiled": "9.8.0"}}}
    cell = judged(changes, wanted=Wanted())
    assert (cell.verdict, cell.loaded.forward_compat) == ("pass", True)
    assert ["forward-compatibility" in cell.notes[0], "compiled against cuDNN 9.8.0" in cell.notes[1]] == [True, True]


def test_an_existing_image_may_mix_two_copies_of_one_cudnn_release():
    def mixed(name, wanted):
        changes = {"conv": {"libraries": [f"/usr/lib/{name}"], "facts": {"cudnn_wheel": "9.19.0.56"}}}
        return judged(changes, wanted=wanted)

    same = mixed("libcudnn_graph.so.9.19.0", Wanted())
    assert (same.verdict, "is mixed from" in same.notes[0]) == ("pass", True)
    assert (
        mixed("libcudnn_graph.so.9.20.0", Wanted()).verdict
        == mixed("libcudnn_graph.so.9.19.0", WANTED).verdict
        == "fail"
    )


def test_a_libcuda_newer_than_the_driver_is_forward_compatibility_wherever_it_lies():
    assert judged().loaded.forward_compat is False
    changes = {"torch-import": {"libraries": ["/usr/lib/libcuda.so.590.44.01"]}}
    assert judged(changes, wanted=Wanted()).loaded.forward_compat is True


def test_a_limitation_does_not_excuse_a_failure():
    cell = judged({"kernel-ptx": raised("(222)"), "gru": raised("something new")})
    cell.expectation = {"verdict": "fail", "cause": "ptx-unsupported-toolchain"}
    assert not meets_expectation(cell)


def test_a_driver_that_is_mounted_off_the_loaders_path_is_the_images_fault():
    def without_libcuda(**facts):
        changes = {name: {"libraries": []} for name in checks.CHECKS}
        changes["driver"] = raised("OSError: libcuda.so.1: cannot open shared object file", facts=facts, libraries=[])
        return outcome({**changes, "torch-gpu": raised("Found no NVIDIA driver", libraries=[])}, wanted=Wanted())

    assert without_libcuda() == "error gpu-not-attached"
    assert without_libcuda(driver_off_path="/usr/local/nvidia/lib64") == "fail driver-not-on-library-path"


def test_a_failed_import_does_not_make_torchs_own_wheels_look_foreign():
    wheels = {"cuda_wheels": {"cublas": ["13.1.1"]}, "torch": None}
    failed = raised(
        "undefined symbol: ncclCommResume", facts=wheels, libraries=["/env/nvidia/cu13/lib/libcublas.so.13"]
    )
    changes = {name: {"status": "not-run", "libraries": [], "facts": {"cudnn": None}} for name in checks.CHECKS}
    assert [cause.id for cause in judged({**changes, "torch-import": failed}).causes] == ["nccl-symbol-mismatch"]
