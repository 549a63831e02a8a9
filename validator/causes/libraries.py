"""cuDNN and other libraries.

A library is missing, clashes with another, or gives a bad answer.
"""

from . import messages
from .model import Cause, certain, if_versions_agree, likely, possible, warned

_PART = r"cudnn_(?:ops|cnn|adv|graph|heuristic|engines|ext)"
_CUDA_NAMES = (
    "(?:cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|nccl"
    "|nvrtc|nvjitlink|nvtoolsext|nvshmem_host|npp[a-z]{1,4}|nvjpeg|nvvm|cutensor|cudss)(?:lt)?"
)
_MISSING = (*messages.missing(rf"lib{_CUDA_NAMES}\.so"), *messages.missing_dll(rf"{_CUDA_NAMES}64_[\d_.]{{1,12}}\.dll"))
_UNDEFINED = "undefined (?:symbol|reference to) :? ['\"`]?"
_OPTIONAL_LOAD = ("dso_loader", "could not load dynamic library")
_JAX_CHECKS = "cu(?:da|blas|solver|sparse|fft|pti)"
_NO_FFMPEG = messages.missing(r"lib(?:av[a-z]{4,6}|swscale|swresample)\.so")
_TRIES_EACH_FFMPEG = r"failed to load ffmpeg\d extension"
"""torchaudio logs the error of each release that it tries, and goes on to the next."""

CAUSES = (
    Cause(
        "cudnn-version-incompatible",
        "combination",
        summary=(
            "cuDNN {cudnn} was loaded, but the build was compiled against {cudnn_compiled}",
            "the loaded cuDNN is older than the one the build was compiled against, or of another major",
        ),
        fix=(
            "use cuDNN {cudnn_floor} or a later {cudnn_major}.x, such as the bundled one, "
            "and keep other copies off LD_LIBRARY_PATH",
            "use the bundled cuDNN or a later one of the same major, and keep other copies off LD_LIBRARY_PATH",
        ),
        signs=(
            certain(
                "cudnn version (?:incompatibility|mismatch): pytorch",
                r"pytorch was compiled against [(\d, .)]+ but (?:found runtime version|linked against)",
                r"loaded runtime cudnn library: [\d.]+ .{0,40} but source was compiled with",
                "outdated cudnn installation found",
                "pytorch already comes bundled with cudnn",
                "cudnn library needs to have matching major",
                r"cudnn compiled \(\d+\) and runtime \(\d+\) versions mismatch",
                r"found cudnn version \d+, but jax was built against",
            ),
            warned(
                "cudnn lib mismatch: linked-against version",
                r"compiled with cudnn [\d.]+, but cudnn version in your machine is",
            ),
            likely(
                "undefined symbol: cudnn",
                without=(r"libcudnn\w{0,30}\.so[.\d]{0,16} : undefined symbol", f"version lib{_PART}"),
            ),
            possible(
                *messages.NO_DNN,
                *messages.raised(
                    r"requires cudnn (?:version)? (?:>=|at least) \d",
                    r"cudnn (?:version)? [\d.]{1,8} (?:\+|or (?:higher|later|newer|above)) is required",
                ),
            ),
        ),
        explains=("cudnn-no-execution-plan",),
    ),
    Cause(
        "cudnn-sublibrary-mismatch",
        "image",
        summary="parts of two cuDNN installs were loaded into one process",
        fix="keep one cuDNN: remove the system's copy or take it off LD_LIBRARY_PATH, and keep one nvidia-cudnn wheel",
        signs=(
            certain(
                r"libcudnn\w{0,30}\.so[.\d]{0,16} : undefined symbol",
                rf"version lib{_PART}\w{{0,20}}\.so[.\d]{{0,16}} not defined in file",
                rf"undefined symbol: \w{{1,400}}, version lib{_PART}",
                "cudnn_status_(?:sublibrary_)?version_mismatch",
                rf"{_PART}\w{{0,20}}\.dll\.? error code 127",
                rf"winerror 127\] .{{0,250}} {_PART}",
            ),
        ),
        explains=("cudnn-sublibrary-not-found", "cudnn-no-execution-plan"),
        worded_by_evidence=True,
    ),
    Cause(
        "cudnn-sublibrary-not-found",
        "image",
        summary="cuDNN cannot open one of its own libraries",
        fix="install the whole of {cudnn_package} in the major that the message names, and put its lib directory on "
        "the loader path; the minor in the message does not matter",
        signs=(
            certain(
                rf"unable to load any of \{{ (?:lib)?{_PART}",
                *messages.missing(rf"lib{_PART}\w{{0,24}}\.so"),
                *messages.missing_dll(rf"{_PART}\w{{0,24}}\.dll"),
                rf"could not locate {_PART}",
                "cudnn_status_sublibrary_loading_failed",
            ),
            likely(
                "invalid handle. cannot load symbol cudnn",
                "cudnn_status_not_supported_sublibrary_unavailable",
                messages.unloadable(f"(?:lib)?{_PART}"),
                rf"please make sure (?:lib)?{_PART}",
            ),
        ),
        explains=("cudnn-no-execution-plan",),
        quotes_error=True,
    ),
    Cause(
        "cudnn-needs-nvrtc",
        "image",
        summary="cuDNN compiles attention and fused kernels at run time, and cannot load libnvrtc or its builtins",
        fix="install {nvrtc_package} and put its lib directory, with libnvrtc-builtins, on the loader path",
        signs=(
            certain(
                "could not (?:load library|open) libnvrtc",
                r"could not load library libcudnn\w{0,30}\.so[.\d]{0,8} error: (?:[\w./+-]{0,200}/)? libnvrtc",
                r"could not locate nvrtc64",
                r"unable to load any of \{ libnvrtc",
            ),
            certain(*messages.NO_PLAN, beside=(*messages.missing(r"libnvrtc[a-z-]{0,9}\.so"), "open libnvrtc")),
            likely("cudnn_status_(?:not_supported_)?runtime_prerequisite_missing"),
            warned("applied workaround for cudnn issue, install nvrtc"),
            possible(*messages.NO_PLAN),
        ),
        explains=(
            "cudnn-no-execution-plan",
            "cuda-library-not-found",
            "cudnn-sublibrary-not-found",
            "nvrtc-builtins-missing",
        ),
    ),
    Cause(
        "cudnn-no-execution-plan",
        "combination",
        summary="{the_cudnn} has no engine for this operation on {the_gpu}",
        fix="try another cuDNN or torch release; for attention, torch.backends.cuda.enable_cudnn_sdp(False) avoids it",
        signs=(
            likely(*messages.NO_PLAN),
            possible(*messages.NO_ENGINE, r"(?:error|failure \d+|error\(\d+\)) [:,] cudnn_status_not_supported (?!_)"),
        ),
    ),
    Cause(
        "cudnn-arch-dropped",
        "combination",
        summary="{the_cudnn} does not support {the_gpu}: from 9.11, cuDNN needs compute capability 7.5",
        fix="use cuDNN 9.10 or earlier, with a CUDA 12 build of torch that was compiled against it",
        signs=(
            certain(r"is not compatible with devices with sm < 7\.5"),
            likely("cudnn_status_(?:not_supported_)?arch_mismatch").claiming("gpu-before-turing"),
            possible("cudnn_status_execution_failed", *messages.NO_ENGINE),
            if_versions_agree(*messages.NO_PLAN, "cudnn_(?:status_(?:not_supported|arch_mismatch)|backend_api_failed)"),
        ),
        explains=("cudnn-no-execution-plan",),
    ),
    Cause(
        "cudnn-not-used",
        "combination",
        summary="the operation ran, but {the_torch} did not send it through {the_cudnn}",
        fix="check torch.backends.cudnn.enabled and the TORCH_CUDNN_* variables, or try another cuDNN or torch release",
        worded_by_evidence=True,
    ),
    Cause(
        "cudnn-wrong-results",
        "combination",
        summary="{the_cudnn} returns wrong or non-finite values on {the_gpu}",
        fix="use another cuDNN release, or keep the operation off cuDNN "
        "(for attention, torch.backends.cuda.enable_cudnn_sdp(False))",
        signs=(
            likely(r"cudnn\w{0,30}backward\d?' returned nan values"),
            possible(*messages.NOT_CLOSE, beside=("cudnn",), without=("tf32",)),
        ),
        worded_by_evidence=True,
    ),
    Cause(
        "tf32-tolerance",
        "combination",
        summary="float32 results drift a little because TF32 is on, which is by design",
        fix="allow a relative error near 5e-3, or set torch.backends.cudnn.allow_tf32 "
        "and torch.backends.cuda.matmul.allow_tf32 to False",
        signs=(
            possible(r"greatest absolute difference: (?:0\.00|[\d.]+e-0[3-7])"),
            possible(*messages.NOT_CLOSE, beside=("tf32",)),
        ),
        worded_by_evidence=True,
    ),
    Cause(
        "cudnn-performance-regression",
        "combination",
        summary="with {the_cudnn} the answer is right, but it takes far more time or memory than it should",
        fix="try another cuDNN or torch release, or set torch.backends.cudnn.benchmark = True",
        worded_by_evidence=True,
    ),
    Cause(
        "nvjitlink-symbol-mismatch",
        "combination",
        summary="an older libnvJitLink was loaded in place of the one that {the_torch} needs",
        fix=(
            "take the older toolkit off LD_LIBRARY_PATH, or use an image of CUDA {torch_cuda} or a later minor",
            "take the older toolkit off LD_LIBRARY_PATH, or install the nvJitLink that the symbol's suffix names",
        ),
        signs=(
            certain(
                f"{_UNDEFINED} _{{0,2}}nvjitlink",
                "may need newer version of nvjitlink",
                "symbol _{0,2}nvjitlink\\w{1,40},? version",
                r"version libnvjitlink\.so[.\d]{0,8} not defined",
            ),
        ),
    ),
    Cause(
        "cublas-library-mix",
        "combination",
        summary="libcublas and libcublasLt come from different installs",
        fix="load both from one place: take the toolkit off LD_LIBRARY_PATH, or use the toolkit of torch's own build",
        signs=(
            certain(
                r"libcublas\.so[.\d]{0,16} : (?:undefined)? symbol:? \w{1,200},? version libcublaslt",
                f"{_UNDEFINED} cublaslt",
                r"version libcublaslt\.so[.\d]{0,8} not defined",
            ),
            possible(
                "cublas_status_invalid_value when calling", "cublas_status_not_initialized when calling .cublaslt"
            ),
        ),
        quotes_error=True,
    ),
    Cause(
        "nccl-symbol-mismatch",
        "image",
        summary="an older NCCL was loaded in place of the one that {the_torch} needs",
        fix="uninstall every nvidia-nccl package, reinstall the one that torch pins, and take other copies off "
        "LD_LIBRARY_PATH",
        signs=(certain(f"{_UNDEFINED} p?nccl"),),
    ),
    Cause(
        "cuda-library-not-found",
        "image",
        summary="a CUDA library is missing, or is there only in another major version",
        fix="put the library on the loader path; if the message names another major version than the one that you "
        "have, install the package's build for your CUDA. Reinstalling torch brings back its own libraries",
        signs=(
            certain(*_MISSING, without=_OPTIONAL_LOAD),
            warned(*_MISSING, messages.unloadable(rf"(?:lib)?{_CUDA_NAMES}(?:\.so|64_)")),
            likely(
                *messages.missing(r"libtorch_cuda_(?:cu|cpp|linalg)\.so"),
                r"loadlibrary failed with error 126 .{0,400} onnxruntime_providers_cuda\.dll",
                rf"library {_CUDA_NAMES} is not initialized",
                rf"oserror: {_CUDA_NAMES} library not found",
                "libnvvm cannot be found",
                "the main cuda runtime library was not detected",
                "cannot load cudnn shared library",
                "unable to load cudnn dso",
                "cudageterrorstring symbol not found",
                "failed to create cudaexecutionprovider. require cudnn",
                "unable to load cu(?:dnn|blas|solver|fft|pti). is it installed",
                rf"unable to (?:dynamically load the \"|find|load dll '){_CUDA_NAMES} (?:\" shared|lib under|64_)",
                r"could not locate zlibwapi\.dll",
            ),
            possible(
                *messages.NO_DNN,
                "can not import paddle core while this file exists",
                r"winerror 126\] .{0,300} torch.lib.(?:caffe2_nvrtc|c10_cuda|torch_cuda\w{0,4})\.dll",
                "cuda is not linked properly",
                "failed to import cupy .{0,800} dll load failed",
            ),
            likely(
                r"unable to load (?:cuda|nvjitlink)\. is it installed",
                "failed: error loading cuda libraries",
                "backend failed to initialize: unable to load cu",
                "(?:cudnn|cufft) is unavailable (?:or disabled)? for cuda execution provider",
                r"(?:cudart|cublas|cufft|curand|cusolver|cusparse|nvrtc)64_[\d_]{1,8}\.dll -> not found",
                r"dynamic library \(lib(?:cu|nccl)[a-z]{0,8}\.so[.\d]{0,8}\) that paddle depends on is not configured",
                "cuda_path is set but cuda wasn'?t able to be loaded",
                r"cuda setup error: missing dependency: \w",
                "(?:cudnn|nvrtc|curand|cublas|cudart) shared object not found",
                r"could not find module 'nvvm(?:64_\w{1,8})?\.dll",
            ),
            likely(
                r"(?:importerror|oserror|with error|shared librar(?:y|ies)): "
                r"libnv(?:infer|onnxparser)\w{0,20}\.so[.\d]{0,12} : cannot open",
                "unable to load library: (?:lib)?nvinfer_builder_resource",
                r"filenotfounderror: could not find:? (?:module ')? nvinfer",
            ).worded(
                "TensorRT's libraries are missing, or are there only in another major version",
                "install the TensorRT whose major version the message names, and put its lib folder on LD_LIBRARY_PATH",
            ),
            warned("cannot dlopen some gpu libraries").worded(
                "TensorFlow cannot load all of its CUDA libraries, and runs on the CPU",
                "install 'tensorflow[and-cuda]', which brings those of CUDA 12. Beside a torch for CUDA 13, give it an "
                "environment of its own, because its cuDNN would overwrite torch's",
            ),
        ),
        quotes_error=True,
    ),
    Cause(
        "wrong-library-loaded",
        "image",
        summary="a library in the process is not the one that was asked for",
        fix="remove the other copy, or take it out of LD_LIBRARY_PATH, LD_PRELOAD and ld.so.conf",
        signs=(
            likely(r"symbol:? \w{1,200},? version lib(?:cudart|cupti|cusparse|cusolver|cufft|cublas)\.so"),
            possible(
                "undefined symbol: cu(?:sparse|solver|blas|fft|rand|pti|da(?:graph|get|launch|library|malloc|setup))",
                r"winerror 127\] .{0,300} torch.lib.\w{1,40}\.dll",
                r"version `libcu[a-z]{2,8}\.so[.\d]{1,8}' not found",
                r"lib(?:torch_(?:python|cpu|cuda)|c10_cuda|shm)\.so: undefined symbol: _zn\w{0,3}(?:c10|2at)",
            ),
            likely(r"libtorch_\w{1,12}\.so: undefined symbol: (?:cusparse|cusolver|cupti|cufile|nvshmem)"),
            likely("undefined symbol: ijit_notifyevent").worded(
                "conda's {the_torch} needs a function that MKL has removed in 2024.1",
                "install 'mkl<2024.1' with conda, or install torch with pip",
            ),
            likely(
                rf"outdated {_JAX_CHECKS} installation found",
                rf"found {_JAX_CHECKS} version \d+, but jax was built against",
            ).worded(
                "JAX loaded a CUDA library that is older than the one that it was built against",
                "take the system's toolkit off LD_LIBRARY_PATH, or use an older JAX; beside torch, which pins these "
                "libraries, give JAX an environment of its own",
            ),
            likely(r"unable to load cusparse\. is it installed").worded(
                "JAX cannot load cuSPARSE, usually because a system toolkit's older nvJitLink hides the wheel's",
                "unset LD_LIBRARY_PATH, or take the toolkit off it; if that does not help, reinstall "
                "JAX with its CUDA extra",
            ),
        ),
        worded_by_evidence=True,
    ),
    Cause(
        "two-cuda-runtimes",
        "image",
        summary="cuDNN's frontend can open the CUDA runtimes of two major versions, and refuses to choose",
        fix="take the toolkit that is not {torchs_cuda} off LD_LIBRARY_PATH and ld.so.conf, or name the right file in "
        "CUDNN_FRONTEND_CUDART_LIB_NAME, which newer frontends read",
        signs=(certain("multiple libcudart libraries found"),),
    ),
    Cause(
        "torch-cpu-only",
        "image",
        summary="{the_torch} was built without CUDA",
        fix=(
            "install a CUDA build of torch (+cuXY, for CUDA {driver_major} or older) in place of the CPU one",
            "install a CUDA build of torch (+cuXY) in place of the CPU one",
        ),
        signs=(
            certain(
                "torch not compiled with cuda (?:enabled|support)",
                "pytorch is not linked with support for cuda devices",
                "cannot initialize cuda without aten_cuda library",
            ),
            likely(
                "module 'torch._c' has no attribute '_cuda_(?:setdevice|getdevice|init|resetpeak|emptycache)",
                r"could not run 'aten::empty(?:_strided|\.memory_format)' with arguments from the 'cuda' backend",
                r"type torch\.cuda\.[a-z]{1,10}tensor not available",
                "tried to instantiate dummy base class (?:_cuda|stream|event|cudagraph)",
            ),
            possible("distributed package doesn't have nccl built in"),
            likely(*messages.missing(r"lib(?:torch|c10)_cuda\.so")),
            possible(*messages.CUDA_UNAVAILABLE),
            possible(*messages.FINDS_NO_GPU, beside=("torch",)),
            likely(messages.XFORMERS_BESIDE_CPU_TORCH),
        ),
        explains=("no-gpu",),
    ),
    Cause(
        "torch-not-installed",
        "image",
        summary="this Python has no torch",
        fix="install torch in it, or put the Python that has torch first on PATH",
        signs=(
            certain("no module named '?torch'", "importerror: no module named torch (?![a-z_.])"),
            certain("no module named '?torch'", beside=messages.BUILDING).worded(
                "a package imports torch in order to build, and the build's own environment has none",
                "install torch first, and then the package with --no-build-isolation",
            ),
        ),
        worded_by_evidence=True,
    ),
    Cause(
        "python-missing",
        "image",
        summary="the image has no Python that can be run",
        fix="install Python 3.8 or later in the image, or put it on PATH",
        signs=(
            certain(
                r"python[\d.]{0,5}\"?: executable file not found",
                r"executable file .python[\d.]{0,5}. not found",
            ),
            likely(r"python[\d.]{0,5}: (?:command)? not found", r"env: '?python[\d.]{0,5}'?: no such file"),
        ),
    ),
    Cause(
        "numpy-abi-mismatch",
        "image",
        summary="a module was compiled for another major version of NumPy, as torch before 2.3 was for NumPy 1",
        fix="install 'numpy<2', or move to releases built for NumPy 2 (torch 2.3 or later)",
        signs=(
            warned(
                r"compiled using numpy 1\.x cannot be run in",
                "modules must be compiled with numpy 2",
                "_array_api not found",
            ),
            likely(
                r"numpy\.dtype size changed, may indicate binary incompatibility\. expected 96",
                "module compiled against a[bp]i version",
                r"numpy\._?core\.(?:_?multiarray(?:_umath)?|umath) failed to import",
                r"was removed in the numpy 2\.0 release",
                r"expected np\.ndarray \(got numpy\.ndarray\)",
            ),
            possible(
                r"numpy\.\w{1,8} size changed, may indicate binary incompatibility\. expected",
                without=("runtimewarning",),
            ),
            likely(
                "runtimeerror: numpy is not available",
                r"could not infer dtype of numpy\.(?:u?int|float|bool)",
                without=("no module named 'numpy'",),
            ).claiming("torch-needs-numpy-1"),
        ),
    ),
    Cause(
        "glibc-too-old",
        "image",
        summary="a binary needs a newer glibc or libstdc++ than the system has",
        fix="use a newer base system (torch 2.7 and later need glibc 2.28), or an older wheel",
        signs=(
            certain(r"glibc_[\d.]+ ['\"`]? not found"),
            likely(r"glibcxx_[\d.]+ ['\"`]? not found", r"cxxabi_[\d.]+ ['\"`]? not found"),
        ),
    ),
    Cause(
        "glibc-too-new",
        "image",
        summary="a library asks for an executable stack, which glibc refuses from 2.41",
        fix="upgrade {the_package}, or clear the request with `patchelf --clear-execstack` on the file that is named",
        signs=(certain("cannot enable executable stack as shared object requires"),),
        quotes_error=True,
    ),
    Cause(
        "library-not-found",
        "image",
        summary="a GPU program or library needs a system library that the loader cannot find",
        fix="install the system package that has the library, or add its folder to LD_LIBRARY_PATH",
        signs=(
            likely(*messages.missing(r"libpython3[.\d]{1,4}\.so"), beside=("libtorchcodec",)).worded(
                "torchcodec links the shared library of Python, which the loader cannot find",
                "install libpython (libpython3.x on Ubuntu), or put the lib folder of this Python on LD_LIBRARY_PATH",
            ),
            likely(
                *_NO_FFMPEG, beside=("could not load libtorchcodec",), without=messages.OTHER_TORCHCODEC_FAULTS
            ).worded(
                "torchcodec finds the libraries of no FFmpeg release that it supports",
                "install FFmpeg with its shared libraries (`apt-get install ffmpeg`)",
            ),
            possible(
                r"(?:importerror|oserror|error while loading shared libraries): "
                r"lib(?!cu|nv|python)[\w+.-]{1,40}: cannot open shared",
                without=(_TRIES_EACH_FFMPEG,),
            ),
            possible(
                r"importerror: libpython3[.\d]{1,4}\.so[.\d]{0,8} : cannot open",
                "dll load failed while importing (?:onnxruntime_pybind11|cuda_utils|libtriton|_pywrap_tensorflow)",
            ).worded(
                "a package cannot load the shared library of Python or, on Windows, Microsoft's C++ runtime",
                "install libpython (libpython3.x on Ubuntu); on Windows, install the newest Visual C++ Redistributable",
            ),
            likely(r"winerror (?:126|1114)\] .{0,300} torch.lib.(?:fbgemm|c10|shm)\.dll").worded(
                "torch cannot load Microsoft's C++ runtime, which is missing or too old",
                "install the newest Visual C++ Redistributable, and import torch before Qt; torch 2.4.0 also needs "
                "libomp140, which 2.4.1 does not",
            ),
            possible("could not load libtorchcodec").worded(
                "torchcodec cannot load a library that it needs, such as FFmpeg's or libpython",
                "install FFmpeg's shared libraries and libpython; the end of the message names the library that "
                "is missing",
            ),
        ),
    ),
    Cause(
        "binary-damaged",
        "image",
        summary="a program or a library is cut short or corrupt",
        fix="build, download or copy the file again; with Git LFS, run `git lfs pull` first",
    ),
    Cause(
        "wrong-cpu-architecture",
        "image",
        summary="a program or a library was built for another CPU architecture",
        fix="use a build for this host's CPU architecture",
        signs=(possible("exec format error"),),
    ),
)
