"""`diff` of two audits, made by the real command from real ELF files."""

import json

import pytest

from tests.support import fakes
from tests.support.binaries import elf, fatbin, installed, system, torch
from tests.support.builders import cell, report
from tests.support.layered import Blobs, write_folder
from validator.commands.audit import audit
from validator.commands.hosts import HostChoice
from validator.matrix.model import Matrix
from validator.reports import diff
from validator.util.errors import UsageError
from validator.util.tasks import Silence

pytestmark = pytest.mark.skipif(fakes.ARCH != "x86_64", reason="the GPUs that are named here come with x86_64")


@pytest.fixture
def wheel(tmp_path):
    def build(version, *targets, name="ops", cuda="12.8"):
        library = elf(fatbin(*targets, toolkit=cuda, ptx="8.7"), needs=(f"libcudart.so.{cuda[:2]}",))
        return fakes.wheel(tmp_path, name, version, {f"{name}/_C.so": library}, tag="py3-none-manylinux_2_28_x86_64")

    return build


@pytest.fixture
def image(tmp_path):
    def build(name, files, **env):
        blobs, layer = Blobs(), {path.lstrip("/"): data for path, data in files.items()}
        config = {"Env": [f"{variable}={value}" for variable, value in env.items()]}
        return write_folder(tmp_path / name, blobs.layout(blobs.image(layer, config=config)))

    return build


def audited(*paths, hosts=None, attach=None):
    return audit([*map(str, paths)], hosts or HostChoice(), Matrix("test"), Silence(), attach)


def changes(old, new):
    return [(c.effect, c.kind, c.text) for c in diff.compare(old, new).changes if c.kind != "pins"]


def test_a_lost_gpu_fails_the_command_and_a_new_version_alone_does_not(cli, tmp_path, wheel):
    for version, targets in {"1": ("sm_75", "sm_80"), "2": ("sm_75", "sm_80"), "3": ("sm_80",)}.items():
        (tmp_path / f"{version}.json").write_text(audited(wheel(version, *targets)).to_json())
    same, worse = cli("diff", "1.json", "2.json"), cli("diff", "1.json", "3.json")
    assert (same.returncode, worse.returncode, cli("diff", "3.json", "1.json").returncode) == (0, 1, 0)
    assert "ops 1 -> 2" in same.stdout
    assert "no longer runs, because of ops 3: Turing sm_75 (T4, RTX 2080)" in worse.stdout
    assert worse.stdout.endswith("Regressed: 1 regression, 1 change. 1 target compared.\n")
    assert json.loads(cli("diff", "1.json", "3.json", "--format", "json").stdout)["changes"][0]["kind"] == "lost-gpu"


def test_a_raised_driver_is_said_once_for_all_the_gpus_that_share_it(wheel):
    old, new = audited(wheel("1", "sm_75", "sm_90")), audited(wheel("2", "sm_75", "sm_90", cuda="13.0"))
    raised = "oldest driver 525 -> 580, because of ops 2: Turing sm_75 (T4, RTX 2080) and Hopper sm_90 (H100, H200)"
    assert [change for change in changes(old, new) if change[0] != "change"] == [("regression", "driver", raised)]
    assert {change[0] for change in changes(new, old)} == {"improvement", "change"}


def test_native_code_that_became_ptx_is_a_regression(wheel):
    old, new = audited(wheel("1", "sm_80", "sm_90", "compute_80")), audited(wheel("2", "sm_80", "compute_80"))
    assert ("regression", "code", "native -> PTX only, because of ops 2: Hopper sm_90 (H100, H200)") in changes(
        old, new
    )


def test_targets_pair_without_their_versions_and_a_missing_one_counts(wheel):
    old = audited(wheel("1", "sm_80", name="a"), wheel("1", "sm_90", name="b"), wheel("1", "sm_90", name="c"))
    new = audited(wheel("2", "sm_90", name="d"), wheel("2", "sm_90", name="b"), wheel("2", "sm_80", name="a"))
    assert [change[:2] for change in changes(old, new)] == [("regression", "missing"), ("change", "added")]


def test_an_image_that_broke_or_lost_a_part_regresses(image):
    whole = torch()
    old = audited(image("old", whole))
    broken = audited(image("broken", {path: data for path, data in whole.items() if "libcudart" not in path}))
    assert ("regression", "broken", "it no longer runs anywhere") in changes(old, broken)
    assert {change[0] for change in changes(broken, old)} == {"improvement"}
    partial = audited(image("partial", torch(linalg=("sm_80", "sm_90", "sm_100", "sm_120"))))
    ((effect, kind, text),) = changes(old, partial)
    assert (effect, kind, "libtorch_cuda_linalg.so" in text, "Turing" in text) == (
        "regression",
        "lost-part",
        True,
        True,
    )
    assert changes(partial, partial) == []


def test_a_named_host_can_be_lost_to_the_images_declared_requirement(image):
    host = {"hosts": HostChoice(["580"], ["H100"]), "attach": "hook"}
    old, new = (audited(image(cuda, torch(), NVIDIA_REQUIRE_CUDA=f"cuda>={cuda}"), **host) for cuda in ("13.0", "13.1"))
    assert changes(old, new) == [
        ("regression", "verdict", "on H100 on 580: pass -> fail [image-requires-newer-driver]")
    ]


def test_what_was_not_read_and_a_run_are_never_taken_for_no_change(wheel, tmp_path):
    read = audited(wheel("1", "sm_80"))
    unread = audited(fakes.wheel(tmp_path, "ops", "2", {"ops/_C.pyd": b"MZ"}, tag="py3-none-win_amd64"))
    assert diff.compare(read, unread).exit_code != 0
    assert diff.compare(read, report(cell())).exit_code == diff.compare(report(cell()), read).exit_code == 3
    with pytest.raises(UsageError, match="an audit has none"):
        diff.compare(read, read, across="cuda")


def stack(vision=True, own=True, cuda_torch=True):
    """`vision` and `own` say whether that part has GPU code, and None leaves it out."""

    def library(has_gpu_code):
        return elf(fatbin("sm_75", "sm_80", "sm_90", "sm_100", "sm_120") if has_gpu_code else b"", needs=("libc10.so",))

    cpu = {f"torch/lib/{name}": elf(soname=name) for name in ("libtorch_cpu.so", "libc10.so")}
    files = torch() if cuda_torch else system() | installed("torch", "2.11.0", cpu)
    files |= {} if vision is None else installed("torchvision", "0.26.0", {"torchvision/_C.so": library(vision)})
    return files | ({} if own is None else {"/app/libsolver.so": library(own)})


@pytest.mark.parametrize(
    "loss", [{"own": False}, {"own": None}, {"vision": False}, {"vision": None}, {"cuda_torch": False}]
)
@pytest.mark.parametrize("hosts", [None, HostChoice(("580",), ("H100",))])
def test_gpu_code_that_is_lost_is_a_regression_although_the_rest_still_runs(image, loss, hosts):
    old, new = audited(image("old", stack()), hosts=hosts), audited(image("new", stack(**loss)), hosts=hosts)
    assert (diff.compare(old, new).exit_code, diff.compare(new, old).exit_code) == (1, 0)


def test_a_wheel_that_is_added_is_a_regression_only_if_it_is_faulty(wheel, tmp_path):
    first, second = wheel("1.0", "sm_90"), wheel("1.0", "sm_90", name="more")
    damaged = fakes.wheel(tmp_path, "cut", "1.0", {"cut/_C.so": elf(fatbin("sm_90"))[:2000]}, tag=fakes.linux_tag())
    assert [diff.compare(audited(first), audited(first, added)).exit_code for added in (second, damaged)] == [0, 1]


@pytest.mark.parametrize(
    ("now", "code"),
    [
        ({"_C": "sm_90", "_attn": None, "_new": "sm_90"}, 1),
        ({"_C": "sm_90", "_attn": "compute_90"}, 1),
        ({"_C": "sm_90", "_renamed": "sm_90"}, 0),
    ],
)
def test_one_library_that_is_built_with_less_is_a_regression(tmp_path, now, code):
    def built(version, targets):
        codes = {name: fatbin(target, toolkit="12.0", ptx="8.0") if target else b"" for name, target in targets.items()}
        files = {f"ops/{name}.so": elf(code) for name, code in codes.items()}
        return audited(fakes.wheel(tmp_path, "ops", version, files, tag=fakes.linux_tag()))

    assert diff.compare(built("1.0", {"_C": "sm_90", "_attn": "sm_90"}), built("1.1", now)).exit_code == code


def test_a_release_may_add_a_cuda_build_move_to_the_stable_abi_and_drop_a_pure_wheel(wheel, tmp_path):
    def tagged(path, tags):
        return path.rename(path.with_name(path.name.replace("py3-none", tags)))

    targets = {"cu118": ["sm_80"], "cu126": ["sm_80", "sm_90"], "cu128": ["sm_80", "sm_90", "sm_100"]}
    old = [wheel(f"1.0+{build}", *targets[build]) for build in ("cu118", "cu128")]
    old += [tagged(wheel("1.0", "sm_90", name="more"), f"{abi}-{abi}") for abi in ("cp311", "cp312")]
    new = [wheel(f"1.1+{build}", *targets[build]) for build in targets]
    new.append(tagged(wheel("1.1", "sm_90", name="more"), "cp311-abi3"))
    assert diff.compare(audited(*old, fakes.wheel(tmp_path, "helper", "1.0")), audited(*new)).exit_code == 0
