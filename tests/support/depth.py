"""Cells with a sweep or with timings, judged from what the probe said on an H200 with torch 2.11.0 and cuDNN 9.19.

The runs are `sweep` (2,000 cases, seed 0), `planted` (seed 1, with the fault `rare-convolution`), `slowed` (with the
fault `slow-workloads`), and `unchanged-0` to `unchanged-3`. tests/gpu/test_depth.py makes them.
"""

import json
from pathlib import Path

from tests.support import builders
from validator.judging import verdict
from validator.judging.evidence import Transcript, Wanted
from validator.model import CellResult
from validator.probe import events

_FOR_IDENTITY = ("driver", "nvrtc", "torch-import", "cudnn-load", "torch-gpu", "conv")
UNCHANGED = [f"unchanged-{number}" for number in range(4)]
NAN, ONE_QUERY = "attention-non-finite-26aa", "attention-non-finite-45e8"
PLAN_CACHE, PRECISION = "attention-wrong-a28e", "convolution-imprecise-977d"


def recorded(run):
    """Its results by check, which a test may alter."""
    events = map(json.loads, Path(__file__).with_name("h200_depth.jsonl").read_text().splitlines())
    return {event["check"]: event for event in events if event.pop("run") == run}


def cell(results, **fields):
    results = recorded(results) if isinstance(results, str) else results
    others = map(json.loads, (Path(__file__).parents[1] / "judging/h100_full.jsonl").read_text().splitlines())
    results = {event["check"]: event for event in others if event["check"] in _FOR_IDENTITY} | results
    transcript = Transcript("token")
    for event in [*({**result, "event": "result"} for result in results.values()), {"event": "end"}]:
        transcript.feed(events.prefix("token") + json.dumps(event))
    asked = {"sweep": 2000} if "sweep-convolution" in results else {"speed": True}
    record: CellResult = builders.cell(gpu=builders.H100, **asked | fields)
    record = verdict.judged(record, builders.host(), transcript, list(results), Wanted())
    record.loaded.torch = record.requested["torch"]
    return record


def report(results, **fields):
    return builders.report(cell(results, **fields))


def without(results, *ids):
    """As if these findings had been mended."""
    for result in results.values():
        result["findings"] = [finding for finding in result.get("findings", []) if finding["id"] not in ids]
        if not result["findings"]:
            result.update(status="pass", ended=None, cause=None)
    return results
