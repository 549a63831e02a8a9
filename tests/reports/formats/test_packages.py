import pytest

from tests.support.builders import cell, check, report
from validator.model import GpuPackage
from validator.reports import formats


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "junit", "html"])
def test_every_format_shows_how_far_each_package_was_verified(form):
    packages = [
        GpuPackage(name="cupy", version="14", verified="ran"),
        GpuPackage(name="ops", version="1", verified="loaded"),
        GpuPackage(name="dali", version="2", ignored=True),
        GpuPackage(name="vllm", version="3", verified="loaded", broken=True),
    ]
    text = formats.render(report(cell("fail", packages=packages, checks=[check()])), form)
    assert "cupy 14 (ran on the GPU), ops 1 (loaded), dali 2 (ignored), vllm 3 (broken)" in " ".join(text.split())
