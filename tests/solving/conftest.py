"""An index of small wheels with real ELF files, whose torch releases are those of the tables."""

import os

import pytest

from tests.support import fakes
from tests.support.binaries import TORCH_SYMBOL, elf, fatbin
from validator import api

TAG = "py3-none-manylinux_2_28_x86_64"
WIDE = ("sm_70", "sm_75", "sm_80", "sm_90")
NEW_SYMBOL = "_ZN3c1013MessageLoggerC1ENS_14SourceLocationEib"


def publish(folder):
    def wheel(name, version, files, requires=()):
        fakes.wheel(folder, name, version, files, requires, TAG)

    def kernels(*targets, toolkit="12.8", ptx="8.7", **more):
        return elf(fatbin(*targets, toolkit=toolkit, ptx=ptx), **more)

    for version, cuda in (("2.7.1", 12), ("2.10.0", 12), ("2.14.1", 13)):
        symbols = (TORCH_SYMBOL, NEW_SYMBOL) if cuda == 13 else (TORCH_SYMBOL,)
        files = {"torch/lib/libc10.so": elf(soname="libc10.so", exports=symbols)}
        files["torch/lib/libtorch_cuda.so"] = os.urandom(3 << 20)  # Reading it would find it damaged.
        wheel("torch", version, files, [f"nvidia-nccl-cu{cuda}"])
    for cuda in (12, 13):
        wheel(f"nvidia-nccl-cu{cuda}", "2.27.5", {"nvidia/nccl/lib/libnccl.so.2": f"for CUDA {cuda}"})
    wheel("nvidia-cublas-cu12", "12.9.1", {"nvidia/cublas/lib/libcublas.so.12": "cuBLAS"})
    wheel("ctranslate2", "4.9.4", {"ctranslate2/_ext.so": kernels(*WIDE)})
    fakes.wheel(folder, "speech", "1.0", requires=["ctranslate2"])
    fakes.wheel(folder, "numpy", "2.2.6")
    fakes.wheel(folder, "packaging", "25.0")
    wheel("bitsandbytes", "0.47.0", {"bitsandbytes/libbitsandbytes_cuda128.so": kernels(*WIDE)}, ["torch==2.10.0"])
    for version in ("1.0", "2.0"):
        fakes.wheel(folder, "plain", version)
    for version, torch, toolkit in (("1.0", "2.10.0", "12.8"), ("2.0", "2.14.1", "13.0")):
        wheel("server", version, {"server/_C.so": kernels("sm_80", "sm_90", toolkit=toolkit)}, [f"torch=={torch}"])
    # These releases have the same metadata, so only their bytes tell them apart.
    for version, toolkit, ptx in (("1.0", "12.2", "8.2"), ("1.1", "12.2", "8.2"), ("1.2", "12.8", "8.7")):
        wheel("jitted", version, {"jitted/_C.so": kernels("sm_70", "compute_70", toolkit=toolkit, ptx=ptx)})
    for minor in range(30):
        wheel("prolific", f"1.{minor}", {"prolific/_C.so": kernels(*WIDE[minor > 7 :])})
    for version, targets in (("1.0", WIDE), ("2.0", ("sm_90", "sm_100"))):
        wheel("moving", version, {"moving/_C.so": kernels(*targets)})
    for version, symbol in (("1.0", TORCH_SYMBOL), ("2.0", NEW_SYMBOL)):
        wheel("ext", version, {"ext/_C.so": kernels(*WIDE, needs=("libc10.so",), imports=(symbol,))}, ["torch"])
    wheel("shy", "1.0", {"shy/_C.so": kernels(*WIDE, needs=("libc10.so",), imports=(TORCH_SYMBOL,))})
    wheel(
        "onnxruntime-gpu",
        "1.26.0",
        {"onnxruntime/cuda.so": kernels(*WIDE, needs=("libcudnn.so.8",))},
        ["nvidia-cudnn-cu12"],
    )
    for version in ("9.10.2", "9.29.0"):
        wheel("nvidia-cudnn-cu12", version, {"nvidia/cudnn/lib/libcudnn.so.8": version})
    fakes.source_archive(folder, "unbuilt", "1.0", more={"kernel.cu": ""})
    return folder


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("published"))


@pytest.fixture
def index(published):
    with fakes.Index(published) as serving:
        yield serving


@pytest.fixture
def site(index):
    return api.parse_matrix(f"cuda: 13.0\nindex_url: {index.url}\ntorch_index_url: {index.torch_url}")


@pytest.fixture
def solve(site):
    """Takes the packages, and the hosts as in `on="A10G@550 H100@580"`."""

    def ask(*packages, on, **more):
        gpus, drivers = zip(*(host.split("@") for host in on.split()), strict=True)
        return api.solve(*packages, gpu=gpus, driver=drivers, matrix=site, **more)

    return ask


@pytest.fixture
def command(cli, index):
    settings = ("--set", f"index_url={index.url}", "--set", f"torch_index_url={index.torch_url}")
    return lambda *words, **options: cli(*words, *settings, **options)
