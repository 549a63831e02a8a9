"""From a cell to its torch build, its cuDNN and its lock, against indexes on loopback."""

import hashlib
import itertools
import os
import shutil
from types import SimpleNamespace

import pytest
from urllib3 import Retry

from tests.support import fakes, services
from validator.matrix.model import Cell, Site
from validator.resolving import torch_builds
from validator.resolving.locks import Locker, Platform, filename
from validator.resolving.resolver import Resolver
from validator.sources import indexes, site_settings
from validator.sources.site_settings import Sources
from validator.util.errors import CellProblem

X86, ARM = "x86_64", "aarch64"
PLATFORM = Platform("3.12", X86, "2.39")
CUDNNS = ("9.19.0.56", "9.24.0.43", "9.24.1.1")
ON_PYPI = {"2.8.0": [X86], "2.10.0": [X86, ARM], "2.11.0": [X86, ARM], "2.14.0": [X86], "2.14.1": [X86]}
ON_TORCH_INDEX = {
    "cu126": ["2.8.0", "2.10.0", "2.11.0", "2.14.1"],
    "cu128": ["2.8.0", "2.10.0"],
    "cu130": ["2.10.0", "2.11.0"],
    "cu132": ["2.14.1"],
    "nightly/cu132": ["2.17.0.dev20261223", "2.17.0.dev20261224"],
}


def torch(folder, version, arch=X86, requires=("nvidia-cudnn-cu13==9.19.0.56",), tag=None):
    return fakes.wheel(folder, "torch", version, requires=requires, tag=tag or fakes.linux_tag("3.12", arch))


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}")
    monkeypatch.setenv("VALIDATOR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setattr(Retry, "sleep", lambda *_: None)


@pytest.fixture
def site(tmp_path):
    """Mirrors of PyPI and of the PyTorch index, each on a port of its own."""
    folder = tmp_path / "main"
    for version, archs in ON_PYPI.items():
        for arch in archs:
            torch(folder, version, arch)
    for name, releases in {
        "nvidia-cudnn-cu13": CUDNNS,
        "nvidia-cuda-nvrtc": ["13.0.48", "13.0.88", "13.1.80"],
        "cuda-bindings": ["12.9.4", "13.0.3"],
        "numpy": ["1.26.4", "2.2.6"],
        "setuptools": ["80.0"],
    }.items():
        for version in releases:
            fakes.wheel(folder, name, version)
    for page, releases in ON_TORCH_INDEX.items():
        for version in releases:
            torch(tmp_path / page, f"{version}+{page.rpartition('/')[2]}")
    builds = {f"whl/{page}": tmp_path / page for page in (*ON_TORCH_INDEX, "cu124")}
    with fakes.Index(folder) as main, fakes.Index(more=builds) as whl:
        both = Sources(index=main.url, torch_index=whl.torch_url)
        yield SimpleNamespace(folder=folder, main=main, whl=whl, sources=both, root=tmp_path)


@pytest.fixture
def public(site, monkeypatch):
    """The same servers, taken for the public indexes themselves."""
    monkeypatch.setattr(indexes, "pypi", lambda: site.main.url)
    for module in (indexes, torch_builds):
        monkeypatch.setattr(module, "TORCH_INDEX", site.whl.torch_url)
    return site


def stack(where, cuda="13.0", torch="2.11", arch=X86, **more):
    return Resolver(where, arch).stack(Cell(cuda=cuda, torch=torch, **more))


def locks(where, cuda="13.0", torch="2.11", platform=PLATFORM, **more):
    resolver = Resolver(where, platform.arch)
    return resolver.locks(resolver.stack(Cell(cuda=cuda, torch=torch, **more)), platform, has_images=cuda != "13.0")


def ending(work, *args, **more):
    with pytest.raises(CellProblem) as raised:
        work(*args, **more)
    return f"{raised.value.verdict} {raised.value.cause}"


def pinned(pins):
    return {pin.name: pin.version for pin in pins}


@pytest.mark.parametrize(
    ("cuda", "wanted", "label", "page"),
    [
        ("13.0", "2.11", "2.11.0+cu130", None),
        ("12.8.1", "2.8.0", "2.8.0+cu128", None),
        ("12.6", "2.8", "2.8.0+cu126", "cu126"),
        ("13.1", "2.14", "2.14.1+cu130", None),
        ("13.0", "2.14.0", "2.14.0+cu130", None),
        ("13.9", "2.14", "2.14.1+cu132", "cu132"),
        ("12.9", "2.10", "2.10.0+cu128", None),
        ("12.1", "2.8", "2.8.0+cu126", "cu126"),
        ("13.0", "2.10", "2.10.0+cu130", "cu130"),
        ("13.0", "2.8.0+cu126", "2.8.0+cu126", "cu126"),
        ("12.6", "2.11+cu130", "2.11.0+cu130", None),
        ("13.0", "latest", "2.14.1+cu130", None),
        ("13.0", "latest+cu126", "2.14.1+cu126", "cu126"),
        ("13.0", "nightly", "2.17.0.dev20261224+cu132", "nightly/cu132"),
        ("13.2", "2.17.0.dev20261223", "2.17.0.dev20261223+cu132", "nightly/cu132"),
    ],
)
def test_the_build_is_the_toolkits_own_else_older_else_newer(public, cuda, wanted, label, page):
    found = stack(public.sources, cuda, wanted).torch
    assert (found.label, found.index, found.notes) == (label, page and f"{public.whl.torch_url}/{page}", ())


def test_the_pytorch_index_is_not_asked_when_pypi_has_the_build(public):
    resolver = Resolver(public.sources, X86)
    for cudnn in ("9.19", "9.24"):
        resolver.stack(Cell(cuda="13.0", torch="2.11", cudnn=cudnn))
    assert [r.path for r in public.main.requests + public.whl.requests] == [
        "/simple/torch/",
        "/simple/nvidia-cudnn-cu13/",
    ]


def test_yanked_and_early_releases_need_their_full_version(public):
    public.main.yanked.add(torch(public.folder, "2.14.1").name)
    torch(public.folder, "2.14.2rc1")
    found = [stack(public.sources, torch=wanted).torch.label for wanted in ("2.14", "latest", "2.14.1")]
    assert found == ["2.14.0+cu130", "2.14.0+cu130", "2.14.1+cu130"]


def test_a_release_newer_than_the_tables_tells_its_build_by_its_runtime(public):
    torch(public.folder, "7.0.0", requires=["nvidia-cuda-runtime==21.1.5"])
    fakes.wheel(public.folder, "nvidia-cuda-runtime", "21.1.5")
    torch(public.folder, "6.0.0", requires=[])
    assert stack(public.sources, "21.3", "latest").torch.label == "7.0.0+cu211"
    assert ending(stack, public.sources, "21.3", "6.0") == "skip no-matching-wheel"


def test_pypis_cpu_wheel_for_arm_is_never_taken(public):
    assert stack(public.sources, "13.0", "2.11", ARM).torch.label == "2.11.0+cu130"
    torch(public.root / "cu128", "2.10.0", ARM)  # The PyTorch index lists PyPI's wheels too.
    assert ending(stack, public.sources, "12.8", "2.10", ARM) == "skip no-matching-wheel"
    torch(public.root / "cu128", "2.10.0+cu128", ARM)
    found = locks(public.sources, "12.8", "2.10", Platform("3.12", ARM, "2.39"))
    assert [filename(pin.url) for pin in found.main if pin.name == "torch"] == [
        "torch-2.10.0+cu128-cp312-cp312-manylinux_2_28_aarch64.whl"
    ]


def test_an_unlabelled_arm_build_is_locked_from_the_pytorch_index(public):
    torch(public.folder, "2.5.1", tag="cp312-cp312-manylinux2014_aarch64")
    cuda_wheel = torch(public.root / "cu124", "2.5.1", tag="cp312-cp312-linux_aarch64")
    found = locks(public.sources, "12.4", "2.5", Platform("3.12", ARM, "2.39"))
    assert cuda_wheel.name in [filename(pin.url) for pin in found.main]


@pytest.mark.parametrize(
    "cell",
    [
        {"torch": "2.99"},
        {"torch": "2.8"},
        {"torch": "2.11.0+cu118"},
        {"cuda": "11.8", "torch": "nightly"},
        {"cudnn": "9.2"},
        {"python": "3.9"},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["public", "site"])
def test_what_does_not_exist_is_a_skip(request, kind, cell):
    assert ending(stack, request.getfixturevalue(kind).sources, **cell) == "skip no-matching-wheel"


@pytest.mark.parametrize(
    "cell",
    [{"torch": "2.12"}, {"cuda": "12.8"}, {"cudnn": "9.20"}, {"python": "3.11"}, {"torch": "2.11+cu129"}],
    ids=str,
)
def test_what_exists_is_an_error_in_a_mirror_or_a_folder_that_lacks_it(site, cell):
    folder = Sources(index=None, torch_index=None, wheelhouse=site.folder)
    assert [ending(stack, where, **cell) for where in (site.sources, folder)] == ["error mirror-incomplete"] * 2


@pytest.mark.parametrize("wanted", ["2.11", "2.99", "latest", "nightly"])
def test_a_wrong_address_is_never_a_skip(site, wanted):
    wrong = Sources(index=f"{site.main.root}/wrong", torch_index=f"{site.whl.root}/wrong")
    assert ending(stack, wrong, torch=wanted) == "error mirror-incomplete"


def test_a_folder_serves_labelled_builds_and_nightlies(site):
    for page in ("cu126", "nightly/cu132"):
        shutil.copytree(site.root / page, site.folder, dirs_exist_ok=True)
    folder = Sources(index=None, torch_index=None, wheelhouse=site.folder)
    assert pinned(locks(folder, "12.6", "2.11").main)["torch"] == "2.11.0+cu126"
    assert stack(folder, "13.2", "nightly").torch.label == "2.17.0.dev20261224+cu132"
    assert site.main.requests + site.whl.requests == []


FAULTS = [
    ({"status": 401}, "index-auth-failed", 1),
    ({"status": 403}, "index-auth-failed", 1),
    ({"status": 429}, "index-rate-limit", 4),
    ({"status": 500}, "index-unreachable", 4),
    ({"status": 503}, "index-unreachable", 4),
    ({"status": 200, "body": b"<html><a href='/in'>Sign in</a></html>"}, "index-unreachable", 1),
    ({"cut": True}, "index-unreachable", 1),
]


@pytest.mark.parametrize(("fault", "cause", "tries"), FAULTS)
@pytest.mark.parametrize("server", ["main", "whl"])
def test_a_faulty_index_is_an_error_after_bounded_tries(public, server, fault, cause, tries):
    getattr(public, server).fail("", **fault)
    assert ending(stack, public.sources, "12.6", "2.8") == f"error {cause}"
    assert len(getattr(public, server).requests) == tries


@pytest.mark.parametrize("status", [429, 502])
def test_a_passing_fault_is_outlasted(public, status):
    public.main.fail("", status=status, times=3)
    assert stack(public.sources).torch.label == "2.11.0+cu130"


def test_a_silent_index_is_not_waited_for_again(public, monkeypatch):
    resolver = Resolver(public.sources, X86)
    resolver.indexes.main("torch")
    monkeypatch.setattr(site_settings, "TIMEOUT", (5, 0.1))
    public.whl.fail("", stall=60)
    for cuda, wanted in (("12.6", "2.8"), ("13.0", "2.10"), ("11.8", "2.14")):
        assert ending(resolver.stack, Cell(cuda=cuda, torch=wanted)) == "error index-unreachable"
    assert len(public.whl.requests) <= 2


def test_a_closed_port_is_named():
    with pytest.raises(CellProblem, match="connection refused"):
        stack(Sources(index=f"http://127.0.0.1:{services.free_port()}", torch_index=None))


def test_an_unanswered_question_about_a_closer_build_is_noted(public):
    public.whl.fail("", status=503)
    found = stack(public.sources, "13.2", "2.11").torch
    assert (found.label, len(found.notes)) == ("2.11.0+cu130", 1)
    assert "cu132" in found.notes[0]


def test_the_pytorch_index_says_access_denied_for_what_it_lacks(public):
    public.whl.fail("cu11", status=403, body=b"<Code>AccessDenied</Code>")
    assert ending(stack, public.sources, "11.8", "2.14") == "skip no-matching-wheel"


@pytest.mark.parametrize(
    ("wanted", "release"), [("bundled", "9.19.0.56"), ("9.24", "9.24.1.1"), ("latest", "9.24.1.1"), ("image", None)]
)
def test_cudnn_is_the_only_difference_between_locks(site, wanted, release):
    found = locks(site.sources, cudnn=wanted)
    cudnn = {"nvidia-cudnn-cu13": release} if release else {}
    assert (pinned(found.main), found.cudnn_pinned) == ({"torch": "2.11.0", "numpy": "2.2.6", **cudnn}, "9.19.0.56")
    assert pinned(found.kernel) == {"cuda-bindings": "13.0.3", "nvidia-cuda-nvrtc": "13.0.88"}


@pytest.mark.parametrize("kind", ["json", "html", "folder"])
def test_a_lock_has_each_wheels_hash(site, kind):
    site.main.json_pages = kind == "json"
    found = locks(Sources(index=None, torch_index=None, wheelhouse=site.folder) if kind == "folder" else site.sources)
    pins = found.pins
    assert [p.sha256 for p in pins] == [
        hashlib.sha256((site.folder / filename(p.url)).read_bytes()).hexdigest() for p in pins
    ]


def test_a_built_in_cudnn_cannot_be_replaced(site):
    torch(site.folder, "2.11.0", requires=[])
    assert ending(locks, site.sources, cudnn="9.24") == "skip no-matching-wheel"


def test_a_stray_cpu_wheel_does_not_get_in(site, monkeypatch):
    stray = site.root / "stray"
    for folder, version in ((stray, "2.11.0"), (stray, "2.11.0+cpu"), (site.folder, "2.11.0+cpu")):
        torch(folder, version, requires=[])
    with fakes.Index(stray) as cpu:
        (site.root / "uv.toml").write_text(f'[[index]]\nurl = "{cpu.url}"')
        for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
            monkeypatch.setenv(name, cpu.url)
        for name in ("UV_FIND_LINKS", "PIP_FIND_LINKS"):
            monkeypatch.setenv(name, str(stray))
        monkeypatch.setenv("UV_CONFIG_FILE", str(site.root / "uv.toml"))
        found = locks(site_settings.prepare(Site(index_url=site.main.url, torch_index_url=site.whl.torch_url)))
    assert (pinned(found.main)["torch"], found.cudnn_pinned, cpu.requests) == ("2.11.0", "9.19.0.56", [])


@pytest.mark.parametrize(
    "login", [("ann", "hunter22"), ("ann@corp", 'hunter 2"#/\\'), ("hunter-token", ""), ("ann", "hunter€")]
)
def test_a_login_is_used_and_never_saved(site, login):
    site.main.login = login
    found = locks(site_settings.prepare(Site(index_url=site.main.login_url, torch_index_url=site.whl.torch_url)))
    assert "hunter" not in repr(found)
    assert [path for path in (site.root / "home").rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []


def test_a_wrong_login_is_not_repeated(site):
    site.main.login = ("ann", "hunter22")
    where = site_settings.prepare(Site(index_url=site.main.login_url, torch_index_url=site.whl.torch_url))
    site.main.login = ("ann", "changed")
    with pytest.raises(CellProblem, match="401") as raised:
        stack(where)
    assert "hunter" not in raised.value.summary


@pytest.mark.parametrize("path", ["/numpy/", r"torch-.*whl"])
@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, "index-auth-failed"),
        (403, "index-auth-failed"),
        (404, "mirror-incomplete"),
        (429, "index-rate-limit"),
        (503, "index-unreachable"),
    ],
)
def test_a_fault_while_locking_is_an_error(site, path, status, cause):
    site.main.fail(path, status=status)
    assert ending(locks, site.sources) == f"error {cause}"


def test_a_mirror_that_lacks_a_dependencys_version_is_an_error(site):
    torch(site.folder, "2.11.0", requires=["nvidia-cudnn-cu13==9.20.0.48"])
    assert ending(locks, site.sources) == "error mirror-incomplete"


def test_a_mirror_that_lacks_a_dependencys_range_is_an_error(site):
    torch(site.folder, "2.11.0", requires=["cuda-bindings>=13.1,<14"])
    assert ending(locks, site.sources) == "error mirror-incomplete"


def test_a_mirror_that_lacks_a_dependency_for_this_cpu_is_an_error(site):
    torch(site.folder, "2.11.0", requires=["triton==3.6.0"])
    fakes.wheel(site.folder, "triton", "3.6.0", tag=fakes.linux_tag("3.12", ARM))
    assert ending(locks, site.sources) == "error mirror-incomplete"


def test_a_build_is_locked_although_its_index_refuses_other_names(site):
    site.whl.fail("numpy|nvidia", status=403)
    assert pinned(locks(site.sources, "12.6", "2.11").main)["torch"] == "2.11.0+cu126"


def test_each_wheel_in_a_folder_keeps_its_own_requirements(tmp_path):
    names = [f"link{number}" for number in range(12)]
    for name, needs in itertools.zip_longest(names, names[1:]):
        fakes.wheel(tmp_path / "chain", name, "1", requires=[needs] if needs else [])
    locker = Locker(site_settings.prepare(Site(wheelhouse=str(tmp_path / "chain"))))
    assert {pin.name for pin in locker.lock(names[:1], Platform("3.12", X86, "2.39"))} == set(names)


def test_an_old_glibc_is_the_combinations_fault(site):
    assert ending(locks, site.sources, platform=Platform("3.12", X86, "2.27")) == "fail glibc-too-old"


@pytest.mark.wheels
@pytest.mark.parametrize(
    ("arch", "cuda", "wanted", "cudnn"), [(X86, "12.8", "2.8", "9.10.2.21"), (ARM, "13.0", "2.11", "9.19.0.56")]
)
def test_real_metadata(site, monkeypatch, arch, cuda, wanted, cudnn):
    monkeypatch.delenv("UV_HTTP_RETRIES")
    real = site_settings.prepare(Site(torch_index_url=site.whl.torch_url))
    found = locks(real, cuda, wanted, Platform("3.12", arch, "2.39"), cudnn="9.24.0")
    assert (found.cudnn_pinned, pinned(found.main)[f"nvidia-cudnn-cu{cuda[:2]}"]) == (cudnn, "9.24.0.43")
    assert all(pin.sha256 and (arch in pin.url or "-any.whl" in pin.url) for pin in found.pins)
