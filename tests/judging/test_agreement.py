"""One environment has one answer, whether it is planned, audited as a folder, run, or audited from a run's report.

The environments are drawn at random, as wheels with real ELF files. The only stand-in is the GPU: a run has what the
probe reads from the files, and the word that torch's own checks passed.
"""

import random
import zipfile
from dataclasses import replace

import pytest
import yaml

from tests.commands.test_audit import saved
from tests.judging import test_verdict as recorded
from tests.support import fakes
from tests.support.binaries import TORCH_SYMBOL, elf, fatbin, system, torch, write
from validator import api
from validator.audit import answers, subject
from validator.binaries.scan import take_inventory
from validator.binaries.trees import Folder
from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.judging.hosts import described
from validator.model import CellResult, CheckResult

pytestmark = pytest.mark.skipif(fakes.ARCH != "x86_64", reason="the GPUs that are named here come with x86_64")

SITE = "/venv/site-packages"
SEEDS = range(30)
HOSTS = [(gpu, driver) for gpu in ("T4", "A100", "RTX 4090", "H100", "B200") for driver in ("570.172.08", "580.95.05")]
NAMED_HOSTS = {"gpu": [gpu for gpu, _ in HOSTS], "driver": [driver for _, driver in HOSTS]}
EVERY_GPU = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_120")
FILES = {
    "app": ("_C.so",),
    "kernels": ("conv2d.so", "conv3d.so"),
    "ops": ("_C.so", "_C_sm90.so"),
    "flash-attn": ("flash_attn_2_cuda.so",),
    "vllm": ("_C.so", "_moe_C.so", "_vllm_fa2_C.so", "_vllm_fa3_C.so"),
}


def library(rng):
    """Most libraries are sound, so that one fault often stands alone."""
    sound = fatbin(*EVERY_GPU, toolkit="12.8")
    odd = [
        {"code": fatbin("sm_80", "sm_90", toolkit="12.8")},
        {"code": fatbin("sm_90a", "sm_100a", toolkit="12.8")},
        {"code": fatbin("sm_80", "compute_80", ptx="8.8", toolkit="12.9")},
        {"code": fatbin("sm_75", "compute_75", ptx="7.8", toolkit="11.8")},
        {"code": fatbin(*EVERY_GPU, toolkit="13.0")},
        {"code": sound, "needs": ("libcudart.so.13",)},
        {"code": sound, "needs": ("libc10.so",), "imports": (f"{TORCH_SYMBOL}b",)},
        {"code": sound, "needs": ("libcuda.so.1",), "imports": ("cuMemDiscardBatchAsync",)},
    ]
    return elf(**rng.choice(odd)) if rng.random() < 0.4 else elf(sound)


class Environment:
    def __init__(self, seed, folder):
        rng = random.Random(seed)
        self.names = rng.sample(sorted(FILES), rng.randint(1, 3))
        self.root = write(folder / "root", torch(12, linalg=rng.choice([EVERY_GPU, EVERY_GPU[1:]])))
        self.wheels = []
        for place, name in enumerate(self.names):
            files = {f"{name}/{file}": library(rng) for file in FILES[name]}
            requires = [other for other in self.names[place + 1 :] if rng.random() < 0.6]
            tag = rng.choice(["py3-none-manylinux_2_28_x86_64", "py3-none-linux_x86_64"])
            self.wheels.append(fakes.wheel(folder, name, "1.0", files, requires, tag))
            with zipfile.ZipFile(self.wheels[-1]) as wheel:
                wheel.extractall(f"{self.root}{SITE}")
        tree = Folder(str(write(self.root, system())))
        self.inventory = replace(take_inventory(tree.list(), tree, machine="x86_64"), sites=(SITE,))
        self.hosts = [described(f"{gpu} {driver}", driver, gpu, None) for gpu, driver in HOSTS]
        self.measured = rng.choice(self.hosts)

    def run(self, host, is_built):
        facts = {"torch": "2.11.0", "torch_cuda": "12.8", "cudnn": "9.19.0"}
        checks = [CheckResult(name=name, status="pass", facts=facts) for name in ("torch-import", "torch-gpu")]
        checks.append(CheckResult(name="binaries", status="pass", facts={"inventory": self.inventory.packed()}))
        transcript = Transcript("token")
        transcript.results, transcript.ended = {check.name: check for check in checks}, True
        requested = {"cuda": "12.8", "torch": "2.11"} if is_built else {"image": "it"}
        record = CellResult(id="it", gpu=host.gpus[0].name, requested=requested)
        wanted, listed = (Wanted(environment="/venv"), self.names) if is_built else (Wanted(), ())
        return verdict.judged(record, host, transcript, list(transcript.results), wanted, listed)

    def runs(self, is_built):
        return [self.run(host, is_built) for host in self.hosts]

    def audits_of_the_report(self, is_built):
        kept = CellResult.model_validate_json(self.run(self.measured, is_built).model_dump_json())
        return [answers.record(subject.of_cell(kept, self.measured), host, host.gpus[0]) for host in self.hosts]


def answer(cell):
    """Returns the verdict, and each cause with each package that it blames."""
    return cell.verdict, {(cause.id, name) for cause in cell.causes for name in (cause.package, *cause.more_packages)}


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    return [Environment(seed, tmp_path_factory.mktemp("environment")) for seed in SEEDS]


def test_the_environments_have_every_verdict_and_many_causes(environments):
    cells = [cell for environment in environments for cell in environment.runs(is_built=True)]
    assert {cell.verdict for cell in cells} == {"pass", "limited", "fail"}
    assert len({cause.id for cell in cells for cause in cell.causes}) >= 7


@pytest.mark.parametrize("seed", SEEDS)
def test_an_audit_of_the_folder_agrees_with_a_run_in_it(environments, seed):
    environment = environments[seed]
    audited = api.audit(environment.root, **NAMED_HOSTS).cells
    assert list(map(answer, audited)) == list(map(answer, environment.runs(is_built=False)))


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_an_audit_of_one_hosts_report_agrees_with_a_run_on_every_other(environments, seed, is_built):
    environment = environments[seed]
    audited, ran = environment.audits_of_the_report(is_built), environment.runs(is_built)
    assert list(map(answer, audited)) == list(map(answer, ran))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_agrees_with_a_run_on_what_each_wheel_tells_by_itself(environments, seed):
    """An offline plan has neither torch's files nor a lock, so it cannot link the wheels, and never says `pass`."""
    environment = environments[seed]
    matrix = {"cuda": "12.8", "torch": "2.10.0", "packages": list(map(str, environment.wheels))}
    options = {"suite": "quick", "backend": "local", "offline": True, **NAMED_HOSTS}
    planned = api.plan(api.parse_matrix(yaml.safe_dump(matrix)), **options).cells
    for plan, run in zip(planned, environment.runs(is_built=True), strict=True):
        (expected, foreseen), (measured, found) = answer(plan), answer(run)
        by_linking = {one for one in found if one[0] in ("cuda-library-not-found", "extension-built-for-other-torch")}
        assert foreseen == {one for one in found - by_linking if one[1] != "torch"}
        if not by_linking:
            assert expected == ("fail" if measured == "fail" else "unverified")


REFUSED_PTX = {"kernel-ptx": recorded.raised("CUDA_ERROR_UNSUPPORTED_PTX_VERSION")}
UNKNOWN_GPU = {"kernel-cubin": recorded.raised("invalid value", facts={"target": "sm_120"})}


@pytest.mark.parametrize(
    ("folder", "cuda", "gpu", "probe", "expected"),
    [
        (f"{SITE}/nvidia/cu13/lib", "13.1", "9.0", REFUSED_PTX, "pass"),
        ("/usr/local/cuda/lib64", "13.1", "9.0", REFUSED_PTX, "limited ptx-unsupported-toolchain"),
        ("/usr/local/cuda/lib64", "12.4", "12.0", UNKNOWN_GPU, "limited nvrtc-arch-unsupported"),
    ],
)
def test_an_audit_agrees_with_a_run_on_an_environments_nvrtc(tmp_path, folder, cuda, gpu, probe, expected):
    names = (f"libnvrtc.so.{cuda[:2]}", f"libnvrtc-builtins.so.{cuda}")
    image = saved(tmp_path, torch() | {f"{folder}/{name}": elf(soname=name) for name in names})
    (audited,) = api.audit(image, gpu=gpu, driver="580").cells
    mapped = {"libraries": [f"{folder}/{names[0]}"], "facts": {"nvrtc": cuda, "nvrtc_archs": [90]}}
    ran = recorded.outcome(probe | {"driver": mapped, "nvrtc": mapped}, capability=gpu, wanted=Wanted())
    assert " ".join([audited.verdict, *(cause.id for cause in audited.causes)]) == ran == expected


def test_a_number_in_the_folders_own_path_changes_no_answer(tmp_path):
    (tmp_path / "run80").mkdir()
    environment = Environment(6, tmp_path / "run80")
    audited = api.audit(environment.root, **NAMED_HOSTS).cells
    assert list(map(answer, audited)) == list(map(answer, environment.runs(is_built=False)))
