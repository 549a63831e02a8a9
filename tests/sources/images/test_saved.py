"""Saved images in each of their forms, what their layers add up to, and the archives that are refused."""

import bz2
import gzip
import json
import lzma
import os
import tarfile
import threading

import pytest
import zstandard

from tests.support.layered import (
    PROGRAM,
    RECORD,
    TRICKY,
    TRICKY_MARKS,
    Blobs,
    digest,
    hard_link,
    link,
    marked,
    marks,
    tar,
    write_folder,
)
from validator.binaries.trees import ListedTree
from validator.commands import clean
from validator.commands.image_reading import read_saved
from validator.sources.images import cache, layers, streams
from validator.sources.images.saved import looks_like_saved_image
from validator.util.disk import home
from validator.util.errors import Cancelled, UsageError
from validator.util.tasks import Task

PACKERS = {"tar": bytes, "gz": gzip.compress, "zst": zstandard.compress, "xz": lzma.compress, "bz2": bz2.compress}


@pytest.fixture
def saved(tmp_path):
    def write(files, form="tar"):
        if form == "folder":
            return write_folder(tmp_path / "image", files)
        (tmp_path / "image.tar").write_bytes(PACKERS[form](tar(files)))
        return tmp_path / "image.tar"

    return write


def layout(*stacked, **options):
    blobs = Blobs()
    return blobs.layout(blobs.image(*stacked, **options))


def old_docker_archive(*stacked):
    """As Docker wrote it before version 25: a layer that occurs twice is a link the second time."""
    archives = [tar(layer) if isinstance(layer, dict) else layer for layer in stacked]
    config = json.dumps({"architecture": "amd64", "rootfs": {"diff_ids": [*map(digest, archives)]}}).encode()
    files = {
        f"{place}/layer.tar": archive if archives.index(archive) == place else link("../0/layer.tar")
        for place, archive in enumerate(archives)
    }
    name = f"{digest(config)[7:]}.json"
    manifest = [{"Config": name, "RepoTags": None, "Layers": list(files)}]
    return {**files, name: config, "manifest.json": json.dumps(manifest).encode(), "repositories": b"{}"}


def listing(path, arch=None):
    (found,) = read_saved(path, Task(), arch)
    return found.listing


def refusal(path):
    with pytest.raises(UsageError) as raised:
        read_saved(path, Task())
    assert str(raised.value).startswith(f"cannot read {path}: ")
    return str(raised.value)


def forbid_reading(monkeypatch):
    monkeypatch.setattr(layers, "read_layer", lambda *_: pytest.fail("a layer was read again"))


@pytest.mark.parametrize("form", ["folder", *PACKERS])
@pytest.mark.parametrize("files", [layout(*TRICKY), old_docker_archive(*TRICKY)], ids=["oci", "docker"])
def test_every_form_gives_the_same_files_and_is_read_once(saved, monkeypatch, files, form):
    path = saved(files, form)
    found = listing(path)
    assert looks_like_saved_image(path)
    assert marks(found) == TRICKY_MARKS
    assert found.texts == ((f"/{RECORD}", "libe.so,,\n"),)
    tree = ListedTree(found)
    assert (tree.binary("/now-a-link/new.so").path, tree.binary("/loop.so")) == ("/opaque/new.so", None)
    forbid_reading(monkeypatch)
    assert listing(path) == found


@pytest.mark.parametrize("compression", ["zstd", ""])
def test_layers_are_shared_whatever_their_compression(saved, monkeypatch, compression):
    assert marks(listing(saved(layout(*TRICKY, compression=compression)))) == TRICKY_MARKS
    forbid_reading(monkeypatch)
    assert marks(listing(saved(layout(*TRICKY)))) == TRICKY_MARKS


@pytest.mark.parametrize("form", ["tar", "gz"])
def test_a_layer_can_be_empty_or_occur_twice(saved, form):
    files = old_docker_archive({"a.so": marked(1)}, {}, b"", {".wh.a.so": b""}, {"a.so": marked(1)})
    assert marks(listing(saved(files, form))) == {"/a.so": 1}


def test_a_layer_in_several_compressed_pieces_is_read_to_its_end():
    archive = tar({"a.so": marked(1), "b.so": marked(2)})
    for pack in (gzip.compress, zstandard.compress):
        pieces = [pack(archive[:1000]), pack(archive[1000:])]
        assert layers.read_layer(pieces, 1, cache.scratch(), Task())[0] == digest(archive)


def test_a_hard_link_to_a_lower_layer_is_followed_or_said_to_be_unread(saved):
    upper = {"b.so": hard_link("a.so"), "c.so": hard_link("c.txt")}
    found = listing(saved(layout({"a.so": marked(1), "c.txt": marked(2)}, upper)))
    assert (marks(found), found.unread) == ({"/a.so": 1, "/b.so": 1}, ("/c.so",))


def test_an_installers_cache_counts_only_where_an_environment_links_to_it(saved):
    cached = {f"root/.cache/uv/archive-v0/{name}.so": marked(number) for number, name in enumerate("abc")}
    links = {
        "site/a.so": link("/root/.cache/uv/archive-v0/a.so"),
        "site/b.so": link("../root/.cache/uv/archive-v0/b.so"),
    }
    assert marks(listing(saved(layout(cached, links)))) == {"/site/a.so": 0, "/site/b.so": 1}
    assert marks(listing(saved(layout(cached, links, {"root/.wh..cache": b""})))) == {}


def test_the_configuration_comes_with_the_files(saved):
    config = {"Env": ["A=b=c"], "Entrypoint": ["/run"], "Cmd": ["-x"], "Labels": None, "WorkingDir": ""}
    (found,) = read_saved(saved(layout({}, arch="arm64", config=config)), Task())
    stated = found.image.configuration
    assert (stated.arch, stated.env, stated.command) == ("aarch64", {"A": "b=c"}, ("/run", "-x"))


def test_each_image_in_an_archive_is_read_once_for_the_wanted_cpu(saved):
    blobs = Blobs()
    arm, x86, other = (blobs.image({"a.so": marked(n)}, arch=a) for n, a in enumerate(["arm64", "amd64", "amd64"]))
    attestation, unsaved = blobs.image({}, arch="unknown", os="unknown"), Blobs().image({}, arch="s390x")
    named = {"app:1": blobs.index(arm, x86, attestation, unsaved), "app:2": other, "app:latest": other}
    entries = [{**entry, "annotations": {"io.containerd.image.name": name}} for name, entry in named.items()]
    path = saved(blobs.layout(*entries))

    def read(arch):
        return [(f.image.name, f.image.other_archs, marks(f.listing)) for f in read_saved(path, Task(), arch)]

    assert read(None) == [(f"{path} (app:1)", ("aarch64",), {"/a.so": 1}), (f"{path} (app:2)", (), {"/a.so": 2})]
    assert read("aarch64") == [(f"{path} (app:1)", ("x86_64",), {"/a.so": 0}), (f"{path} (app:2)", (), {"/a.so": 2})]


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


WHOLE = tar({"a.so": PROGRAM, "b.so": PROGRAM})
BAD_LAYERS = {
    "'../etc/a.so' leads out of the archive's root": {"../etc/a.so": PROGRAM},
    "'usr/../../a.py' leads out": {"usr/../../a.py": b""},
    "'../../etc/passwd' leads out": {"a.py": hard_link("../../etc/passwd")},
    "behind symbolic links that loop": {"a": link("b"), "b": link("a"), "a/c.so": PROGRAM},
    "the archive loops|not a whole tar": header("a", 0) + header("b", -512) + bytes(1024),
    "unpacks to more than 1.0 GB; the limit is 100 times its size": header("a.so", 10**12),
    "a header of more than 1 MB": header("a", 10**8, tarfile.XHDTYPE),
    "a path of more than 4096": {"a/" * 3000: b""},
    "ends in the middle of /a.so": WHOLE[:2000],
    "not a whole tar archive .bad checksum": WHOLE.replace(b"b.so", b"c.so"),
}


@pytest.mark.parametrize("form", ["tar", "gz"])
@pytest.mark.parametrize("words", BAD_LAYERS)
def test_a_bad_layer_is_refused_and_nothing_is_written(saved, tmp_path, words, form):
    path = saved(layout(BAD_LAYERS[words]), form)
    with pytest.raises(UsageError, match=words):
        read_saved(path, Task())
    assert list(tmp_path.iterdir()) == [path]


def test_what_follows_an_archives_end_counts_towards_the_limit(saved, monkeypatch):
    monkeypatch.setattr(streams, "FREE_INFLATION", 10**6)
    assert "unpacks to more than" in refusal(saved(layout(WHOLE + bytes(10**7), compression="zstd")))


def test_the_number_of_files_is_limited(saved, monkeypatch):
    monkeypatch.setattr(layers, "MOST_FILES", 1)
    assert "more than 1 files" in refusal(saved(layout(WHOLE)))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (gzip.compress(tar({"a.so": marked(1)})), "does not match its digest"),
        (gzip.compress(WHOLE)[:-100], "damaged or cut short"),
        (zstandard.compress(WHOLE)[:-100], "damaged|cut short|ends in the middle"),
        (None, "it is missing or damaged"),
    ],
    ids=["other", "short gzip", "short zstd", "absent"],
)
def test_a_layer_that_is_not_the_listed_one_is_refused_and_not_cached(saved, content, words):
    blobs = Blobs()
    image = blobs.image(WHOLE)
    del blobs[name := blobs.layers(image)[0]]
    blobs |= {name: content} if content else {}
    with pytest.raises(UsageError, match=f"layer {digest(WHOLE)[:19]}: .*({words})"):
        read_saved(saved(blobs.layout(image)), Task())
    assert marks(listing(saved(layout(WHOLE)))) == {"/a.so": 0, "/b.so": 0}


def changed(files, old, new):
    return {name: data.replace(old, new) if isinstance(data, bytes) else data for name, data in files.items()}


OLD = old_docker_archive({"a.so": PROGRAM})


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"bin/sh": PROGRAM}, "no index.json or manifest.json"),
        ({"index.json": b"{"}, "its index.json is not valid"),
        ({"index.json": b'{"manifests": [{"digest": "sha256:../../x", "size": 1}]}'}, "manifests.0.digest"),
        (layout({}, os="windows"), "no whole Linux container image"),
        (changed(layout({}), b'"amd64", "os": "linux", "config"', b'"arm64", "os": "linux", "config"'), "its digest"),
        (changed(OLD, b"amd64", b"arm64"), "its configuration does not match its digest"),
        (changed(OLD, b'["0/layer.tar"]', b"[]"), "lists 0 layers and its configuration 1"),
        (changed(OLD, b'"0/layer.tar"', b'"../layer.tar"'), "leads out"),
        (OLD | {"0/layer.tar": link("../../outside")}, "leads out"),
        (OLD | {"0/layer.tar": link("layer.tar")}, "its symbolic links loop"),
    ],
)
def test_an_archive_that_is_no_image_is_refused(saved, files, words):
    assert words in refusal(saved(files))


@pytest.mark.parametrize("form", ["tar", "gz"])
def test_an_archive_that_was_cut_short_is_refused(saved, form):
    path = saved(OLD, form)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UsageError, match=r"cut short|not a whole tar"):
        read_saved(path, Task())


def test_other_files_and_folders_do_not_look_like_saved_images(tmp_path):
    write_folder(tmp_path, {"a.so": PROGRAM, "empty": b"", "zeros": bytes(1024), "web/manifest.json": b"{}"})
    os.mkfifo(tmp_path / "pipe")
    assert not any(map(looks_like_saved_image, [tmp_path, tmp_path / "absent", *tmp_path.iterdir()]))


@pytest.mark.parametrize("form", ["tar", "gz"])
@pytest.mark.parametrize("damage", ["", "[]", '{"changes": [1]}'])
def test_a_damaged_cache_is_filled_again(saved, damage, form):
    path = saved(layout(*TRICKY), form)
    found = listing(path)
    for file in home().glob("cache/audits/*"):
        file.write_text(damage)
    assert listing(path) == found


def test_a_replaced_archive_is_not_taken_for_the_old_one(saved):
    for number in (1, 2):
        assert marks(listing(saved(layout({"a.so": marked(number)}), "gz"))) == {"/a.so": number}


def test_clean_removes_the_cache(saved):
    listing(saved(layout(*TRICKY)))
    assert [item.name for item in clean.clean("local", dry_run=False)] == [cache.scratch()]
    assert list(home().glob("cache/*/*")) == []


def test_reading_can_be_interrupted(saved):
    (stop := threading.Event()).set()
    with pytest.raises(Cancelled):
        read_saved(saved(layout(*TRICKY)), Task(cancelled=stop))
