import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from validator.judging.facts import Facts
from validator.judging.judge import worded
from validator.judging.problems import Problem, Weight
from validator.libraries.table import LIBRARIES
from validator.probe.packages.steps import STEPS, Steps

CUDA_12 = Facts(torch="2.10.0+cu128", torch_cuda="12.8", driver="570.86.10")
CUDA_13 = Facts(torch="2.14.1+cu130", torch_cuda="13.0", driver="580.65.06")
MISSING, OTHER_TORCH = "cuda-library-not-found", "extension-built-for-other-torch"


def culprit(package, version=None, cuda=None, library=None):
    return {"package": package, "version": version, "cuda": cuda, "library": library}


def finding(cause, broken, facts):
    return worded(Problem(cause, Weight.BREAKS, **broken), facts)


def fix_for(cause, broken, facts):
    return finding(cause, broken, facts).fix


def requirements(cause, broken, facts):
    """What the remedies install. The fix must say the same."""
    found = finding(cause, broken, facts)
    installed = [value for remedy in found.remedies if remedy.action in ("pin", "add") for value in remedy.values]
    assert re.findall(r"(?<!\w)'(\S+?)'", found.fix) == installed
    return installed


@pytest.mark.parametrize(
    ("cause", "broken", "facts", "expected"),
    [
        (MISSING, culprit("onnxruntime-gpu", "1.26.0", "12.8"), CUDA_13, "onnxruntime-gpu>=1.27,<=1.32.0"),
        (MISSING, culprit("onnxruntime-gpu", "1.32.0", "13"), CUDA_12, "onnxruntime-gpu>=1.19,<=1.26.0"),
        (MISSING, culprit("ctranslate2", "4.9.4", "12.8", "libcublas.so.12"), CUDA_13, "nvidia-cublas-cu12"),
        (MISSING, culprit("ctranslate2", "4.9.5", "12.8", "libcublas.so.12"), Facts(), "nvidia-cublas-cu12"),
        (
            MISSING,
            culprit("ctranslate2", "4.4.0", "12.2", "libcudnn_ops_infer.so.8"),
            CUDA_12,
            "ctranslate2>=4.6.3,<=4.9.4",
        ),
        (MISSING, culprit("cupy-cuda12x", "14.2.0", None, "libcublas.so.12"), CUDA_13, "cupy-cuda13x"),
        (MISSING, culprit("torchaudio", "2.11.0", "13.0", "libcudart.so.13"), CUDA_12, "torchaudio==2.10.0"),
        (MISSING, culprit("ops", "1", "13.0", "libnppc.so.13"), CUDA_13, "nvidia-npp"),
        (OTHER_TORCH, culprit("torchcodec", "0.10.0"), CUDA_13, "torchcodec==1.0.0"),
        (OTHER_TORCH, culprit("xformers", "0.0.31"), CUDA_12, "xformers==0.0.34"),
        (OTHER_TORCH, culprit("torchvision", "0.23.0"), CUDA_12, "torchvision==0.25.0"),
        ("package-lacks-cuda-build", culprit("bitsandbytes", "0.47.0"), CUDA_13, "bitsandbytes==0.50.2"),
        ("driver-too-old", culprit("cupy-cuda13x", "14.2.0"), Facts(driver="535.104.05"), "cupy-cuda12x"),
    ],
)
def test_the_fix_names_what_to_install(cause, broken, facts, expected):
    assert requirements(cause, broken, facts) == [expected]


@pytest.mark.parametrize("package", ["ops", *(library.distributions[0].replace("?", "2") for library in LIBRARIES)])
@pytest.mark.parametrize("missing", ["libcublas.so.12", "libcudnn.so.8", "libcudnn_ops.so.9", "libnccl.so.2"])
def test_nothing_is_advised_that_would_overwrite_the_libraries_of_torch(package, missing):
    advised = requirements(MISSING, culprit(package, "1.0", "12.8", missing), CUDA_13)
    assert not [name for name in advised if re.search(r"cudnn|nccl|and-cuda|\[cuda12", name)]


def test_without_torch_cudnn_is_among_the_wheels_to_add():
    assert "nvidia-cudnn-cu13" in requirements(
        MISSING, culprit("onnxruntime-gpu", "1.32.0", "13", "libcublas.so.13"), Facts()
    )


def test_cuda_13_is_offered_only_to_a_driver_that_runs_it():
    broken = culprit("ops", "1", "13.0", "libcudart.so.13")
    assert fix_for(MISSING, broken, CUDA_12) == "install a build of ops for CUDA 12"
    assert "a build of torch for CUDA 13" in fix_for(MISSING, broken, Facts(torch_cuda="12.8", driver="580.65.06"))
    alone = culprit("onnxruntime-gpu", "1.32.0", "13", "libcublas.so.13")
    assert requirements(MISSING, alone, Facts(driver="570.86.10")) == ["onnxruntime-gpu>=1.19,<=1.26.0"]


def test_a_torch_from_another_index_needs_its_companions_from_there():
    facts, broken = Facts(torch="2.10.0+cu130", torch_cuda="13.0"), culprit("torchaudio", "2.10.0", "12.8")
    (remedy,) = finding(MISSING, broken, facts).remedies
    assert (remedy.action, remedy.names, remedy.index) == ("other-build", ("torchaudio",), "cu130")


def test_every_requirement_in_the_table_is_valid():
    torches = [(2, minor, 0) for minor in range(20)]
    texts = [text for library in LIBRARIES for line in library.for_cuda.values() for text in line.split()]
    texts += [library.for_torch(torch) for library in LIBRARIES if library.for_torch for torch in torches]
    assert len({Requirement(text).name for text in texts if text}) > 12


def test_the_manual_says_which_operations_have_run_on_a_gpu():
    page = (Path(__file__).parents[3] / "docs/packages.md").read_text("utf-8")
    rows = {row[1].strip(): row[-2].strip() for line in page.splitlines() if len(row := line.split("|")) == 6}
    steps = {library.name: STEPS.get(library.name, Steps()) for library in LIBRARIES}
    assert set(STEPS) <= set(steps)
    said = {name: "Yes" if step.tried_on_gpu else "No" for name, step in steps.items() if step.run}
    assert {name: rows.get(name) for name in said} == said


@pytest.mark.parametrize(("driver", "toolkits"), [("580.65.06", [("set-axis", "13.0")]), ("570.86.10", [])])
def test_without_torch_the_toolkit_or_the_release_gives_way(driver, toolkits):
    broken = culprit("onnxruntime-gpu", "1.32.0", "13", "libcublas.so.13")
    remedies = finding(MISSING, broken, Facts(driver=driver, cuda="12.8")).remedies
    assert [(one.action, *one.values) for one in remedies] == [*toolkits, ("pin", "onnxruntime-gpu>=1.19,<=1.26.0")]


def test_nvidias_own_libraries_are_mended_by_their_axes():
    cudnn = {"file": "/site/nvidia/cudnn/lib/libcudnn_ops.so.9", "cuda": "13"}
    volta = Facts("535.104.05", gpu="V100", capability="7.0")
    first = [finding(cause, cudnn, volta).remedies[0] for cause in ("driver-too-old", "cudnn-arch-dropped")]
    assert [(*remedy.names, *remedy.values) for remedy in first] == [("cuda", "12.2"), ("cudnn", "9.10")]


@pytest.mark.parametrize(("built_for", "toolkit"), [("12.8", "12.8"), ("12", "12.9")])
def test_the_toolkit_that_is_offered_is_never_merely_the_first_of_its_major(built_for, toolkit):
    broken = culprit("ops", "1", built_for, "libcublas.so.12")
    assert finding(MISSING, broken, Facts(cuda="13.0")).remedies[0].values == (toolkit,)
