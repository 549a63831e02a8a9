"""What locking fetches, which wheel it pins, and when a saved lock stops being used."""

import hashlib
import os
import random
import subprocess

import pytest

from tests.support import fakes
from tests.support.plain_index import PlainIndex
from validator.matrix import spellings
from validator.matrix.model import Cell
from validator.model import Pin
from validator.resolving import user_files, wheel_files
from validator.resolving.locks import Locker, Platform, filename
from validator.resolving.resolver import Resolver
from validator.sources.site_settings import Sources
from validator.store.client import package_key
from validator.util.errors import CellProblem
from validator.util.tasks import Task

PLATFORM = Platform("3.12", "x86_64", "2.39")
LARGE = 300_000
SERVERS = [("head",), ("head", "etags"), ("head", "ranges"), ("ranges",), ("head", "metadata", "etags")]


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
    monkeypatch.setattr(wheel_files, "LARGE_BYTES", LARGE)


def large(folder, name, version, requires=(), tag="py3-none-any"):
    return fakes.wheel(folder, name, version, {f"{name}.bin": random.Random(1).randbytes(4 * LARGE)}, requires, tag)


def locker(index):
    return Locker(Sources(index=index.url, torch_index=None))


def versions_in(pins):
    return {pin.name: pin.version for pin in pins}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("abilities", [("head", "ranges"), ("ranges",), ("head", "metadata")], ids="+".join)
@pytest.mark.parametrize("direct", [False, True], ids=["listed", "by URL"])
def test_locking_downloads_no_large_wheel_and_still_knows_its_size(tmp_path, abilities, direct):
    if direct and "ranges" not in abilities:
        abilities += ("ranges",)  # Only a page can promise a metadata file.
    wheels = [large(tmp_path, "big", "1", ["bigger"]), large(tmp_path, "bigger", "2")]
    with PlainIndex(tmp_path, *abilities) as index:
        wanted = f"big @ {index.url}/files/{wheels[0].name}" if direct else "big"
        pins = locker(index).lock([wanted], PLATFORM, task=Task())
    assert [(pin.name, pin.size) for pin in pins] == [(w.name.partition("-")[0], w.stat().st_size) for w in wheels]
    assert (index.downloads, index.bytes_served < LARGE) == ([], True)


def test_a_wheel_that_must_be_downloaded_to_be_read_is_downloaded_only_to_be_installed(tmp_path):
    wheel = large(tmp_path, "big", "1")
    with PlainIndex(tmp_path, "head") as index:
        with pytest.raises(CellProblem, match="neither metadata files nor range requests"):
            locker(index).lock(["big"], PLATFORM)
        assert index.downloads == []
        for task in (Task(), Task(), None):
            assert [pin.sha256 for pin in locker(index).lock(["big"], PLATFORM, task=task)] == [sha256(wheel)]
    assert index.downloads == [wheel.name]


def test_a_release_that_torch_rules_out_is_not_downloaded_nor_is_a_replaced_cudnn(tmp_path):
    needs = ["nvidia-cudnn-cu13==9.19.0.56", "nvidia-cublas==13.0"]
    kept = [
        large(tmp_path, "torch", "2.11.0", needs, fakes.linux_tag("3.12", "x86_64")),
        large(tmp_path, "nvidia-cudnn-cu13", "9.24.1.1", ["nvidia-cublas"]),
        large(tmp_path, "nvidia-cublas", "13.0"),
        fakes.wheel(tmp_path, "numpy", "2.2.6"),
        fakes.wheel(tmp_path, "cuda-bindings", "13.0.3"),
    ]
    large(tmp_path, "nvidia-cudnn-cu13", "9.19.0.56")
    large(tmp_path, "nvidia-cublas", "13.1")
    with PlainIndex(tmp_path, "head") as index:
        resolver = Resolver(Sources(index=index.url, torch_index=None), "x86_64")
        stack = resolver.stack(Cell(cuda="13.0", torch="2.11", cudnn="9.24"))
        resolver.locks(stack, PLATFORM, True, ["nvidia-cublas"], Task())
    assert sorted(index.downloads) == sorted(wheel.name for wheel in kept)


def test_a_promised_metadata_file_that_is_missing_is_no_fault(tmp_path):
    large(tmp_path, "big", "1", ["small"])
    fakes.wheel(tmp_path, "small", "2")
    with PlainIndex(tmp_path, "head", "ranges", "metadata") as index:
        index.fail(r"\.metadata$", status=404)
        assert versions_in(locker(index).lock(["big"], PLATFORM)) == {"big": "1", "small": "2"}


@pytest.mark.parametrize("kind", ["index", "folder"])
def test_the_highest_build_number_is_pinned_with_its_own_requirements(tmp_path, kind):
    for build in ("", "1-", "2-", "10-", "3-"):
        fakes.wheel(tmp_path, "mine", "1", requires=["fix"] * (build == "10-"), tag=f"{build}py3-none-any")
    fakes.wheel(tmp_path, "fix", "1")
    with fakes.Index(tmp_path) as index:
        index.yanked.add(fakes.wheel(tmp_path, "mine", "1", tag="11-py3-none-any").name)
        if kind == "folder":
            (tmp_path / "mine-1-11-py3-none-any.whl").unlink()
        chosen = locker(index) if kind == "index" else Locker(Sources(index=None, wheelhouse=tmp_path))
        pins = chosen.lock(["mine"], PLATFORM)
    assert [filename(pin.url) for pin in pins] == ["fix-1-py3-none-any.whl", "mine-1-10-py3-none-any.whl"]


def test_a_saved_lock_is_used_until_a_page_that_it_depends_on_changes(tmp_path, monkeypatch):
    fakes.wheel(tmp_path, "mine", "1.0")
    with fakes.Index(tmp_path) as index:
        first = locker(index).lock(["mine"], PLATFORM)
        with monkeypatch.context() as patched:
            patched.delattr(subprocess, "run")
            index.requests.clear()
            assert locker(index).lock(["mine"], PLATFORM) == first
            assert [request.path for request in index.requests] == ["/simple/mine/"]
        fakes.wheel(tmp_path, "helper", "1")
        fakes.wheel(tmp_path, "mine", "1.1", requires=["helper>=2"])
        assert versions_in(locker(index).lock(["mine"], PLATFORM)) == {"mine": "1.0"}
        fakes.wheel(tmp_path, "helper", "2")  # It is not in the saved lock, and yet it decides.
        assert versions_in(locker(index).lock(["mine"], PLATFORM)) == {"mine": "1.1", "helper": "2"}


@pytest.mark.parametrize("abilities", [*SERVERS, ("hashes", "head", "ranges")], ids="+".join)
@pytest.mark.parametrize("direct", [False, True], ids=["listed", "by URL"])
def test_a_replaced_wheel_of_the_same_size_gets_its_own_hash(tmp_path, abilities, direct):
    with PlainIndex(tmp_path, *abilities) as index:
        for text in ("a = 1", "a = 2", "a = 1"):
            wheel = fakes.wheel(tmp_path, "mine", "1", {"mine.py": text})
            fresh, wanted = locker(index), f"mine @ {index.url}/files/{wheel.name}" if direct else "mine"
            (pin,) = fresh.with_hashes(fresh.lock([wanted], PLATFORM), Task())
            assert (pin.url, pin.sha256) == (f"{index.url}/files/{wheel.name}", sha256(wheel))


def test_a_wheel_by_url_may_require_another_by_url(tmp_path):
    with PlainIndex(tmp_path, "head", "ranges") as index:
        inner = f"{index.url}/files/{large(tmp_path, 'inner', '1').name}"
        outer = f"{index.url}/files/{fakes.wheel(tmp_path, 'outer', '1', requires=[f'inner @ {inner}']).name}"
        pins = locker(index).lock([f"outer@{outer} ; python_version > '3'"], PLATFORM)
    assert ([pin.url for pin in pins], index.downloads) == ([inner, outer], [])


def test_a_refusal_names_the_real_address(tmp_path):
    with fakes.Index(tmp_path) as index:
        url = f"{index.url}/files/{fakes.wheel(tmp_path, 'mine', '1', tag='cp38-cp38-win_amd64').name}"
        with pytest.raises(CellProblem) as raised:
            locker(index).lock([f"mine @ {url}"], PLATFORM)
    assert raised.value.summary.count("127.0.0.1") == raised.value.summary.count(index.address)


def test_store_keys_are_those_of_layout_1():
    pin = Pin(name="torch", version="2.11.0+cu130", url="https://example.org/torch.whl", sha256="ab" * 32)
    assert package_key(pin) == "torch-2.11.0+cu130-abababababababab"


@pytest.mark.parametrize("pattern", ["p [v2]/w/*.whl", "p*/w/m-[0-9].whl", "*/w/m-1.whl", "p [v2]/w/m-[12].whl"])
def test_a_folder_with_brackets_in_its_name_is_found(tmp_path, pattern):
    wheel = tmp_path / "top [1]" / "p [v2]" / "w" / "m-1.whl"
    wheel.parent.mkdir(parents=True)
    wheel.touch()
    assert user_files.matching(tmp_path / "top [1]" / pattern) == [wheel]


@pytest.mark.parametrize("text", ["http://", "https:///whl", "://", "file://", "http://[", "http://h:x/", "ftp://h/w"])
def test_a_torch_url_that_leads_nowhere_is_refused(text):
    with pytest.raises(spellings.BadValue, match="not the URL of an index"):
        spellings.value("torch", text)
