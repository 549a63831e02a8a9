"""Kernels and compilers.

Device code is not there for this GPU, or cannot be compiled for it.
"""

from . import messages
from .messages import cuda_error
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
_JIT_FROM_PTX = (
    "not built with cuda kernel binaries compatible with compute capability",
    "for optimal performance and fast startup time, but your pytorch was compiled",
)
_INVALID_FUNCTION = cuda_error(
    98,
    "(?:cuda|error) .{0,40} invalid device function",
    r"\): invalid device function",
    "cudaerrorinvaliddevicefunction",
)
_NOT_TRITON = ("nvcc", "cmake", "xla")
_BUILDING = ("ninja: build stopped", r"setup\.py", "calledprocesserror", "error building extension", r"make[\[:]")

_NO_LIBCUDACXX = r"fatal error: cuda/std/[\w/]{1,30}: no such file"
_CUDA_13 = (r"/cuda-13\.", r"cuda compilation tools, release 13\.")
_NO_HOST_COMPILER = (
    "the build finds no C++ compiler",
    "install g++ in the version of gcc; on Windows, install Visual Studio's C++ tools, with cl.exe on PATH",
)
_TOOLKIT_HEADER = (
    r"(?:cuda(?:_runtime(?:_api)?|_fp16|_profiler_api)?|cu(?:blas|sparse|solver|rand|fft|dnn)\w{0,10}|nvrtc|nccl"
    r"|(?:thrust|crt)/\w{1,30})\.h"
)
_LATER_OPTIONS = (
    "compress-mode|generate-dependencies-with-compile|threads|forward-unknown-to-host|static-global-template-stub"
    "|split-compile|extended-lambda|diag-suppress|device-entity-has-hidden|std'"
)
_LATER_NAMES = (
    "__nv_(?:fp8|fp4|bfloat16)|__cvta_generic|cutensormap|cuda_r_(?:8f|4f|16bf)|cudalaunch(?:attribute|config)"
    "|cublas_compute_|cublaslt_matmul_|cudamallocasync|cudagriddependency|cudadevattrmemorypools"
)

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
            "use a build of each GPU package with kernels for {sm}, which CUDA {gpu_toolkits} can compile",
            "use a release of {the_package} that lists this GPU: a newer one for a new GPU, an older one for an old "
            "GPU. If no release does, use another GPU",
        ),
        signs=(
            certain(*messages.NO_KERNEL_IMAGE, "pytorch no longer supports this gpu because it is too old"),
            warned(*_ARCH_WARNING, without=_JUST_ABOVE_RANGE).claiming("torch-lacks-kernels"),
            likely(*_INVALID_FUNCTION),
            likely(*messages.SIZE_IS_GARBAGE).worded(
                "the size that was asked for cannot be right: an extension's kernels did not run on {the_gpu}",
                "delete the extensions' build folders, and build them again with this GPU in TORCH_CUDA_ARCH_LIST; "
                "if no extension is involved, check the shapes of your tensors",
            ),
            if_versions_agree(*messages.GENERIC, *messages.HANDLE_FAILED, *messages.NO_ENGINE).claiming(
                "build-lacks-gpu"
            ),
            if_versions_agree(r"please note: device: \d")
            .worded(
                "this Paddle was built for a CUDA that does not know {the_gpu}, and may return empty results",
                "install Paddle's build for a CUDA that knows this GPU",
            )
            .claiming("build-lacks-gpu"),
            possible(r"faiss assertion .{0,600} cublas failed \(13\)").worded(
                "this faiss carries a cuBLAS that is older than {the_gpu}",
                "install a faiss that was built for a CUDA that knows this GPU, such as conda's faiss-gpu",
            ),
            likely(
                r"(?:fatal: kernel|this function) .{0,120} for sm\d+ (?:-sm\d+)?, but",
                r"your gpu has capability \(\d+, \d\) \(too new\)",
                "cutlass[fb]: no kernel found to launch",
                r"error: sm\d{2,3} kernel is not available",
                "could not find compatible tinycudann extension",
                r"error named symbol not found at line \d+ in file",
                r"hopper/flash_fwd_launch_template\.h .{0,12} invalid argument",
                "ggml was (?:not compiled with any cuda arch|compiled for:)",
                messages.NOT_BUILT_FOR_GPU,
                r"error: no compiled \w{1,40} (?:kernel|for .{0,40} capability)",
                r"runtime compute cap \d+ is not compatible with compile time",
                "binary does not include support for the cuda architecture",
                "arch conditional mma instruction used without targeting",
                r"attempting to use sm\d\w{1,60} without cute_arch",
                r"this arch isn't supported!",
                "kokkos::cuda::initialize error: (?:likely mismatch of architecture|running kernels compiled for)",
                r"implicit initialization on gpu:\d failed\. status: device kernel image is invalid",
            ),
            warned(
                "is not compatible with paddle installation with arch",
                "mismatched gpu architecture: the installed",
                "the minimum required cuda capability is",
                r"detected .{1,60} gpu, which is not (?:yet)? supported (?:in this version of the|by this) container",
            ),
            likely(*_JIT_FROM_PTX, beside=(*messages.INVALID_PTX, *messages.GENERIC)),
            possible(*messages.INVALID_PTX, "cublas_status_arch_mismatch", "architectural feature absent from the"),
            possible(*messages.INVALID_IMAGE, without=messages.TRITON),
            likely(
                r"unsupported sm: 0x\w",
                r"target gpu sm \d+ is not supported by this tensorrt",
            ).worded(
                "this release of TensorRT does not support {the_gpu}",
                "use a TensorRT that lists this GPU: 8.6 for Pascal, 10.4 or older for Volta, 10.8 or later for "
                "Blackwell",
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
            ),
        ),
        explains=("benign-arch-warning", "cudnn-no-execution-plan", "host-out-of-memory"),
    ),
    Cause(
        "gpu-unsupported-by-library",
        "combination",
        summary="a library does not support {the_gpu}, however it is built",
        fix="use another library or backend for this work, or a GPU that the library supports",
        signs=(
            likely("flashattention only supports (?:ampere|turing) gpus or newer").worded(
                "{the_gpu} is too old for FlashAttention",
                "use another attention backend, such as torch's own (attn_implementation='sdpa'); FlashAttention 2 "
                "needs sm_80, and rebuilding it does not help",
            ),
            certain("too old to be supported by the triton gpu compiler").worded(
                "{the_gpu} is too old for Triton, which torch.compile uses",
                "switch torch.compile off, as with TORCHDYNAMO_DISABLE=1",
            ),
            likely(*messages.FLASHINFER_FINDS_NO_TARGET).claiming("gpu-before-blackwell"),
            likely(
                r"(?:error|exception): .{0,80} requires .{0,40} compute capability (?:of)? (?:at least|>=)? \d",
                r"(?:error|exception): .{0,80} only support(?:s|ed on) .{0,40} (?:ampere|hopper|sm_?[789]\d)",
                "unsupported cuda architecture: sm",
                r"(?:error|exception): .{0,40} compute capability (?:below|less than|<) [\d.]+ .{0,8} not supported",
                r"expected is_sm\d\d .{0,40} to be true, but got false",
                "cuda gpu is too old",
                "cannot select: intrinsic %llvm.nvvm",
                r"a gpu with nvidia \w{1,12} .{0,40} or newer architecture is required",
            ),
            possible(
                *messages.raised(
                    messages.NEEDS_OTHER_GPU,
                    r"(?:(?:compute|cuda) cap(?:ability)?|gpu architecture) [\dsm_.:(),]{1,8} (?:is)? not supported",
                    "unsupported (?:(?:compute|cuda|device) capability|(?:gpu|cuda|sm) (?:arch|version)|arch assert)",
                    r"\.[ch]pp:\d+\): unsupported architecture",
                    r"expected \w{0,12}props?->major .{1,40} to be true",
                ),
                without=(
                    *messages.FLASHINFER_FINDS_NO_TARGET,
                    *messages.FORMAT_NEEDS_OTHER_GPU,
                    "cannot use fa version",
                ),
            ),
            possible(
                r"_nvenc @ \w{1,20}\] (?:no (?:nvenc)? capable devices found|provided device doesn't support)",
                r"openencodesessionex (?:failed: unsupported device|\(.{0,60}\) returned error 2 (?!\d))",
            ).worded(
                "{the_gpu} has no video encoder for this codec and format, or the process cannot reach it",
                "choose a codec and pixel format that this GPU encodes, or a software encoder; in a container, add "
                "video to NVIDIA_DRIVER_CAPABILITIES",
            ),
            possible("error: passmanager::run failed", r"mma -> mma layout conversion is only supported on ampere")
            .worded(
                "this Triton cannot compile a kernel for {the_gpu}, as happens on GPUs before Ampere",
                "use an older torch with the Triton that it pins, a backend without Triton, or a newer GPU",
            )
            .claiming("gpu-before-ampere"),
            possible(r"no available kernel\. aborting execution")
            .worded(
                "the program allows only attention kernels that this torch lacks for {the_gpu}",
                "let torch choose the kernel: remove the `sdp_kernel` block, or allow its math backend",
            )
            .claiming("gpu-before-ampere"),
        ),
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
            likely(*_JIT_FROM_PTX),
        ),
    ),
    Cause(
        "nvrtc-arch-unsupported",
        "combination",
        summary="the CUDA compiler that was loaded does not know {the_gpu}",
        fix=(
            "use a toolkit and builds of CUDA {gpu_toolkits}, whose compilers accept {sm}; if you have no such GPU, "
            "take it off the build's list of architectures",
            "use a toolkit and builds whose CUDA knows this GPU: newer for a new GPU, older for an old one",
        ),
        signs=(
            certain("invalid value for --gpu-architecture", r"unsupported gpu architecture '?(?:compute|sm)_\d"),
            certain("nvcc fatal : value '(?:sm|compute)_\\w+' is not defined for option"),
            likely(*_PTXAS_REJECTS_GPU, beside=_NOT_TRITON, without=messages.TRITON),
            likely(r"program with \.target 'sm_\d+a' cannot be compiled to future architecture"),
            warned("ptxas too old", "ptxas does not support cc"),
            likely(
                r"unknown cuda arch \([\d.+a-z]{1,12}\) or gpu not supported",
                "gpu compute capability .{1,8} is not supported",
                "internal: could not find the corresponding function",  # XLA says this when no compiler took its PTX.
            ),
            possible("nvrtc_error_invalid_option").claiming("toolkit-lacks-gpu"),
            possible("no supported gpu compute capabilities found", "not supported by available toolchain"),
            likely(r"sm 1\d[.\dx+]{1,4} requires cuda >= [\d.]+"),
            if_versions_agree(*messages.FLASHINFER_FINDS_NO_TARGET).claiming("gpu-from-blackwell"),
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
            likely("computecapability not supported"),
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
                "undefined reference to [`']cu(?:mem|device|ctx|geterror|init|module|launch)",
                r"please create a symlink of libcuda\.so",
            ),
            certain(r"libcuda\.so: cannot open shared object", without=messages.missing(r"libcuda\.so\.1")),
            likely(
                messages.unloadable(r"libcuda\.so (?![.\d]|dso)"),
                r"libcuda\.so (?:lib)? not found",
                without=messages.NO_DRIVER,
            ),
            possible(
                r"'-lcuda', .{0,1500} returned non-zero exit status",
                'unable to (?:dynamically load the "cuda" shared|find cuda lib under the names)',
            ),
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
                r"(?:/bin/|make(?:\[\d\])?: )nvcc'? (?:failed)? : (?:(?:command)? not found|no such file)",
                "cmake_cuda_compiler: .{0,200} is not a full path",
                "uses cuda but i cannot find the cuda libraries",
                r"\(message\): (?:specify cuda_?toolkit_root|could not find cuda(?:toolkit)? \(missing)",
                "no cmake_cuda_compiler could be found",
                "failed to find nvcc",
                "cuda toolkit not found",
                "cuda_toolkit_root_dir not found or specified",
                "no cuda toolset found",
                "failed to detect a default cuda architecture",
                "cmake_cuda_architectures must be non-empty if set",
                "cmake_cuda_compiler-notfound",
                "could not find nvcc, please set cudatoolkit_root",
                "could not find `nvcc` executable in",
                "the nvcc binary could not be located in your",
                "cannot find cuda_home\\. cuda must be available",
            ),
            likely("nvcc:? (?:command)? not found", "was requested, but nvcc was not found", beside=_BUILDING),
            likely(
                "name 'bare_metal_version' is not defined",
                r"/bin/nvcc\" .{0,200} unsupported operand type\(s\) for \+: 'nonetype'",
            ),
            possible(
                *messages.raised(
                    "(?:could not|cannot|can't|unable to|failed to) (?:find|locate|detect) (?:the|a)? "
                    "(?:nvcc|cuda_home|cuda (?:toolkit|install|compiler|path|root))",
                    "(?:nvcc|cuda_home|cuda_path|cuda toolkit) (?:environment variable)? (?:is|was)? not (?:set|found)",
                ),
                "'nvcc' is not recognized as an internal",
                "failed to (?:execute|run) `nvcc",
                "permission denied: 'nvcc'",
                "(?:cicc|cudafe\\+\\+): (?:command)? not found",
                "no cuda toolkit found\\. gsplat will be disabled",
                "your cuda environment is invalid",
            ),
            certain("ninja is required to load c\\+\\+ extensions", "no such file or directory: 'ninja'").worded(
                "a package compiles its kernels when they are first used, and finds no ninja to run that build",
                "install ninja with pip, and put the environment's bin folder on PATH",
            ),
            likely(
                r"cannot open source file \"(?:cuda_bf16|vector_types)\.h",
                *messages.missing_header(_TOOLKIT_HEADER),
                "fatal error: (?:nv/target|cub/cub.cuh): no such",
                "cannot find -l(?:cudart|cudadevrt|curand|cublas|cudnn|nvrtc|cusparse|cusolver|cufft|nccl)",
                "could not find cudnn \\(missing",
                "failed to find cuda headers",
                "failed to auto-detect cuda root directory",
                "missing libdevice file",
            ).worded(
                "a package compiles kernels, and does not find the CUDA toolkit's headers or libraries",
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
            possible("no candidates could be compiled", r"jit compilation failed\. \[+(?:op:|\{\{node)"),
        ),
    ),
    Cause(
        "nvcc-too-old",
        "combination",
        summary="{the_package} needs a newer CUDA toolkit than the one whose nvcc compiles it",
        fix="point CUDA_HOME and PATH at a newer toolkit, best that of {torchs_cuda}, or install an older release "
        "of {the_package}; `nvcc --version` shows which toolkit is used now",
        signs=(
            likely(
                f"nvcc fatal : unknown option '-{{0,2}}(?:{_LATER_OPTIONS})",
                r"nvcc fatal : value '(?:c\+\+\d\d|native|all|all-major)' is not defined for option",
                rf"error: identifier \"(?:{_LATER_NAMES})\w{{0,60}}\" is undefined",
                rf"error: '(?:{_LATER_NAMES})\w{{0,60}}' (?:was not declared|does not name|has not been declared)",
                r"fatal error: cuda_(?:bf16|fp8|fp4)\.h: no such file",
                r"is only supported on cuda [\d.]+ and above",
                r"(?:error|exception): .{0,80} cuda [\d.]{2,6} or (?:higher|later|newer|above) is required",
                r"(?:error|exception): .{0,80} requires (?:cuda|nvcc) (?:toolkit|version)? (?:>=|at least) 1\d",
                r"nvcc version (?:should|must) be >=",
                r"could not find cuda(?:toolkit)?: found unsuitable version",
                r"namespace \"cooperative_groups\" has no member",
                r"nvlink fatal : input file .{1,300} newer than toolkit",
                "unsupported gpu architecture '?compute_(?:native|all)",
                r"requires the language dialect \"cuda\d\d\"",
            ),
            likely(_NO_LIBCUDACXX, without=_CUDA_13),
            possible(
                "nvcc fatal : unknown option",
                *messages.raised(
                    r"requires (?:at least)? (?:cuda|nvcc) (?:toolkit|version)? 1\d[\d.]{0,4} (?:\+|or|and)",
                    r"cuda (?:toolkit)? (?:version)? (?:must|should) be (?:>=|at least)",
                    r"cuda versions? (?:below|before|older than) [\d.]{2,6} (?:is|are) not supported",
                ),
            ),
        ),
    ),
    Cause(
        "nvcc-too-new",
        "combination",
        summary="{the_package} uses parts of CUDA that the toolkit which compiles it has removed",
        fix="upgrade {the_package}, or point CUDA_HOME and PATH at a toolkit of an earlier major version",
        signs=(
            likely(
                r"cudadeviceprop['\"] has no member (?:named)? ['\"](?:(?:memory)?clockrate|computemode|deviceov)",
                "clockrate': is not a member of 'cudadeviceprop",
                r"namespace \"cub\" has no member \"(?:sum|max|min|transforminputiterator|countinginputiterator)\"",
                r"namespace \"thrust\" has no member",
                "too few arguments to function 'curesult cuctxcreate_v4",
                "error: texture is not a template",
                r"identifier \"cuda(?:un)?bindtexture\w{0,8}\" is undefined",
                r"triton only support cuda 10\.0 or higher, but got cuda version: 1\d",
                r"error: (?:identifier)? ['\"]cudnn_convolution_\w{1,12}_(?:prefer_fastest|specify_workspace_limit)",
            ),
            likely(_NO_LIBCUDACXX, beside=_CUDA_13).worded(
                "CUDA 13 has moved its C++ headers to include/cccl, where the build of {the_package} does not look",
                "upgrade {the_package}, or add $CUDA_HOME/include/cccl to CPATH",
            ),
            possible(
                "failed to find nvtoolsext",
                *messages.missing_header(r"nvtoolsext\.h"),
                r"identifier \"(?:cusparse[sdcz]csr\w{1,12}|cudathreadsynchronize)\" is undefined",
                "unsupported cuda toolkit version: `1[2-9]",
            ),
        ),
    ),
    Cause(
        "host-compiler-unsupported",
        "combination",
        summary="nvcc does not work with this release of the C++ compiler or of its library",
        fix="install a compiler that this toolkit supports, and name it in CC, CXX and CUDAHOSTCXX; or use a "
        "newer toolkit",
        signs=(
            certain(
                "unsupported (?:gnu|clang|microsoft visual studio) version!",
                "is greater than the maximum required version by cuda",
                "is less than the minimum required version by cuda",
                r"of the host compiler \('[\w+]{1,20}'\) is not supported",
            ),
            likely(
                r"error: parameter packs not expanded with '\.\.\.':",
                r"error: identifier \"_float(?:32|64|128)x?\" is undefined",
                r"exception specification is incompatible with that of previous function \"(?:cospi|sinpi|rsqrt)",
                r"cast\.h:[\d:]{1,12} error: expected template-name before",
                "stl1002: unexpected compiler version",
                r"c\+\+\d\d or later compatible compiler is required",
                "you're trying to build pytorch with a too old version of gcc",
            ),
            possible(
                r"/include/(?:c\+\+/[\d.]{1,8}/|[\w-]{0,30}/?bits/|\w{1,20}intrin)[\w/.]{1,40}\(\d+\): error:",
                r"'cudafe\+\+' died with status 0xc0000005",
                "nvcc fatal : (?:failed to preprocess host compiler|host compiler targets unsupported)",
                r"error: unrecognized command-?line option '-std=c\+\+(?:14|17|20)",
                r"nvcc(?:\.exe)?\" is not able to compile a simple test program",
            ),
            possible(
                r"error: command '(?:[\w-]{1,20}-)?(?:gcc|g\+\+|cl\.exe)' failed: (?:no such file|none)",
                "no cmake_cxx_compiler could be found",
                "could not find msvc/gcc/clang installation",
                beside=("nvcc", "cuda", "cpp_extension"),
            ).worded(*_NO_HOST_COMPILER),
            certain(
                r"cannot find compiler 'cl\.exe' in path",
                r"command '\['where', 'cl'\]' returned non-zero",
                r"gcc: (?:fatal)? error.{0,30} 'cc1plus'",
                r"microsoft visual c\+\+ [\d.]+ or greater is required",
            ).worded(*_NO_HOST_COMPILER),
        ),
        explains=("nvcc-too-old",),
    ),
    Cause(
        "nvcc-differs-from-torch",
        "combination",
        summary="the nvcc that compiles extensions is of another CUDA than {the_torch}",
        fix="point CUDA_HOME at a toolkit of {torchs_cuda}, or use a devel image of that version",
        signs=(
            certain(
                r"the detected cuda version \([\d.%s]+\) mismatches the version that was used to compile",
                r"does not match the version torch was compiled with [\d.]+,? unable to compile",
                "cuda extensions are being compiled with a version of cuda that does not match",
            ),
            likely(
                "cuda compiler and cuda toolkit headers are incompatible",
                "undefined symbol: __cuda(?:registerfatbinaryend|popcallconfiguration|pushcallconfiguration)",
            ),
            possible(*_INVALID_FUNCTION, beside=("torch", "runtimeerror")),
        ),
    ),
)
