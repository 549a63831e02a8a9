"""cuDNN is the wrong one, incomplete, or gives a bad answer."""

from validator.judging.causes import conditions, messages
from validator.judging.causes.model import Cause, certain, likely, possible, warned

_PART = r"cudnn_(?:ops|cnn|adv|graph|heuristic|engines|ext)"
_CANNOT_RUN = (*messages.NO_PLAN, *messages.NO_ENGINE)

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
            possible(*messages.NO_DNN),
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
        fix=(
            "install the whole of cuDNN ({cudnn_package}) in the major that the message names, and put its lib "
            "directory on the loader path; the minor in the message does not matter",
            "install the whole of cuDNN in the major that the message names, and put its lib directory on the "
            "loader path; the minor in the message does not matter",
        ),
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
        fix=(
            "install {nvrtc_package} and put its lib directory, with libnvrtc-builtins, on the loader path",
            "install NVRTC and put the directory with libnvrtc and libnvrtc-builtins on the loader path",
        ),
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
            possible(*messages.NO_ENGINE, r"(?:error|failure \d+): cudnn_status_not_supported (?!_)"),
        ),
    ),
    Cause(
        "cudnn-arch-dropped",
        "combination",
        summary="{the_cudnn} does not support {the_gpu}: from 9.11, cuDNN needs compute capability 7.5",
        fix="use cuDNN 9.10 or earlier, with a CUDA 12 build of torch that was compiled against it",
        signs=(
            certain(r"is not compatible with devices with sm < 7\.5"),
            certain(
                *_CANNOT_RUN,
                "cudnn_status_(?:execution_failed|not_supported|arch_mismatch)",
                when=conditions.cudnn_dropped_gpu,
            ),
            likely("cudnn_status_(?:not_supported_)?arch_mismatch", when=lambda facts: conditions.sm(facts) < 75),
            possible("cudnn_status_execution_failed", *messages.NO_ENGINE, when=conditions.cudnn_may_have_dropped_gpu),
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
            possible(r"greatest absolute difference: (?:0\.00|[\d.]+e-0[3-7])", when=conditions.may_have_tf32),
            possible(*messages.NOT_CLOSE, beside=("tf32",), when=conditions.may_have_tf32),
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
)
