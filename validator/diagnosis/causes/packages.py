"""A GPU package beside torch does not fit the rest of its environment."""

from validator.diagnosis.causes.model import Cause

CAUSES = (
    Cause(
        "extension-built-for-other-torch",
        "combination",
        summary="a compiled extension was built for another release or build than {the_torch}",
        fix="install the release of the package that was built for {the_torch}, or rebuild it against this torch "
        "with --no-build-isolation",
    ),
    Cause(
        "package-overwritten",
        "image",
        summary="two packages install the same files, and one has overwritten the other",
        fix="uninstall both packages, then install only the one that you need",
    ),
    Cause(
        "package-lacks-cuda-build",
        "combination",
        summary="a package has no build for the CUDA that {the_torch} uses",
        fix=(
            "install a release of the package that has a build for CUDA {torch_cuda}",
            "install a release of the package that has a build for torch's CUDA",
        ),
    ),
    Cause(
        "package-fell-back-to-cpu",
        "image",
        summary="a package could not use the GPU, and went on with the CPU",
        fix="install the package's GPU build without its CPU build, and read its earlier warnings for what it lacks",
    ),
    Cause(
        "nvcc-missing",
        "image",
        summary="a package compiles its kernels when they are first used, and finds no nvcc to do that with",
        fix=(
            "use a devel image of CUDA {torch_cuda}, or install that toolkit and point CUDA_HOME at it",
            "use a devel image, or install the toolkit of torch's CUDA and point CUDA_HOME at it",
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
    ),
    Cause(
        "driver-not-on-library-path",
        "image",
        summary="the driver's libraries are in the container, but in a folder that the loader does not search",
        fix="add the driver's folder, which on GKE is /usr/local/nvidia/lib64, to LD_LIBRARY_PATH",
    ),
)
