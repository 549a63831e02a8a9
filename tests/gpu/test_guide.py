"""The guide to choosing a base image, from `init` to an image that passes."""

import re
import shlex

import pytest

from tests.gpu.conftest import SETTINGS
from tests.support.sites import ROOT, Outcome

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("stocked")]

ADDED_FLAGS = {
    "init": [word for pair in SETTINGS.items() for word in ("--set", "=".join(pair))],
    "run": ["matrix.yaml", "--torch", "2.11.0", "--cuda", "13.0,13.1", "--suite", "quick"],
    "build": ["--gpus", "none"],  # It takes minutes, in which a test that compares times may have the GPU.
}


@pytest.fixture
def turn_on_the_gpu():
    """Here only the commands that use the GPU take a turn, and not the whole test."""


def libraries(cell):
    return sorted(path.rpartition("-packages/")[2] for paths in cell["loaded"]["libraries"].values() for path in paths)


def test_the_built_image_passes_with_the_cells_libraries(host):
    tag = f"{host.env['VALIDATOR_STORE']}/shipped:1"
    guide = (ROOT / "docs/running.md").read_text().partition("## From a matrix to an image")[2].partition("\n## ")[0]
    for command in re.findall(r"^validator (.*)", guide.replace("my-base:1", tag), re.M):
        words = shlex.split(command, comments=True)
        process = host.cli(*words, *ADDED_FLAGS.get(words[0], []))
        assert process.returncode == 0 or words[0] == "plan", process.stderr
        assert process.stdout
    measured, shipped = Outcome(process, host.folder / "validator-out"), host.run_images("shipped", [tag])
    assert shipped.verdicts == ["pass"]
    assert libraries(shipped.cell) in [libraries(cell) for cell in measured.cells if cell["verdict"] == "pass"]
