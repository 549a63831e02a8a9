"""Cells whose torch and CUDA follow from their packages, packages as axes, and what pip would install."""

import os
from pathlib import Path

import pytest

from tests.support import fakes
from validator.matrix import document, expand, reader
from validator.model import Pin
from validator.projects import dependencies
from validator.resolving import stacks
from validator.resolving.resolver import Request, Resolver
from validator.sources.site_settings import Sources
from validator.util.errors import CellProblem, NoSuchVersion, UsageError
from validator.util.tasks import Task


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
    folder = fakes.stack(tmp_path / "index")
    fakes.wheel(folder, "cuda-bindings", "12.9.4")
    fakes.wheel(folder, "nvidia-cudnn-cu12", "9.10.2.21", requires=["nvidia-cublas-cu12"])
    for version in ("1.26.0", "1.32.0"):
        fakes.wheel(folder, "onnxruntime-gpu", version)
    return folder


def matrix_of(text, folder="."):
    return reader.from_tree(document.parse(text, "m.yaml"), "m.yaml", Path(folder))


@pytest.fixture
def resolve(folder):
    with fakes.Index(folder) as index:

        def resolve(text, has_images=True):
            matrix, resolver = matrix_of(text, folder), Resolver(Sources(index=index.url, torch_index=None), fakes.ARCH)
            (cell,) = expand.expand(matrix)
            packages = dependencies.flatten(matrix.extras_for(cell).packages).packages
            return resolver.lock(resolver.choose(Request(cell, matrix, packages, has_images, Task())))

        yield resolve


def locked(cell):
    return {pin.name: pin.version for pin in cell.locks.main}


def ending(resolve, text):
    with pytest.raises(CellProblem) as raised:
        resolve(text)
    return f"{raised.value.verdict} {raised.value.cause}"


AXES = "cuda: [12.8, 13.0]\nversions: {ONNXRuntime_GPU: [1.26, 1.32]}\n"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (AXES + "exclude: {cuda: 12}\n", ["cuda13.0-onnxruntime-gpu1.26", "cuda13.0-onnxruntime-gpu1.32"]),
        (AXES + "exclude: [{cuda: 13}, {onnxruntime-gpu: 1.32}]", ["cuda12.8-onnxruntime-gpu1.26"]),
        (AXES + "exclude: [{cuda: 13}, {versions: {onnxruntime-gpu: 1.26}}]", ["cuda12.8-onnxruntime-gpu1.32"]),
        ("cuda: 13.0\nversions: {'cupy-cuda{cuda_major}x': latest}", ["cuda13.0-cupy-cuda13x-latest"]),
        ("include: {cuda: 12.8, versions: {vllm: 0.19.1}}", ["cuda12.8-vllm0.19.1"]),
        ("packages: vllm", ["packages"]),
        ("torch: 2.11", ["torch2.11"]),
        ("cuda: 13.0\nchecks: {name: mine, run: 'true'}", ["cuda13.0"]),
    ],
)
def test_a_package_is_an_axis_by_its_name(text, ids):
    assert [cell.id for cell in expand.expand(matrix_of(text))] == ids


def test_only_expect_and_overrides_select_by_a_package():
    matrix = matrix_of(AXES + "expect: {onnxruntime-gpu: 1.32}\noverrides: {onnxruntime_gpu: 1.26, env: {A: b}}")
    cells = expand.select(expand.expand(matrix), ["cuda=13,onnxruntime-gpu=1"])
    assert [(bool(matrix.expectation(c)), matrix.extras_for(c).env) for c in cells] == [(False, {"A": "b"}), (True, {})]
    assert cells[0].requested == {"cuda": "13.0", "cudnn": "bundled", "versions": {"onnxruntime-gpu": "1.26"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AXES + "exclude: {onnxruntime-gup: 1.32}", "did you mean 'onnxruntime-gpu'"),
        (AXES + "expect: {versions: {vllm: 1}}", "unknown key 'vllm'"),
        (AXES + "include: {cuda: 12.6}", "no onnxruntime-gpu"),
        ("cuda: 13.0\ntroch: 2.11\npackages: numpy", "did you mean 'torch'"),
        ("cuda: 13.0\ntorch: 2.11\npackages: numpy\ninclude: {cuda: 12.6}", "no torch"),
        ("versions: {torch: 2.11}", "under `torch`"),
        ("versions: {nvidia-cudnn-cu12: 9.1}", "under `cudnn`"),
        ("versions: {vllm==1: 2}", "not a package's name"),
        ("versions: {vllm: newest}", "not a valid vllm value"),
        ("versions: [vllm]", "must be `key: value` pairs"),
        ("versions: {'jax[cuda{cuda_major}]': 0.7}", "no cuda"),
        ("dockerfile: Dockerfile\nversions: {vllm: 1}", "would have no effect"),
    ],
)
def test_a_slip_is_an_error(text, message):
    with pytest.raises(UsageError, match=message):
        expand.expand(matrix_of(text))


@pytest.mark.parametrize(
    ("release", "cuda", "cudnn"),
    [("1.26", "12.8", {"nvidia-cudnn-cu12": "9.10.2.21"}), ("latest", "13.0", {"nvidia-cudnn-cu13": fakes.CUDNNS[-1]})],
)
def test_the_cuda_and_the_cudnn_follow_from_a_known_library(resolve, release, cuda, cudnn):
    cell = resolve(f"versions: {{onnxruntime-gpu: {release}}}")
    got = cell.recorded()["versions"]
    assert (cell.stack.cuda, cell.stack.torch, locked(cell)) == (cuda, None, {**got, **cudnn})
    assert got == {"onnxruntime-gpu": "1.26.0" if release == "1.26" else "1.32.0"}


def test_packages_that_do_not_tell_their_cuda_are_asked_for_one(resolve, folder):
    fakes.wheel(folder, "cupy-cuda13x", "14.0")
    assert ending(resolve, "packages: numpy") == "error cuda-not-given"
    assert ending(resolve, "packages: [cupy-cuda13x, onnxruntime-gpu==1.26.0]") == "error cuda-not-given"
    assert locked(resolve("cuda: 13.0\npackages: 'cupy-cuda{cuda_major}x'")) == {"cupy-cuda13x": "14.0"}


def test_the_torch_follows_from_the_packages(resolve, folder):
    fakes.wheel(folder, "server", "1.0", requires=["torch==2.11.0"])
    fakes.wheel(folder, "server", "2.0", requires=["torch>=2.12"])
    cells = [resolve(f"versions: {{server: {release}}}") for release in ("1", "2")]
    assert [(cell.stack.torch.label, cell.recorded()["cuda"]) for cell in cells] == [
        ("2.11.0+cu130", "13.0"),
        ("2.14.1+cu130", "13.0"),
    ]
    assert resolve("cudnn: 9.24\nversions: {server: 1}").recorded()["cudnn"].startswith("9.24.")
    assert ending(resolve, "torch: 2.14\nversions: {server: 1}") == "fail dependency-conflict"


def test_an_axis_never_gives_way_and_other_pins_give_way_to_it(resolve, folder):
    for version, torch in (("0.26.0", "2.11.0"), ("0.29.1", "2.14.1")):
        fakes.wheel(folder, "torchvision", version, requires=[f"torch=={torch}"])
    assert ending(resolve, "torch: 2.14\nversions: {torchvision: 0.26}") == "fail dependency-conflict"
    cell = resolve("cuda: 13.0\npackages: onnxruntime-gpu==1.26.0\nversions: {onnxruntime-gpu: 1.32}")
    assert locked(cell)["onnxruntime-gpu"] == "1.32.0"
    assert locked(resolve("torch: 2.14\nversions: {nvidia-cuda-runtime: 13.1}"))["nvidia-cuda-runtime"] == "13.1.80"


def test_a_release_that_exists_nowhere_is_told_from_one_for_another_python(resolve, folder):
    fakes.wheel(folder, "old", "1.0", tag=fakes.linux_tag("3.10"))
    with pytest.raises(NoSuchVersion):
        resolve("cuda: 13.0\nversions: {old: 1.1}")
    assert ending(resolve, "cuda: 13.0\npython: 3.12\nversions: {old: 1.0}") == "skip no-matching-wheel"
    assert resolve("cuda: 13.0\nversions: {old: 1.0}").platform.python == "3.10"


def test_without_an_image_wheels_stand_in_for_the_toolkit(resolve):
    cell = resolve("cuda: 13.1\nchecks: {name: mine, run: 'true'}", has_images=False)
    kernel = {pin.name: pin.version for pin in cell.locks.kernel}
    assert (locked(cell), kernel["nvidia-cuda-runtime"]) == ({}, "13.1.80")
    assert stacks.library_folders(cell.locks.kernel) == ["nvidia/cu13/lib"]


def test_libraries_with_numbers_of_their_own_lie_in_the_folder_of_their_cuda():
    names = {"nvidia-cufft": "12.0.0", "nvidia-cuda-nvrtc": "13.0.88", "nvidia-cudnn-cu13": "9.19.0"}
    pins = [Pin(name=name, version=version, url="") for name, version in names.items()]
    assert stacks.library_folders(pins) == ["nvidia/cu13/lib", "nvidia/cudnn/lib"]


@pytest.mark.parametrize(("python", "has_it"), [("3.11", True), ("3.12", False)])
def test_packages_find_setuptools_where_an_environment_of_pip_has_it(resolve, folder, python, has_it):
    fakes.wheel(folder, "setuptools", "80.0")
    fakes.wheel(folder, "plain", "1.0")
    fakes.wheel(folder, "torch", "2.11.0", tag=fakes.linux_tag(python), requires=["nvidia-cudnn-cu13"])
    assert ("setuptools" in locked(resolve(f"torch: 2.11.0\npython: {python}\npackages: [plain]"))) == has_it


def test_the_newest_release_wins_even_as_source_and_at_any_depth(resolve, folder):
    fakes.wheel(folder, "app", "1.0", requires=["grammar"])
    fakes.wheel(folder, "grammar", "0.3")
    fakes.wheel(folder, "grammar", "4.9", tag="py2-none-any")
    fakes.source_archive(folder, "grammar", "4.9", stated=["deeper"])
    fakes.source_archive(folder, "deeper", "1.0")
    cell = resolve("torch: 2.14\npackages: app")
    assert [build.source.name for build in cell.unbuilt] == ["deeper-1.0.tar.gz", "grammar-4.9.tar.gz"]
    assert cell.stack.flavor == "runtime"


@pytest.mark.parametrize(("file", "flavor"), [("speedups.c", "runtime"), ("kernel.cu", "devel")])
def test_only_cuda_code_needs_a_devel_image(resolve, folder, file, flavor):
    fakes.source_archive(folder, "native", "1.0", more={file: ""})
    stack = resolve("torch: 2.11\npackages: native").stack
    assert (stack.flavor, stack.system.compiler) == (flavor, True)


@pytest.mark.parametrize(("marker", "count"), [(f"platform_machine == '{fakes.ARCH}'", 1), ("os_name == 'nt'", 0)])
def test_source_is_built_where_its_marker_holds(resolve, folder, marker, count):
    fakes.source_archive(folder, "attention", "2.8")
    assert len(resolve(f'torch: 2.11\npackages: "attention; {marker}"').unbuilt) == count


def test_no_deps_installs_nothing_for_a_package_and_overrules_others(resolve, folder):
    fakes.wheel(folder, "app", "1.0", requires=["strict>=2"])
    fakes.wheel(folder, "strict", "1.0", requires=["torch==1.0", "absent"])
    cell = resolve("torch: 2.14\npackages: [app, strict==1.0 --no-deps, nvidia-cudnn-cu13==9.19.0.56 --no-deps]")
    assert (locked(cell)["strict"], cell.recorded()["cudnn"]) == ("1.0", "9.19.0.56")


def test_an_id_keeps_a_name_that_ends_in_a_digit_apart_from_its_version():
    (cell,) = expand.expand(matrix_of("cuda: 12.8\nversions: {nvidia-cublas-cu12: 12.9, vllm: 0.19}"))
    assert cell.id == "cuda12.8-nvidia-cublas-cu12-12.9-vllm0.19"
