import os
import sys

import pytest
import requests

from tests.support import fakes
from validator.matrix.model import Site
from validator.sources import site_settings
from validator.sources.site_settings import TORCH_INDEX, Sources, basic_authorization, pypi
from validator.util import redact
from validator.util.errors import UsageError

MIRROR = "https://mirror.test/simple"


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    """A host with no settings of its own. Gives the function that writes one of its files."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "SSL_", "NETRC")) or name.upper().endswith(("_PROXY", "_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(site_settings, "SYSTEM_FOLDER", tmp_path / "etc")
    monkeypatch.setattr(redact, "_secrets", set())

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
        return str(tmp_path / name)

    return write


def prepare(**settings):
    return site_settings.prepare(Site(**settings))


def test_defaults():
    assert prepare() == Sources(index=pypi(), torch_index=TORCH_INDEX)


@pytest.mark.parametrize("name", ["PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_a_variable_beats_the_hosts_files_and_the_matrix_beats_both(name, config, monkeypatch):
    config("pip/pip.conf", "[global]\nindex-url = https://file.test\n")
    monkeypatch.setenv(name, f"{MIRROR}/")
    assert (prepare().index, prepare(index_url="https://own.test").index) == (MIRROR, "https://own.test")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("etc/pip.conf", f"[global]\nindex-url = {MIRROR}\nextra-index-url = https://cpu.test\nfind-links = /cpu"),
        ("pip/pip.conf", f"\ufeff[global]\nindex-url = https://other.test\n[install]\nindex_url = {MIRROR}"),
        (".pip/pip.conf", f"[global]\nindex-url = {MIRROR}"),
        ("uv/uv.toml", f'[[index]]\nurl = "https://cpu.test"\n[[index]]\nurl = "{MIRROR}"\ndefault = true'),
        ("etc/uv/uv.toml", f'[pip]\nindex-url = "{MIRROR}"\ntorch-backend = "cpu"'),
    ],
)
def test_the_indexes_are_taken_from_a_file(config, name, text):
    config(name, text)
    assert prepare() == Sources(index=MIRROR, extra_indexes=("https://cpu.test",) if "cpu.test" in text else ())
    assert prepare(index_url="https://own.test").extra_indexes == ()


@pytest.mark.parametrize(
    ("name", "text", "variable", "off"),
    [
        ("pip/pip.conf", "index-url = x", "PIP_CONFIG_FILE", os.devnull),
        ("uv/uv.toml", "index-url = ", "UV_NO_CONFIG", "1"),
        ("uv/uv.toml", '[index]\nurl = "x"', "UV_NO_CONFIG", "1"),
    ],
)
def test_a_broken_file_is_named_and_the_fix_works(config, monkeypatch, name, text, variable, off):
    with pytest.raises(UsageError, match=f"{config(name, text)}.*{variable}"):
        prepare()
    monkeypatch.setenv(variable, off)
    assert prepare().index == pypi()


def test_proxies_and_certificates_reach_uv(config, monkeypatch):
    monkeypatch.setenv("PIP_CERT", bundle := config("ca.pem", ""))
    monkeypatch.setenv("HTTPS_PROXY", "ann:proxy-word@proxy.test:3128")
    env = prepare(no_proxy="corp.test").uv_env()
    assert (env["SSL_CERT_FILE"], env["NO_PROXY"]) == (bundle, "corp.test")
    assert env["https_proxy"] == "http://ann:proxy-word@proxy.test:3128"
    assert redact.redact("proxy-word") == "***"


def test_a_folder_of_wheels_stands_alone_unless_an_index_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://other.test")
    assert prepare(wheelhouse=str(tmp_path)) == Sources(index=None, torch_index=None, wheelhouse=tmp_path)
    assert prepare(wheelhouse=str(tmp_path), index_url=MIRROR).index == MIRROR


@pytest.mark.parametrize(
    ("given", "template"),
    [
        ("mirror.test:5000/cuda", "mirror.test:5000/cuda:{cuda}-{flavor}-{os}"),
        ("base:{cuda_short}",) * 2,
        ("base:1",) * 2,
    ],
)
def test_a_repository_alone_takes_nvidias_tags(given, template):
    assert prepare(base_image=given).base_image == template


@pytest.mark.parametrize("password", ["plain-word", "123/a#b?c@d", "two words", "pässwörd€"])
def test_a_login_is_set_apart_and_hidden(monkeypatch, password):
    monkeypatch.setenv("WORD", password)
    ready = prepare(index_url="https://ann:${WORD}@mirror.test/simple")
    assert (ready.index, ready.logins) == (MIRROR, {"mirror.test": ("ann", password)})
    assert password not in repr(ready) + redact.redact(f"said {password}")


def test_netrc_serves_only_where_a_url_has_no_login(config):
    config(".netrc", "machine mirror.test login bob password saved-word\nmachine other.test login c password d\n")
    assert prepare(index_url=MIRROR).logins == {"mirror.test": ("bob", "saved-word")}
    both = prepare(index_url="https://ann:own-word@mirror.test/simple", torch_index_url="https://mirror.test/whl")
    assert both.logins == {"mirror.test": ("ann", "own-word")}


def test_the_netrc_for_uv_is_private_and_short_lived():
    with prepare(index_url="https://ann:own-word@mirror.test").netrc_env() as env:
        assert os.stat(os.path.dirname(env["NETRC"])).st_mode & 0o077 == 0
    assert not os.path.exists(env["NETRC"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"index_url": "https://${ABSENT}@mirror.test"}, r"\$\{ABSENT\}, which is not set"),
        ({"index_url": "https://ann:hunter/22@mirror.test"}, "percent-encode"),
        (
            {"index_url": "https://a:hunter22@m.test/a", "torch_index_url": "https://b:c@m.test/b"},
            "one login for a host",
        ),
        ({"wheelhouse": "/absent"}, "no such folder"),
        ({"ca_bundle": "/absent.pem"}, "no such file"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UsageError, match=message) as raised:
        prepare(**settings)
    assert "hunter" not in str(raised.value)


def test_netrc_does_not_replace_a_token(config):
    config(".netrc", "machine 127.0.0.1 login bob password saved-word\n")
    with fakes.Index() as server:
        Sources().get(server.url, {"Authorization": "Bearer t"})
        Sources().get(server.url)
    assert [r.headers["authorization"] for r in server.requests] == [
        "Bearer t",
        basic_authorization("bob", "saved-word"),
    ]


def test_a_redirect_gets_the_proxy_and_the_login_of_its_own_host():
    with fakes.Index() as server, fakes.Index() as proxy:
        server.answer = lambda _: (302, {"Location": "http://files.test/page"}, b"")
        login_url = server.url.replace("://", "://ann:own-word@")
        prepare(index_url=login_url, http_proxy=proxy.root, no_proxy="127.0.0.1").get(server.url)
    assert [r.headers["authorization"] for r in server.requests] == [basic_authorization("ann", "own-word")]
    assert [(r.headers["host"], r.headers.get("authorization")) for r in proxy.requests] == [("files.test", None)]


def test_a_bundle_without_certificates_is_a_failed_request(config):
    with fakes.Index() as server, pytest.raises(requests.RequestException):
        prepare(ca_bundle=config("ca.pem", "nothing")).get(server.url.replace("http", "https"), retries=0)
