"""Real ELF files, linked by the C compiler, around fatbins with the headers that nvcc writes."""

import base64
import functools
import hashlib
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from tests.support.services import Unavailable

TORCH_SYMBOL = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"


def fatbin(*targets, ptx="9.0", toolkit="13.0", kernels=True):
    """Each target is spelled as for nvcc: sm_86, sm_90a or compute_80."""
    body = b""
    for target in targets:
        kind, arch, suffix = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target).groups()
        major, minor = map(int, (ptx if kind == "compute" else "1.8" if toolkit >= "13" else "1.7").split("."))
        payload = _cubin(toolkit, kernels) if kind == "sm" else f".version {ptx}\n".encode().ljust(64, b"\0")
        flags = 0x11 | {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
        header = struct.pack(
            "<HHIQ8xHHI8xQ16x", 1 + (kind == "sm"), 0x101, 64, len(payload), minor, major, int(arch), flags
        )
        body += header + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def _cubin(toolkit, kernels):
    version = 1 if toolkit >= "13" else int(toolkit.replace(".", ""))
    note = f"Cuda compilation tools, release {toolkit}, V{toolkit}.88" if version == 1 else ""
    text = f"{note}\0{'.text.kernel' if kernels else ''}".encode()
    return (b"\x7fELF\x02\x01\x01".ljust(20, b"\0") + bytes([version])).ljust(64, b"\0") + text.ljust(128, b"\0")


@functools.cache
def elf(code=b"", soname=None, needs=(), imports=(), exports=(), runpath=None, program=False):
    """The bytes of a shared library or a program whose section .nv_fatbin holds `code`."""
    if not shutil.which("cc"):
        raise Unavailable("there is no C compiler")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        lines = [f"extern void {name}(void); void *use_{name} = {name};" for name in imports]
        lines += [f"void {name}(void) {{}}" for name in exports]
        if code:
            data = ",".join(map(str, code))
            lines.append(f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{data}}};')
        (work / "source.c").write_text("\n".join([*lines, "int main(void) { return 0; }" if program else ""]))
        command = ["cc", "-fPIC", "-o", "out", "source.c", "-Wl,--no-as-needed", *([] if program else ["-shared"])]
        for name in needs:
            (work / name).write_bytes(elf(soname=name))
            command.append(name)
        command += [f"-Wl,-soname,{soname}"] if soname else []
        command += [f"-Wl,-rpath,{runpath}"] if runpath else []
        subprocess.run(command, cwd=work, check=True)
        return (work / "out").read_bytes()


def write(root, files):
    """`files` maps a path under `root` to its bytes, or to the text of a symbolic link."""
    for name, content in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        else:
            path.write_bytes(content)
            path.chmod(0o755)
    return root


def installed(name, version, files, site="/venv/site-packages"):
    """The files of a distribution as an installer leaves them, with their RECORD."""
    rows = [
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b'=').decode()},{len(data)}\n"
        for path, data in files.items()
    ]
    record = {f"{name.replace('-', '_')}-{version}.dist-info/RECORD": "".join(rows).encode()}
    return {f"{site}/{path}": data for path, data in {**files, **record}.items()}


def system():
    return {"/usr/lib/libc.so.6": elf(soname="libc.so.6")}


def torch(cuda=13, targets=("sm_75", "sm_80", "sm_90", "sm_100", "sm_120"), linalg=None):
    """A torch with its CUDA runtime, laid out as the wheels are."""
    cudart, toolkit = f"libcudart.so.{cuda}", {12: "12.8", 13: "13.0"}[cuda]
    libraries = {
        "torch/__init__.py": b"",
        "torch/lib/libc10.so": elf(soname="libc10.so", exports=(TORCH_SYMBOL,)),
        "torch/lib/libtorch_cuda.so": elf(fatbin(*targets, toolkit=toolkit), "libtorch_cuda.so", ("libc10.so", cudart)),
        "torch/lib/libtorch_cuda_linalg.so": elf(fatbin(*linalg or targets, toolkit=toolkit), needs=("libc10.so",)),
    }
    runtime = installed("nvidia-cuda-runtime", f"{toolkit}.1", {f"nvidia/lib/{cudart}": elf(soname=cudart)})
    return {**system(), **installed("torch", "2.11.0", libraries), **runtime}
