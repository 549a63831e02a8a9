"""Images whose variables or files once led to a wrong verdict or to wrong advice."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gpu.test_gallery import CUDNN
from tests.support import standins

pytestmark = pytest.mark.gpu

NOT_PREFERRED = "ENV TORCH_CUDNN_SDPA_DEPRIORITIZED=1"
STEPS = {
    "unchanged": "ENV UNCHANGED=1",
    "hides-the-gpu": 'ENV CUDA_VISIBLE_DEVICES=""',
    "names-the-first-gpu": "ENV CUDA_VISIBLE_DEVICES=0",
    "tf32-forced": f"ENV NVIDIA_TF32_OVERRIDE=1\n{NOT_PREFERRED}",
    "tf32-at-first": "ENV TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1",
    "attention-not-preferred": NOT_PREFERRED,
    "attention-not-preferred-no-nvrtc": f"{NOT_PREFERRED}\nRUN find /usr/local /opt -name 'libnvrtc-builtins*' -delete",
    "no-heuristic": f"RUN rm {CUDNN}/libcudnn_heuristic.so.9",
    "adv-cut-short": f"RUN truncate -s 20M {CUDNN}/libcudnn_adv.so.9",
}


@pytest.fixture(scope="module")
def run(host):
    parent = f"{host.env['VALIDATOR_STORE']}/verdicts:parent"
    cell = host.run("parent").cell["id"]
    assert host.cli("build", "parent", "--cell", cell, "--tag", parent).returncode == 0

    def derive(name):
        tag = f"{host.env['VALIDATOR_STORE']}/verdicts:{name}"
        return standins.build(host.client, tag, f"FROM {parent}\n{STEPS[name]}")

    with ThreadPoolExecutor(8) as pool:
        return host.run_images("verdicts", pool.map(derive, STEPS), suite="standard")


def seen(run, name):
    place = list(STEPS).index(name)
    return run.verdicts[place], run.cells[place], run.checks(place)


def test_an_image_that_hides_the_gpu_fails(run):
    assert seen(run, "hides-the-gpu")[0] == "fail image-hides-gpu"
    assert seen(run, "names-the-first-gpu")[0] == seen(run, "unchanged")[0]


def test_forced_tf32_is_judged_as_tf32_and_its_variable_is_named(run):
    verdict, cell, _ = seen(run, "tf32-forced")
    assert verdict == "pass tf32-tolerance"
    assert all("NVIDIA_TF32_OVERRIDE" in cell["causes"][0][part] for part in ("summary", "fix"))


def test_torchs_own_tf32_variable_leaves_the_float32_tolerance_alone(run):
    (verdict, _, checks), (usual_verdict, _, usual) = seen(run, "tf32-at-first"), seen(run, "unchanged")
    assert (verdict, checks["matmul"]["status"]) == (usual_verdict, "pass")
    assert checks["matmul"]["tolerance"] == usual["matmul"]["tolerance"] < 1e-4


def test_a_defect_off_torchs_default_path_is_a_note(run):
    verdict, cell, checks = seen(run, "attention-not-preferred")
    assert (verdict, checks["attention-default"]["facts"]["backend"]) == ("pass", "flash")
    assert any("defect-attention-plan-reuse" in note for note in cell["notes"])
    _, _, usual = seen(run, "unchanged")
    by_default = usual["attention-default"]["facts"]["backend"] == "cudnn"
    assert usual["torch-gpu"]["facts"]["prefers_cudnn_attention"] is by_default
    assert (usual["defect-attention-plan-reuse"]["status"] == "fail") is by_default


def test_attention_that_torch_does_not_pick_is_optional(run):
    _, _, checks = seen(run, "attention-not-preferred-no-nvrtc")
    assert [checks["attention"][field] for field in ("cause", "optional")] == ["cudnn-needs-nvrtc", True]


@pytest.mark.parametrize(
    ("name", "cause", "file"),
    [
        ("no-heuristic", "cudnn-sublibrary-not-found", "libcudnn_heuristic.so.9"),
        ("adv-cut-short", "binary-damaged", "libcudnn_adv.so.9"),
    ],
)
def test_a_broken_part_of_cudnn_is_the_one_cause_and_is_named(run, name, cause, file):
    verdict, cell, _ = seen(run, name)
    # The known defects of this cuDNN are there in every image.
    (found,) = [finding for finding in cell["causes"] if finding["id"] != "cudnn-wrong-results"]
    assert (verdict, file in found["summary"]) == (f"fail {cause}", True)
