"""What the probe said in each image of the gallery, on an H100 with driver 580, judged again without a GPU."""

import json
from pathlib import Path

import pytest

from tests.gpu.test_gallery import BROKEN, NAMES
from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.model import CellResult, Gpu, Host
from validator.probe import events

H100 = Gpu(name="NVIDIA H100 80GB HBM3", compute_capability="9.0")
HOST = Host(id="h", arch="x86_64", driver="580.178.04", driver_cuda="13.0", gpus=[H100])
LINES = Path(__file__).with_name("h100_gallery.jsonl").read_text().splitlines()
RECORDED = {row["image"]: row["results"] for row in map(json.loads, LINES)}
PAGE = (Path(__file__).parents[2] / "docs/measurements.md").read_text()


def judged(name):
    transcript, cell = Transcript("token"), CellResult(id=name, gpu=H100.name)
    for event in [*({**result, "event": "result"} for result in RECORDED[name]), {"event": "end"}]:
        transcript.feed(events.prefix("token") + json.dumps(event))
    return verdict.judged(cell, HOST, transcript, [result["check"] for result in RECORDED[name]], Wanted(H100.name))


@pytest.mark.parametrize("name", NAMES)
def test_each_image_gets_the_verdict_and_cause_that_the_manual_shows(name):
    cell = judged(name)
    words = [cell.verdict, *(cause.id for cause in cell.causes[:1])]
    assert " ".join(words) == (BROKEN[name][1] if name in BROKEN else "pass")
    row = next(line for line in PAGE.splitlines() if line.startswith(f"| {name} |"))
    assert ", ".join(f"`{word}`" for word in words) in row


def test_a_torch_that_has_the_kernels_is_not_told_to_change():
    assert "CUDA_FORCE_PTX_JIT" in judged("cubins-ignored").causes[0].fix
