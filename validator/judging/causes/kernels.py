"""Device code is not there for this GPU, or cannot be compiled for it."""

from validator.judging.causes import conditions, messages
from validator.judging.causes.model import Cause, certain, likely, possible, warned

_ARCH_WARNING = (
    "is not compatible with the current pytorch installation",
    "which is of (?:cuda|compute) capability",
    "minimum and maximum cuda capability supported",
    "the current pytorch install supports cuda capabilities",
    "gpu with pytorch, please check the instructions",
    "does not include kernels for this gpu",
    "the minimum cuda capability (?:supported by this library|that we support) is",
)
_PTXAS_REJECTS_GPU = (
    "is not defined for option '?gpu-name",
    r"ptx \.version [\d.]+ does not support \.target",
    r"unsupported \.target 'sm_",
)
_JUST_ABOVE_RANGE = (r"which is of cuda capability (\d+)\.\d\. minimum and maximum .{0,100} - \(\1\.\d\)",)
_JIT_FROM_PTX = "not built with cuda kernel binaries compatible with compute capability"
_NOT_TRITON = ("nvcc", "cmake", "xla")

CAUSES = (
    Cause(
        "arch-not-in-wheel",
        "combination",
        summary=(
            "{the_torch} has no kernels for {the_gpu}, only for {torch_archs}",
            "this build has no kernels for {the_gpu}",
        ),
        fix=(
            "{torch_with_kernels} has them: rebuild your extensions for {sm}, or unset CUDA_FORCE_PTX_JIT",
            "use a build with kernels for {sm}, such as torch {fitting_torch}, and rebuild extensions for it",
            "use a build of torch and of each extension with kernels for {sm}, which CUDA {gpu_toolkits} can compile",
            "use a build that lists this GPU: a newer CUDA build for a new GPU, an older one for an old GPU",
        ),
        signs=(
            certain(*messages.NO_KERNEL_IMAGE, "pytorch no longer supports this gpu because it is too old"),
            certain(*_ARCH_WARNING, when=conditions.torch_lacks_kernels),
            warned(
                *_ARCH_WARNING,
                without=_JUST_ABOVE_RANGE,
                when=lambda facts: not (conditions.torch_has_kernels(facts) or conditions.torch_lacks_kernels(facts)),
            ),
            likely("cuda .{0,40} invalid device function", "cudaerrorinvaliddevicefunction"),
            likely(
                r"fatal: kernel .{0,120} for sm\d+-sm\d+, but",
                r"your gpu has capability \(\d+, \d\) \(too new\)",
                "ggml was (?:not compiled with any cuda arch|compiled for:)",
            ),
            warned(
                "is not compatible with paddle installation with arch",
                "mismatched gpu architecture: the installed",
                "the minimum required cuda capability is",
                r"detected .{1,60} gpu, which is not (?:yet)? supported (?:in this version of the|by this) container",
            ),
            likely(_JIT_FROM_PTX, beside=(*messages.INVALID_PTX, "cuda_error_invalid_handle")),
            possible(*messages.INVALID_PTX, "cublas_status_arch_mismatch"),
            possible(*messages.INVALID_IMAGE, without=messages.TRITON),
        ),
        explains=("benign-arch-warning", "cudnn-no-execution-plan"),
    ),
    Cause(
        "benign-arch-warning",
        "nobody",
        summary="the build warns about {the_gpu}, but it has kernels that run on it",
        fix="nothing to do: code for an earlier minor of the same architecture runs on this GPU, and so does PTX",
        signs=(
            likely(*_JUST_ABOVE_RANGE),
            likely(*_ARCH_WARNING, when=conditions.torch_has_kernels),
            likely(_JIT_FROM_PTX, "for optimal performance and fast startup time, but your pytorch was compiled"),
        ),
    ),
    Cause(
        "nvrtc-arch-unsupported",
        "combination",
        summary="the CUDA compiler that was loaded does not know {the_gpu}",
        fix=(
            "use an image and a torch build of CUDA {gpu_toolkits}, whose compilers accept {sm}",
            "use an image and a torch build whose CUDA knows this GPU: newer for a new GPU, older for an old one",
        ),
        signs=(
            certain("invalid value for --gpu-architecture", "unsupported gpu architecture '?(?:compute|sm)_"),
            certain("nvcc fatal : value '(?:sm|compute)_\\w+' is not defined for option"),
            certain("nvrtc_error_invalid_option", when=conditions.toolkit_lacks_gpu),
            likely(*_PTXAS_REJECTS_GPU, beside=_NOT_TRITON, without=messages.TRITON),
            warned("ptxas too old", "ptxas does not support cc"),
            likely(
                r"unknown cuda arch \([\d.+a-z]{1,12}\) or gpu not supported",
                "gpu compute capability .{1,8} is not supported",
            ),
            possible("nvrtc_error_invalid_option"),
        ),
    ),
    Cause(
        "nvrtc-builtins-missing",
        "image",
        summary="NVRTC cannot open its libnvrtc-builtins library",
        fix=(
            "reinstall {nvrtc_package}, and put the directory that holds libnvrtc-builtins on the loader path",
            "install the libnvrtc-builtins of the same version as libnvrtc, and put it on the loader path",
        ),
        signs=(
            certain(
                "failed to (?:open|load) (?:lib)?nvrtc-builtins",
                "nvrtc: error: failed to load builtins",
                "nvrtc_error_builtin_operation_failure",
                "make sure that (?:lib)?nvrtc-builtins",
                *messages.missing(r"libnvrtc-builtins\.so"),
                *messages.missing_dll(r"nvrtc-builtins64_\d+\.dll"),
            ),
        ),
        explains=("cudnn-no-execution-plan",),
    ),
    Cause(
        "triton-ptxas-too-old",
        "combination",
        summary="the ptxas that Triton ships does not know {the_gpu}",
        fix=(
            "set TRITON_PTXAS_PATH to the ptxas of CUDA {gpu_toolkits}, or move to a newer torch and Triton",
            "set TRITON_PTXAS_PATH to the ptxas of a toolkit that knows this GPU, or move to a newer torch and Triton",
        ),
        signs=(
            certain(*_PTXAS_REJECTS_GPU, beside=messages.TRITON),
            certain(messages.PTX_TOO_NEW, beside=messages.TRITON_PTXAS),
            likely(r"'sm_\d+a?' is not a recognized processor for this target", beside=messages.TRITON),
            likely(*_PTXAS_REJECTS_GPU, without=_NOT_TRITON),
            possible(r"/ptxas[a-z-]{0,10}', .{0,300} returned non-zero exit status 255", beside=messages.TRITON),
            possible(r"'sm_\d+a?' is not a recognized processor for this target"),
        ),
    ),
    Cause(
        "triton-ptxas-newer-than-driver",
        "combination",
        summary="Triton's ptxas is of a newer CUDA major than {the_driver} can load",
        fix=(
            "set TRITON_PTXAS_PATH to the ptxas of CUDA {driver_toolkit}, or {update_driver}",
            "set TRITON_PTXAS_PATH to a ptxas of the CUDA major that nvidia-smi shows, or {update_driver}",
        ),
        signs=(
            certain(r"triton error \[cuda\]: device kernel image is invalid"),
            likely(*messages.INVALID_IMAGE, beside=messages.TRITON),
        ),
    ),
    Cause(
        "triton-no-c-compiler",
        "image",
        summary=(
            "{torch_with_eager_triton} runs some ordinary operators through Triton, such as the rotary embeddings "
            "of a language model. Triton needs a C compiler at run time, and there is none",
            "Triton and torch.compile need a C compiler at run time, and there is none",
        ),
        fix=(
            "install gcc and Python's headers, or set TORCH_DISABLE_NATIVE_JIT=1 so that {torch_with_eager_triton} "
            "does without Triton outside torch.compile",
            "install gcc, g++ and Python's headers, or point CC and CXX at a compiler",
        ),
        signs=(
            certain(
                "failed to find c compiler",
                "please specify via cc environment variable",
                "invalidcxxcompiler:",
                r"no working c\+\+ compiler found",
                r"compiler: [\w+./-]{1,60} is not found",
            ),
            likely(
                r"no such file or directory: '[\w/.-]{0,60}(?:gcc|g\+\+|cc|clang)'",
                r"cannot execute 'cc1",
                r"fatal error: (?:stdlib|stdio)\.h: no such file",
                beside=messages.TRITON,
            ),
        ),
    ),
    Cause(
        "triton-no-python-headers",
        "image",
        summary="Triton compiles a Python extension at run time, and Python.h is missing",
        fix=(
            "install Python's headers (python{python}-dev on Ubuntu), or set TORCH_DISABLE_NATIVE_JIT=1 so that "
            "{torch_with_eager_triton} does without Triton outside torch.compile",
            "install Python's headers in the image (python{python}-dev on Ubuntu)",
            "install Python's headers in the image (python3-dev on Ubuntu)",
        ),
        signs=(
            certain(
                r"python\.h'? :? (?:no such file|file not found)",
                r"include file '?python\.h'? not found",
                r"fatal error: python\.h:",
            ),
            possible(r"[/\\](?:main|cuda_utils|__triton_launcher)\.c', .{0,1500} returned non-zero exit status"),
        ),
    ),
    Cause(
        "libcuda-dev-link-missing",
        "image",
        summary="the unversioned name libcuda.so is missing, although the driver's libcuda.so.1 may be there",
        fix="link libcuda.so to libcuda.so.1 (under WSL, put /usr/lib/wsl/lib on the loader path); "
        "for linking, LIBRARY_PATH=/usr/local/cuda/lib64/stubs is enough",
        signs=(
            certain(
                "cannot find -lcuda (?!rt|devrt|_)",
                "unable to find library -lcuda (?!rt|devrt|_)",
                r"libcuda\.so cannot (?:be)? found",
                r"please create a symlink of libcuda\.so",
            ),
            certain(r"libcuda\.so: cannot open shared object", without=messages.missing(r"libcuda\.so\.1")),
            likely(messages.unloadable(r"libcuda\.so (?![.\d]|dso)"), without=messages.NO_DRIVER),
            possible(r"'-lcuda', .{0,1500} returned non-zero exit status"),
        ),
        explains=("cudnn-sublibrary-not-found",),
    ),
)
