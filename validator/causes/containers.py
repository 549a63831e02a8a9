"""Containers and clusters.

The engine, Kubernetes or Slurm does not get a process to the GPU.
"""

from . import messages
from .model import Cause, certain, likely, possible

_NVML_UNKNOWN = ("failed to initialize nvml: unknown error", "nvmlerror_unknown: unknown error")
_SOCKET_ERROR = r"connectionerror: \('connection aborted\.', (?:filenotfounderror|permissionerror|error\(2,)"
_DRIVER_FILE = r"(?:nvidia|libcuda|libnv)[\w./-]{0,80} .{0,400} no such file"
_VIDEO_DRIVER = r"lib(?:nvidia-encode|nvcuvid)\.so"
_NO_NVML = "failed to initi?alize nvml: (?:error_library_not_found|could not load nvml library)"
_PLUGIN_OUTSIDE_RUNTIME = "if this is a gpu node, did you (?:set the docker default runtime|configure the nvidia)"
_NOT_THE_DEFAULT_RUNTIME = (
    "the device plugin was not started by NVIDIA's runtime, so it finds no driver",
    "on the node, run `nvidia-ctk runtime configure --runtime=containerd --set-as-default` and restart containerd; "
    "or give the plugin the runtime class nvidia",
)

CAUSES = (
    Cause(
        "container-toolkit-missing",
        "host",
        summary="the engine has no way to hand a GPU to a container",
        fix="install nvidia-container-toolkit, run `nvidia-ctk runtime configure --runtime=docker`, restart Docker",
        signs=(
            certain(
                "could not select device driver",
                r"with capabilities: \[\[.{0,40}gpu",
                'unknown (?:or invalid)? runtime (?:name:|specified) "?nvidia',
                r"nvidia-container-(?:runtime|toolkit|cli)(?:-hook)?\"?: (?:executable file not found|no such file)",
                "failed to discover gpu vendor from cdi: no known gpu vendor found",
            ),
            certain(
                'no runtime for "nvidia" is configured',
                'runtimehandler "nvidia" not supported',
                "failed to find runtime handler nvidia",
            ).worded(
                "the node's container runtime has no handler named nvidia",
                "on the node, install nvidia-container-toolkit, run `nvidia-ctk runtime configure "
                "--runtime=containerd` (or crio) and restart it; or set the GPU Operator's toolkit.enabled",
            ),
            likely("invoking the nvidia container runtime hook directly"),
            certain(_PLUGIN_OUTSIDE_RUNTIME, beside=(_NO_NVML,)).worded(*_NOT_THE_DEFAULT_RUNTIME),
            possible(_PLUGIN_OUTSIDE_RUNTIME, "failed to start nvml with error").worded(*_NOT_THE_DEFAULT_RUNTIME),
        ),
    ),
    Cause(
        "cdi-device-unresolvable",
        "host",
        summary="the engine cannot resolve the GPU's CDI name: the spec is missing, stale or out of its sight",
        fix="run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, then check the name in `nvidia-ctk cdi list`",
        signs=(
            certain("unresolvable cdi devices", "cdi device injection failed", "failed to inject cdi devices"),
            certain('could not select device driver "cdi"', "error: setting up cdi devices"),
            likely(
                r"stat nvidia\.com/gpu=\w{1,40}: no such file",
                rf"(?:crun: (?:cannot stat|error stat'ing)|fulfil mount request: open) .{{0,200}} {_DRIVER_FILE}",
                "failed to stat cdi host device",
            ),
        ),
        explains=("container-toolkit-missing",),
    ),
    Cause(
        "gpu-not-attached",
        "infrastructure",
        summary="the process sees no NVIDIA driver, as in a container that was started without a GPU",
        fix="start the container with --gpus all or a CDI device (in a pod, request nvidia.com/gpu); "
        "outside a container, install the driver",
        signs=(
            certain("the nvidia driver was not detected"),
            likely(*messages.NO_DRIVER, '"nvidia-smi": executable file not found'),
            likely("0 active drivers \\(\\[\\]\\)"),
            possible(*messages.NO_DEVICE, *messages.CUDA_UNAVAILABLE, "nvidia-smi:? (?:command)? not found"),
            possible(*messages.FINDS_NO_GPU, "filenotfounderror: .{0,40} 'nvidia-smi'", without=messages.NO_DEVICE),
            possible(*messages.INSUFFICIENT_DRIVER).claiming("driver-covers-runtime"),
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
        explains=("no-gpu", "driver-too-old", "libcuda-dev-link-missing"),
    ),
    Cause(
        "no-driver-at-build-time",
        "image",
        summary="a build looks for a GPU, and has none, as is so in every `docker build`",
        fix="name the GPUs to build for in TORCH_CUDA_ARCH_LIST or CMAKE_CUDA_ARCHITECTURES, set FORCE_CUDA=1, and "
        "leave what must run on a GPU until the container starts",
        signs=(
            certain(r"libcuda\.so\.1, needed by .{1,250}, not found").worded(
                "the linker looks for the driver's libcuda.so.1, which a build does not have",
                "link the toolkit's stub under that name (`ln -s libcuda.so /usr/local/cuda/lib64/stubs/libcuda.so.1`) "
                "and put that folder on LD_LIBRARY_PATH for this step alone, or pass -Wl,--allow-shlib-undefined",
            ),
            certain(
                r"arch_list\[-1\] \+= '\+ptx' .{0,100} indexerror",
                'is set to "native", but no (?:nvidia)? gpu was detected',
                "please specify the target gpu architectures",
                r"no gpus found\. please specify torch_cuda_arch_list",
                r"unknown compute capability\. specify the target compute capabilities",
            ),
            likely(*messages.NO_DRIVER, *messages.NO_DEVICE, beside=messages.BUILDING),
        ),
        explains=("gpu-not-attached", "no-gpu", "driver-not-on-library-path"),
    ),
    Cause(
        "daemon-cannot-see-driver",
        "host",
        summary="the container engine cannot load the driver's libraries",
        fix="if nvidia-smi works on the host, use the native Docker engine in place of Docker Desktop or the snap; "
        "if not, install the driver",
        signs=(
            certain(
                r"load library failed: .{0,60} lib(?:nvidia-ml|cuda)\.so",
                "initialization error: nvml error: driver not loaded",
                "mount error: stat failed: .{0,200} no such file",
            ),
            certain(_NO_NVML, without=(_PLUGIN_OUTSIDE_RUNTIME,)),
            likely(
                "initialization error: (?:driver (?:rpc)? error|wsl environment detected|cuda error: no cuda-capable)"
            ),
        ),
        explains=("gpu-not-attached", "cdi-device-unresolvable"),
    ),
    Cause(
        "gpu-access-revoked",
        "host",
        summary="the container has no access to the GPU's device nodes, as happens after a systemd reload",
        fix="restart the container; to prevent it, attach the GPU through CDI or use the cgroupfs driver, "
        "and leave no-cgroups off",
        signs=(
            likely(*_NVML_UNKNOWN, "failed to initialize nvml: insufficient permissions"),
            possible(*messages.NO_DEVICE, *messages.NVML_FAILED, "gpu access blocked by the operating system"),
        ),
        explains=("no-gpu", "gpu-not-attached"),
    ),
    Cause(
        "driver-libs-baked-into-image",
        "image",
        summary="the image holds driver files that collide with the ones the runtime mounts",
        fix="delete libcuda.so* and libnvidia-* from /usr/lib in the image, and never install a driver in one",
        signs=(
            certain(
                "mount error: file creation failed: .{0,400} file exists",
                r"/lib(?:cuda|nvidia-|nvcuvid|dxcore)[\w-]{0,24}\.so[.\d]{0,16} : file exists",
            ),
        ),
    ),
    Cause(
        "gpu-hook-failed",
        "host",
        summary="the NVIDIA Container Toolkit's hook failed while it set the container up",
        fix="update the NVIDIA Container Toolkit; with CDI, then write the spec anew with `nvidia-ctk cdi generate`",
        signs=(
            likely(
                r"error (?:executing|running) hook .{0,60} nvidia-(?:ctk|cdi-hook)",
                "error running createcontainer hook .{0,200} (?:no help topic for|flag provided but not defined)",
                "nvidia-container-cli[.a-z]{0,5}: ldcache error",
            ),
            likely(r"mount error: file creation failed: .{0,300} nvidia-[a-z]{1,16}/socket: no such device").worded(
                "the toolkit cannot mount a socket of the driver's, because a volume already covers its place",
                "do not mount the host's /run or /var/run over the container's; mount only the folders that you need",
            ),
            likely(
                "mount error: failed to add device rules", r"mount error: write error: .{0,200} devices\.allow"
            ).worded(
                "the toolkit may not change the container's device rules, as under rootless Docker or inside LXC",
                "run `nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place`, or "
                "attach the GPU through CDI",
            ),
            possible("nvidia-container-cli[.a-z]{0,5}: (?:container|detection|initialization|mount) error:"),
        ),
    ),
    Cause(
        "system-call-refused",
        "host",
        summary="the system refused a call that CUDA makes, as a container's seccomp profile or a sandbox may",
        fix="update the container engine; to confirm the cause, try once with `--security-opt seccomp=unconfined`",
        signs=(
            likely(*messages.cuda_error(304, "os call failed or operation not supported on this os")),
            possible("cuda_?error_?operating_?system"),
        ),
    ),
    Cause(
        "shm-too-small",
        "infrastructure",
        summary="/dev/shm is too small for NCCL or the data loader; Docker's default is 64 MB",
        fix="start the container with --shm-size=1g or more; in a pod, mount a Memory emptyDir at /dev/shm",
        signs=(
            certain(
                "error while creating shared memory segment",
                "nccl warn .{0,20} posix_fallocate failed",
                "failed to extend /dev/shm",
                r"insufficient shared memory \(shm\)",
                "workers are out of shared memory",
                "unable to write to file </torch_",
                r"unable to allocate shared memory ?\(shm\)",
                "/dev/shm .{0,60} no space left on device",
                "no space left on device: '/dev/shm",
                "unable to initialize shared memory key",
                "failed to increase the shared memory pool size",
                "raise your shared memory limit",
                "(?:not enough|insufficient) (?:free)? (?:space|memory) .{0,20} /dev/shm",
                r"failed to (?:create|open|allocate|map) shared memory .{0,200} no space left on device",
                r"</torch_\w{1,40}> .{0,40} no space left on device",
                "error while attaching to shared memory segment",
            ),
            likely("is killed by signal: bus error", "unexpected bus error encountered in worker"),
            possible(
                "nccl .{0,160} unhandled system error", r"bus error \(core dumped\)", "fatal python error: bus error"
            ),
        ),
        explains=("disk-full",),
        spares_other_checks=True,
    ),
    Cause(
        "docker-daemon-unreachable",
        "infrastructure",
        summary="the Docker engine is not running, or this user may not use it",
        fix="start Docker, check DOCKER_HOST, and for 'permission denied' join the docker group; "
        "or use --backend local",
        signs=(
            certain(
                "error while fetching server api version",
                "connect to (?:the)? docker (?:daemon|api)",
                "is the docker daemon running",
                "docker daemon is not running",
                r"open //\./pipe/docker",
                "connect to podman",
                r"max retries exceeded with url: /v1\.\d\d/(?:images|containers|info|version|_ping)",
                r"docker\.sock: connect: (?:permission denied|no such file|connection refused)",
                "error during connect: .{0,300} (?:docker_engine|dockerdesktop|/v1\\.\\d\\d/)",
            ),
            likely(_SOCKET_ERROR, beside=("docker",)),
            likely(
                r"docker.transport.\w{4,5}conn\.py .{0,200} (?:permission|filenotfound|connectionrefused)error",
                "could not find a (?:valid docker environment|working container runtime)",
                r"connect (?:enoent|eacces|econnrefused) [\w/.]{0,60}docker\.sock",
                "docker desktop is (?:unable to start|not running|manually paused)",
            ),
            possible(_SOCKET_ERROR),
        ),
        explains=("registry-unreachable", "index-unreachable"),
    ),
    Cause(
        "needs-docker",
        "infrastructure",
        summary="this cell tests an image, which the local backend cannot do",
        fix="run it with --backend docker or --backend apptainer. `validator audit IMAGE` needs neither, and predicts "
        "where the image can run",
    ),
    Cause(
        "needs-apptainer",
        "infrastructure",
        summary="this cell needs Apptainer, which is not installed or is not the backend of this run",
        fix="run it with --backend apptainer, or name an image in a registry",
    ),
    Cause(
        "engine-error",
        "infrastructure",
        summary="the container engine refused a request",
        fix="read the engine's message in the log, and run `validator doctor`",
        signs=(possible("error response from daemon:", "oci runtime create failed", r"docker\.errors\.apierror:"),),
        catch_all=True,
    ),
    Cause(
        "image-build-failed",
        "infrastructure",
        summary="a step of the image's build failed",
        fix="read the step's output in the log; behind a proxy or a mirror, check the settings for apt",
        signs=(possible("did not complete successfully: exit code", "' returned a non-zero code:"),),
        catch_all=True,
    ),
    Cause(
        "dockerfile-step-failed",
        "combination",
        summary="a step of your Dockerfile failed for this cell",
        fix="read the step's output in the cell's log, and change the step or leave this combination out",
    ),
    Cause(
        "axis-not-in-image",
        "image",
        summary="the image that your Dockerfile built does not have what the cell asks for",
        fix="let a build argument choose what the Dockerfile pins, or remove that axis",
    ),
    Cause(
        "buildkit-missing",
        "infrastructure",
        summary="the Dockerfile needs BuildKit, and buildx is not installed",
        fix="install Docker's buildx plugin (the package docker-buildx-plugin or docker-buildx), or put it on PATH",
    ),
    Cause(
        "cluster-unreachable",
        "infrastructure",
        summary="the Kubernetes API server, or Slurm's controller, does not answer",
        fix="check the context and the network with `kubectl get nodes`, then run again",
    ),
    Cause(
        "cluster-access-denied",
        "infrastructure",
        summary="this login may not do all that a run needs on the cluster",
        fix="log in again, or have the roles in deploy/rbac.yaml bound to this account; secrets need one more",
    ),
    Cause(
        "job-refused",
        "infrastructure",
        summary="the cluster refused the Job or its pod",
        fix="check that the namespace and the runtime class exist, and what the namespace's admission policies ask",
    ),
    Cause(
        "quota-exceeded",
        "infrastructure",
        summary="the namespace's quota has no room for the pod",
        fix="see `kubectl describe quota`; raise it, change --namespace, or add a LimitRange if it asks for limits",
    ),
    Cause(
        "pod-unschedulable",
        "infrastructure",
        summary="no node of the class took the pod",
        fix="add a --toleration for a taint, uncordon the node, or raise VALIDATOR_CLUSTER_WAIT for busy GPUs",
        signs=(
            possible(r"nodes are available: .{0,300} insufficient nvidia\.com/gpu").worded(
                "no node offers a free GPU to the pod",
                "see nvidia.com/gpu in `kubectl describe node`; if the node lists none, read the device plugin's log",
            ),
        ),
    ),
    Cause(
        "image-pull-failed",
        "infrastructure",
        summary="the node could not pull the image",
        fix="check that the nodes reach the registry under this name, and trust its certificate",
    ),
    Cause(
        "pod-start-refused",
        "host",
        summary="the node took the pod but did not start its container",
        fix="check the node's container runtime and device plugin, and that --runtime-class is one that it has",
    ),
    Cause(
        "pod-evicted",
        "infrastructure",
        summary="the pod was evicted, preempted or deleted before the probe had finished",
        fix="run the cell again with --only; if it recurs, look for memory or disk pressure in `kubectl describe node`",
    ),
    Cause(
        "node-labels-wrong",
        "host",
        summary="the node's GPU or driver is not the one that its labels name",
        fix="restart GPU Feature Discovery on the node, or leave the node out with --selector",
    ),
    Cause(
        "probe-too-large",
        "infrastructure",
        summary="the probe and the files of your checks do not fit into a ConfigMap, which holds 1 MiB",
        fix="keep the checks' files small, and move data into a wheel under `packages`",
    ),
    Cause(
        "slurm-missing",
        "host",
        summary="Slurm's commands are not on PATH",
        fix="run this on the cluster's login node, and load the site's module for Slurm if it has one",
    ),
    Cause(
        "job-not-started",
        "infrastructure",
        summary="the Slurm job never started",
        fix="see `sinfo` and `squeue` for the state of the partition, then run with --resume",
    ),
    Cause(
        "job-timed-out",
        "infrastructure",
        summary="the Slurm job reached its time limit",
        fix="run the remaining cells with --resume",
    ),
    Cause(
        "job-cancelled",
        "infrastructure",
        summary="the Slurm job was cancelled, preempted or suspended",
        fix="run the remaining cells with --resume",
    ),
    Cause(
        "job-failed",
        "infrastructure",
        summary="the Slurm job or its node failed",
        fix="run with --resume; if it recurs, leave the node out with --srun-option=--exclude=NODE",
    ),
    Cause(
        "not-visible-on-node",
        "host",
        summary="the compute node does not see the store, or a program that the cell needs",
        fix="set VALIDATOR_HOME to a folder on a file system that the compute nodes share with this machine",
    ),
    Cause(
        "node-cpu-differs",
        "host",
        summary="the compute node has another CPU architecture than the login node",
        fix="start validator on a machine with that node's CPU, and leave the partition out here with --partition",
    ),
)
