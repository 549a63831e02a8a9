"""Really broken images, each of a different cause, beside healthy ones. Most derive from one image with torch."""

import importlib.util
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.gpu import compiled
from tests.gpu.conftest import BASE, SABOTAGE
from tests.support import standins
from tests.support.services import Unavailable
from validator.backends.docker import containers
from validator.catalog import gpus
from validator.probe.checks import CHECKS, extra_of
from validator.resolving.locks import find_uv
from validator.util import versions

pytestmark = pytest.mark.gpu

SITE = "/opt/venv/lib/python3.*/site-packages"
CUDNN = f"{SITE}/nvidia/cudnn/lib"
NEWER_BASE = f"{BASE}:13.1.0-runtime-ubuntu24.04"
PARENT = f"""
FROM {BASE}:13.0.0-runtime-ubuntu24.04
RUN command -v python3 || (apt-get update && apt-get install -y --no-install-recommends python3 ca-certificates)
COPY uv sabotage.* /mnt/
RUN /mnt/uv venv --python python3 /opt/venv \\
 && /mnt/uv pip install --no-cache --compile-bytecode --python /opt/venv SOURCE numpy torch==2.11.0 \\
 && mv /mnt/sabotage.* {SITE}/
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
"""
HEALTHY = {
    "as-built": "ENV UNCHANGED=1",
    "non-root-with-entrypoint": 'ENV PATH=/usr/bin:/bin VIRTUAL_ENV=\nUSER 1234\nENTRYPOINT ["/bin/bash", "-c"]',
    "without-cuda-python": f"RUN rm -r {SITE}/cuda {SITE}/cuda_bindings*",
}
BROKEN = {
    "newer-toolkit": (
        "RUN find /usr/local/cuda/ -name 'libnvrtc*' -delete\n"
        f"COPY --from={NEWER_BASE} /usr/local/cuda/lib64/libnvrtc* /usr/local/cuda/lib64/",
        "limited ptx-unsupported-toolchain",
    ),
    "no-nvrtc": ("RUN find /usr/local /opt -name 'libnvrtc*' -delete", "fail cudnn-needs-nvrtc"),
    "no-nvrtc-builtins": ("RUN find /usr/local -name 'libnvrtc-builtins*' -delete", "fail nvrtc-builtins-missing"),
    "no-runtime-engines": (f"RUN rm {CUDNN}/libcudnn_engines_runtime_compiled*", "fail cudnn-sublibrary-not-found"),
    "second-cudnn": (
        f"RUN cp {CUDNN}/libcudnn_graph.so.9 /usr/local/cuda/lib64/libcudnn_graph.so.9.19",
        "fail cudnn-sublibrary-mismatch",
    ),
    "no-cufft": (f"RUN find /usr/local {SITE}/nvidia -name 'libcufft.so*' -delete", "fail cuda-library-not-found"),
    "foreign-nccl": (f"RUN cp /usr/lib/*/libz.so.1 {SITE}/nvidia/nccl/lib/libnccl.so.2", "fail nccl-symbol-mismatch"),
    "cubins-ignored": ("ENV CUDA_FORCE_PTX_JIT=1", "fail arch-not-in-wheel"),
    "ptx-jit-off": ("ENV CUDA_DISABLE_PTX_JIT=1", "error ptx-jit-unavailable"),
    "no-torch": (f"RUN rm -r {SITE}/torch", "fail torch-not-installed"),
    "segfault-in-gru": ("ENV SABOTAGE=segfault", "fail check-crashed"),
    "hang-in-lstm": ("ENV SABOTAGE=hang", "fail check-timeout"),
    "one-wrong-value-in-conv": ("ENV SABOTAGE=one-wrong-value", "fail cudnn-wrong-results"),
    "matmul-off-by-a-thousandth": ("ENV SABOTAGE=wrong-matmul", "fail wrong-results"),
    "cudnn-switched-off": ("ENV SABOTAGE=cudnn-off", "fail cudnn-not-used"),
    "no-gpu-memory": ("ENV SABOTAGE=no-memory", "error gpu-out-of-memory"),
}
NAMES = [*HEALTHY, *BROKEN]
HANGING = "hang-in-lstm"
COMPILED = {
    "sm80-extension": (
        f"COPY site /tmp/site\nRUN cp -r /tmp/site/* {SITE}/ && rm -r /tmp/site",
        "fail arch-not-in-wheel",
    ),
    "newer-ptx-program": ("COPY newer-ptx /opt/app/solver", "fail ptx-unsupported-toolchain"),
    "rdc-program": ("COPY relocatable /opt/app/solver", "pass"),
    "only-a-program": ("COPY working /opt/app/solver", "pass"),
    "only-a-newer-ptx-program": ("COPY newer-ptx /opt/app/solver", "fail ptx-unsupported-toolchain"),
}
"""Images with code that the host's nvcc compiles. Those named `only-` have no torch."""
SABOTAGED = ("everything", "elementwise", "no-learning")
BROKEN_NVCC = "RUN printf '#!/bin/sh\\nexit 1\\n' > /opt/venv/bin/nvcc && chmod +x /opt/venv/bin/nvcc"
STEPS = {
    **HEALTHY,
    **{name: steps for name, (steps, _) in (BROKEN | COMPILED).items()},
    **{fault: f"ENV SABOTAGE={fault}\n{BROKEN_NVCC}" for fault in SABOTAGED},
}
TOLD_BY_FILES = [name for name, steps in STEPS.items() if not re.search("SABOTAGE|DISABLE", steps)]
SMOKE_TEST = """
import torch
assert torch.cuda.is_available()
x, weight = torch.randn(4, 8, 16, 16, device="cuda"), torch.randn(8, 8, 3, 3, device="cuda")
torch.nn.functional.conv2d(x, weight).sum().item()
"""
ENV_DOCTOR = (
    "env_doctor",
    "click",
    "pynvml",
    "packaging",
    "yaml",
    "requests",
    "urllib3",
    "idna",
    "certifi",
    "charset_normalizer",
)


def gallery_image(host, name):
    return f"{host.env['VALIDATOR_STORE']}/gallery:{name}"


def derive(host, name, steps, files=None):
    parent = f"{BASE}:13.0.0-runtime-ubuntu24.04" if name.startswith("only-") else gallery_image(host, "parent")
    return standins.build(host.client, gallery_image(host, name), f"FROM {parent}\n{steps}", files)


def audit_files(host, images):
    """The images are saved in one archive, because the engine would send their common layers once for each."""
    api = host.client.api
    with api.get(f"{api.base_url}/images/get", params={"names": images}, stream=True, timeout=900) as response:
        response.raise_for_status()
        with (host.folder / "gallery.tar").open("wb") as file:
            shutil.copyfileobj(response.raw, file, 1 << 20)
    host.cli("audit", "gallery.tar")  # This reads the layers, so the audit for this host will be quick.


@pytest.fixture(scope="module")
def runs(host, wheel_source):
    """They start together, because each spends much of its time waiting for one image."""
    with ThreadPoolExecutor(8) as pool:
        compiling = pool.submit(compiled.files, host.folder / "compiled")
        context = {"uv": Path(find_uv()).resolve(), **SABOTAGE}
        standins.build(host.client, gallery_image(host, "parent"), PARENT.replace("SOURCE", wheel_source), context)

        def build(name):
            return derive(host, name, STEPS[name], compiling.result() if name in COMPILED else None)

        images = dict(zip(STEPS, pool.map(build, STEPS), strict=True))

        def start(name, names, *flags, **keys):
            return pool.submit(host.run_images, name, [images[name] for name in names], *flags, **keys)

        yield {
            "audit": pool.submit(audit_files, host, [images[name] for name in TOLD_BY_FILES]),
            "hanging": start("hanging", [HANGING], timeout=40),
            "gallery": start("gallery", [name for name in NAMES if name != HANGING]),
            "compiled": start("compiled-gallery", COMPILED),
            "sabotaged": start("sabotaged", SABOTAGED, suite="full"),
        }


@pytest.fixture(scope="module")
def gallery(runs):
    """The image that hangs has a run of its own, since on a busy host the others would miss its short deadline."""
    whole = runs["gallery"].result()
    whole.cells.insert(NAMES.index(HANGING), runs["hanging"].result().cell)
    return whole


@pytest.fixture(scope="module")
def compiled_gallery(runs):
    return runs["compiled"].result()


@pytest.mark.parametrize("name", COMPILED)
def test_an_images_own_gpu_code_gets_its_cause(compiled_gallery, name):
    host, place = compiled_gallery.report["hosts"][0], list(COMPILED).index(name)
    runs_anyway = {
        "sm80": host["gpus"][0]["compute_capability"].startswith("8."),
        "newer-ptx": versions.parts(host["driver_cuda"]) >= (13, 1),
    }
    healthy = any(holds and word in name for word, holds in runs_anyway.items())
    assert compiled_gallery.verdicts[place] == ("pass" if healthy else COMPILED[name][1])
    culprits = [cause["package"] or cause["file"] for cause in compiled_gallery.cells[place]["causes"]]
    assert culprits in ([], ["fused-ops" if name == "sm80-extension" else "/opt/app/solver"])


@pytest.mark.parametrize("name", NAMES)
def test_each_image_gets_its_cause(gallery, name):
    knows_newer_ptx = versions.parts(gallery.report["hosts"][0]["driver_cuda"]) >= (13, 1)
    healthy = name in HEALTHY or (name == "newer-toolkit" and knows_newer_ptx)
    assert gallery.verdicts[NAMES.index(name)] == ("pass" if healthy else BROKEN[name][1])


@pytest.mark.parametrize(
    ("name", "check"), [("segfault-in-gru", "gru"), ("hang-in-lstm", "lstm"), ("one-wrong-value-in-conv", "conv")]
)
def test_the_remaining_checks_still_run(gallery, name, check):
    assert [c["name"] for c in gallery.cells[NAMES.index(name)]["checks"] if c["status"] != "pass"] == [check]


def test_every_check_that_computes_on_the_gpu_can_fail(runs):
    outcome = runs["sabotaged"].result()
    failed = {check["name"] for cell in outcome.cells[:2] for check in cell["checks"] if check["status"] == "fail"}
    # These compute nothing, or need two GPUs. The tests that need no GPU show them failing.
    assert {name for name in CHECKS if not extra_of(name)} - failed == {
        "peer-copy",
        "driver",
        "nvrtc",
        "torch-import",
        "cudnn-load",
        "cudnn-parts",
        "triton-tools",
        "binaries",
    }
    assert {c["name"] for c in outcome.cells[0]["checks"] if c["ended"] == "exception"} == {"nvcc", "compile"}
    assert "should at least halve" in outcome.checks(2)["training"]["detail"]


@pytest.mark.long
def test_beside_the_usual_smoke_test_and_env_doctor(host, gallery):
    """Writes the table of docs/measurements.md to the file that VALIDATOR_TEST_TABLE names."""
    if not importlib.util.find_spec("env_doctor"):
        pytest.skip("env-doctor is not installed")
    files = {"smoke.py": SMOKE_TEST.encode()}
    for origin in (Path(importlib.util.find_spec(name).origin) for name in ENV_DOCTOR):
        top = origin.parent if origin.name == "__init__.py" else origin
        files |= {
            str(p.relative_to(top.parent)): p for p in [top, *top.rglob("*")] if p.is_file() and p.suffix != ".pyc"
        }
    cdi = gallery.report["hosts"][0]["gpu_route"] == "cdi"
    request = (
        {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]} if cdi else {"Count": -1, "Capabilities": [["gpu"]]}
    )

    def inside(image, *arguments):
        options = {
            "device_requests": [request],
            "network_mode": "none",
            "working_dir": "/mnt",
            "environment": ["HOME=/tmp"],
        }
        container = host.client.containers.create(image, entrypoint=["/opt/venv/bin/python", *arguments], **options)
        try:
            container.put_archive("/mnt", containers.stream(files))
            container.start()
            return container.wait(timeout=120)["StatusCode"], container.logs(stderr=False).decode()
        finally:
            container.remove(force=True)

    def others(cell):
        image = cell["requested"]["image"]
        _, said = inside(image, "-c", "from env_doctor.cli import main; main()", "check", "--json")
        doctor = json.JSONDecoder().raw_decode(said, said.index("{"))[0] if "{" in said else {"status": "crash"}
        return "fail" if inside(image, "smoke.py")[0] else "pass", doctor["status"], set(complaints(doctor))

    with ThreadPoolExecutor(8) as pool:
        found = dict(zip(NAMES, pool.map(others, gallery.cells), strict=True))
    _, usual_status, usual = found["as-built"]
    print("env-doctor on the healthy image:", *sorted(usual), sep="\n  ")
    rows = [
        f"| {name} | {ours} | {smoke} | {'; '.join([status, *sorted(said - usual)])} |\n"
        for ours, (name, (smoke, status, said)) in zip(gallery.verdicts, found.items(), strict=True)
    ]
    Path(os.environ.get("VALIDATOR_TEST_TABLE", host.folder / "gallery.md")).write_text("".join(rows))
    assert [found[name][0] for name in (*HEALTHY, "no-nvrtc", "no-torch")] == ["pass"] * 4 + ["fail"]
    assert usual_status != "crash"


def complaints(part):
    """All that env-doctor's JSON lists as an issue, at any depth."""
    if isinstance(part, dict):
        yield from (" ".join(str(issue).split()) for issue in part.get("issues") or ())
        for inner in part.values():
            yield from complaints(inner)


def test_audit_agrees_with_run_where_the_files_tell(host, runs, gallery, compiled_gallery):
    runs["audit"].result()
    (here,) = gallery.report["hosts"]
    place = ("--gpu", here["gpus"][0]["name"], "--driver", here["driver"], "--attach", here["gpu_route"])
    predicted = json.loads(host.cli("audit", "gallery.tar", *place, "--format", "json").stdout)["cells"]
    (host.folder / "gallery.tar").unlink()
    by_tag = {cell["id"].rpartition(":")[2].removesuffix(")"): cell for cell in predicted}
    answers = {tag: " ".join([c["verdict"], *(cause["id"] for cause in c["causes"][:1])]) for tag, c in by_tag.items()}
    ran = dict(zip([*NAMES, *COMPILED], [*gallery.verdicts, *compiled_gallery.verdicts], strict=True))
    assert answers == {name: ran[name] for name in TOLD_BY_FILES}


def test_audit_is_no_bolder_than_run_about_forward_compatibility(host, gallery):
    """VALIDATOR_TEST_COMPAT names a folder with the libraries of conda-forge's cuda-compat-impl 590, for CUDA 13.1."""
    (here,) = gallery.report["hosts"]
    if not (folder := os.environ.get("VALIDATOR_TEST_COMPAT")):
        raise Unavailable("VALIDATOR_TEST_COMPAT is not set")
    if versions.parts(here["driver_cuda"]) != (13, 0) or here["gpus"][0]["brand"] not in gpus.DATA_CENTER_BRANDS:
        pytest.skip("it needs a data-center GPU whose driver is for CUDA 13.0")
    libraries = {f"compat/{path.name}": path for path in Path(folder).glob("*.so.590*")}
    steps = f"""{BROKEN["newer-toolkit"][0]}
COPY compat /usr/local/cuda/compat
RUN ldconfig -n /usr/local/cuda/compat
ENV LD_LIBRARY_PATH=/usr/local/cuda/compat:$LD_LIBRARY_PATH"""
    image = derive(host, "with-compat", steps, libraries)
    ran = host.run_images("with-compat", [image]).cell
    place = ("--gpu", here["gpus"][0]["name"], "--driver", here["driver"], "--attach", here["gpu_route"])
    (predicted,) = json.loads(host.cli("audit", image, *place, "--format", "json").stdout)["cells"]
    assert (ran["verdict"], ran["loaded"]["forward_compat"]) == ("pass", True)
    assert (predicted["verdict"], "forward-compatibility" in predicted["causes"][0]["summary"]) == ("limited", True)
