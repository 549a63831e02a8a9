import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.matrix import spellings
from validator.matrix.model import AXES

KEYS = {
    "cuda": ["CUDA", "cuda-version", "cuda_versions", "cudaVer", "CUDAVersion", "CUDA version", "cuda-toolkit"],
    "cudnn": ["cuDNN", "CUDNN", "cuDNN-version", "cudnn_ver"],
    "torch": ["pytorch", "PyTorch", "torch_version", "pytorch-version"],
    "python": ["py", "python-version"],
    "flavor": ["flavour"],
    "driver": ["driver", "driver-version"],
    "index_url": ["index-url", "indexUrl"],
}
VALUES = {
    ("cuda", "12.8"): ["12.8", "cu128", "+cu128", "128", "CUDA 12.8", "cuda12.8", "v12.8", "12.8.x", "==12.8.*"],
    ("cuda", "12.8.1"): ["12.8.1", "12.8.1.0"],
    ("cuda", "9.2"): ["cu92"],
    ("cuda", ">=12.4,<13"): [">=12.4,<13", ">= 12.4, < 13", ">=12.4 <13"],
    ("cudnn", "9.24"): ["9.24", "v9.24", "cudnn9.24"],
    ("cudnn", "9.10.2"): ["91002"],
    ("cudnn", "8.9.2"): ["8902"],
    ("cudnn", "9"): ["9", "9.x", "cudnn9"],
    ("cudnn", "9.19.0.56"): ["9.19.0.56"],
    ("cudnn", "bundled"): ["Bundled"],
    ("cudnn", "image"): ["image"],
    ("torch", "2.10"): ["2.10", "v2.10", "2.10.*", "torch==2.10", "PyTorch 2.10"],
    ("torch", "2.8.0+cu126"): ["2.8.0+CU126"],
    ("torch", "2.17.0.dev20261224+cu132"): ["2.17.0.dev20261224+cu132"],
    ("torch", "nightly+cu132"): ["nightly+cu132"],
    ("torch", "latest"): ["Latest"],
    ("torch", "https://mirror.test/Whl"): ["https://mirror.test/Whl/"],
    ("python", "3.10"): ["3.10", "310", "cp310", "py3.10", "python3.10"],
    ("python", "3.9"): ["39"],
    ("os", "ubuntu22.04"): ["22.04", "Ubuntu 22.04", "ubuntu-22.04", "ubuntu2204"],
    ("os", "rockylinux9"): ["rockylinux9"],
    ("flavor", "devel"): ["Devel"],
    ("image", "registry.test:5000/team/App:V1"): ["registry.test:5000/team/App:V1"],
}


@pytest.mark.parametrize("key", KEYS)
def test_keys(key):
    assert {spellings.key(text) for text in KEYS[key]} == {key}


@pytest.mark.parametrize("selector", [False, True])
@pytest.mark.parametrize(("axis", "normal"), VALUES)
def test_values(axis, normal, selector):
    assert {spellings.value(axis, text, selector=selector) for text in VALUES[axis, normal]} == {normal}


@pytest.mark.parametrize(
    ("axis", "text", "major"),
    [("cuda", "13", "13"), ("cuda", "cu13", "13"), ("cuda", "12.x", "12"), ("torch", "2", "2")],
)
def test_only_a_selector_may_stop_at_the_major(axis, text, major):
    assert spellings.value(axis, text, selector=True) == major
    with pytest.raises(spellings.BadValue, match="a version such as"):
        spellings.value(axis, text)


@pytest.mark.parametrize(
    ("axis", "text", "fix"),
    [
        ("cuda", "12,8", "write 12.8"),
        ("cuda", "12.8, 13.0", "a list in brackets"),
        ("cuda", "12.8 13.0", "a list in brackets"),
        ("cuda", "\uff11\uff12\uff18", "12.8"),
        ("cuda", ">=cu124", "not a valid range"),
        ("cuda", ">=12.4,", "not a valid range"),
        ("torch", "2.8.0+cpu", "2.8.0\\+cu126"),
        ("torch", "2.8.0+cu12", "2.8.0\\+cu126"),
        pytest.param("torch", "2." + "1" * 5000, "such as 2.10", id="endless"),
        ("torch", "https://ann:pw@mirror.test/whl", "netrc"),
        ("python", "2.7", "3.12"),
        ("os", "ubuntu-latest", "ubuntu24.04"),
        ("flavor", "slim", "base, runtime or devel"),
        ("image", "https://registry.test/app", "REPOSITORY:TAG"),
        ("image", "ann:pw@registry.test/app", "no login"),
    ],
)
def test_a_bad_value_is_told_what_is_right(axis, text, fix):
    with pytest.raises(spellings.BadValue, match=fix):
        spellings.value(axis, text)


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.sampled_from(AXES), st.lists(st.sampled_from([*"0123.,+<>=~*vx ", "cu", "12", "3.", "9.", "py"]), max_size=5))
def test_normalising_twice_changes_nothing(axis, pieces):
    normal = None
    with contextlib.suppress(spellings.BadValue):
        normal = spellings.value(axis, "".join(pieces).strip())
    assert normal is None or spellings.value(axis, normal) == normal
