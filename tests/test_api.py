import re
import subprocess
import sys

import pytest

from tests.support import builders
from tests.support.sites import ROOT, child_env
from validator import api


def test_the_documented_example_runs(local_site):
    local_site.matrix(cudnn=["9.20", "9.29"])
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)[1]
    example = example.replace("allow_no_gpu=True", 'backend="local", gpus="none"')
    done = subprocess.run(
        [sys.executable, "-c", example], cwd=local_site.folder, env=child_env(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [
        "cuda13.0-cudnn9.20-torch2.14.1 fail ['cudnn-version-incompatible']",
        "cuda13.0-cudnn9.29-torch2.14.1 unverified []",
    ]
    report = api.load_report(local_site.out)
    assert "cudnn-version-incompatible" in api.render(report, "html", local_site.out)
    assert api.compare(report, report, api.Thresholds()).exit_code == 0
    with pytest.raises(api.ValidatorError):
        api.best([report])


def test_matrices_and_logs_need_no_files():
    matrix = api.parse_matrix("cuda: [cu128, 13.0]\ntorch: 2.10")
    assert [cell.id for cell in api.cells(matrix, ["cuda=12.8"])] == ["cuda12.8-torch2.10"]
    assert api.cells(matrix, "cuda=12.8") == api.cells(matrix, ["cuda=12.8"])
    assert api.exit_code(builders.report(builders.cell(predicted=True))) == 3
    assert [cause.id for cause in api.explain("Torch not compiled with CUDA enabled")] == ["torch-cpu-only"]
    with pytest.raises(api.UsageError, match="no suite"):
        api.run(matrix, suite="long")
