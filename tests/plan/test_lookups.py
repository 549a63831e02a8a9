import pytest

from tests.support import fakes, projects
from validator import api
from validator.plan.lookups import Finder
from validator.sources import site_settings


@pytest.mark.parametrize(("source", "compiler"), [("ops.cu", True), ("ops.py", False)])
def test_a_plan_expects_the_base_on_which_a_run_builds_a_project(tmp_path, index, source, compiler):
    projects.write(tmp_path, {"project/pyproject.toml": "", f"project/{source}": ""})
    text = f"cuda: 13.0\ntorch: 2.11.0\npackages: ./project\nindex_url: {index.url}\ntorch_index_url: {index.torch_url}"
    matrix = api.parse_matrix(text, tmp_path)
    finder = Finder(matrix, fakes.ARCH, False, site_settings.prepare(matrix.site), None)
    found = finder.look_up(*api.cells(matrix))
    assert (found.stack.flavor, found.resolved.compiler) == ("devel" if compiler else "runtime", compiler)
