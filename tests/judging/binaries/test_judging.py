"""From real files to the result of the `binaries` check, on an H100 with driver 580."""

import platform
from dataclasses import replace

import pytest

from tests.support.binaries import elf, fatbin, installed, system, torch, write
from validator.audit import answers, subject
from validator.binaries.scan import take_inventory
from validator.binaries.trees import Folder
from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.judging.facts import Facts
from validator.judging.hosts import described
from validator.model import CellResult, CheckResult, Gpu, Host

H100 = Facts("580.95.05", "13.0", "H100", "9.0", platform.machine())
SM80, SM90 = fatbin("sm_80"), fatbin("sm_80", "sm_90")
TORCH_WORKS = [
    CheckResult(name=name, status="pass", facts={"cudnn": "9.19.0"}) for name in ("torch-import", "torch-gpu")
]


def host_of(facts):
    gpus = [Gpu(name=facts.gpu, compute_capability=facts.capability)]
    return Host(id="h", arch=facts.arch, driver=facts.driver, driver_cuda=facts.driver_cuda, gpus=gpus)


@pytest.fixture
def judge(tmp_path):
    def judge(files, facts=H100, others=TORCH_WORKS, answers=(), existing=True, ignore=()):
        folder = Folder(str(write(tmp_path, {**system(), **files})))
        inventory = replace(take_inventory(folder.list(), folder, machine=facts.arch), sites=("/venv/site-packages",))
        read = {"inventory": inventory.packed(), "driver_answers": answers}
        transcript = Transcript("token")
        transcript.results = {c.name: c for c in (*others, CheckResult(name="binaries", status="pass", facts=read))}
        transcript.ended = True
        cell, wanted = CellResult(id="cell", gpu=facts.gpu, ignore=ignore), Wanted(None, None if existing else "/venv")
        return verdict.judged(cell, host_of(facts), transcript, list(transcript.results), wanted)

    return judge


def outcome(cell):
    return " ".join([cell.verdict, *(f"{found.id}:{found.package or found.file}" for found in cell.causes)])


@pytest.mark.parametrize(
    ("name", "policy", "expected"),
    [
        ("ops", {"existing": False}, "fail arch-not-in-wheel:ops"),
        ("ops", {}, "fail arch-not-in-wheel:ops"),
        ("xformers", {}, "fail arch-not-in-wheel:xformers"),
        ("xformers", {"ignore": ["xformers"]}, "pass"),
    ],
)
def test_whose_binary_it_is_decides_the_verdict(judge, name, policy, expected):
    assert outcome(judge({**torch(), **installed(name, "1.0", {f"{name}/_C.so": elf(SM80)})}, **policy)) == expected


def test_a_finding_says_what_was_built_and_what_to_do(judge):
    (found,) = judge({**torch(), **installed("ops", "1.0", {"ops/_C.so": elf(SM80, needs=("libc10.so",))})}).causes
    assert found.summary == "ops 1.0 (ops/_C.so) has no code for H100 (sm_90), only for sm_80"
    assert "TORCH_CUDA_ARCH_LIST=9.0" in found.fix


def test_a_broken_program_of_the_images_own_fails_beside_code_that_works(judge):
    newer = {"/app/new": elf(fatbin("compute_80", ptx="9.1"), program=True)}
    answers = [["/app/new", 0, 222], ["/app/old", 0, 0]]
    cell = judge({**torch(), **newer, "/app/old": elf(SM90, program=True)}, answers=answers)
    assert (outcome(cell), cell.checks[-1].facts) == (
        "fail ptx-unsupported-toolchain:/app/new",
        {"accepted": ["/app/old"]},
    )
    remedies = [(remedy.action, *remedy.values) for remedy in cell.causes[0].remedies]
    assert remedies == [("rebuild", "nvcc -arch=sm_90"), ("move-driver", "590")]


@pytest.mark.parametrize(
    ("binary", "facts", "answers", "cause"),
    [
        (lambda: elf(SM90, program=True), replace(H100, driver="535.54.03", driver_cuda="12.2"), [], "driver-too-old"),
        (lambda: elf(SM90, program=True), replace(H100, arch="ppc64le"), [], "wrong-cpu-architecture"),
        (lambda: elf(SM90, program=True), H100, [["/app", 0, 200]], "binary-damaged"),
        (lambda: elf(SM90, needs=("libcudart.so.13",), program=True)[:3000], H100, [], "binary-damaged"),
        (lambda: elf(SM90, needs=("libhdf5.so.1",), program=True), H100, [], "library-not-found"),
        (lambda: elf(SM90, needs=("libcublas.so.13",), program=True), H100, [], "cuda-library-not-found"),
    ],
)
def test_each_fault_of_a_program_gets_its_cause(judge, binary, facts, answers, cause):
    files = {"/app": binary(), "/opt/hidden/libcublas.so.13": elf(soname="libcublas.so.13")}
    assert outcome(judge(files, facts, [], answers)) == f"fail {cause}:/app"


def test_only_the_table_makes_a_file_a_side_library(judge):
    files = {"p/main.so": elf(fatbin("sm_75", "sm_80", "sm_90")), "p/blackwell.so": elf(fatbin("sm_100a"))}
    t4 = judge({**torch(linalg=("sm_80", "sm_90")), **installed("p", "1", files)}, replace(H100, capability="7.5"))
    assert outcome(t4) == "limited arch-not-in-wheel:torch"
    older = installed("p", "1", {**files, "p/older.so": elf(SM80)})
    assert outcome(judge({**torch(), **older}, existing=False)) == "fail arch-not-in-wheel:p"


def test_every_file_at_fault_is_named_even_beside_a_namesake_that_works(judge):
    too_new = fatbin("sm_80", "compute_80", ptx="9.1")
    files = {"_C": fatbin("sm_75", "sm_80", "sm_90"), "_moe_C": too_new, "_fa2_C": too_new, "_fa3_C": fatbin("sm_90a")}
    package = installed("p", "1", {f"p/{name}.abi3.so": elf(code) for name, code in files.items()})
    (found,) = judge({**torch(), **package}).causes
    assert sorted(path.rpartition("/")[2] for path in (found.file, *found.more_files)) == [
        "_fa2_C.abi3.so",
        "_moe_C.abi3.so",
    ]


def test_another_environment_in_the_image_only_limits(judge):
    stale = installed("xformers", "1", {"xformers/_C.so": elf(SM80)}, site="/old/site-packages")
    assert outcome(judge({**torch(), **stale})) == "limited arch-not-in-wheel:xformers"


@pytest.mark.parametrize(
    ("last", "existing", "expected"),
    [
        (12, True, "fail package-overwritten:nvidia-nccl-cu12"),
        (13, True, "pass"),
        (13, False, "fail package-overwritten:nvidia-nccl-cu12"),
    ],
)
def test_the_culprit_of_a_clash_is_the_build_for_the_other_cuda(judge, last, existing, expected):
    def nccl(cuda):
        return installed(f"nvidia-nccl-cu{cuda}", "2", {"nvidia/libnccl.so.2": elf(exports=(f"built_{cuda}",))})

    assert outcome(judge({**torch(), **nccl(25 - last), **nccl(last)}, existing=existing)) == expected


def test_a_clash_of_python_files_alone_is_a_note(judge):
    files = installed("a", "1", {"a/_C.so": elf(SM90), "build.py": b"a"}) | installed("b", "1", {"build.py": b"b"})
    judgement = judge({**torch(), **files}, existing=False)
    assert (outcome(judgement), judgement.notes) == ("pass", ["a and b both install build.py with different contents"])


def test_what_the_report_keeps_answers_for_another_host(judge):
    cell = judge({**torch(), **installed("ops", "1", {"ops/_C.so": elf(SM90)})})
    b200 = described("B200", "580", "B200", H100.arch)
    elsewhere = answers.record(subject.of_cell(cell, host_of(H100)), b200, b200.gpus[0])
    assert (outcome(cell), outcome(elsewhere)) == ("pass", "fail arch-not-in-wheel:ops")
