"""Patterns that more than one cause refers to."""


def cuda_error(number: int, *wordings: str) -> tuple[str, ...]:
    """A CUDA status in its own `wordings`, and in the ways that tools print its bare number."""
    code = rf"[:=(]* {number} (?!\d|\.\d)"
    return (
        *wordings,
        rf"cuda (?:(?:runtime|driver)? (?:api|library init)? (?:error|failure) (?:code|status)?"
        rf"|_error_t|getdevicecount (?:\(\))? (?:returned|failed)) {code}",
        rf"cuinit (?:\(0?\))? :? (?:failed|returned|err) (?:with)? (?:error)? (?:code)? {code}",
    )


def missing(library: str) -> tuple[str, ...]:
    """The ways in which loaders say that a shared library is absent. `library` ends at its `.so`."""
    return (
        rf"{library} [.\d]{{0,16}} ['\"]? :? cannot open shared object",
        rf"{library} [.\d]{{0,16}} => not found",
        rf"{library} [.\d*\[\]-]{{0,16}} (?:is)? not found (?:in the system path|or cannot be loaded)",
        rf"failed to dlopen ['\"]? {library}",
        rf"could not (?:load|open|dlopen) (?:dynamic)? library ['\"]? {library} [.\d]{{0,16}} ['\"]",
        rf"couldn't open cuda library {library}",
        rf"failure finding ['\"]? {library}",
    )


INSUFFICIENT_DRIVER = cuda_error(
    35, "driver version is insufficient for cuda runtime", "cuda_?error_?insufficient_?driver"
)
NO_DEVICE = cuda_error(
    100, "no cuda-capable device is detected", "cuda_?error_?no_?device", "no cuda gpus are available"
)
SYSTEM_MISMATCH = cuda_error(
    803, "unsupported display driver / cuda driver combination", "cuda_?error_?system_?driver_?mismatch"
)
NO_KERNEL_IMAGE = cuda_error(
    209,
    "no kernel image is available",
    "cuda_?error_?no_?binary_?for_?gpu",
    "cudaerrornokernelimagefordevice",
)
INVALID_IMAGE = cuda_error(
    200, "device kernel image is invalid", "cuda_error_invalid_image", "cudaerrorinvalidkernelimage"
)
INVALID_PTX = cuda_error(218, "a ptx jit compilation failed", "cuda_?error_?invalid_?ptx")
NO_DRIVER = (
    "found no nvidia driver on your system",
    "the nvidia driver was not detected",
    "cuda driver library cannot be found",
    "nvml shared library not found",
    r"cuinit: unknown error \(303\)",
    r"libcuda\.so\.1: file too short",
    "unable to find libcuda.so dso loaded into this program",
    "nvmlerror_librarynotfound",
    "nvidia-smi couldn't find libnvidia-ml",
    *missing(r"libcuda\.so\.1"),
    *missing(r"libnvidia-ml\.so"),
)
CUDA_UNAVAILABLE = (
    r"on a cuda device but torch\.cuda\.is_available\(\) is false",
    "invalid cuda 'device=",
    "torch is not able to use gpu",
    "no supported gpu backend found",
    "only supported with gpus, no gpus found",
)
NO_PLAN = (
    "no execution plans support the graph",
    "no valid execution plans built",
    "no valid engine configs",
)
NO_ENGINE = (
    "unable to find an engine to execute this computation",
    "unable to find a valid cudnn algorithm",
    "failed to get convolution algorithm",
)
HANDLE_FAILED = (
    "cublas_status_not_initialized",
    "cudnn_status_not_initialized",
    "could not create cudnn handle: cudnn_status_internal_error",
    "cudnn error: cudnn_status_internal_error (?!_)",
    "cusolver_status_internal_error .{0,20} cusolverdncreate",
    "dnn library initialization failed",
)
NOT_CLOSE = ("tensor-likes are not close", "greatest absolute difference:", "not equal to tolerance rtol")
TRITON = ("triton", "inductor")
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
