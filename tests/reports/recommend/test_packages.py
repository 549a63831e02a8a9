from tests.support.builders import cell, of_packages, report
from validator import api
from validator.model import GpuPackage


def test_the_advice_covers_the_packages_and_the_driver_that_they_need():
    packages = [
        GpuPackage(name="ops", version="1", verified="loaded", built_for="13"),
        GpuPackage(name="torchvision", version="0.25.0", verified="ran", built_for="12.8"),
    ]
    answer = api.recommend([report(cell(axes={"cuda": "12.8", "torch": "2.10.0+cu128"}, packages=packages))])
    text = " ".join(" ".join(answer.lines()).split())
    assert answer.to_data()["recommended"]["oldest_driver"] == "580.65.06"
    assert "ops 1 (loaded), torchvision 0.25.0 (ran on the GPU)" in text
    assert "no operation of ops ran on the GPU" in text


def test_the_newest_release_of_a_package_comes_before_the_newest_cuda_and_no_torch_is_named():
    cells = of_packages("13.0", "1.9", "1.9.0"), of_packages("12.8", "latest", "1.32.0"), of_packages("12.8", "1.26")
    answer = api.recommend([report(*cells)])
    assert [each.id for each in (answer.cell, *answer.runners_up)] == [cells[n].id for n in (1, 2, 0)]
    data = answer.to_data()["recommended"]
    assert (data["versions"], data["torch"]) == ({"onnxruntime-gpu": "1.32.0"}, None)
    assert "torch" not in " ".join(answer.lines())
