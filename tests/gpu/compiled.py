"""Programs and an extension for the gallery, compiled by this machine's nvcc, which must be that of CUDA 13.0."""

import io
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.support import binaries
from tests.support.services import Unavailable
from validator.binaries.reading import read_file

SOURCE = """
#include <cstdio>
__global__ void add_one(float *x) { x[threadIdx.x] += 1; }
extern "C" int launch() {
    float *x;
    cudaMalloc(&x, 128);
    add_one<<<1, 32>>>(x);
    cudaError_t status = cudaGetLastError();
    puts(cudaGetErrorString(status ? status : cudaDeviceSynchronize()));
    return status;
}
int main() { return launch(); }
"""
_OPTIONS = {
    "working": ["-arch=all-major"],
    "newer-ptx": ["--no-compress", "-gencode=arch=compute_75,code=compute_75"],
    "relocatable": ["-arch=sm_75", "-rdc=true"],
    "extension": ["-shared", "-Xcompiler", "-fPIC", "-gencode=arch=compute_80,code=sm_80"],
}


def files(folder):
    """A build context, as a path for each name."""
    if not shutil.which("nvcc"):
        raise Unavailable("there is no nvcc")
    folder.mkdir()
    (folder / "add.cu").write_text(SOURCE)
    with ThreadPoolExecutor() as pool:
        commands = [["nvcc", *options, "add.cu", "-o", name] for name, options in _OPTIONS.items()]
        list(pool.map(lambda command: subprocess.run(command, cwd=folder, check=True), commands))
    (folder / "newer-ptx").write_bytes(_with_newer_ptx((folder / "newer-ptx").read_bytes()))
    package = {"fused_ops/__init__.py": b"", "fused_ops/libops.so": (folder / "extension").read_bytes()}
    site = binaries.installed("fused-ops", "1.0", package, site="site")
    site["site/fused_ops-1.0.dist-info/METADATA"] = b"Metadata-Version: 2.1\nName: fused-ops\nVersion: 1.0\n"
    binaries.write(folder, site)
    return {name: folder / name for name in ("working", "newer-ptx", "relocatable", *site)}


def _with_newer_ptx(program):
    """What CUDA 13.1 would have written: PTX 9.1, both in the text and in the header of its fatbin entry."""
    (code,) = read_file(io.BytesIO(program), len(program), "/program").device_code
    changed = bytearray(program.replace(b".version 9.0", b".version 9.1"))
    struct.pack_into("<HH", changed, code.offset + 16 + 24, 1, 9)
    return bytes(changed)
