"""The rules that hold a cell's torch, cuDNN, toolkit and image against each other, the GPU and the driver."""

from dataclasses import replace

from validator.catalog import compatibility, defects, gpus, images, toolkits, wheels
from validator.judging import hosts
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Problems, Weight, gap, note, predicted
from validator.judging.verdict import on_shipped_cudnn
from validator.libraries import nvidia
from validator.libraries.table import MAGMA, library_for, matches
from validator.model import Pin
from validator.plan import cell_on_host
from validator.plan.cell_on_host import CellOnHost
from validator.resolving import cuda_needs
from validator.resolving.stacks import cudnn_pin
from validator.resolving.torch_builds import TorchBuild
from validator.util import versions


def of_gate(case: CellOnHost) -> Problems:
    """Yields what follows from the driver that the cell's image asks for."""
    place, cuda = case.place, versions.trim(case.stack.cuda, 2)
    if case.requirement:
        yield from hosts.gate(place, case.requirement)
    elif case.has_images and place.cuda_driver.is_older_than(cuda):
        if place.brand in gpus.CONSUMER_BRANDS:  # No image since 12.5 excuses them.
            yield from hosts.gate(place, (f"cuda>={cuda}",))
        elif place.route not in hosts.LENIENT_ROUTES:
            yield hosts.depends_on_route(f"NVIDIA's hook may refuse an image that asks for cuda>={cuda}")


def of_stack(case: CellOnHost) -> Problems:
    """Yields the problems of the cell's libraries, with each other and with the GPU and the driver."""
    if torch := case.stack.torch:
        for rule in _TORCH_RULES:
            yield from rule(case, torch)
    if not toolkits.toolkit(case.stack.cuda):
        yield gap(f"the built-in facts do not describe CUDA {case.stack.cuda}")
    if case.stack.cudnn == "image" and not case.cudnn:
        yield gap("the cuDNN in this image is not known")
    if case.has_nvrtc:
        yield from hosts.toolkit_against_gpu(case.stack.cuda, case.place, case.has_nvcc)
        yield from hosts.toolkit_against_driver(case.stack.cuda, case.place)
    yield from _compilers(case)


def of_release(pin: Pin, place: Facts) -> Problems:
    """Yields what rules out a package's release on a host, by its name and its version alone."""
    release, cuda, gpu = f"{pin.name} {pin.version}", cuda_needs.built_for(pin), str(place.capability)
    if cuda and place.cuda_driver.is_too_old_for(f"{cuda}.0"):
        summary = f"{release} was built for CUDA {cuda}, and {place.the_driver} supports CUDA up to {place.driver_cuda}"
        yield Problem("driver-too-old", Weight.BREAKS, summary, package=pin.name, version=pin.version, cuda=f"{cuda}.0")
    elif cuda and (first := toolkits.toolkit(f"{cuda}.0")) and 0 < place.sm < min(first.archs):
        summary = f"{release} was built for CUDA {cuda}, which has dropped {place.the_gpu}"
        yield Problem("arch-not-in-wheel", Weight.BREAKS, summary, package=pin.name, version=pin.version)
    elif cudnn_pin([pin]) and place.sm and compatibility.cudnn_support(pin.version, gpu) == "gpu-too-old":
        summary = f"{release} no longer supports {place.the_gpu}"
        yield Problem("cudnn-arch-dropped", Weight.BREAKS, summary, package=pin.name, version=pin.version)


def _compilers(case: CellOnHost) -> Problems:
    """Yields a problem for each locked library that compiles with a part of the toolkit that the image will lack."""
    locked = {pin.name: library_for(pin.name) for pin in case.lock}
    has_libdevice = any(nvidia.wheel_part(name) in ("cuda-nvcc", "nvvm") for name in locked)
    if case.has_nvcc or has_libdevice or not case.has_images:
        return
    for name, library in locked.items():
        if library and "libdevice" in library.compiles_with and matches(name, library.distributions):
            summary = f"{name} compiles its kernels with libdevice, which a {case.stack.flavor} image lacks"
            yield Problem("ptxas-missing", Weight.BREAKS, summary, package=name)


def _torch_build(case: CellOnHost, torch: TorchBuild) -> Problems:
    if not case.build:
        yield gap(f"the built-in facts do not describe this torch, {torch.label}")
    if case.place.cuda_driver.is_too_old_for(torch.cuda):
        yield predicted("driver-too-old", "torch-gpu")
    if case.has_nvcc:
        yield from hosts.nvcc_against_torch(versions.trim(case.stack.cuda, 2), torch.cuda)


def _glibc(case: CellOnHost, torch: TorchBuild) -> Problems:
    has = images.glibc(case.stack.os)
    needed = wheels.glibc_needed(torch.version.public, torch.build, case.cudnn)
    if case.has_images and has and versions.parts(has) < versions.parts(needed):
        summary = f"torch {torch.label} and its cuDNN need glibc {needed}, and {case.stack.os} has {has}"
        yield predicted("glibc-too-old", "torch-import", summary, "choose a newer os")


def _kernels(case: CellOnHost, torch: TorchBuild) -> Problems:
    capability = case.place.capability
    if not capability:
        return
    if not case.build:
        toolkit = toolkits.toolkit(torch.cuda)
        if toolkit and case.place.sm < min(toolkit.archs):  # Its compiler could not have written any.
            yield replace(predicted("arch-not-in-wheel", "torch-gpu"), package="torch")
        return
    code = compatibility.code_for(case.build.archs, capability, torch.cuda)
    if code == "cubin":
        newest = max(versions.parts(target.rpartition("_")[2])[0] for target in case.build.archs)
        if case.place.sm > newest and (2, 8) <= case.release < (2, 11):
            yield Problem("benign-arch-warning", Weight.HARMLESS)
        if compatibility.torchs_magma_lacks_gpu(torch.label, torch.cuda, capability):
            summary = f"torch {torch.label} has a library with no code for {case.place.the_gpu}"
            yield Problem("arch-not-in-wheel", Weight.LIMITS, summary, MAGMA.instead, "torch", costs=(MAGMA.feature,))
    elif code == "ptx":
        yield gap(f"torch has only PTX for sm_{case.place.sm}, and the libraries beside it may have nothing")
    else:
        yield replace(predicted("arch-not-in-wheel", "torch-gpu"), package="torch")


def _cudnn_version(case: CellOnHost, torch: TorchBuild) -> Problems:
    if case.stack.cudnn != "bundled" and case.cudnn:
        compiled = case.build.cudnn_compiled if case.build else None
        yield from hosts.cudnn_against_torch(case.cudnn, torch.label, compiled, case.cudnn_pinned)


def _cudnn_origin(case: CellOnHost, torch: TorchBuild) -> Problems:
    build = case.build
    if case.stack.cudnn == "image" and versions.parts(case.stack.cuda)[0] != versions.parts(torch.cuda)[0]:
        yield gap(f"the image's cuDNN was built for another CUDA major than torch {torch.label}")
    if build:
        yield from map(note, on_shipped_cudnn(build.cudnn_compiled, build.cudnn))


def _cudnn_gpu(case: CellOnHost, torch: TorchBuild) -> Problems:
    place = case.place
    if not place.capability:
        return
    if not case.cudnn:
        if place.sm < 75:
            yield gap("this torch's cuDNN is not known, and from 9.11 cuDNN needs compute capability 7.5")
        return
    support = compatibility.cudnn_support(case.cudnn, place.capability)
    if support == "supported":
        return
    if support == "gpu-too-new":
        summary = f"cuDNN {case.cudnn} is older than {place.gpu} (sm_{place.sm}), and has no engines for it"
        yield predicted("cudnn-no-execution-plan", "conv", summary, "use cuDNN 9.7 or later, with CUDA 12.8 or later")
    elif place.sm < 50:
        summary = f"cuDNN {case.cudnn} does not support {place.gpu}: from 8.8, cuDNN needs compute capability 5.0"
        yield predicted("cudnn-arch-dropped", "conv", summary, "use cuDNN 8.7 or earlier, with torch 2.3 or earlier")
    else:
        yield predicted("cudnn-arch-dropped", "conv")


def _torch_nvrtc(case: CellOnHost, torch: TorchBuild) -> Problems:
    """Yields a problem if the NVRTC that torch brings does not know the GPU.

    torch compiles some operators on first use, for this very GPU. Only its CUDA 11.7 builds aim lower.
    """
    sm = case.place.sm
    if compatibility.toolkit_lacks_gpu(torch.cuda, case.place.capability):
        summary = f"the NVRTC {torch.cuda} that torch {torch.label} brings does not know sm_{sm}"
        yield predicted("nvrtc-arch-unsupported", "torch-nvrtc" if torch.build != "cu117" else None, summary)


def _cudnn_nvrtc(case: CellOnHost, torch: TorchBuild) -> Problems:
    if compatibility.torch_finds_own_nvrtc_for_cudnn(torch.label) or case.place.cuda_driver.is_too_old_for(torch.cuda):
        return
    major = versions.trim(torch.cuda, 1)
    if not (case.has_images and case.has_nvrtc and versions.matches(major, case.stack.cuda)):
        where = "this image has none" if case.has_images else "a host without a toolkit has none"
        summary = f"with torch {torch.label}, cuDNN attention needs a system NVRTC of CUDA {major}, and {where}"
        fix = f"use torch 2.6 or later, or a runtime image of CUDA {major}"
        yield predicted("cudnn-needs-nvrtc", "attention", summary, fix)


def _cublas(case: CellOnHost, torch: TorchBuild) -> Problems:
    cuda = versions.trim(case.stack.cuda, 2)
    on_path = case.has_images and case.stack.flavor != "base" and images.has_toolkit_on_library_path(case.stack.cuda)
    same_major = versions.matches(versions.trim(torch.cuda, 1), cuda)
    affected = compatibility.torch_may_take_system_cublaslt(torch.label, case.torch_wheel_build)
    if on_path and same_major and cuda != torch.cuda and affected:
        summary = f"torch {torch.label} loads its own libcublas with the libcublasLt of the CUDA {cuda} image"
        certain = case.torch_wheel_build == 0 and bool(case.build and case.build.on_pypi)
        if not certain:
            summary += ", unless its wheel has been rebuilt, as PyPI's torch-2.10.0-3 was"
        fix = f"use a CUDA {torch.cuda} image, the base flavor, or another torch release"
        yield predicted("cublas-library-mix", "matmul-fp16", summary, fix, certain)


def _triton(case: CellOnHost, torch: TorchBuild) -> Problems:
    place = case.place
    if cell_on_host.lacks_c_compiler(case) and compatibility.eager_torch_needs_c_compiler(torch.label, case.env):
        yield predicted("triton-no-c-compiler", "triton-tools")
    elif not case.has_images and compatibility.eager_torch_needs_c_compiler(torch.label, case.env):
        yield note(f"with torch {torch.label}, language models fail unless the host has a C compiler and Python.h")
    version = wheels.triton(torch.version.public).ptxas_for(place.sm)
    ptxas = toolkits.toolkit(version) if version else None
    if not (case.build and version and ptxas):
        return
    check = "outer-product" if compatibility.eager_torch_uses_triton(torch.label, case.env) else "compile"
    if place.sm > min(ptxas.archs) and place.sm not in ptxas.archs:
        yield predicted("triton-ptxas-too-old", check)
    if place.cuda_driver.is_too_old_for(f"{versions.trim(version, 1)}.0"):
        certain = versions.parts(version) >= (12, 3)
        doubt = f"Triton's ptxas is CUDA {version}'s, and reports differ on whether a CUDA 11 driver loads its cubins"
        yield predicted("triton-ptxas-newer-than-driver", check, None if certain else doubt, certain=certain)


def _defects(case: CellOnHost, torch: TorchBuild) -> Problems:
    if not (case.likely_cudnn and case.place.sm):
        return
    found = defects.matching(torch.version.base_version, versions.trim(case.likely_cudnn, 4), case.place.sm)
    dormant = [defect for defect in found if defect.in_attention and not case.prefers_cudnn_attention]
    for defect in found:
        if defect not in dormant:
            problem = predicted(defect.cause, defect.check, defect.description, defects.advice([defect]))
            yield replace(problem, defects=(defect,))
    obstacles = cell_on_host.obstacles(case)
    if reachable := [defect.description for defect in dormant if defect.check not in obstacles]:
        yield note(defects.dormant_note(reachable))


def _cpu_wheel(case: CellOnHost, torch: TorchBuild) -> Problems:
    release, arch = torch.version.public, case.place.arch
    if case.build and not wheels.pypi_torch(release, arch):
        summary = f"PyPI's torch {release} for {arch} is CPU-only, so a plain `pip install` does not give this cell"
        yield predicted("torch-cpu-only", None, summary, f"take it from the PyTorch index's {torch.build}")


_TORCH_RULES = (
    _glibc,
    _cudnn_version,
    _cudnn_origin,
    _kernels,
    _cudnn_gpu,
    _torch_nvrtc,
    _cudnn_nvrtc,
    _cublas,
    _defects,
    _triton,
    _cpu_wheel,
    _torch_build,
)
