"""GKE mounts the driver at /usr/local/nvidia/lib64, and some of NVIDIA's images leave that off LD_LIBRARY_PATH.

The test node has no driver to mount, so the image holds a stand-in there, which describes a GPU and can run nothing.
"""

import pytest

from tests.support import drivers

pytestmark = pytest.mark.cluster
FOLDER = "/usr/local/nvidia/lib64"


@pytest.fixture(scope="module")
def image(images, tmp_path_factory):
    driver = drivers.stand_in(tmp_path_factory.mktemp("driver"), [("Tesla T4", "7.5")], "580.65.06")
    steps = f"COPY libcuda.so.1 {FOLDER}/\nENV LD_LIBRARY_PATH=/usr/local/cuda/lib64"
    return images("gke:1", steps, {"libcuda.so.1": driver / "libcuda.so.1"})


def test_the_image_fails_with_its_own_cause_whatever_is_allowed(validator, image):
    assert validator.run({"image": image}, "--allow-no-gpu") == 1
    assert validator.outcomes == [("fail", "driver-not-on-library-path")]
    assert f"add {FOLDER} to LD_LIBRARY_PATH" in validator.report["cells"][0]["causes"][0]["fix"]
    assert "runtime-class" not in validator.said


def test_the_matrixs_variable_reaches_the_first_look_at_the_gpu(validator, image, session_engine, registry, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {image}\n")
    matrix = {"dockerfile": "Dockerfile", "env": {"LD_LIBRARY_PATH": f"{FOLDER}:/usr/local/cuda/lib64"}}
    validator.run(matrix, "--registry", f"{registry}/gke-built", env=session_engine[1])
    (cell,) = validator.report["cells"]
    assert cell["gpu"] == "Tesla T4"  # The node's label has a dash, so this is the driver's own word.
    assert {check["name"]: check["facts"] for check in cell["checks"]}["driver"]["driver_cuda"] == "13.0"
