"""Whole trees: who owns what, what cannot be had, and what is not expected to load."""

import contextlib
import io
import json
import os
import platform
import sqlite3
import struct
import zipfile

import pytest

from tests.support.binaries import TORCH_SYMBOL, elf, fatbin, installed, system, torch, write
from validator.binaries.model import Inventory, Listing
from validator.binaries.scan import take_inventory
from validator.binaries.trees import Folder, ListedTree

CODE = fatbin("sm_80", "sm_90")


@pytest.fixture
def scan(tmp_path):
    def scan(files, **options):
        folder = Folder(str(write(tmp_path, files)))
        return take_inventory(folder.list(), folder, **{"machine": platform.machine(), **options})

    return scan


def named(inventory, name):
    return next(binary for binary in inventory.binaries if binary.name == name)


def roles(inventory, owner):
    return {binary.name: binary.role for binary in inventory.binaries_of(owner)}


def test_an_extension_for_another_cuda_and_torch_names_what_it_lacks(scan):
    newer = "_ZN3c105NewerEv"
    ops = elf(CODE, needs=("libc10.so", "libcudart.so.12", "libcuda.so.1"), imports=(TORCH_SYMBOL, newer))
    inventory = scan({**torch(), **installed("My_Ops", "1.0", {"ops/__init__.py": b"", "ops/_C.abi3.so": ops})})
    found = named(inventory, "_C.abi3.so")
    assert (found.owner, found.missing, found.missing_symbols) == ("my-ops", ("libcudart.so.12",), (newer,))
    assert found.off_path == ("/venv/site-packages/torch/lib/libc10.so",)
    assert [(package.name, package.modules) for package in inventory.gpu_packages()] == [("my-ops", ("ops",))]
    assert Inventory.from_json(json.loads(json.dumps(inventory.to_json()))) == inventory


@pytest.mark.parametrize(
    ("runpath", "more", "library_path"),
    [
        ("$ORIGIN/../cuda/lib", {}, ()),
        (None, {}, ("/opt/cuda/lib",)),
        (None, {"/etc/ld.so.conf.d/cuda.conf": b"# CUDA\n/opt/current/lib\n", "/opt/current": "/opt/cuda"}, ()),
        (None, {"/usr/lib/libcudart.so.13": "../../opt/cuda/lib/libcudart.so.13"}, ()),
    ],
)
def test_the_loader_finds_a_library_in_each_of_its_ways(scan, runpath, more, library_path):
    files = {
        "/opt/bin/solver": elf(CODE, needs=("libcudart.so.13",), runpath=runpath, program=True),
        "/opt/cuda/lib/libcudart.so.13": elf(soname="libcudart.so.13"),
    }
    found = named(scan({**system(), **files, **more}, library_path=library_path), "solver")
    assert (found.missing, found.off_path) == ((), ())


def test_a_stub_a_looping_link_a_pipe_and_this_machines_files_supply_nothing(scan, tmp_path):
    os.mkfifo(tmp_path / "pipe.so")
    needs = ("libcublas.so.13", "libloop.so.1", "libhere.so.1")
    write(tmp_path.parent, {"libhere.so.1": elf(soname="libhere.so.1")})
    files = {
        "/app": elf(CODE, needs=needs, program=True),
        "/usr/local/cuda/lib64/stubs/libcublas.so": elf(soname="libcublas.so.13"),
        "/usr/lib/libloop.so.1": "libloop.so.1",
        "/usr/lib/libhere.so.1": str(tmp_path.parent / "libhere.so.1"),
    }
    assert named(scan({**system(), **files}), "app").missing == needs


def test_a_folder_leaves_to_the_system_all_but_a_cuda_of_another_major(scan):
    ops = elf(CODE, needs=("libcudart.so.12", "libcufft.so.11", "libgomp.so.1"))
    found = named(scan({**torch(), "/ops.so": ops}, complete=False), "ops.so")
    assert (found.missing, found.from_outside) == (("libcudart.so.12",), ("libcufft.so.11", "libgomp.so.1"))


def test_variants_add_ons_and_extras_that_cannot_load_are_optional(scan):
    files = {
        "p/core_cuda12.so": elf(CODE, needs=("libcudart.so.12",)),
        "p/core_cuda13.so": elf(CODE, needs=("libcudart.so.13",)),
        "p/tensorrt.so": elf(needs=("libnvinfer.so.10", "libcudart.so.13")),
        "p/sox.so": elf(needs=("libsox.so", "libc10.so")),
        "p/fft.so": elf(needs=("libcufft.so.12",)),
        "p/addon_torch29.so": elf(needs=("libc10.so",), imports=("_ZN3c105OlderEv",)),
    }
    found = roles(scan({**torch(), **installed("p", "1", files)}), "p")
    assert {name: role for name, role in found.items() if role != "optional"} == {
        "core_cuda13.so": "main",
        "fft.so": "main",
    }


def test_where_no_variant_loads_one_stands_for_them_all(scan):
    files = {f"p/core_cuda{major}.so": elf(CODE, needs=(f"libcudart.so.{major}",)) for major in (11, 12)}
    found = roles(scan({**torch(), **installed("p", "1", files)}), "p")
    assert found == {"core_cuda11.so": "optional", "core_cuda12.so": "main"}


def test_numbered_files_that_no_package_owns_are_not_variants(scan):
    files = {"/app/step1.so": elf(CODE), "/app/step2.so": elf(CODE, needs=("libcudart.so.12",))}
    assert roles(scan({**system(), **files}), None) == {"step1.so": "main", "step2.so": "main"}


@pytest.mark.parametrize(("last", "loser", "harmful"), [("run", "run-gpu", True), ("run-gpu", "run", False)])
def test_of_two_owners_of_a_file_the_one_whose_bytes_are_gone_has_lost(scan, last, loser, harmful):
    """The two builds have the same size, so only the hash can tell."""
    builds = {
        "run": installed("run", "1", {"run/core.so": elf(soname="cpu.so")}),
        "run-gpu": installed("run-gpu", "1", {"run/core.so": elf(soname="gpu.so"), "run/cuda.so": elf(CODE)}),
    }
    (clash,) = scan({**system(), **builds[loser], **builds[last]}).clashes
    assert (clash.owners, clash.losers, clash.harmful) == (("run", "run-gpu"), (loser,), harmful)


def test_identical_files_and_packages_without_gpu_code_do_not_clash(scan):
    same = {"ns/shared.so": elf(CODE)}
    files = installed("a", "1", {**same, "ns/__init__.py": b"a"}) | installed(
        "b", "1", {**same, "ns/__init__.py": b"b"}
    )
    files |= installed("cv", "1", {"cv/cv.so": elf(soname="a")}) | installed("cv-headless", "1", {"cv/cv.so": elf()})
    assert scan({**system(), **files}).clashes == ()


def test_damage_counts_only_where_it_concerns_the_gpu(scan):
    files = installed("ops", "1", {"ops/_C.so": elf(CODE, needs=("libcudart.so.13",))[:4000]})
    files |= installed("parser", "1", {"parser/fixtures/broken.so": b"\x7fELF\x02\x01"})
    inventory = scan({**torch(), **files, "/venv/site-packages/nvidia/lib/libcudart.so.13": b""})
    assert {binary.name for binary in inventory.binaries if binary.damage} == {"_C.so", "libcudart.so.13"}


def test_a_listing_gives_the_inventory_that_its_folder_gave(scan, tmp_path):
    inventory = scan({**torch(), "/app": elf(CODE, needs=("libcudart.so.13", "libgone.so.1"), program=True)})
    listing = Listing.from_json(json.loads(json.dumps(Folder(str(tmp_path)).list().to_json())))
    assert take_inventory(listing, ListedTree(listing), machine=platform.machine()) == inventory


def test_a_module_of_torch_for_an_absent_add_on_is_optional(scan):
    name = "_nccl_ep.cpython-311-x86_64-linux-gnu.so"
    module = {f"/venv/site-packages/torch/{name}": elf(needs=("libc10.so", "libnccl_ep.so.0"))}
    record = "/venv/site-packages/torch-2.11.0.dist-info/RECORD"
    files = {**torch(), **module}
    assert named(scan({**files, record: files[record] + f"torch/{name},,\n".encode()}), name).role == "optional"


def jar(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def test_device_code_is_known_by_its_first_bytes(scan, tmp_path):
    loose = {"/opt/pmemd.cuda.MPI": elf(CODE, program=True), "/opt/k.dat": CODE, "/var/cache/app/k.fatbin": CODE}
    inner = jar({"linux/libops.so": elf(CODE, needs=("libgone.so",)), "Main.class": b"", "cpu.so": elf()})
    others = {"/root/.triton/cache/k.fatbin": CODE, "/opt/plain.jar": jar({"Main.class": b"x"}), "/opt/NOTICE": b"text"}
    write(tmp_path, loose).joinpath("opt/k.dat").chmod(0o644)
    inventory = scan({**system(), **others, "/opt/app.jar": jar({"k.fatbin": CODE, "lib/ops.jar": inner})})
    in_jars = ["/opt/app.jar!/k.fatbin", "/opt/app.jar!/lib/ops.jar!/linux/libops.so"]
    found = {binary.path: (binary.device_code[0].cubins, binary.missing) for binary in inventory.binaries}
    assert (found, inventory.unread) == (dict.fromkeys([*loose, *in_jars], (("sm_80", "sm_90"), ())), ())


@pytest.mark.parametrize("data", [jar({"k.fatbin": CODE})[:-30], jar({"k.bin": bytes(40 << 20)})], ids=["cut", "bomb"])
def test_a_jar_that_cannot_be_read_is_named(scan, data):
    assert scan({"/app.jar": data}).unread == ("/app.jar",)


def test_a_large_collection_of_kernels_is_one_binary(scan):
    files = {f"kernels/{n % 3}/{n}.fatbin": fatbin("sm_100a" if n % 4 else "sm_90a") for n in range(80)}
    (found,) = scan(installed("kernels", "1", files)).binaries
    assert (found.path, found.owner) == ("/venv/site-packages/kernels/*", "kernels")
    assert [(code.cubins, code.count) for code in found.device_code] == [(("sm_100a",), 60), (("sm_90a",), 20)]


def conda(name, files, depends=()):
    record = {"name": name, "version": "1.0", "depends": depends, "files": list(files)}
    return {f"/conda/{path}": data for path, data in files.items()} | {
        f"/conda/conda-meta/{name}-1.0-0.json": json.dumps(record).encode()
    }


def packages(inventory):
    return {found.name: (found.version, found.manager, found.requires) for found in inventory.distributions}


def test_a_conda_package_goes_by_its_python_name(scan):
    site = "lib/python3.10/site-packages"
    pytorch = {
        f"{site}/torch/_C.so": elf(CODE),
        f"{site}/torch-2.4.0.egg-info/PKG-INFO": b"Name: torch\nVersion: 2.4.0",
    }
    files = conda("pytorch", pytorch, ["python >=3.10"]) | conda(
        "libops", {"lib/libops.so": elf(CODE)}, ["pytorch 2.*"]
    )
    inventory = scan(files)
    assert packages(inventory) == {"torch": ("2.4.0", "conda", ("python",)), "libops": ("1.0", "conda", ("torch",))}
    assert {binary.name: binary.owner for binary in inventory.binaries} == {"_C.so": "torch", "libops.so": "libops"}
    assert inventory.distribution("torch").modules == ("torch",)


def test_a_conda_package_that_pip_has_replaced_is_gone(scan):
    old = conda("pytorch", {"site-packages/torch/_C.so": b"", "site-packages/torch-2.4.0.egg-info/PKG-INFO": b""})
    record = {path: data for path, data in old.items() if "conda-meta" in path}
    inventory = scan(record | installed("torch", "2.9.0", {"torch/_C.so": elf(CODE)}, "/conda/site-packages"))
    assert packages(inventory) == {"torch": ("2.9.0", "pip", ())}


def test_setuptools_packages_own_their_top_level_modules(scan):
    egg = "/venv/site-packages/ops-1.0-py3.11-linux-x86_64.egg"
    files = {
        f"{egg}/EGG-INFO/PKG-INFO": b"Name: ops\nVersion: 1.0\n",
        f"{egg}/EGG-INFO/top_level.txt": b"ops_cuda\n",
        f"{egg}/EGG-INFO/requires.txt": b"torch>=2\n\n[test]\npytest\n\n[:python_version < '4']\nnumpy\n",
        f"{egg}/ops_cuda.cpython-311-x86_64-linux-gnu.so": elf(CODE),
        "/src/torch.egg-info/PKG-INFO": b"Name: torch\nVersion: 0.1\n",
    }
    inventory = scan(files)
    assert (packages(inventory), inventory.binaries[0].owner) == ({"ops": ("1.0", "pip", ("numpy", "torch"))}, "ops")


def test_requirements_include_the_extras_that_another_package_asks_for(scan):
    stated = {
        "vllm": ["Ray[cgraph]>=2", 'colorama; sys_platform == "win32"', 'librosa; extra == "audio"'],
        "ray": ['ray[adag]; extra == "cgraph"', "cupy-cuda12x; extra == 'adag'", 'fastapi; extra == "serve"'],
    }
    files = {"/venv/site-packages/vllm-1.dist-info/WHEEL": b"Tag: cp38-abi3-manylinux1_x86_64\n"}
    for name, lines in stated.items():
        text = "".join(f"Requires-Dist: {line}\n" for line in lines) + "\nRequires-Dist: in-the-description"
        files |= installed(name, "1", {f"{name}-1.dist-info/METADATA": text.encode()})
    found = {one.name: (one.requires, one.published) for one in scan(files).distributions}
    assert found == {"vllm": (("ray",), True), "ray": (("cupy-cuda12x",), False)}


def test_dpkg_owns_a_file_through_the_link_from_lib_to_usr_lib(scan):
    files = {
        "/lib": "usr/lib",
        "/usr/lib/libgpu.so.1": elf(CODE),
        "/var/lib/dpkg/info/libgpu1:amd64.list": b"/.\n/lib\n/lib/libgpu.so.1\n",
        "/var/lib/dpkg/info/bash.list": b"/bin/bash\n",
        "/var/lib/dpkg/status": b"Package: libgpu1\nStatus: install ok installed\nVersion: 1.2-3\n",
    }
    inventory = scan(files)
    assert (packages(inventory), inventory.binaries[0].owner) == ({"libgpu1": ("1.2-3", "dpkg", ())}, "libgpu1")


def rpm_header():
    values = {1116: bytes(4), 1000: b"gpu\0", 1001: b"1.2\0", 1117: b"libgpu.so\0", 1118: b"/usr/lib64/\0"}
    table, data = b"", b""
    for tag, value in values.items():
        table, data = table + struct.pack(">IIII", tag, 0, len(data), 1), data + value
    return struct.pack(">II", len(values), len(data)) + table + data


@pytest.mark.parametrize("name", ["rpmdb.sqlite", "Packages"])
def test_rpm_owns_a_file_in_both_kinds_of_database(scan, tmp_path, name):
    path = write(tmp_path, {f"/var/lib/rpm/{name}": b""}) / "var/lib/rpm" / name
    if name == "Packages":
        chain = [(0, 2, rpm_header()[:50]), (1, 0, rpm_header()[50:])]
        pages = [struct.pack("<12xII2xHxB", *links, len(part), 7) + part for *links, part in chain]
        path.write_bytes(b"".join(page.ljust(512, b"\0") for page in [struct.pack("<20xI", 512), *pages]))
    else:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE Packages (blob)")
            database.executemany("INSERT INTO Packages VALUES (?)", [(b"damaged",), (rpm_header(),)])
    inventory = scan({"/usr/lib64/libgpu.so": elf(CODE)})
    assert (packages(inventory), inventory.binaries[0].owner) == ({"gpu": ("1.2", "rpm", ())}, "gpu")


def test_the_tools_and_the_copies_of_libcuda_are_listed(scan):
    program, compat = elf(program=True), "/conda/cuda-compat/libcuda.so.590.48.01"
    tools = {"/cuda/bin/ptxas": program, "/cuda/nvvm/libdevice.10.bc": b"BC", "/usr/bin/gcc": "gcc-12"}
    files = {"/usr/bin/gcc-12": program, "/usr/bin/g++": "gone", compat: elf(), "/first/libcuda.so.1": compat}
    inventory = scan(tools | files, library_path=["/empty", "/first"])
    assert inventory.tools == tuple(tools)
    assert (inventory.compat_driver, inventory.compat_path, inventory.libcuda) == ("590.48.01", compat, compat)
