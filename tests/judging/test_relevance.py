"""No healthy stack is blamed, and each failure is told with its own evidence. The recordings are an H100's."""

from dataclasses import replace

import pytest

from tests.judging.test_verdict import WANTED, judged, outcome, raised
from validator.judging import failed_checks, identity
from validator.judging.evidence import Transcript, Wanted
from validator.judging.facts import Facts
from validator.model import CheckResult

SITE = "/env/lib/python3.12/site-packages"
PASSED = {"status": "pass", "ended": None, "cause": None, "detail": ""}
WRONG = {"status": "fail", "ended": "mismatch", "cause": "cudnn-wrong-results", "detail": "the output is off"}
WHEELS = {"cublas": ["13.1.0.3"], "nccl": ["2.28.9"], "nvjitlink": ["13.0.88"], "cufft": ["11.3.3.83", "12.0.0.61"]}


def asked(answer):
    return {"torch-gpu": {"facts": {"prefers_cudnn_attention": answer}}}


@pytest.mark.parametrize("capability", ["8.0", "8.6", "8.9", "12.0"])
@pytest.mark.parametrize("answer", [False, None])
def test_a_defect_off_torchs_default_path_is_a_note(capability, answer):
    cell = judged(asked(answer), "standard", capability=capability, required=["no-defects"])
    assert (cell.verdict, cell.causes, cell.features["no-defects"]) == ("pass", [], "pass")
    assert len([note for note in cell.notes if "defect-attention-plan-reuse" in note]) == 1


def test_torchs_own_answer_outweighs_the_catalog():
    assert outcome(asked(False), "standard") == "pass"
    assert outcome(asked(True), "standard", capability="8.0") == "limited cudnn-wrong-results"


def test_attention_that_torch_does_not_pick_only_limits_a_cell_unless_it_is_required():
    no_nvrtc = {"attention": raised("No execution plans support the graph", facts={"nvrtc_trouble": "not found"})}
    assert outcome(asked(False) | no_nvrtc) == "limited cudnn-needs-nvrtc"
    assert outcome(asked(True) | no_nvrtc) == "fail cudnn-needs-nvrtc"
    assert outcome(asked(False) | {"attention": WRONG}) == "limited cudnn-wrong-results"
    assert outcome(asked(False) | {"attention": WRONG}, required=["attention"]) == "fail cudnn-wrong-results"
    assert outcome(asked(False) | {"attention-default": WRONG}, "standard") == "fail cudnn-wrong-results"


def test_a_defect_in_torchs_plan_cache_is_not_laid_on_cudnn():
    (cause,) = judged({"defect-attention-mask": PASSED, "defect-attention-one-query": PASSED}, "standard").causes
    assert "try torch 2.14" in cause.fix and "use another cuDNN release" not in cause.fix
    assert "for defect-attention-plan-reuse, try torch 2.14" in judged(suite="standard").causes[0].fix


@pytest.mark.parametrize(("cudnn", "told"), [("9.19.0", True), ("9.25.0", True), ("9.24.1", False), ("9.25.1", False)])
def test_a_defect_that_its_check_may_miss_is_still_told(cudnn, told):
    cell = judged({"cudnn-load": {"facts": {"cudnn": cudnn}}}, capability="10.0", wanted=Wanted())
    assert any("pytorch#193893" in note for note in cell.notes) is told


def test_a_toolkit_that_does_not_know_the_gpu_only_limits_an_existing_image():
    refused = {
        "kernel-cubin": raised("invalid value", facts={"target": "sm_120"}),
        "nvrtc": {"facts": {"nvrtc_archs": [90]}},
    }
    assert outcome(refused, capability="12.0", wanted=Wanted()) == "limited nvrtc-arch-unsupported"
    assert outcome(refused, capability="12.0") == "fail nvrtc-arch-unsupported"
    old_torch = {"torch-import": {"facts": {"torch_cuda": "12.4"}}}
    assert outcome(refused | old_torch, capability="12.0", wanted=Wanted()) == "fail nvrtc-arch-unsupported"


@pytest.mark.parametrize(
    ("library", "built", "existing"),
    [
        ("libcublasLt.so.13.2.0.9", "fail cublas-library-mix", "fail cublas-library-mix"),
        ("libcublasLt.so.13", "fail cublas-library-mix", "fail cublas-library-mix"),
        ("libcublasLt.so.13.1.0.3", "pass", "pass"),
        ("libcublasLt.so.12.8.4.1", "pass", "pass"),
        ("libnccl.so.2.30.1", "fail wrong-library-loaded", "pass"),
        ("libcufft.so.12.1.0.31", "fail wrong-library-loaded", "pass"),
        ("libcufft.so.12.0.0.61", "pass", "pass"),
        ("libnvJitLink.so.13.1.80", "pass", "pass"),
    ],
)
def test_a_cuda_library_from_the_image(library, built, existing):
    changes = {
        "torch-import": {"facts": {"cuda_wheels": WHEELS}},
        "conv": {"libraries": [f"/usr/local/cuda/lib64/{library}"]},
    }
    assert (outcome(changes), outcome(changes, wanted=Wanted())) == (built, existing)


@pytest.mark.parametrize(
    ("value", "hides"),
    [
        *((value, True) for value in ("", " ", "-1", "none", "NoDevFiles", "all", "2", "-1,0", "GPU-cc", '""')),
        *((value, False) for value in (None, "0", "1", " 1 ,0", "0,-1", "0,1,2,3,4,5,6,7", "GPU-aa")),
    ],
)
def test_an_image_that_hides_the_gpu_from_its_users(value, hides):
    transcript = Transcript("token")
    transcript.image_cuda_devices = value
    cause = identity.identify(transcript, replace(WANTED, gpu_uuids=("GPU-aa11", "GPU-bb22")), True)[0].cause
    assert (cause == "image-hides-gpu") is hides


def test_a_missing_part_of_cudnn_is_the_one_cause_and_is_named():
    lacking = raised(
        f"{SITE}/nvidia/cudnn/lib lacks libcudnn_heuristic.so.9", facts={"missing_files": ["libcudnn_heuristic.so.9"]}
    )
    changes = {"cudnn-parts": lacking, "conv": raised("CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"), "gru": raised("odd")}
    (cause,) = judged(changes).causes
    assert (cause.id, "libcudnn_heuristic.so.9" in cause.summary) == ("cudnn-sublibrary-not-found", True)


@pytest.mark.parametrize(
    ("name", "fields", "follows"),
    [
        (
            "torch-import",
            {"ended": "crash", "cause": "check-crashed", "facts": {"exit": -7}},
            True,
        ),
        ("gru", {"cause": "cudnn-sublibrary-not-found"}, True),
        ("matmul", {"cause": "unknown"}, False),
        ("gru", {"cause": "cudnn-wrong-results"}, False),
    ],
)
def test_which_failures_follow_from_a_damaged_file(name, fields, follows):
    check = CheckResult(name=name, status="fail", **fields)
    assert failed_checks.follows_from_damage(check, ["/usr/lib/libcudnn_adv.so.9"]) is follows
    assert not failed_checks.follows_from_damage(check, [])


def own(name, output):
    detail = "the process exited with status 1"
    return CheckResult(name=name, status="fail", ended="exception", detail=detail, output=output, facts={"kind": "run"})


@pytest.mark.parametrize(
    "error",
    [
        "OSError: libcublas.so.12: cannot open shared object file: No such file or directory",
        "./solver: error while loading shared libraries: libcudart.so.12: cannot open shared object file",
        "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "ModuleNotFoundError: No module named 'einops'",
    ],
)
def test_a_cause_never_hides_the_users_checks_or_their_error(error):
    epilogue = "=== short test summary info ===\nERROR tests/test_a.py\n!!! Interrupted: 1 error during collection !!!"
    checks = [own("first", f"Traceback\n{error}"), own("second", f"    import x\nE   {error}\n{epilogue}")]
    (cause,) = {failed_checks.cause_of(check, Transcript("token"), Facts()) for check in checks}
    for shown in (checks, checks[1:]):
        summary = failed_checks.problem(cause, shown, Facts()).summary
        assert [word for word in (error, *(check.name for check in shown)) if word not in summary] == []
