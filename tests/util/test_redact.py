import json

import pytest

from validator.util import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://ann:hunter2@mirror.test/simple now", "at https://***@mirror.test/simple now"),
        ("https://token@mirror.test", "https://***@mirror.test"),
        ("https://ann@corp.test:p@ss@mirror.test/x", "https://***@mirror.test/x"),
        ("/a.whl?X-Amz-Signature=abc&part=1&access_token=def", "/a.whl?X-Amz-Signature=***&part=1&access_token=***"),
        ("no file https://pkgs.test/Zq7xK2mW9pL4vB8n2Rt/r.txt", "no file https://pkgs.test/***/r.txt"),
        ("token hf_" + "aB3" * 11, "token ***"),
        ("Authorization: Bearer ey.J-1", "Authorization: Bearer ***"),
        ("{'authorization': 'Basic YTpi=='}", "{'authorization': 'Basic ***'}"),
    ],
)
def test_credentials_are_hidden_by_their_shape(text, shown):
    assert redact.redact(text) == shown == redact.redact(shown)


@pytest.mark.parametrize(
    "text",
    [
        "registry.test/cuda@sha256:0123",
        "https://mirror.test/feed@Local/simple",
        "torch @ https://mirror.test/torch.whl#sha256=0123",
        '{"index":"https://mirror.test","by":"ann@corp.test"}',
    ],
)
def test_other_text_is_left_alone(text):
    assert redact.redact(text) == text


def test_a_remembered_secret_is_hidden_however_it_is_encoded():
    redact.remember('p/ss"wörd')
    assert redact.redact('p/ss"wörd p%2Fss%22w%C3%B6rd') == "*** ***"
    assert redact.redact(json.dumps('p/ss"wörd')) == '"***"'


def test_json_stays_valid():
    assert json.loads(redact.redact(json.dumps('got "/a?token=abc"'))) == 'got "/a?token=***"'


def test_a_secret_that_holds_another_is_hidden_whole():
    redact.remember("abcdef")
    redact.remember("abcdef-and-more")
    assert redact.redact("abcdef-and-more") == "***"


def test_a_short_secret_does_not_blank_out_versions():
    redact.remember("2.11")
    assert redact.redact("torch 2.11") == "torch 2.11"


def test_a_secret_of_several_lines_is_hidden_line_by_line():
    redact.remember("-----BEGIN-----\r\n  c2VjcmV0IGtleQ==\n-----END-----\n")
    assert redact.redact("key: c2VjcmV0IGtleQ==") == "key: ***"


def test_a_short_secret_is_hidden_as_a_whole_word():
    redact.remember("pw1x")
    assert redact.redact("pw1x is not in pw1xyz") == "*** is not in pw1xyz"


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("https://ann:pw@mirror.test/simple", "https://mirror.test/simple"),
        ("ann:pw@proxy.test:3128", "proxy.test:3128"),
        ("https_proxy=ann:p=w@proxy.test", "https_proxy=proxy.test"),
        ("git+ssh://git@host.test/a.git", None),
        ("ubuntu:24.04@sha256:0123", None),
        ("--image=ubuntu:24.04@sha256:0123", None),
        ("git+https://host.test/a.git@v1", None),
    ],
)
def test_only_a_login_is_cut_out_of_an_address(text, bare):
    assert (redact.without_login(text), redact.holds_a_login(text)) == (bare or text, bool(bare))


def test_a_variable_elsewhere_in_an_address_does_not_excuse_its_password():
    assert redact.holds_a_login("https://ann:hunter22@${HOST}/${FEED}")
    assert not redact.holds_a_login("https://ann:${PASSWORD}@host.test")
