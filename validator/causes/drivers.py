"""The driver and CUDA.

The driver and the CUDA software above it do not go together.
"""

from . import messages
from .messages import cuda_error
from .model import Cause, certain, if_versions_agree, likely, possible

_BINDINGS = (r"cuda[./\\]bindings", r"cudaerror_t\.cuda", "<cudevice \\d", "cutlass_dsl", "dslcudaruntimeerror")
_NEWER_DRIVER_FUNCTIONS = (
    "(?:greenctx|ctxfromgreenctx|streamgetgreenctx|devicegetdevresource|devsmresource|devresource|tensormap|library"
    "|kernelget|kernelset|launchkernelex|multicast|memcpybatch|checkpoint|getprocaddress_v2|ctxgetid|streamgetid)"
)

CAUSES = (
    Cause(
        "ptx-unsupported-toolchain",
        "combination",
        summary=(
            "CUDA {newer_toolkit} writes PTX that {the_driver} cannot compile",
            "the PTX comes from a toolkit newer than {the_driver} can compile",
        ),
        fix=(
            "{the_driver} compiles PTX up to CUDA {driver_cuda}: use CUDA {driver_toolkit}, "
            "compile with -arch={sm}, or {update_for_toolkit}",
            "{the_driver} compiles PTX up to CUDA {driver_cuda}: use CUDA {driver_toolkit}, "
            "compile a cubin for this GPU (-arch=native), or {update_for_toolkit}",
            "use a toolkit no newer than {drivers_cuda}, compile a cubin for this GPU (-arch=native), "
            "or {update_for_toolkit}",
        ),
        signs=(
            certain(
                *cuda_error(222, "compiled with an unsupported toolchain", "cuda_?error_?unsupported_?ptx_?version")
            ),
            certain(messages.PTX_TOO_NEW, without=messages.TRITON_PTXAS),
            certain("call to culinkadd(?:data|file) results in cuda_error_unsupported_ptx_version").worded(
                "Numba compiles with a toolkit whose PTX is too new for {the_driver}",
                "install numba-cuda with its extra for your CUDA, such as 'numba-cuda[cu12]', which links through "
                "nvJitLink and not the driver; or use a toolkit no newer than {drivers_cuda}",
            ),
            possible(*messages.INVALID_PTX),
        ),
    ),
    Cause(
        "driver-too-old",
        "combination",
        summary=(
            "{the_driver} supports CUDA up to {driver_cuda}, and this build needs CUDA {newer_runtime}",
            "{the_driver} is too old for the CUDA runtime that was loaded",
        ),
        fix=(
            "use builds for CUDA {driver_major} and a toolkit no newer than {drivers_cuda}, or {update_for_runtime}",
            "use builds and an image no newer than {drivers_cuda}, or {update_for_runtime}",
        ),
        signs=(
            certain(
                "nvidia driver on your system is too old",
                "cudnn_status_not_supported_incompatible_cuda_driver",
                r"this container was built for nvidia driver release [\d.]+ or later, but .{0,120} unavailable",
            ),
            likely(*messages.INSUFFICIENT_DRIVER),
            likely(*messages.CALL_NOT_SUPPORTED).claiming("driver-lacks-function"),
            if_versions_agree(*messages.CUDA_UNAVAILABLE, *messages.NO_DEVICE, *messages.HANDLE_FAILED).claiming(
                "runtime-beyond-driver"
            ),
            if_versions_agree(*messages.GENERIC)
            .worded(
                "{the_driver} is older than the CUDA that this build is for",
                "use a build no newer than {drivers_cuda}, or {update_for_toolkit}",
            )
            .claiming("driver-older-than-build"),
            certain("does not support the required nvenc api version").worded(
                "this FFmpeg was built for a newer video encoder interface than {the_driver} has",
                "move to the driver that the message names, or use an older build of FFmpeg or of the image",
            ),
            likely(
                r"libcuda\.so[.\d]{0,16} : undefined symbol: cu[a-z]",
                r"undefined symbol: nvml(?!deviceget\w{1,30}runningprocesses_v2)",
                "symbol lookup for cu[a-z_\\d]{1,40} failed",
                "(?:nvidia|cuda) driver (?:version)? (?:[\\d.]{3,12})? (?:is)? too old",
                "requires cuda driver [\\d.]+ or (?:higher|newer|later)",
                "insufficient cuda driver",
                r"requires (?:an?)? (?:nvidia)? driver (?:version)? (?:>=|of at least) \d{3}",
                r"cuda [\d.]+ is not supported by your driver",
                "please update your gpu driver by downloading",
                without=messages.NO_DRIVER,
            ).claiming("driver-lacks-function"),
            possible(*messages.INVALID_IMAGE, without=messages.TRITON),
            likely(f"undefined symbol: cu{_NEWER_DRIVER_FUNCTIONS}", without=messages.NO_DRIVER)
            .worded(
                "a package calls a driver function that {the_driver} does not have yet",
                "{update_driver}, or install an older release of the package, or its build for an older CUDA",
            )
            .claiming("driver-lacks-function"),
            possible("dnn library initialization failed"),
            possible(
                r"(?:nvidia|cuda|gpu) driver (?:version)? [\d.()]{0,14} is (?:(?:lower|older|less) than|outdated)",
                r"minimum (?:required)? (?:nvidia)? driver (?:version|for nvenc) is \d",
                *messages.raised("(?:update|upgrade) (?:your|the) (?:nvidia|gpu|cuda){1,2} driver"),
                "optix_error_unsupported_abi_version",
                "nvmlerror_functionnotfound",
                "is missing from cuda shared library",
                without=messages.NO_DRIVER,
            ).claiming("driver-lacks-function"),
        ),
        explains=("no-gpu",),
    ),
    Cause(
        "driver-too-new-for-package",
        "combination",
        summary="{the_package} calls the driver in a way that {the_driver} no longer accepts",
        fix="upgrade {the_package}; if no release of it knows this driver, go back to an earlier branch of the driver",
        signs=(
            likely("failed to get driver entry point 'cudevicegetuuid"),
            likely(r"undefined symbol: nvmldeviceget\w{1,30}runningprocesses_v2"),
            possible(r"only supports nvidia drivers for cuda .{1,30} \(yours is for cuda 1[3-9]"),
            if_versions_agree(*messages.CALL_NOT_SUPPORTED, "driver entry point was not found").claiming(
                "driver-of-later-major"
            ),
        ),
        explains=("driver-too-old",),
    ),
    Cause(
        "cuda-python-too-new-for-package",
        "combination",
        summary="{the_package} imports modules that cuda-python 13 has removed",
        fix="install 'cuda-python<13' 'cuda-bindings<13', or upgrade {the_package}",
        signs=(
            certain("cannot import name '(?:cuda|cudart|nvrtc)' from 'cuda'"),
            likely(r"no module named 'cuda\.(?:cuda|cudart|ccudart|ccuda|nvrtc)'"),
        ),
    ),
    Cause(
        "cuda-python-newer-than-driver",
        "combination",
        summary=(
            "cuda-python {cuda_python} needs a newer CUDA major than {the_driver} supports, whatever the toolkit",
            "cuda-python needs a newer CUDA major than {the_driver} supports, whatever the toolkit",
        ),
        fix=(
            "install 'cuda-python=={driver_major}.*' (or cuda-bindings of that major), or {update_for_bindings}",
            "pin cuda-python and cuda-bindings to the CUDA major that nvidia-smi shows, or {update_for_bindings}",
        ),
        signs=(
            likely(*messages.INSUFFICIENT_DRIVER, beside=_BINDINGS),
            possible(*messages.INSUFFICIENT_DRIVER),
        ),
        explains=("driver-too-old",),
    ),
    Cause(
        "needs-forward-compat",
        "combination",
        summary="{the_driver} is too old for this build, which runs only through the image's cuda-compat libcuda",
        fix="{update_for_runtime}",
    ),
    Cause(
        "forward-compat-unsupported-gpu",
        "combination",
        summary="a libcuda newer than {the_driver} was loaded, and {the_gpu} has no forward compatibility",
        fix="use an image no newer than {drivers_cuda}, remove the image's cuda-compat package, "
        "or {update_for_toolkit}; if the driver was just upgraded, reboot",
        signs=(
            certain(
                *cuda_error(804, "forward compatibility was attempted"),
                "cuda_?error_?compat_?not_?supported_?on_?device",
            ),
        ),
        explains=("no-gpu", "driver-too-old"),
    ),
    Cause(
        "compat-libcuda-shadows-driver",
        "image",
        summary=(
            "{libcuda} was loaded, and it does not go with the kernel module of {the_driver}",
            "the loaded libcuda, usually an image's cuda-compat copy, does not go with {the_driver}",
        ),
        fix="take /usr/local/cuda/compat out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, then run ldconfig",
        signs=(
            likely(*messages.SYSTEM_MISMATCH, without=(messages.DSO_MISMATCH,)),
            possible(*messages.SYSTEM_MISMATCH),
        ),
        explains=("no-gpu",),
    ),
    Cause(
        "stub-libcuda-loaded",
        "image",
        summary=(
            "{libcuda} is the toolkit's link-time stub, not the driver",
            "the toolkit's link-time stub was loaded in place of the driver's library",
        ),
        fix="take the stubs directory out of LD_LIBRARY_PATH and ld.so.conf; it belongs in LIBRARY_PATH only",
        signs=(
            certain(
                *cuda_error(34, "driver is a stub library", "cuda_?error_?stub_?library"),
                r"cuinit: unknown error \(34\)",
                "you should always run with libnvidia-ml.so that is installed with your nvidia display driver",
            ),
        ),
        explains=("no-gpu", "gpu-not-attached", "driver-too-old", "driver-not-loaded"),
    ),
    Cause(
        "ptx-jit-unavailable",
        "host",
        summary="the driver's PTX compiler is missing or switched off",
        fix="unset CUDA_DISABLE_PTX_JIT; if libnvidia-ptxjitcompiler is absent, reinstall the driver "
        "and regenerate the CDI spec",
        signs=(
            certain(
                *cuda_error(221, "ptx jit compiler library not found", "cuda_?error_?jit_?compiler_?not_?found"),
                *cuda_error(223, "ptx jit compilation was disabled", "cuda_?error_?jit_?compilation_?disabled"),
                *messages.missing(r"libnvidia-ptxjitcompiler\.so"),
            ),
        ),
    ),
    Cause(
        "image-requires-newer-driver",
        "combination",
        summary=(
            "the image asks for a CUDA {newer_toolkit} driver, and {the_driver} is older, so the container is refused",
            "the image's NVIDIA_REQUIRE_CUDA does not accept {the_driver}, so the container is refused",
        ),
        fix="use an image no newer than {drivers_cuda}, or {update_for_toolkit}; "
        "NVIDIA_DISABLE_REQUIRE=1 only lifts the check",
        signs=(
            certain(
                "unsatisfied condition: (?:cuda|driver|brand)",
                "nvidia-container-cli[.a-z]{0,5}: requirement error: unsatisfied",
                "please update your driver to a newer version, or use an earlier cuda container",
            ),
        ),
    ),
    Cause(
        "wsl-toolkit-too-old",
        "host",
        summary="under WSL, Windows drivers from 555 need a library that this container toolkit does not mount",
        fix="update the NVIDIA Container Toolkit to 1.14.4 or later, or Docker Desktop to 4.31 or later",
        signs=(
            certain("error 500: named symbol not found"),
            likely(*messages.at_start(500, "named symbol not found|cuda_error_not_found")),
            possible(
                "named symbol not found",
                "cuda_error_not_found",
                "cudaerrorsymbolnotfound",
                without=("cumodulegetfunction",),
            ),
        ),
        explains=("no-gpu",),
    ),
)
