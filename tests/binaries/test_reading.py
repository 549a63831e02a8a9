"""One file at a time: made-up ones, damaged ones, and real ones beside NVIDIA's cuobjdump."""

import collections
import io
import json
import os
import random
import re
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support import standins
from tests.support.binaries import TORCH_SYMBOL, elf, fatbin
from validator.binaries import elf as elf_reader
from validator.binaries import fatbin as fatbin_reader
from validator.binaries.model import Binary
from validator.binaries.reading import read_file, read_stream
from validator.binaries.source import Source
from validator.catalog import driver_symbols

KERNEL = "__global__ void k(float *x) { x[0] += 1; }\nint main() { k<<<1, 1>>>(0); }\n"


def read(data, path="/lib/ops.so"):
    return read_file(io.BytesIO(data), len(data), path)


def extension():
    code = fatbin("sm_80", "sm_90a", "sm_100f", "compute_90", ptx="9.1") * 2 + bytes(24) + fatbin("sm_75")
    return elf(code, "ops.so", ("libc10.so", "libcudart.so.13"), (TORCH_SYMBOL, "other"), runpath="$ORIGIN/a:/b")


def test_a_library_tells_its_needs_and_each_kind_of_its_device_code():
    found = read(extension())
    assert (found.soname, found.needed[:2], found.program) == ("ops.so", ("libc10.so", "libcudart.so.13"), False)
    assert (found.search_path, found.imports, found.toolkit) == (("$ORIGIN/a", "/b"), (TORCH_SYMBOL,), "13.0")
    assert [(c.cubins, c.ptx, c.ptx_version, c.count) for c in found.device_code] == [
        (("sm_80", "sm_90a", "sm_100f"), ("compute_90",), "9.1", 2),
        (("sm_75",), (), None, 1),
    ]
    lone = found.device_code[1]
    assert extension()[lone.offset : lone.offset + lone.size] == fatbin("sm_75")


def test_a_value_survives_json_and_ignores_the_fields_of_a_later_release():
    found = read(extension())
    assert Binary.from_json({**json.loads(json.dumps(found.to_json())), "later": 1}) == found


def test_a_member_of_a_tar_stream_reads_as_the_file_does():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("ops.so")
        member.size = len(extension())
        archive.addfile(member, io.BytesIO(extension()))
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue()), mode="r|gz") as archive:
        assert read_stream(archive.extractfile(archive.next()), "/lib/ops.so") == read(extension())


def test_a_fatbin_with_lto_ir_and_no_cubin_is_a_linkers_input():
    def with_lto_ir(target):
        whole, last = bytearray(fatbin(target, "compute_80")), len(fatbin(target))
        whole[last] = 8
        return read(bytes(whole), "/shim.fatbin")

    assert [len(with_lto_ir(target).device_code) for target in ("compute_80", "sm_80")] == [0, 1]


def test_a_fatbin_without_kernels_is_no_device_code():
    found = read(elf(fatbin("sm_90", kernels=False) + fatbin() + fatbin("sm_80", toolkit="12.4"), program=True), "/app")
    assert ([code.cubins for code in found.device_code], found.program) == ([("sm_80",)], True)


@pytest.mark.parametrize(
    ("data", "damage"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"version https://git-lfs.example/spec/v1\n", "is not an ELF file"),
        (lambda: extension()[:5000], "is cut short: it has 5000 bytes"),
        (lambda: extension()[:-10], "ends before its section table does"),
        (lambda: extension().replace(b"\x50\xed\x55\xba", b"\x51\xed\x55\xba"), "has a broken fatbin at"),
    ],
)
def test_damage_is_recorded(data, damage):
    assert read(data()).damage.startswith(damage)


@pytest.mark.parametrize(
    ("data", "path"),
    [
        (b"/* GNU ld script */\nGROUP ( /lib/libc.so.6 )", "/lib/libc.so"),
        (b"#!/bin/sh\n", "/bin/tool"),
        (b"\x7fELF\x01\x01" + bytes(99), "/lib32/libc.so.6"),
    ],
)
def test_what_is_something_else_is_not_damaged(data, path):
    assert read(data, path) is None


class Metered(io.BytesIO):
    reads = 0

    def read(self, size=-1):
        self.reads += 1
        assert self.reads < 50_000, "the reader is going round in circles"
        return super().read(size)


def test_no_mutation_makes_the_reader_raise_or_loop():
    """VALIDATOR_TEST_MUTATIONS sets a larger number of mutations."""
    chance, outcomes = random.Random(0), collections.Counter()
    seeds = [extension(), elf(fatbin("sm_80"), program=True), fatbin("sm_80", "compute_80", toolkit="12.4")]
    seeds.append(seeds[2].replace(struct.pack("<Q", 0x11), struct.pack("<Q", 0x2011)))  # Marked as LZ4.
    places = [[place for place, byte in enumerate(seed) if byte] for seed in seeds]
    for _ in range(int(os.environ.get("VALIDATOR_TEST_MUTATIONS", 6000))):
        which = chance.randrange(len(seeds))
        data = bytearray(seeds[which])
        for place in chance.choices(places[which], k=chance.choice([1, 2, 8, 40])):
            width = chance.choice([1, 2, 4, 8])
            data[place : place + width] = chance.choice([bytes(width), b"\xff" * width, chance.randbytes(width)])
        data = data[: chance.randrange(len(data))] if chance.random() < 0.1 else data
        found = read_file(Metered(data), len(data), "/lib/ops.so")
        outcomes[found and bool(found.damage)] += 1
        assert not found or Binary.from_json(json.loads(json.dumps(found.to_json()))) == found
    assert min(outcomes[True], outcomes[False]) > outcomes.total() / 10


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_what_nvcc_writes(tmp_path):
    def built(name, *options):
        subprocess.run(["nvcc", *options, "k.cu", "-o", name], cwd=tmp_path, check=True)
        return read((tmp_path / name).read_bytes(), f"/{name}")

    (tmp_path / "k.cu").write_text(KERNEL)
    release = re.search(r"release ([\d.]+)", subprocess.check_output(["nvcc", "--version"], text=True))[1]
    program = built("program", "-gencode=arch=compute_80,code=[sm_80,compute_80]")
    assert [(code.cubins, code.ptx) for code in program.device_code] == [(("sm_80",), ("compute_80",))]
    cubin = built("k.cubin", "-cubin", "-arch=sm_90a")
    assert (cubin.device_code[0].cubins, cubin.toolkit, program.toolkit) == (("sm_90a",), release, release)
    if release >= "12.9":
        assert built("f.cubin", "-cubin", "-arch=sm_100f").device_code[0].cubins == ("sm_100f",)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
@pytest.mark.parametrize(
    ("code", "cubins", "ptx"),
    [
        ("[sm_75,compute_75]", ("sm_75",), ("compute_75",)),
        ("sm_75", ("sm_75",), ()),
        ("compute_75", (), ("compute_75",)),
    ],
)
def test_relocatable_code_keeps_its_ptx_in_another_section(tmp_path, code, cubins, ptx):
    (tmp_path / "k.cu").write_text(KERNEL)
    subprocess.run(["nvcc", "-rdc=true", f"-gencode=arch=compute_75,code={code}", "k.cu"], cwd=tmp_path, check=True)
    (found,) = read((tmp_path / "a.out").read_bytes(), "/app").device_code
    assert (found.cubins, found.ptx) == (cubins, ptx)
    assert bool(found.size) == (not ptx), "the driver would refuse the linked fatbin alone, and overrule the PTX"


def test_a_file_without_section_headers_is_searched():
    stripped = bytearray(extension())
    stripped[40:48], stripped[60:64] = bytes(8), bytes(4)
    assert read(bytes(stripped)).device_code == read(extension()).device_code


def test_a_user_of_the_driver_tells_its_symbols_and_the_fatbins_among_its_data():
    symbols = ("cuGreenCtxDestroy", "cuInit", "cuLaunchKernelEx_ptsz")
    program = elf(fatbin("sm_90"), needs=("libcuda.so.1",), imports=(*symbols, "cudaMalloc"))
    found = read(program.replace(b".nv_fatbin", b".my_fatbin"))
    assert (found.driver_symbols, [code.cubins for code in found.device_code]) == (symbols, [("sm_90",)])
    assert driver_symbols.newest(found.driver_symbols) == ("cuGreenCtxDestroy", "12.4")
    assert driver_symbols.newest(symbols[1:]) == ("cuLaunchKernelEx", "11.6")
    assert driver_symbols.newest(["cuInit", "cuMemAlloc_v2"]) is None


def listed_by_cuobjdump(path):
    """CUDA 13's tool gives up on some cubins of CUDA 12.1, which the older one in Triton's wheel reads."""
    for wheel in ("nvidia-cuda-cuobjdump==13.*", "triton==3.6.0"):
        tool = next(standins.unpacked(wheel).rglob("bin/cuobjdump"))
        said = subprocess.run([tool, path], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        if "Invalid ELF" not in said:
            break
    return collections.Counter(
        re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)\ncode version = \[(.*)\]", said)
    )


def listed_by_us(path):
    with open(path, "rb") as file:
        source = Source(file, path.stat().st_size)
        parsed = elf_reader.Elf(source)
        parsed.read_sections()
        section = parsed.section(b".nv_fatbin")
        fatbins = fatbin_reader.fatbins(source, section.offset, section.size) if section else ()
        return collections.Counter(
            ("ptx" if entry.is_ptx else "elf", entry.target.partition("_")[2], "{},{}".format(*entry.version))
            for found in fatbins
            for entry in found.entries
        )


@pytest.mark.wheels
def test_the_reader_agrees_with_cuobjdump_on_real_libraries():
    """VALIDATOR_TEST_LIBRARIES names other folders to compare, such as whole environments."""
    named = [*map(Path, filter(None, os.environ.get("VALIDATOR_TEST_LIBRARIES", "").split(":")))]
    folders = named or [standins.unpacked(wheel) for wheel in ("torchvision==0.20.1", "torchaudio==2.11.0")]
    paths = [p for folder in folders for p in folder.rglob("*.so*") if re.search(r"\.so[.\d]*$", p.name)]
    theirs = {path: listed_by_cuobjdump(path) for path in paths}
    assert {path: listed_by_us(path) for path in paths} == theirs
    print(len(paths), "libraries,", sum(entries.total() for entries in theirs.values()), "cubins and pieces of PTX")
    assert sum(map(bool, theirs.values())) >= 2
    if not named:  # One is packed with LZ4 by CUDA 12, and the other with zstd by CUDA 13.
        toolkits = {p.name: read(p.read_bytes()).toolkit for p in paths}
        assert (toolkits["_C.so"], toolkits["libtorchaudio.abi3.so"]) == ("12.4", "13.0")
