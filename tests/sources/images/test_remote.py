"""Images in a real registry, and the faults of a download, which take a stand-in for one."""

import base64
import json
import os
import secrets

import pytest
from urllib3 import Retry

from tests.support import fakes
from tests.support.layered import TRICKY, TRICKY_MARKS, Blobs, marked, marks
from validator.commands.image_reading import read_image
from validator.matrix.image_names import is_image_name
from validator.sources.site_settings import Sources, basic_authorization
from validator.util.errors import UsageError, ValidatorError
from validator.util.tasks import Silence, Task


def read(name, arch=None, task=None):
    return read_image(name, Sources(), task or Task(), arch, "registry")


@pytest.fixture
def name(registry):
    return f"{registry}/test/{secrets.token_hex(4)}:1"


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_an_image_is_read_by_tag_and_by_digest(name, compression):
    blobs = Blobs()
    image = blobs.image(*TRICKY, compression=compression, config={"Env": ["NVIDIA_REQUIRE_CUDA=cuda>=13.0"]})
    found = read(blobs.push(name, image))
    assert (marks(found.listing), found.image.digest) == (TRICKY_MARKS, image["digest"])
    assert found.image.configuration.env == {"NVIDIA_REQUIRE_CUDA": "cuda>=13.0"}
    assert read(f"{name}@{image['digest']}").listing == found.listing


@pytest.mark.parametrize(("wanted", "mark"), [(None, 3), ("x86_64", 3), ("aarch64", 0), ("ppc64le", 3)])
def test_of_several_platforms_the_wanted_one_is_read(name, wanted, mark):
    blobs = Blobs()
    platforms = [("arm64", "linux"), ("unknown", "unknown"), ("amd64", "windows"), ("amd64", "linux")]
    index = blobs.index(
        *(blobs.image({"a.so": marked(n)}, arch=a, os=system) for n, (a, system) in enumerate(platforms))
    )
    found = read(blobs.push(name, index), wanted)
    assert (marks(found.listing), found.image.digest) == ({"/a.so": mark}, index["digest"])
    assert {found.image.configuration.arch, *found.image.other_archs} == {"x86_64", "aarch64"}


def test_an_absent_image_and_a_windows_image_are_named(name, registry):
    with pytest.raises(UsageError, match=f"cannot find {name}: {registry} has no such image"):
        read(name)
    blobs = Blobs()
    with pytest.raises(ValidatorError, match="not a Linux container image"):
        read(blobs.push(name, blobs.image({}, os="windows")))


def test_the_registry_is_asked_when_no_engine_answers(name, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(UsageError, match=r"no Docker engine answers, and .* has no such image"):
        read_image(name, Sources(), Task())
    blobs = Blobs()
    assert read_image(blobs.push(name, blobs.image({})), Sources(), Task()).image.origin == "registry"


class Registry(fakes.Index):
    """Wants a token, and sends its clients to another server for the layers, as public registries do."""

    ranges = True

    def __init__(self, storage=None):
        super().__init__()
        self.storage, self.blobs, self.tags = storage, storage.blobs if storage else Blobs(), {}

    def answer(self, request):
        given, last = request.headers.get("authorization"), request.path.rpartition("/")[2]
        if not self.storage:
            start = int(request.headers.get("range", "bytes=0-")[6:-1]) if self.ranges else 0
            return (206 if start else 200), {}, self.blobs[last][start:]
        if request.path == "/token":
            return (
                (200, {}, b'{"token": "t"}')
                if given == (self.login and basic_authorization(*self.login))
                else (401, {}, b"")
            )
        if given != "Bearer t":
            return 401, {"WWW-Authenticate": f'Bearer realm="{self.root}/token"'}, b""
        if "/blobs/" in request.path:
            return 307, {"Location": f"{self.storage.root}/{last}"}, b""
        return 200, {}, self.blobs[self.tags.get(last, last)]

    def offer(self, *layers):
        image = self.blobs.image(*layers)
        self.tags["1"], self.layers = image["digest"], self.blobs.layers(image)
        return f"{self.address}/app:1"

    def fetched(self, layer):
        return [request for request in self.storage.requests if layer in request.path]


@pytest.fixture
def server(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text('{"auths": {}}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(Retry, "sleep", lambda *_: None)
    with Registry() as storage, Registry(storage) as registry:
        yield registry


def test_only_new_layers_are_fetched_and_their_bytes_are_shown(server):
    class Stages(Silence):
        def __init__(self):
            self.seen = []

        def stage(self, name, text, passing):
            self.seen.append(text)

    read(server.offer(TRICKY[0]))
    assert marks(read(server.offer(*TRICKY), task=Task(progress=(stages := Stages()))).listing) == TRICKY_MARKS
    assert [len(server.fetched(layer)) for layer in server.layers] == [1, 1]
    size = f"{len(server.blobs[server.layers[1]]) / 1000:.0f} kB"
    assert (stages.seen[0], stages.seen[-1]) == (
        f"reading 1 layer, {size} (1 more in the cache)",
        f"read {size} of {size}",
    )


@pytest.mark.parametrize("kept_by", ["file", "helper"])
def test_the_login_is_dockers_and_stays_with_the_registry(server, tmp_path, monkeypatch, kept_by):
    server.login, name = ("ann", "hunter22"), server.offer({"a.so": marked(1)})
    with pytest.raises(ValidatorError, match=f"HTTP 401; check the name, or run `docker login {server.address}`"):
        read(name)
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\ncat >/dev/null; echo '{"Username": "ann", "Secret": "hunter22"}'\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    in_file = {"auths": {server.address: {"auth": base64.b64encode(b"ann:hunter22").decode()}}}
    (tmp_path / "config.json").write_text(json.dumps(in_file if kept_by == "file" else {"credsStore": "test"}))
    assert marks(read(name).listing) == {"/a.so": 1}
    assert [request.headers.get("authorization") for request in server.storage.requests] == [None, None]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_is_taken_up_again(server, ranges):
    name = server.offer({"data": os.urandom(5 << 20), "a.so": marked(1)})
    server.storage.ranges = ranges
    server.storage.fail(server.layers[0], cut=True, times=1)
    assert marks(read(name).listing) == {"/a.so": 1}
    assert ["range" in request.headers for request in server.fetched(server.layers[0])] == [False, True]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"status": 200, "body": b""}, r"keeps breaking off, at byte 0 .*registry-unreachable"),
        ({"status": 429}, "registry-rate-limit"),
        ({"status": 404, "body": b"BLOB_UNKNOWN"}, "the registry does not have it"),
        ({"status": 200, "body": bytes(1 << 20)}, "longer than its manifest says"),
    ],
)
def test_a_layer_that_does_not_arrive_is_an_error(server, fault, words):
    name = server.offer({"a.so": marked(1)})
    server.storage.fail(server.layers[0], **fault)
    with pytest.raises(ValidatorError, match=words):
        read(name)


def test_a_manifest_must_be_the_one_that_was_pinned(server):
    name, pinned = server.offer({}), f"sha256:{'0' * 64}"
    server.tags[pinned] = server.tags["1"]
    with pytest.raises(ValidatorError, match="its manifest does not match its digest"):
        read(f"{name}@{pinned}")


def test_a_mistyped_path_is_not_an_image_name():
    names = ["ubuntu", "nvidia/cuda:13.0.1-base", "Host.test:5000/a/b_c:V1", f"a@sha256:{'0' * 64}", "app:1.json"]
    paths = [
        "./app",
        "../a/b",
        "/tmp/app",
        "dist/a-1-py3-none-any.whl",
        "image.tar",
        "dist/*.whl",
        "C:\\app",
        "My App",
        "",
    ]
    assert [text for text in names + paths if is_image_name(text)] == names
