import json
import random
import subprocess
import sys

import pytest

from tests.support import fakes
from tests.support.served import IndexWithImages
from tests.support.sites import ROOT, child_env

pytestmark = pytest.mark.skipif(fakes.ARCH != "x86_64", reason="the stand-in images are built for the host's CPU")
GATE = "cuda>=13.7 brand=tesla,driver>=580,driver<581 brand=nvidia,driver>=580,driver<581"
IMAGES = {
    "13.7.0-runtime-ubuntu26.04": {"NVIDIA_REQUIRE_CUDA": GATE},
    "13.7.0-cudnn-runtime-ubuntu26.04": {"NVIDIA_REQUIRE_CUDA": GATE, "NV_CUDNN_VERSION": "9.40.0.1-1"},
}
BULK = 8_000_000


def torch_wheel(folder, version, cuda):
    files = {
        "torch/version.py": f"debug = False\ncuda: Optional[str] = '{cuda}'\n",
        "torch/lib/libtorch_python.so": b"\0sm_52\0sm_80 sm_90 compute_90\0",
        "torch/lib/libtorch_cuda.so": random.Random(0).randbytes(BULK),
        "torch/include/caffe2/core/macros.h": '{"CUDNN_VERSION", "9.39.0"},',
    }
    fakes.wheel(folder, "torch", version, files, ["nvidia-cudnn-cu13==9.40.0.1"], fakes.linux_tag("3.13"))


def update(index, folder, *flags):
    command = [sys.executable, ROOT / "scripts/update_catalog.py", "--data", folder, *index.flags, *flags]
    return subprocess.run(command, env=child_env(), capture_output=True, text=True)


def test_learns_a_new_release_without_downloading_it(tmp_path):
    main, extra, data = tmp_path / "main", tmp_path / "extra", tmp_path / "data"
    torch_wheel(main, "2.30.0", "13.5")
    torch_wheel(extra, "2.30.0+cu130", "13.0")
    fakes.wheel(main, "nvidia-cudnn-cu13", "9.40.0.1", tag=fakes.linux_tag())
    fakes.wheel(main, "numpy", "2.2.6")
    types = " ".join(
        f"(CUDAAPI *PFN_{name})" for name in ("cuOld_v2000", "cuOld_v13070", "cuNew_v13070_ptsz", "cuNew_v13070")
    )
    fakes.wheel(main, "nvidia-cuda-runtime", "13.7.1", {"nvidia/cudaTypedefs.h": types}, tag=fakes.linux_tag())
    with IndexWithImages(main, IMAGES, {"whl/cu130": extra}) as index:
        done = update(index, data)
    assert done.returncode == 0, done.stderr
    tables = {path.stem: json.loads(path.read_text()) for path in data.glob("*.json")}
    archs = ["sm_80", "sm_90", "compute_90"]
    facts = {"cudnn": "9.40.0.1", "cudnn_compiled": "9.39.0", "archs": archs, "download_bytes": BULK}
    assert tables == {
        "cudnn": {"nvidia-cudnn-cu13 x86_64": ["9.40.0.1"]},
        "torch_pypi": {"2.30.0": {"x86_64": {"build": "cu135", "pythons": ["3.13"], **facts}}},
        "torch_builds": {"2.30 cu130 x86_64": facts},
        "driver_symbols": {"13.7": ["cuNew", "cuOld_v2"]},
        "images": {"13.7.0": {"os": ["ubuntu26.04"], "cudnn": "9.40.0"}},
        "image_gates": {"13.7": {"branches": [580], "brands": ["nvidia", "tesla"]}},
    }
    assert index.bytes_served < BULK


def test_a_source_that_refuses_leaves_its_table_alone(tmp_path):
    table = tmp_path / "cudnn.json"
    table.write_text('{"kept": []}')
    with IndexWithImages(tmp_path, {}) as index:
        index.fail("cudnn", status=401)
        done = update(index, tmp_path, "--only", "cudnn")
    assert (done.returncode, table.read_text()) == (1, '{"kept": []}')
    assert "cudnn: left as it is" in done.stderr
