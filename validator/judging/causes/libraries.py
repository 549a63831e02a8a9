"""A library or a package in the environment is missing, or clashes with another."""

from validator.judging.causes import messages
from validator.judging.causes.model import Cause, certain, likely, possible, warned
from validator.util import versions

_CUDA_NAMES = (
    "(?:cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|nccl"
    "|nvrtc|nvjitlink|nvtoolsext|nvshmem_host|npp[a-z]{1,4}|nvjpeg|nvvm|cutensor|cudss)(?:lt)?"
)
_MISSING = (*messages.missing(rf"lib{_CUDA_NAMES}\.so"), *messages.missing_dll(rf"{_CUDA_NAMES}64_[\d_.]{{1,12}}\.dll"))
_UNDEFINED = "undefined (?:symbol|reference to) :? ['\"`]?"
_OPTIONAL_LOAD = ("dso_loader", "could not load dynamic library")

CAUSES = (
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
            warned(
                *_MISSING,
                messages.unloadable(rf"(?:lib)?{_CUDA_NAMES}(?:\.so|64_)"),
            ),
            likely(
                *messages.missing(r"libtorch_cuda_(?:cu|cpp|linalg)\.so"),
                r"loadlibrary failed with error 126 .{0,400} onnxruntime_providers_cuda\.dll",
                rf"library {_CUDA_NAMES} is not initialized",
                rf"oserror: {_CUDA_NAMES} library not found",
                "libnvvm cannot be found",
                "the main cuda runtime library was not detected",
                "cannot load cudnn shared library",
                "unable to load cudnn dso",
                "failed to create cudaexecutionprovider. require cudnn",
                "unable to load cu(?:dnn|blas|solver|fft|pti). is it installed",
            ),
            possible(*messages.NO_DNN),
        ),
        quotes_error=True,
    ),
    Cause(
        "wrong-library-loaded",
        "image",
        summary="a library in the process is not the one that was asked for",
        fix="remove the other copy, or take it out of LD_LIBRARY_PATH, LD_PRELOAD and ld.so.conf",
        signs=(likely(r"undefined symbol: \w{1,200}, version lib(?:cudart|cupti|cusparse|cusolver|cufft)\.so"),),
        worded_by_evidence=True,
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
            likely(*messages.CUDA_UNAVAILABLE, when=lambda facts: "+cpu" in (facts.torch or "")),
            likely(*messages.missing(r"lib(?:torch|c10)_cuda\.so")),
            possible(*messages.CUDA_UNAVAILABLE, when=lambda facts: not facts.torch_cuda),
        ),
        explains=("no-gpu",),
    ),
    Cause(
        "torch-not-installed",
        "image",
        summary="this Python has no torch",
        fix="install torch in it, or put the Python that has torch first on PATH",
        signs=(certain("no module named '?torch'", "importerror: no module named torch (?![a-z_.])"),),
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
                r"numpy\.core\.multiarray failed to import",
                r"expected np\.ndarray \(got numpy\.ndarray\)",
            ),
            likely(
                "runtimeerror: numpy is not available",
                r"could not infer dtype of numpy\.(?:u?int|float|bool)",
                without=("no module named 'numpy'",),
                when=lambda facts: versions.parts(facts.torch or "") < (2, 3),
            ),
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
        "library-not-found",
        "image",
        summary="a GPU program or library needs a system library that the loader cannot find",
        fix="install the system package that has the library, or add its folder to LD_LIBRARY_PATH",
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
    ),
)
