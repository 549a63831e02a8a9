"""GPU packages.

A package does not fit the rest of its environment.
"""

from . import messages
from .model import Cause, certain, likely, possible, warned

_TORCH_ITSELF_IS_MIXED = r"lib(?:torch_(?:python|cpu|cuda\w{0,4})|c10_cuda|shm)\.so: undefined symbol"
_ONLY_IMAGE_DECODING = "failed to load image python extension"
_NO_CUDA_PROVIDER = (
    "specified provider 'cudaexecutionprovider' is not in available provider names",
    "cudaexecutionprovider'? (?:is)? (?:not available|unavailable|not found)",
    "cuda execution provider is (?:not enabled in this build|either not enabled or not available)",
)
_CPU_BUILD = "the build that is installed has no CUDA code"
_INSTALL_THE_CUDA_BUILD = (
    "install the package's build for CUDA {torch_cuda}, or compile it with that toolkit and FORCE_CUDA=1",
    "install the package's CUDA build (torchvision's comes from torch's own index), or compile it with FORCE_CUDA=1",
)
_JAX_PLUGIN = "install 'jax[cuda12]' or 'jax[cuda13]'; beside torch, take the one of torch's CUDA"
_NOT_SUPPORTED = messages.cuda_error(
    801,
    r"cuda (?:runtime|driver)? error:? operation not supported (?!on)",
    "mallocasync .{0,80} operation not supported",
    "cuda_?error_?not_?supported",
)
_NO_MEMORY_POOLS = (
    "{the_gpu} refuses a feature of CUDA, as virtual GPUs and old ones do with memory pools",
    "use the plain allocator: take cudaMallocAsync and expandable_segments out of PYTORCH_CUDA_ALLOC_CONF (in ComfyUI, "
    "pass --disable-cuda-malloc); in a virtual machine, pass the whole GPU through",
)
_DRIVER_IS_THERE = (r"gke[-./]", r"nvidia-smi \d{3}\.\d")
_NO_LIBCUDA = (*messages.missing(r"libcuda\.so\.1"), *messages.VLLM_FINDS_NO_GPU)

_EXTENSION = r"(?:flash_attn\w{0,10}|_c|\w{0,30}_ext|_fused|_qattn\w{0,6}|\w{1,30}_cuda)"
_NO_EXTENSION = (
    r"no module named '(?:\w{1,30}\.(?:_c|_ext)|[\w.]{1,60}_cuda)'",
    "cannot import name '(?:_c|_ext)' from '(?!torch')",
    *messages.raised("requires cuda extensions", r"cuda extension \w{1,60} (?:module)? is not (?:found|installed)"),
    r"name '(?:_c|selective_scan_\w{1,12})' is not defined",
    "'nonetype' object has no attribute 'causal_conv1d_",
    r"importerror: extension horovod\.\w{1,12} has not been built",
    "kernels (?:could not be loaded|is needed to be installed)",
    "(?:error|exception): .{0,60} cuda (?:kernels?|extensions?|ops) (?:is|are)? not (?:installed|built)",
    "no module named '(?:amp_c|multiscaledeformableattention)'",
)
_GPU_PACKAGES = "(?:jax|jaxlib|sgl_kernel|flash_attn|flashinfer|xformers|sageattention|numba|cupy|torchao|deepspeed)"
_MORE_GPU_PACKAGES = (
    "(?:bitsandbytes|cumm|spconv|mmcv|vllm|cudf|rmm|cuml|apex|transformer_engine|tensorrt|nunchaku|mamba_ssm|cutlass)"
)
_CAME_OR_WENT = (
    r"float[48]_e|u?int(?:1|16|32|64)'|xpu'|compiler?'|accelerator'|custom_op|register_fake|register_(?:pytree|const)"
    "|get_default_device|rmsnorm|gradscaler|scaled_dot_product|(?:list|set|get)_audio_backend|audiometadata"
    "|custom_(?:fwd|bwd)|_all_gather_base|is_compiling|info'|devicemesh|device_mesh|(?:add_)?safe_globals|fx'|amp'"
    "|mps'|autocast'|inference_mode|_six|_dynamo|library'|attention'|[ir]{1,2}fft'|symeig|frombuffer|set_default_device"
)
_TORCHS_KEYWORDS = "weights_only|use_reentrant|antialias|persistent_workers|label_smoothing|align_corners"
_FROM_A_PACKAGE = r"-packages[/\\](?!torch[/\\]) .{1,500}"
"""The end of a traceback in an installed package, which unlike the user's own code has no misspelt names."""

CAUSES = (
    Cause(
        "extension-built-for-other-torch",
        "combination",
        summary="a compiled extension was built for another release or build than {the_torch}",
        fix="install the package's build for the exact release and CUDA of {the_torch}, or rebuild it against that "
        "torch with --no-build-isolation --no-cache-dir",
        signs=(
            certain(messages.TORCH_SYMBOL, without=(_TORCH_ITSELF_IS_MIXED, _ONLY_IMAGE_DECODING)),
            certain(
                "detected that pytorch and torch[a-z_]{2,16} were compiled with different cuda",
                r"cannot find dgl c\+\+ (?:graphbolt|sparse) library",
                r"operator torchvision::\w{1,30} does not exist",
                r"couldn't load custom c\+\+ ops\. this can happen if your pytorch and torchvision",
                "version mismatch! deepspeed ops were compiled and installed with a different",
            ),
            warned(messages.TORCH_SYMBOL, without=(_TORCH_ITSELF_IS_MIXED,)),
            warned(
                r"xformers can't load c\+\+/cuda extensions\. xformers was built for",
                without=(messages.XFORMERS_BESIDE_CPU_TORCH,),
            ),
            likely(
                f"dll load failed while importing {_EXTENSION}: the specified procedure could not be found",
                r"winerror 127\] .{0,400} could not load this library: .{0,200} torch(?:audio|vision|codec)",
                r"torchaudio.{0,600} winerror 127\] the specified procedure could not be found",
            ),
            possible(
                "could not load libtorchcodec",
                f"dll load failed while importing {_EXTENSION}:",
                r"could not find module '.{0,200} torch(?:_[a-z]{1,12}|audio|text) .{1,40}\.pyd",
                r"load_library .{0,600} winerror 127\]",
                "symbol not found: __zn?k?(?:3c10|2at|5torch)",
                r"undefined symbol: _z\w{1,200}(?:n2at6tensor|n3c10)",
                r"could not load this library: .{0,200} \.so",
                "partially initialized module 'torchvision' .{0,200} has no attribute 'extension'",
                r"'_opnamespace' '(?:_c\w{0,12}|_moe_c|torchvision|torchaudio|xformers)' object has no attribute",
            ),
        ),
        explains=("package-lacks-cuda-build", "library-not-found"),
    ),
    Cause(
        "package-needs-other-torch",
        "combination",
        summary="{the_package} was written for another release of torch, or of its Triton, torchvision or torchaudio",
        fix="install releases of {the_package} and torch from about the same time, and the Triton that torch pins",
        signs=(
            likely(
                r"importerror: cannot import name '\w{1,60}' from '(?:torch|torchvision|torchaudio|triton)[.']",
                rf"attributeerror: module 'torch[\w.]{{0,30}}' has no attribute '(?:{_CAME_OR_WENT})",
                r"error: no module named '(?:torch\.(?!_c')|torchvision\.|torchaudio\.|triton\.)[\w.]{1,60}'(?!;)",
                *messages.missing_header(r"thc?/th\w{0,20}\.(?:h|cuh)"),
                r"error: (?:identifier)? ['\"](?:at_check|thc[a-z_]{1,30})['\"] (?:is undefined|was not declared)",
                r"attributeerror: module 'triton[\w.]{0,30}' has no attribute",
                r"deprecatedtypeproperties['\"] to ['\"]c10::scalartype",
                "cannot find a working triton installation",
                r"(?:import|runtime|value|assertion)error: .{0,120} requires? (?:py)?torch (?:version)? [>\d]",
                r"require users to upgrade torch to at least",
                r"infer_schema\(func\): (?:parameter \w{1,40}|return) has unsupported type",
                "got an unexpected keyword argument 'enable_gqa'",
                r"\"triu_tril_cuda_template\" not implemented for 'bfloat16'",
                "'(?:compiledkernel|kernelmetadata|jitfunction)' (?:object)? has no attribute",
                "cannot set attribute 'src' directly",
                r"fields\(attrsdescriptor\) .{0,400} must be called with a dataclass",
                r"importerror: torch\.utils\.ffi is deprecated",
                "error: legacy autograd function with non-static forward",
                "your pytorch installation may be too old",
            ),
            likely(r"weights only load failed\. .{0,200} in pytorch 2\.6, we changed the default").worded(
                "{the_package} loads a checkpoint in a way that torch refuses from 2.6",
                "upgrade {the_package}; or, if you trust the checkpoint, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1",
            ),
            likely(
                r"(?:dynamo|torch\.compile) is not supported on python 3", "not yet supported for torch.compile"
            ).worded("{the_torch} has no torch.compile for this Python", "use a newer torch, or an older Python"),
            possible(
                rf"{_FROM_A_PACKAGE} attributeerror: module 'torch[\w.]{{0,30}}' has no attribute",
                r"(?:requires|has requirement) torch[=<>][\w.+=<>,]{1,40}, but you(?:'ll)? have torch",
                *messages.raised(
                    r"(?:install|needs?|upgrade to) (?:py)?torch (?:version)? >= \d",
                    r"torch (?:version)? (?:>=)? [\d.]{3,8} (?:\+|or (?:higher|later|newer|above))? is required",
                ),
                r"disabling pytorch because pytorch >= [\d.]+ is required",
                rf"typeerror: [\w.]{{1,60}}\(\) got an unexpected keyword argument '(?:{_TORCHS_KEYWORDS})'",
                r"(?:reducelronplateau|lrscheduler|lr)\.__init__\(\) got an unexpected keyword argument 'verbose'",
                r"(?:scaled_dot_product_attention|module\.load_state_dict)\(\) got an unexpected keyword",
                r"attributeerror: torch\._(?:inductor|dynamo)\.config\.[\w.]{1,60} does not exist",
                *messages.missing_header(r"(?:aten|c10|torch/csrc)/[\w/]{1,60}\.(?:h|cuh)"),
                r"is not a member of '(?:at|c10|torch)[':]",
                r"(?:namespace|struct|class) ['\"]?(?:at|c10|torch) (?:::[\w:]{1,40})? ['\"] has no member",
                r"error: 'th(?:float|double|cuda)\w{1,40}' was not declared",
            ),
        ),
    ),
    Cause(
        "packages-out-of-step",
        "combination",
        summary="two installed packages are of releases that do not work together",
        fix="install the release that the message names, or else releases of both from about the same time",
        signs=(
            likely(
                r"is used but incompatible\. please install",
                r"numba needs numpy [\d.]+ or less",
                r"jaxlib (?:is)? version [\w.]{1,20},? (?:but this version of jax|is newer than and incompatible)",
                r"(?:import|runtime)error: .{0,60} requires? [\w-]{2,40} [>=<]{2} \d .{0,40} but (?:got|found)",
                r"importerror: .{0,80} requires the latest version of",
                r"was removed in jax v\d",
                rf"importerror: cannot import name '\w{{1,60}}' from '{_GPU_PACKAGES}[.']",
            ),
            possible(
                rf"attributeerror: module '{_GPU_PACKAGES}[\w.]{{0,30}}' has no attribute",
                r"attributeerror: 'tensorrt[\w.]{1,60}' object has no attribute",
                r"(?:fwd|bwd|forward|backward)\(\): incompatible function arguments",
                rf"(?:error:|!!!) cannot import name '(?!_c'|_ext')\w{{1,60}}' from "
                rf"'(?:{_GPU_PACKAGES}|{_MORE_GPU_PACKAGES})[.']",
                r"no module named 'mmcv\.(?:runner|parallel)'",
                *messages.raised(
                    f"found an incompatible version of (?:{_GPU_PACKAGES}|auto-?gptq|gptqmodel)",
                    r"is installed with version [\w.+]{1,20}, which is less than the minimum",
                ),
                r"unsupported model ir version: \d+, max supported",
                r"unexpected pjrt_\w{1,60} size: expected",
            ),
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
    ),
    Cause(
        "package-overwritten",
        "image",
        summary="two packages install the same files, and one has overwritten the other",
        fix="uninstall both packages, then install only the one that you need",
        signs=(
            warned("cupy may not function correctly because multiple cupy packages are installed").worded(
                "several CuPy packages are installed, and they overwrite each other's files",
                "uninstall all of them, then install only the one for your CUDA, such as cupy-cuda12x",
            ),
            likely(
                "module 'onnxruntime' has no attribute '(?:inferencesession|sessionoptions|get_|set_default_logger)",
                "cannot import name '(?:inferencesession|get_available_providers)' from 'onnxruntime' \\(unknown",
            ).worded(
                "ONNX Runtime's files are gone, as happens when one of its two packages is uninstalled",
                "uninstall onnxruntime and onnxruntime-gpu, then install onnxruntime-gpu with --force-reinstall",
            ),
            possible(*_NO_CUDA_PROVIDER).worded(
                "the CPU package onnxruntime has overwritten onnxruntime-gpu",
                "uninstall both, then install onnxruntime-gpu alone; removing only one of them breaks the other",
            ),
        ),
    ),
    Cause(
        "package-lacks-cuda-build",
        "combination",
        summary="a package has no build for the CUDA that {the_torch} uses",
        fix="install a release of the package that has a build for {torchs_cuda}",
        signs=(
            certain(
                "(?:configured|no compatible) cuda binary (?:not)? found at",
                "could not find the bitsandbytes cuda binary at",
                "required library version not found: libbitsandbytes_cuda",
                r"cuda version mismatch .{0,8} requested cuda version:",
            ).worded(
                "bitsandbytes has no binary for the CUDA that {the_torch} uses",
                "upgrade bitsandbytes; if it has a binary for an earlier minor of that CUDA, BNB_CUDA_VERSION picks it "
                "(130 for 13.0)",
            ),
            certain("this ctranslate2 package was not compiled with cuda support").worded(
                "this CTranslate2 has no CUDA code, like its wheels for aarch64 and macOS and its CPU build on conda",
                "on x86_64, install ctranslate2 from PyPI; elsewhere, build it and its Python binding from source with "
                "-DWITH_CUDA=ON",
            ),
            certain(
                r"could not run 'torch(?:vision|audio|_[a-z]{1,10})::\w{1,40}' with arguments from the 'cuda' backend",
                r"_impl: implementation for device cuda:\d not found",
                "error: (?:detectron2 is|pytorch3d is)? not compiled with (?:gpu|cuda) support",
                "error: (?!this ctranslate2|torch) .{0,80} not (?:compiled|built) with (?:cuda|gpu) support",
                r"not compiled with (?:gpu|cuda) support \(\w{1,60} at",
                "please (?:re)?compile with (?:gpu|cuda) to",
                "the library is compiled without cuda support",
                "device api (?:cuda|gpu) is not enabled",
                "not implemented for cpu only build",
                "compile with use_cuda=1 to enable gpu",
                "xgboost version not compiled with gpu support",
                "(?:gpu|cuda) tree learner was not enabled in this build",
                "cannot use gpu because you have installed cpu version paddlepaddle",
                "found empty `transformer-engine` meta package installed",
                "not available in cpu-only version of bitsandbytes",
                r"\(-216: no cuda support\)",
                "gpu execution requested, but not compiled with",
                "cannot use gpu in cpu-only caffe",
                "was compiled with cpu_only flag",
            ).worded(_CPU_BUILD, _INSTALL_THE_CUDA_BUILD),
            likely(
                "xformers wasn't buil[dt] with cuda support",
                "module 'faiss' has no attribute '(?:standardgpuresources|gpuindex|index_cpu_to_gpu)",
                r"libbitsandbytes_cpu\.so: undefined symbol: c",
                without=(messages.XFORMERS_BESIDE_CPU_TORCH, *messages.NO_DRIVER),
            ).worded(_CPU_BUILD, _INSTALL_THE_CUDA_BUILD),
            likely(
                "requested, but no platforms that are instances of gpu are present",
                "backend 'cuda' is not in the list of known backends",
                "runtimeerror: unknown backend:? '?(?:gpu|cuda)",
                without=(*messages.NO_DRIVER, *messages.NO_DEVICE, "unable to load cu", "installation found"),
            ).worded("JAX was asked for a GPU, and has no CUDA plugin that finds one", _JAX_PLUGIN),
            possible("undefined symbol: (?:[a-z]{2,16}_){1,2}cuda_[a-z]").worded(
                "one part of {the_package} calls CUDA code that another part was built without",
                "delete its build folder and build all of it again, with nvcc on PATH and its CUDA option on",
            ),
            possible(
                *messages.raised(
                    "(?:not (?:been)? (?:compiled|built) with|(?:compiled|built) without) (?:cuda|gpu|nccl)",
                    "(?:gpu|cuda) (?:support)? is not enabled",
                ),
                r"module 'cv2(?:\.cuda' has no attribute '|' has no attribute 'cuda)",
                r"unknown (?:en|de)coder '\w{1,8}_(?:nvenc|cuvid)'",
                without=("torch not compiled", "bitsandbytes was compiled without"),
            ).worded(_CPU_BUILD, "install a build of the package that has CUDA, or compile it with its CUDA option on"),
            possible(*_NO_EXTENSION).worded(
                "{the_package} was installed without its compiled extension, as happens where its build finds no nvcc",
                "install the wheel of {the_package} for your torch and CUDA, or build it again with CUDA_HOME set and "
                "--no-build-isolation; do not run from inside its source folder",
            ),
            possible(
                "cuda setup failed despite (?:gpu|cuda) being available",
                "'nonetype' object has no attribute 'c(?:de)?quantize_",
                'there is no registered platform called "cuda"',
                "requires the cudnn library which is not integrated in this build",
            ),
        ),
        explains=("package-fell-back-to-cpu",),
    ),
    Cause(
        "package-fell-back-to-cpu",
        "image",
        summary="a package could not use the GPU, and went on with the CPU",
        fix="install the package's GPU build without its CPU build, and read its earlier warnings for what it lacks",
        signs=(
            warned(*_NO_CUDA_PROVIDER).worded(
                "ONNX Runtime runs on the CPU, because the build that was imported has no CUDA provider",
                "uninstall onnxruntime and onnxruntime-gpu, then install onnxruntime-gpu alone",
            ),
            warned(
                "but a cuda-enabled jaxlib is not installed\\. falling back", "no gpu/tpu found, falling back"
            ).worded(
                "JAX runs on the CPU, because it has no CUDA plugin that it can use",
                _JAX_PLUGIN,
            ),
            warned(
                "not compiled with gpu offload support",
                "no usable gpu found, --gpu-layers option will be ignored",
            ).worded(
                "llama.cpp runs on the CPU, because it was built without CUDA or finds no GPU",
                "build it with -DGGML_CUDA=on; for llama-cpp-python, put that in CMAKE_ARGS and pass --no-cache-dir",
            ),
            warned("the installed version of bitsandbytes was compiled without gpu support").worded(
                "bitsandbytes has loaded its CPU library",
                "upgrade bitsandbytes, and check that torch sees the GPU; `python -m bitsandbytes` shows what it found",
            ),
            warned(
                r"setting accelerator to cpu\. if you have gpu",
                "failed to create cudaexecutionprovider",
                "cuda backend failed to initialize:",
                r"falling back to \['cpuexecutionprovider'\] and retrying",
                without=("failed to load library", "loadlibrary failed", "require cudnn", "cuda failure"),
            ).worded(
                "a package could not use the GPU, and went on with the CPU",
                "check that the process sees a GPU, and read the package's earlier warnings for what it lacks",
            ),
            possible(
                "device is changed from gpu to cpu",
                "was not built with cuda backend; switching to cpu",
                r"arch\.cuda: \d>\] is not supported, falling back to cpu",
            ),
        ),
        catch_all=True,
    ),
    Cause(
        "driver-not-on-library-path",
        "image",
        summary="the driver's libraries are in the container, but in a folder that the loader does not search",
        fix="add the driver's folder, which on GKE is /usr/local/nvidia/lib64, to LD_LIBRARY_PATH; for a cell that "
        "validator builds, set it to /usr/local/nvidia/lib64:/usr/local/cuda/lib64 under `env` in the matrix",
        signs=(
            certain(
                r"cannot find -l:libcuda\.so\.1",
                r"libcuda\.so cannot found! .{0,80} please make sure gpu is set ?up and then run",
            ).worded(
                "Triton links against the driver's libcuda.so.1, and does not search the folder that holds it",
                "run `ldconfig` on the driver's folder, which on GKE is /usr/local/nvidia/lib64, or name that folder "
                "in LIBRARY_PATH and TRITON_LIBCUDA_PATH",
            ),
            likely(*_NO_LIBCUDA, beside=_DRIVER_IS_THERE, without=("file too short",)),
            possible(*_NO_LIBCUDA),
        ),
        explains=("libcuda-dev-link-missing",),
    ),
    Cause(
        "gpu-lacks-feature",
        "combination",
        summary="the model needs a number format or an instruction that {the_gpu} does not have",
        fix="use float16 in place of bfloat16 (which needs sm_80), a checkpoint that is not FP8 (sm_89) or FP4 "
        "(sm_100), or a newer GPU",
        signs=(
            certain(
                "bfloat16 is only supported on gpus with compute capability of at least",
                "current cuda device does not support bfloat16",
                "your setup doesn't support bf16/gpu\\. you need .{0,40} ampere",
                r"is not supported for the current gpu\. minimum capability:",
                "type fp8\\w{1,6} not supported in this architecture",
                "fp8e4nv data type is not supported on cuda arch",
                r"_scaled_mm is only supported on cuda devices with compute capability",
                r"device compute capability [\d.]+ or higher required for fp8",
            ),
            possible(
                r"identifier \"__h(?:fma|add|mul|sub)2?\" is undefined",
                r"no instance of overloaded function \"atomicadd\" matches",
            ).worded(
                "the build includes a GPU architecture that is too old for the package's kernels",
                "name only your GPU in TORCH_CUDA_ARCH_LIST or CMAKE_CUDA_ARCHITECTURES; if it is the old one, use "
                "another backend",
            ),
            likely(r"feature '[^']{1,60}' requires \.target sm_", r"' not supported on \.target 'sm_"),
            likely(*_NOT_SUPPORTED, beside=("mallocasync", "expandable_segments:true")).worded(*_NO_MEMORY_POOLS),
            possible(*_NOT_SUPPORTED).worded(*_NO_MEMORY_POOLS),
            likely("out of resource: shared memory, required").worded(
                "a Triton kernel needs more shared memory than {the_gpu} has",
                "lower the kernel's block sizes or num_stages, or use another backend or release of the package",
            ),
            likely(
                r"bf16 is only supported on a100\+ gpus",
                r"your gpu has capability \(\d+, \d\) \(too old\)",
                without=("wasn't buil", r"attn_bias\.stride"),
            ),
            likely(
                r"is not supported for (?:', ')? the current gpu\. min capability:",
                r"named symbol not found\"\) when loading \w{0,30}bf16",
                "f8e4m3nv is only supported on compute capability",
            ),
            possible(
                *messages.FORMAT_NEEDS_OTHER_GPU,
                "llvm error: unsupported rounding mode for conversion",
            ),
            likely(
                r"requested \w{1,16} compute type, but the target device or backend do not support efficient"
            ).worded(
                "CTranslate2 has no fast kernels of this number format for the device that it runs on",
                "check that it runs on the GPU; on one older than sm_70, pass compute_type='int8' or 'float32'",
            ),
        ),
    ),
    Cause(
        "tensorrt-engine-mismatch",
        "combination",
        summary="a TensorRT engine was built by another release of TensorRT, or for another GPU",
        fix="build the engine again, with the TensorRT and on the kind of GPU that will run it",
        signs=(
            certain(
                "the engine plan file is not compatible with this version of tensorrt",
                "the engine plan file is generated on an incompatible device",
                "serialization .{0,160} version tag does not match",
                "tensorrt model exported with a different version than",
                "serialization assertion (?:std|safe)versionread == ",
            ),
            possible(
                "magic tag (?:does not match|assertion failed)",
                "failed to deserialize (?:the)? (?:cuda|tensorrt) engine",
                without=("plugincreator",),
            ),
        ),
    ),
)
