"""Seeded: one environment gets one verdict, whether its folder is audited, it is run, or its report is audited.

The files and the commands are real. A run's GPU checks are worked out here, from the driver and the GPU alone.
"""

import json
import os
import random
from dataclasses import dataclass, replace

import pytest

from tests.support import fakes
from tests.support.binaries import elf, fatbin, installed, torch, write
from validator import api
from validator.binaries.scan import take_inventory
from validator.binaries.trees import Folder
from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.model import CellResult, Gpu, Host, Report
from validator.probe import events

pytestmark = pytest.mark.skipif(fakes.ARCH != "x86_64", reason="the GPUs that are named here come with x86_64")

SEEDS = int(os.environ.get("VALIDATOR_TEST_SEQUENCES", "40"))
GPUS = {"V100": "7.0", "T4": "7.5", "A100": "8.0", "H100": "9.0"}
DRIVERS = {"550": "12.4", "570": "12.8", "580": "13.0"}
WHEELS_NVRTC = "/venv/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so"
EVERY_GPU = ("sm_70", "sm_75", "sm_80", "sm_90")
TARGETS = [EVERY_GPU, EVERY_GPU, ("sm_80", "sm_90"), ("sm_70", "compute_70"), ("sm_90a",)]


@dataclass
class Environment:
    files: dict
    nvrtc: str

    @classmethod
    def drawn(cls, dice):
        nvrtc = dice.choice(["12.4", "12.8", "12.8", "13.0", "13.2"])
        libraries = (f"libnvrtc.so.{nvrtc[:2]}", f"libnvrtc-builtins.so.{nvrtc}")
        files = torch(cuda=12, targets=EVERY_GPU, linalg=dice.choice([EVERY_GPU, EVERY_GPU, EVERY_GPU[2:]]))
        files |= installed(
            "nvidia-cuda-nvrtc", nvrtc, {f"nvidia/cuda_nvrtc/lib/{name}": elf(soname=name) for name in libraries}
        )
        for name in dice.sample(["xformers", "ops", "torchcodec"], dice.randint(0, 2)):
            files |= installed(name, "1.0", extensions(dice, name))
        return cls(files, nvrtc)


def extensions(dice, name):
    toolkit, ptx = dice.choice([("12.4", "8.4"), ("12.8", "8.7"), ("12.8", "8.7"), ("13.0", "9.0")])
    needs = ("libavcodec.so.61",) if name == "torchcodec" else ()
    parts = ["_C", "_more"][: dice.randint(1, 2)]
    return {
        f"{name}/{part}.so": elf(fatbin(*dice.choice(TARGETS), toolkit=toolkit, ptx=ptx), needs=needs) for part in parts
    }


def kernel_checks(nvrtc, capability, driver_cuda):
    """What NVRTC and the driver would say."""
    cubin, ptx = events.Result("kernel-cubin", "pass"), events.Result("kernel-ptx", "pass")
    if nvrtc >= "13" and capability == "7.0":
        cubin.fail("exception", "unknown architecture").facts = {"target": "sm_70", "nvrtc_archs": [75, 80, 90]}
    elif nvrtc[:2] > driver_cuda[:2]:
        cubin.fail("exception", "refused").cause = "driver-too-old"
    elif nvrtc > driver_cuda:
        ptx.fail("exception", "refused").cause = "ptx-unsupported-toolchain"
    return [events.Result("nvrtc", "pass", facts={"nvrtc": nvrtc}, libraries=[WHEELS_NVRTC]), cubin, ptx]


def run(root, environment, gpu, driver):
    folder = Folder(str(root))
    inventory = replace(take_inventory(folder.list(), folder, machine="x86_64"), sites=("/venv/site-packages",))
    results = [
        events.Result("torch-import", "pass", facts={"torch": "2.11.0", "torch_cuda": "12.8", "cudnn": "9.19.0"}),
        events.Result("torch-gpu", "pass"),
    ]
    results += kernel_checks(environment.nvrtc, GPUS[gpu], DRIVERS[driver])
    results.append(events.Result("binaries", "pass", facts={"inventory": inventory.packed()}))
    loaded = [events.Result("package torchcodec", "pass", facts={"package": "torchcodec", "version": "1.0"})]
    transcript = Transcript("token")
    for event in (
        events.Begin("3.12"),
        *results,
        *(loaded if inventory.distribution("torchcodec") else []),
        events.End(),
    ):
        transcript.feed(events.line_of("token", event))
    gpus = [Gpu(name=gpu, compute_capability=GPUS[gpu])]
    host = Host(id="node", arch="x86_64", driver=driver, driver_cuda=DRIVERS[driver], gpus=gpus)
    cell = CellResult(id="environment", host="node", gpu=gpu)
    return Report(hosts=[host], cells=[verdict.judged(cell, host, transcript, [r.check for r in results], Wanted())])


def answer(report):
    (cell,) = report.cells
    return cell.verdict, {cause.id for cause in cell.causes} if cell.verdict != "fail" else None


@pytest.mark.parametrize("seed", [*range(15), *(pytest.param(n, marks=pytest.mark.long) for n in range(15, SEEDS))])
def test_a_folder_its_run_and_the_report_of_a_run_elsewhere_agree(seed, tmp_path):
    dice = random.Random(seed)
    environment = Environment.drawn(dice)
    root = write(tmp_path / "root", environment.files)
    elsewhere = tmp_path / "report.json"
    elsewhere.write_text(run(root, environment, "H100", "580").to_json())
    for gpu, driver in dice.sample([(gpu, driver) for gpu in GPUS for driver in DRIVERS], 4):
        measured = run(root, environment, gpu, driver)
        audits = [api.audit(target, gpu=gpu, driver=driver) for target in (root / "venv", elsewhere)]
        assert [*map(answer, audits)] == [answer(measured)] * 2, (gpu, driver)
        for report in (measured, *audits):
            assert [cause.id for cause in report.cells[0].causes].count("driver-too-old") <= 1


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_a_plan_with_a_wheel_is_as_good_as_the_worse_of_the_plan_alone_and_the_wheels_audit(
    seed, tmp_path, wheel_folder
):
    dice = random.Random(seed)
    wheel = fakes.wheel(tmp_path, "ops", "1.0", extensions(dice, "ops"), tag=fakes.linux_tag())
    keys = {"cuda": "13.0", "torch": "2.11.0", "suite": "quick", "wheelhouse": str(wheel_folder)}
    host = {"gpu": dice.choice(["T4", "A100", "H100"]), "driver": dice.choice(["570", "580", "580"])}
    alone, together = (
        api.plan(api.parse_matrix(json.dumps(keys | {"packages": packages})), backend="local", **host)
        for packages in ([], [str(wheel)])
    )
    parts = [alone.cells[0], api.audit(wheel, **host).cells[0]]
    assert together.cells[0].verdict == min((part.verdict for part in parts), key=["fail", "limited", "pass"].index)
    assert {cause.id for cause in together.cells[0].causes} == {cause.id for part in parts for cause in part.causes}


def test_one_old_driver_is_one_cause_with_the_fix_that_helps(tmp_path):
    files = torch(cuda=13)
    for name, version in (("torchvision", "0.26.0"), ("vllm", "0.36.0")):
        files |= installed(name, version, {f"{name}/_C.so": elf(fatbin("sm_90"))})
    (cause,) = api.audit(write(tmp_path, files) / "venv", gpu="H100", driver="550").cells[0].causes
    assert (cause.id, cause.package) == ("driver-too-old", "torch")
    assert {"torchvision", "vllm"} <= set(cause.more_packages) and "'vllm==0.19.1'" in cause.fix
