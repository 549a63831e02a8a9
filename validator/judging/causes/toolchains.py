"""A package compiles CUDA code, and the toolkit for that is missing or does not fit."""

from validator.judging.causes.model import Cause, certain, likely

_BUILDING = ("ninja: build stopped", r"setup\.py", "calledprocesserror", "error building extension", r"make[\[:]")

CAUSES = (
    Cause(
        "nvcc-missing",
        "image",
        summary="a package compiles its kernels when they are first used, and finds no nvcc to do that with",
        fix=(
            "use a devel image of CUDA {torch_cuda}, or install that toolkit and point CUDA_HOME at it",
            "use a devel image, or install the toolkit of torch's CUDA and point CUDA_HOME at it",
        ),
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
            certain(
                r"libdevice not found at",
                "no ptx compilation provider is available",
                "couldn't find a suitable version of ptxas",
                r"not found: [\w./]{0,60} ptxas not found",
                "failed to launch ptxas",
                without=("relying on driver to perform ptx compilation",),
            ).worded(
                "XLA compiles kernels at run time, and lacks the toolkit's ptxas or libdevice",
                "add the nvcc wheel of the framework's CUDA, such as 'nvidia-cuda-nvcc-cu12', or name a toolkit's "
                "folder in XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER",
            ),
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
        "nvcc-differs-from-torch",
        "combination",
        summary="the nvcc that compiles extensions is of another CUDA than {the_torch}",
        fix=(
            "point CUDA_HOME at a CUDA {torch_cuda} toolkit, or use a devel image of that version",
            "point CUDA_HOME at the toolkit that torch was built with, or use a devel image of that version",
        ),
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
