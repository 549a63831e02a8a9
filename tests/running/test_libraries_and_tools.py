"""Whole runs in which a cell's surroundings, and not its wheels, decide the verdict."""

import pytest

from tests.support import fakes, standins


@pytest.mark.long_on_docker
def test_the_toolkits_cublaslt_beside_the_wheels_cublas_fails(site):
    """torch 2.10 loads cuBLAS in this way. The stand-in base has a libcublasLt 13.2 on its library path."""
    files = {
        f"nvidia/cu13/lib/{name}": fakes.library(name, "13.1") for name in ("libcublas.so.13", "libcublasLt.so.13")
    }
    wheel = fakes.wheel(site.folder, "nvidia-cublas", "13.1.0.3", files)
    toolkit = site.folder / "lib64"
    toolkit.mkdir()
    (toolkit / "libcublasLt.so.13").write_bytes(fakes.library("libcublasLt.so.13", "13.2"))
    path = {"LD_LIBRARY_PATH": str(toolkit)} if site.backend == "local" else {}
    assert site.run(packages=[wheel.name], variables=path).verdicts == ["unverified"]
    mixed = site.run(packages=[wheel.name], variables={**path, "FAKE_TORCH": "lone-cublas"})
    assert mixed.verdicts == ["fail cublas-library-mix"], mixed
    assert "libcublas 13.1.0.3" in mixed.cell["causes"][0]["summary"]


@pytest.mark.parametrize(
    ("torch", "variables", "expected"),
    [
        ("2.14.1", {}, "fail triton-no-c-compiler"),
        ("2.14.1", {"TORCH_DISABLE_NATIVE_JIT": "1"}, "unverified"),
        ("2.11.0", {}, "unverified"),
    ],
)
def test_a_torch_that_needs_a_c_compiler_fails_without_one(local_site, torch, variables, expected):
    triton = fakes.wheel(local_site.folder, "triton", "3.7.0", {"triton/__init__.py": ""})
    outcome = local_site.run(
        torch=torch, packages=[triton.name], ignore=["triton"], variables={"CC": "absent", **variables}
    )
    assert outcome.verdicts == [expected], outcome


@pytest.mark.engine
@pytest.mark.long
def test_the_image_of_such_a_torch_gets_a_compiler_that_works(docker_site, bases):
    site, tag = docker_site, "validator-test/with-compiler:1"
    steps = f"FROM {bases}:13.0.1-runtime-ubuntu24.04\nRUN rm -r /usr/local/bin/g?? /usr/include/python3*"
    bare = standins.build(site.client, "validator-test/no-compiler:13.0.1", steps)
    assert not site.run(base_image=bare, variables={"TORCH_DISABLE_NATIVE_JIT": "1"}).cell["resolved"]["compiler"]
    cell = site.run(base_image=bare).cell
    assert any("a C compiler and Python's headers are added" in note for note in cell["notes"])
    assert site.cli("build", "--cell", cell["id"], "--gpus", "none", "--tag", tag).returncode == 0
    command = ["sh", "-c", "echo '#include <Python.h>' | gcc -shared -I /usr/include/python3.* -x c - && ls a.out"]
    assert site.client.containers.run(tag, command, remove=True, network_mode="none").split()[-1] == b"a.out"
    for image in (tag, bare):
        site.client.images.remove(image, force=True)


@pytest.mark.engine
def test_an_image_that_hides_the_gpu_fails_even_on_a_host_without_one(docker_site, bases):
    steps = f'FROM {bases}:13.0.1-runtime-ubuntu24.04\nENV CUDA_VISIBLE_DEVICES=""'
    hiding = standins.build(docker_site.client, "validator-test/hiding:13.0.1", steps)
    assert docker_site.run(base_image=hiding).verdicts == ["fail image-hides-gpu"]
    docker_site.client.images.remove(hiding, force=True)


def test_the_hosts_own_variable_is_not_held_against_a_cell(local_site):
    assert local_site.run(env={"CUDA_VISIBLE_DEVICES": ""}).verdicts == ["unverified"]
