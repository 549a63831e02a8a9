from tests.support.builders import cell, report
from validator.model import GpuPackage
from validator.reports import advice
from validator.reports.ranking import ranked


def test_the_advice_covers_the_packages_and_the_driver_that_they_need():
    packages = [
        GpuPackage(name="ops", version="1", verified="loaded", built_for="13"),
        GpuPackage(name="torchvision", version="0.25.0", verified="ran", built_for="12.8"),
    ]
    ranking = ranked([report(cell(axes={"cuda": "12.8", "torch": "2.10.0+cu128"}, packages=packages))])
    text = " ".join(" ".join(advice.as_lines(ranking, "newest", ())).split())
    assert ranking[0].oldest_driver == "580.65.06"
    assert "ops 1 (loaded), torchvision 0.25.0 (ran on the GPU)" in text
    assert "no operation of ops ran on the GPU" in text
