"""Variables and files that change what a healthy stack does, and the verdict and advice that each should get."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.gpu.conftest import BASE
from tests.support import fakes, standins

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("stocked")]

NOT_PREFERRED = {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}
"""On Hopper this imitates the GPUs where torch does not pick cuDNN attention."""
VARIABLES = {
    "unchanged": None,
    "tf32-forced": {"NVIDIA_TF32_OVERRIDE": "1", **NOT_PREFERRED},
    "tf32-at-first": {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"},
    "attention-not-preferred": NOT_PREFERRED,
}


@pytest.fixture(scope="module")
def runs(host):
    def run(name):
        return host.run(name, suite="standard", env=VARIABLES[name])

    with ThreadPoolExecutor(len(VARIABLES)) as pool:
        return dict(zip(VARIABLES, pool.map(run, VARIABLES), strict=True))


def test_forced_tf32_is_judged_as_tf32_and_its_variable_is_named(runs):
    assert runs["tf32-forced"].verdicts == ["pass tf32-tolerance"]
    assert all("NVIDIA_TF32_OVERRIDE" in runs["tf32-forced"].cell["causes"][0][part] for part in ("summary", "fix"))


def test_torchs_own_tf32_variable_leaves_the_float32_tolerance_alone(runs):
    matmul, usual = (runs[name].checks()["matmul"] for name in ("tf32-at-first", "unchanged"))
    assert (runs["tf32-at-first"].verdicts, matmul["status"]) == (runs["unchanged"].verdicts, "pass")
    assert matmul["tolerance"] == usual["tolerance"] < 1e-4


def test_a_defect_off_torchs_default_path_is_a_note(runs):
    run, usual = runs["attention-not-preferred"], runs["unchanged"].checks()
    assert (run.verdicts, run.checks()["attention-default"]["facts"]["backend"]) == (["pass"], "flash")
    assert run.cell["prediction"]["verdict"] == "pass"
    assert any("defect-attention-plan-reuse" in note for note in run.cell["notes"])
    by_default = usual["attention-default"]["facts"]["backend"] == "cudnn"
    assert usual["torch-gpu"]["facts"]["prefers_cudnn_attention"] is by_default
    assert (usual["defect-attention-plan-reuse"]["status"] == "fail") is by_default


def test_an_image_that_hides_the_gpu_fails(host):
    def run(name, value):
        steps = f'FROM {BASE}:13.0.0-runtime-ubuntu24.04\nENV CUDA_VISIBLE_DEVICES="{value}"'
        image = standins.build(host.client, f"{host.env['VALIDATOR_STORE']}/{name}:1", steps)
        return host.run(name, base_image=image)

    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(run, ("hides", "names-an-absent-gpu", "names-the-first-gpu"), ("", "64", "0")))
    assert [outcome.verdicts for outcome in outcomes] == [["fail image-hides-gpu"]] * 2 + [["pass"]]


@pytest.fixture(scope="module")
def own_package(host):
    """It gives the environment that gets broken a list of wheels that no other test has."""
    return str(fakes.wheel(host.folder, "only-here", "1", {"only_here.py": b""}))


@pytest.fixture(scope="module")
def cudnn_folder(host, own_package):
    libraries = host.run("whole", "--backend", "local", packages=[own_package]).cell["loaded"]["libraries"]["torch"]
    return next(Path(path).parent for path in libraries if "libcudnn_graph" in path)


@pytest.mark.parametrize(
    ("name", "kept_bytes", "cause"),
    [("libcudnn_heuristic.so.9", 0, "cudnn-sublibrary-not-found"), ("libcudnn_adv.so.9", 20 << 20, "binary-damaged")],
)
def test_a_broken_part_of_cudnn_is_the_one_cause_and_is_named(host, own_package, cudnn_folder, name, kept_bytes, cause):
    part = cudnn_folder / name
    whole = part.rename(host.folder / name)  # The store shares this file, so it must not be changed in place.
    try:
        if kept_bytes:
            os.truncate(shutil.copy(whole, part), kept_bytes)
        outcome = host.run(cause, "--backend", "local", packages=[own_package])
    finally:
        whole.replace(part)
    (found,) = outcome.cell["causes"]
    assert (outcome.verdicts, name in found["summary"]) == ([f"fail {cause}"], True)
