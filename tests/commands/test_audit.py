"""`validator audit`, on real ELF files in wheels, folders, images and reports."""

import csv
import io
import json
import random
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from junitparser import JUnitXml

from tests.support import fakes, standins
from tests.support.binaries import elf, fatbin, installed, system, torch, write
from tests.support.layered import Blobs, write_folder
from tests.support.sites import ROOT, child_env
from validator import api
from validator.sources.images import cache

pytestmark = pytest.mark.skipif(fakes.ARCH != "x86_64", reason="the GPUs that are named here come with x86_64")

EVERY_GPU = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_120")
LINUX = "py3-none-manylinux_2_28_x86_64"


def wheel(folder, *targets, version="1.0", tag=LINUX, library=None, **code):
    folder.mkdir(exist_ok=True)
    library = library or elf(fatbin(*targets, **{"toolkit": "12.8", **code}), needs=("libcudart.so.12", "libc10.so"))
    return fakes.wheel(folder, "ops", version, {"ops/_C.so": library}, tag=tag)


@pytest.fixture
def audit(cli):
    def audit(*arguments):
        done = cli("audit", *arguments, "--format", "json")
        assert done.returncode in (0, 1, 3), done.stderr
        return done.returncode, json.loads(done.stdout)

    return audit


def verdicts(report):
    return [" ".join([cell["verdict"], *(cause["id"] for cause in cell["causes"][:1])]) for cell in report["cells"]]


def rows(found):
    return {row["compute_capability"]: (row["code"], row["oldest_driver"]) for row in found["generations"]}


def test_each_generation_gets_its_code_and_its_oldest_driver(audit, tmp_path):
    code, report = audit(wheel(tmp_path, "sm_80", "sm_90a", "compute_80", ptx="8.8"))
    (found,) = report["audits"]
    assert [rows(found)[capability] for capability in ("7.5", "8.9", "9.0", "10.0")] == [
        ("none", None),
        ("native", "525"),
        ("native", "525"),
        ("ptx", "575"),
    ]
    assert {tuple(row["driver_set_by"] or row["code_set_by"]) for row in found["generations"]} <= {
        ("ops 1.0",),
        ("the GPU itself",),
    }
    assert (code, found["needs"], found["causes"]) == (0, ["libc10.so", "libcudart.so.12"], [])


def test_named_hosts_gate_a_release(audit, tmp_path):
    path = wheel(tmp_path, "sm_80", "compute_80", ptx="8.7")
    code, report = audit(path, "--gpu", "T4,A100,H100,GH200", "--driver", "550")
    assert verdicts(report) == [
        "fail arch-not-in-wheel",
        "pass",
        "fail ptx-unsupported-toolchain",
        "fail wrong-cpu-architecture",
    ]
    assert (code, {cell["predicted"] for cell in report["cells"]}) == (1, {True})
    assert audit(path, "--gpu", "A100", "--driver", "550")[0] == 0
    assert verdicts(audit(path, "--driver", "470")[1]) == ["fail driver-too-old"]


@pytest.mark.parametrize(("gpu", "words"), [("", "--gpu has no value"), ("8,6", "write 8.6")])
def test_an_empty_or_mistyped_gpu_does_not_switch_the_gate_off(cli, tmp_path, gpu, words):
    done = cli("audit", wheel(tmp_path, "sm_90"), "--gpu", gpu)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_wheel_for_another_cpu_is_skipped_beside_its_twin(audit, tmp_path):
    library = bytearray(elf(fatbin("sm_90")))
    library[18] = 183
    wheel(tmp_path / "dist", library=bytes(library), tag=LINUX.replace("x86_64", "aarch64"))
    wheel(tmp_path / "dist", "sm_90")
    code, report = audit(tmp_path / "dist", "--gpu", "H100,GH200", "--driver", "580")
    assert (code, verdicts(report)) == (0, ["skip", "pass", "pass", "skip"])


@pytest.mark.parametrize(
    ("tag", "expected"), [(LINUX, "fail package-lacks-cuda-build"), ("py3-none-win_amd64", "unverified")]
)
def test_a_wheel_without_gpu_code_never_passes(audit, tmp_path, tag, expected):
    path = wheel(tmp_path, library=elf(needs=("libc10.so",)) if tag == LINUX else b"MZ", tag=tag)
    assert verdicts(audit(path, "--gpu", "A100", "--driver", "580")[1]) == [expected]


def test_every_format_works_with_hosts_and_without(cli, tmp_path):
    path, hosts = wheel(tmp_path, "sm_80"), ("--gpu", "T4,A100", "--driver", "550")
    for form in ("table", "markdown", "html"):
        assert "Ampere" in cli("audit", path, "--format", form).stdout
        assert "arch-not-in-wheel" in cli("audit", path, *hosts, "--format", form).stdout
    table = list(csv.DictReader(io.StringIO(cli("audit", path, "--format", "csv").stdout)))
    assert [row["compute_capability"] for row in table if row["code"] == "native"] == ["8.0", "8.6", "8.9"]
    results = [
        JUnitXml.fromstring(cli("audit", path, *more, "--format", "junit").stdout.encode()) for more in ((), hosts)
    ]
    assert [(result.failures, result.tests - result.skipped) for result in results] == [(0, 0), (1, 1)]


def saved(folder, files, **env):
    blobs, layer = Blobs(), {path.lstrip("/"): data for path, data in files.items()}
    image = blobs.image(layer, config={"Env": [f"{name}={value}" for name, value in env.items()]})
    return write_folder(folder / "image", blobs.layout(image))


def cudnn(without=""):
    parts = ("", "_graph", "_ops", "_cnn", "_adv", "_heuristic", "_engines_precompiled", "_engines_runtime_compiled")
    files = {
        f"nvidia/cudnn/libcudnn{part}.so.9": elf(soname=f"libcudnn{part}.so.9")
        for part in parts
        if part != without or not part
    }
    user = installed("user", "1", {"user/_C.so": elf(fatbin(*EVERY_GPU), needs=("libcudnn.so.9",))})
    return installed("nvidia-cudnn-cu13", "9.19", files) | user


def toolkit(version, builtins=True):
    names = ["libnvrtc.so.13", *([f"libnvrtc-builtins.so.{version}"] if builtins else [])]
    return {f"/usr/local/cuda/lib64/{name}": elf(soname=name) for name in names}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (lambda: cudnn() | toolkit("13.0"), "pass"),
        (lambda: cudnn(without="_heuristic"), "fail cudnn-sublibrary-not-found"),
        (lambda: cudnn() | {"/usr/local/cuda/lib64/libcudnn_graph.so.9.19": elf()}, "fail cudnn-sublibrary-mismatch"),
        (lambda: toolkit("13.1"), "limited ptx-unsupported-toolchain"),
        (lambda: toolkit("13.0", builtins=False), "fail nvrtc-builtins-missing"),
        (lambda: {"/opt/solver": elf(fatbin("sm_80"), program=True)}, "fail arch-not-in-wheel"),
        (lambda: installed("ctranslate2", "4.9.4", {"c/c.so": elf(fatbin("sm_90"))}), "fail cuda-library-not-found"),
    ],
)
def test_an_images_faults_are_found_in_its_files(audit, tmp_path, files, expected):
    image = saved(tmp_path, torch() | files(), LD_LIBRARY_PATH="/usr/local/cuda/lib64")
    assert verdicts(audit(image, "--gpu", "H100", "--driver", "580")[1]) == [expected]


def test_an_image_that_forces_ptx_has_no_use_of_its_cubins(audit, tmp_path):
    _, report = audit(saved(tmp_path, torch(), CUDA_FORCE_PTX_JIT="1"), "--gpu", "H100", "--driver", "580")
    assert verdicts(report) == ["fail arch-not-in-wheel"]


def test_the_images_declared_driver_and_its_own_libcuda_count(audit, tmp_path):
    compat = {"/usr/local/cuda/compat/libcuda.so.570.124.06": elf(soname="libcuda.so.1")}
    image = saved(tmp_path, torch(cuda=12) | compat, NVIDIA_REQUIRE_CUDA="cuda>=12.8")
    assert verdicts(audit(image, "--gpu", "A100,RTX 4090", "--driver", "550", "--attach", "cdi")[1]) == [
        "pass",
        "fail forward-compat-unsupported-gpu",
    ]
    by_hook = audit(image, "--gpu", "A100", "--driver", "550", "--attach", "hook")[1]
    assert verdicts(by_hook) == ["fail image-requires-newer-driver"]


def test_a_side_library_limits_and_the_main_one_fails(audit, tmp_path):
    folder = write(tmp_path / "venv", torch(linalg=EVERY_GPU[1:]))
    assert verdicts(audit(folder, "--gpu", "V100,T4,A100", "--driver", "580")[1]) == [
        "fail arch-not-in-wheel",
        "limited arch-not-in-wheel",
        "pass",
    ]
    assert audit(folder, "--gpu", "T4", "--driver", "580", "--strict")[0] == 1


def test_a_lone_file_is_judged_for_its_own_code_and_never_run(audit, tmp_path):
    program = elf(fatbin("sm_90"), needs=("libnowhere.so.1",), program=True)
    write(tmp_path, {"solver": program, "cut.so": program[:2000]})
    assert verdicts(audit("solver", "cut.so", "--gpu", "H100", "--driver", "580")[1]) == ["pass", "fail binary-damaged"]
    assert audit("cut.so")[0] == 1


def hostile(path, name, size=1):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, b"x")
        archive.filelist[0].file_size = size


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("a.whl", lambda path: hostile(path, "../../evil.so"), "lies outside the wheel"),
        ("a.whl", lambda path: hostile(path, "bomb.so", 50 * 10**9), "the limit is"),
        ("a.whl", lambda path: path.write_bytes(b"PK"), "not a readable wheel"),
        ("notes.txt", lambda path: path.write_text("text"), "is not a Linux program"),
        ("dist/*.whl", lambda path: None, "no file matches dist/*.whl"),
        ("a.json", lambda path: path.write_text('{"schema": 1, "cells": []}'), "has no cell that was run"),
    ],
)
def test_what_cannot_be_audited_is_refused(cli, tmp_path, name, make, words):
    make(tmp_path / name)
    done = cli("audit", name)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_run_predicts_its_unmeasured_targets_and_its_report_can_be_audited(local_site, audit, tmp_path):
    path = wheel(tmp_path / "dist", library=elf(fatbin("sm_80")))
    targets = [{"gpu": "A100", "driver": "580"}, {"gpu": "H100", "driver": "580"}]
    outcome = local_site.run(packages=[str(path)], targets=targets)
    assert (outcome.code, [entry["verdict"] for entry in outcome.report["outlook"]]) == (0, ["pass", "fail"]), outcome
    assert re.search(r"^Predicted from the cells' binaries.*^cuda\S+ +pass +fail 1$", outcome.stdout, re.M | re.S)
    assert verdicts(audit(outcome.out, "--gpu", "A100", "--driver", "550")[1]) == ["fail driver-too-old"]


def test_plan_reads_the_wheels_at_hand_and_names_what_it_did_not(cli, tmp_path):
    path = wheel(tmp_path / "dist", library=elf(fatbin("sm_80")))
    (tmp_path / "matrix.yaml").write_text(f"cuda: '13.0'\ntorch: 2.11.0\npackages: ['{path}', xformers]\n")
    hosts = ("--gpu", "A100", "--gpu", "H100", "--driver", "580")
    report = json.loads(cli("plan", *hosts, "--offline", "--suite", "quick", "--format", "json").stdout)
    assert verdicts(report) == ["unverified", "fail arch-not-in-wheel"]
    assert any("not resolved" in note and "xformers" in note for note in report["cells"][0]["notes"])


def test_the_terminal_gives_each_host_a_row_and_says_once_what_holds_for_all(cli, tmp_path):
    path = wheel(tmp_path, "sm_80", "sm_90")
    text = cli("audit", path, "--gpu", "T4,A100,H100", "--driver", "570").stdout
    rows = re.findall(r"^(\w+) on 570 +(\w+) \(predicted\) ?(\d*)$", text, re.M)
    assert rows == [("T4", "fail", "1"), ("A100", "pass", ""), ("H100", "pass", "")]
    assert (text.count("arch-not-in-wheel"), text.count("libc10.so")) == (1, 1)
    too_old = cli("audit", path, "--gpu", "A100,H100", "--driver", "520").stdout
    assert (too_old.count("1  On every host:"), too_old.count("driver-too-old")) == (1, 1)


def test_the_api_audits_too(tmp_path):
    report = api.audit(wheel(tmp_path, "sm_80"), gpu=["T4", "A100"], driver="550")
    assert [cell.verdict for cell in report.cells] == ["fail", "pass"]


def test_the_guides_commands_work(tmp_path, quick_command):
    wheel(tmp_path / "previous", *EVERY_GPU, "sm_70", version="0.9")
    wheel(tmp_path / "dist", *EVERY_GPU)
    commands = re.findall(r"^validator (.*)", (ROOT / "docs/audit.md").read_text(), re.M)
    start = subprocess.list2cmdline(quick_command)
    done = [
        subprocess.run(f"{start} {words}", shell=True, cwd=tmp_path, env=child_env(), capture_output=True, text=True)
        for words in commands
    ]
    assert [process.returncode for process in done] == [0, 0, 0, 0, 1], done[-1].stderr
    assert "V100" in done[-1].stdout


@pytest.mark.wheels
def test_a_real_xformers_serves_an_rtx_4090_natively(audit):
    folder = standins.unpacked("xformers==0.0.35")
    _, report = audit(folder, "--gpu", "RTX 4090", "--driver", "550")
    assert (verdicts(report), rows(report["audits"][0])["8.9"]) == (["pass"], ("native", "525"))


H100 = ("--gpu", "H100", "--driver", "580")


def cpu_torch():
    return system() | installed("torch", "2.11.0+cpu", {"torch/lib/libtorch_cpu.so": elf(soname="libtorch_cpu.so")})


def nvidias_base():
    cublas = elf(fatbin(*EVERY_GPU), soname="libcublas.so.13")
    return system() | toolkit("13.0") | {"/usr/local/cuda/lib64/libcublas.so.13": cublas}


@pytest.mark.parametrize(
    ("files", "code", "expected"),
    [
        (lambda: nvidias_base() | cpu_torch(), 1, "fail torch-cpu-only"),
        (nvidias_base, 3, "unverified"),
        (lambda: nvidias_base() | {"/app/solver": elf(needs=("libcublas.so.13",), program=True)}, 0, "pass"),
        (lambda: torch() | {"/usr/lib/libcuda.so.535.104.05": b""}, 0, "limited driver-libs-baked-into-image"),
    ],
)
def test_nvidias_libraries_do_not_stand_in_for_the_application(audit, tmp_path, files, code, expected):
    image = saved(tmp_path, files(), LD_LIBRARY_PATH="/usr/local/cuda/lib64")
    with_host = audit(image, *H100)
    assert (with_host[0], verdicts(with_host[1]), audit(image)[0]) == (code, [expected], code)


@pytest.mark.parametrize("hosts", [(), H100])
def test_wheels_for_other_systems_are_skipped_only_beside_linux_ones(audit, tmp_path, hosts):
    dist = tmp_path / "dist"
    wheel(dist, library=b"MZ", tag="py3-none-win_amd64")
    assert audit(dist, *hosts)[0] == 3
    fakes.wheel(dist, "helper", "1.0", {"helper.py": ""})
    wheel(dist, "sm_90")
    code, report = audit(dist, *hosts)
    assert (code, [found["skipped"] for found in report["audits"]]) == (0, [True, False, True])
    wheel(dist / "cu13", library=elf(fatbin("sm_90"))[:2000])
    assert audit(dist, *hosts)[0] == 1


@pytest.mark.parametrize("hosts", [(), H100])
def test_a_report_whose_cells_all_crashed_has_nothing_to_judge(local_site, audit, hosts):
    assert local_site.run(variables={"FAKE_TORCH": "segfault"}).code == 1
    assert audit(local_site.out, *hosts)[0] == 3


@pytest.mark.parametrize("name", ["requirements.txt", "dist/solver", "solver", "build/libops.so"])
def test_a_missing_file_is_not_asked_of_a_registry(cli, tmp_path, name):
    done = cli("audit", name, env={"DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"})
    assert (done.returncode, "no such file" in done.stderr.lower()) == (2, True), done.stderr


@pytest.mark.engine
def test_a_tag_that_has_moved_is_judged_as_the_registry_has_it_now(docker_site, registry):
    tag, blobs = f"{registry}/team/moving:latest", Blobs()
    old, new = (blobs.image({path[1:]: data for path, data in files.items()}) for files in (torch(), cpu_torch()))
    docker_site.client.images.pull(blobs.push(tag, old))
    assert old["digest"] in docker_site.cli("audit", tag, *H100, check=True).stdout
    blobs.push(tag, new)
    done = docker_site.cli("audit", tag, *H100)
    assert (done.returncode, new["digest"] in done.stdout, "torch-cpu-only" in done.stdout) == (1, True, True), done
    docker_site.client.images.remove(tag)


def test_a_full_disk_is_not_blamed_on_the_wheel(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "save", lambda *_: Path("/dev/full").write_text("no room"))
    with pytest.raises(api.HostError, match=r"there is no room in .*cache"):
        api.audit(wheel(tmp_path, "sm_90"))


def test_plan_passes_packages_only_if_it_has_resolved_and_read_them(local_site, wheel_folder, tmp_path):
    served = local_site.index.folders["simple"] = shutil.copytree(wheel_folder, tmp_path / "served")
    fakes.wheel(served, "small", "1.0", {"small.py": ""})
    fakes.wheel(served, "wrapper", "1.0", requires=["ops"])
    fakes.wheel(served, "large", "1.0", {"weights": random.Random(0).randbytes(9 << 20)})
    wheel(served, library=elf(fatbin("sm_80")))

    def planned(package, *flags):
        local_site.matrix(packages=[package], torch="2.11.0", suite="quick")
        done = local_site.cli("plan", "--backend", "local", *H100, "--gate", "--format", "json", *flags)
        return done.returncode, *verdicts(json.loads(done.stdout))

    assert planned("small") == (0, "pass")
    assert planned("wrapper") == (1, "fail arch-not-in-wheel")
    assert (planned("large"), planned("small", "--offline")) == ((0, "pass"), (3, "unverified"))
    local_site.index.fail("/small/", status=401)
    assert planned("small") == (3, "unverified")


@pytest.mark.parametrize("place", ["linked", ".hidden", "beside-a-dist-info", "beside-a-report"])
def test_no_wheel_in_a_folder_is_passed_over_in_silence(local_site, audit, tmp_path, place):
    dist = local_site.out
    if place == "beside-a-report":
        local_site.run()
    wheel(dist, "sm_90")
    (dist / "ops-1.0.dist-info").mkdir()
    (dist / "loop").symlink_to(dist)
    (dist / "linked").symlink_to(wheel(tmp_path / "elsewhere", "sm_90").parent)
    unfit = wheel(dist / place, "sm_50", version="2.0")
    code, report = audit(dist, *H100)
    assert (code, [cell["verdict"] for cell in report["cells"] if cell["id"] == str(unfit)]) == (1, ["fail"])
