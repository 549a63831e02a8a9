"""What GPU packages print for causes that other topics define, with the advice that fits each package."""

from validator.judging.causes import conditions, messages
from validator.judging.causes.model import Sign, likely, possible, warned
from validator.util.cause_ids import CauseId

_NEWER_DRIVER_FUNCTIONS = (
    "(?:greenctx|ctxfromgreenctx|streamgetgreenctx|devicegetdevresource|devsmresource|devresource|tensormap|library"
    "|kernelget|kernelset|launchkernelex|multicast|memcpybatch|checkpoint|getprocaddress_v2|ctxgetid|streamgetid)"
)
_JAX_CHECKS = "cu(?:da|blas|solver|sparse|fft|pti)"
_NO_FFMPEG = messages.missing(r"lib(?:av[a-z]{4,6}|swscale|swresample)\.so")
_VIDEO_DRIVER = r"lib(?:nvidia-encode|nvcuvid)\.so"

SIGNS: dict[CauseId, tuple[Sign, ...]] = {
    "arch-not-in-wheel": (
        likely(
            r"unsupported sm: 0x\w",
            r"target gpu sm \d+ is not supported by this tensorrt",
        ).worded(
            "this release of TensorRT does not support {the_gpu}",
            "use a TensorRT that lists this GPU: 8.6 for Pascal, 10.4 or older for Volta, 10.8 or later for Blackwell",
        ),
        likely(
            "flashattention only supports (?:ampere|turing) gpus or newer",
            "flashinfer requires (?:gpus with)? sm\\d",
        ).worded(
            "{the_gpu} is too old for these attention kernels",
            "use another attention backend, such as torch's own (attn_implementation='sdpa'); FlashAttention 2 needs "
            "sm_80, and rebuilding it does not help",
        ),
        likely("no supported gpu\\(s\\) detected to run this container").worded(
            "this NGC image does not support {the_gpu}",
            "use an NGC release that lists this GPU: an older one for an old GPU, a newer one for a new GPU",
        ),
        likely("cublas failed with status cublas_status_(?:not_supported|arch_mismatch)").worded(
            "CTranslate2 asks cuBLAS for kernels that it lacks for {the_gpu}, as happens with int8 on Blackwell",
            "pass compute_type='float16', or use the newest ctranslate2 with the cuBLAS of CUDA 12.8 or a later 12.x",
        ),
        likely(
            r"kernel \w{1,80} has no device code compatible with cuda arch",
            "no supported cuda architectures found for major versions",
        ),
    ),
    "nvrtc-arch-unsupported": (likely(r"sm 1\d[.\dx+]{1,4} requires cuda >= [\d.]+"),),
    "driver-too-old": (
        likely(f"undefined symbol: cu{_NEWER_DRIVER_FUNCTIONS}", without=messages.NO_DRIVER).worded(
            "a package calls a driver function that {the_driver} does not have yet",
            "{update_driver}, or install an older release of the package, or its build for an older CUDA",
        ),
        possible("dnn library initialization failed", when=lambda facts: not conditions.driver_covers_runtime(facts)),
    ),
    "wrong-library-loaded": (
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
    "cuda-library-not-found": (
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
        likely(r"importerror: libnvinfer\w{0,20}\.so[.\d]{0,12} : cannot open shared object").worded(
            "TensorRT's libraries are missing, or are there only in another major version",
            "install the TensorRT whose major version the message names, and put its lib folder on LD_LIBRARY_PATH",
        ),
        warned("cannot dlopen some gpu libraries").worded(
            "TensorFlow cannot load all of its CUDA libraries, and runs on the CPU",
            "install 'tensorflow[and-cuda]', which brings those of CUDA 12. Beside a torch for CUDA 13, give it an "
            "environment of its own, because its cuDNN would overwrite torch's",
        ),
    ),
    "library-not-found": (
        likely(*messages.missing(r"libpython3[.\d]{1,4}\.so"), beside=("libtorchcodec",)).worded(
            "torchcodec links the shared library of Python, which the loader cannot find",
            "install libpython (libpython3.x on Ubuntu), or put the lib folder of this Python on LD_LIBRARY_PATH",
        ),
        likely(*_NO_FFMPEG, beside=("could not load libtorchcodec",), without=messages.OTHER_TORCHCODEC_FAULTS).worded(
            "torchcodec finds the libraries of no FFmpeg release that it supports",
            "install FFmpeg with its shared libraries (`apt-get install ffmpeg`)",
        ),
        possible("could not load libtorchcodec").worded(
            "torchcodec cannot load a library that it needs, such as FFmpeg's or libpython",
            "install FFmpeg's shared libraries and libpython; the end of the message names the library that is missing",
        ),
    ),
    "gpu-not-attached": (
        likely(messages.unloadable(_VIDEO_DRIVER), *messages.missing(_VIDEO_DRIVER)).worded(
            "the driver's video libraries are not in the container",
            "start the container with a GPU and NVIDIA_DRIVER_CAPABILITIES=compute,utility,video",
        ),
        likely(*messages.NO_DEVICE, beside=("_nvenc", "_cuvid", "avhwdevicecontext")).worded(
            "FFmpeg finds no GPU to encode or decode with",
            "start the container with a GPU and NVIDIA_DRIVER_CAPABILITIES=compute,utility,video",
        ),
        likely(*messages.VLLM_FINDS_NO_GPU).worded(
            "vLLM finds no GPU, because it cannot load the driver's NVML library",
            "start the container with --gpus all; if it has a GPU, as in a GKE pod, add the driver's folder "
            "(/usr/local/nvidia/lib64) to LD_LIBRARY_PATH",
        ),
    ),
    "torch-cpu-only": (likely(messages.XFORMERS_BESIDE_CPU_TORCH),),
    "dependency-conflict": (
        likely(r"but it is not compatible with the installed jaxlib version").worded(
            "JAX ignores its CUDA plugin, which is of another version than jaxlib",
            "install jax, jaxlib and the plugin in one and the same version",
        ),
        likely(r"flashinfer-[a-z-]{1,20} version \([\w.+]{1,30}\) does not match flashinfer").worded(
            "FlashInfer and its package of prebuilt kernels are of different versions",
            "install flashinfer-python, flashinfer-cubin and flashinfer-jit-cache in one and the same version",
        ),
        likely("transformer engine package version mismatch").worded(
            "the parts of Transformer Engine are of different versions",
            "uninstall every transformer-engine package, then install 'transformer-engine[pytorch]' in one version",
        ),
    ),
}
