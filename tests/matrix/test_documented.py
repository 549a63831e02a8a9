"""Every matrix that the documentation shows can be read."""

import re
import textwrap
from pathlib import Path

import pytest
import yaml

from tests.support import matrices
from validator.matrix import settings
from validator.matrix.model import AXES, Extras, Matrix

ROOT = Path(__file__).parents[2]
OF_OTHER_TOOLS = {"on", "jobs", "steps", "stages", "services", "apiVersion"}


def is_matrix(text):
    """All YAML is, except pipelines and manifests."""
    top = yaml.load(text, yaml.BaseLoader)
    if not isinstance(top, dict) or top.keys() & OF_OTHER_TOOLS:
        return False
    return not any(isinstance(job, dict) and job.keys() & {"script", "steps", "extends"} for job in top.values())


def examples():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text("utf-8")
        for found in re.finditer(r"^ *```ya?ml\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
            if is_matrix(block := textwrap.dedent(found[1])):
                yield pytest.param(block, id=f"{page.name}:{len(text[: found.start()].splitlines()) + 1}")


@pytest.mark.parametrize("text", list(examples()))
def test_an_example_is_a_matrix_or_a_part_of_one(text):
    matrix = matrices.matrix(text)
    assert matrix != Matrix(matrix.source, matrix.folder, extras=(Extras(),))
    if {"cuda", "torch"} <= matrix.axes.keys():
        assert matrices.cells(text)


def test_the_reference_names_every_axis_and_setting():
    text = (ROOT / "docs/matrix.md").read_text("utf-8")
    assert [key for key in (*AXES, *settings.KEYS) if f"`{key}`" not in text] == []
