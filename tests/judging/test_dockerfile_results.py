"""What a failed build, and an image that lacks an axis, come to."""

from dataclasses import replace

import pytest

from validator.judging import axes, build_logs
from validator.model import CellResult, Loaded

STEP = """\
#5 [app 2/3] RUN ./install
#6 [docs 2/2] RUN make html
#6 0.301 error: a warning of another stage
#5 0.195 unpacking
#5 0.196 {printed}
#5 ERROR: process "/bin/sh -c ./install" did not complete successfully: exit code: 127
Dockerfile:2
   2 | >>> RUN ./install
ERROR: failed to build: failed to solve: process "/bin/sh -c ./install" did not complete successfully: exit code: 127"""
AT_THE_STEP = "Dockerfile:2 failed to build at `RUN ./install`, with exit status 127: "
NO_SPACE = "OSError: [Errno 28] No space left on device"
BUILDER = "   2 | >>> X\nERROR: failed to build: failed to solve: "


@pytest.mark.parametrize(
    ("log", "result", "summary"),
    [
        (STEP.format(printed="nvcc: not found"), "fail dockerfile-step-failed", f"{AT_THE_STEP}nvcc: not found"),
        (STEP.format(printed=NO_SPACE), "error disk-full", AT_THE_STEP + NO_SPACE),
        (
            f'{BUILDER}failed to compute cache key: failed to calculate checksum of ref 17a8::ox95: "/a": not found',
            "fail dockerfile-step-failed",
            'Dockerfile:2 failed to build: "/a": not found',
        ),
        (
            f"{BUILDER}secret x: not found",
            "error image-build-failed",
            "Dockerfile:2 failed to build: secret x: not found",
        ),
        ("timed out after 21600 s", "error image-build-failed", "Dockerfile failed to build: timed out after 21600 s"),
    ],
)
def test_a_failed_build_names_its_step_and_cause(log, result, summary):
    problem = build_logs.failure(log.splitlines(), "Dockerfile")
    assert (f"{problem.verdict} {problem.cause}", problem.summary) == (result, summary)


ADVICE = {topic: f"open up {topic}" for topic in ("torch", "build", "cuda", "python", "cudnn", "base")}
PROMISE = axes.Promise("12.8", None, None, None, None, "x86_64", "12.8.1", None, False, advice=ADVICE)
LOADED = {"torch": "2.8.0+cu128", "torch_cuda": "12.8", "python": "3.12.3", "cudnn": "9.10.2", "nvrtc": "12.8"}
OLDER_BUILD = {"torch": "2.8.0+cu126", "torch_cuda": "12.6"}
SYSTEM_NVRTC = {"kernel": ["/usr/local/cuda/lib64/libnvrtc.so.12"]}


@pytest.mark.parametrize(
    ("asked", "held", "topic"),
    [
        ({}, {}, None),
        ({}, OLDER_BUILD, None),
        ({"written_build": "cu126"}, OLDER_BUILD, "build"),
        ({"written_build": "cu126", "is_todays": True}, OLDER_BUILD, None),
        ({"written_build": "cu126"}, {"torch": "2.6.0+cu126", "torch_cuda": "12.6"}, None),
        ({"toolkit": None}, {}, None),
        ({"toolkit": None}, OLDER_BUILD, "build"),
        ({"toolkit": None}, {"torch": None, "torch_cuda": None}, "cuda"),
        ({}, {"torch": "2.11.0+cu130", "torch_cuda": "13.0"}, "build"),
        ({"toolkit": "12.4.1"}, {}, "cuda"),
        ({}, {"nvrtc": "12.4", "libraries": SYSTEM_NVRTC}, "cuda"),
        ({"torch": "2.8"}, {}, None),
        ({"torch": "2.8"}, {"torch": None, "torch_cuda": None}, "torch"),
        ({"torch": "nightly"}, {}, "torch"),
        ({"torch": "2.8", "build": "cu129"}, {}, "build"),
        ({"python": "3.1"}, {}, "python"),
        ({"cudnn": "9.10.2.21"}, {}, None),
        ({"cudnn": "image"}, {"libraries": {"torch": ["/env/site-packages/nvidia/cudnn/lib/libcudnn.so.9"]}}, "cudnn"),
        ({"missed": {"os": "another system"}}, {}, "base"),
    ],
)
def test_an_axis_that_did_not_reach_the_image_fails_the_cell(asked, held, topic):
    measured = CellResult(id="cell", verdict="pass", loaded=Loaded(**LOADED | held))
    result = axes.judged(measured, replace(PROMISE, **asked))
    expected = ("fail", [ADVICE[topic]]) if topic else ("pass", [])
    assert (result.verdict, [cause.fix for cause in result.causes]) == expected


def test_a_probe_that_gave_nothing_stays_an_error():
    assert axes.judged(CellResult(id="cell", verdict="error"), replace(PROMISE, torch="2.8")).verdict == "error"
