import pytest

from validator.catalog import defects, gpus, images, requirements, toolkits, wheels
from validator.causes import CAUSES
from validator.probe.checks import CHECKS
from validator.util import versions

NAMES = {
    "12.1": ["NVIDIA GB10", "DGX Spark"],
    "12.0": ["NVIDIA GeForce RTX 5090", "rtx5070ti", "RTX PRO 6000 Blackwell", "sm_120", "120"],
    "10.3": ["B300", "GB300"],
    "10.0": ["NVIDIA B200", "GB200", "sm_100a"],
    "9.0": ["NVIDIA H100 80GB HBM3", "h200", "NVIDIA-H100-NVL", "GH200 480GB", "H20"],
    "8.9": ["L40S", "NVIDIA L4", "4090", "RTX 6000 Ada Generation", "RTX 4000 SFF Ada", "RTX 4060 Laptop GPU"],
    "8.7": ["Jetson Orin Nano"],
    "8.6": ["A10G", "A40", "NVIDIA RTX A4000", "A6000", "RTX 3060 Ti", "8.6", "86"],
    "8.0": ["NVIDIA A100-SXM4-40GB", "A30", "A800"],
    "7.5": ["Tesla T4", "Quadro RTX 5000", "GTX 1660 Super", "RTX 2080 Ti", "TITAN RTX", "Quadro T2000"],
    "7.0": ["Tesla V100-PCIE-32GB", "V100S", "TITAN V"],
    "6.1": ["GTX 1080 Ti", "Tesla P40", "Quadro P6000", "TITAN Xp"],
    "6.0": ["P100"],
    "5.2": ["GTX 970", "Tesla M60"],
    "3.7": ["K80"],
}

RARE_NAMES = {
    "12.0": ["RTX 6000D", "Pro 6000", "rtxpro6000"],
    "10.7": ["VR200"],
    "8.9": ["NVIDIA RTX 2000E Ada Generation", "RTX 5880"],
    "8.6": ["RTXA6000", "A1000", "CMP 90HX"],
    "8.0": ["2xA100", "NVIDIA PG506-232", "RTX A800"],
    "7.5": ["TeslaT4", "Tesla T10"],
    "6.1": ["GeForce MX330", "P104-100", "TITAN X (Pascal)"],
    "6.0": ["NvidiaTeslaP100"],
    "5.2": ["Quadro M2000", "Quadro M3000M", "GeForce GTX TITAN X"],
    "5.0": ["Quadro M2000M", "GeForce 840M", "Quadro K2200"],
    "3.5": ["GTX TITAN Black", "Quadro K6000"],
    "3.0": ["GTX 770", "Quadro K4200"],
}


@pytest.mark.parametrize(
    ("name", "capability"), [(name, cc) for cc, names in (*NAMES.items(), *RARE_NAMES.items()) for name in names]
)
def test_gpu_names(name, capability):
    assert gpus.identify(name).capability == capability


@pytest.mark.parametrize("name", ["", "Radeon RX 7900", "Apple M4", "Arc Pro A40", "8", "8.6.1", "A1000000"])
def test_what_is_no_gpu(name):
    assert gpus.identify(name) is None


def test_windows_drivers_are_told_from_two_part_linux_ones():
    drivers = ["572.83", "551.86", "560.94", "570.169", "535.98", "535.104.05", "581"]
    assert [driver for driver in drivers if toolkits.is_windows_driver(driver)] == ["572.83", "551.86", "560.94"]


@pytest.mark.parametrize(
    ("driver", "brand", "met"),
    [("570.26", "geforce", True), ("550.54", "geforce", False), ("550.54", "tesla", True), ("550.54", None, None)],
)
def test_an_images_requirement(driver, brand, met):
    host = {"cuda": toolkits.driver_cuda(driver), "driver": driver, "brand": brand}
    assert requirements.met([images.requirement("12.8.1")], host) is met


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_every_build_has_kernels_that_its_toolkit_can_compile(arch):
    builds = [(release, build) for release in wheels.torch_releases() for build in wheels.torch_builds(release, arch)]
    assert builds
    for release, build in builds:
        numbers = {int(target.rpartition("_")[2]) for target in wheels.known_build(release, build, arch).archs}
        assert numbers <= set(toolkits.toolkit(versions.cuda_of(build)).archs), (release, build)


def test_an_unannounced_build_is_described_but_not_demanded_of_a_mirror():
    assert wheels.known_build("2.10.0", "cu129", "x86_64")
    assert "cu129" not in wheels.torch_builds("2.10.0", "x86_64")


def test_defects_name_real_causes_and_checks():
    assert {defect.cause for defect in defects.DEFECTS} <= set(CAUSES)
    assert {defect.check for defect in defects.DEFECTS} <= {None, *CHECKS}
