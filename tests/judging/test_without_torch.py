"""A cell without torch has its axes proven in its packages' own processes."""

import pytest

from validator.binaries.model import Distribution, Inventory
from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.model import CellResult, Gpu, Host
from validator.probe import events

HOST = Host(id="h", arch="x86_64", driver="580", driver_cuda="13.0", gpus=[Gpu(name="H100", compute_capability="9.0")])
CUBLAS = "/usr/local/cuda/lib64/libcublas.so.13"
CUDNN = "/env/site-packages/nvidia/cudnn/lib/libcudnn.so.9"


def judged(mapped=None, cudnn="9.19.0", named=True, verified="ran", kernel="pass", **asked):
    """`mapped` has the libraries in the process of the cell's one package. None stands for no package."""
    inventory = Inventory(distributions=(Distribution("jax-cuda13-plugin", "1", "/env"),) if mapped is not None else ())
    planned = [
        events.Result("kernel-cubin", kernel, facts={"nvrtc": "13.0"} if kernel == "pass" else {}),
        events.Result("binaries", "pass", facts={"inventory": inventory.packed()}),
    ]
    facts = {"package": "jax-cuda13-plugin", "version": "1", "known": True, "verified": verified, "cudnn": cudnn}
    packages = [events.Result("package jax", "pass", facts=facts, libraries=mapped)] if mapped is not None else []
    transcript = Transcript("token")
    for event in (*planned, *packages, events.End()):
        transcript.feed(events.line_of("token", event))
    wanted = Wanted("H100", "/env", None, "9.19.0.56", "wheel", "13.0", cudnn_named=named)
    record = CellResult(id="c", gpu="H100", **asked)
    return verdict.judged(record, HOST, transcript, [r.check for r in planned], wanted)


def outcome(**options):
    cell = judged(**options)
    return " ".join([cell.verdict, *(f"{cause.id}:{cause.axis}" for cause in cell.causes)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mapped": [CUBLAS, CUDNN]}, "pass"),
        ({"mapped": [CUBLAS, CUDNN], "cudnn": "9.20.0"}, "fail wrong-library-loaded:None"),
        ({"mapped": [CUBLAS, "/usr/lib/libcudnn.so.9"]}, "fail wrong-library-loaded:None"),
        ({"mapped": [CUBLAS, CUDNN, "/usr/lib/libcudnn_graph.so.9"]}, "fail wrong-library-loaded:None"),
        ({"mapped": [CUBLAS], "cudnn": None}, "unverified axis-not-loaded:cudnn"),
        ({"mapped": [CUBLAS], "cudnn": None, "named": False}, "pass"),
        ({"mapped": ["/env/nvidia/cublas/lib/libcublas.so.12", CUDNN]}, "unverified axis-not-loaded:cuda"),
        ({"mapped": [CUBLAS, CUDNN], "verified": "loaded"}, "unverified"),
        ({"named": False}, "pass"),
        ({}, "unverified axis-not-loaded:cudnn"),
        ({"named": False, "kernel": "unsupported"}, "unverified axis-not-loaded:cuda"),
    ],
)
def test_an_axis_passes_only_if_a_process_loaded_it(options, expected):
    assert outcome(**options) == expected


@pytest.mark.parametrize(("asked", "expected"), [({"sweep": 100}, "unverified"), ({"speed": True}, "pass")])
def test_a_sweep_or_timings_that_need_torch_are_not_dropped_in_silence(asked, expected):
    plain, cell = judged([CUBLAS, CUDNN]), judged([CUBLAS, CUDNN], **asked)
    assert (cell.verdict, len(cell.notes)) == (expected, len(plain.notes) + 1)
