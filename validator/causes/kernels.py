"""Kernels and compilers.

Device code is not there for this GPU, or cannot be compiled for it.
"""

from . import messages
from .model import Cause, certain, if_versions_agree, likely, possible, warned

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
_BUILDING = ("ninja: build stopped", r"setup\.py", "calledprocesserror", "error building extension", r"make[\[:]")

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
            warned(*_ARCH_WARNING, without=_JUST_ABOVE_RANGE).claiming("torch-lacks-kernels"),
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
            likely(
                r"unsupported sm: 0x\w",
                r"target gpu sm \d+ is not supported by this tensorrt",
            ).worded(
                "this release of TensorRT does not support {the_gpu}",
                "use a TensorRT that lists this GPU: 8.6 for Pascal, 10.4 or older for Volta, 10.8 or later for "
                "Blackwell",
            ),
            likely(
                "flashattention only supports (?:ampere|turing) gpus or newer",
                "flashinfer requires (?:gpus with)? sm\\d",
            ).worded(
                "{the_gpu} is too old for these attention kernels",
                "use another attention backend, such as torch's own (attn_implementation='sdpa'); "
                "FlashAttention 2 needs "
                "sm_80, and rebuilding it does not help",
            ),
            likely("no supported gpu\\(s\\) detected to run this container").worded(
                "this NGC image does not support {the_gpu}",
                "use an NGC release that lists this GPU: an older one for an old GPU, a newer one for a new GPU",
            ),
            likely("cublas failed with status cublas_status_(?:not_supported|arch_mismatch)").worded(
                "CTranslate2 asks cuBLAS for kernels that it lacks for {the_gpu}, as happens with int8 on Blackwell",
                "pass compute_type='float16', or use the newest ctranslate2 with the cuBLAS of CUDA 12.8 or a "
                "later 12.x",
            ),
            likely(
                r"kernel \w{1,80} has no device code compatible with cuda arch",
                "no supported cuda architectures found for major versions",
            ),
        ),
        explains=("benign-arch-warning", "cudnn-no-execution-plan"),
    ),
    Cause(
        "gpu-unsupported-by-library",
        "combination",
        summary="a library does not support {the_gpu}, however it is built",
        fix="use another library or backend for this work, or a GPU that the library supports",
    ),
    Cause(
        "ptx-only-from-older-toolkit",
        "combination",
        summary="for {the_gpu} there is only PTX, from a toolkit that is older than the GPU",
        fix=("use a build for CUDA {gpu_toolkits}, with kernels for {sm}", "use a build with kernels for this GPU"),
    ),
    Cause(
        "benign-arch-warning",
        "nobody",
        summary="the build warns about {the_gpu}, but it has kernels that run on it",
        fix="nothing to do: code for an earlier minor of the same architecture runs on this GPU, and so does PTX",
        signs=(
            likely(*_JUST_ABOVE_RANGE),
            if_versions_agree(*_ARCH_WARNING),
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
            likely(*_PTXAS_REJECTS_GPU, beside=_NOT_TRITON, without=messages.TRITON),
            warned("ptxas too old", "ptxas does not support cc"),
            likely(
                r"unknown cuda arch \([\d.+a-z]{1,12}\) or gpu not supported",
                "gpu compute capability .{1,8} is not supported",
            ),
            possible("nvrtc_error_invalid_option").claiming("toolkit-lacks-gpu"),
            likely(r"sm 1\d[.\dx+]{1,4} requires cuda >= [\d.]+"),
        ),
    ),
    Cause(
        "nvrtc-builtins-missing",
        "image",
        summary="NVRTC cannot open its libnvrtc-builtins library",
        fix="reinstall {nvrtc_package}, and put the directory that holds libnvrtc-builtins on the loader path",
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
    Cause(
        "nvcc-missing",
        "image",
        summary="a package compiles its kernels when they are first used, and finds no nvcc to do that with",
        fix="use a devel image of {torchs_cuda}, or install that toolkit and point CUDA_HOME at it",
        signs=(
            certain(
                "could not find nvcc and default cuda_home",
                "cuda_home does not exist, unable to compile cuda op",
                "unable to run .{1,200} nvcc, unable to compile cuda op",
                "cuda_home environment variable is not set",
                "cuda was not found on the system, please set the cuda_home",
                r"no such file or directory: ['\"] (?:[\w:./+-]{0,200}/)? nvcc['\"]",
                r"unable to execute .{0,200} nvcc['\"]{0,2}: no such file",
                r"/bin/nvcc: (?:not found|no such file)",
                "no cmake_cuda_compiler could be found",
                "failed to find nvcc",
                "could not find nvcc, please set cudatoolkit_root",
                "could not find `nvcc` executable in",
                "the nvcc binary could not be located in your",
                "cannot find cuda_home\\. cuda must be available",
            ),
            likely("nvcc:? (?:command)? not found", "was requested, but nvcc was not found", beside=_BUILDING),
            likely(
                r"cannot open source file \"(?:cuda_fp16|cuda_runtime|cuda_bf16|vector_types)\.h",
                r"fatal error: (?:cuda_runtime(?:_api)?|cuda|cusparse|cublas_v2|cublaslt"
                r"|curand(?:_kernel)?|nvrtc)\.h: no such",
                "failed to find cuda headers",
                "failed to auto-detect cuda root directory",
                "missing libdevice file",
            ).worded(
                "a package compiles kernels, and does not find the CUDA toolkit's headers or device library",
                "use a devel image, or install the toolkit of torch's CUDA and point CUDA_HOME and CUDA_PATH at it",
            ),
        ),
    ),
    Cause(
        "ptxas-missing",
        "image",
        summary="XLA compiles kernels at run time, and lacks the toolkit's ptxas or libdevice",
        fix="add the nvcc wheel of the framework's CUDA, such as 'nvidia-cuda-nvcc-cu12', or name a toolkit's folder "
        "in XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER",
        signs=(
            certain(
                "libdevice not found at",
                "no ptx compilation provider is available",
                "couldn't find a suitable version of ptxas",
                r"not found: [\w./]{0,60} ptxas not found",
                "failed to launch ptxas",
                without=("relying on driver to perform ptx compilation",),
            ),
            possible("no candidates could be compiled"),
        ),
    ),
    Cause(
        "nvcc-differs-from-torch",
        "combination",
        summary="the nvcc that compiles extensions is of another CUDA than {the_torch}",
        fix="point CUDA_HOME at a toolkit of {torchs_cuda}, or use a devel image of that version",
        signs=(
            certain(
                r"the detected cuda version \([\d.]+\) mismatches the version that was used to compile",
                r"does not match the version torch was compiled with [\d.]+,? unable to compile",
                "cuda extensions are being compiled with a version of cuda that does not match",
            ),
            likely(
                "cuda compiler and cuda toolkit headers are incompatible",
                r"flashattention(?:-\d)? is only supported on cuda [\d.]+ and above",
                "undefined symbol: __cuda(?:registerfatbinaryend|popcallconfiguration|pushcallconfiguration)",
            ),
        ),
    ),
)
