"""Patterns that more than one cause refers to."""

from __future__ import annotations

INIT_FAILED = "(?:failed|unable) to init(?:iali[sz]e)? (?:the)? cuda"
WITHIN_AN_ERROR = (
    r"(?:(?:error|exception|exception message|check failed) [:\]] (?!\d{1,9}\.\d)|exception during processing !!!) "
    "(?:(?!warn|info).){0,90} "
)


def raised(*wordings: str) -> tuple[str, ...]:
    """Returns patterns for words that count only in an error's message, since healthy runs print them in warnings."""
    goes_on = ".{0,40} (?:fall(?:ing|s)? back|(?:using|on) (?:the)? cpu)"
    return tuple(f"{WITHIN_AN_ERROR}{words} (?!{goes_on})" for words in wordings)


def cuda_error(number: int | str, *wordings: str) -> tuple[str, ...]:
    """Returns a CUDA status in its own `wordings`, and in the ways that tools print its bare number."""
    code = rf"[:=(\[\x23]* (?:{number}) (?!\d|\.\d)"
    return (
        *wordings,
        rf"cuda (?:(?:runtime|driver)? (?:api|library init)? (?:error|failure) (?:code|status)?"
        r"|_error_t|error in [\w:]{1,60}:|initialization failure with error|failed with error"
        r"|(?:get|set|malloc|runtimeget|driverget)[a-z]{0,16} (?:\(\))? (?:returned|failed) (?:with)? (?:error)?"
        rf"|check fail .{{0,200}} error=|success (?=\(\d+ vs)) {code}",
        rf"cuda (?:error|failure) (?:in file|at) .{{1,150}} (?:line \d+:|code=|error code) {code}",
        rf"(?:cudaerror(?:_t)?|curesult|cudastatus) [:=(] {code}",
        rf"already set an error\? error {code}",
        rf"{INIT_FAILED} (?:driver|runtime)? [:,.]? (?:error)? (?:code)? {code}",
        rf"cuinit (?:\(0?\))? :? (?:failed|returned|err) (?:with)? (?:error)? (?:code)? {code}",
    )


def at_start(number: int | str, words: str) -> tuple[str, ...]:
    """Returns the ways in which tools say that CUDA failed to start, with this status or in these words."""
    starts = (
        INIT_FAILED,
        "initialize cuda",
        "cuinit",
        "cudagetdevicecount",
        "(?:library init|cuda initialization) failure",
    )
    return (
        *(rf"{start} (?:.{{0,40}} (?:{words})|[^\d]{{0,24}} (?:{number}) (?!\d|\.\d))" for start in starts),
        rf"already set an error\? error (?:{number}) (?!\d)",
        rf"(?:{words}) \(error (?:{number})\)",
        rf"\(?(?:{number})\)? : (?:{words}) .{{0,300}} (?:thcgeneral|cuda[gs]etdevice)",
    )


def missing(library: str) -> tuple[str, ...]:
    """Returns the ways in which loaders say that a shared library is absent.

    `library` ends at its `.so`.
    """
    return (
        rf"{library} [.\d]{{0,16}} ['\"]? :? cannot open shared object",
        rf"{library} [.\d]{{0,16}} => not found",
        rf"{library} [.\d*\[\]-]{{0,16}} ['\"]? (?:is)? not found (?:in (?!any env)|or cannot be loaded)",
        rf"failure finding ['\"]? {library}",
        rf"failed to dlopen ['\"]? {library}",
        rf"could not (?:load|open|dlopen) (?:dynamic)? library ['\"]? {library} [.\d]{{0,16}} ['\"]",
        rf"couldn't open cuda library {library}",
        rf"error loading shared library {library}",
        rf"{library} [.\d]{{0,16}}, needed by .{{1,250}}, not found",
    )


def unloadable(library: str) -> str:
    """Returns a pattern for any tool's report that it did not get `library`, which leaves the reason open."""
    return (
        r"(?:can't|cannot|could not|couldn't|unable to|failed to) (?:load|open|find|locate|dlopen) (?:the)? "
        rf"(?:dynamic|shared|cuda|nvml)? (?:library|module)? [:'\"`(]{{0,2}} (?:/[\w./+-]{{0,200}}/)? {library}"
    )


def missing_dll(library: str) -> tuple[str, ...]:
    """Returns what `missing` does, but for Windows. `library` ends at its `.dll`."""
    return (
        rf"{library} ['\"]? (?:(?:is)? not found|was not found|\.? error code 126|which is missing)",
        rf"could not (?:locate|find|load dynamic library) (?:module)? ['\"]? {library}",
        rf"winerror 126\] .{{0,300}} {library}",
        rf"dynamic library \({library}",
    )


def missing_header(header: str) -> tuple[str, ...]:
    """Returns the ways in which compilers say that a header is absent."""
    return (
        rf"fatal error: '?{header} (?:: no such|' file not found)",
        rf"cannot open (?:source|include) file:? ['\"]{header}",
    )


INSUFFICIENT_DRIVER = cuda_error(
    35, "driver version is insufficient for cuda runtime", "cuda_?error_?insufficient_?driver"
)
NO_DEVICE = cuda_error(
    100, "no cuda-capable device is detected", "cuda_?error_?no_?device", "no cuda gpus are available"
)
SYSTEM_MISMATCH = cuda_error(803, "unsupported display driver", "cuda_?error_?system_?driver_?mismatch")
DSO_MISMATCH = r"kernel version [\d.]+ does not match dso version"
NO_KERNEL_IMAGE = cuda_error(
    209,
    "no kernel image is available",
    "cuda_?error_?no_?binary_?for_?gpu",
    "cudaerrornokernelimagefordevice",
    "no binary for gpu",
)
INVALID_IMAGE = cuda_error(
    200, "device kernel image is invalid", "cuda_error_invalid_image", "cudaerrorinvalidkernelimage"
)
INVALID_PTX = cuda_error(218, "a ptx jit compilation failed", "cuda_?error_?invalid_?ptx")
CALL_NOT_SUPPORTED = cuda_error(
    36, "api call is not supported in the installed cuda driver", "cuda_?error_?call_?requires_?newer_?driver"
)
NO_DRIVER = (
    "found no nvidia driver on your system",
    "check that you have an nvidia gpu and installed a driver",
    "the nvidia driver was not detected",
    "cuda driver library cannot be found",
    "nvml shared library not found",
    r"cuinit: unknown error \(303\)",
    r"libcuda\.so\.1: file too short",
    "unable to find libcuda.so dso loaded into this program",
    "nvmlerror_librarynotfound",
    "nvidia-smi couldn't find libnvidia-ml",
    "no nvidia gpu device is present",
    *missing_dll(r"nvcuda\.dll"),
    unloadable(r"(?:libcuda\.so\.1|libnvidia-ml\.so|nvcuda\.dll)"),
    *missing(r"libcuda\.so\.1"),
    *missing(r"libnvidia-ml\.so"),
)
CUDA_UNAVAILABLE = (
    r"on a cuda device but torch\.cuda\.is_available\(\) is false",
    "invalid cuda 'device=",
    "torch is not able to use gpu",
    "no supported gpu backend found",
    "only supported with gpus, no gpus found",
    r"torch\.cuda\.is_available\(\) should be true but is false",
    "cannot access accelerator device when none is available",
    "no compatible cuda device is available",
    "error: .{0,60} cuda (?:is)? (?:not |un)available",
    "error: .{0,60} no (?:nvidia|cuda) (?:gpu|device)s? (?:was|were)? (?:found|detected)",
    "no compatible gpus were discovered",
    r"_cpu_?\" not implemented for 'half'",
    "unsloth (?:currently only works on nvidia|cannot find any torch accelerator)",
)
FINDS_NO_GPU = (
    *raised(
        "no (?:visible|available|usable|supported|compatible)? (?:nvidia|cuda(?:-capable)?|gpu){1,2} s? "
        "(?:devices?|resources)? (?:is|are|was|were)? (?:found|detected|available)",
        "(?:no (?:visible|available|usable)|found no|(?:could not|cannot|unable to|failed to) (?:find|detect) any) "
        "(?:gpu|cuda device|nvidia gpu)",
        "(?:gpu|(?:gpu|cuda) device)s? (?:is|are|was)? not (?:found|available|detected|accessible)",
        "(?:gpu|cuda) is required",
        "requires (?:an?)? (?:gpu|cuda|nvidia gpu) [.!(]",
    ),
    r"half precision evaluation .{0,30} can only be used on cuda",
    "error internal: no supported devices found for platform cuda",
    r"assert torch\.cuda\.is_available\(\) [~^]{0,40} assertionerror",
    r"you requested gpus?: .{1,40} but your machine only has: \[\]",
    "cudaaccelerator`? can ?not run on your system",
    "flash attention 2 is not available on cpu",
    "or cuda-compatible platform found",
    r"torch\.cuda\.device_count\(\) is 0\.",
    r"gpu:\d'? but available devices are \[ [\w/:]{1,60}cpu:0 (?:,[\w/:]{1,60}xla_cpu:0)? \]",
    r"op '?cudnn\w{1,20}'? .{0,400} registered devices: \[cpu (?:, xla_cpu)? \]",
)
"""A program's own check for a GPU failed. Unlike `CUDA_UNAVAILABLE`, these do not tell that it asked torch."""
_GPU_GENERATION = (
    r"(?:(?:compute|cuda|device) cap|(?<!i)sm_?(?:[5-9]\d|1[0-2]\d)|ampere|hopper (?!-v)|blackwell"
    "|(?:(?<!cap)turing|volta) (?:gpu|arch|or|and))"
)
NEEDS_OTHER_GPU = (
    "(?:requires|require (?!d)|needs|only (?:support|available|work)|not supported (?:with|on|for)) "
    rf"(?!cuda [\d>]) .{{0,40}} {_GPU_GENERATION}"
)
_FORMAT = "(?:bf16|bfloat16|tf32|fp[48]|f8e[45]|float8)"
FORMAT_NEEDS_OTHER_GPU = raised(
    f"{_FORMAT} .{{0,60}} {NEEDS_OTHER_GPU}",
    f"(?:gpu|device|hardware) does(?: not|n't) support {_FORMAT}",
    f"{_FORMAT} is not supported (?:on|by) (?:this|your|the|current){{1,2}} (?:gpu|device)",
)
NOT_BUILT_FOR_GPU = r"this program was not compiled for sm \d"
"""Thrust follows this with `invalid device ordinal`, although the ordinal is right."""
NO_PLAN = (
    "no execution plans support the graph",
    "no valid execution plans built",
    "no valid engine configs",
    "cudnn_fe failure \\d+: (?:heuristic_query_failed|graph_not_supported|graph_execution_plan_creation_failed)",
    "cudnngraphnotsupportederror",
    "cudnn frontend error: .{0,200} (?:not supported|only supported|unsupported)",
    "cudnn did not return a suitable algorithm",
)
NO_ENGINE = (
    "unable to find an engine to execute this computation",
    "unable to find a valid cudnn algorithm",
    "failed to get convolution algorithm",
    "no algorithm worked!",
    "failed to determine best cudnn convolution algorithm",
    "could not find any supported configs for hlo: %cudnn",
)
HANDLE_FAILED = (
    "cublas_status_not_initialized",
    "cudnn_status_not_initialized",
    "(?:could not|failed to) create cu(?:dnn|blas) handle",
    r"cudnn (?:error|failure \d+|error\(\d+\)) [:,] cudnn_status_internal_error (?!_)",
    "cusolver_status_internal_error .{0,20} cusolverdncreate",
    "dnn library initialization failed",
)
NO_DNN = (
    "no dnn (?:in stream executor|support for stream)",
    "dnn library is not found",
    "fail to find the dnn implementation",
    "dnn library initialization failed",
)
NOT_CLOSE = ("tensor-likes are not close", "greatest absolute difference:", "not equal to tolerance rtol")
TRITON = ("triton", "inductor")
TRITON_PTXAS = ("make_cubin", "internal triton ptx codegen error", "ptxaserror", "compile_ptx_to_cubin")
PTX_TOO_NEW = r"unsupported \.version \d+\.\d+; current version is"
NVML_FAILED = ("can't initialize nvml", r"nvmlinit(?:_v2)?_?\(\) (?:failed|internal assert failed)")
REGISTRY_REQUEST = (
    r"/v2/ (?:\"?:|[\w./-]{1,150}/(?:manifests|blobs)/)",
    "failed to resolve (?:source metadata|reference)",
    "failed to (?:authorize|fetch (?:anonymous|oauth) token)",
    "error pulling image",
    "pinging container registry",
)
UNREACHABLE = (
    "(?:no such host|i/o timeout|timed out|timeout exceeded|handshake timeout|deadline exceeded|server misbehaving"
    "|connection (?:refused|reset)|network is unreachable|no route to host|failure in name resolution|dns error"
    "|name or service not known|getaddrinfo failed|nodename nor servname|x509:|invalid peer certificate"
    "|certificate verify failed|proxyerror|tunnel error|http response to https client|bad gateway"
    "|service unavailable|gateway time-?out|error sending request)"
)
VLLM_FINDS_NO_GPU = (
    "no platform detected, vllm is running on",
    "error: failed to infer device type",
    r"torch\.device\(self\.device_type\) .{0,80} device string must not be empty",
)
XFORMERS_BESIDE_CPU_TORCH = r"xformers was built for: .{0,80} \(you have [\w.]{1,30}\+cpu\)"
TORCH_SYMBOL = (
    "undefined symbol: (?:_z[a-z]{1,4}(?:3c10|2at|5torch|6caffe2)|_zn8pybind116detail11type_casterin2at"
    r"|_z\d\dthpvariable|thpvariable|aoti_torch_|torch_[a-z])"
)
OTHER_TORCHCODEC_FAULTS = (TORCH_SYMBOL, *missing(r"lib(?:python3|npp|nvrtc|cudart|torch|c10)[\w.]{0,12}\.so"))
GENERIC = (
    *cuda_error(
        "700|715|716|719",
        "an illegal (?:memory access|instruction) was encountered",
        "unspecified launch failure",
        "cuda_?error_?(?:illegal_?(?:address|instruction)|launch_?fail|invalid_handle)",
        "cuda (?:runtime)? error:? (?:misaligned address|invalid (?:argument|resource)|operation not supported)",
        r"(?:cuda driver error|triton error \[cuda\]): invalid argument",
        "cuda error: (?:initialization error|too many resources requested|the launch timed out)",
    ),
    "cu(?:blas|sparse|solver)_status_(?:execution_failed|internal_error)",
    "cudnn_status_(?:execution_failed|mapping_error)",
    r"cublas failed \(13\)",
    "the gpu program failed to execute",
    "nvvmerror: failed to (?:verify|compile)",
    "cublas_status_not_supported when calling",
    "cublaslt ran into an error",
    "cudnn_backend_api_failed",
    "cufft_(?:internal_error|exec_failed)",
    "cusolver internal error",
    "blas (?:sgemm|gemm|xgemm[a-z]{0,16}) launch failed",
    "unhandled cuda error",
    r"segmentation fault \(core dumped\)",
    "fatal python error: (?:segmentation fault|aborted|illegal instruction)",
)
"""Errors that a bug in the program brings about as readily as a wrong stack does."""
ASSERTION = (
    *cuda_error(710, "device-side assert triggered", "cuda_?error_?assert"),
    r"thread: \[[\d,]{5,14}\] assertion",
)
"""A kernel found its input wrong. Every later call to CUDA in that process fails, each in its own way."""
SIZE_IS_GARBAGE = (
    r"tried to allocate (?:\d{5,}[.\d]{0,3} gib|[\d.]{1,12} [tp]ib|more than 1eb)",
    r"rasterize_gaussians .{0,400} tried to allocate (?:[3-9]\d|\d{3,4})\.\d\d gib",
    "memoryerror: std::bad_alloc: cudaerrormemoryallocation",
)
"""An extension asks for as much memory as a kernel has counted. Where that kernel never ran, the count is garbage."""
BUILDING = (
    "did not complete successfully: exit code",
    "' returned a non-zero code:",
    "subprocess-exited-with-error",
    "running (?:bdist_wheel|build_ext|egg_info)",
    "the build backend returned an error",
    r"setup\.py\", line \d+, in",
    "cmake error",
)
FLASHINFER_FINDS_NO_TARGET = (
    r"flashinfer requires (?:gpus with)? sm\d",
    "no supported cuda architectures found for major versions",
)
