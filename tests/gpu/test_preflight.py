"""The exported preflight as the entrypoint of an image with torch, and `api.preflight` in this Python's torch."""

import importlib.util
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import docker
import pytest

from tests.gpu.conftest import SABOTAGE
from tests.gpu.test_gallery import CUDNN, PARENT, SITE
from tests.support import standins
from tests.support.sites import ROOT, child_env
from validator.commands.preflight import export
from validator.resolving.locks import find_uv

pytestmark = pytest.mark.gpu
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="this Python has no torch")

ROUTES = [{"Count": -1, "Capabilities": [["gpu"]]}, {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}]
JOB = "python3 /opt/preflight.pyz -- echo the job started"
ENGINES = f"{CUDNN}/libcudnn_engines_precompiled.so.9"
FAULTS = {
    "no-nvrtc": ("find /usr/local /opt -name 'libnvrtc*' -delete", 1, "cudnn-needs-nvrtc"),
    "cudnn-lacks-a-file": (f"rm {CUDNN}/libcudnn_engines_runtime_compiled*", 1, "cudnn-sublibrary-not-found"),
    "cudnn-cut-short": (f"truncate --size 3000000 {ENGINES}", 1, "binary-damaged"),
    "one-wrong-value": ("export SABOTAGE=one-wrong-value", 1, "cudnn-wrong-results"),
    "gpu-hidden": ("export CUDA_VISIBLE_DEVICES=", 3, "no-gpu"),
}
# It takes all the memory of the first GPU, and holds it while it runs the command in its arguments.
HOG = """
import subprocess, sys, torch
held, size = [], 1 << 36
while size >= 1 << 24:
    try:
        held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except RuntimeError:
        size //= 2
sys.exit(subprocess.run(sys.argv[1:]).returncode)
"""


@pytest.fixture(scope="module")
def image(host, wheel_source):
    """The example's Dockerfile, on an image with torch."""
    export(archive := host.folder / "preflight.pyz")
    parent, tag = (f"{host.env['VALIDATOR_STORE']}/preflight:{name}" for name in ("parent", "guarded"))
    context = {"uv": Path(find_uv()).resolve(), **SABOTAGE}
    standins.build(host.client, parent, PARENT.replace("SOURCE", wheel_source), context)
    example = (ROOT / "examples/preflight/Dockerfile").read_text().replace("ARG IMAGE\n", f"ARG IMAGE={parent}\n")
    return standins.build(host.client, tag, example, {"preflight.pyz": archive})


def contained(host, image, command, routes=ROUTES, **options):
    """Gives the exit code and the output of a container, whose GPUs come by the first route that the engine has."""
    name = f"validator-test-{secrets.token_hex(6)}"
    try:
        container = host.client.containers.run(
            image, command, name=name, detach=True, network_mode="none", device_requests=routes[:1], **options
        )
        code, said = container.wait(timeout=300)["StatusCode"], container.logs().decode()
    except docker.errors.APIError:
        if len(routes) < 2:
            raise
        return contained(host, image, command, routes[1:], **options)
    finally:
        with suppress(docker.errors.NotFound):
            host.client.api.remove_container(name, force=True)
    print(said)
    return code, said


def after(host, image, change):
    return contained(host, image, ["-c", f"{change} && exec {JOB}"], entrypoint=["sh"])


def causes(said):
    return re.findall(r"(?m)^preflight failed.* \[([\w-]+)\]$", said)


def test_a_healthy_image_prints_one_line_and_becomes_the_command(host, image):
    code, said = contained(host, image, ["sh", "-c", "echo process $$; exit 7"], user="1234", read_only=True)
    command, line = sorted(said.splitlines(), reverse=True)
    assert (code, command) == (7, "process 1")
    assert "ran a kernel, a convolution and cuDNN attention with torch 2.11.0" in line


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_stops_the_command_with_its_cause(host, image, name):
    change, expected, cause = FAULTS[name]
    code, said = after(host, image, change)
    assert (code, causes(said), "the job started" in said) == (expected, [cause], False)
    assert ("libcudnn_engines_" in said) == name.startswith("cudnn-")


def test_a_container_without_a_gpu_is_stopped(host, image):
    code, said = contained(host, image, ["true"], routes=[])
    assert (code, causes(said)) == (3, ["gpu-not-attached"])


def test_without_torch_the_kernel_runs_alone(host, image):
    code, said = after(host, image, f"rm -r {SITE}/torch {SITE}/torch-*")
    assert (code, "ran a kernel;" in said, "has no torch" in said, "the job started" in said) == (0, True, True, True)


def inside(*arguments):
    done = subprocess.run([sys.executable, *arguments], env=child_env(), capture_output=True, text=True, timeout=300)
    print(done.stdout, done.stderr)
    return done


CAUSE_OF_THE_CALL = """
from validator import api
try:
    api.preflight(0)
except api.PreflightError as error:
    print(error, int(error.exit_code), error.faults[0].cause, sep="\\n")
"""


@pytest.mark.alone
def test_a_full_gpu_stops_the_command(host, image):
    code, said = contained(host, image, ["-c", HOG, *JOB.split()], entrypoint=["python3"])
    assert (code, causes(said), "the job started" in said) == (3, ["gpu-out-of-memory"], False)


@needs_torch
@pytest.mark.alone
def test_the_call_raises_on_a_full_gpu():
    done = inside("-c", HOG, sys.executable, "-c", CAUSE_OF_THE_CALL)
    assert done.stdout.split()[-2:] == ["3", "gpu-out-of-memory"]


@needs_torch
def test_the_call_raises_on_a_hidden_gpu():
    done = inside("-c", f"import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''\n{CAUSE_OF_THE_CALL}")
    assert done.stdout.split()[-2:] == ["3", "no-gpu"]


UNCHANGED = """
import random, torch
from validator import api

def read(setting):
    try:
        return eval(setting)
    except (AttributeError, RuntimeError) as error:  # torch refuses to answer once its two kinds of flag are mixed.
        return type(error).__name__

def state():
    cudnn = "enabled benchmark deterministic allow_tf32 fp32_precision conv.fp32_precision rnn.fp32_precision"
    cuda = "matmul.allow_tf32 matmul.fp32_precision flash_sdp_enabled() mem_efficient_sdp_enabled() math_sdp_enabled()"
    own = '''get_float32_matmul_precision() is_grad_enabled() is_autocast_enabled() is_inference_mode_enabled()
        get_default_dtype() get_default_device() get_num_threads() are_deterministic_algorithms_enabled()
        cuda.current_device() cuda.current_stream() backends.cuda.cudnn_sdp_enabled() get_rng_state().tolist()
        cuda.get_rng_state().tolist()'''
    groups = {"torch.backends.cudnn": cudnn, "torch.backends.cuda": cuda, "torch": own}
    names = [f"{start}.{name}" for start, names in groups.items() for name in names.split()]
    return {name: read(name) for name in [*names, "random.getstate()"]}

torch.manual_seed(1)
torch.rand(3, device="cuda")
SETTINGS
before = state()
print(api.preflight([torch.device("cuda", 0)]))
assert [name for name, value in state().items() if value != before[name]] == []
"""
SETTINGS = {
    "default": "",
    "tuned": "torch.set_float32_matmul_precision('medium'); torch.backends.cudnn.benchmark = True\n"
    "torch.backends.cuda.enable_flash_sdp(False); torch.backends.cuda.enable_cudnn_sdp(False)",
    "newer-flags": "torch.backends.cudnn.conv.fp32_precision = 'ieee'\n"
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "modes": "torch.set_default_device('cuda'); torch.set_default_dtype(torch.bfloat16)\n"
    "modes = torch.inference_mode(), torch.autocast('cuda'), torch.cuda.stream(torch.cuda.Stream())\n"
    "[mode.__enter__() for mode in modes]",
}


@needs_torch
@pytest.mark.parametrize("name", SETTINGS)
def test_the_call_passes_and_leaves_the_settings_and_the_random_state_as_they_were(name):
    done = inside("-c", UNCHANGED.replace("SETTINGS", SETTINGS[name]))
    assert (done.returncode, "ran a kernel, a convolution and cuDNN attention" in done.stdout) == (0, True)


@needs_torch
def test_the_command_passes_here(host):
    done = host.cli("preflight", "--", "echo", "the job started")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "the job started\n", 1), done.stderr
