"""What a fault means, by who wanted the code. The inventories are written by hand, after real layouts."""

from dataclasses import replace

import pytest

from validator.audit import answers
from validator.audit.subject import Subject
from validator.binaries import roles
from validator.binaries.model import Binary, Clash, DeviceCode, Distribution, Inventory
from validator.judging.hosts import described
from validator.judging.installation import Policy

SITE = "/usr/lib/python3.12/site-packages"
EVERY_GPU = "75 80 86 90 100 120"
COMPAT = {"compat_driver": "580.95.05", "compat_path": "/usr/local/cuda-13.0/compat/libcuda.so.580.95.05"}


def code(path, targets=EVERY_GPU, ptx="8.7", toolkit="12.8", **fields):
    """Targets are spelled as in `80 90a p80`, where `p` marks PTX."""
    cubins = tuple(f"sm_{target}" for target in targets.split() if target[0] != "p")
    virtual = tuple(f"compute_{target[1:]}" for target in targets.split() if target[0] == "p")
    kinds = (DeviceCode(cubins, virtual, ptx if virtual else None),) if targets else ()
    return Binary(path, machine="x86_64", device_code=kinds, toolkit=toolkit if targets else None, **fields)


def package(name, *binaries, version="1.0", **fields):
    found = Distribution(name, version, SITE, **{"published": True, **fields})
    return [found, *(replace(binary, path=f"{SITE}/{name}/{binary.path}", owner=name) for binary in binaries)]


def torch(toolkit="12.8"):
    return package("torch", code("libtorch_cuda.so", toolkit=toolkit), version="2.10.0")


def audited(parts, gpu="A100", driver="580", route=None, kind="image", env=None, inventory=None, **policy):
    binaries = roles.assign([part for part in parts if isinstance(part, Binary)], "x86_64")
    distributions = tuple(part for part in parts if isinstance(part, Distribution))
    read = Inventory(tuple(binaries), distributions, **inventory or {})
    subject = Subject("it", kind, read, "x86_64", Policy(**policy), complete=kind == "image", env=env or {})
    host = described("host", driver, gpu, "x86_64").model_copy(update={"gpu_route": route})
    return answers.record(subject, host, host.gpus[0])


def outcome(parts, *args, **options):
    cell = audited(parts, *args, **options)
    return " ".join([cell.verdict, *(cause.id for cause in cell.causes)])


NO_CODE = "arch-not-in-wheel"
STALE = package("ops", code("_C.so", "75"))


@pytest.mark.parametrize(
    ("others", "policy", "verdict"),
    [
        ([], {}, "fail"),
        (package("app", requires=("ops",)), {}, "fail"),
        (package("app", code("_C.so"), requires=("ops",)), {}, "limited"),
        (package("app", code("_C.so"), requires=("ops",)), {"existing": False}, "limited"),
        (package("app", code("_C.so"), requires=("ops",)), {"named": ["ops"]}, "fail"),
        (package("app", code("_C.so"), requires=("ops",)), {"command": ["sh", "-c", "python -m ops.serve"]}, "fail"),
        (package("app", code("_C.so", needed=("_C.so",)), requires=("ops",)), {}, "fail"),
    ],
)
def test_a_package_counts_by_who_asked_for_it(others, policy, verdict):
    assert outcome([*torch(), *STALE, *others], **policy) == f"{verdict} {NO_CODE}"


def test_packages_that_only_require_each_other_are_wanted():
    circle = [*package("a", code("_C.so", "75"), requires=("b",)), *package("b", code("_C.so"), requires=("a",))]
    assert outcome([*torch(), *circle]) == f"fail {NO_CODE}"


def test_a_system_package_limits_unless_it_is_started_or_is_all_there_is():
    solver = [
        Distribution("solver", "1", "/", manager="dpkg"),
        code("/usr/bin/solve", "75", program=True, owner="solver"),
    ]
    assert outcome([*torch(), *solver]) == f"limited {NO_CODE}"
    assert outcome([*torch(), *solver], command=["/usr/bin/solve"]) == outcome(solver) == f"fail {NO_CODE}"


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ([code("conv2d.so"), code("conv3d.so", "90")], "fail"),
        ([code("helper.so"), code("_C.so", "90")], "fail"),
        ([code("_C.so"), code("_C_sm90.so", "90")], "pass"),
        ([code("_C.so"), code("attention_hopper.so", "90a")], "pass"),
        ([code("sm80/ops.so", "80"), code("sm90/ops.so", "90")], "pass"),
        ([code("ops_75.so", "75"), code("ops_90.so", "90")], "fail"),
        ([code("_C.so"), code("mx.cpython-310-x86_64-linux-gnu.so", "100")], "pass"),
        ([code("ops.so", missing=("libcudart.so.11.0",)), code("ops_cu12.so")], "pass"),
        ([code("_C.so", "90a 100a")], "limited"),
    ],
)
def test_only_a_tag_makes_a_file_spare(files, verdict):
    assert audited([*torch(), *package("ops", *files)]).verdict == verdict


@pytest.mark.parametrize(
    ("targets", "linked", "verdict"),
    [("90a 100a", "libops.so", "limited"), ("90a 100a", "libtorch_cuda.so", "fail"), ("90", "libops.so", "fail")],
)
def test_a_binding_with_a_few_specialised_kernels_leaves_its_librarys_kernels_usable(targets, linked, verdict):
    binding = package("binding", code("_ext.so", targets, needed=(linked,), size=3), requires=("ops",))
    others = [*package("ops", code("libops.so", size=100)), *package("torch", code("libtorch_cuda.so", size=900))]
    assert outcome([*others, *binding], named=["binding"]) == f"{verdict} {NO_CODE}"


def test_code_for_the_newest_gpus_alone_fails_where_it_was_asked_for():
    kernels, app = package("kernels", code("_C.so", "90 100")), package("app", requires=("kernels",))
    assert outcome([*torch(), *kernels, *app]) == f"limited {NO_CODE}"
    assert outcome([*torch(), *kernels, *app], named=["kernels"]) == outcome([*kernels, *app]) == f"fail {NO_CODE}"


def test_the_twin_for_another_cuda_is_spare():
    broken = {"missing": ("libcudart.so.13",), "toolkit": "13.0"}
    twins = [*package("net-cu12", code("a.so")), *package("net-cu13", code("a.so", **broken))]
    assert outcome([*torch(), *twins]) == outcome(twins, driver="550") == "pass"
    assert audited([*torch("13.0"), *twins]).verdict == "fail"


@pytest.mark.parametrize(
    ("loser", "existing", "verdict"),
    [("net-cu12", True, "fail"), ("net-cu13", True, "pass"), ("net-cu13", False, "fail")],
)
def test_twins_that_install_the_same_files_are_not_spare(loser, existing, verdict):
    twins = [*package("net-cu12", code("a.so")), *package("net-cu13", code("a.so"))]
    clash = Clash(("net-cu12", "net-cu13"), (loser,), (f"{SITE}/net/b.so",), 1, harmful=True)
    assert audited([*torch(), *twins], inventory={"clashes": (clash,)}, existing=existing).verdict == verdict


def test_outside_its_gpus_a_known_library_is_unsupported():
    flash = package("flash-attn", code("flash_attn_2_cuda.so", "80 90"))
    beside = audited([*torch(), *flash], "T4")
    assert (beside.verdict, "needs sm_80" in beside.notes[0]) == ("pass", True)
    assert outcome([*torch(), *flash], "T4", named=["flash-attn"]) == "fail gpu-unsupported-by-library"
    assert outcome(flash, "T4") == "fail gpu-unsupported-by-library"


def test_what_is_not_used_on_this_gpu_by_default_is_a_note():
    vllm = package("vllm", code("_C.so"), code("_vllm_fa2_C.so", "80 90 100"), requires=("flashinfer-python",))
    stack = [*torch(), *vllm, *package("flashinfer-python")]
    assert [outcome(stack, gpu) for gpu in ("T4", "H100", "B200")] == ["pass", "pass", "limited nvcc-missing"]
    assert outcome(stack, "B200", inventory={"tools": ("/usr/local/cuda/bin/nvcc",)}) == "pass"
    assert outcome(stack, "H100", named=["flashinfer-python"]) == "fail nvcc-missing"


def test_a_missing_system_library_only_limits_unless_its_package_was_asked_for():
    decoder = package("torchcodec", code("core7.so", missing=("libavcodec.so.61",)))
    (cause,) = audited([*torch(), *decoder]).causes
    assert [(remedy.action, *remedy.values) for remedy in cause.remedies] == [("add-system-package", "ffmpeg")]
    assert outcome([*torch(), *decoder]) == "limited library-not-found"
    assert outcome([*torch(), *decoder], named=["torchcodec"]) == outcome(decoder) == "fail library-not-found"
    own = package("ops", code("_C.so", missing=("libhdf5.so.1",)), published=False)
    assert outcome([*torch(), *own]) == "fail library-not-found"


def test_what_a_library_opens_by_name_is_missing_in_an_image_and_left_to_the_host_of_a_folder():
    whisper = package("ctranslate2", code("libctranslate2.so"), version="4.9.5")
    assert [audited(whisper, kind=kind).verdict for kind in ("image", "folder")] == ["fail", "limited"]
    (remedy,) = audited(whisper).causes[0].remedies
    assert (remedy.action, remedy.values) == ("add", ("nvidia-cublas-cu12",))


def test_jax_needs_libdevice():
    sonames = ("cudart.so.13", "cublas.so.13", "cufft.so.12", "cusolver.so.12", "cusparse.so.12", "cudnn.so.9")
    jax = [*package("jax-cuda13-plugin"), *(code(f"/usr/lib/lib{name}", "") for name in sonames)]
    (cause,) = audited(jax).causes
    assert (cause.id, cause.remedies[0].values) == ("ptxas-missing", ("nvidia-cuda-nvcc", "nvidia-nvvm"))
    assert outcome(jax, inventory={"tools": (f"{SITE}/nvidia/cu13/nvvm/libdevice/libdevice.10.bc",)}) == "pass"


def test_a_function_of_a_newer_driver_needs_that_driver():
    kernels = package("ops", code("_C.so", driver_symbols=("cuInit", "cuGreenCtxDestroy")))
    (cause,) = audited(kernels, driver="535").causes
    assert (cause.id, cause.remedies[-1].values, outcome(kernels, driver="550")) == ("driver-too-old", ("550",), "pass")


def test_ptx_from_before_the_gpu_limits_wanted_code():
    old = package("faiss-gpu", code("faiss.so", "60 70 75 p75", ptx="6.4", toolkit="10.1"))
    assert [outcome(old, gpu) for gpu in ("T4", "A100")] == ["pass", "limited ptx-only-from-older-toolkit"]
    assert outcome(package("ops", code("_C.so", "75 p75"))) == "pass"


def test_only_whoever_compiles_the_code_is_told_of_nvcc():
    def actions(**fields):
        (cause,) = audited(package("ops", code("_C.so", "p80", ptx="8.7"), **fields), "H100", "550").causes
        return [remedy.action for remedy in cause.remedies], "nvcc" in cause.fix

    assert actions(published=False) == (["rebuild", "move-driver"], True)
    assert actions() == (["move-driver", "other-build"], False)


@pytest.mark.parametrize(
    ("others", "remedy"),
    [
        ([], ("pin", "torch==2.10.0")),
        (["torchvision", "bitsandbytes"], ("pin", "torch==2.10.0", "torchvision==0.25.0")),
        (["vllm"], ("pin", "torch==2.10.0", "vllm==0.19.1")),
        (["torchvision", "ops"], ("other-build", "torch", "torchvision", "ops")),
    ],
)
def test_an_old_driver_is_one_cause_whose_remedies_each_mend_every_package(others, remedy):
    packages = [part for name in others for part in package(name, code("libbitsandbytes_cuda130.so", toolkit="13.0"))]
    (cause,) = audited([*torch("13.0"), *packages], driver="550").causes
    assert cause.more_packages == others
    assert [(one.action, *(one.values or one.names)) for one in cause.remedies] == [remedy, ("move-driver", "580")]


def test_a_side_library_gets_no_note_where_its_whole_package_fails_alike():
    def notes(main):
        files = [code("libtorch_cuda.so", toolkit=main), code("libtorch_nvshmem.so", toolkit="13.0")]
        return audited(package("torch", *files), driver="550").notes

    assert (len(notes("12.8")), len(notes("13.0"))) == (1, 0)


def test_every_feature_that_is_lost_is_named():
    sides = [code(name, "80 p80", ptx="8.8") for name in ("_moe_C.so", "_vllm_fa2_C.so")]
    (cause,) = audited([*torch(), *package("vllm", code("_C.so"), *sides)], "H100", "550").causes
    assert ("mixture-of-experts" in cause.summary, "use FlashAttention 2" in cause.summary) == (True, True)


@pytest.mark.parametrize(
    ("gpu", "driver", "options", "expected"),
    [
        ("L4", "535", {}, "limited needs-forward-compat"),
        ("T4", "570", {}, "limited needs-forward-compat"),
        ("L4", "580", {}, "pass"),
        ("L4", "545", {}, "fail driver-too-old"),
        ("L4", "535", {"route": "nv"}, "fail driver-too-old"),
        ("L4", "535", {"kind": "folder"}, "fail driver-too-old"),
        ("RTX 4090", "550", {}, "fail forward-compat-unsupported-gpu driver-too-old"),
    ],
)
def test_an_images_own_libcuda_serves_data_center_gpus(gpu, driver, options, expected):
    assert outcome(torch("13.0"), gpu, driver, inventory=COMPAT, **options) == expected


def test_ngcs_libcuda_gives_way_on_a_geforce():
    ngc = {**COMPAT, "compat_path": "/usr/local/cuda/compat/lib.real/libcuda.so.580.95.05"}
    assert outcome(torch(), "RTX 4090", "550", inventory=ngc) == "pass"
    assert outcome(torch(), "RTX 4090", "550", inventory=COMPAT) == "fail forward-compat-unsupported-gpu"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"env": {"CUDA_VISIBLE_DEVICES": ""}}, "image-hides-gpu"),
        ({"env": {"CUDA_DISABLE_PTX_JIT": "1"}}, "ptx-jit-unavailable"),
        ({"inventory": {"libcuda": "/usr/local/cuda/lib64/stubs/libcuda.so"}}, "stub-libcuda-loaded"),
        ({"inventory": {**COMPAT, "libcuda": COMPAT["compat_path"]}, "driver": "590"}, "compat-libcuda-shadows-driver"),
    ],
)
def test_an_images_variables_can_break_it(options, cause):
    program = [code("/app/solver", "p75", program=True)]
    assert (outcome(program), outcome(program, **options)) == ("pass", f"fail {cause}")


def test_a_jetson_moves_by_jetpack():
    program = [code("/app/solver", "p87", ptx="8.5", toolkit="12.6", program=True)]
    assert outcome(program, "Jetson Orin", "540.4") == "pass"
    fix = audited(program, "Jetson Orin", "540.3").causes[0].fix
    assert "JetPack" in fix and "driver" not in fix


def test_a_library_that_compiles_at_run_time_needs_no_device_code():
    assert outcome(package("numba"), kind="wheel", existing=False) == "pass"
    assert outcome(package("taichi"), kind="folder") == "pass"
    assert outcome(package("ops"), kind="wheel", existing=False) == "fail package-lacks-cuda-build"
