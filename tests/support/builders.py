"""Small reports for tests, and measurements from real runs."""

import json
from pathlib import Path

from validator.matrix.model import Cell
from validator.model import CellResult, CheckResult, Finding, Gpu, Host, Pin, Report, Resolved

H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB"
AWKWARD = "=SUM(A1) <img src=x onerror=\"document.title='ran'\"> </pre>]]> | **b** [l](x) `c` &amp; \x1b[31m\x00\x07end"
READABLE = AWKWARD.replace("\x1b[31m\x00\x07", "")


def host(name="node", gpu=H100, driver="580.178.04", arch="x86_64"):
    return Host(id=name, arch=arch, driver=driver, gpus=[Gpu(name=gpu, compute_capability="9.0")] if gpu else [])


def check(name="gru", status="pass", **fields):
    return CheckResult(name=name, status=status, **fields)


def cause(name="cudnn-version-incompatible", summary="cuDNN is too old", fix="use a newer one"):
    return Finding(id=name, blame="combination", summary=summary, fix=fix)


def lock(version="9.19.0.56", sha256="a" * 64, url="https://wheels.example/cudnn.whl", **fields):
    return Resolved(lock=[Pin(name="nvidia-cudnn-cu13", version=version, url=url, sha256=sha256)], **fields)


def cell(verdict="pass", *, axes=None, **fields):
    asked = Cell(**{"cuda": "13.0", "torch": "2.11.0", **(axes or {})})
    ran = verdict in ("pass", "limited", "fail") and not fields.get("predicted")
    usual = {"id": asked.id, "requested": asked.requested, "backend": "docker", "ran_on_gpu": ran, "exclusive": ran}
    return CellResult(verdict=verdict, **usual | fields)


def of_packages(cuda, value, release=None, verdict="pass", **fields):
    """A cell without torch, which has onnxruntime-gpu as an axis."""
    asked = Cell.of({"cuda": cuda, "onnxruntime-gpu": value})
    resolved = Resolved(versions={"onnxruntime-gpu": release or f"{value}.0"})
    return cell(verdict, id=asked.id, requested=asked.requested, resolved=resolved, **fields)


def report(*cells, on=None, **fields):
    on = on or host()
    placed = [cell.model_copy(update={"host": on.id, "gpu": on.gpus[0].name if on.gpus else None}) for cell in cells]
    return Report(hosts=[on], cells=placed, **fields)


def awkward(folder):
    """Markup, control characters and a formula wherever a user's text can get."""
    (folder / "cell.log").write_text(f"first\n{AWKWARD}\n")
    failed = check(AWKWARD, "fail", detail=AWKWARD, output=AWKWARD)
    broken = cell(
        "fail", checks=[failed], causes=[cause(summary=AWKWARD, fix=AWKWARD)], notes=[AWKWARD], log="cell.log"
    )
    return report(broken.model_copy(update={"id": AWKWARD}), on=host(AWKWARD), command=["validator", "run"])


def real_runs(file="h100_runs.json"):
    """The checks of runs of torch 2.11.0+cu130 with cuDNN 9.19, by default on one H100."""
    runs = json.loads(Path(__file__).with_name(file).read_text())
    return [
        [check(name, **dict(zip(runs["fields"], row, strict=True))) for name, row in run.items()]
        for run in runs["runs"]
    ]
