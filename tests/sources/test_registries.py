"""Tags, tokens and manifests, and the choice of a base, against a registry on loopback."""

import base64
import json
from dataclasses import replace

import pytest
from packaging.version import Version
from urllib3 import Retry

from tests.support import fakes
from validator.catalog.images import DEFAULT_TEMPLATE
from validator.matrix.image_names import Reference
from validator.resolving import base_images
from validator.resolving.stacks import Stack
from validator.resolving.torch_builds import TorchBuild
from validator.sources import site_settings
from validator.sources.registries import Registries, RemoteImage
from validator.sources.site_settings import Sources, basic_authorization
from validator.util import redact
from validator.util.errors import CellProblem

STACK = Stack("12.8", TorchBuild(Version("2.8.0"), "cu128", ("3.12",)), "bundled", None, "ubuntu24.04", "runtime")


class Registry(fakes.Index):
    """Has one repository, `cuda`. A document that is a list is served as linked pages."""

    scheme = None
    token = "first"
    realm_for_bad_tokens = "token"

    def __init__(self):
        super().__init__()
        self.documents = {}

    def answer(self, request):
        given, basic = request.headers.get("authorization"), self.login and basic_authorization(*self.login)
        if request.path == "/token":
            return (200, {}, json.dumps({"token": self.token}).encode()) if given == basic else (401, {}, b"")
        if self.scheme and given != (basic if self.scheme == "Basic" else f"Bearer {self.token}"):
            realm = self.realm_for_bad_tokens if given else "token"
            return 401, {"WWW-Authenticate": f'{self.scheme} realm="{self.root}/{realm}",service="tests"'}, b""
        document = self.documents.get(request.path.removeprefix("/v2/cuda/"))
        if document is None:
            return 404, {}, b'{"errors": [{"code": "NAME_UNKNOWN"}]}'
        headers = {"Docker-Content-Digest": f"sha256:{request.path.rpartition('/')[2]}"}
        if isinstance(document, list):
            headers |= {"Link": f'<{request.path}?last=x>; rel="next"'} if document[1:] else {}
            document = document.pop(0)
        return 200, headers, json.dumps(document).encode()

    def offer(self, *tags):
        self.documents["tags/list"] = {"tags": tags}

    def add_image(self, tag, arch):
        self.documents[f"manifests/{tag}"] = {"config": {"digest": f"c{tag}"}, "layers": [{"size": 5}, {"size": 7}]}
        self.documents[f"blobs/c{tag}"] = {
            "architecture": arch,
            "config": {"Env": [f"ARCH={arch}", "NEEDS=cuda>=12.8"]},
        }


@pytest.fixture
def server(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text('{"auths": {}}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(Retry, "sleep", lambda *_: None)
    monkeypatch.setattr(redact, "_secrets", set())
    with Registry() as registry:
        registry.repository = f"{registry.address}/cuda"
        registry.template = registry.repository + ":{cuda}-{flavor}-{os}"
        yield registry


@pytest.fixture
def client():
    return Registries(Sources())


def cause_of(work, *args):
    with pytest.raises(CellProblem) as raised:
        work(*args)
    return f"{raised.value.verdict} {raised.value.cause}"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest")),
        ("nvidia/cuda:13.0.0-base", ("docker.io", "nvidia/cuda", "13.0.0-base")),
        ("index.docker.io/nvidia/cuda:1", ("docker.io", "nvidia/cuda", "1")),
        ("docker.io/ubuntu:1", ("docker.io", "library/ubuntu", "1")),
        ("localhost/app", ("localhost", "app", "latest")),
        ("registry.test:5000/a/b", ("registry.test:5000", "a/b", "latest")),
        ("registry.test/a:1@sha256:00", ("registry.test", "a", "sha256:00")),
    ],
)
def test_references(text, parts):
    image = Reference.parse(text)
    assert (image.registry, image.path, image.tag) == parts


def test_tags_are_read_to_the_last_page_and_once(server, client):
    server.documents["tags/list"] = [{"tags": ["a"]}, {"tags": None}, {"tags": ["b"]}]
    assert client.tags(server.repository) == client.tags(server.repository) == ["a", "b"]
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "pages", [[{}], [{"tags": "a"}], ["text"], [{"tags": ["a"]}] * 9], ids=["bare", "odd", "text", "endless"]
)
def test_a_list_that_is_not_whole_is_no_answer(server, client, monkeypatch, pages):
    monkeypatch.setattr("validator.sources.registries._MOST_PAGES", 5)
    server.documents["tags/list"] = list(pages)
    assert cause_of(client.tags, server.repository) == "error registry-unreachable"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 401}, "auth-failed"),
        ({"status": 403}, "auth-failed"),
        ({"status": 404, "body": b"a proxy's page"}, "unreachable"),
        ({"status": 429}, "rate-limit"),
        ({"status": 503}, "unreachable"),
        ({"status": 200, "body": b"<html>"}, "unreachable"),
        ({"cut": True}, "unreachable"),
        ({"stall": 60}, "unreachable"),
    ],
)
def test_a_fault_is_an_error_after_bounded_tries(server, client, monkeypatch, fault, cause):
    monkeypatch.setattr(site_settings, "TIMEOUT", (5, 0.1 if "stall" in fault else 30))
    server.offer("a")
    server.fail("", **fault)
    assert cause_of(client.tags, server.repository) == f"error registry-{cause}"
    assert len(server.requests) <= 2


@pytest.mark.parametrize("realm", ["token", "another-that-refuses"])
def test_a_token_is_fetched_once_and_again_when_it_expires(server, client, realm):
    server.scheme, server.realm_for_bad_tokens = "Bearer", realm
    server.offer("a")
    server.add_image("a", "amd64")
    assert client.tags(server.repository) == ["a"]
    server.token = "second"
    assert client.image(f"{server.repository}:a", "x86_64").digest == "sha256:a"
    assert [request.path for request in server.requests].count("/token") == 2


def test_a_missing_token_service_says_nothing_about_an_image(server, client):
    server.scheme = "Bearer"
    server.fail("/token", status=404, body=b"NOT_FOUND")
    assert cause_of(client.image, f"{server.repository}:a", "x86_64") == "error registry-unreachable"


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
def test_dockers_saved_login_is_used(server, client, tmp_path, scheme):
    server.scheme, server.login = scheme, ("ann", "hunter22")
    server.offer("a")
    assert cause_of(Registries(Sources()).tags, server.repository) == "error registry-auth-failed"
    saved = {"auths": {server.address: {"auth": base64.b64encode(b"ann:hunter22").decode()}}}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    assert (client.tags(server.repository), redact.redact("hunter22")) == (["a"], "***")


def test_an_image_list_gives_its_own_digest_and_this_cpus_image(server, client):
    platforms = {"w": ("windows", "amd64"), "x": ("linux", "amd64"), "y": ("linux", "arm64")}
    server.documents["manifests/all"] = {
        "manifests": [{"digest": d, "platform": {"os": os, "architecture": a}} for d, (os, a) in platforms.items()]
    }
    server.add_image("x", "amd64")
    server.add_image("y", "arm64")
    for arch, name in (("x86_64", "amd64"), ("aarch64", "arm64")):
        env = {"ARCH": name, "NEEDS": "cuda>=12.8"}
        assert client.image(f"{server.repository}:all", arch) == RemoteImage("sha256:all", env, 12)
    assert [client.image(f"{server.repository}:{tag}", "aarch64") for tag in ("x", "absent")] == [None, None]


@pytest.mark.parametrize(
    ("path", "document"),
    [
        ("manifests/a", {"config": {"digest": "ca"}}),
        ("manifests/a", {"manifests": [1]}),
        ("blobs/ca", {}),
        ("blobs/ca", None),
    ],
)
def test_a_broken_image_is_not_an_absent_one(server, client, path, document):
    server.add_image("a", "amd64")
    server.documents[path] = document
    assert cause_of(client.image, f"{server.repository}:a", "x86_64") == "error registry-unreachable"


@pytest.mark.parametrize(
    ("changes", "tag"),
    [
        ({}, "12.8.10-runtime-ubuntu24.04"),
        ({"cuda": "12.8.0"}, "12.8.0-runtime-ubuntu24.04"),
        ({"cudnn": "image"}, "12.8.1-cudnn-runtime-ubuntu24.04"),
        ({"cuda": "12.1", "cudnn": "image", "flavor": "devel", "os": "ubi8"}, "12.1.1-cudnn8-devel-ubi8"),
        ({"cuda": "21.0"}, "21.0.0-runtime-ubuntu24.04"),
    ],
)
def test_the_base_is_the_newest_patch_that_the_registry_has(server, client, changes, tag):
    server.offer("12.8.2-runtime-ubuntu24.04", "12.8.11-devel-ubuntu24.04", tag)
    assert base_images.candidates(server.template, replace(STACK, **changes), client) == [f"{server.repository}:{tag}"]


def test_a_missing_tag_is_a_skip_only_if_nvidia_lacks_it_too(server, client):
    server.offer("other")
    assert cause_of(base_images.candidates, server.template, STACK, client) == "error mirror-incomplete"
    assert (
        cause_of(base_images.candidates, server.template, replace(STACK, cuda="12.7"), client)
        == "skip image-tag-not-found"
    )
    assert base_images.missing(DEFAULT_TEMPLATE, STACK).verdict == "skip"


def test_a_wrong_repository_is_never_a_skip(server, client):
    assert (
        cause_of(base_images.candidates, server.template, replace(STACK, cuda="21.0"), client)
        == "error mirror-incomplete"
    )


def test_without_an_answer_the_engines_own_image_comes_first_and_then_the_known_ones(server, client):
    server.fail("", status=503)
    tags = [f"{server.repository}:12.8.{patch}-runtime-ubuntu24.04" for patch in (1, 0)]
    assert base_images.candidates(server.template, STACK, client, local=tags[1:]) == tags[1:]
    assert base_images.candidates(server.template, STACK, client)[:2] == tags


def test_a_template_without_the_patch_needs_no_registry():
    assert base_images.candidates("base:{cuda_short}-{os}", STACK, None) == ["base:12.8-ubuntu24.04"]
