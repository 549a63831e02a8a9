"""The host and its GPU.

The machine is in no state to run anything.
"""

from . import messages
from .messages import cuda_error
from .model import Cause, certain, likely, possible

_NO_USABLE_GPU = ("no-gpu", "gpu-not-attached")
_RAN_OUT = "(?:error|failed|failure) .{0,60} (?:out of|not (?:have)? enough|insufficient) (?:free)?"
_BUSY = cuda_error(46, "busy or unavailable", "cuda_?error_?devices?_?unavailable")
_FULL_AT_START = ("cuinit .{0,40} out_?of_?memory", r"already set an error\? error 2: out of memory")
_REPORTED = r"(?:cuda (?:runtime|driver)? error|cuda failed with error|gpu api call\)|gpuassert|failed\. status) :?"
"""What libraries put before the words of a CUDA status."""
_UNKNOWN = cuda_error("999|30", "cuda_?error_?unknown", f"{_REPORTED} unknown error")

CAUSES = (
    Cause(
        "nvml-version-mismatch",
        "host",
        summary="the driver's libraries and the loaded kernel module are of different versions",
        fix="reboot or reload the nvidia modules, and hold the driver's packages back from unattended upgrades",
        signs=(
            certain(
                "driver/library version mismatch",
                "nvml_?error_?lib_?rm_?version_?mismatch",
                "rm has detected an nvml/rm version mismatch",
                "api mismatch: the client .{0,60} has the version",
            ),
            likely(messages.DSO_MISMATCH, "failed to initialize nvml: function not found"),
            likely(*messages.SYSTEM_MISMATCH, beside=(messages.DSO_MISMATCH,)),
            possible(*messages.SYSTEM_MISMATCH).claiming("libcuda-is-the-hosts"),
            possible(*messages.NVML_FAILED),
        ),
        explains=(*_NO_USABLE_GPU, "compat-libcuda-shadows-driver", "forward-compat-unsupported-gpu", "driver-wedged"),
    ),
    Cause(
        "fabric-manager-not-running",
        "host",
        summary="this NVSwitch host has no working fabric manager, so CUDA cannot start although nvidia-smi works",
        fix="install nvidia-fabricmanager at exactly the version of {the_driver}, "
        "then run `systemctl enable --now nvidia-fabricmanager`",
        signs=(
            certain(
                *cuda_error(802, "system not yet initialized", "cuda_?error_?system_?not_?ready"),
                "fabric manager nvidia gpu driver interface version .{0,20} don't match",
                "failed to start .{0,40} nvidia fabric manager",
            ),
            likely(
                r"nvidia-fabricmanager\.service:? (?:failed|control process exited)",
                "fabric manager is not running",
                r"fabric state : in progress status : n/a",
                without=("nv_warn_nothing_to_do",),
            ),
        ),
        explains=_NO_USABLE_GPU,
    ),
    Cause(
        "driver-wedged",
        "host",
        summary="CUDA fails to start with an unknown error, as it does after a suspend or without nvidia_uvm",
        fix="stop what uses the GPU and run `rmmod nvidia_uvm && modprobe nvidia_uvm`, or reboot",
        signs=(
            likely(
                "cuda unknown error - this may be due to an incorrectly set up environment",
                "setting the available devices to be zero",
                "runtimeerror: cuda unknown error",
                "initialization error: cuda error: unknown error",
                *messages.at_start("999|30", r"cuda_error_unknown|unknown error (?!\(\d)"),
                "error 999: unknown error",
                r"cudasuccess \((?:999|30) vs\. 0\) unknown error",
                "/dev/nvidia-uvm'?: no such file",
            ),
            possible(
                *_UNKNOWN,
                "cuda driver initialization failed",
                r"initialization error \(error 3\)",
                "cuinit .{0,20} cuda_error_not_initialized",
                r"(?:nvcuda|cudart|vram|library) init failure: (?:999|3) (?![\d.])",
            ),
        ),
        explains=_NO_USABLE_GPU,
    ),
    Cause(
        "gpu-hardware-fault",
        "host",
        summary="{the_gpu} reports a hardware fault or has dropped off the bus",
        fix="read the Xid lines in dmesg and `nvidia-smi -q -d ECC`, reboot, and replace the GPU if it recurs",
        signs=(
            certain(
                *cuda_error(214, "uncorrectable (?:ecc|nvlink) error (?:encountered|detected)"),
                "cuda_?error_?(?:ecc|nvlink)_?uncorrectable",
                "fallen off the bus",
                "gpu is lost",
                "nvml_?error_?gpu_?is_?lost",
                "gpu requires reset",
                "unable to determine the device handle for gpu",
                r"xid \(pci:[\da-f:.]+\): (?:48|64|74|79|95),",
            ),
            possible("rminitadapter failed", r"xid \(pci:[\da-f:.]+\): (?:62|119|120),").worded(
                "the driver cannot start {the_gpu}, or the GPU's firmware does not answer",
                "power the host off and on; then try the other kind of kernel module (open or proprietary), and check "
                "the GPU's power and Above 4G Decoding. If it recurs, replace the GPU",
            ),
        ),
        explains=(*_NO_USABLE_GPU, "driver-wedged", "gpu-access-revoked", "gpu-busy-exclusive"),
    ),
    Cause(
        "driver-not-loaded",
        "host",
        summary="the NVIDIA kernel driver is not loaded",
        fix="install the driver and run `modprobe nvidia`; after a kernel update rebuild the module, "
        "and sign it under Secure Boot (WSL uses the driver of Windows)",
        signs=(
            certain(
                "couldn't communicate with the nvidia driver",
                "nvml (?:error)? :? driver not loaded",
                "nvml_?error_?driver_?not_?loaded",
                "module nvidia not found in directory",
                "could not insert 'nvidia'",
            ),
            certain(r"supported through the nvidia [\d.x]{3,8} legacy drivers").worded(
                "the installed branch of the driver has dropped {the_gpu}",
                "install the legacy branch that the message names; 580 is the last for Maxwell, Pascal and Volta",
            ),
            certain("requires use of the nvidia open kernel modules").worded(
                "{the_gpu} works only with the driver's open kernel modules",
                "install the driver's open variant (nvidia-open) in place of the proprietary one",
            ),
            possible(
                *messages.NO_DRIVER,
                r"could not insert 'nvidia[_-]\w{1,12}'",
                r"unable to load the (?:kernel module)? '?nvidia(?:\.ko|-drm)",
                "nvidia probe routine (?:was not called|failed) for",
                "bad return status for module build .{0,200} dkms/nvidia",
            ),
        ),
        explains=(*_NO_USABLE_GPU, "driver-too-old"),
    ),
    Cause(
        "no-gpu",
        "host",
        summary="no NVIDIA GPU is visible",
        fix="check `nvidia-smi -L` and CUDA_VISIBLE_DEVICES; on a host without a GPU, --allow-no-gpu checks the rest",
        signs=(
            certain("wsl environment detected but no adapters were found"),
            likely(*messages.NO_DEVICE, "nvidia-smi .{0,20} no devices were found"),
            possible("no devices were found"),
            possible(*messages.CUDA_UNAVAILABLE, *messages.FINDS_NO_GPU).claiming("host-has-no-gpu"),
        ),
    ),
    Cause(
        "image-hides-gpu",
        "image",
        summary="the image sets CUDA_VISIBLE_DEVICES to a value that hides every GPU from its users",
        fix="remove CUDA_VISIBLE_DEVICES from the image's ENV lines and entrypoint, or set it only in the RUN step "
        "that needs it",
        worded_by_evidence=True,
    ),
    Cause(
        "wrong-gpu",
        "infrastructure",
        summary="the GPU that was asked for is not the one that the process got",
        fix="compare --gpus and CUDA_VISIBLE_DEVICES with `nvidia-smi -L`; a UUID is safer than an index",
        signs=(
            likely(
                *cuda_error(101, "invalid device ordinal"),
                "duplicate gpu detected : rank",
                "assertionerror: invalid device id",
                "device >= 0 && device < num_gpus",
                r"on cuda device [1-9] but torch\.cuda\.device_count\(\) is [1-9]",
                "nvidia-container-cli[.a-z]{0,5}: device error: .{0,60} unknown device",
                without=(messages.NOT_BUILT_FOR_GPU,),
            ),
            possible(
                r"but your machine only has: \[\d",
                *messages.raised("(?:exceeds|larger than) the (?:total)? number of available gpus"),
            ),
        ),
        worded_by_evidence=True,
    ),
    Cause(
        "peer-copy-broken",
        "host",
        summary="a copy from one GPU to another changes the data, without an error",
        fix="set the IOMMU to pass-through (iommu=pt) and switch PCIe ACS off; until then, set NCCL_P2P_DISABLE=1 "
        "and copy tensors through the CPU",
        spares_other_checks=True,
    ),
    Cause(
        "peer-access-unsupported",
        "host",
        summary="a library tries to reach one GPU's memory from another, which these GPUs or this machine do not allow",
        fix="set NCCL_P2P_DISABLE=1 in every worker; if the error stays, set NCCL_CUMEM_HOST_ENABLE=0 too",
        signs=(
            likely(*cuda_error(217, "peer access is not supported between", "cudaerrorpeeraccessunsupported")),
            likely("series doesn't support faster communication broadband via p2p"),
        ),
        spares_other_checks=True,
    ),
    Cause(
        "gpu-busy-exclusive",
        "host",
        summary="{the_gpu} is busy or unavailable, usually because another process holds it in exclusive mode",
        fix="wait for that process and use --jobs 1, or allow sharing with `nvidia-smi -c DEFAULT`",
        signs=(
            certain("exclusive-thread device already in use", "cuda_?error_?device_?already_?in_?use"),
            certain(*_BUSY, beside=("cuda",)),
        ),
        from_contention=True,
    ),
    Cause(
        "gpu-watchdog",
        "host",
        summary="a kernel ran for longer than the system allows on a GPU that can drive a display",
        fix="run less at once, or use a GPU without a display; on Windows, raise TdrDelay in the registry. If small "
        "inputs time out too, the kernel hangs",
        signs=(possible(*cuda_error(702, "the launch timed out and was terminated", "cuda_?error_?launch_?timeout")),),
    ),
    Cause(
        "gpu-out-of-memory",
        "host",
        summary="{the_gpu} has too little free memory",
        fix="stop what else holds its memory (nvidia-smi lists it), pick another GPU, or run less at once",
        signs=(
            certain(
                *cuda_error(2, "cuda_?error_?out_?of_?memory", "cudaerrormemoryallocation"),
                "cuda (?:runtime)? (?:error|failure|failed with error)? [:']* out of memory",
                r"cuda\]: out of memory",
                "cudamalloc failed: out of memory",
                r"torch\.(?:cuda\.)?outofmemoryerror (?::|-? exception message)",
                r"tried to allocate [\d.]+ [kmg]ib [.(] gpu",
                r"gpu \d* has a total capaci?ty of",
                r"cupy\.cuda\.memory\.outofmemoryerror",
                "cu(?:blas|dnn|sparse|solver)_status_alloc_failed",
                "cudnn_status_internal_error_device_allocation_failed",
                "oom when allocating tensor .{0,200} gpu",
                "resource_?exhausted:? out of memory",
                r"free memory on device .{0,50} on startup is less than desired",
                "no available memory for the cache blocks",
                "out of memory (?:while trying to allocate|allocating) \\d",
                "out of memory error on gpu",
                "allocate too much memory for the gpu memory pool",
                "cumemalloc failed: out of memory",
                r"cuda runtime \(out of memory\)",
                "error code 2: outofmemory",
                "enforce allocating <= available failed",
                "cudamalloc (?:async)? .{0,30} failed:? out of memory",
                r"failed to allocate \d+ bytes on device '?cuda",
                "unable to allocate cuda\\d+ buffer",
                r"allocator \(gpu_\d+_bfc\) ran out of memory trying to allocate .{0,300} current allocation summary",
                "allocation on device (?:\\d+ would exceed allowed memory|this error means you ran out of memory)",
                without=(*messages.SIZE_IS_GARBAGE, *_FULL_AT_START),
            ),
            likely(*_FULL_AT_START).worded(
                "CUDA reports a lack of memory as it starts, before the program has asked for any",
                "make one GPU visible with CUDA_VISIBLE_DEVICES, which helps under WSL with several; otherwise lift "
                "`ulimit -v`, or reload the driver's nvidia_uvm module",
            ),
            likely(
                "bfcarena.{0,200} failed to allocate memory for requested buffer",
                f"{_RAN_OUT} (?:gpu|device) memory",
                r"resourceexhaustederror .{0,200} (?:oom when allocating|failed to allocate memory)",
                r"cu(?:da)?(?:malloc|memalloc|ctxcreate|deviceprimaryctxretain|memgetinfo) .{0,80} out of memory",
                without=messages.SIZE_IS_GARBAGE,
            ),
            possible(*messages.HANDLE_FAILED, *messages.NO_ENGINE),
            possible(
                f"{_REPORTED} (?:out of memory|the resource allocation failed)",
                *messages.raised(
                    "(?:not enough|insufficient|out of) (?:vram|gpu ram)",
                    "not enough memory .{0,60} (?:kv cache|mem-fraction-static|prefill tokens)",
                    "failed to allocate .{0,40} on (?:gpu|cuda|device ordinal)",
                ),
                "(?:larger than|exceeds) the (?:available|maximum number of tokens that can be stored in) kv cache",
                "make sure you have enough gpu ram to fit",
                "std::bad_alloc: (?:out_of_memory|rmm failure)",
                r"failed to cuda (?:malloc|calloc) (?:async)? \d",
                r"error out of memory at line \d+ in file",
                "dst tensor is not initialized",
                without=messages.SIZE_IS_GARBAGE,
            ).claiming("allocation-failed"),
        ),
        explains=("cudnn-no-execution-plan",),
        from_contention=True,
    ),
    Cause(
        "host-out-of-memory",
        "host",
        summary="the host or the container ran out of main memory",
        fix="lower --jobs, or give the engine or the pod more memory",
        signs=(
            certain(
                "oomkilled (?![\"']?[:=] false)",
                "out of memory: kill(?:ed)? process",
                "oom[-_]kill event",
                "defaultcpuallocator: (?:can't allocate|not enough) memory",
                "cudnn_status_internal_error_host_allocation_failed",
                "the paging file is too small for this operation",
            ),
            likely("killed signal terminated program cc1plus", r"(?:cicc|ptxas)' died due to signal 9").worded(
                "the compiler was killed for lack of main memory", "run fewer compilers at once, as with MAX_JOBS=2"
            ),
            likely(r"\[errno 12\] cannot allocate memory", "std::bad_alloc (?!: (?:cuda|out_of_memory|rmm))"),
            possible(
                "is killed by signal: killed",
                r"exit(?:ed with)? code:? 137 (?!\d)",
                "non-zero code: 137",
                r"failed: \[code=137\]",
                r"signal 9 \(sigkill\) received by pid",
                r"model requires more system memory \(",
                "killed due to the node running low on memory",
                "unable to mmap .{0,300} cannot allocate memory",
            ),
        ),
        from_contention=True,
    ),
    Cause(
        "disk-full",
        "infrastructure",
        summary="there is no room left for layers, wheels or temporary files",
        fix="free space (`validator clean`, `docker system df`), or move Docker's data root or VALIDATOR_HOME",
        signs=(
            certain(
                "no space left on device",
                "disk quota exceeded",
                r"\[errno 28\]",
                r"\(os error 28\)",
                f"{_RAN_OUT} disk space",
                "you don't have enough free space in",
                "not enough space on the disk",
                "low on resource: ephemeral-storage",
                without=("inotify",),
            ),
        ),
        explains=("download-corrupt",),
    ),
)
