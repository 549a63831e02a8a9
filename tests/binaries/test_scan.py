"""Whole trees: who owns what, what cannot be had, and what is not expected to load."""

import json
import os
import platform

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
        "fft.so": "side",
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
